"""Score labelled events, and keep what the figures need."""

from collections import Counter, deque
from itertools import compress, pairwise

import numpy as np

from stream_nb.events.settings import Review
from stream_nb.model.calibration.calibrator import log_odds
from stream_nb.model.classes import Targets
from stream_nb.model.columns.batch import Batch
from stream_nb.model.kernels import Flags, Floats, Ints, with_room
from stream_nb.model.model import Model
from stream_nb.model.scoring.measures import Outcomes, outcomes
from stream_nb.model.scoring.scorer import Scorer
from stream_nb.model.scoring.tailoring import Tailored, tailor
from stream_nb.serving.decisions import ACCEPTED, decide

# AUC is worked out from histograms of log-odds, so that its memory does not grow with the file.
_STEPS_A_NAT, _MOST_NATS = 64, 35
_RECENT_EVENTS, _MOST_CLASSES_FOR_AUC = 3000, 10_000
# The last events of a step wait that much longer for the labels before them.
_LONGEST_STEP, _LONGEST_STEP_IF_TIME_COUNTS = 100, 10


class Tally:
    def __init__(self, model: Model, review: Review) -> None:
        self.model, self._review = model, review
        self.published: list[Outcomes] = []
        self.raw: list[Outcomes] = []
        self.accepted: list[Floats] = []
        # (true class, answer) to count. An event of a class not yet learned is only counted here.
        self.confusions = Counter[tuple[str, str | None]]()
        self.recent: deque[Batch] = deque()
        self._held: deque[tuple[Batch, Targets]] = deque()
        self._recent_size = self._held_size = self._runs = 0
        self._last_truth = ""
        # The tenant of each published outcome, and how many events each tenant had. None is the shared model.
        self.tenants: list[str | None] = []
        self.events_by_tenant = Counter[str | None]()
        self._class_numbers: dict[str, int] = {}
        self._histograms = np.zeros((2, 2, 2 * _MOST_NATS * _STEPS_A_NAT + 1), np.int64)

    def test_then_train(self, batch: Batch, targets: Targets, step: int | None, delay: int = 0) -> None:
        """Each label is held until `delay` more events have been scored.

        Without a `step`, each group is a hundredth of what has been learned, within bounds.
        """
        longest = _LONGEST_STEP_IF_TIME_COUNTS if delay or len(targets.times) else _LONGEST_STEP
        start = 0
        while start < batch.size:
            stop = min(batch.size, start + (step or min(max(self.model.changes // 100, 1), longest)))
            part, answers = batch.part(start, stop), targets.part(start, stop)
            self.model.refit_if_due()
            self.test(self.model.build_scorer(), part, answers)
            self._held.append((part, answers))
            self._held_size += part.size
            self.learn_held(delay)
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

    def test(self, scorer: Scorer, batch: Batch, targets: Targets) -> None:
        """Retractions are not scored, and an event counts once whatever its weight."""
        scored = targets.weights > 0
        truths = [targets.names[code] for code in targets.codes[scored]]
        self._runs += sum(before != after for before, after in pairwise([self._last_truth, *truths]))
        self._last_truth = truths[-1] if truths else self._last_truth
        tailored = tailor(scorer, batch)
        answers, names = tailored.winners(), [*tailored.names, None]
        self.confusions.update(zip(truths, (names[place] for place in answers[scored]), strict=True))
        probabilities, truth = tailored.probabilities, tailored.true_columns(targets)
        winners = probabilities.argmax(axis=1) if tailored.names else answers
        rows = scored & (truth >= 0)
        if batch.tenants:
            self.events_by_tenant.update(compress(batch.tenants, scored))
        if not tailored.names:
            return
        self.published.append(outcomes(probabilities[rows], truth[rows]))
        if batch.tenants:  # A tenant's answer has no uncalibrated form.
            self.tenants += compress(batch.tenants, rows)
        self.raw.append(
            self.published[-1]
            if batch.tenants
            else outcomes(scorer.uncalibrated().probabilities(batch)[rows], truth[rows])
        )
        self.accepted.append((winners == truth)[scored & (decide(scorer, self._review, tailored, winners) == ACCEPTED)])
        self._count_scores(tailored, rows, truth)
        self.recent.append(batch)
        self._recent_size += batch.size
        while self._recent_size - self.recent[0].size >= _RECENT_EVENTS:
            self._recent_size -= self.recent.popleft().size

    def _count_scores(self, tailored: Tailored, rows: Flags, truth: Ints) -> None:
        """By class, for the first classes that come. Where classes are tenants' own, there can be any number."""
        known = [self._class_numbers.setdefault(name, len(self._class_numbers)) for name in tailored.names]
        self._histograms = with_room(self._histograms, min(len(self._class_numbers), _MOST_CLASSES_FOR_AUC))
        columns = np.broadcast_to(np.arange(tailored.probabilities.shape[1]), tailored.probabilities.shape)
        numbers = np.array([*known, _MOST_CLASSES_FOR_AUC])[tailored.classes_in(columns)[rows]]
        steps = np.rint((log_odds(tailored.probabilities[rows]) + _MOST_NATS) * _STEPS_A_NAT).astype(np.int64)
        places = (2 * numbers + (truth[rows, None] == columns[rows])) * self._histograms.shape[2] + steps
        np.add.at(self._histograms.reshape(-1), places[numbers < _MOST_CLASSES_FOR_AUC], 1)

    def looks_sorted(self) -> bool:
        """Whether the class changed hardly more often than it had to."""
        classes = len({truth for truth, _ in self.confusions})
        return classes > 1 and self._runs <= 2 * classes + 1 < self.confusions.total() / 10

    def auc(self) -> float | None:
        """The mean over classes of each one's AUC against the rest."""
        areas = [
            float((own * (np.cumsum(rest) - rest / 2)).sum() / own.sum() / rest.sum())
            for rest, own in self._histograms
            if rest.any() and own.any()
        ]
        return sum(areas) / len(areas) if areas else None
