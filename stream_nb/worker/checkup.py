"""Everything that `check` looks at. Nothing here writes, joins a group or commits."""

import datetime
import os
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from stream_nb.errors import StreamNBError
from stream_nb.events.codec import Codec
from stream_nb.events.decisions import check_review
from stream_nb.events.parser import Parser
from stream_nb.events.paths import field_paths, values_at
from stream_nb.model.model import Model
from stream_nb.snapshots.location import Location
from stream_nb.snapshots.storage import local_path
from stream_nb.transport import client_for
from stream_nb.transport.base import Cluster, Topic
from stream_nb.worker.feedback.reading import feedback_faults
from stream_nb.worker.peeking import peek
from stream_nb.worker.resuming import Start, bounds_of, open_start, require_uncompacted
from stream_nb.worker.settings import WorkerSettings
from stream_nb.worker.topics import require_worker_topics

_SAMPLE = 600


class Finding(NamedTuple):
    level: Literal["ok", "warn", "fail"]
    subject: str
    message: str


class Checkup:
    def __init__(self, settings: WorkerSettings, start: Start) -> None:
        self._settings, self._start, self._client = settings, start, client_for(settings.kafka)
        self._topics: dict[str, Topic] = {}

    def findings(self) -> Iterator[Finding]:
        kafka, topics = self._settings.kafka, self._settings.topics
        try:
            cluster = self._client.cluster()
        except StreamNBError as error:
            yield Finding("fail", "broker", str(error))
            return
        with cluster:
            who = f" as {kafka.sasl.username}" if kafka.sasl else ""
            yield Finding("ok", "broker", f"connected to {kafka.bootstrap_servers} over {kafka.security_protocol}{who}")
            yield from _guarded("topics", lambda: self._check_topics(cluster))
            if topics.labels in self._topics:
                yield from _guarded("group", self._check_group)
                yield from _guarded("retention", lambda: self._check_retention(cluster))
                yield from _guarded("snapshots", self._check_snapshots)
        for role in ("labels", "queries", "feedback"):
            if getattr(topics, role) in self._topics:
                yield from _guarded(role, lambda role=role: self._check_events(role))  # type: ignore[misc]

    def _check_topics(self, cluster: Cluster) -> Iterator[tuple[str, str]]:
        self._topics = cluster.describe(self._settings.topics.names())
        require_worker_topics(self._client, cluster, self._settings)
        yield ("ok", "partitions: " + ", ".join(f"{name} {topic.partitions}" for name, topic in self._topics.items()))

    def _check_group(self) -> Iterator[tuple[str, str]]:
        group = self._settings.kafka.group
        with self._client.consumer(group) as consumer:
            consumer.committed([(self._settings.topics.labels, 0)])
        yield "ok", f"the offsets of {group} can be read"

    def _check_retention(self, cluster: Cluster) -> Iterator[tuple[str, str]]:
        name = self._settings.topics.labels
        require_uncompacted(cluster, name)
        bounds = bounds_of(self._client, name, self._topics[name])
        configuration = cluster.configuration(name)
        held = sum(bounds.end.values()) - sum(bounds.first.values())
        reach = f"{name} is empty"
        firsts = peek(self._client, name, self._topics[name], 1, newest=False)
        if oldest := [records.first("timestamp") for records in firsts]:
            since = datetime.datetime.fromtimestamp(max(0, min(*oldest, 4e12)) / 1000, datetime.UTC)
            reach = f"a replay reaches back to {since:%Y-%m-%d %H:%M} UTC, over {held:,} offsets"
        if lost := sum(bounds.first.values()):
            reach += f"; {lost:,} earlier ones have left"
        milliseconds, size = (int(configuration.get(f"retention.{key}") or -1) for key in ("ms", "bytes"))
        kept_for = [f"{milliseconds / 86_400_000:.3g} days"] if milliseconds >= 0 else []
        kept_for += [f"{size:,} bytes a partition"] if size >= 0 else []
        if not configuration:
            yield ("warn", f"{reach}. Its settings cannot be read: make sure that it is not compacted")
        elif kept_for:
            yield (
                "warn",
                f"{reach}. Labels leave after {' or '.join(kept_for)}: to retrain on all, set retention to -1",
            )
        else:
            yield "ok", f"{reach}. Labels are kept for ever"

    def _check_snapshots(self) -> Iterator[tuple[str, str]]:
        settings = self._settings
        location = Location(settings.snapshots.location, settings.snapshots.options)
        model = open_start(settings, self._client, location, self._topics[settings.topics.labels], self._start).model
        check_review(model, settings.serving.review)
        yield ("ok", f"a worker would start with {model.labels_learned:,} labels, and save to {location.name}")
        if folder := local_path(settings.snapshots.location):
            nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
            if not os.access(nearest, os.W_OK | os.X_OK):
                yield ("fail", f"{nearest} is not writable: change snapshots.location, or its permissions")

    def _check_events(self, role: str) -> Iterator[tuple[str, str]]:
        settings = self._settings
        name = getattr(settings.topics, role)
        codec = Codec(settings.serving.events.format, settings.model.limits)
        topic = self._topics[name]
        recent = peek(self._client, name, topic, 2 + _SAMPLE // topic.partitions, newest=True)
        events = codec.decode_all([value for records in recent for value in records["value"]])
        if not events:
            yield "ok", f"{name} has no recent events to try"
            return
        if role == "feedback":
            faults = [fault for _, fault in feedback_faults(events, settings)]
        else:
            parsed = Parser(Model(settings.model), settings.serving.events, labelled=role == "labels").parse(events)
            faults = [fault for _, fault in parsed.faults]
            for path in field_paths(settings.model) if parsed.events else ():
                if all(value is None for value in values_at(parsed.events, path)):
                    yield "warn", f"no recent event has {path}: check that path"
        if not faults:
            yield "ok", f"the last {len(events):,} events of {name} fit"
            return
        usual = Counter(fault.reason for fault in faults).most_common(1)[0][0]
        example = next(fault for fault in faults if fault.reason == usual)
        message = f"{len(faults):,} of the last {len(events):,} events of {name} would be dead letters ({example})"
        yield (
            "fail" if 2 * len(faults) >= len(events) else "warn",
            f"{message}: fix the producer, or the config's paths and format",
        )


def _guarded(subject: str, check: Callable[[], Iterator[tuple[str, str]]]) -> Iterator[Finding]:
    try:
        for level, message in check():
            yield Finding(level, subject, message)  # type: ignore[arg-type]
    except StreamNBError as error:
        yield Finding("fail", subject, str(error))
