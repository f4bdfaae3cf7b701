"""Fit the blend on the latest labels, each scored as if it had come a little after those that are counted.

Every step runs in the memory's order, so the same labels give the same blend, bit for bit.
"""

from collections.abc import Sequence

import numpy as np

from stream_nb.model.calibration.budget import FEWEST_LABELS, MOST_VALUES_HELD
from stream_nb.model.calibration.observing import Items, Weighed, gathered, observe, one_an_event
from stream_nb.model.calibration.regression import Multipliers
from stream_nb.model.calibration.trials import trials_in_groups
from stream_nb.model.kernels import Flags, Floats, Ints, rows_of_items
from stream_nb.model.recent.blend import Blend
from stream_nb.model.recent.memory import Dated
from stream_nb.model.scoring.evidence import NO_LENGTHS, add_evidence, softmax
from stream_nb.model.scoring.recent import RecentCounts
from stream_nb.model.scoring.scorer import Scorer
from stream_nb.model.tables.fading import HALF_LIVES

_MOST_LABELS, _MOST_FEATURES = 2000, 100
# Nothing says how late labels are in use, so each is scored without the last so many before it, chosen by its hash.
_DELAYS = np.array([0, 16, 64, 128])
# The long-term model scores a label without any of its class from the same stretch of this many.
_STRETCH = 100
# A run of one class is taken for an export in class order, and is not fitted on, if chance would give it once in e to
# this power, or if it is this share of the class. A stretch that is such a share of its class is not left out whole.
_LONGEST_RUN_NATS, _LARGE_SHARE = 70, 0.25
# A confusion gets a weight if it was this common, each counting for half as much every so many labels, down to a floor.
_MOST_CONFUSIONS, _FEWEST_CONFUSED, _CONFUSION_HALF_LIFE, _CONFUSION_FLOOR = 8, 3, 128, 0.05
# The precision of the prior on each weight, in units of one label. That on the neighbours' shares is weak.
_PRECISION, _PRECISION_ON_SHARES = 8.0, 1.0
# The weights of a shorter window replace those of a longer one if they explain it better by this many nats.
_CHANGE_NATS, _SHORTEST_WINDOW = 8.0, 24


def fit_blend(scorer: Scorer, labels: Dated, recent: RecentCounts) -> Blend | None:
    """The scorer must have no blend. `recent` must be empty, and gets the labels. None if there are too few."""
    active, shares = scorer.classes.numbers, scorer.observed / scorer.observed.sum()
    column_of = np.full(recent.classes, -1)
    column_of[active] = np.arange(len(active))
    columns = column_of[labels.entries.classes]
    after = np.arange(len(columns)) - _DELAYS[labels.entries.hashes % len(_DELAYS)]
    rows = np.flatnonzero((after > 0) & (columns >= 0) & ~_in_long_runs(columns, scorer.observed))[-_MOST_LABELS:]
    rows, pooled = _affordable(scorer, rows)
    of_recent = recent.fill_and_test(labels.entries.bags, labels.entries.classes, rows, after[rows], active)
    if len(rows) < FEWEST_LABELS:
        return None

    long_term, weighed, logits = _long_term(scorer, labels.take(rows), rows, columns[rows], pooled=pooled)
    logits += np.log(shares) + scorer.weights.intercepts
    pairs = _confused_pairs(logits.argmax(axis=1), columns[rows], len(columns) - rows)
    others = [
        np.broadcast_to(scorer.weights.intercepts, logits.shape),
        *(evidence[:, life] for evidence in of_recent for life in range(len(HALF_LIVES))),
        *(np.outer(logits[:, said] - logits[:, meant], np.arange(len(active)) == meant) for said, meant in pairs),
        # Its weight is thrown away. It is there so that no other weight is rewarded for echoing a run of one class.
        np.log(_shares_around(columns, rows, shares) / shares),
    ]
    parts = [one_an_event(np.arange(len(rows)), evidence, np.zeros(len(rows))) for evidence in others]
    parts = [part._replace(features=part.features + len(weighed) + at) for at, part in enumerate(parts)]
    usual = np.append(np.ones(len(weighed) + 1), np.zeros(len(others) - 1))
    precisions = np.append(np.full(len(usual) - 1, _PRECISION), _PRECISION_ON_SHARES)
    data = gathered([long_term, *parts], columns[rows], np.ones(len(rows)))
    weights = iter(
        _fit_since_change(Multipliers(data, shares, usual, precisions), usual, columns[rows], shares).tolist()
    )

    factors: dict[str, dict[str, float]] = {}
    for field, names in weighed:
        factors.setdefault(field.name, {}).update(dict.fromkeys(names, next(weights)))
    intercepts, names = next(weights), scorer.classes.names
    by_field = {scorer.fields[at].name: [next(weights) for _ in HALF_LIVES] for at in recent.fields}
    return Blend(
        long_term=factors,
        intercepts=intercepts,
        recent={name: of_field for name, of_field in by_field.items() if any(of_field)},
        confusions=[(names[a], names[b], weight) for (a, b), weight in zip(pairs, weights, strict=False) if weight],
    )


