"""Find the model that a worker starts with, and refuse one that would be silently wrong."""

import logging
from typing import Literal, NamedTuple

from stream_nb.errors import BrokerError, BrokerRefusal, InvalidSetting, SnapshotError
from stream_nb.model.model import Model
from stream_nb.serving.continuity import RETRAIN, missing_spans, require_continued, require_same_topic
from stream_nb.snapshots.compatibility import reopen, require_compatible
from stream_nb.snapshots.coverage import Coverage
from stream_nb.snapshots.format import Snapshot, Stored
from stream_nb.snapshots.location import Location, read_snapshot
from stream_nb.snapshots.storage import shown
from stream_nb.transport.base import Client, Cluster, Topic
from stream_nb.transport.reading import bounds_of
from stream_nb.worker.settings import WorkerSettings

log = logging.getLogger(__name__)


class Start(NamedTuple):
    """What the user says about starting. `seed` and `at` count only while the location is new."""

    seed: str | None = None
    at: Literal["beginning", "end"] | None = None
    accept_gap: bool = False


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
        snapshot.coverage.seeds = [snapshot.model.digest()] if stored else []
    elif start.at and not location.has_begun():
        raise SnapshotError(f"the snapshot in {source} has its own offsets: leave out --start")
    elif not location.has_begun():
        _require_no_stray_retractions(snapshot, source)
    if gaps := snapshot.coverage.gaps():
        if not start.accept_gap or snapshot.coverage.absent_partitions():
            raise SnapshotError(
                f"the snapshot in {source} lacks {' and '.join(gaps)} of {name}: replay what it lacks and merge that in"
            )
        _accept_gaps(snapshot.coverage, gaps)
    require_unbroken(client, snapshot.coverage, name, topic, accept_gap=start.accept_gap)
    return snapshot


def _require_no_stray_retractions(snapshot: Snapshot, source: str) -> None:
    """A model that begins late and is below zero has subtracted labels that it never learned."""
    classes = snapshot.model.classes
    late = snapshot.coverage and any(spans[0][0] for spans in snapshot.coverage.spans.values())
    if late and (lowest := int(classes.counts.min())) < 0:
        raise SnapshotError(
            f"the snapshot in {source} has {lowest:,} labels of one class, since it holds retractions of labels from "
            "before its start: merge the earlier part in, or make it with one `stream-nb replay --since`"
        )


def _accept_gaps(coverage: Coverage, gaps: list[str]) -> None:
    log.error("going on without %s of %s", " and ".join(gaps), coverage.topic)
    coverage.accepted_gaps += gaps


def _open(settings: WorkerSettings, stored: Stored, source: str) -> Snapshot:
    if stored.unfinished:
        raise SnapshotError(f"the snapshot in {source} is of an unfinished replay: run that replay again")
    try:
        require_compatible(stored, settings.model, settings.serving.events)
        if settings.registry and stored.coverage and "no_registry" in stored.coverage.rejected:
            raise InvalidSetting("it was built with no [registry], and so without labels that can now be read")
        return reopen(stored, settings.model, settings.serving)
    except InvalidSetting as error:
        raise SnapshotError(
            f"cannot use the snapshot in {source}: {error}. Restore those settings, or {RETRAIN}"
        ) from None


def _choose_start(client: Client, name: str, topic: Topic, start: Start) -> Coverage:
    bounds = bounds_of(client, name, topic)
    if start.at is None and (gone := missing_spans(dict.fromkeys(bounds.first, 0), bounds.first)):
        raise SnapshotError(
            f"there is no snapshot, and {' and '.join(gone)} have left {name}: restore a snapshot, or pass "
            "--start beginning to learn only what remains"
        )
    return Coverage.starting_at(name, topic.id, topic.partitions, bounds.end if start.at == "end" else bounds.first)


def require_unbroken(client: Client, coverage: Coverage, name: str, topic: Topic, *, accept_gap: bool = False) -> None:
    """Raise `SnapshotError` unless the topic still carries on from where the model stopped."""
    require_same_topic(coverage, name, topic)
    if topic.partitions < coverage.partitions:
        raise BrokerError(f"a broker has not yet heard of the new partitions of {name}")
    coverage.extend_to(topic.partitions)
    offsets = coverage.next_offsets
    firsts, coverage.last_records = require_continued(client, coverage, topic)
    if not (gone := missing_spans(offsets, firsts)):
        return
    if not accept_gap:
        raise SnapshotError(
            f"{' and '.join(gone)} left {name} before the model learned them: restore a newer snapshot, or pass "
            "--accept-gap once to go on without those labels"
        )
    _accept_gaps(coverage, gone)
    for partition, first in firsts.items():
        if offsets[partition] < first:
            coverage.spans[partition].append((first, first))
