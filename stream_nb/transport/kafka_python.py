"""The transport on kafka-python."""

import contextlib
import logging
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

import kafka
import msgspec
from kafka import errors
from kafka.admin import ConfigResource, ConfigResourceType, MemberToRemove
from kafka.consumer.subscription_state import AsyncConsumerRebalanceListener
from kafka.net.sasl.oauth import AbstractTokenProvider
from kafka.serializer import Deserializer
from kafka.structs import OffsetAndMetadata, TopicPartition

from stream_nb.errors import BrokerError, BrokerRefusal, InvalidSetting, OffsetOutOfRange, RecordRejected, StreamNBError
from stream_nb.transport import base
from stream_nb.transport.base import (
    Commit,
    Membership,
    Messages,
    Offsets,
    Partition,
    Records,
    Replicas,
    Subscription,
    Topic,
    topics_of,
)
from stream_nb.transport.failures import FENCED_INSTANCE_ID, broker_failure, most_telling
from stream_nb.transport.kafka_python_patches import BootstrapCauses, BoundedProducer, FencingWatch, Network
from stream_nb.transport.partitioning import partitions_for
from stream_nb.transport.settings import KafkaSettings

_COLUMNS = ("topic", "partition", "offset", "timestamp", "key", "value", "headers")
_GETTERS = {column: attrgetter(column) for column in _COLUMNS} | {"epoch": attrgetter("leader_epoch")}
_LONGEST_NAP = 0.04
_REBALANCE_MS = 120_000
_QUICK_BOOTSTRAP_MS = 1500
_KINDS = (kafka.KafkaConsumer, kafka.KafkaProducer, kafka.KafkaAdminClient)


def _failure(error: Exception, action: str) -> StreamNBError:
    # In a transaction the broker's error may be only quoted, inside another.
    quoted = re.search(r"\[Error (-?\d+)\]", str(error))
    if isinstance(error, errors.BrokerResponseError):
        return broker_failure(error.errno, str(error), action)
    if quoted:
        return broker_failure(int(quoted[1]), str(error), action)
    if isinstance(error, errors.LogTruncationError):
        return OffsetOutOfRange(f"cannot {action}: {error}")
    if isinstance(error, errors.KafkaConfigurationError | errors.UnsupportedCodecError):
        return BrokerRefusal(f"kafka-python refuses to {action}: {error}")
    return BrokerError(f"cannot {action}: {error}")


@contextlib.contextmanager
def _translated(action: str) -> Iterator[None]:
    try:
        yield
    except (errors.KafkaError, OSError) as error:
        raise _failure(error, action) from error


def _for_client(commits: Mapping[Partition, Commit]) -> dict[TopicPartition, OffsetAndMetadata]:
    """The metadata ends in a zero byte, or a replica on confluent-kafka would read past it."""
    return {
        TopicPartition(*partition): OffsetAndMetadata(offset, metadata and f"{metadata}\0", -1)
        for partition, (offset, metadata) in commits.items()
    }


def _named(partitions: Iterable[Partition]) -> list[TopicPartition]:
    return [TopicPartition(*partition) for partition in partitions]


class _EndPoll(Exception):
    """Raised from a rebalance callback, which is the one public way to end a poll early."""


class _Rebalances(AsyncConsumerRebalanceListener):  # type: ignore[misc]
    """Moves each rebalance out of an ordinary poll and into a long one of its own.

    If a poll times out in the middle of joining, kafka-python 3.0 joins all over again or, after
    a change of metadata, never takes up its partitions. The callbacks run on the client's network
    thread, where only an awaited commit is allowed.
    """

    def __init__(self, consumer: Any, subscription: Subscription) -> None:
        self._consumer, self.subscription = consumer, subscription
        self.expected = False

    async def on_partitions_revoked(self, revoked: object) -> None:
        if not self.expected:
            raise _EndPoll
        with contextlib.suppress(errors.KafkaError):
            if offsets := self.subscription.before_revoke():
                await self._consumer.commit_async(_for_client(self.subscription.commits(offsets)))

    async def on_partitions_assigned(self, assigned: object) -> None:
        raise _EndPoll