def _in_long_runs(columns: Ints, observed: Ints) -> Flags:
    lengths = np.diff(np.flatnonzero(np.diff(columns, prepend=-2)), append=len(columns))
    lengths, of_class = np.repeat(lengths, lengths), observed[columns]
    unlikely: Flags = lengths * np.log(observed.sum() / of_class) > _LONGEST_RUN_NATS
    return unlikely | (lengths > _LARGE_SHARE * of_class)


def _affordable(scorer: Scorer, rows: Ints) -> tuple[Ints, bool]:
    """The last of the rows, and whether each field gets one weight in place of one for each feature."""
    values = MOST_VALUES_HELD // 2 // len(scorer.bias)
    others = len(HALF_LIVES) * len(scorer.fields) + _MOST_CONFUSIONS + 2
    features = sum(len(field.feature_names) for field in scorer.fields)
    pooled = features > _MOST_FEATURES or _MOST_LABELS * (features + others) > values
    return rows[-max(values // (len(scorer.fields) + others), FEWEST_LABELS) :], pooled


def _long_term(
    scorer: Scorer, labels: Dated, rows: Ints, true_columns: Ints, *, pooled: bool
) -> tuple[Items, Sequence[Weighed], Floats]:
    """Each field's evidence as the calibrator weighs it, what each of its features stands for, and their sum."""
    stretches = rows // _STRETCH * len(scorer.bias) + true_columns
    _, firsts, groups = np.unique(stretches, return_index=True, return_inverse=True)
    is_large = np.bincount(groups, labels.entries.weights)[groups] > _LARGE_SHARE * scorer.observed[true_columns]
    trials = trials_in_groups(labels.entries, true_columns, np.where(is_large, np.arange(len(rows)), firsts[groups]))
    data, weighed = observe(scorer.fields, trials, trials.masses, pooled=pooled)
    weights, exponents = np.zeros((2, len(weighed)))
    for at, (field, names) in enumerate(weighed):
        weighting = scorer.weights.fields[scorer.fields.index(field)]
        of_names = weighting.weights[np.isin(field.feature_names, names)]
        weights[at], exponents[at] = np.sort(of_names).mean() if names else 0, weighting.exponent
    factors = weights[data.features] * np.exp(-exponents[data.features] * data.log_lengths)
    events, nothing = rows_of_items(data.offsets), np.zeros(len(factors))
    items, logits = (
        Items(events, data.features, data.evidence * factors[:, None], nothing, nothing),
        np.zeros((len(rows), len(scorer.bias))),
    )
    add_evidence(data.offsets, np.zeros(len(factors), np.int32), items.evidence, NO_LENGTHS, np.ones(1), 0.0, logits)
    return items, weighed, logits


def _confused_pairs(said: Ints, meant: Ints, ages: Ints) -> list[tuple[int, int]]:
    wrong, classes = said != meant, int(max(said.max(), meant.max())) + 1
    pairs, codes = np.unique(said[wrong] * classes + meant[wrong], return_inverse=True)
    counts = np.bincount(codes, 0.5 ** (ages[wrong] / _CONFUSION_HALF_LIFE) + _CONFUSION_FLOOR)
    most_common = np.argsort(-counts, kind="stable")[:_MOST_CONFUSIONS]
    return [divmod(int(pairs[at]), classes) for at in most_common if counts[at] > _FEWEST_CONFUSED]


def _shares_around(columns: Ints, rows: Ints, shares: Floats) -> Floats:
    """Of the classes among each row's neighbours, with one more label's worth of the long-term shares."""
    counts = np.tile(shares, (len(rows), 1))
    for column in np.unique(columns[columns >= 0]).tolist():
        places = np.flatnonzero(columns == column)
        counts[:, column] += places.searchsorted(rows + _STRETCH, "right") - places.searchsorted(rows - _STRETCH)
    counts[np.arange(len(rows)), columns[rows]] -= 1
    return counts / counts.sum(axis=1, keepdims=True)


def _fit_since_change(regression: Multipliers, usual: Floats, true_columns: Ints, shares: Floats) -> Floats:
    """Fit on all the labels, and then on ever shorter windows of the latest, to find a sudden change."""
    window = len(true_columns)
    weights, _ = regression.fit(usual, window)
    # Where errors come in streaks, a short window differs from a long one by chance more than that count suggests.
    regression.loss(weights, window)
    errors = np.empty(regression.logits.shape)
    softmax(regression.logits, np.log(shares), errors)
    errors[np.arange(window), true_columns] -= 1
    in_streaks = (np.add.reduceat(errors, np.arange(0, window, 16)) ** 2).sum()
    needed = _CHANGE_NATS * max(1.0, in_streaks / max((errors**2).sum(), 1e-9))
    while (window := window // 2) >= _SHORTEST_WINDOW:
        of_window, gain = regression.fit(weights, window)
        if gain > needed:
            weights = of_window
    return weights
