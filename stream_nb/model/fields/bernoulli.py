"""Bernoulli naive Bayes: a text is the set of known n-grams that it has, and those it lacks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stream_nb.model.fields.text import Found, TextField, TextScorer, TextSettings
from stream_nb.model.kernels import Floats, Ids, Ints, inlined, kernel, u64, with_room
from stream_nb.model.limits import Limits
from stream_nb.model.scoring.evidence import Evidence
from stream_nb.model.scoring.field_scorer import LeftOut
from stream_nb.model.tables.counts import CountArrays, log_count, spread_row
from stream_nb.model.tables.histogram import Histogram
from stream_nb.model.tables.sizes import StoredSize
from stream_nb.model.text.ngrams import Grams
from stream_nb.settings import require


class Bernoulli(TextSettings, frozen=True, kw_only=True):
    """A text, scored by which known n-grams it has and which it lacks."""

    once: bool | None = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.once, "once", "true in a Bernoulli field", self.once)

    def new_field(self, name: str, limits: Limits, rules: int) -> BernoulliField:
        return BernoulliField(name, self, limits, rules)


class BernoulliField(TextField):
    def __init__(self, name: str, settings: Bernoulli, limits: Limits, rules: int) -> None:
        super().__init__(name, settings, limits, rules)
        self._documents = np.zeros(2, np.int64)
        # How many n-grams have each count in each class. The absence term is summed from it in
        # rising order, since a running float sum would depend on the order of events.
        self._count_of_counts = Histogram()

    def _make_room(self, class_count: int) -> None:
        super()._make_room(class_count)
        self._documents = with_room(self._documents, class_count)
        self._count_of_counts.make_room(class_count)

    def learn(self, items: Grams, classes: Ints, weights: Ints, class_count: int) -> None:
        super().learn(items, classes, weights, class_count)
        np.add.at(self._documents, classes, np.where(items.missing, 0, weights) if len(items.missing) else weights)

    def _add(self, ids: Ids, offsets: Ints, classes: Ints, weights: Ints) -> None:
        before, sizes = np.empty(len(ids), np.int64), np.diff(offsets)
        self.table.add(ids, offsets, classes, weights, counts_before=before)
        counts = np.concatenate([before, before + np.repeat(weights, sizes)])
        # Each n-gram leaves the count that it had and joins its new one. Only counts above zero are kept.
        changes = np.where(counts > 0, np.repeat([-1, 1], len(ids)), 0)
        self._count_of_counts.add_codes(counts, np.tile(np.repeat(classes, sizes), 2), changes)
        self._count_of_counts.drop_empty()

    def scorer(self, active: Ints) -> BernoulliScorer:
        table, tally = self.table, self._count_of_counts
        absence = _sum_absence(
            tally.codes, tally.counts, self._documents, table.sizes[0], table.small_logs, table.alpha, active
        )
        return BernoulliScorer(self, active, self._documents, absence)

    def state(self, labels: Sequence[str]) -> dict[str, Any]:
        documents = zip(labels, self._documents.tolist(), strict=False)
        return super().state(labels) | {"documents": {c: n for c, n in sorted(documents) if n}}

    def measure(self, state: dict[str, Any]) -> StoredSize:
        size, classes, negative = super().measure(state)
        documents = state["documents"]
        return StoredSize(size, classes | documents.keys(), negative or min(documents.values(), default=0) < 0)

    def add_state(self, state: dict[str, Any], classes: Mapping[str, int]) -> None:
        super().add_state(state, classes)
        for label, count in state["documents"].items():
            self._documents[classes[label]] += count


class BernoulliScorer(TextScorer):
    def __init__(self, field: TextField, active: Ints, documents: Ints, absence: Floats) -> None:
        super().__init__(field, active)
        self._documents, self._absence = documents, absence

    def evidence(self, items: Found, calibrated: bool) -> Evidence:
        """What is absent counts the same for every text, so calibration leaves it to the intercepts."""
        evidence, missing = super().evidence(items, calibrated), items.grams.missing
        if not calibrated:
            texts = ~missing if len(missing) else slice(None)
            evidence.values[texts] += self._absence
        return evidence

    def _score(self, ids: Ids, offsets: Ints, out: Floats, lengths: Ints) -> None:
        _score(self.table.arrays, self._documents, self.active, ids, offsets, out, lengths)

    def _score_left_out(self, ids: Ids, offsets: Ints, left_out: LeftOut, out: Floats, lengths: Ints) -> None:
        _score_left_out(self.table.arrays, self._documents, self.active, ids, offsets, left_out, out, lengths)


@kernel
def _sum_absence(
    counts: Ints, tallies: Ints, documents: Ints, vocabulary: int, small_logs: Floats, alpha: float, active: Ints
) -> Floats:
    """The evidence of a text with no n-grams: the sum over the vocabulary of log(1 - P(w | c)).

    P(w | c) = (n_wc + alpha) / (D_c + 2 alpha), with n_wc at most the D_c texts of the class.
    """
    absence = np.zeros(len(active))
    for column, owner in enumerate(active):
        total, unseen = max(documents[owner], 0), vocabulary
        for at, count in enumerate(counts):
            if tallies[at, owner]:
                absence[column] += tallies[at, owner] * log_count(total - count, small_logs, alpha)
                unseen -= tallies[at, owner]
        absence[column] += unseen * log_count(total, small_logs, alpha)
        absence[column] -= vocabulary * np.log(total / alpha + 2)
    return absence


@inlined
def _log_odds(count: int, documents: int, small_logs: Floats, alpha: float) -> Any:
    """log P(w | c) - log(1 - P(w | c)), for an n-gram that is in `count` of a class's documents."""
    count = min(count, documents)
    return log_count(count, small_logs, alpha) - log_count(documents - count, small_logs, alpha)


