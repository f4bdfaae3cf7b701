"""Find the model that a worker starts with, and refuse one that would be silently wrong."""

import logging
from typing import Literal, NamedTuple

from stream_nb.errors import BrokerRefusal, InvalidSetting, SnapshotError
from stream_nb.model.model import Model
from stream_nb.snapshots.compatibility import require_compatible
from stream_nb.snapshots.coverage import Coverage, describe
from stream_nb.snapshots.format import Snapshot, Stored
from stream_nb.snapshots.location import Location, read_snapshot
from stream_nb.snapshots.storage import shown
from stream_nb.transport.base import Client, Cluster, Topic
from stream_nb.worker.settings import WorkerSettings

log = logging.getLogger(__name__)

_RETRAIN = "run `stream-nb replay` and start from its snapshot in an empty location"


class Start(NamedTuple):
    """What the user says about starting. `seed` and `at` count only while the location is new."""

    seed: str | None = None
    at: Literal["beginning", "end"] | None = None
    accept_gap: bool = False


class Bounds(NamedTuple):
    """Each partition's first offset, and the end of what is committed."""

    first: dict[int, int]
    end: dict[int, int]


def bounds_of(client: Client, name: str, topic: Topic, *, uncommitted: bool = False) -> Bounds:
    partitions = [(name, partition) for partition in range(topic.partitions)]
    with client.consumer(uncommitted=uncommitted) as consumer:
        ends = (consumer.earliest(partitions), consumer.latest(partitions))
    return Bounds(*({partition: offset for (_, partition), offset in end.items()} for end in ends))


def require_uncompacted(cluster: Cluster, name: str) -> None:
    if "compact" in cluster.configuration(name).get("cleanup.policy", ""):
        raise BrokerRefusal(
            f"{name} is compacted, which can drop a label and keep its retraction: set its cleanup.policy to delete"
        )


def resume(settings: WorkerSettings, client: Client, location: Location, topic: Topic, start: Start) -> Snapshot:
    """The starting point is saved before any label is read, so that every replica shares it."""
    while True:
        begun = location.has_begun()
        if begun and (start.seed or start.at):
            log.info("%s already holds a model, so --from and --start do not apply", location.name)
        snapshot = open_start(settings, client, location, topic, start)
        if begun or location.begin(snapshot):
            return snapshot


def open_start(settings: WorkerSettings, client: Client, location: Location, topic: Topic, start: Start) -> Snapshot:
    """Like `resume`, but it writes nothing."""
    name, source, stored = settings.topics.labels, location.name, location.newest()
    if stored is None and start.seed:
        source, stored = shown(start.seed), read_snapshot(start.seed, settings.snapshots.options)
    snapshot = _open(settings, stored, source) if stored else Snapshot(Model(settings.model), settings.serving)
    if snapshot.coverage is None:
        if stored and start.at is None:
            raise SnapshotError(
                f"the snapshot in {source} was not read from a topic, so {name} may repeat its history: pass "
                "--start end if it does, or --start beginning if all its labels are new to the model"
            )
        snapshot.coverage = _choose_start(client, name, topic, start)
    elif start.at and not location.has_begun():
        raise SnapshotError(f"the snapshot in {source} has its own offsets: leave out --start")
    if gaps := snapshot.coverage.gaps():
        raise SnapshotError(
            f"the snapshot in {source} lacks {' and '.join(gaps)} of {name}: replay what it lacks and merge that in"
        )
    require_unbroken(client, snapshot.coverage, name, topic, accept_gap=start.accept_gap)
    return snapshot


def _open(settings: WorkerSettings, stored: Stored, source: str) -> Snapshot:
    if stored.unfinished:
        raise SnapshotError(f"the snapshot in {source} is of an unfinished replay: run that replay again")
    try:
        require_compatible(stored, settings.model, settings.serving.events)
        snapshot = stored.open(settings.model)
    except InvalidSetting as error:
        raise SnapshotError(
            f"cannot use the snapshot in {source}: {error}. Restore those settings, or {_RETRAIN}"
        ) from None
    snapshot.serving = settings.serving
    return snapshot


def _choose_start(client: Client, name: str, topic: Topic, start: Start) -> Coverage:
    bounds = bounds_of(client, name, topic)
    if start.at is None and (gone := missing_spans(dict.fromkeys(bounds.first, 0), bounds.first)):
        raise SnapshotError(
            f"there is no snapshot, and {' and '.join(gone)} have left {name}: restore a snapshot, or pass "
            "--start beginning to learn only what remains"
        )
    return Coverage.starting_at(name, topic.id, topic.partitions, bounds.end if start.at == "end" else bounds.first)


def missing_spans(wanted: dict[int, int], first: dict[int, int]) -> list[str]:
    return [describe(p, offset, first[p]) for p, offset in sorted(wanted.items()) if offset < first[p]]


def require_same_topic(coverage: Coverage, name: str, topic: Topic) -> None:
    if coverage.topic != name:
        raise SnapshotError(f"the model was learned from {coverage.topic}, not {name}: {_RETRAIN}")
    if topic.partitions < coverage.partitions or (coverage.topic_id and topic.id and coverage.topic_id != topic.id):
        raise SnapshotError(f"{name} was recreated, so the model's offsets mean nothing in it: {_RETRAIN}")


def require_unbroken(client: Client, coverage: Coverage, name: str, topic: Topic, *, accept_gap: bool = False) -> None:
    """Raise `SnapshotError` unless the topic still carries on from where the model stopped."""
    require_same_topic(coverage, name, topic)
    coverage.extend_to(topic.partitions)
    bounds, offsets = bounds_of(client, name, topic, uncommitted=True), coverage.next_offsets
    for partition, offset in offsets.items():
        if offset > bounds.end[partition]:
            raise SnapshotError(
                f"the model has read up to offset {offset} of partition {partition}, but {name} ends at "
                f"{bounds.end[partition]}, so it was recreated or lost records: {_RETRAIN}"
            )
    if not (gone := missing_spans(offsets, bounds.first)):
        return
    if not accept_gap:
        raise SnapshotError(
            f"{' and '.join(gone)} left {name} before the model learned them: restore a newer snapshot, or pass "
            "--accept-gap once to go on without those labels"
        )
    log.error("going on without %s of %s", " and ".join(gone), name)
    coverage.accepted_gaps += gone
    for partition, first in bounds.first.items():
        if offsets[partition] < first:
            coverage.spans[partition].append((first, first))
