"""The transport on kafka-python."""

import contextlib
import logging
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

import kafka
from kafka import errors
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.consumer.subscription_state import AsyncConsumerRebalanceListener
from kafka.structs import OffsetAndMetadata, TopicPartition

from stream_nb.errors import BrokerError, BrokerRefusal, InvalidSetting, OffsetOutOfRange, RecordTooLarge
from stream_nb.transport import base
from stream_nb.transport.base import Messages, Offsets, Partition, Records, Topic
from stream_nb.transport.partitioning import partitions_for
from stream_nb.transport.settings import KafkaSettings

_COLUMNS = ("topic", "partition", "offset", "timestamp", "key", "value", "headers")
_GETTERS = {column: attrgetter(column) for column in _COLUMNS}
_LONGEST_NAP = 0.04
_REBALANCE_MS = 120_000
_KINDS = (kafka.KafkaConsumer, kafka.KafkaProducer, kafka.KafkaAdminClient)
_REFUSALS = (
    errors.AuthorizationError,
    errors.FencedInstanceIdError,
    errors.KafkaConfigurationError,
    errors.UnsupportedCodecError,
    errors.UnsupportedVersionError,
    errors.InvalidSessionTimeoutError,
    errors.InconsistentGroupProtocolError,
    errors.InvalidTopicError,
)


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError) as error:
        raise RecordTooLarge(str(error)) from error
    except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
        raise OffsetOutOfRange(str(error)) from error
    except _REFUSALS as error:
        raise BrokerRefusal(f"Kafka refused: {error}") from error
    except (errors.KafkaError, OSError) as error:
        raise BrokerError(str(error)) from error


def _for_client(offsets: Offsets) -> dict[TopicPartition, OffsetAndMetadata]:
    return {TopicPartition(*p): OffsetAndMetadata(offset, "", -1) for p, offset in offsets.items()}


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

    def __init__(self, consumer: Any, before_revoke: Callable[[], Offsets]) -> None:
        self._consumer, self._before_revoke = consumer, before_revoke
        self.expected = False

    async def on_partitions_revoked(self, revoked: object) -> None:
        if not self.expected:
            raise _EndPoll
        with contextlib.suppress(errors.KafkaError):
            if offsets := self._before_revoke():
                await self._consumer.commit_async(_for_client(offsets))

    async def on_partitions_assigned(self, assigned: object) -> None:
        raise _EndPoll


def _is_not_about_end_poll(record: logging.LogRecord) -> bool:
    return not (record.exc_info and record.exc_info[0] is _EndPoll)


logging.getLogger("kafka.coordinator.consumer").addFilter(_is_not_about_end_poll)


class _Consumer(base.Consumer):
    def __init__(self, consumer: Any, timeout: float) -> None:
        self._consumer, self._timeout_ms = consumer, timeout * 1000
        self._membership: Any = None
        self._rebalances = _Rebalances(consumer, dict)
        # Some brokers answer an empty fetch at once, and the client then asks again without rest.
        # That shows as processor time spent in an empty poll. From then on, polls take naps.
        self._spins, self._last_record = False, time.monotonic()

    def assign(self, offsets: Offsets) -> None:
        with _translated():
            self._consumer.assign(_named(offsets))
            for partition, offset in offsets.items():
                self._consumer.seek(TopicPartition(*partition), offset)

    def subscribe(self, topics: Sequence[str], before_revoke: Callable[[], Offsets]) -> None:
        self._rebalances = _Rebalances(self._consumer, before_revoke)
        with _translated():
            self._consumer.subscribe(topics, listener=self._rebalances)

    def poll(self, timeout: float) -> Records:
        with _translated():
            try:
                polled = self._poll(timeout)
            except errors.KafkaError as error:
                if "UnicodeDecodeError" in str(error):  # It cannot even step over such a record.
                    where = ", ".join(f"{topic}/{p}:{at}" for (topic, p), at in self.positions().items())
                    raise BrokerRefusal(
                        f"kafka-python cannot read a header name that is not UTF-8, at or just after one of {where}: "
                        'set kafka.client = "confluent"'
                    ) from None
                if not isinstance(error.__cause__, _EndPoll):
                    raise
                polled = {}
                self._rebalance()
        self._membership = self._consumer.group_metadata()
        return Records(list(chain.from_iterable(polled.values())), _GETTERS)

    def _poll(self, timeout: float) -> Any:
        began, used = time.monotonic(), time.thread_time()
        polled = self._consumer.poll(0 if self._spins else timeout * 1000)
        while self._spins and not polled and (left := began + timeout - time.monotonic()) > 0:
            time.sleep(min(left, _LONGEST_NAP, (time.monotonic() - self._last_record) / 8))
            polled = self._consumer.poll(0)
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
        # A look-up of offsets that a short poll abandoned would be reused later, stale.
        for partition in self._consumer.assignment():
            if self._consumer.position(partition, timeout_ms=_REBALANCE_MS) is None:
                raise BrokerError("the group's offsets could not be read")

    def assignment(self) -> list[Partition]:
        return sorted(map(tuple, self._consumer.assignment()))

    def positions(self) -> Offsets:
        with _translated():
            found = {p: self._consumer.position(p, timeout_ms=0) for p in self._consumer.assignment()}
        return {partition: offset for partition, offset in found.items() if offset is not None}

    def committed(self, partitions: Sequence[Partition]) -> Offsets:
        with _translated():
            found = [self._consumer.committed(p, timeout_ms=self._timeout_ms) for p in _named(partitions)]
        return {p: offset for p, offset in zip(partitions, found, strict=True) if offset is not None}

    def commit(self, offsets: Offsets) -> None:
        with _translated():
            self._consumer.commit(_for_client(offsets), timeout_ms=self._timeout_ms)

    def membership(self) -> object:
        # The broker does not fence a commit that names no generation.
        if self._membership.generation_id < 0:
            raise BrokerError("this replica has lost its place in the group")
        return self._membership

    def earliest(self, partitions: Sequence[Partition]) -> Offsets:
        return self._ends(self._consumer.beginning_offsets, partitions)

    def latest(self, partitions: Sequence[Partition]) -> Offsets:
        return self._ends(self._consumer.end_offsets, partitions)

    def _ends(self, ask: Callable[..., Any], partitions: Sequence[Partition]) -> Offsets:
        deadline = time.monotonic() + self._timeout_ms / 1000
        while True:
            try:
                with _translated():
                    return dict(ask(_named(partitions), self._timeout_ms))
            except KeyError as missing:  # The client skips a partition until it learns its leader.
                if time.monotonic() > deadline:
                    raise BrokerError(f"no leader is known for {missing}") from None
                time.sleep(_LONGEST_NAP)

    def offsets_at(self, partitions: Sequence[Partition], timestamp_ms: int) -> Offsets:
        self.latest(partitions)  # Here a skipped partition would pass for one with no such record.
        with _translated():
            wanted = dict.fromkeys(_named(partitions), timestamp_ms)
            found = self._consumer.offsets_for_times(wanted, self._timeout_ms)
        return {partition: at.offset for partition, at in found.items() if at is not None}

    def close(self) -> None:
        self._rebalances.expected = True
        with contextlib.suppress(errors.KafkaError, OSError):
            self._consumer.close(autocommit=False, timeout_ms=2000)


