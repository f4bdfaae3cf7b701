"""Retrain from the labels topic, outside any consumer group."""

import threading
import time
from collections.abc import Callable

from stream_nb.errors import InvalidEvent, InvalidSetting, SnapshotError, StreamNBError
from stream_nb.events.erasures import erasures_in
from stream_nb.jobs.replay_range import Request, resolve
from stream_nb.jobs.replay_retractions import set_aside_unmatched
from stream_nb.model.model import Model
from stream_nb.serving.continuity import require_continued
from stream_nb.serving.label_reader import LabelReader
from stream_nb.snapshots.compatibility import reopen, require_compatible
from stream_nb.snapshots.format import Snapshot, Unfinished, decode, encode
from stream_nb.snapshots.location import snapshot_target, write_snapshot
from stream_nb.snapshots.storage import Storage, shown
from stream_nb.transport import client_for
from stream_nb.transport.base import Topic, persistently, require_topics
from stream_nb.transport.reading import bounds_of, read_between
from stream_nb.worker.resuming import require_unbroken, require_uncompacted
from stream_nb.worker.settings import WorkerSettings

_CHECKPOINT_EVERY_SECONDS = 30.0
_SLICE = 5000


class Replay:
    """An interrupted replay leaves a `.partial` file, from which the same request carries on."""

    def __init__(self, settings: WorkerSettings, request: Request, out: str) -> None:
        self._settings, self._client = settings, client_for(settings.kafka)
        self._storage = Storage(settings.snapshots.options)
        self.out = snapshot_target(out, settings.snapshots.options)
        folder, slash, name = self.out.rpartition("/")
        self._checkpoint = f"{folder}{slash}.{name}.partial"
        self._name = settings.topics.labels
        snapshot = persistently(self._client, lambda: self._prepare(request))
        self._unfinished = snapshot.unfinished or Unfinished("", {})
        self._reader = LabelReader(snapshot, settings.registry)
        coverage = self._reader.coverage
        # All of the topic from some point on is a model in its own right, and not a part to merge.
        self._forgets = not coverage.gaps() and any(spans[0][0] for spans in coverage.spans.values())
        self.set_aside = 0

    def _prepare(self, request: Request) -> Snapshot:
        with self._client.cluster() as cluster:
            self._topic = topic = require_topics(cluster, [self._name])[self._name]
            require_uncompacted(cluster, self._name)
        resumed = self._resume(request, topic)
        self.resumed = resumed is not None
        return resumed or self._plan(request, topic)

    @property
    def remaining(self) -> int:
        return sum(self._unfinished.ends[p] - offset for p, offset in self._reader.coverage.next_offsets.items())

    def run(
        self, stop: threading.Event, on_progress: Callable[[], None], on_fault: Callable[[str, InvalidEvent], None]
    ) -> Snapshot:
        snapshot = self._reader.snapshot

        def require_running() -> None:
            if stop.is_set():
                raise StreamNBError("the replay was interrupted")

        try:
            self._read(require_running, on_progress, on_fault)
            if self._reader.model.tenants:
                self._erase_from_outside_the_range(require_running)
            if self._forgets and self._unfinished.retractions:
                self.set_aside = set_aside_unmatched(self._client, self._reader, require_running)
        except StreamNBError as error:
            self._save_checkpoint()
            raise type(error)(f"{error}. Run the same command again to carry on") from error
        snapshot.unfinished = None
        write_snapshot(snapshot, self.out, self._settings.snapshots.options)
        self._storage.remove(self._checkpoint)
        return snapshot

    def _read(
        self,
        require_running: Callable[[], None],
        on_progress: Callable[[], None],
        on_fault: Callable[[str, InvalidEvent], None],
    ) -> None:
        reader, unfinished, saved = self._reader, self._unfinished, time.monotonic()
        for polled, reached in read_between(self._client, self._name, reader.coverage.next_offsets, unfinished.ends):
            require_running()
            if reader.has_new_leader(polled):
                require_continued(self._client, reader.coverage, self._topic)
            for records in polled.slices(_SLICE):
                parsed = reader.parse(records)
                unfinished.retractions |= bool((parsed.targets.weights < 0).any())
                reader.learn(records, parsed)
                for row, fault in parsed.faults:
                    on_fault(f"partition {records['partition'][row]} offset {records['offset'][row]}", fault)
            reader.advance({(self._name, partition): offset for partition, offset in reached.items()})
            on_progress()
            if time.monotonic() - saved > _CHECKPOINT_EVERY_SECONDS:
                self._save_checkpoint()
                saved = time.monotonic()

    def _erase_from_outside_the_range(self, require_running: Callable[[], None]) -> None:
        """No choice of offsets may bring a tenant back."""
        first, ends = bounds_of(self._client, self._name, self._topic)
        spans = {partition: (spans[0][0], spans[-1][1]) for partition, spans in self._reader.coverage.spans.items()}
        before, after = ({p: spans.get(p, (end, end))[side] for p, end in ends.items()} for side in (0, 1))
        for starts, stops in ((first, before), ({p: max(start, first[p]) for p, start in after.items()}, ends)):
            for records, _ in read_between(self._client, self._name, starts, stops):
                require_running()
                if found := erasures_in(records):
                    self._reader.model.erase(found.values())

    def _save_checkpoint(self) -> None:
        self._storage.write(self._checkpoint, encode(self._reader.snapshot))

    def _resume(self, request: Request, topic: Topic) -> Snapshot | None:
        try:
            stored = decode(self._storage.read(self._checkpoint), shown(self._checkpoint))
        except FileNotFoundError:
            return None
        try:
            if not stored.coverage or not stored.unfinished or stored.unfinished.request != repr(request):
                raise InvalidSetting("it was asked for another range")
            require_compatible(stored, self._settings.model, self._settings.serving.events)
            same_partitions = topic._replace(partitions=min(topic.partitions, stored.coverage.partitions))
            require_unbroken(self._client, stored.coverage, self._name, same_partitions)
            return reopen(stored, self._settings.model, self._settings.serving)
        except (InvalidSetting, SnapshotError) as error:
            raise SnapshotError(f"cannot carry on from {shown(self._checkpoint)}, so remove it: {error}") from None

    def _plan(self, request: Request, topic: Topic) -> Snapshot:
        coverage, ends = resolve(request, self._client, self._name, topic)
        if self._settings.serving.events.envelope == "debezium" and any(coverage.next_offsets.values()):
            raise InvalidSetting(
                "a table's changes must be replayed from their start, or they would retract rows that were never "
                "learned. To share the work, use --partitions"
            )
        _, coverage.last_records = require_continued(self._client, coverage, topic)
        unfinished = Unfinished(repr(request), ends, retractions=False)
        return Snapshot(Model(self._settings.model), self._settings.serving, coverage, unfinished)
