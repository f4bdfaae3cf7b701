"""Turn parsed queries into predictions, for the worker and for `predict` alike."""

from collections.abc import Sequence
from itertools import groupby, repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_nb.events.formats.json_rows import JsonRows
from stream_nb.events.formats.output_columns import Coded, Each, Ranking, Same, Some, Structs, Written
from stream_nb.events.parser import Parsed
from stream_nb.events.paths import Event, project, values_at
from stream_nb.events.settings import MAX_EXPLAINED, Serving
from stream_nb.model.columns.batch import Batch
from stream_nb.model.kernels import Flags, Floats, Ints, kernel
from stream_nb.model.scoring.explanations import explain
from stream_nb.model.scoring.scorer import Scorer, SharedScorer
from stream_nb.model.scoring.tailoring import tailor
from stream_nb.model.tenants.tenancy import MOST_OWN_CLASSES
from stream_nb.serving.decisions import REASONS, TOO_FEW_LABELS, are_calibrated, decide, labels_behind

_DECISIONS = ["review" if reason else "accept" for reason in REASONS]
_LEFT_OUT = Same(msgspec.UNSET)
_FEWEST_FOR_COLUMNS = 400
_EXPLAINED_BY_DEFAULT = 5
_MOST_PROBABILITIES = 2**20


class Prediction(msgspec.Struct, gc=False):
    id: Any
    label: str | None
    probability: float | None
    probabilities: dict[str, float]
    calibrated: bool
    decision: str
    reason: str | None
    labels_learned: int
    model: str
    source: Any
    explanation: Any = msgspec.UNSET
    query: Any = msgspec.UNSET


class QuerySource(msgspec.Struct, gc=False):
    """A query that came over HTTP has no topic, the partition -1, and its time in microseconds as its offset."""

    topic: str | None
    partition: int
    offset: int


class Answers(NamedTuple):
    """What the model said of a batch. It holds nothing that later learning can change."""

    names: Sequence[str]
    # The likeliest classes, best first, as positions in `names`. A row that has fewer ends in -1.
    columns: Ints
    probabilities: Floats
    reasons: Ints
    # For all rows, or for each.
    calibrated: bool | Flags
    labels_learned: int | Ints
    explanations: dict[int, Any]


class Predicted(NamedTuple):
    """A `Prediction` for each query, as columns, and its reason for review as an index into REASONS."""

    columns: Written
    reasons: Ints

    def predictions(self) -> list[Prediction]:
        return list(self.columns.values())

    def json_rows(self) -> JsonRows | None:
        """None if they are too few for columns to pay."""
        if len(self.reasons) < _FEWEST_FOR_COLUMNS:
            return None
        rows = JsonRows(len(self.reasons))
        self.columns.write(rows)
        return rows


class Predictor:
    """Any thread may use it. It holds the scorer's lock to score, but not to build the predictions."""

    def __init__(self, shared: SharedScorer, serving: Serving) -> None:
        # `serving` is replaced only under the scorer's lock, since it is part of the model's name.
        self._shared, self.serving = shared, serving

    @property
    def model(self) -> str:
        return self._shared.name

    def predict(self, queries: Parsed, sources: Written, ids: Sequence[Any] | None = None) -> Predicted:
        """`sources` say where each query came from. With no `ids`, they are those in the events."""
        ids = values_at(queries.events, self.serving.events.id) if ids is None else ids
        with self._shared.lock:
            serving, name = self.serving, self._shared.name
            answers = answer(self._shared.scorer, serving, queries.events, queries.batch)
        return Predicted(_predictions(answers, name, serving, queries.events, ids, sources), answers.reasons)


def answer(scorer: Scorer, serving: Serving, events: Sequence[Event], batch: Batch) -> Answers:
    step = _MOST_PROBABILITIES // (len(scorer.bias) + (MOST_OWN_CLASSES if scorer.tenants else 0) or 1)
    parts = [
        _answer_part(scorer, serving, batch.part(at, min(at + step, batch.size)))
        for at in range(0, batch.size or 1, step)
    ]
    explanations = _explain_wanted(scorer, serving, events, batch)
    return (parts[0] if len(parts) == 1 else _joined(parts))._replace(explanations=explanations)