class _Producer(base.Producer):
    def __init__(self, producer: Any, timeout: float) -> None:
        self._producer, self._timeout = producer, timeout
        self._unconfirmed: list[Any] = []
        self._in_transaction = False

    def send(self, messages: Messages) -> None:
        headers: Iterable[Any] = repeat(None)
        if messages.headers:  # kafka-python cannot write a null header value, though Kafka allows one.
            headers = (row and [(name, value or b"") for name, value in row] for row in messages.headers)
        values = messages.values
        if None in values:  # Nor a record with neither key nor value.
            values = [b"" if value is key is None else value for key, value in zip(messages.keys, values, strict=True)]
        with _translated():
            # The client's own partitioner hashes in pure Python, a key at a time.
            count = len(self._producer.partitions_for(messages.topic))
            partitions = messages.partitions or partitions_for(messages.keys, count)
            columns = (values, messages.keys, headers, partitions)
            self._unconfirmed += map(self._producer.send, repeat(messages.topic), *columns)

    def flush(self) -> None:
        with _translated():
            self._producer.flush(4 * self._timeout)
            for future in self._unconfirmed:
                if not future.is_done or future.exception:
                    future.get(self._timeout)
            self._unconfirmed = []

    def begin(self) -> None:
        with _translated():
            self._producer.begin_transaction()
        self._in_transaction = True

    def commit(self, offsets: Offsets, membership: object) -> None:
        def finish() -> None:  # These calls, like aborting, have no timeout.
            if offsets:
                self._producer.send_offsets_to_transaction(_for_client(offsets), membership)
            self._producer.commit_transaction()

        self.flush()
        with _translated():
            base.within(3 * self._timeout, finish)
        self._in_transaction = False

    def close(self) -> None:
        if self._in_transaction:
            with contextlib.suppress(errors.KafkaError, BrokerError):
                base.within(2, self._producer.abort_transaction)
        with contextlib.suppress(errors.KafkaError, OSError):
            self._producer.close(timeout=2)


