"""Erase a tenant, by a record in every partition of the labels topic. Whatever reads that topic then obeys it."""

from stream_nb.events.erasures import VALUE, erasure_headers
from stream_nb.model.columns.tenants import tenant_key, tenant_name
from stream_nb.settings import require
from stream_nb.snapshots.location import Location
from stream_nb.snapshots.storage import shown
from stream_nb.snapshots.summary import summarise
from stream_nb.transport import client_for
from stream_nb.transport.base import Messages, persistently, require_topics
from stream_nb.worker.settings import WorkerSettings


def labels_held(settings: WorkerSettings, name: str) -> int | None:
    """In the newest snapshot, or None if there is none. Raises `InvalidSetting` if there can be no such tenant."""
    require(settings.model.tenants, "[tenants]", "in the config", None)
    require(tenant_name(name), "--tenant", "a name", name)
    if (stored := Location(settings.snapshots.location, settings.snapshots.options).newest()) is None:
        return None
    return int(summarise(stored)["tenants"].get(name, {}).get("labels_learned", 0))


def erase_tenant(settings: WorkerSettings, name: str) -> None:
    """Doing it twice changes nothing."""
    client, labels, key = client_for(settings.kafka), settings.topics.labels, tenant_key(name)

    def write() -> None:
        with client.cluster() as cluster:
            count = require_topics(cluster, [labels])[labels].partitions
        with client.producer() as producer:
            producer.send(
                Messages(
                    labels, [key.hex().encode()] * count, [VALUE] * count, [erasure_headers(key)] * count, range(count)
                )
            )
            producer.flush()

    persistently(client, write)


def what_remains(settings: WorkerSettings) -> list[str]:
    """Each with how to be rid of it."""
    topics, snapshots = settings.topics, settings.snapshots
    others = [
        topics.queries,
        topics.predictions,
        topics.reviews,
        topics.dead_letters,
        topics.feedback,
        topics.feedback and topics.by_id,
    ]
    remains = [
        f"Its records in {topics.labels}. Kafka deletes only from the start of a partition: once a snapshot is past "
        "them, delete up to there with kafka-delete-records, after which no replay can start earlier. Or copy the "
        "other tenants' labels to a new topic.",
        f"Its records in {', '.join(dict.fromkeys(filter(None, others)))}, until retention.ms has passed. Lower that, "
        "or use kafka-delete-records once they have been read.",
        f"Older snapshots in {shown(snapshots.location)}, until {snapshots.keep} newer ones replace them, and "
        "start.snb if the model began from a snapshot. Delete them once `stream-nb inspect` shows the tenant gone. So "
        "too with any copy, backup or old version in a bucket.",
        "Files of events: `train` knows nothing of this. Take the tenant's rows out of them.",
    ]
    if topics.feedback:
        remains.insert(
            2, f"Its entries in {topics.changelog}, until Kafka compacts them. max.compaction.lag.ms bounds that."
        )
    return remains
