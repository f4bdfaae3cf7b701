"""What a field says about each class, and how that adds up to probabilities."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.model.kernels import Flags, Floats, Ids, Ints, exp_below_zero, inlined, kernel, offsets_of, u64

UNKNOWN, MISSING = -1, -2
NO_LENGTHS: Ints = np.zeros(0, np.int64)
# Logits this close are a tie: the same numbers, added in another order, can differ by as much.
_TIE = 1e-12


class Evidence(NamedTuple):
    """Log likelihoods, up to a constant, for the active classes in canonical order.

    Row `r` has the items from `offsets[r]` to `offsets[r + 1]`: its text, or its features. `features`
    has each item's feature number (0 for a text), or else UNKNOWN or MISSING. A text also has a
    length, which is how many of its n-grams are known.
    """

    offsets: Ints
    features: Ids
    values: Floats
    lengths: Ints = NO_LENGTHS

    def usable(self) -> Flags:
        """Which items say anything: a known feature, or a text with a known n-gram."""
        return self.lengths > 0 if len(self.lengths) else self.features >= 0

    def count_in_rows(self, flags: Flags) -> Ints:
        """How many of each row's items are flagged."""
        ends = offsets_of(flags)[self.offsets]
        return ends[1:] - ends[:-1]


class Weighting(NamedTuple):
    """An item adds `weights[feature] * values / length ** exponent` to the logits."""

    weights: Floats
    exponent: float

    def factors(self, evidence: Evidence) -> Floats:
        """What each item's values are multiplied by."""
        factors = np.zeros((len(evidence.features), 1))
        items = np.arange(len(factors) + 1)
        add_evidence(items, evidence.features, np.ones_like(factors), evidence.lengths, *self, factors)
        return factors[:, 0]


def weighted_sum(evidence: Sequence[Evidence], weightings: Sequence[Weighting], classes: int) -> Floats:
    logits = np.zeros((len(evidence[0].offsets) - 1, classes))
    for of_field, weighting in zip(evidence, weightings, strict=True):
        add_evidence(*of_field, *weighting, logits)
    return logits


@inlined
def _factor(item: int, features: Ids, lengths: Ints, weights: Floats, exponent: float) -> Any:
    weight = weights[u64(features[item])]
    return weight / np.float64(max(lengths[item], 1)) ** exponent if exponent else weight


@kernel
def add_evidence(
    offsets: Ints, features: Ids, values: Floats, lengths: Ints, weights: Floats, exponent: float, logits: Floats
) -> None:
    for row in range(len(offsets) - 1):
        items = range(u64(offsets[row]), u64(offsets[row + 1]))
        if logits.shape[1] == 2:  # The same sums, kept in registers.
            first, second = logits[row, 0], logits[row, 1]
            for item in items:
                if features[item] >= 0:
                    factor = _factor(item, features, lengths, weights, exponent)
                    first, second = (first + factor * values[item, 0], second + factor * values[item, 1])
            logits[row, 0], logits[row, 1] = first, second
            continue
        for item in items:
            if features[item] >= 0:
                factor = _factor(item, features, lengths, weights, exponent)
                for column in range(logits.shape[1]):
                    logits[row, column] += factor * values[item, column]


@inlined
def top_logit(logits: Floats, row: int, bias: Floats) -> Any:
    """Two running maxima, since one would wait on itself."""
    last = len(bias) - 1
    even = odd = logits[row, last] + bias[last]
    for pair in range(len(bias) // 2):
        even = max(even, logits[row, 2 * pair] + bias[2 * pair])
        odd = max(odd, logits[row, 2 * pair + 1] + bias[2 * pair + 1])
    return max(even, odd)


@kernel
def softmax(logits: Floats, bias: Floats, out: Floats) -> None:
    """out = exp(logits + bias), scaled so that each row adds up to 1."""
    for row in range(len(logits)):
        top = top_logit(logits, row, bias)
        for column in range(len(bias)):
            gap = logits[row, column] + bias[column] - top
            out[row, column] = 0.0 if gap >= -_TIE else gap
    flat = out.reshape(-1)
    for at in range(len(flat)):
        flat[at] = exp_below_zero(flat[at])
    for row in range(len(logits)):
        total = 0.0
        for column in range(len(bias)):
            total += out[row, column]
        for column in range(len(bias)):
            out[row, column] /= total


@kernel
def winners(logits: Floats, bias: Floats, out: Ints) -> None:
    """The first column to which `softmax` would give the most."""
    for row in range(len(logits)):
        top, column = top_logit(logits, row, bias), u64(0)
        while logits[row, column] + bias[column] - top < -_TIE:
            column += u64(1)
        out[row] = column