class _Cluster(base.Cluster):
    def __init__(self, admin: Any) -> None:
        self._admin = admin

    def describe(self, topics: Iterable[str]) -> dict[str, Topic]:
        found = {}
        with _translated():
            for topic in self._admin.describe_topics(list(topics)):
                error = errors.for_code(topic["error_code"])
                if error is errors.NoError:
                    known = topic.get("topic_id") and uuid.UUID(str(topic["topic_id"]))
                    found[topic["name"]] = Topic(len(topic["partitions"]), known.hex if known and known.int else None)
                elif error is not errors.UnknownTopicOrPartitionError:
                    raise error(topic["name"])
        return found

    def configuration(self, topic: str) -> dict[str, str]:
        with _translated():
            resource = ConfigResource(ConfigResourceType.TOPIC, topic)
            described = self._admin.describe_configs([resource], config_filter="all")
        return {name: entry["value"] for name, entry in described["topic"][topic].items()}

    def create(self, topic: str, partitions: int, configuration: Mapping[str, str]) -> None:
        wanted = {"num_partitions": partitions, "replication_factor": -1, "configs": dict(configuration)}
        with _translated():
            with contextlib.suppress(errors.TopicAlreadyExistsError):
                self._admin.create_topics({topic: wanted})
            self._admin.wait_for_topics([topic])

    def close(self) -> None:
        with contextlib.suppress(errors.KafkaError, OSError):
            self._admin.close()


class _Causes(logging.Handler):
    """kafka-python reports every failed bootstrap as a timeout. Only its log has the cause."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.seen = ["no answer"]

    def emit(self, record: logging.LogRecord) -> None:
        self.seen += [str(arg) for arg in record.args or () if isinstance(arg, Exception)]

    def clearest(self) -> str:
        return max(reversed(self.seen), key=lambda cause: ("Sasl" in cause or "SSL" in cause, "Timeout" not in cause))


class KafkaPythonClient(base.Client):
    def __init__(self, settings: KafkaSettings) -> None:
        super().__init__(settings)
        for option in settings.options:
            if not any(option in kind.DEFAULT_CONFIG for kind in _KINDS):
                raise InvalidSetting(f"kafka.options.{option} is not an option of kafka-python")
        self._timeout_ms = int(settings.timeout_seconds * 1000)

    def _make(self, kind: Any, defaults: dict[str, Any], **fixed: Any) -> Any:
        settings, tls, sasl = self.settings, self.settings.tls, self.settings.sasl
        config = {
            "bootstrap_servers": settings.bootstrap_servers.replace(" ", "").split(","),
            "bootstrap_timeout_ms": self._timeout_ms,
            "client_id": "stream-nb",
            "security_protocol": settings.security_protocol,
            "allow_auto_create_topics": False,
            "metadata_max_age_ms": base.METADATA_AGE_MS,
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
            config |= {"sasl_plain_password": sasl.password}
        config |= defaults | settings.options | fixed
        if isinstance(config.get("api_version"), list):
            config["api_version"] = tuple(config["api_version"])  # type: ignore[arg-type]
        try:
            with _translated():
                return kind(**{key: value for key, value in config.items() if key in kind.DEFAULT_CONFIG})
        except (TypeError, ValueError) as error:
            raise InvalidSetting(f"kafka-python refuses kafka.options: {error}") from None

    def cluster(self) -> base.Cluster:
        causes, logger = _Causes(), logging.getLogger("kafka")
        logger.addHandler(causes)
        try:
            return _Cluster(self._make(kafka.KafkaAdminClient, {}))
        except BrokerError as error:
            timed_out = isinstance(error.__cause__, errors.KafkaTimeoutError)
            raise self.unreachable(causes.clearest() if timed_out else str(error)) from None
        finally:
            logger.removeHandler(causes)

    def consumer(self, group: str | None = None, *, member: bool = False, uncommitted: bool = False) -> base.Consumer:
        defaults = {
            "auto_offset_reset": "earliest",
            "fetch_max_wait_ms": base.FETCH_WAIT_MS,
            "fetch_max_bytes": 2**22,
            "max_partition_fetch_bytes": 2**20,
            # Whole fetches are taken. With records left over, the client asks only for the other
            # partitions, and waits out their long poll before it asks for the busy one again.
            "max_poll_records": 10 * base.MAX_POLL_RECORDS,
            "session_timeout_ms": base.SESSION_TIMEOUT_MS,
            "heartbeat_interval_ms": 1000,
        }
        consumer = self._make(
            kafka.KafkaConsumer,
            defaults,
            group_id=group,
            group_instance_id=self.settings.instance_id if member else None,
            enable_auto_commit=False,
            isolation_level="read_uncommitted" if uncommitted else "read_committed",
            **({} if member else {"auto_offset_reset": "none"}),
        )
        return _Consumer(consumer, self.settings.timeout_seconds)

    def producer(self, transactional_id: str | None = None, batch_bytes: int = 2**19) -> base.Producer:
        defaults = {
            "batch_size": batch_bytes,
            "max_request_size": base.MAX_RECORD_BYTES,
            "max_block_ms": 3 * self._timeout_ms,
            "delivery_timeout_ms": 3 * self._timeout_ms,
            "transaction_timeout_ms": base.TRANSACTION_TIMEOUT_MS,
        }
        made = self._make(kafka.KafkaProducer, defaults, transactional_id=transactional_id, enable_idempotence=True)
        with contextlib.ExitStack() as on_failure, _translated():
            producer = on_failure.enter_context(_Producer(made, self.settings.timeout_seconds))
            if transactional_id:
                made.init_transactions()
            on_failure.pop_all()
        return producer
