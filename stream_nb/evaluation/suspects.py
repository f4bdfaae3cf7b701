"""The labels that are most likely to be wrong: those that the model finds least likely, given all the others."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from stream_nb.evaluation.sources import Labels, LabelSource
from stream_nb.evaluation.tally import Tally
from stream_nb.events.settings import Serving
from stream_nb.model.calibration.trials import only_copies
from stream_nb.model.kernels import Flags, Floats, Ints
from stream_nb.model.scoring.measures import outcomes
from stream_nb.model.scoring.scorer import Scorer


class _Judged(NamedTuple):
    """For each event: the likeliest class by its number in the tally, its probability, and the label's log loss."""

    answers: Ints
    confidence: Floats
    loss: Floats


def suspects(
    tally: Tally, serving: Serving, most: int, *, learned: LabelSource | None, scored: LabelSource
) -> list[dict[str, Any]]:
    """Most suspect first. A label that was learned is left out of the finished model to be judged.

    One that was only scored is judged as it was then. So is a tenant's, since its corrections cannot leave one out.
    """
    found: list[dict[str, Any]] = []
    if learned and not tally.model.tenants:
        tally.model.calibrate()
        scorer = tally.model.build_scorer()
        found += _search(tally, serving, learned, most, lambda labels, rows: _left_out(tally, scorer, labels, rows))
    if scored is not learned or tally.model.tenants:
        found += _search(tally, serving, scored, most, _as_scored(tally))
    return sorted(found, key=lambda suspect: suspect["probability"])[:most]


def _search(
    tally: Tally, serving: Serving, source: LabelSource, most: int, judge: Callable[[Labels, Flags], _Judged]
) -> list[dict[str, Any]]:
    found, retracted = list[dict[str, Any]](), tally.retracted.copy()
    for labels in source.read(tally.model, serving):
        standing, targets = _standing(tally, labels, retracted), labels.parsed.targets
        answers, confidence, loss = judge(labels, standing)
        doubted = standing & (answers >= 0) & (answers != tally.numbers(targets.names)[targets.codes])
        if len(found) == most:
            doubted &= np.exp(-loss) < found[-1]["probability"]
        worst_first = sorted(np.flatnonzero(doubted).tolist(), key=lambda row: -loss[row])
        rows, names = labels.not_erased(worst_first, tally.model)[:most], list(tally.classes)
        for row, event in zip(rows, source.describe(labels, rows, tally.model.settings), strict=True):
            said = {"answer": names[answers[row]], "answer_probability": float(confidence[row])}
            found.append(event | {"probability": float(np.exp(-loss[row]))} | said)
        found = heapq.nsmallest(most, found, key=lambda suspect: suspect["probability"])
    return found


def _standing(tally: Tally, labels: Labels, retracted: Counter[int]) -> Flags:
    """Which are labels that nothing retracts. It uses up `retracted`."""
    targets = labels.parsed.targets
    standing: Flags = targets.weights > 0
    if retracted:
        for row, identity in enumerate(tally.model.identities(labels.parsed.batch, targets).tolist()):
            if standing[row] and retracted[identity] > 0:
                retracted[identity] -= int(targets.weights[row])
                standing[row] = False
    return standing


def _left_out(tally: Tally, scorer: Scorer, labels: Labels, standing: Flags) -> _Judged:
    batch, targets, numbers = labels.parsed.batch, labels.parsed.targets, tally.numbers(scorer.classes.names)
    truth, judged = targets.columns(scorer.classes.names), _Judged(np.full(batch.size, -1), *np.zeros((2, batch.size)))
    for rows, probabilities in _without_each(scorer, labels, np.flatnonzero(standing & (truth >= 0)), truth):
        judged.answers[rows] = numbers[probabilities.argmax(axis=1)]
        judged.confidence[rows], _, judged.loss[rows] = outcomes(probabilities, truth[rows])
    return judged


def _without_each(scorer: Scorer, labels: Labels, wanted: Ints, truth: Ints) -> Iterator[tuple[Ints, Floats]]:
    for part, items in scorer.encoded(labels.parsed.batch):
        if len(rows := wanted[(part.start <= wanted) & (wanted < part.stop)]):
            bags = [field.bags(each).take(rows - part.start) for field, each in zip(scorer.fields, items, strict=True)]
            for of_field in bags:
                of_field.sort_rows(np.arange(len(rows)))
            left_out = [only_copies(of_field, truth[rows], labels.parsed.targets.weights[rows]) for of_field in bags]
            yield rows, scorer.sample_probabilities(bags, left_out)


def _as_scored(tally: Tally) -> Callable[[Labels, Flags], _Judged]:
    unread = tally.scored

    def judge(labels: Labels, _: Flags) -> _Judged:
        nonlocal unread
        were_scored = labels.parsed.targets.weights > 0
        judged = _Judged(np.full(len(were_scored), -1), *np.zeros((2, len(were_scored))))
        rows, unread = np.split(unread, [were_scored.sum()])
        if np.array_equal(rows["position"], labels.positions[were_scored]):  # Unless the file has changed since.
            judged.answers[were_scored] = np.where(rows["known"], rows["answer"], -1)
            judged.confidence[were_scored], judged.loss[were_scored] = rows["confidence"], rows["loss"]
        return judged

    return judge
