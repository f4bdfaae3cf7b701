"""Score labelled events, and keep what the figures need."""

from collections import Counter, deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_nb.evaluation.sources import Labels
from stream_nb.events.settings import Review
from stream_nb.model.calibration.calibrator import log_odds
from stream_nb.model.classes import Targets
from stream_nb.model.columns.batch import Batch
from stream_nb.model.columns.tenants import tenant_key
from stream_nb.model.kernels import Flags, Ints, with_room
from stream_nb.model.model import Model
from stream_nb.model.scoring.measures import outcomes
from stream_nb.model.scoring.scorer import Scorer
from stream_nb.model.scoring.tailoring import Tailored, tailor
from stream_nb.serving.decisions import TOO_FEW_LABELS, decide

# AUC is worked out from histograms of log-odds, so that its memory does not grow with the file.
_STEPS_A_NAT, _MOST_NATS = 64, 35
_RECENT_EVENTS, _MOST_CLASSES_FOR_AUC = 3000, 10_000
# The last events of a step wait that much longer for the labels before them.
_LONGEST_STEP, _LONGEST_STEP_IF_TIME_COUNTS = 100, 10

# A row for each event that was scored. Classes and tenants are numbered by their `Tally`, and an answer of -1 is none.
# Unless its class was `known` by then, an event is wrong, and has no probability to judge.
Scored = NDArray[np.void]
_ROW = np.dtype(
    [
        *[("position", "i8"), ("truth", "i4"), ("answer", "i4"), ("tenant", "i4"), ("reason", "i1"), ("known", "?")],
        *[("confidence", "f8"), ("loss", "f8"), ("raw_confidence", "f8"), ("raw_loss", "f8"), ("raw_correct", "?")],
    ]
)


