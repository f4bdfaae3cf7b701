"""The transport on confluent-kafka, which wraps librdkafka."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, ResourceType

from stream_nb.errors import BrokerError, BrokerRefusal, InvalidSetting, OffsetOutOfRange, RecordTooLarge, StreamNBError
from stream_nb.transport import base
from stream_nb.transport.base import Messages, Offsets, Partition, Records, Topic


def _headers(message: Any) -> Any:
    try:
        return message.headers()
    except (SystemError, UnicodeError):  # A name is not UTF-8, which the broker does not check.
        return None


_GETTERS: dict[str, Callable[[Any], Any]] = {
    "topic": Message.topic,
    "partition": Message.partition,
    "offset": Message.offset,
    "timestamp": lambda message: message.timestamp()[1],
    "key": Message.key,
    "value": Message.value,
    "headers": _headers,
}
_FAILURES: dict[str, type[StreamNBError]] = {
    "MSG_SIZE_TOO_LARGE": RecordTooLarge,
    "RECORD_LIST_TOO_LARGE": RecordTooLarge,
    "_AUTO_OFFSET_RESET": OffsetOutOfRange,
    "OFFSET_OUT_OF_RANGE": OffsetOutOfRange,
    "_LOG_TRUNCATION": OffsetOutOfRange,
    "_INVALID_ARG": InvalidSetting,
}
_REFUSALS = (
    "AUTHORIZATION_FAILED",
    "FENCED_INSTANCE_ID",
    "INVALID_SESSION_TIMEOUT",
    "INCONSISTENT_GROUP_PROTOCOL",
    "TOPIC_EXCEPTION",
)


def _failure(error: Any) -> StreamNBError:
    # A fatal error has its own code, and names its cause only in the text.
    if error.name().endswith(_REFUSALS) or "Static consumer fenced" in error.str():
        return BrokerRefusal(f"Kafka refused: {error.str()}")
    return _FAILURES.get(error.name(), BrokerError)(error.str())


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        raise _failure(exception.args[0]) from exception


def _for_client(offsets: Offsets) -> list[TopicPartition]:
    return [TopicPartition(*partition, offset) for partition, offset in offsets.items()]


def _known(results: Any) -> Offsets:
    for result in results:
        if result.error:
            raise _failure(result.error)
    return {(result.topic, result.partition): result.offset for result in results if result.offset >= 0}


class _Consumer(base.Consumer):
    def __init__(self, consumer: Any, timeout: float) -> None:
        self._consumer, self._timeout = consumer, timeout
        self._rebalances: list[str] = []
        self._membership: object = None

    def assign(self, offsets: Offsets) -> None:
        with _translated():
            self._consumer.assign(_for_client(offsets))

    def subscribe(self, topics: Sequence[str], before_revoke: Callable[[], Offsets]) -> None:
        def revoked(*_: object) -> None:
            self._rebalances.append("revoked")
            with contextlib.suppress(BrokerError):
                if offsets := before_revoke():
                    self.commit(offsets)

        def assigned(*_: object) -> None:
            self._rebalances.append("assigned")
            self._membership = self._consumer.consumer_group_metadata()

        with _translated():
            self._consumer.subscribe(list(topics), on_assign=assigned, on_revoke=revoked)

    def poll(self, timeout: float) -> Records:
        # `consume` waits for a full batch, so it only collects what came with a first record.
        with _translated():
            first = self._consumer.poll(timeout)
            self._rebalances.clear()
            messages = [] if first is None else [first, *self._consumer.consume(base.MAX_POLL_RECORDS, 0)]
        if self._rebalances == ["revoked"]:  # Their next owner reads them from the committed offset.
            messages = []
        elif self._rebalances:
            raise BrokerError("the group rebalanced in the middle of a batch")
        for error in filter(None, map(Message.error, messages)):
            raise _failure(error)
        return Records(messages, _GETTERS)

    def assignment(self) -> list[Partition]:
        with _translated():
            return sorted((held.topic, held.partition) for held in self._consumer.assignment())

    def positions(self) -> Offsets:
        with _translated():
            return _known(self._consumer.position(self._consumer.assignment()))

    def committed(self, partitions: Sequence[Partition]) -> Offsets:
        with _translated():
            wanted = [TopicPartition(*partition) for partition in partitions]
            return _known(self._consumer.committed(wanted, timeout=self._timeout))

    def commit(self, offsets: Offsets) -> None:
        with _translated():
            _known(self._consumer.commit(offsets=_for_client(offsets), asynchronous=False))

    def membership(self) -> object:
        return self._membership

    def earliest(self, partitions: Sequence[Partition]) -> Offsets:
        return self.offsets_at(partitions, confluent_kafka.OFFSET_BEGINNING)

    def latest(self, partitions: Sequence[Partition]) -> Offsets:
        return self.offsets_at(partitions, confluent_kafka.OFFSET_END)

    def offsets_at(self, partitions: Sequence[Partition], timestamp_ms: int) -> Offsets:
        # The two logical offsets are also the protocol's timestamps for a partition's two ends.
        with _translated():
            wanted = _for_client(dict.fromkeys(partitions, timestamp_ms))
            return _known(self._consumer.offsets_for_times(wanted, timeout=self._timeout))

    def close(self) -> None:
        with contextlib.suppress(KafkaException, RuntimeError, StreamNBError):
            self._consumer.close()


class _Producer(base.Producer):
    def __init__(self, make: Callable[..., Any], timeout: float) -> None:
        self._failures: list[Any] = []
        failures = self._failures  # The callback must not keep this object alive.
        self._producer = make(on_delivery=lambda error, _: failures.append(error))
        self._timeout, self._in_transaction = timeout, False

    def start_transactions(self) -> None:
        with _translated():
            self._producer.init_transactions(3 * self._timeout)

    def send(self, messages: Messages) -> None:
        produce, topic = self._producer.produce, messages.topic
        columns = (messages.values, messages.keys, messages.partitions or repeat(-1))
        with _translated():
            if messages.headers:
                for value, key, partition, headers in zip(*columns, messages.headers, strict=False):
                    produce(topic, value, key, partition, headers=headers)
            else:
                any(map(produce, repeat(topic), *columns))

    def flush(self) -> None:
        # In steps, since a failed transaction leaves its other records waiting until they time out.
        deadline = time.monotonic() + 4 * self._timeout
        with _translated():
            while (left := self._producer.flush(0.2)) and not self._failures and time.monotonic() < deadline:
                pass
        if self._failures:
            raise _failure(self._failures[0])
        if left:
            raise BrokerError(f"{left} records were not acknowledged in time")

    def begin(self) -> None:
        with _translated():
            self._producer.begin_transaction()
        self._in_transaction = True

    def commit(self, offsets: Offsets, membership: object) -> None:
        producer, timeout = self._producer, 3 * self._timeout

        def finish() -> None:  # Sending offsets ignores its timeout while a coordinator is lost.
            if offsets:
                producer.send_offsets_to_transaction(_for_client(offsets), membership, timeout)
            producer.commit_transaction(timeout)

        self.flush()
        with _translated():
            base.within(timeout, finish)
        self._in_transaction = False

    def close(self) -> None:
        with contextlib.suppress(KafkaException):
            if self._in_transaction:
                self._producer.abort_transaction(2)
        with contextlib.suppress(KafkaException):
            self._producer.purge(blocking=False)
            self._producer.poll(0)
        self._producer = None


class _Cluster(base.Cluster):
    def __init__(self, admin: Any, timeout: float) -> None:
        self._admin, self._timeout = admin, timeout

    def describe(self, topics: Iterable[str]) -> dict[str, Topic]:
        found = {}
        with _translated():
            futures = self._admin.describe_topics(TopicCollection(list(topics)), request_timeout=self._timeout)
            for name, future in futures.items():
                if not _failed_with(future, KafkaError.UNKNOWN_TOPIC_OR_PART):
                    topic = future.result()
                    halves = (topic.topic_id.get_most_significant_bits(), topic.topic_id.get_least_significant_bits())
                    known = "".join(f"{half % 2**64:016x}" for half in halves)
                    found[name] = Topic(len(topic.partitions), known if any(halves) else None)
        self._admin.poll(0)  # Queued log lines would otherwise pile up.
        return found

    def configuration(self, topic: str) -> dict[str, str]:
        with _translated():
            resource = ConfigResource(ResourceType.TOPIC, topic)
            (future,) = self._admin.describe_configs([resource], request_timeout=self._timeout).values()
            if _failed_with(future, KafkaError.TOPIC_AUTHORIZATION_FAILED):
                return {}
            return {name: entry.value for name, entry in future.result().items()}

    def create(self, topic: str, partitions: int, configuration: Mapping[str, str]) -> None:
        with _translated():
            wanted = NewTopic(topic, partitions, config=dict(configuration))
            future = self._admin.create_topics([wanted], request_timeout=self._timeout)[topic]
            if not _failed_with(future, KafkaError.TOPIC_ALREADY_EXISTS):
                future.result()
        # The controller has it now, and the brokers hear of it a little later.
        deadline = time.monotonic() + self._timeout
        while not self.describe([topic]) and time.monotonic() < deadline:
            time.sleep(0.05)

    def close(self) -> None:
        self._admin = None


def _failed_with(future: Any, code: int) -> bool:
    exception = future.exception()
    return isinstance(exception, KafkaException) and exception.args[0].code() == code


class ConfluentClient(base.Client):
    def _make(self, kind: Any, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
        settings, tls, sasl = self.settings, self.settings.tls, self.settings.sasl
        config: dict[str, Any] = {
            "bootstrap.servers": settings.bootstrap_servers,
            "client.id": "stream-nb",
            "security.protocol": settings.security_protocol,
            "allow.auto.create.topics": False,
            "topic.metadata.refresh.interval.ms": base.METADATA_AGE_MS,
            "reconnect.backoff.max.ms": 1000,
            "socket.nagle.disable": True,
            "enable.metrics.push": False,
            "logger": logging.getLogger("kafka"),
        }
        if tls:
            config |= {"ssl.ca.location": tls.ca_file or "probe", "ssl.certificate.location": tls.cert_file}
            config |= {"ssl.key.location": tls.key_file, "ssl.key.password": tls.key_password}
        if sasl:
            config |= {"sasl.mechanism": sasl.mechanism, "sasl.username": sasl.username}
            config |= {"sasl.password": sasl.password}
        config |= defaults | settings.options | fixed
        try:
            return kind({key: value for key, value in config.items() if value is not None})
        except KafkaException as exception:
            raise InvalidSetting(f"confluent-kafka refuses the [kafka] settings: {exception.args[0].str()}") from None

    def cluster(self) -> base.Cluster:
        causes: list[Any] = []

        def note(error: Any) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                causes[:] = [error.str()]

        admin = self._make(AdminClient, {}, {"error_cb": note})
        try:
            admin.describe_cluster(request_timeout=self.settings.timeout_seconds).result()
        except KafkaException as exception:
            admin.poll(0)
            raise self.unreachable(causes[0] if causes else exception.args[0].str()) from None
        return _Cluster(admin, self.settings.timeout_seconds)

    def consumer(self, group: str | None = None, *, member: bool = False, uncommitted: bool = False) -> base.Consumer:
        defaults = {
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": base.FETCH_WAIT_MS,
            "fetch.queue.backoff.ms": 5,
            "queued.max.messages.kbytes": 2**14,
            "session.timeout.ms": base.SESSION_TIMEOUT_MS,
            "heartbeat.interval.ms": 1000,
            "check.crcs": True,
        }
        fixed = {
            # librdkafka wants a group even for assigned partitions. It is neither joined nor changed.
            "group.id": group or self.settings.group,
            "group.instance.id": self.settings.instance_id if member else None,
            "enable.auto.commit": False,
            "isolation.level": "read_uncommitted" if uncommitted else "read_committed",
        } | ({} if member else {"auto.offset.reset": "error"})
        return _Consumer(self._make(confluent_kafka.Consumer, defaults, fixed), self.settings.timeout_seconds)

    def producer(self, transactional_id: str | None = None, batch_bytes: int = 2**19) -> base.Producer:
        defaults = {
            "partitioner": "murmur2_random",
            "linger.ms": 1,
            # Bootstrapping again leaves a transaction waiting on a coordinator that was dropped.
            # A failed send reconnects from the bootstrap servers anyway.
            "metadata.recovery.strategy": "none",
            "batch.size": batch_bytes,
            "message.max.bytes": base.MAX_RECORD_BYTES,
            "queue.buffering.max.messages": 0,
            "message.timeout.ms": min(int(3000 * self.settings.timeout_seconds), base.TRANSACTION_TIMEOUT_MS),
            "transaction.timeout.ms": base.TRANSACTION_TIMEOUT_MS,
        }
        fixed = {"transactional.id": transactional_id, "enable.idempotence": True, "delivery.report.only.error": True}
        producer = _Producer(
            lambda **more: self._make(confluent_kafka.Producer, defaults, fixed | more), self.settings.timeout_seconds
        )
        if transactional_id:
            producer.start_transactions()
        return producer
