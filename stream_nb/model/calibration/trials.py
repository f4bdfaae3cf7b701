"""What to leave out when an event of the sample is scored, so that duplicates do not flatter the model.

Leaving out one copy of an event that was learned twice tests nothing. So each text is tried as if it were
new: without any copy or near copy of it, and counting once however many there are. Queries do repeat what was
learned, so it is also tried as a repeat: with its near copies left in, or else with all of its copies but one.
"""

from typing import NamedTuple

import numpy as np

from stream_nb.model.calibration.near_copies import counts_in_groups, group_near_copies
from stream_nb.model.calibration.sample import Entries
from stream_nb.model.kernels import Flags, Floats, Ints, offsets_of
from stream_nb.model.scoring.field_scorer import LeftOut
from stream_nb.model.scoring.scorer import Scorer
from stream_nb.model.tables.bags import Bags

# What a text's repeats count for: each exact copy after the first, and at most all of its near copies together.
_MASS_OF_A_COPY, _MOST_NEAR_REPEATS = 0.1, 10
# With fewer distinct texts, or if half come this often, they are a fixed set that queries will repeat.
_FEWEST_DISTINCT, _COPIES_IN_A_FIXED_SET = 30, 20
# Texts are similar by chance unless the field has this many times more n-grams than one text does.
_VOCABULARY_A_TEXT = 20


class Trials(NamedTuple):
    """`bags` and `left_out` are by field. A trial stands for `masses` events, and `as_new` unless it is a repeat."""

    true_columns: Ints
    masses: Floats
    as_new: Flags
    bags: list[Bags]
    left_out: list[LeftOut]


def uncontested(scorer: Scorer, entries: Entries, true_columns: Ints) -> Ints:
    """The rows to try, which leaves out any new text that is in several classes, unless too few would remain.

    It can be left out of its own class only. Its copies in the others would then always make it look wrong.
    """
    _, contents, classes = np.unique(entries.hashes, return_inverse=True, return_counts=True)
    rows, everything = np.flatnonzero(classes[contents] == 1), np.arange(len(true_columns))
    if len(rows) == len(everything) or len(rows) < _FEWEST_DISTINCT or _groups(scorer, entries, true_columns) is None:
        return everything
    # A class whose every text is contested keeps them.
    return np.flatnonzero((classes[contents] == 1) | ~np.isin(true_columns, true_columns[rows]))


def plan_trials(scorer: Scorer, entries: Entries, true_columns: Ints) -> Trials:
    weights, rows = entries.weights, np.arange(len(true_columns))
    groups = _groups(scorer, entries, true_columns)
    if groups is None:
        copies = np.minimum(weights, _times_sent(entries))
        left_out = [only_copies(bags, true_columns, copies) for bags in entries.bags]
        return Trials(true_columns, weights / copies, np.ones(len(rows), np.bool_), entries.bags, left_out)

    sizes = np.bincount(groups)[groups]
    # The sample holds only a part of each class. So it has a part of each campaign, but nearly every campaign.
    unsampled = scorer.observed / np.maximum(np.bincount(true_columns, weights, len(scorer.observed)), 1)
    unsampled = np.maximum(unsampled, 1)[true_columns]
    as_new = 1 / sizes / np.minimum(unsampled, sizes)
    as_repeat = np.where(sizes > 1, np.minimum(sizes - 1, _MOST_NEAR_REPEATS) / sizes, _MASS_OF_A_COPY * (weights - 1))
    repeats = np.flatnonzero(as_repeat)
    masses = np.concatenate([as_new, as_repeat[repeats]])
    # Without its copies, a text that is most of its class would be of a class that is hardly known.
    taken = np.where(2 * weights > scorer.observed[true_columns], 1, weights)
    copies = np.concatenate([taken, np.where(sizes > 1, weights, 1)[repeats]])
    tried = np.concatenate([rows, repeats])
    all_bags = entries.take(tried).bags if len(repeats) else entries.bags
    left_out = [only_copies(bags, true_columns[tried], copies) for bags in all_bags]
    for bags, of_field in zip(entries.bags, left_out, strict=True):
        _add_near_copies(of_field, bags, weights, groups, unsampled)
    return Trials(true_columns[tried], masses, np.arange(len(tried)) < len(rows), all_bags, left_out)


