"""Choose the events of the sample that one fit can afford."""

from typing import NamedTuple

import numpy as np

from stream_nb.model.calibration.sample import Entries
from stream_nb.model.kernels import Ints
from stream_nb.model.scoring.scorer import Scorer

# A fit needs this many labels in all, and two classes with this many each.
FEWEST_LABELS, FEWEST_A_CLASS = 30, 5
# The most evidence values (items times classes) that one fit holds, and that it works out in order to add them up.
MOST_VALUES_HELD, _MOST_VALUES_POOLED = 8_000_000, 100_000_000
# With fewer affordable events than this for each feature, a field's features share one weight.
_EVENTS_A_WEIGHT = 10
_LOPSIDED = 0.1


class Chosen(NamedTuple):
    """Rows of the sample, by class in canonical order. `pooled` says that each field gets one weight."""

    rows: Ints
    true_columns: Ints
    pooled: bool
    thinned: bool


def has_outgrown(changes_at_fit: int, changes: int) -> bool:
    """Whether a quarter more events, or 100,000 more, have come since a fit. Refits then cost little."""
    return 4 * (changes - changes_at_fit) >= min(changes_at_fit, 400_000)


def hedge_for(observed: Ints) -> float:
    """Until there is a fit, the share of probability to spread evenly, given each class's labels.

    If nearly all of many labels are of one class, naive Bayes is certain of it on the strength of a few of the rest.
    """
    labels = int(observed.sum())
    rest = labels - int(observed.max(initial=0))
    return 1 / (rest + 2) if labels >= FEWEST_LABELS and 0 < rest < _LOPSIDED * labels else 0.0


def choose_events(scorer: Scorer, sample: Entries) -> Chosen | None:
    """None if there is too little to fit on. That is decided before any thinning."""
    numbers = scorer.classes.numbers
    spans = np.searchsorted(sample.classes, np.stack([numbers, numbers + 1], axis=1))
    by_class = [start + np.flatnonzero(sample.weights[start:end] > 0) for start, end in spans]
    labels = np.array([sample.weights[rows].sum() for rows in by_class])
    if labels.sum() < FEWEST_LABELS or (labels >= FEWEST_A_CLASS).sum() < 2:
        return None
    everything = np.concatenate(by_class)
    items = sum(
        int(np.diff(bags.offsets)[everything].sum()) if field.is_tabular else len(everything)
        for field, bags in zip(scorer.fields, sample.bags, strict=True)
    )
    values_an_event = max(1, items * len(numbers) / len(everything))
    affordable = MOST_VALUES_HELD / values_an_event
    features = sum(len(field.feature_names) for field in scorer.fields)
    pooled = affordable < min(len(everything), _EVENTS_A_WEIGHT * features)
    if pooled:
        affordable = min(_MOST_VALUES_POOLED / values_an_event, MOST_VALUES_HELD / len(scorer.fields) / len(numbers))
    affordable, sizes = max(affordable, FEWEST_LABELS), np.array(list(map(len, by_class)))
    most = sizes.max()
    while most > 1 and np.minimum(sizes, most).sum() > affordable:
        most = most * 3 // 4
    rows = np.concatenate([part[:most] for part in by_class])
    true_columns = np.repeat(np.arange(len(numbers)), np.minimum(sizes, most))
    if len(rows) > affordable:  # Not even one event of each class.
        kept = np.sort(np.argsort(sample.hashes[rows], kind="stable")[: int(affordable)])
        rows, true_columns = rows[kept], true_columns[kept]
    return Chosen(rows, true_columns, pooled, thinned=len(rows) < len(everything))
