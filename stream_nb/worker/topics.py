"""Create a config's topics, when asked to."""

from stream_nb.errors import BrokerRefusal
from stream_nb.transport.base import Cluster, Topic, require_topics
from stream_nb.worker.settings import WorkerSettings

_PARTITIONS = 6
_DAY_SECONDS = 86400


def wanted_topics(settings: WorkerSettings) -> dict[str, tuple[int, dict[str, str]]]:
    """Each topic's partitions and configuration."""
    topics, feedback = settings.topics, settings.feedback
    wanted: dict[str, tuple[int, dict[str, str]]] = {
        name: (_PARTITIONS, {}) for name in topics.names()
    }
    wanted[topics.labels] = (_PARTITIONS, {"cleanup.policy": "delete", "retention.ms": "-1"})
    if topics.feedback:
        # An entry holds up to two versions of an event.
        size = {"max.message.bytes": str(2 * settings.model.limits.event_bytes + 2**20)}
        kept = feedback.remember_seconds + feedback.wait_seconds + _DAY_SECONDS
        retention = {"retention.ms": str(round(1000 * kept))}
        wanted[topics.by_id] = (
            feedback.partitions,
            size | retention | {"cleanup.policy": "delete"},
        )
        wanted[topics.changelog] = (
            feedback.partitions,
            size | retention | {"cleanup.policy": "compact,delete"},
        )
    return wanted


def create_topics(cluster: Cluster, settings: WorkerSettings) -> None:
    wanted = wanted_topics(settings)
    for name in wanted.keys() - cluster.describe(wanted).keys():
        cluster.create(name, *wanted[name])


def require_worker_topics(cluster: Cluster, settings: WorkerSettings) -> dict[str, Topic]:
    topics, needed = settings.topics, settings.feedback.partitions
    found = require_topics(cluster, topics.names())
    for name in (topics.by_id, topics.changelog) if topics.feedback else ():
        if found[name].partitions < needed:
            raise BrokerRefusal(
                f"{name} has {found[name].partitions} partitions, and feedback.partitions is {needed}"
            )
    return found