def trials_in_groups(entries: Entries, true_columns: Ints, groups: Ints) -> Trials:
    """Each event once, without any of its group. A group is of one class, and is named by one of its rows."""
    left_out, ones = [only_copies(bags, true_columns, entries.weights) for bags in entries.bags], np.ones(len(groups))
    for bags, of_field in zip(entries.bags, left_out, strict=True):
        _add_near_copies(of_field, bags, entries.weights, groups, ones)
    return Trials(true_columns, ones, ones > 0, entries.bags, left_out)


def _groups(scorer: Scorer, entries: Entries, true_columns: Ints) -> Ints | None:
    """The row that stands for each event and its near copies. None if events are not texts that could be new."""
    texts = [(field, bags) for field, bags in zip(scorer.fields, entries.bags, strict=True) if field.is_text]
    if not texts:
        return None
    field, bags = max(texts, key=lambda pair: len(pair[1].keys))
    alone = np.arange(len(true_columns))
    candidates = [alone]
    if field.vocabulary * len(alone) >= _VOCABULARY_A_TEXT * len(bags.keys):
        groups = group_near_copies(bags, true_columns)
        # Without most of its class, an event would be of a class that is hardly known.
        is_most = 2 * np.bincount(groups)[groups] > np.bincount(true_columns)[true_columns]
        candidates.insert(0, np.where(is_most, alone, groups))
    for groups in candidates:
        labels = np.bincount(groups, entries.weights, len(groups))[groups == alone]
        if len(labels) >= _FEWEST_DISTINCT and np.median(labels) < _COPIES_IN_A_FIXED_SET:
            return groups
    return None


def _times_sent(entries: Entries) -> int:
    """Rows of a table can be equal by chance. If most come the same number of times, they were sent that often."""
    values, counts = np.unique(entries.weights, return_counts=True)
    varied = len(entries.weights) >= 100 and entries.sizes.mean() >= 3
    return int(values[counts.argmax()]) if varied and counts.max() > 0.6 * len(entries.weights) else 1


def only_copies(bags: Bags, true_columns: Ints, copies: Ints) -> LeftOut:
    others, other_totals = np.zeros((2, len(copies)), np.int64)
    return LeftOut(
        true_columns, copies, others, np.zeros(len(bags.keys), np.int64), other_totals, np.arange(len(copies))
    )


def _add_near_copies(left_out: LeftOut, bags: Bags, weights: Ints, groups: Ints, scale: Floats) -> None:
    """Fill in its first rows, which are those of `bags`. Near copies do not share their numbers."""
    left_out.groups[: len(groups)] = groups
    sizes = np.bincount(groups)
    members = np.flatnonzero(sizes[groups] > 1)
    if not len(members) or len(bags.values):
        return
    members = members[np.argsort(groups[members], kind="stable")]
    lengths, rows = np.diff(bags.offsets), slice(len(groups))
    items = counts_in_groups(bags.offsets, bags.keys, weights, members, offsets_of(sizes[sizes > 1]))
    shared = np.flatnonzero(items)
    items, of_items = items[shared], scale[np.searchsorted(bags.offsets, shared, "right") - 1]
    # If the class was sampled this is an estimate. It errs by two standard errors towards leaving nothing.
    left_out.other_items[shared] = np.ceil(items * of_items + 2 * np.sqrt(items * of_items * (of_items - 1)))
    left_out.others[rows] = (np.bincount(groups, weights)[groups] - weights) * scale
    left_out.other_totals[rows] = (np.bincount(groups, weights * lengths)[groups] - weights * lengths) * scale
