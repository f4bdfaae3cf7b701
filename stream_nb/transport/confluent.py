"""The transport on confluent-kafka, which wraps librdkafka."""

import contextlib
import logging
import operator
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from itertools import repeat
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, ResourceType

from stream_nb.errors import (
    BrokerError,
    InvalidSetting,
    OffsetOutOfRange,
    ProducerFenced,
    RecordRejected,
    StreamNBError,
)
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

# Records are taken this many at a time, so that a poll can stop near its budget of bytes.
_FIRST_STEP, _LONGEST_STEP = 32, 256
_LEAST_PATIENCE_SECONDS = 2.0


def _headers(message: Any) -> Any:
    """The client returns a result and sets an error too. Python notices that only in a call made from C."""
    try:
        return operator.call(Message.headers, message)
    except SystemError, UnicodeError:  # A name is not UTF-8, which the broker does not check.
        return None


_GETTERS: dict[str, Callable[[Any], Any]] = {
    "topic": Message.topic,
    "partition": Message.partition,
    "offset": Message.offset,
    "epoch": lambda message: -1 if (epoch := message.leader_epoch()) is None else epoch,
    "timestamp": lambda message: message.timestamp()[1],
    "key": Message.key,
    "value": Message.value,
    "headers": _headers,
}
# The client's own errors, which have codes below the broker's. Any other is mended by reconnecting.
_LOCAL_FAILURES: dict[int, type[StreamNBError]] = {
    KafkaError._AUTO_OFFSET_RESET: OffsetOutOfRange,
    KafkaError._LOG_TRUNCATION: OffsetOutOfRange,
    KafkaError._FENCED: ProducerFenced,
    KafkaError._INVALID_ARG: InvalidSetting,
}
_UNSUPPORTED = (KafkaError._UNSUPPORTED_FEATURE, KafkaError.UNSUPPORTED_VERSION)
_PURGED = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)


def _failure(error: Any, action: str) -> StreamNBError:
    # A fatal error has its own code, and names its cause only in the text.
    code = FENCED_INSTANCE_ID if "Static consumer fenced" in error.str() else error.code()
    if code >= KafkaError.UNKNOWN:
        return broker_failure(code, error.str(), action)
    return _LOCAL_FAILURES.get(code, BrokerError)(f"cannot {action}: {error.str()}")