def _is_not_about_end_poll(record: logging.LogRecord) -> bool:
    return not (record.exc_info and record.exc_info[0] is _EndPoll)


logging.getLogger("kafka.coordinator.consumer").addFilter(_is_not_about_end_poll)


class _Budget(Deserializer):  # type: ignore[misc]
    """Drops the values past a poll's budget of bytes. A fetch can decompress to any size."""

    DROPPED = object()

    def __init__(self) -> None:
        self.left = base.MAX_POLL_BYTES

    def deserialize(self, topic: str, headers: object, data: bytes | None) -> object:
        if self.left < 0:
            return self.DROPPED
        self.left -= len(data or b"")
        return data


class _Consumer(base.Consumer):
    def __init__(self, consumer: Any, network: Network, client: KafkaPythonClient) -> None:
        self._consumer, self._network, self._client = consumer, network, client
        self._timeout_ms = client.settings.timeout_seconds * 1000
        self._group, self._budget = consumer.config["group_id"], consumer.config["value_deserializer"]
        self._most_records = consumer.config["max_poll_records"]
        self._reading = "read"
        self._proof: Any = None
        self._rebalances = _Rebalances(consumer, Subscription({}))
        self._fenced = False
        self._watch: FencingWatch | None = None
        # Some brokers answer an empty fetch at once, and the client then asks again without rest.
        # That shows as processor time spent in an empty poll. From then on, polls take naps.
        self._spins, self._last_record = False, time.monotonic()

    def assign(self, offsets: Offsets) -> None:
        self._reading = f"read the topic {topics_of(offsets)}"
        with _translated(self._reading):
            self._consumer.assign(_named(offsets))
            self._seek(offsets)

    def _seek(self, offsets: Offsets) -> None:
        for partition, offset in offsets.items():
            self._consumer.seek(TopicPartition(*partition), offset)

    def subscribe(self, subscription: Subscription) -> None:
        self._reading = f"read the topic {', '.join(subscription.topics)} in the group {self._group}"
        self._rebalances = _Rebalances(self._consumer, subscription)
        if instance_id := self._consumer.config["group_instance_id"]:
            self._watch = FencingWatch(self._group, instance_id, lambda: setattr(self, "_fenced", True))
        with _translated(self._reading):
            self._consumer.subscribe(list(subscription.topics), listener=self._rebalances)

    def leave(self) -> None:
        member = self._consumer.group_metadata()
        if member.group_instance_id and member.member_id:
            self.close()  # Or its next heartbeat would have it join again.
            with self._client.cluster() as cluster:
                cluster.remove_member(self._group, MemberToRemove(member.member_id, member.group_instance_id))

    def poll(self, timeout: float) -> Records:
        if self._fenced:
            raise broker_failure(FENCED_INSTANCE_ID, "", self._reading)
        with _translated(self._reading):
            self._network.require_authenticated()
            self._budget.left = base.MAX_POLL_BYTES
            try:
                polled = self._poll(timeout)
            except errors.KafkaError as error:
                if not isinstance(error.__cause__, _EndPoll):
                    raise
                polled = {}
                self._rebalance()
            records = self._within_budget(list(chain.from_iterable(polled.values())))
        self._proof = self._consumer.group_metadata()
        return Records(records, _GETTERS)

    def _within_budget(self, records: list[Any]) -> list[Any]:
        """Go back for the records whose values were dropped, and take fewer at a time while they are large."""
        if self._budget.left >= 0:
            if records:
                self._most_records = min(2 * self._most_records, self._consumer.config["max_poll_records"])
            return records
        dropped = [record for record in reversed(records) if record.value is _Budget.DROPPED]
        self._seek({(record.topic, record.partition): record.offset for record in dropped})
        kept = [record for record in records if record.value is not _Budget.DROPPED]
        self._most_records = max(1, len(kept) // 2)
        return kept

    def _poll(self, timeout: float) -> Any:
        began, used = time.monotonic(), time.thread_time()
        polled = self._consumer.poll(0 if self._spins else timeout * 1000, self._most_records)
        while self._spins and not polled and (left := began + timeout - time.monotonic()) > 0:
            time.sleep(min(left, _LONGEST_NAP, (time.monotonic() - self._last_record) / 8))
            polled = self._consumer.poll(0, self._most_records)
        if polled:
            self._last_record = time.monotonic()
        elif timeout > _LONGEST_NAP and time.thread_time() - used > timeout / 16:
            self._spins = True
        return polled

    def _rebalance(self) -> None:
        self._rebalances.expected = True
        try:
            self._consumer.poll(_REBALANCE_MS)
            raise BrokerError("the group did not finish rebalancing")
        except errors.KafkaError as error:
            if not isinstance(error.__cause__, _EndPoll):
                raise
        self._rebalances.expected = False
        starts = self._rebalances.subscription.on_assign(self.assignment())
        # A look-up of offsets that a short poll abandoned would be reused later, stale.
        for partition in self._consumer.assignment():
            if self._consumer.position(partition, timeout_ms=_REBALANCE_MS) is None:
                raise BrokerError("the group's offsets could not be read")
        self._seek(starts)

    def assignment(self) -> list[Partition]:
        return sorted(map(tuple, self._consumer.assignment()))

    def positions(self) -> Offsets:
        with _translated(self._reading):
            found = {p: self._consumer.position(p, timeout_ms=0) for p in self._consumer.assignment()}
        return {partition: offset for partition, offset in found.items() if offset is not None}

    def commits(self, partitions: Sequence[Partition]) -> dict[Partition, Commit]:
        waits = self._consumer.config["isolation_level"] == "read_committed"
        timeout_ms = self._timeout_ms + (base.TRANSACTION_TIMEOUT_MS if waits else 0)
        with _translated(f"read the offsets of the group {self._group}"):
            found = {p: self._consumer.committed(p, True, timeout_ms) for p in _named(partitions)}
        return {
            partition: Commit(at.offset, (at.metadata or "").removesuffix("\0"))
            for partition, at in found.items()
            if at
        }

    def commit(self, offsets: Offsets) -> None:
        with _translated(f"commit offsets of {topics_of(offsets)} to the group {self._group}"):
            commits = self._rebalances.subscription.commits(offsets)
            self._consumer.commit(_for_client(commits), timeout_ms=self._timeout_ms)

    def membership(self) -> Membership:
        # The broker does not fence a commit that names no generation.
        if self._proof.generation_id < 0:
            raise BrokerError("this replica has lost its place in the group")
        return Membership(self._proof, self._group, self._rebalances.subscription)

    def earliest(self, partitions: Sequence[Partition]) -> Offsets:
        return self._ends(self._consumer.beginning_offsets, partitions)

    def latest(self, partitions: Sequence[Partition]) -> Offsets:
        return self._ends(self._consumer.end_offsets, partitions)

    def _ends(self, ask: Callable[..., Any], partitions: Sequence[Partition]) -> Offsets:
        deadline = time.monotonic() + self._timeout_ms / 1000
        while True:
            try:
                with _translated(f"describe the topic {topics_of(partitions)}"):
                    return dict(ask(_named(partitions), self._timeout_ms))
            except KeyError as missing:  # The client skips a partition until it learns its leader.
                if time.monotonic() > deadline:
                    raise BrokerError(f"no leader is known for {missing}") from None
                time.sleep(_LONGEST_NAP)

    def offsets_at(self, partitions: Sequence[Partition], timestamp_ms: int) -> Offsets:
        self.latest(partitions)  # Here a skipped partition would pass for one with no such record.
        with _translated(f"describe the topic {topics_of(partitions)}"):
            wanted = dict.fromkeys(_named(partitions), timestamp_ms)
            found = self._consumer.offsets_for_times(wanted, self._timeout_ms)
        return {partition: at.offset for partition, at in found.items() if at is not None}

    def close(self) -> None:
        self._rebalances.subscription, self._rebalances.expected = Subscription({}), True
        with contextlib.suppress(errors.KafkaError, OSError):
            self._consumer.close(autocommit=False, timeout_ms=2000)
        self._network.close()
        if self._watch:
            self._watch.close()


class _Producer(base.Producer):
    def __init__(self, producer: Any, timeout: float) -> None:
        self._producer, self._timeout = producer, timeout
        self._unconfirmed: list[tuple[str, list[Any]]] = []
        # In the order that their records with no key failed. In a transaction, one failure becomes everyone's.
        self._keyless_failures: list[str] = []
        self._in_transaction = False

    def send(self, messages: Messages) -> None:
        headers: Iterable[Any] = repeat(None)
        if messages.headers:  # kafka-python cannot write a null header value, though Kafka allows one.
            headers = (row and [(name, value or b"") for name, value in row] for row in messages.headers)
        values = messages.values
        if None in values:  # Nor a record with neither key nor value.
            values = [b"" if value is key is None else value for key, value in zip(messages.keys, values, strict=True)]
        with _translated(f"write to the topic {messages.topic}"):
            # The client's own partitioner hashes in pure Python, a key at a time.
            count = len(self._producer.partitions_for(messages.topic))
            partitions = messages.partitions or partitions_for(messages.keys, count)
            columns = (values, messages.keys, headers, partitions)
            futures = list(map(self._producer.send, repeat(messages.topic), *columns))
        self._unconfirmed.append((messages.topic, futures))
        if None in messages.keys:
            futures[messages.keys.index(None)].add_errback(lambda _: self._keyless_failures.append(messages.topic))

    def flush(self) -> None:
        self._producer.flush(4 * self._timeout)
        failures: list[StreamNBError] = []
        for topic, futures in self._unconfirmed:
            errors_by_kind = {
                type(future.exception): future.exception for future in futures if future.exception or not future.is_done
            }
            for error in errors_by_kind.values():
                failures.append(_failure(error or TimeoutError("no acknowledgement"), f"write to the topic {topic}"))
        if failures:
            failure = most_telling(failures)
            if isinstance(failure, RecordRejected) and self._keyless_failures:
                failure.topic = self._keyless_failures[0]
            raise failure
        self._unconfirmed = []

    def begin(self) -> None:
        with _translated("begin a transaction"):
            self._producer.begin_transaction()
        self._in_transaction = True

    def commit(self, offsets: Offsets, membership: Membership | None) -> None:
        self.flush()
        commits = _for_client(membership.subscription.commits(offsets)) if membership else {}
        with _translated(base.committing(self._producer.config["transactional_id"], membership)):
            self._producer.commit_within(commits, membership and membership.proof, self._timeout)
        self._in_transaction = False

    def close(self) -> None:
        if self._in_transaction:
            with contextlib.suppress(errors.KafkaError):
                self._producer.abort_within(2)
        with contextlib.suppress(errors.KafkaError, OSError):
            self._producer.close(timeout=0.5)


class _Cluster(base.Cluster):
    def __init__(self, admin: Any) -> None:
        self._admin = admin

    def _described(self, topics: Iterable[str]) -> Iterator[Any]:
        names = list(topics)
        with _translated(f"describe the topic {', '.join(names)}"):
            described = self._admin.describe_topics(names)
        for topic in described:
            error = errors.for_code(topic["error_code"])
            if error is errors.NoError:
                yield topic
            elif error is not errors.UnknownTopicOrPartitionError:
                raise _failure(error(), f"describe the topic {topic['name']}")

    def describe(self, topics: Iterable[str]) -> dict[str, Topic]:
        found = {}
        for topic in self._described(topics):
            known = topic.get("topic_id") and uuid.UUID(str(topic["topic_id"]))
            replicas = {
                each["partition_index"]: Replicas(
                    each["leader_id"] >= 0, len(each["isr_nodes"]), len(each["replica_nodes"])
                )
                for each in topic["partitions"]
            }
            found[topic["name"]] = Topic.of(known.hex if known and known.int else None, replicas)
        return found

    def configuration(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic)
        with _translated(f"describe the configuration of {topic}"):
            try:
                described = self._admin.describe_configs([resource], config_filter="all")
            except errors.UnsupportedVersionError:
                return {}
        return {name: entry["value"] for name, entry in described["topic"][topic].items()}

    def topic_rights(self, topic: str) -> set[str] | None:
        described: Any = next(self._described([topic]), {})
        return set(described.get("authorized_operations") or ()) or None

    def group_rights(self, group: str) -> set[str] | None:
        with _translated(f"describe the group {group}"):
            return set(self._admin.describe_groups([group])[group].get("authorized_operations") or ()) or None

    def remove_member(self, group: str, member: Any) -> None:
        with _translated(f"leave the group {group}"):
            self._admin.remove_group_members(group, [member])

    def create(self, topic: str, partitions: int, configuration: Mapping[str, str]) -> None:
        wanted = {"num_partitions": partitions, "replication_factor": -1, "configs": dict(configuration)}
        with _translated(f"create the topic {topic}"):
            with contextlib.suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics({topic: wanted})
            self._admin.wait_for_topics([topic])

    def close(self) -> None:
        with contextlib.suppress(errors.KafkaError, OSError):
            self._admin.close()


def _typed(option: str, value: Any) -> Any:
    """Text stands for a number or a flag, since `${NAME}` gives nothing else."""
    defaults = [kind.DEFAULT_CONFIG[option] for kind in _KINDS if option in kind.DEFAULT_CONFIG]
    if not defaults:
        raise InvalidSetting(f"kafka.options.{option} is not an option of kafka-python")
    if isinstance(defaults[0], bool):
        wanted, described = bool, "true or false"
    elif isinstance(defaults[0], int | float) or option.endswith(("_ms", "_bytes")):
        wanted, described = int | float, "a number"  # type: ignore[assignment]
    else:
        return tuple(value) if option == "api_version" and isinstance(value, list) else value
    try:
        return msgspec.convert(value, wanted, strict=False)
    except msgspec.ValidationError:
        raise InvalidSetting(f"kafka.options.{option} must be {described}") from None


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, client: base.Client) -> None:
        self._client = client

    def token(self) -> str:
        return self._client.token().text

    def extensions(self) -> dict[str, str]:
        return self._client.settings.sasl.extensions if self._client.settings.sasl else {}