def _answer_part(scorer: Scorer, serving: Serving, batch: Batch) -> Answers:
    tailored, top = tailor(scorer, batch), serving.output.top
    width = tailored.probabilities.shape[1]
    listed = width if top == "all" else min(top, width)
    columns, best = np.empty((batch.size, listed), np.int64), np.empty((batch.size, listed))
    reasons = np.full(batch.size, TOO_FEW_LABELS)
    if width:
        _rank(tailored.probabilities, columns, best)
        reasons = decide(scorer, serving.review, tailored, columns[:, 0])
    calibrated: bool | Flags = scorer.weights.calibrated
    learned: int | Ints = scorer.facts.labels_learned
    if len(tailored.tenant_labels):
        calibrated, learned = are_calibrated(scorer, tailored), labels_behind(scorer, tailored)
    return Answers(tailored.names, tailored.classes_in(columns), best, reasons, calibrated, learned, {})


def _joined(parts: Sequence[Answers]) -> Answers:
    width, names, columns, best = max(part.columns.shape[1] for part in parts), list[str](), [], []
    for part in parts:
        padding = ((0, 0), (0, width - part.columns.shape[1]))
        columns.append(np.pad(np.where(part.columns < 0, -1, part.columns + len(names)), padding, constant_values=-1))
        best.append(np.pad(part.probabilities, padding))
        names += part.names
    calibrated = np.concatenate([np.broadcast_to(part.calibrated, len(part.reasons)) for part in parts])
    learned = np.concatenate([np.broadcast_to(part.labels_learned, len(part.reasons)) for part in parts])
    reasons = np.concatenate([part.reasons for part in parts])
    return Answers(names, np.concatenate(columns), np.concatenate(best), reasons, calibrated, learned, {})


def _terms_wanted(asked: object, usual: int) -> int:
    """A query asks for its own number of terms with `true`, `false` or a number."""
    if asked is True:
        return usual or _EXPLAINED_BY_DEFAULT
    return asked if isinstance(asked, int) else usual


def _explain_wanted(scorer: Scorer, serving: Serving, events: Sequence[Event], batch: Batch) -> dict[int, Any]:
    """By row. Each run of queries that want the same number of terms is explained together."""
    usual, asked = serving.output.explain, values_at(events, serving.events.explain)
    if not usual and not any(asked):
        return {}
    explanations, start = dict[int, Any](), 0
    for most, run in groupby(map(_terms_wanted, asked, repeat(usual))):
        stop = start + len(list(run))
        if most > 0:
            found = explain(scorer, batch.part(start, stop), min(most, MAX_EXPLAINED), as_text=True)
            explanations.update(enumerate(found, start))
        start = stop
    return explanations


def _predictions(
    answers: Answers, model: str, serving: Serving, events: Sequence[Event], ids: Sequence[Any], sources: Written
) -> Written:
    ranking, carry = Ranking(answers.names, answers.columns, answers.probabilities), serving.output.carry
    return Structs(
        Prediction,
        Each(ids),
        ranking.best_name(),
        ranking.best_number(),
        ranking.as_object(),
        _same_or_each(answers.calibrated),
        Coded(_DECISIONS, answers.reasons),
        Coded(REASONS, answers.reasons),
        _same_or_each(answers.labels_learned),
        Same(model),
        sources,
        Some(answers.explanations, len(ids)) if answers.explanations else _LEFT_OUT,
        Each([project(event, carry) for event in events]) if carry else _LEFT_OUT,
    )


def _same_or_each(value: Any) -> Written:
    return Each(value.tolist()) if isinstance(value, np.ndarray) else Same(value)


@kernel
def _rank(probabilities: Floats, columns: Ints, best: Floats) -> None:
    """Keep each row's highest probabilities, in falling order. Ties keep their columns' order."""
    listed = best.shape[1]
    for row in range(len(probabilities)):
        least = -1.0
        for column in range(probabilities.shape[1]):
            value, place = probabilities[row, column], min(column, listed)
            if value <= least:
                continue
            while place > 0 and best[row, place - 1] < value:
                if place < listed:
                    best[row, place], columns[row, place] = (best[row, place - 1], columns[row, place - 1])
                place -= 1
            if place < listed:
                best[row, place], columns[row, place] = value, column
            if column + 1 >= listed:
                least = best[row, listed - 1]
