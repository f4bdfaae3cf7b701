"""How far behind a config's workers are, and whether its replicas agree. It changes nothing."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from stream_nb.errors import BrokerRefusal, Unavailable
from stream_nb.events.reader import topic_format
from stream_nb.model.limits import Limits
from stream_nb.transport import client_for
from stream_nb.transport.base import Client, Topic, persistently, require_topics
from stream_nb.transport.reading import bounds_of, peek
from stream_nb.worker.feedback.ownership import Ownership
from stream_nb.worker.settings import WorkerSettings
from stream_nb.worker.status import FORGET_SECONDS, SILENT_SECONDS, Notes, ReplicaStatus

Agreement = Literal["agree", "reading", "settings differ", "statistics differ"]
_RECENT_SECONDS, _RECENT_OFFSETS = 60, 20


class Replica(msgspec.Struct):
    """`lag` counts the offsets of the labels topic that it had yet to read. A `silent` one has died or is cut off."""

    status: ReplicaStatus
    lag: int
    seconds_ago: int
    silent: bool


class Status(msgspec.Struct):
    """`lags` are by topic, for those that a group reads. `answered_by` names the settings behind recent predictions."""

    labels: str
    lags: dict[str, int]
    replicas: list[Replica]
    agreement: Agreement | None
    answered_by: list[str]

    @property
    def is_well(self) -> bool:
        heard = [replica.status for replica in self.replicas if not replica.silent]
        working = any(status.ready for status in heard) and not any(status.paused for status in heard)
        return working and self.agreement in ("agree", "reading")


def status_of(settings: WorkerSettings) -> Status:
    client, names = client_for(settings.kafka), settings.topics
    with persistently(client, client.cluster) as cluster:
        topics = require_topics(cluster, names.names())
    notes, now = Notes(settings.snapshots).read(), client.clock.time()
    ends = bounds_of(client, names.labels, topics[names.labels]).end
    replicas = [
        Replica(
            note,
            sum(max(end - note.offsets.get(partition, 0), 0) for partition, end in ends.items()),
            max(0, round(now - note.written_at)),
            now - note.written_at > SILENT_SECONDS,
        )
        for note in notes
        if now - note.written_at < FORGET_SECONDS
    ]
    lags: dict[str, int] = {}
    for name, group in _groups(client, settings, topics):
        with contextlib.suppress(BrokerRefusal):  # Another group's join, which this one may have no right to see.
            lags[name] = max(lags.get(name, 0), _lag(client, name, topics[name], group))
    heard = [replica.status for replica in replicas if not replica.silent]
    return Status(names.labels, lags, replicas, _agreement(heard), _answered_by(client, settings, topics))


def _groups(client: Client, settings: WorkerSettings, topics: dict[str, Topic]) -> Iterator[tuple[str, str]]:
    names = settings.topics
    if names.queries:
        yield names.queries, settings.kafka.group
    if names.feedback:
        owner = Ownership(client, settings, topics).owner or settings.join_group
        yield names.feedback, f"{owner}.routing"
        yield names.by_id, f"{owner}.joining"


def _lag(client: Client, name: str, topic: Topic, group: str) -> int:
    first, ends = bounds_of(client, name, topic)
    with client.consumer(group, uncommitted=True) as consumer:
        commits = consumer.commits([(name, partition) for partition in ends])
    done = {partition: commit.offset for (_, partition), commit in commits.items() if commit.is_of(topic)}
    return sum(max(end - max(done.get(partition, 0), first[partition]), 0) for partition, end in ends.items())


def _agreement(replicas: Sequence[ReplicaStatus]) -> Agreement | None:
    if not replicas:
        return None
    if len({_lineage(replica.model) for replica in replicas}) > 1:
        return "settings differ"
    checksums = defaultdict[object, set[str]](set)
    for replica in replicas:
        checksums[tuple(sorted(replica.offsets.items()))].add(replica.checksum)
    if any(len(found) > 1 for found in checksums.values()):
        return "statistics differ"
    return "agree" if len({replica.model for replica in replicas}) == 1 else "reading"


def _lineage(model: str) -> str:
    return model.partition("@")[0]


def _answered_by(client: Client, settings: WorkerSettings, topics: dict[str, Topic]) -> list[str]:
    """These show replicas that keep their snapshots elsewhere, as in a rollout. The worker needs no right to them."""
    name, found = settings.topics.predictions, set[str]()
    if name is None:
        return []
    wire_format = topic_format(settings.serving.events.format, Limits(), settings.registry, strict=False)
    since = 1000 * (client.clock.time() - _RECENT_SECONDS)
    with contextlib.suppress(BrokerRefusal, Unavailable):
        for records in peek(client, name, topics[name], _RECENT_OFFSETS, newest=True):
            for timestamp, event in zip(records["timestamp"], wire_format.decode_all(records["value"]), strict=True):
                if timestamp >= since and isinstance(event, dict) and isinstance(event.get("model"), str):
                    found.add(_lineage(event["model"]))
    return sorted(found)
