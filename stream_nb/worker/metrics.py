"""Prometheus metrics. Every label value comes from the config or from a fixed list."""

import math

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from stream_nb.clock import Clock
from stream_nb.model.kernels import Ints
from stream_nb.model.scoring.measures import Outcomes
from stream_nb.serving.decisions import REASONS
from stream_nb.serving.live_model import Summary
from stream_nb.worker.settings import Topics

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)
_FAULTS = (
    "undecodable",
    "too_large",
    "no_fields",
    "invalid_value",
    "wrong_length",
    "invalid_tenant",
    "no_registry",
    "unknown_schema",
)
_LABEL_FAULTS = ("invalid_label", "invalid_weight", "unknown_class")
_FEEDBACK_FAULTS = ("no_query", "query_expired")


class Metrics:
    def __init__(self, topics: Topics, clock: Clock) -> None:
        self._clock = clock
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="stream_nb", registry=registry)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, labels, namespace="stream_nb", registry=registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(name, meaning, namespace="stream_nb", registry=registry, buckets=_SECONDS)

        self.labels = counter("labels", "Labelled events learned or retracted by this process.")
        decisions = counter("predictions", "Queries answered.", "decision", "reason")
        self._predictions = [decisions.labels("review" if why else "accept", why or "none") for why in REASONS]
        self.http_requests = counter("http_requests", "Requests for /predict.", "status")
        self.reload_failures = counter("reload_failures", "Configs that SIGHUP could not load.")
        self.dead_letters = counter("dead_letters", "Records refused.", "topic", "reason")
        self.feedback = counter("feedback", "Feedback joined to a query.", "outcome")
        self.broker_errors = counter("broker_errors", "Failures after which a stage reconnected.", "stage")
        self.snapshot_failures = counter("snapshot_failures", "Snapshots that could not be saved.")
        self.refit_failures = counter("refit_failures", "Refits of the calibrator that failed.")
        self.drift_alerts = counter("drift_alerts", "Rises in the error rate on new labels.")
        self.answering_seconds = histogram("answering_seconds", "Time to answer a batch of queries.")
        self.query_age_seconds = histogram("query_age_seconds", "Age of a batch's first query when answered.")
        self.snapshot_seconds = histogram("snapshot_seconds", "Time to save a snapshot.")
        self.lag = gauge("lag_records", "Records that wait for this replica, or for its group.", "topic")
        self.stalled_seconds = gauge("stalled_seconds", "How long a partition with lag has got no further.", "topic")
        self.ready = gauge("ready", "1 once the replica has caught up with the labels.")
        self.broker_up = gauge("broker_up", "1 if the broker answered when last asked.")
        self.learning_paused = gauge("learning_paused", "1 if a limit has stopped learning.")
        self._learned = gauge("labels_learned", "Labels in the model, net of retractions.")
        self._classes = gauge("classes", "Classes in the model.")
        self._bytes = gauge("model_bytes", "What counts towards model.limits.model_bytes.")
        self._tenants = gauge("tenants", "Tenants in the model.")
        self._full_tenants = gauge("tenants_full", "Tenants that have reached model.limits.tenant_bytes.")
        self._calibrated = gauge("calibrated", "1 if probabilities are calibrated.")
        self._vocabulary = gauge("vocabulary", "N-grams, features, categories or grid cells held.", "field")

        self._current_at = self._clock.monotonic()
        age = gauge("snapshot_age_seconds", "Time since the newest snapshot last held all that was learned.")
        age.set_function(lambda: self._clock.monotonic() - self._current_at)
        self._live = [
            gauge(f"live_{name}", "Over recent labels, each scored before it was learned.")
            for name in ("accuracy", "log_loss", "calibration_error")
        ]
        for live in self._live:
            live.set(math.nan)

        # A counter that first appears at 1 has no increase, so an alert would miss it.
        for topic, reasons in (
            (topics.queries, (*_FAULTS, "no_key")),
            (topics.labels, (*_FAULTS, *_LABEL_FAULTS, "no_old_row", "second_snapshot")),
            (topics.feedback, _FAULTS + _LABEL_FAULTS + _FEEDBACK_FAULTS),
        ):
            if topic:
                for reason in reasons:
                    self.dead_letters.labels(topic, reason)

    def count_predictions(self, reasons: Ints) -> None:
        for counter, count in zip(self._predictions, np.bincount(reasons).tolist(), strict=False):
            if count:
                counter.inc(count)

    def describe_model(self, summary: Summary) -> None:
        self._learned.set(summary.labels_learned)
        self._classes.set(len(summary.class_names))
        self._bytes.set(summary.bytes_held)
        self._tenants.set(summary.tenants)
        self._full_tenants.set(len(summary.full_tenants))
        self._calibrated.set(summary.calibrated)
        for field, size in summary.vocabularies.items():
            self._vocabulary.labels(field).set(size)

    def describe_quality(self, recent: Outcomes) -> None:
        values = (recent.correct.mean(), recent.loss.mean(), recent.calibration_error())
        for live, value in zip(self._live, values, strict=True):
            live.set(float(value))

    def snapshot_is_current(self) -> None:
        self._current_at = self._clock.monotonic()
