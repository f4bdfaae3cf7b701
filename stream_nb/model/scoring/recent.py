"""What the recent labels say of an event, and how much that counts beside the long-term model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.model.kernels import Floats, Ints
from stream_nb.model.scoring.evidence import Evidence, Weighting, weighted_sum
from stream_nb.model.tables.bags import Bags
from stream_nb.model.tables.fading import HALF_LIVES, FadingCounts

# Counts grow with each label, and a retraction is only roughly undone. So after this many they are made afresh.
_MOST_ADDED = 2048


def _amounts_at(ranks: Ints) -> Floats:
    """What the label of each rank counts for, under each half-life."""
    amounts: Floats = np.exp2(ranks[:, None] / HALF_LIVES)
    return amounts


class RecentCounts:
    """For the labels with these `times`, which rise. `fields` has the counts of some fields, by position.

    Each label counts once, whatever its weight. The latest has the rank 0, until more are added.
    """

    def __init__(self, bags: Sequence[Bags], positions: Sequence[int], times: Ints, classes: int) -> None:
        self.fields = {at: FadingCounts(bags[at], classes) for at in positions}
        self._times, self.classes = times, classes
        self._rank = self._added = 0
        self.newest = np.ones(len(HALF_LIVES))

    def fill(self, bags: Sequence[Bags], classes: Ints) -> None:
        """Count the labels that it was made for."""
        self.fill_and_test(bags, classes, classes[:0], classes[:0], classes[:0])

    def fill_and_test(self, bags: Sequence[Bags], classes: Ints, rows: Ints, after: Ints, active: Ints) -> list[Floats]:
        """Returns each field's evidence by row, half-life and class, from only the first `after` labels."""
        amounts, order = _amounts_at(np.arange(1 - len(classes), 1)), np.argsort(after, kind="stable")
        return [
            counts.add_and_test(bags[at], classes, amounts, rows[order], after[order], active)[np.argsort(order)]
            for at, counts in self.fields.items()
        ]

    def has_room(self, bags: Sequence[Bags], labels: int, classes: int) -> bool:
        fits = all(counts.has_room(bags[at], classes) for at, counts in self.fields.items())
        return fits and self._added + labels <= _MOST_ADDED

    def add(self, bags: Sequence[Bags], classes: Ints, weights: Ints, times: Ints) -> None:
        """Labels later than all the first ones are ranked as they arrive. So the result may depend on their order."""
        later_ones = len(self._times) - np.searchsorted(self._times, times, "right")
        ranks = self._rank + np.cumsum((later_ones == 0) & (weights > 0))
        amounts = _amounts_at(np.where(later_ones, -later_ones, ranks)) * np.sign(weights)[:, None]
        for at, counts in self.fields.items():
            counts.add(bags[at], classes, amounts)
        self._rank, self._added = int(ranks.max(initial=self._rank)), self._added + len(times)
        self.newest = _amounts_at(np.array([self._rank]))[0]


class Confusions(NamedTuple):
    """Where the long-term model has lately said one class and the labels another, by (said, meant, weight).

    The class that was meant has its logit moved towards that of the class that was said. `fields` and `bias` give
    those logits, as they are before any blending.
    """

    pairs: Sequence[tuple[int, int, float]]
    fields: Sequence[Weighting]
    bias: Floats

    def shifts(self, evidence: Sequence[Evidence]) -> Floats:
        logits = weighted_sum(evidence, self.fields, len(self.bias)) + self.bias
        shifts = np.zeros(logits.shape)
        for said, meant, weight in self.pairs:
            shifts[:, meant] += weight * (logits[:, said] - logits[:, meant])
        return shifts
