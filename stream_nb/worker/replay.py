"""Retrain from the labels topic, outside any consumer group."""

import threading
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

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
from stream_nb.worker.resuming import (
    Bounds,
    bounds_of,
    missing_spans,
    require_unbroken,
    require_uncompacted,
)
from stream_nb.worker.settings import WorkerSettings

_CHECKPOINT_EVERY_SECONDS = 30.0
_SLICE = 5000

# One offset for every partition, or one for each.
OffsetChoice = int | dict[int, int]


class Request(NamedTuple):
    """Starts are included and ends are not. Times are in milliseconds since 1970."""

    partitions: tuple[int, ...] | None = None
    from_offset: OffsetChoice | Literal["earliest"] | None = None
    to_offset: OffsetChoice | None = None
    since: int | None = None
    until: int | None = None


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
        return sum(
            self._ends[p] - offset for p, offset in self._reader.coverage.next_offsets.items()
        )

    def run(
        self,
        stop: threading.Event,
        on_progress: Callable[[], None],
        on_fault: Callable[[str, InvalidEvent], None],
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
        while unread := {
            key: offset for key, offset in reader.offsets.items() if offset < ends[key[1]]
        }:
            if stop.is_set():
                raise StreamNBError("the replay was interrupted")
            if time.monotonic() - moved > 6 * self._settings.kafka.timeout_seconds:
                raise StreamNBError(f"Kafka has stopped sending {self._name}")
            if unread.keys() != assigned:
                consumer.assign(unread)
                assigned = set(unread)
            polled, before = consumer.poll(0.05), self.remaining
            places = enumerate(zip(polled["partition"], polled["offset"], strict=True))
            for records in polled.take(
                [row for row, (p, offset) in places if offset < ends[p]]
            ).slices(_SLICE):
                parsed = reader.parse(records)
                reader.learn(records, parsed)
                for row, fault in parsed.faults:
                    on_fault(
                        f"partition {records['partition'][row]} offset {records['offset'][row]}",
                        fault,
                    )
            reader.advance(
                {key: min(offset, ends[key[1]]) for key, offset in consumer.positions().items()}
            )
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
            if (
                not stored.coverage
                or not stored.unfinished
                or stored.unfinished.request != repr(request)
            ):
                raise InvalidSetting("it was asked for another range")
            require_compatible(stored, self._settings.model, self._settings.serving.events)
            same_partitions = topic._replace(
                partitions=min(topic.partitions, stored.coverage.partitions)
            )
            require_unbroken(self._client, stored.coverage, self._name, same_partitions)
            snapshot = stored.open(self._settings.model)
        except (InvalidSetting, SnapshotError) as error:
            raise SnapshotError(
                f"cannot carry on from {shown(self._checkpoint)}, so remove it: {error}"
            ) from None
        snapshot.serving = self._settings.serving
        return snapshot

    def _plan(self, request: Request, topic: Topic) -> Snapshot:
        chosen = range(topic.partitions) if request.partitions is None else request.partitions
        named = [
            p
            for choice in (chosen, request.from_offset, request.to_offset)
            if isinstance(choice, tuple | dict)
            for p in choice
        ]
        if strangers := set(named) - set(range(topic.partitions)):
            raise InvalidSetting(f"{self._name} has no partition {min(strangers)}")
        bounds = bounds_of(self._client, self._name, topic)
        lowest = (
            bounds.first if request.from_offset == "earliest" else dict.fromkeys(bounds.first, 0)
        )
        starts = self._offsets(
            None if request.from_offset == "earliest" else request.from_offset,
            request.since,
            lowest,
            bounds,
        )
        if (
            request.since is not None
        ):  # A first record that is late enough may have had others before it.
            starts = {
                p: 0 if start == bounds.first[p] and lowest[p] == 0 else start
                for p, start in starts.items()
            }
        ends = self._offsets(request.to_offset, request.until, bounds.end, bounds)
        starts, ends = (
            {partition: offsets[partition] for partition in chosen} for offsets in (starts, ends)
        )
        if backwards := [partition for partition in chosen if starts[partition] > ends[partition]]:
            raise InvalidSetting(
                f"the replay would end before it starts in partition {backwards[0]}"
            )
        if gone := missing_spans(starts, bounds.first):
            raise SnapshotError(
                f"{' and '.join(gone)} have left {self._name}: pass --from-offset earliest to replay only what remains"
            )
        coverage = Coverage.starting_at(self._name, topic.id, topic.partitions, starts)
        return Snapshot(
            Model(self._settings.model),
            self._settings.serving,
            coverage,
            Unfinished(repr(request), ends),
        )

    def _offsets(
        self,
        choice: OffsetChoice | None,
        timestamp: int | None,
        usual: dict[int, int],
        bounds: Bounds,
    ) -> dict[int, int]:
        """An offset for each partition, at most its end."""
        given = dict.fromkeys(usual, choice) if isinstance(choice, int) else usual | (choice or {})
        if timestamp is not None:
            with self._client.consumer() as consumer:
                found = consumer.offsets_at(
                    [(self._name, partition) for partition in usual], timestamp
                )
            given = {
                partition: found.get((self._name, partition), end)
                for partition, end in bounds.end.items()
            }
        return {
            partition: min(offset, bounds.end[partition]) for partition, offset in given.items()
        }
