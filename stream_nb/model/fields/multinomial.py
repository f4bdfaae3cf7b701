"""Multinomial naive Bayes over n-grams."""

from typing import Any

import numpy as np

from stream_nb.model.fields.text import TextField, TextScorer, TextSettings, repeats
from stream_nb.model.kernels import Floats, Ids, Ints, inlined, kernel, u64
from stream_nb.model.limits import Limits
from stream_nb.model.scoring.field_scorer import LeftOut
from stream_nb.model.tables.counts import POSITIVES, START, WIDTH, CountArrays, find_cell, log_count


class Multinomial(TextSettings, frozen=True, kw_only=True):
    """A text, scored by how often each class uses its n-grams.

    >>> Multinomial(mode="token", n=2).alpha
    1.0
    """

    def new_field(self, name: str, limits: Limits, rules: int) -> MultinomialField:
        return MultinomialField(name, self, limits, rules)


class MultinomialField(TextField):
    def scorer(self, active: Ints) -> MultinomialScorer:
        return MultinomialScorer(self, active)


class MultinomialScorer(TextScorer):
    def _score(self, ids: Ids, offsets: Ints, out: Floats, lengths: Ints) -> None:
        _score(self.table.arrays, self.active, ids, offsets, out, lengths)

    def _score_left_out(self, ids: Ids, offsets: Ints, left_out: LeftOut, out: Floats, lengths: Ints) -> None:
        _score_left_out(self.table.arrays, self.active, ids, offsets, left_out, out, lengths)


@inlined
def _sum_log_counts(rows: Ids, owners: Any, log_counts: Floats, ids: Ids, first: int, end: int, sums: Floats) -> int:
    """Sum log(1 + n_wc / alpha) over the n-grams, for each class. Returns how many of them are known."""
    known = 0
    sums[:] = 0.0
    for at in range(first, end):
        key = ids[u64(at)]
        if key >= 0:
            start, width = u64(rows[u64(key), START]), rows[u64(key), WIDTH]
            known += rows[u64(key), POSITIVES] > 0
            if width == 2:
                sums[0] += log_counts[start]
                sums[1] += log_counts[start + u64(1)]
            elif width > 0:
                for owner in range(width):
                    sums[u64(owner)] += log_counts[start + u64(owner)]
            else:
                for cell in range(start, start + u64(-width)):
                    sums[u64(owners[cell])] += log_counts[cell]
    return known


@inlined
def _log_denominator(total: int, vocabulary: int, alpha: float) -> Any:
    return np.log(total / alpha + max(vocabulary, 1))


@kernel
def _score(table: CountArrays, active: Ints, ids: Ids, offsets: Ints, out: Floats, lengths: Ints) -> None:
    """evidence_c = sum over known n-grams w of log(1 + n_wc / alpha) - log(N_c / alpha + V)."""
    rows, owners, _, log_counts, totals, sizes, _, alpha, max_row_width = table
    sums, denominators = np.empty(max_row_width), np.empty(len(active))
    for column, owner in enumerate(active):
        denominators[column] = _log_denominator(totals[0, owner], sizes[0], alpha)
    for row in range(len(out)):
        lengths[row] = known = _sum_log_counts(rows, owners, log_counts, ids, offsets[row], offsets[row + 1], sums)
        for column in range(len(active)):
            out[row, column] = sums[u64(active[column])] - known * denominators[column]


@kernel
def _score_left_out(
    table: CountArrays, active: Ints, ids: Ids, offsets: Ints, left_out: LeftOut, out: Floats, lengths: Ints
) -> None:
    """The same sums, corrected for what is left out of n_wc and N_c, and for n-grams that nothing else has."""
    rows, owners, cells, log_counts, totals, sizes, small_logs, alpha, max_row_width = table
    true_columns, copies, _, other_items, other_totals, _ = left_out
    sums = np.empty(max_row_width)
    for row in range(len(out)):
        at, end, truth = offsets[row], offsets[row + 1], active[true_columns[row]]
        known = _sum_log_counts(rows, owners, log_counts, ids, at, end, sums)
        vocabulary, removed = sizes[0], min(copies[row] * (end - at) + other_totals[row], totals[0, truth])
        while at < end:
            key, times = ids[at], repeats(ids, at, end)
            cell = find_cell(rows, owners, cells, key, truth) if key >= 0 else -1
            if cell >= 0 and cells[cell] > 0:
                left = max(cells[cell] - copies[row] * times - other_items[at], 0)
                sums[truth] += times * (log_count(left, small_logs, alpha) - log_counts[cell])
                if left == 0 and rows[key, POSITIVES] == 1:
                    known, vocabulary = known - times, vocabulary - 1
            at += times
        for column, owner in enumerate(active):
            total = totals[0, owner] - (removed if owner == truth else 0)
            out[row, column] = sums[owner] - known * _log_denominator(total, vocabulary, alpha)
        lengths[row] = known
