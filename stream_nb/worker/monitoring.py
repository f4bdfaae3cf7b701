"""The stage that watches the topics: new partitions, a recreated labels topic, and lag."""

import logging
from collections import Counter
from collections.abc import Sequence

from stream_nb.snapshots.coverage import Coverage
from stream_nb.transport.base import Consumer
from stream_nb.worker.resuming import require_same_topic
from stream_nb.worker.stage import Shared, Stage

log = logging.getLogger(__name__)

_EVERY_SECONDS = 2.0


class Monitoring(Stage):
    """It has connections of its own, since a request would wait behind another stage's long poll."""

    def __init__(self, shared: Shared, coverage: Coverage, stages: Sequence[Stage]) -> None:
        super().__init__("monitoring", shared)
        self._coverage, self._stages = coverage, stages

    def session(self) -> None:
        shared = self.shared
        try:
            with shared.client.cluster() as cluster, shared.client.consumer() as consumer:
                while self.running():
                    found = cluster.describe(shared.topics)
                    shared.metrics.broker_up.set(1)
                    if labels := found.get(self._coverage.topic):
                        require_same_topic(self._coverage, self._coverage.topic, labels)
                    if missing := shared.topics.keys() - found.keys():
                        log.error("Kafka no longer has the topic %s", ", ".join(sorted(missing)))
                    else:
                        self._measure_lag(consumer)
                    shared.topics = shared.topics | found
                    shared.stop.wait(_EVERY_SECONDS)
        finally:
            shared.metrics.broker_up.set(0)

    def _measure_lag(self, consumer: Consumer) -> None:
        held = list({partition for stage in self._stages for partition in stage.reached})
        ends, lags = consumer.latest(held) if held else {}, dict[str, int]()
        for stage in self._stages:
            behind = Counter[str]()
            for partition, offset in stage.reached.items():
                behind[partition[0]] += max(0, ends.get(partition, 0) - offset)
            # Two stages may read one topic. The slower one is its lag.
            lags |= {topic: max(lag, lags.get(topic, 0)) for topic, lag in behind.items()}
        topics = self.shared.settings.topics
        for topic in [topics.labels, topics.queries, *([topics.feedback, topics.by_id] if topics.feedback else [])]:
            self.shared.metrics.lag.labels(topic).set(lags.get(topic, 0))
