"""Ask Kafka, without using them, whether a worker has the rights that it needs."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from stream_nb.errors import BrokerRefusal
from stream_nb.transport.base import Client, Cluster
from stream_nb.worker.settings import WorkerSettings


class Right(NamedTuple):
    """`granted` is None if the broker does not say."""

    operation: str
    resource: str
    granted: bool | None

    def __str__(self) -> str:
        return f"{self.operation.capitalize()} on the {self.resource}"


def rights_needed(client: Client, cluster: Cluster, settings: WorkerSettings, *, joins: bool) -> Iterator[Right]:
    """`joins` says whether this group joins the feedback topic, if there is one."""
    kafka, topics = settings.kafka, settings.topics
    reads, writes = [topics.labels, topics.queries], [topics.predictions, topics.reviews, topics.dead_letters]
    groups = [kafka.group] if topics.queries else []
    prefixes = groups.copy() if kafka.delivery == "exactly-once" else []
    if topics.feedback:
        reads += [topics.by_id, topics.changelog]
    if topics.feedback and not joins and settings.http and settings.http.predict:
        writes.append(topics.by_id)
    if topics.feedback and joins:
        reads.append(topics.feedback)
        writes += [topics.labels, topics.by_id, topics.changelog]
        groups += [f"{settings.join_group}.{stage}" for stage in ("routing", "joining")]
        prefixes += [f"{kafka.group}.{stage}" for stage in ("routing", "joining")]
    for operation, names in (("READ", reads), ("WRITE", writes)):
        for name in filter(None, names):
            yield Right(operation, f"topic {name}", _has(operation, cluster.topic_rights, name))
    for group in groups:
        yield Right("READ", f"group {group}", _has("READ", cluster.group_rights, group))
    for prefix in prefixes:
        yield Right("WRITE", f"transactional ids that start with {prefix}.", _can_transact(client, prefix))


def _has(operation: str, rights_on: Callable[[str], set[str] | None], name: str) -> bool | None:
    try:
        rights = rights_on(name)
    except BrokerRefusal:  # Any right at all brings the right to ask.
        return False
    return None if rights is None else operation in rights


def _can_transact(client: Client, prefix: str) -> bool:
    """Kafka has no way to ask. No instance id has a colon, so trying this id fences no replica."""
    try:
        client.producer(f"{prefix}.:check").close()
    except BrokerRefusal:
        return False
    return True
