"""Gather each field's evidence on the trials, as the regression takes it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.model.calibration.budget import MOST_VALUES_HELD
from stream_nb.model.calibration.regression import Observations
from stream_nb.model.calibration.trials import Trials
from stream_nb.model.kernels import Floats, Ints, offsets_of, rows_of_items
from stream_nb.model.scoring.evidence import add_evidence
from stream_nb.model.scoring.field_scorer import FieldScorer, LeftOut
from stream_nb.model.tables.bags import Bags


class Weighed(NamedTuple):
    """What one weight of the regression applies to: a text, a vector, one feature, or all of a pooled field's."""

    field: FieldScorer
    names: Sequence[str]


class Items(NamedTuple):
    """Like `Observations`, with each item's event given, and its feature numbered within the field."""

    events: Ints
    features: Ints
    evidence: Floats
    log_lengths: Floats
    leaks: Floats


def observe(
    fields: Sequence[FieldScorer], trials: Trials, masses: Floats, *, pooled: bool
) -> tuple[Observations, list[Weighed]]:
    """The observations' features are positions in the list, which is in the order of names and not of arrival."""
    weighed: list[Weighed] = []
    parts = []
    for field, bags, left_out in zip(fields, trials.bags, trials.left_out, strict=True):
        names = field.feature_names
        if not field.is_tabular:
            items, groups = _of_whole(field, bags, left_out), [list(names)]
        elif pooled:
            items, groups = _pooled(field, bags, left_out), [sorted(names)]
        else:
            items = _of_features(field, bags, left_out)
            used = sorted(np.unique(items.features).tolist(), key=names.__getitem__)
            positions = np.zeros(len(names), np.int64)
            positions[used] = np.arange(len(used))
            items, groups = items._replace(features=positions[items.features]), [[names[number]] for number in used]
        parts.append(items._replace(features=items.features + len(weighed)))
        weighed += [Weighed(field, group) for group in groups]
    return gathered(parts, trials.true_columns, masses), weighed


def gathered(parts: Sequence[Items], true_columns: Ints, masses: Floats) -> Observations:
    events, *columns = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(events, kind="stable")
    offsets = offsets_of(np.bincount(events, minlength=len(masses)))
    return Observations(true_columns, masses, offsets, *(column[order] for column in columns))


def _of_whole(field: FieldScorer, bags: Bags, left_out: LeftOut) -> Items:
    evidence = field.left_out_evidence(bags, left_out)
    events = np.flatnonzero(evidence.usable())
    log_lengths = np.log(evidence.lengths[events]) if field.is_text else np.zeros(len(events))
    return one_an_event(events, evidence.values[events], log_lengths)


def _of_features(field: FieldScorer, bags: Bags, left_out: LeftOut) -> Items:
    evidence = field.left_out_evidence(bags, left_out)
    items = np.flatnonzero(evidence.usable())
    events = rows_of_items(evidence.offsets)[items]
    values = _centred(evidence.values[items])
    gaps = _centred(field.sample_evidence(bags).values[items]) - values
    leaks = np.maximum(gaps[np.arange(len(items)), left_out.true_columns[events]], 0) / (1 - 1 / values.shape[1])
    return Items(events, evidence.features[items].astype(np.int64), values, np.zeros(len(items)), leaks)


def _pooled(field: FieldScorer, bags: Bags, left_out: LeftOut) -> Items:
    """One item for each event: the sum of its features' evidence, which is worked out a few events at a time."""
    count, classes = len(left_out.copies), len(field.active)
    sums, used = np.zeros((count, classes)), np.zeros(count, np.int64)
    step = max(1, MOST_VALUES_HELD // 8 // classes // max(1, int(np.diff(bags.offsets).max())))
    for start in range(0, count, step):
        stop = min(start + step, count)
        rows = np.arange(start, stop)
        evidence = field.left_out_evidence(bags.take(rows), left_out.take(rows, bags.offsets))
        add_evidence(*evidence, np.ones(len(field.feature_names)), 0.0, sums[start:stop])
        used[start:stop] = evidence.count_in_rows(evidence.usable())
    events = np.flatnonzero(used)
    return one_an_event(events, sums[events], np.zeros(len(events)))


def one_an_event(events: Ints, evidence: Floats, log_lengths: Floats) -> Items:
    """Their weight is never negative, so they need no leak."""
    return Items(events, np.zeros(len(events), np.int64), _centred(evidence), log_lengths, np.zeros(len(events)))


def _centred(values: Floats) -> Floats:
    if values.shape[1] == 2:  # NumPy is slow to reduce rows that are this short.
        return values - (values[:, :1] + values[:, 1:]) / 2
    return values - values.mean(axis=1, keepdims=True)
