"""Rebuild the model that gave an answer, from the name in its prediction."""

from collections.abc import Callable, Mapping

from stream_nb.errors import InvalidSetting, SnapshotError
from stream_nb.model.model import Model
from stream_nb.serving.continuity import missing_spans, require_same_topic
from stream_nb.serving.label_reader import SLICE, LabelReader
from stream_nb.snapshots.compatibility import reopen, require_compatible
from stream_nb.snapshots.coverage import Coverage
from stream_nb.snapshots.format import Snapshot
from stream_nb.snapshots.location import Location
from stream_nb.snapshots.naming import Position, lineage, settings_name
from stream_nb.transport import client_for
from stream_nb.transport.base import Client, Topic, persistently, require_topics
from stream_nb.transport.reading import bounds_of, read_between
from stream_nb.worker.settings import WorkerSettings


def rebuild(settings: WorkerSettings, name: str, on_progress: Callable[[float], None]) -> Snapshot:
    """Its calibration is as old as that model's was, so it must be saved with no refit."""
    position, client, labels = Position.in_name(name), client_for(settings.kafka), settings.topics.labels
    with persistently(client, client.cluster) as cluster:
        topic = require_topics(cluster, [labels])[labels]
    calibrated_at = position.calibrated_at or position.offsets
    reader = LabelReader(_beginning(settings, name, topic, calibrated_at), settings.registry)
    require_same_topic(reader.coverage, labels, topic)
    reader.coverage.extend_to(len(position.offsets))
    first, end = bounds_of(client, labels, topic)
    if any(offset > end.get(partition, -1) for partition, offset in position.offsets.items()):
        raise SnapshotError(f"{labels} ends before the offsets in {name}")
    if gone := missing_spans(reader.coverage.next_offsets, first):
        raise SnapshotError(f"{' and '.join(gone)} have left {labels}")
    total = max(sum(position.offsets.values()), 1)

    def report() -> None:
        on_progress(sum(reader.coverage.next_offsets.values()) / total)

    _read_to(client, reader, calibrated_at, report)
    reader.model.calibrate()
    _read_to(client, reader, position.offsets, report)
    if position.calibrated_at is None:
        reader.model.calibrate()
    return reader.snapshot


def _beginning(settings: WorkerSettings, name: str, topic: Topic, before: Mapping[int, int]) -> Snapshot:
    """The location's first snapshot if the named model grew from it, and otherwise an empty model."""
    wanted, model, serving = name.partition("@")[0], settings.model, settings.serving
    stored = Location(settings.snapshots.location, settings.snapshots.options).start()
    if stored and stored.coverage:
        model = model.following(stored.settings)
        is_earlier = all(offset <= before.get(p, -1) for p, offset in stored.coverage.next_offsets.items())
        if is_earlier and lineage(model, serving, stored.coverage) == wanted:
            require_compatible(stored, model, serving.events)
            return reopen(stored, model, serving)
    empty = Model(model)
    if (ours := settings_name(empty.settings, serving)) != wanted.partition("+")[0]:
        raise InvalidSetting(f"the config's settings are {ours}, and not those of {name}: use the config of that time")
    if ours != wanted:
        raise SnapshotError(f"{name} grew from a snapshot, which is not the start.snb of the config's location")
    starts = dict.fromkeys(before, 0)
    return Snapshot(empty, serving, Coverage.starting_at(settings.topics.labels, topic.id, len(starts), starts))


def _read_to(client: Client, reader: LabelReader, ends: Mapping[int, int], on_progress: Callable[[], None]) -> None:
    name = reader.coverage.topic
    for polled, reached in read_between(client, name, reader.coverage.next_offsets, ends):
        for records in polled.slices(SLICE):
            reader.learn(records, reader.parse(records))
        reader.advance({(name, partition): offset for partition, offset in reached.items()})
        on_progress()