class KafkaPythonClient(base.Client):
    def __init__(self, settings: KafkaSettings, reread: Callable[[], KafkaSettings] | None = None) -> None:
        super().__init__(settings, reread)
        self._options()
        self._timeout_ms = int(settings.timeout_seconds * 1000)
        self._servers = settings.bootstrap_servers.replace(" ", "").split(",")

    def _options(self) -> dict[str, Any]:
        return {option: _typed(option, value) for option, value in self.settings.options.items()}

    def _make(self, kind: Any, defaults: dict[str, Any], **fixed: Any) -> tuple[Any, Network]:
        """Try each server in turn. The client's own bootstrap gives all its time to one that is frozen."""
        self._refresh_secrets()
        servers, causes, logger = self._servers, BootstrapCauses(), logging.getLogger("kafka")
        quick_ms = min(self._timeout_ms, _QUICK_BOOTSTRAP_MS)
        attempts = [([server], quick_ms) for server in servers] if len(servers) > 1 else []
        logger.addHandler(causes)
        try:
            for some, timeout_ms in [*attempts, (servers, self._timeout_ms)]:
                network, bootstrap = Network(), {"bootstrap_servers": some, "bootstrap_timeout_ms": timeout_ms}
                try:
                    made = kind(**self._config(kind, bootstrap | defaults, fixed), kafka_client=network)
                except BaseException as error:
                    network.close()
                    if isinstance(error, errors.KafkaTimeoutError):
                        continue
                    if isinstance(error, TypeError | ValueError | errors.KafkaConfigurationError):
                        raise InvalidSetting(f"kafka-python refuses kafka.options: {error}") from None
                    if isinstance(error, errors.KafkaError | OSError):
                        raise self.unreachable(str(error)) from None
                    raise
                self._servers = sorted(servers, key=lambda server: server not in some)
                return made, network
        finally:
            logger.removeHandler(causes)
        raise self.unreachable(causes.clearest())

    def _config(self, kind: Any, defaults: dict[str, Any], fixed: dict[str, Any]) -> dict[str, Any]:
        settings, tls, sasl = self.settings, self.settings.tls, self.settings.sasl
        config: dict[str, Any] = {
            "client_id": "stream-nb",
            "security_protocol": settings.security_protocol,
            "allow_auto_create_topics": False,
            "metadata_max_age_ms": base.METADATA_AGE_MS,
            "connections_max_idle_ms": base.MAX_IDLE_MS,
            "metrics_enabled": False,
            "reconnect_backoff_max_ms": 1000,
            "request_timeout_ms": self._timeout_ms,
            "retry_backoff_ms": 20,
        }
        if tls:
            config |= {"ssl_cafile": tls.ca_file, "ssl_certfile": tls.cert_file}
            config |= {"ssl_keyfile": tls.key_file, "ssl_password": tls.key_password or ""}
        if sasl:
            config |= {"sasl_mechanism": sasl.mechanism, "sasl_plain_username": sasl.username}
            config |= {"sasl_plain_password": sasl.password, "sasl_oauth_token_provider": _TokenProvider(self)}
        config |= defaults | self._options() | fixed
        return {key: value for key, value in config.items() if key in kind.DEFAULT_CONFIG}

    def cluster(self) -> _Cluster:
        return _Cluster(self._make(kafka.KafkaAdminClient, {})[0])

    def consumer(
        self,
        group: str | None = None,
        *,
        member: bool = False,
        instance_id: str | None = None,
        uncommitted: bool = False,
    ) -> base.Consumer:
        defaults = {
            "fetch_max_wait_ms": base.FETCH_WAIT_MS,
            "fetch_max_bytes": 2**22,
            "max_partition_fetch_bytes": 2**20,
            # Whole fetches are taken. With records left over, the client asks only for the other
            # partitions, and waits out their long poll before it asks for the busy one again.
            "max_poll_records": 10 * base.MAX_POLL_RECORDS,
            "session_timeout_ms": base.SESSION_TIMEOUT_MS,
            "heartbeat_interval_ms": 1000,
        }
        consumer, network = self._make(
            kafka.KafkaConsumer,
            defaults,
            group_id=group,
            group_instance_id=instance_id,
            enable_auto_commit=False,
            isolation_level="read_uncommitted" if uncommitted else "read_committed",
            auto_offset_reset="earliest" if member else "none",
            value_deserializer=_Budget(),
        )
        return _Consumer(consumer, network, self)

    def producer(self, transactional_id: str | None = None, batch_bytes: int = 2**19) -> base.Producer:
        defaults = {
            "batch_size": batch_bytes,
            "max_request_size": base.MAX_RECORD_BYTES,
            "max_block_ms": 3 * self._timeout_ms,
            "delivery_timeout_ms": 3 * self._timeout_ms,
            "transaction_timeout_ms": base.TRANSACTION_TIMEOUT_MS,
        }
        made, _ = self._make(BoundedProducer, defaults, transactional_id=transactional_id, enable_idempotence=True)
        with contextlib.ExitStack() as on_failure, _translated(f"write with the transactional id {transactional_id}"):
            producer = on_failure.enter_context(_Producer(made, self.settings.timeout_seconds))
            if transactional_id:
                made.init_transactions()
            on_failure.pop_all()
        return producer
