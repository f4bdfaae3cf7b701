"""Retrain from the labels topic, outside any consumer group."""

import threading
import time
from collections.abc import Callable

from stream_nb.errors import InvalidEvent, InvalidSetting, SnapshotError, StreamNBError
from stream_nb.model.model import Model
from stream_nb.snapshots.compatibility import require_compatible
from stream_nb.snapshots.coverage import Coverage
from stream_nb.snapshots.format import Snapshot, Unfinished, decode, encode
from stream_nb.snapshots.location import snapshot_target, write_snapshot
from stream_nb.snapshots.storage import Storage, shown
from stream_nb.transport import client_for
from stream_nb.transport.base import Consumer, Partition, Topic, require_topics
from stream_nb.worker.labels import LabelReader
from stream_nb.worker.replay_range import Request, resolve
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
        with self._client.cluster() as cluster:
            topic = require_topics(cluster, [self._name])[self._name]
            require_uncompacted(cluster, self._name)
        resumed = self._resume(request, topic)
        self.resumed = resumed is not None
        snapshot = resumed or self._plan(request, topic)
        self._ends = snapshot.unfinished.ends if snapshot.unfinished else {}
        self._reader = LabelReader(snapshot)

    @property
    def remaining(self) -> int:
        return sum(self._ends[p] - offset for p, offset in self._reader.coverage.next_offsets.items())

    def run(
        self, stop: threading.Event, on_progress: Callable[[], None], on_fault: Callable[[str, InvalidEvent], None]
    ) -> Snapshot:
        snapshot = self._reader.snapshot
        try:
            with self._client.consumer() as consumer:
                self._read(consumer, stop, on_progress, on_fault)
        except StreamNBError as error:
            self._save_checkpoint()
            raise type(error)(f"{error}. Run the same command again to carry on") from error
        snapshot.unfinished = None
        write_snapshot(snapshot, self.out, self._settings.snapshots.options)
        self._storage.remove(self._checkpoint)
        return snapshot

    def _read(
        self,
        consumer: Consumer,
        stop: threading.Event,
        on_progress: Callable[[], None],
        on_fault: Callable[[str, InvalidEvent], None],
    ) -> None:
        reader, ends, assigned = self._reader, self._ends, set[Partition]()
        saved = moved = time.monotonic()
        while unread := {key: offset for key, offset in reader.offsets.items() if offset < ends[key[1]]}:
            if stop.is_set():
                raise StreamNBError("the replay was interrupted")
            if time.monotonic() - moved > 6 * self._settings.kafka.timeout_seconds:
                raise StreamNBError(f"Kafka has stopped sending {self._name}")
            if unread.keys() != assigned:
                consumer.assign(unread)
                assigned = set(unread)
            polled, before = consumer.poll(0.05), self.remaining
            places = enumerate(zip(polled["partition"], polled["offset"], strict=True))
            for records in polled.take([row for row, (p, offset) in places if offset < ends[p]]).slices(_SLICE):
                parsed = reader.parse(records)
                reader.learn(records, parsed)
                for row, fault in parsed.faults:
                    on_fault(f"partition {records['partition'][row]} offset {records['offset'][row]}", fault)
            reader.advance({key: min(offset, ends[key[1]]) for key, offset in consumer.positions().items()})
            if self.remaining < before:
                on_progress()
                if time.monotonic() - saved > _CHECKPOINT_EVERY_SECONDS:
                    self._save_checkpoint()
                    saved = time.monotonic()
                moved = time.monotonic()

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
            snapshot = stored.open(self._settings.model)
        except (InvalidSetting, SnapshotError) as error:
            raise SnapshotError(f"cannot carry on from {shown(self._checkpoint)}, so remove it: {error}") from None
        snapshot.serving = self._settings.serving
        return snapshot

    def _plan(self, request: Request, topic: Topic) -> Snapshot:
        starts, ends = resolve(request, self._client, self._name, topic)
        coverage = Coverage.starting_at(self._name, topic.id, topic.partitions, starts)
        return Snapshot(Model(self._settings.model), self._settings.serving, coverage, Unfinished(repr(request), ends))
