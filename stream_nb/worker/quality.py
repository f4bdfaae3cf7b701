"""How well the model predicted its recent labels, each scored before it was learned."""

import logging

import numpy as np

from stream_nb.model.batch import Batch
from stream_nb.model.classes import Targets
from stream_nb.model.measures import Outcomes, outcomes
from stream_nb.model.model import Model
from stream_nb.worker.metrics import Metrics

log = logging.getLogger(__name__)

WINDOW = 1000
_SMALLEST_RISE = 0.02


class DriftAlarm:
    """One alert for each rise in the error rate.

    ADWIN reports one change several times as it narrows its window, so after a rise the alarm
    stays silent until `WINDOW` labels have passed without another.
    """

    def __init__(self) -> None:
        from river.drift import ADWIN  # noqa: PLC0415 - it imports all of scipy.stats

        self._detector = ADWIN(delta=1e-4)
        self._seen, self._silent_until = 0, 0

    def observe(self, errors: list[float]) -> list[tuple[float, float]]:
        """The error rate before and after, for each alert that these labels raise."""
        detector, alerts = self._detector, []
        before = detector.estimation
        for seen, error in enumerate(errors, self._seen):
            detector.update(error)
            if detector.drift_detected and detector.estimation >= before + _SMALLEST_RISE:
                if seen >= self._silent_until:
                    alerts.append((before, detector.estimation))
                self._silent_until = seen + WINDOW
            before = detector.estimation
        self._seen += len(errors)
        return alerts


class LiveQuality:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics, self._alarm = metrics, DriftAlarm()
        self._recent = Outcomes(np.zeros(0), np.zeros(0), np.zeros(0))

    def observe(self, model: Model, batch: Batch, targets: Targets) -> None:
        """Retractions are not scored, and a label counts once whatever its weight."""
        names = model.scorer().roster.names
        if len(names) < 2 or not (labels := targets.weights > 0).any():
            return
        scored = outcomes(model.probabilities(batch)[labels], targets.columns(names)[labels])
        pairs = zip(self._recent, scored, strict=True)
        self._recent = Outcomes(*(np.concatenate(pair)[-WINDOW:] for pair in pairs))
        self._metrics.describe_quality(self._recent)
        for before, after in self._alarm.observe((1 - scored.correct).tolist()):
            self._metrics.drift_alerts.inc()
            log.warning(
                "drift: the error rate on new labels rose from %.1f%% to %.1f%%",
                100 * before,
                100 * after,
            )