@contextlib.contextmanager
def _translated(action: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        raise _failure(exception.args[0], action) from exception


def _for_client(offsets: Offsets) -> list[TopicPartition]:
    return [TopicPartition(*partition, offset) for partition, offset in offsets.items()]


def _commits_for_client(commits: Mapping[Partition, Commit]) -> list[TopicPartition]:
    return [TopicPartition(*partition, *commit) for partition, commit in commits.items()]


def _metadata(commit: Any) -> str:
    try:
        return commit.metadata or ""
    except UnicodeDecodeError as error:  # Another program wrote it, with no zero byte to stop at.
        return error.object.decode(errors="replace")


def _known(results: Any) -> Offsets:
    for result in results:
        if result.error:
            raise KafkaException(result.error)
    return {(result.topic, result.partition): result.offset for result in results if result.offset >= 0}


class _Consumer(base.Consumer):
    def __init__(self, make: Callable[..., Any], group: str | None, timeout: float, uncommitted: bool) -> None:
        self._group, self._timeout = group, timeout
        self._commits_timeout = timeout if uncommitted else timeout + base.TRANSACTION_TIMEOUT_MS / 1000
        self._rebalances: list[str] = []
        self._proof: object = None
        self._subscription, self._reading = Subscription({}), "read"
        # Failures that the client tells only to a callback.
        self._failures: list[Exception] = []
        failures = self._failures  # The callback must not keep this object alive.

        def note(error: Any) -> None:
            if error.code() == KafkaError._AUTHENTICATION:
                failures.append(KafkaException(error))

        self._consumer = make(error_cb=note)

    def assign(self, offsets: Offsets) -> None:
        self._reading = f"read the topic {topics_of(offsets)}"
        with _translated(self._reading):
            self._consumer.assign(_for_client(offsets))

    def subscribe(self, subscription: Subscription) -> None:
        self._subscription = subscription
        self._reading = f"read the topic {', '.join(subscription.topics)} in the group {self._group}"
        with _translated(self._reading):
            self._consumer.subscribe(list(subscription.topics), on_assign=self._assigned, on_revoke=self._revoked)

    def _revoked(self, *_: object) -> None:
        self._rebalances.append("revoked")
        try:
            if offsets := self._subscription.before_revoke():
                with contextlib.suppress(BrokerError):
                    self.commit(offsets)
        except Exception as failure:
            self._failures.append(failure)

    def _assigned(self, consumer: Any, assigned: list[Any]) -> None:
        self._rebalances.append("assigned")
        self._proof = consumer.consumer_group_metadata()
        partitions = [(each.topic, each.partition) for each in assigned]
        try:
            starts = self._subscription.on_assign(partitions)
        except Exception as failure:
            self._failures.append(failure)
        else:
            consumer.assign(_for_client(dict.fromkeys(partitions, confluent_kafka.OFFSET_STORED) | starts))

    def leave(self) -> None:
        self._subscription = Subscription({})
        with _translated(f"leave the group {self._group}"):
            self._consumer.unsubscribe()
            deadline = time.monotonic() + 1
            while self._consumer.memberid() and time.monotonic() < deadline:
                self._consumer.poll(0.02)

    def poll(self, timeout: float) -> Records:
        with _translated(self._reading):
            first = self._consumer.poll(timeout)
            self._rebalances.clear()
            messages, size = ([], 0) if first is None else self._with_followers(first)
            if self._failures:
                raise self._failures[0]
            if self._rebalances == ["revoked"]:  # Their next owner reads them from the committed offset.
                messages = []
            elif self._rebalances:
                raise BrokerError("the group rebalanced in the middle of a batch")
            if errors := list(filter(None, map(Message.error, messages))):
                for error in errors:
                    # The client looks for a group's coordinator even when it has no use for one.
                    if self._group or error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                        raise KafkaException(error)
                messages = [message for message in messages if not message.error()]
        return Records(messages, _GETTERS, size)

    def _with_followers(self, first: Any) -> tuple[list[Any], int]:
        """And the bytes in their values. `consume` waits for a full batch, so it takes only what has come."""
        messages, size, step = [first], len(first), _FIRST_STEP
        while size < base.MAX_POLL_BYTES and len(messages) < base.MAX_POLL_RECORDS:
            more = self._consumer.consume(step, 0)
            messages += more
            size += sum(map(len, more))
            if len(more) < step:
                break
            step = max(1, min(_LONGEST_STEP, (base.MAX_POLL_BYTES - size) * len(messages) // max(size, 1)))
        return messages, size

    def assignment(self) -> list[Partition]:
        with _translated(self._reading):
            return sorted((held.topic, held.partition) for held in self._consumer.assignment())

    def positions(self) -> Offsets:
        with _translated(self._reading):
            return _known(self._consumer.position(self._consumer.assignment()))

    def commits(self, partitions: Sequence[Partition]) -> dict[Partition, Commit]:
        # The admin client's call for this crashes the process when the group's coordinator has moved.
        wanted = [TopicPartition(*partition) for partition in partitions]
        with _translated(f"read the offsets of the group {self._group}"):
            found = self._consumer.committed(wanted, timeout=self._commits_timeout) if wanted else []
            offsets = _known(found)
        metadata = {(each.topic, each.partition): _metadata(each) for each in found}
        return {partition: Commit(offset, metadata[partition]) for partition, offset in offsets.items()}

    def commit(self, offsets: Offsets) -> None:
        with _translated(f"commit offsets of {topics_of(offsets)} to the group {self._group}"):
            commits = _commits_for_client(self._subscription.commits(offsets))
            _known(self._consumer.commit(offsets=commits, asynchronous=False))

    def membership(self) -> Membership:
        return Membership(self._proof, str(self._group), self._subscription)

    def earliest(self, partitions: Sequence[Partition]) -> Offsets:
        return self.offsets_at(partitions, confluent_kafka.OFFSET_BEGINNING)

    def latest(self, partitions: Sequence[Partition]) -> Offsets:
        return self.offsets_at(partitions, confluent_kafka.OFFSET_END)

    def offsets_at(self, partitions: Sequence[Partition], timestamp_ms: int) -> Offsets:
        # The two logical offsets are also the protocol's timestamps for a partition's two ends.
        wanted, deadline = _for_client(dict.fromkeys(partitions, timestamp_ms)), time.monotonic() + self._timeout
        while True:
            try:
                with _translated(f"describe the topic {topics_of(partitions)}"):
                    return _known(self._consumer.offsets_for_times(wanted, timeout=self._timeout))
            except BrokerError:  # The client does not try again when a leader has just changed.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    def close(self) -> None:
        self._subscription = Subscription({})
        with contextlib.suppress(KafkaException, RuntimeError):
            self._consumer.close()


class _Producer(base.Producer):
    def __init__(self, make: Callable[..., Any], transactional_id: str | None, timeout: float) -> None:
        # One error for each code and topic.
        self._errors: dict[tuple[int, str], Any] = {}
        errors = self._errors  # The callback must not keep this object alive.
        self._producer = make(on_delivery=lambda error, sent: errors.setdefault((error.code(), sent.topic()), error))
        self._transactional_id, self._timeout, self._in_transaction = transactional_id, timeout, False
        self._topics: set[str] = set()
        self._patience = timeout

    def start_transactions(self) -> None:
        with _translated(f"write with the transactional id {self._transactional_id}"):
            self._producer.init_transactions(3 * self._timeout)

    def send(self, messages: Messages) -> None:
        produce, topic = self._producer.produce, messages.topic
        self._topics.add(topic)
        columns = (messages.values, messages.keys, messages.partitions or repeat(-1))
        with self._writing(topic):
            if messages.headers:
                for value, key, partition, headers in zip(*columns, messages.headers, strict=False):
                    produce(topic, value, key, partition, headers=headers)
            else:
                deque(map(produce, repeat(topic), *columns), maxlen=0)  # A loop that runs in C.
            self._producer.poll(0)  # It frees what has been acknowledged, while that is still in the cache.

    @contextlib.contextmanager
    def _writing(self, topics: str) -> Iterator[None]:
        """Once a record has failed, the client may report only that its transaction or its producer has."""
        try:
            with _translated(f"write to the topic {topics}"):
                yield
        except BrokerError as failure:
            with contextlib.suppress(KafkaException):
                self._producer.poll(0)
            raise most_telling([*self._delivery_failures(), failure]) from None

    def _delivery_failures(self) -> list[StreamNBError]:
        failures = []
        for (code, topic), error in self._errors.items():
            if code not in _PURGED:
                failures.append(failure := _failure(error, f"write to the topic {topic}"))
                if isinstance(failure, RecordRejected):
                    failure.topic = topic
        return failures

    def flush(self) -> None:
        # In steps, since a failed transaction leaves its other records waiting until they time out.
        deadline, topics = time.monotonic() + 4 * self._timeout, ", ".join(sorted(self._topics))
        with self._writing(topics):
            while (left := self._producer.flush(0.2)) and not self._errors and time.monotonic() < deadline:
                pass
            if self._errors and self._in_transaction:
                self._producer.begin_transaction()  # It cannot, and says why the open one has failed.
            if self._errors or left:
                raise BrokerError(f"cannot write to the topic {topics}: no acknowledgement")
        self._topics.clear()

    def begin(self) -> None:
        with _translated("begin a transaction"):
            self._producer.begin_transaction()
        self._in_transaction = True

    def _send_offsets(self, commits: list[TopicPartition], proof: object) -> None:
        """If the coordinator that it remembers has left the cluster, the client ignores its timeout and does not
        look for another. A new producer is the quick way out, so only a first call gets the whole timeout.
        """
        producer, timeout, began = self._producer, self._timeout, time.monotonic()
        _within(self._patience, lambda: producer.send_offsets_to_transaction(commits, proof, timeout))
        self._patience = min(timeout, max(_LEAST_PATIENCE_SECONDS, 4 * (time.monotonic() - began)))

    def commit(self, offsets: Offsets, membership: Membership | None) -> None:
        self.flush()
        with _translated(base.committing(self._transactional_id, membership)):
            if membership and offsets:
                self._send_offsets(_commits_for_client(membership.subscription.commits(offsets)), membership.proof)
            self._producer.commit_transaction(self._timeout)
        self._in_transaction = False

    def close(self) -> None:
        with contextlib.suppress(KafkaException):
            if self._in_transaction:
                self._producer.abort_transaction(2)
        with contextlib.suppress(KafkaException):
            self._producer.purge(blocking=False)
            self._producer.poll(0)
        self._producer = None


def _within(seconds: float, call: Callable[[], object]) -> None:
    """Run a client call that may overrun its timeout, in a thread that can be left to finish."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error.with_traceback(None))  # Its frames would keep the client alive.

    threading.Thread(target=run, daemon=True).start()
    if not wait([outcome], seconds).done:
        raise BrokerError(f"the group's coordinator did not answer within {seconds:.0f} seconds")
    outcome.result()


class _Cluster(base.Cluster):
    def __init__(self, admin: Any, timeout: float) -> None:
        self._admin, self._timeout = admin, timeout

    def _described(self, topics: Iterable[str], *, rights: bool = False) -> Iterator[Any]:
        futures = self._admin.describe_topics(
            TopicCollection(list(topics)), include_authorized_operations=rights, request_timeout=self._timeout
        )
        for name, future in futures.items():
            with _translated(f"describe the topic {name}"):
                if not _failed_with(future, KafkaError.UNKNOWN_TOPIC_OR_PART):
                    yield future.result()
        self._admin.poll(0)  # Queued log lines would otherwise pile up.

    def describe(self, topics: Iterable[str]) -> dict[str, Topic]:
        found = {}
        for topic in self._described(topics):
            halves = (topic.topic_id.get_most_significant_bits(), topic.topic_id.get_least_significant_bits())
            known = "".join(f"{half % 2**64:016x}" for half in halves)
            replicas = {
                each.id: Replicas(bool(each.leader) and each.leader.id >= 0, len(each.isr), len(each.replicas))
                for each in topic.partitions
            }
            found[topic.name] = Topic.of(known if any(halves) else None, replicas)
        return found

    def configuration(self, topic: str) -> dict[str, str]:
        with _translated(f"describe the configuration of {topic}"):
            resource = ConfigResource(ResourceType.TOPIC, topic)
            (future,) = self._admin.describe_configs([resource], request_timeout=self._timeout).values()
            if _failed_with(future, KafkaError.TOPIC_AUTHORIZATION_FAILED, *_UNSUPPORTED):
                return {}
            return {name: entry.value for name, entry in future.result().items()}

    def topic_rights(self, topic: str) -> set[str] | None:
        return next((_rights(described) for described in self._described([topic], rights=True)), None)

    def group_rights(self, group: str) -> set[str] | None:
        with _translated(f"describe the group {group}"):
            future = self._admin.describe_consumer_groups(
                [group], include_authorized_operations=True, request_timeout=self._timeout
            )[group]
            return (
                None if _failed_with(future, KafkaError.GROUP_ID_NOT_FOUND, *_UNSUPPORTED) else _rights(future.result())
            )

    def create(self, topic: str, partitions: int, configuration: Mapping[str, str]) -> None:
        with _translated(f"create the topic {topic}"):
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


def _failed_with(future: Any, *codes: int) -> bool:
    exception = future.exception()
    return isinstance(exception, KafkaException) and exception.args[0].code() in codes


def _rights(described: Any) -> set[str] | None:
    return {operation.name for operation in described.authorized_operations or ()} or None


class ConfluentClient(base.Client):
    def _make(self, kind: Any, defaults: dict[str, Any], fixed: dict[str, Any]) -> Any:
        self._refresh_secrets()
        settings, tls, sasl = self.settings, self.settings.tls, self.settings.sasl
        config: dict[str, Any] = {
            "bootstrap.servers": settings.bootstrap_servers,
            "client.id": "stream-nb",
            "security.protocol": settings.security_protocol,
            "allow.auto.create.topics": False,
            "topic.metadata.refresh.interval.ms": base.METADATA_AGE_MS,
            "reconnect.backoff.max.ms": 1000,
            # A broker that is frozen takes the connection, and then another must be tried in time.
            "socket.connection.setup.timeout.ms": max(1000, int(300 * settings.timeout_seconds)),
            "socket.timeout.ms": int(1000 * settings.timeout_seconds),
            "connections.max.idle.ms": base.MAX_IDLE_MS,
            "socket.keepalive.enable": True,
            "socket.nagle.disable": True,
            "enable.metrics.push": False,
            "logger": logging.getLogger("kafka"),
        }
        if tls:
            config |= {"ssl.ca.location": tls.ca_file or "probe", "ssl.certificate.location": tls.cert_file}
            config |= {"ssl.key.location": tls.key_file, "ssl.key.password": tls.key_password}
        if sasl and sasl.uses_tokens:
            config |= {"sasl.mechanism": sasl.mechanism, "oauth_cb": lambda _: (*self.token(), "", sasl.extensions)}
        elif sasl:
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
            del admin  # The error's traceback may outlive it: see `Closing`.
            raise self.unreachable(causes[0] if causes else exception.args[0].str()) from None
        return _Cluster(admin, self.settings.timeout_seconds)

    def consumer(
        self,
        group: str | None = None,
        *,
        member: bool = False,
        instance_id: str | None = None,
        uncommitted: bool = False,
    ) -> base.Consumer:
        defaults = {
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
            "group.instance.id": instance_id,
            "group.protocol": "classic",  # Kafka 4's new one takes no timeouts from the client.
            "enable.auto.commit": False,
            "isolation.level": "read_uncommitted" if uncommitted else "read_committed",
            "auto.offset.reset": "earliest" if member else "error",
        }
        timeout = self.settings.timeout_seconds
        return _Consumer(
            lambda **more: self._make(confluent_kafka.Consumer, defaults, fixed | more), group, timeout, uncommitted
        )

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
        if transactional_id:  # A call that was left waiting for a lost coordinator ends when any connection does.
            defaults["connections.max.idle.ms"] = 15_000
        fixed = {"transactional.id": transactional_id, "enable.idempotence": True, "delivery.report.only.error": True}
        producer = _Producer(
            lambda **more: self._make(confluent_kafka.Producer, defaults, fixed | more),
            transactional_id,
            self.settings.timeout_seconds,
        )
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(producer)
            if transactional_id:
                producer.start_transactions()
            on_failure.pop_all()
        return producer
