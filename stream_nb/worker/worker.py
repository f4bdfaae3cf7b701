"""A live model and its stages. It has no thread: `process` runs one, and a test can take the turns itself."""

import importlib.util
import logging
import os
import socket

import msgspec

from stream_nb.errors import InvalidSetting
from stream_nb.serving.decisions import about_stray_thresholds, check_review
from stream_nb.serving.label_reader import LabelReader
from stream_nb.serving.live_model import LiveModel
from stream_nb.snapshots.location import Location
from stream_nb.transport.reading import bounds_of
from stream_nb.worker.feedback import feedback_stages
from stream_nb.worker.resuming import Start, require_uncompacted, resume
from stream_nb.worker.runtime.stage import Context, Stage
from stream_nb.worker.settings import WorkerSettings
from stream_nb.worker.stages.answering import Answering
from stream_nb.worker.stages.learning import Learning
from stream_nb.worker.stages.monitoring import Monitoring
from stream_nb.worker.status import ReplicaStatus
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

        self.context = context = context._replace(settings=settings.following(snapshot))
        self._name = f"{settings.kafka.group}/{settings.kafka.instance_id or f'{socket.gethostname()}:{os.getpid()}'}"
        self.live = LiveModel(LabelReader(snapshot, settings.registry), location, metrics.refit_failures.inc)
        ends = {(labels, partition): end for partition, end in bounds_of(client, labels, topics[labels]).end.items()}
        self._learning = Learning(context, topics, self.live, ends)
        joining, watched, self.join_owner = feedback_stages(context, topics, self.live.erased)
        answering = [Answering(context, topics, self.live)] if settings.topics.queries else []
        for stage in joining:
            stage.gives_way_to = answering[0] if answering else None
        # These have work in hand to finish when they stop. Monitoring has none.
        self.working_stages: list[Stage] = [self._learning, *answering, *joining]
        for working in self.working_stages:
            working.prepare()
        watched += [stage.progress for stage in self.working_stages]
        self.stages = [*self.working_stages, Monitoring(context, topics, self.live, watched)]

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
        progress = self._learning.catching_up()
        if self.live.predictor is None:
            return f"catching up with the labels: {progress or 'all are read, and the calibration is being fitted'}"
        return f"learning paused before it had caught up with the labels: {progress}" if progress else None

    def status(self) -> ReplicaStatus:
        """Any thread may call it, and it never waits."""
        learning, summary = self._learning, self._learning.summary
        return ReplicaStatus(
            replica=self._name,
            model=self.live.predictor.model if self.live.predictor else summary.name,
            labels_learned=summary.labels_learned,
            offsets=summary.offsets,
            checksum=summary.checksum,
            ready=self.why_not_ready() is None,
            catching_up=learning.catching_up(),
            paused=learning.paused,
        )

    def reload(self, wanted: WorkerSettings) -> None:
        """Take `[review]` and `[output]` from these settings. Raises `InvalidSetting`, with no change."""
        serving = msgspec.structs.replace(self.live.serving, review=wanted.serving.review, output=wanted.serving.output)
        self.context.settings.with_serving(serving)
        if serving.output.format and not importlib.util.find_spec("fastavro"):
            raise InvalidSetting("output.format needs the registry extra of stream_nb")
        self.live.serve_with(serving)
        if warning := about_stray_thresholds(serving.review, self._learning.summary.class_names):
            log.error("%s", warning)
