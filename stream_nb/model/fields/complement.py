"""Complement naive Bayes over n-grams (Rennie and others, 2003), without weight normalisation."""

import numpy as np

from stream_nb.model.fields.text import TextField, TextScorer, TextSettings, repeats
from stream_nb.model.kernels import Floats, Ids, Ints, inlined, kernel, u64
from stream_nb.model.limits import Limits
from stream_nb.model.scoring.field_scorer import LeftOut
from stream_nb.model.tables.counts import CountArrays, log_count, spread_row


class Complement(TextSettings, frozen=True, kw_only=True):
    """A text, scored by how rarely the other classes use its n-grams."""

    def new_field(self, name: str, limits: Limits, rules: int) -> ComplementField:
        return ComplementField(name, self, limits, rules)


class ComplementField(TextField):
    def scorer(self, active: Ints) -> ComplementScorer:
        return ComplementScorer(self, active)


class ComplementScorer(TextScorer):
    def _score(self, ids: Ids, offsets: Ints, out: Floats, lengths: Ints) -> None:
        _score(self.table.arrays, self.active, ids, offsets, out, lengths)

    def _score_left_out(self, ids: Ids, offsets: Ints, left_out: LeftOut, out: Floats, lengths: Ints) -> None:
        _score_left_out(self.table.arrays, self.active, ids, offsets, left_out, out, lengths)


@inlined
def _add_ngram(
    counts: Ints, anywhere: int, times: int, active: Ints, small_logs: Floats, alpha: float, out: Floats, row: int
) -> None:
    """Subtract log(1 + (n_w - n_wc) / alpha), for an n-gram with these counts in each class and in all."""
    for column in range(len(active)):
        out[row, column] -= times * log_count(anywhere - counts[u64(active[column])], small_logs, alpha)


@kernel
def _score(table: CountArrays, active: Ints, ids: Ids, offsets: Ints, out: Floats, lengths: Ints) -> None:
    """evidence_c = sum over known w of log((N - N_c) / alpha + V) - log(1 + (n_w - n_wc) / alpha)."""
    rows, owners, cells, _, totals, sizes, small_logs, alpha, _ = table
    counts, everything, denominators = np.empty(totals.shape[1], np.int64), totals.sum(), np.empty(len(active))
    for column, owner in enumerate(active):
        denominators[column] = np.log((everything - totals[0, owner]) / alpha + max(sizes[0], 1))
    out[:] = 0.0
    for row in range(len(out)):
        at, end, known = offsets[row], offsets[row + 1], 0
        while at < end:
            key, times = ids[at], repeats(ids, at, end)
            at += times
            anywhere = spread_row(rows, owners, cells, key, counts) if key >= 0 else 0
            if anywhere > 0:
                known += times
                _add_ngram(counts, anywhere, times, active, small_logs, alpha, out, row)
        for column in range(len(active)):
            out[row, column] += known * denominators[column]
        lengths[row] = known


@kernel
def _score_left_out(
    table: CountArrays, active: Ints, ids: Ids, offsets: Ints, left_out: LeftOut, out: Floats, lengths: Ints
) -> None:
    """The row's n-grams leave its class's counts, and so every other class's complement."""
    rows, owners, cells, _, totals, sizes, small_logs, alpha, _ = table
    true_columns, copies, _, other_items, other_totals, _ = left_out
    counts, everything = np.empty(totals.shape[1], np.int64), totals.sum()
    out[:] = 0.0
    for row in range(len(out)):
        at, end, truth = offsets[row], offsets[row + 1], active[true_columns[row]]
        known, vocabulary = 0, sizes[0]
        removed = min(copies[row] * (end - at) + other_totals[row], totals[0, truth])
        while at < end:
            key, times = ids[at], repeats(ids, at, end)
            anywhere = spread_row(rows, owners, cells, key, counts) if key >= 0 else 0
            if anywhere > 0:
                taken = min(copies[row] * times + other_items[at], counts[truth])
                counts[truth] -= taken
                anywhere -= taken
                vocabulary -= anywhere == 0
            if anywhere > 0:
                known += times
                _add_ngram(counts, anywhere, times, active, small_logs, alpha, out, row)
            at += times
        for column, owner in enumerate(active):
            elsewhere = everything - totals[0, owner] - (0 if owner == truth else removed)
            out[row, column] += known * np.log(elsewhere / alpha + max(vocabulary, 1))
        lengths[row] = known