class Tally:
    """`step` and `delay` are as for `evaluate`. With `time_counts`, steps stay short."""

    def __init__(
        self, model: Model, review: Review, step: int | None = None, delay: int = 0, *, time_counts: bool = False
    ) -> None:
        self.model, self._review, self._step, self._delay = model, review, step, delay
        self._longest_step = _LONGEST_STEP_IF_TIME_COUNTS if delay or time_counts else _LONGEST_STEP
        self._rows, self._size = np.zeros(1024, _ROW), 0
        self.classes: dict[str, int] = {}
        # None is the shared model.
        self.tenants: dict[str | None, int] = {}
        self.recent: deque[Batch] = deque()
        self._held: deque[tuple[Batch, Targets]] = deque()
        self._recent_size = self._held_size = 0
        self._histograms = np.zeros((2, 2, 2 * _MOST_NATS * _STEPS_A_NAT + 1), np.int64)
        # How much has been retracted of each of `Model.identities`.
        self.retracted = Counter[int]()
        self.has_cold_start = False

    @property
    def scored(self) -> Scored:
        return self._rows[: self._size]

    @property
    def settled(self) -> Scored:
        """The last quarter, if the model was learning as it went."""
        return self.scored[3 * self._size // 4 :] if self.has_cold_start else self.scored

    def has_erased(self, tenant: str | None) -> bool:
        return bool(tenant and self.model.tenants and tenant_key(tenant) in self.model.tenants.store.erased)

    def learn(self, labels: Labels) -> None:
        self._note_removals(labels)
        self.model.learn(labels.parsed.batch, labels.parsed.targets)

    def _note_removals(self, labels: Labels) -> None:
        parsed = labels.parsed
        if parsed.erasures:
            self.model.erase(parsed.erasures)
        if len(rows := np.flatnonzero(parsed.targets.weights < 0)):
            identities = self.model.identities(parsed.batch, parsed.targets)
            for identity, weight in zip(identities[rows].tolist(), parsed.targets.weights[rows].tolist(), strict=True):
                self.retracted[identity] -= weight

    def test_then_train(self, labels: Labels) -> None:
        """Without a `step`, each group is a hundredth of what has been learned, within bounds."""
        self._note_removals(labels)
        batch, targets, start, self.has_cold_start = labels.parsed.batch, labels.parsed.targets, 0, True
        while start < batch.size:
            step = self._step or min(max(self.model.changes // 100, 1), self._longest_step)
            stop = min(batch.size, start + step)
            part, answers = batch.part(start, stop), targets.part(start, stop)
            self.model.refit_if_due()
            self.test(self.model.build_scorer(), part, answers, labels.positions[start:stop])
            self._held.append((part, answers))
            self._held_size += part.size
            self.learn_held(self._delay)
            start = stop

    def learn_held(self, keep: int) -> None:
        """Learn all but the last so many of the labels that are held."""
        while self._held_size > keep:
            batch, targets = self._held.popleft()
            due = min(batch.size, self._held_size - keep)
            self.model.learn(batch.part(0, due), targets.part(0, due))
            self._held_size -= due
            if due < batch.size:
                self._held.appendleft((batch.part(due, batch.size), targets.part(due, batch.size)))

    def numbers(self, names: Sequence[str]) -> Ints:
        """Each class's number, and then -1."""
        return np.array([*(self.classes.setdefault(name, len(self.classes)) for name in names), -1], np.int64)

    def test(self, scorer: Scorer, batch: Batch, targets: Targets, positions: Ints) -> None:
        """Retractions are not scored, and an event counts once whatever its weight."""
        tailored, rows, scored = tailor(scorer, batch), np.zeros(batch.size, _ROW), targets.weights > 0
        numbers = self.numbers(tailored.names)
        rows["position"], rows["truth"] = positions, self.numbers(targets.names)[targets.codes]
        rows["answer"], rows["reason"] = numbers[tailored.winners()], TOO_FEW_LABELS
        if batch.tenants:
            rows["tenant"] = [self.tenants.setdefault(name, len(self.tenants)) for name in batch.tenants]
        if tailored.names:
            probabilities, truth = tailored.probabilities, tailored.true_columns(targets)
            rows["known"] = truth >= 0
            rows["reason"] = decide(scorer, self._review, tailored, probabilities.argmax(axis=1))
            rows["confidence"], _, rows["loss"] = raw = outcomes(probabilities, truth)
            if not batch.tenants:  # A tenant's answer has no uncalibrated form.
                raw = outcomes(scorer.uncalibrated().probabilities(batch), truth)
            rows["raw_confidence"], rows["raw_correct"], rows["raw_loss"] = raw
            self._count_scores(tailored, numbers, scored & (truth >= 0), truth)
            self._keep_recent(batch)
        rows = rows if scored.all() else rows[scored]
        self._rows = with_room(self._rows, self._size + len(rows))
        self._rows[self._size : self._size + len(rows)] = rows
        self._size += len(rows)

    def _keep_recent(self, batch: Batch) -> None:
        self.recent.append(batch)
        self._recent_size += batch.size
        while len(self.recent) > 1 and self._recent_size - self.recent[0].size >= _RECENT_EVENTS:
            self._recent_size -= self.recent.popleft().size

    def _count_scores(self, tailored: Tailored, numbers: Ints, rows: Flags, truth: Ints) -> None:
        """By class, for the first classes that come. Where classes are tenants' own, there can be any number."""
        self._histograms = with_room(self._histograms, min(len(self.classes), _MOST_CLASSES_FOR_AUC))
        columns = np.broadcast_to(np.arange(tailored.probabilities.shape[1]), tailored.probabilities.shape)
        classes = numbers[tailored.classes_in(columns)[rows]]
        steps = np.rint((log_odds(tailored.probabilities[rows]) + _MOST_NATS) * _STEPS_A_NAT).astype(np.int64)
        places = (2 * classes + (truth[rows, None] == columns[rows])) * self._histograms.shape[2] + steps
        np.add.at(self._histograms.reshape(-1), places[(classes >= 0) & (classes < _MOST_CLASSES_FOR_AUC)], 1)

    def looks_sorted(self) -> bool:
        """Whether the class changed hardly more often than it had to."""
        truths = self.scored["truth"]
        classes, runs = len(np.unique(truths)), 1 + int(np.count_nonzero(np.diff(truths)))
        return classes > 1 and runs <= 2 * classes + 1 < len(truths) / 10

    def auc(self) -> float | None:
        """The mean over classes of each one's AUC against the rest."""
        areas = [
            float((own * (np.cumsum(rest) - rest / 2)).sum() / own.sum() / rest.sum())
            for rest, own in self._histograms
            if rest.any() and own.any()
        ]
        return sum(areas) / len(areas) if areas else None