@kernel
def _score(
    table: CountArrays, documents: Ints, active: Ints, ids: Ids, offsets: Ints, out: Floats, lengths: Ints
) -> None:
    """evidence_c = sum over known n-grams w of log P(w | c) - log(1 - P(w | c))."""
    rows, owners, cells, _, _, _, small_logs, alpha, _ = table
    counts = np.empty(len(documents), np.int64)
    out[:], lengths[:] = 0.0, 0
    for row in range(len(out)):
        for key in ids[offsets[row] : offsets[row + 1]]:
            if key >= 0 and spread_row(rows, owners, cells, key, counts) > 0:
                lengths[row] += 1
                for column in range(len(active)):
                    owner = u64(active[column])
                    out[row, column] += _log_odds(counts[owner], documents[owner], small_logs, alpha)


@kernel
def _score_left_out(
    table: CountArrays,
    documents: Ints,
    active: Ints,
    ids: Ids,
    offsets: Ints,
    left_out: LeftOut,
    out: Floats,
    lengths: Ints,
) -> None:
    """The row's class has fewer documents, and fewer with each of its n-grams."""
    rows, owners, cells, _, _, _, small_logs, alpha, _ = table
    true_columns, copies, others, other_items, _, _ = left_out
    counts, remaining = np.empty(len(documents), np.int64), documents.copy()
    out[:], lengths[:] = 0.0, 0
    for row in range(len(out)):
        truth = active[true_columns[row]]
        remaining[truth] -= copies[row] + others[row]
        for at in range(offsets[row], offsets[row + 1]):
            if ids[at] < 0:
                continue
            anywhere = spread_row(rows, owners, cells, ids[at], counts)
            taken = min(copies[row] + other_items[at], counts[truth])
            counts[truth] -= taken
            if anywhere > taken:
                lengths[row] += 1
                for column in range(len(active)):
                    owner = u64(active[column])
                    out[row, column] += _log_odds(counts[owner], remaining[owner], small_logs, alpha)
        remaining[truth] = documents[truth]
