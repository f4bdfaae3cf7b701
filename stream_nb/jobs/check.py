"""Everything that `check` looks at. Nothing here writes, joins a group or commits."""

import contextlib
import datetime
import os
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from stream_nb.errors import BrokerRefusal, StreamNBError
from stream_nb.events.registry.client import RegistryClient
from stream_nb.jobs.check_events import check_events
from stream_nb.jobs.rights import rights_needed
from stream_nb.serving.decisions import about_stray_thresholds, check_review
from stream_nb.snapshots.location import Location
from stream_nb.snapshots.storage import local_path
from stream_nb.transport import client_for, client_name
from stream_nb.transport.base import Cluster, Topic, persistently
from stream_nb.transport.reading import bounds_of, peek
from stream_nb.worker.feedback.ownership import Ownership
from stream_nb.worker.resuming import Start, open_start, require_uncompacted
from stream_nb.worker.settings import WorkerSettings
from stream_nb.worker.topics import require_worker_topics

_SAMPLE = 600


class Finding(NamedTuple):
    level: Literal["ok", "warn", "fail"]
    subject: str
    message: str


class Check:
    def __init__(self, settings: WorkerSettings, start: Start) -> None:
        self._settings, self._start, self._client = settings, start, client_for(settings.kafka)
        self._topics: dict[str, Topic] = {}
        self._joins = True

    def findings(self) -> Iterator[Finding]:
        kafka, topics = self._settings.kafka, self._settings.topics
        try:
            persistently(self._client, self._connect)
        except StreamNBError as error:
            yield Finding("fail", "broker", str(error))
            return
        who = f" as {kafka.sasl.username}" if kafka.sasl and kafka.sasl.username else ""
        yield Finding(
            "ok",
            "broker",
            f"connected to {kafka.bootstrap_servers} over {kafka.security_protocol}{who}, with {client_name(kafka)}",
        )
        yield from self._guarded("topics", self._check_topics)
        if topics.by_id in self._topics:
            yield from self._guarded("join", self._check_join)
        yield from self._guarded("rights", self._check_rights)
        if topics.labels in self._topics:
            yield from self._guarded("retention", self._check_retention)
            yield from self._guarded("snapshots", lambda _: self._check_snapshots())
        yield from self._guarded("registry", lambda _: self._check_registry())
        for role in ("labels", "queries", "feedback"):
            if getattr(topics, role) in self._topics:
                yield from self._guarded(role, lambda _, role=role: self._check_events(role))  # type: ignore[misc]

    def _connect(self) -> None:
        with self._client.cluster() as cluster:
            for name in self._settings.topics.names():
                with contextlib.suppress(BrokerRefusal):
                    self._topics |= cluster.describe([name])

    def _guarded(self, subject: str, check: Callable[[Cluster], Iterator[tuple[str, str]]]) -> list[Finding]:
        def attempt() -> list[Finding]:
            with self._client.cluster() as cluster:
                return [Finding(level, subject, message) for level, message in check(cluster)]  # type: ignore[arg-type]

        try:
            return persistently(self._client, attempt)
        except StreamNBError as error:
            return [Finding("fail", subject, str(error))]

    def _check_topics(self, cluster: Cluster) -> Iterator[tuple[str, str]]:
        require_worker_topics(self._client, cluster, self._settings)
        yield ("ok", "partitions: " + ", ".join(f"{name} {topic.partitions}" for name, topic in self._topics.items()))
        topics = self._settings.topics
        for name in filter(None, (topics.predictions, topics.reviews)):
            if "compact" in cluster.configuration(name).get("cleanup.policy", ""):
                yield "warn", f"{name} is compacted, so a query with no key will be a dead letter"

    def _check_join(self, cluster: Cluster) -> Iterator[tuple[str, str]]:
        ownership = Ownership(self._client, self._settings, self._topics)
        self._joins = ownership.is_ours()
        if self._joins:
            yield "ok", f"{self._settings.topics.feedback} is joined once, as the group {self._settings.join_group}"
        else:
            yield "warn", ownership.explanation()

    def _check_rights(self, cluster: Cluster) -> Iterator[tuple[str, str]]:
        rights = list(rights_needed(self._client, cluster, self._settings, joins=self._joins))
        for right in rights:
            if right.granted is False:
                yield "fail", f"the worker needs {right}"
        if untested := [str(right) for right in rights if right.granted is None]:
            yield "warn", f"not tested, since the broker does not say: {'; '.join(untested)}"
        if all(right.granted for right in rights):
            yield "ok", f"all {len(rights)} are granted"
        if not any(topic.id for topic in self._topics.values()):
            yield "warn", "not tested: IdempotentWrite on the cluster, which Kafka needs before 2.8"

    def _check_retention(self, cluster: Cluster) -> Iterator[tuple[str, str]]:
        name = self._settings.topics.labels
        require_uncompacted(cluster, name)
        bounds = bounds_of(self._client, name, self._topics[name])
        configuration = cluster.configuration(name)
        held = sum(bounds.end.values()) - sum(bounds.first.values())
        reach = f"{name} is empty"
        firsts = peek(self._client, name, self._topics[name], 1, newest=False)
        if oldest := [timestamp for records in firsts for timestamp in records["timestamp"]]:
            since = datetime.datetime.fromtimestamp(max(0, min(*oldest, 4e12)) / 1000, datetime.UTC)
            reach = f"a replay reaches back to {since:%Y-%m-%d %H:%M} UTC, over {held:,} offsets"
        if lost := sum(bounds.first.values()):
            reach += f"; {lost:,} earlier ones have left"
        milliseconds, size = (int(configuration.get(f"retention.{key}") or -1) for key in ("ms", "bytes"))
        kept_for = []
        if milliseconds >= 0:
            kept_for.append(f"{milliseconds / 86_400_000:.3g} days")
        if size >= 0:
            kept_for.append(f"{size:,} bytes a partition")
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
        snapshot = open_start(settings, self._client, location, self._topics[settings.topics.labels], self._start)
        model, self._settings = snapshot.model, settings.following(snapshot)
        check_review(model, settings.serving.review)
        if warning := about_stray_thresholds(settings.serving.review, model.class_names()):
            yield "warn", warning
        yield ("ok", f"a worker would start with {model.labels_learned:,} labels, and save to {location.name}")
        if folder := local_path(settings.snapshots.location):
            nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
            if not os.access(nearest, os.W_OK | os.X_OK):
                yield ("fail", f"{nearest} is not writable: change snapshots.location, or its permissions")

    def _check_registry(self) -> Iterator[tuple[str, str]]:
        settings = self._settings
        if settings.registry:
            client = RegistryClient(settings.registry)
            for name in filter(None, (settings.topics.labels, settings.topics.queries, settings.topics.feedback)):
                client.latest_id(f"{name}-value")
            yield "ok", f"{client.name} answers"

    def _check_events(self, role: str) -> Iterator[tuple[str, str]]:
        name = getattr(self._settings.topics, role)
        topic = self._topics[name]
        recent = list(peek(self._client, name, topic, 2 + _SAMPLE // topic.partitions, newest=True))
        return check_events(self._settings, role, recent)
