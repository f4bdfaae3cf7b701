"""A live model and its stages. It has no thread: `process` runs one, and a test can take the turns itself."""

import logging

from stream_nb.serving.decisions import check_review
from stream_nb.serving.label_reader import LabelReader
from stream_nb.serving.live_model import LiveModel
from stream_nb.snapshots.location import Location
from stream_nb.transport.reading import bounds_of
from stream_nb.worker.feedback import feedback_stages
from stream_nb.worker.resuming import Start, require_uncompacted, resume
from stream_nb.worker.runtime.stage import Context, Stage
from stream_nb.worker.stages.answering import Answering
from stream_nb.worker.stages.learning import Learning
from stream_nb.worker.stages.monitoring import Monitoring
from stream_nb.worker.topics import create_topics, require_worker_topics

log = logging.getLogger(__name__)

_STUCK_AFTER_SECONDS = 300.0


class Worker:
    def __init__(self, context: Context, location: Location, start: Start, *, create: bool = False) -> None:
        """Connect and load the model. Raises a `StreamNBError` rather than start on a wrong footing."""
        settings, client, self._clock, metrics = context
        labels = settings.topics.labels
        with client.cluster() as cluster:
            if create:
                create_topics(cluster, settings)
            topics = require_worker_topics(client, cluster, settings)
            require_uncompacted(cluster, labels)
        snapshot = resume(settings, client, location, topics[labels], start)
        check_review(snapshot.model, settings.serving.review)
        log.info("starting with %d labels from %s", snapshot.model.all_labels, location.name)

        context = context._replace(settings=settings.following(snapshot))
        self._live = LiveModel(LabelReader(snapshot, settings.registry), location, metrics.refit_failures.inc)
        ends = {(labels, partition): end for partition, end in bounds_of(client, labels, topics[labels]).end.items()}
        self._learning = Learning(context, topics, self._live, ends)
        joining, watched = feedback_stages(context, topics, self._live.erased)
        # These have work in hand to finish when they stop. Monitoring has none.
        self.working_stages: list[Stage] = [self._learning, Answering(context, topics, self._live), *joining]
        for stage in self.working_stages:
            stage.prepare()
        watched += [stage.progress for stage in self.working_stages]
        self.stages = [*self.working_stages, Monitoring(context, topics, self._live, watched)]

    def stop(self) -> None:
        for stage in self.stages:
            stage.stop()

    def save(self) -> None:
        self._learning.save()

    def why_unhealthy(self) -> str | None:
        stuck = [s.name for s in self.stages if self._clock.monotonic() - s.last_beat > _STUCK_AFTER_SECONDS]
        return f"stuck: {', '.join(stuck)}" if stuck else None

    def why_not_ready(self) -> str | None:
        if self._learning.stopping.is_set():
            return "stopping"
        if self._live.predictor is None:
            return "catching up with the labels"
        return None if self._learning.caught_up else "learning paused before it had caught up with the labels"
