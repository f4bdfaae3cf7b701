"""Measure whether a column gives the label away, as one does that is filled in along with the label."""

from collections.abc import Sequence

import numpy as np

from stream_nb.errors import brief
from stream_nb.files.inference.sample import Column
from stream_nb.model.kernels import Flags, Floats, Ints

# By its values, a leak avoids this share of the errors that always guessing the commonest class makes.
_ERRORS_AVOIDED = 0.95
# By being there or not, it has this correlation with being of one class.
_CORRELATION = 0.9
# Fewer events than this on one side could agree by chance.
_FEWEST = 8
# More different sentences than these are not canned replies.
_FEWEST_FREE_TEXTS, _FREE_TEXTS_A_CLASS = 100, 10


class Labels:
    def __init__(self, column: Column, events: int) -> None:
        names, codes = np.unique([text or "" for text in column.spelled], return_inverse=True)
        self.names: list[str] = names.tolist()
        self.rows, self.codes, self.sizes, self._events = column.rows, codes, np.bincount(codes), events

    def spread(self, column: Column, codes: Ints) -> Ints:
        """A code for each labelled event, given one for each of the column's values. With no value it is 0."""
        everywhere = np.zeros(self._events, np.int64)
        everywhere[column.rows] = codes + 1
        return everywhere[self.rows]


def leak_reason(column: Column, labels: Labels) -> str | None:
    values = labels.spread(column, _codes(column, labels))
    guesses, truth = _guesses(values, labels), labels.codes
    baseline, errors = len(truth) - labels.sizes.max(), np.count_nonzero(guesses != truth)
    if baseline >= _FEWEST and errors <= (1 - _ERRORS_AVOIDED) * baseline:
        return f"by itself it gives the label of {1 - errors / len(truth):.1%} of the events"
    present = values > 0
    with_presence = np.abs(_correlations(np.bincount(truth, present), int(present.sum()), labels))
    hits = np.bincount(truth, guesses == truth)
    with_values = _correlations(hits, np.bincount(guesses, minlength=len(hits)), labels)
    # One class may stand apart in an honest feature, but it would not also show in whether there is a value.
    telling: Flags = (with_presence >= _CORRELATION) | ((with_presence >= 0.5) & (with_values >= _CORRELATION))
    if telling.any():
        return f"whether it is there all but tells if the label is {brief(labels.names[telling.argmax()])}"
    return None


def _codes(column: Column, labels: Labels) -> Ints:
    """Equal values have equal codes. So have numbers that are close together, if there are many."""
    if column.is_numeric and len(column.numbers) == len(column.values) and column.is_varied:
        ranks = np.argsort(np.argsort(np.array(column.numbers, object), kind="stable"))
        firsts = _first_ranks(column.spelled, ranks)
        return firsts // max(2, round(len(ranks) ** 0.5 / len(labels.names) / 4))
    numbers: dict[str | None, int] = {}
    codes = np.array([numbers.setdefault(text, len(numbers)) for text in column.spelled], np.int64)
    # Free text that comes several times has the same label each time, which shows nothing but that it was repeated.
    is_varied = len(numbers) >= max(_FEWEST_FREE_TEXTS, _FREE_TEXTS_A_CLASS * len(labels.names))
    is_free_text = is_varied and 2 * sum(len((text or "").split()) >= 3 for text in numbers) > len(numbers)
    return np.zeros_like(codes) if is_free_text else codes


def _first_ranks(spelled: Sequence[str | None], ranks: Ints) -> Ints:
    """Equal values were ranked in the order of the file, which must not show."""
    firsts: dict[str | None, int] = {}
    return np.array([firsts.setdefault(text, rank) for text, rank in zip(spelled, ranks.tolist(), strict=True)])


def _guesses(values: Ints, labels: Labels) -> Ints:
    """For each event, the commonest class among the other events with its value, or else among all."""
    classes = len(labels.names)
    pairs, pair_of, counts = np.unique(values * classes + labels.codes, return_inverse=True, return_counts=True)
    order = np.lexsort((-counts, pairs // classes))
    ranked_values = pairs[order] // classes
    first = np.searchsorted(ranked_values, values)
    second = np.minimum(first + 1, len(order) - 1)
    best, runner_up = order[first], order[second]
    has_runner_up = (second > first) & (ranked_values[second] == values)
    without_itself = counts[best] - (pair_of == best)
    use_runner_up = has_runner_up & (counts[runner_up] > without_itself)
    guesses = pairs[np.where(use_runner_up, runner_up, best)] % classes
    return np.where(use_runner_up | (without_itself > 0), guesses, labels.sizes.argmax())


def _correlations(both: Ints | Floats, flagged: Ints | int, labels: Labels) -> Floats:
    """For each class, Matthews' correlation of being in it with a flag, given how many events have both."""
    events, sizes = len(labels.codes), labels.sizes.astype(np.float64)
    spread = np.sqrt(sizes * (events - sizes) * flagged * (events - flagged))
    enough = np.minimum(sizes, events - sizes) >= _FEWEST
    return np.where(enough, (events * both - sizes * flagged) / np.maximum(spread, 1), 0)
