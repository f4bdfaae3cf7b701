"""What the worker needs of a Kafka client.

Every call may block for a bounded time unless it says otherwise. A failure is a `BrokerError`,
after which the object is closed and made anew, or a `BrokerRefusal`, which no retry will mend.
One object is used by one thread at a time.
"""

import abc
import bisect
import contextlib
import logging
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, chain
from types import TracebackType
from typing import Any, NamedTuple, Self

from stream_nb.clock import Clock
from stream_nb.errors import BrokerError, BrokerRefusal, BrokerUnreachable, InvalidSetting, Unavailable
from stream_nb.transport.settings import KafkaSettings
from stream_nb.web.tokens import Token, Tokens, TokenSettings

log = logging.getLogger(__name__)

Partition = tuple[str, int]
Offsets = dict[Partition, int]
Headers = list[tuple[str, bytes | None]]

MAX_POLL_RECORDS = 10_000
# Of values once decompressed: about the most in one poll, and in one slice of it.
MAX_POLL_BYTES, MAX_SLICE_BYTES = 2**25, 2**22
# The clients' own limit on a record. The topic's limit, usually 1 MB, is the broker's to apply.
MAX_RECORD_BYTES = 2**24 + 2**20
FETCH_WAIT_MS = 500
METADATA_AGE_MS = 5_000
# Azure drops a connection silently once it has been idle for four minutes.
MAX_IDLE_MS = 180_000
SESSION_TIMEOUT_MS = 15_000
TRANSACTION_TIMEOUT_MS = 30_000


class Records:
    """Polled records, read a column at a time so that unused columns cost nothing.

    The columns are topic, partition, offset, epoch (the leader's, or -1), timestamp (ms), key, value and headers.
    """

    def __init__(
        self, raw: Sequence[Any], getters: Mapping[str, Callable[[Any], Any]], size: int | None = None
    ) -> None:
        """`size` is at least the bytes in the values, if the client knows that."""
        self._raw, self._getters, self._size = raw, getters, size
        self._columns: dict[str, list[Any]] = {}

    def __len__(self) -> int:
        return len(self._raw)

    def __getitem__(self, column: str) -> list[Any]:
        if column not in self._columns:
            self._columns[column] = list(map(self._getters[column], self._raw))
        return self._columns[column]

    def at(self, row: int, column: str) -> Any:
        return self._getters[column](self._raw[row])

    def slices(self, most: int) -> Iterator[Records]:
        """Runs of at most this many records, cut shorter where their values are large."""
        start, totals = 0, None
        if (sum(map(len, filter(None, self["value"]))) if self._size is None else self._size) > MAX_SLICE_BYTES:
            totals = [0, *accumulate(len(value or b"") for value in self["value"])]
        while start < len(self):
            stop = min(start + most, len(self))
            if totals:
                fitting = bisect.bisect_right(totals, totals[start] + MAX_SLICE_BYTES) - 1
                stop = min(stop, max(fitting, start + 1))
            yield self._part(start, stop)
            start = stop

    def _part(self, start: int, stop: int) -> Records:
        if stop - start == len(self):
            return self
        part = Records(self._raw[start:stop], self._getters)
        part._columns = {name: column[start:stop] for name, column in self._columns.items()}
        return part

    def take(self, rows: Sequence[int]) -> Records:
        """The records at these rising positions."""
        if len(rows) == len(self):
            return self
        return Records([self._raw[row] for row in rows], self._getters)

    @staticmethod
    def gathered(places: Sequence[tuple[Records, int]]) -> Records:
        """At least one record, each given as a row of a batch from the same client."""
        return Records([records._raw[row] for records, row in places], places[0][0]._getters)

    def last_rows(self) -> dict[int, int]:
        """The row of each partition's last record, for records of one topic."""
        return dict(zip(self["partition"], range(len(self)), strict=True))

    def next_offsets(self, only_topic: str | None = None) -> Offsets:
        """The offset after each partition's last record. It is quicker if there is `only_topic`."""
        keys = self["partition"] if only_topic else zip(self["topic"], self["partition"], strict=True)
        last: dict[Any, int] = dict(zip(keys, self["offset"], strict=True))
        return {(only_topic, key) if only_topic else key: offset + 1 for key, offset in last.items()}


class Messages(NamedTuple):
    """Records to produce, in columns. Without `partitions`, keys choose them as in Java."""

    topic: str
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]
    headers: Sequence[Headers | None] | None = None
    partitions: Sequence[int] | None = None
    # What `size` would come to, if that has been worked out already.
    known_size: int | None = None

    def take(self, topic: str, rows: Any) -> Messages:
        """The messages at these rising positions, for a topic."""
        if len(rows) == len(self.values):
            return self._replace(topic=topic)
        columns: Any = self[1:-1]
        return Messages._make([topic, *(column and [column[row] for row in rows] for column in columns), None])

    @property
    def size(self) -> int:
        """The bytes in keys, values and headers."""
        if self.known_size is not None:
            return self.known_size
        headers = (len(name) + len(value or b"") for row in self.headers or () for name, value in row or ())
        return sum(map(len, filter(None, chain(self.keys, self.values)))) + sum(headers)


class Replicas(NamedTuple):
    """Of one partition."""

    has_leader: bool
    in_sync: int
    assigned: int


class Topic(NamedTuple):
    partitions: int
    id: str | None  # None on brokers before Kafka 2.8.
    # The partitions that lack a leader or have a replica out of sync.
    degraded: Mapping[int, Replicas] = {}

    @classmethod
    def of(cls, topic_id: str | None, replicas: Mapping[int, Replicas]) -> Topic:
        degraded = {p: held for p, held in replicas.items() if not held.has_leader or held.in_sync < held.assigned}
        return cls(len(replicas), topic_id, degraded)

    def replaces(self, earlier: Topic) -> bool:
        """Whether it is another topic of the same name."""
        return self.id != earlier.id if self.id and earlier.id else self.partitions < earlier.partitions


class Commit(NamedTuple):
    """A group's offset. Its metadata names the topic that it was read from, since a name can be reused."""

    offset: int
    metadata: str

    @staticmethod
    def metadata_for(topic: Topic | None) -> str:
        return f"stream_nb topic {topic.id}" if topic and topic.id else ""

    def is_of(self, topic: Topic) -> bool:
        """To confluent-kafka, metadata is a C string: it writes a zero byte after it, and reads on up to one."""
        ours = self.metadata_for(topic)
        return self.metadata.startswith(ours) or not self.metadata.startswith("stream_nb topic ")


class Subscription(NamedTuple):
    """The callbacks run during `poll`, though perhaps on one of the client's threads."""

    topics: Mapping[str, Topic]
    # Gives the offsets to commit before partitions are lost.
    before_revoke: Callable[[], Offsets] = dict
    # Takes the partitions assigned, and gives those that must not start from the group's offset.
    on_assign: Callable[[list[Partition]], Offsets] = lambda _: {}

    def commits(self, offsets: Offsets) -> dict[Partition, Commit]:
        return {p: Commit(offset, Commit.metadata_for(self.topics.get(p[0]))) for p, offset in offsets.items()}


class Membership(NamedTuple):
    """The client's own proof of a group's generation, for fencing a transaction."""

    proof: Any
    group: str
    subscription: Subscription


class Closing(abc.ABC):
    @abc.abstractmethod
    def close(self) -> None:
        """Never raises."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        # confluent-kafka leaks some of its errors, and through them the frames of the failure that is being
        # handled. Those frames hold clients, each with its threads and sockets, and whole batches.
        traceback.clear_frames(trace)
        self.close()


class Consumer(Closing):
    """Reads committed records only, and never commits by itself."""

    @abc.abstractmethod
    def assign(self, offsets: Offsets) -> None:
        """Read from exactly these offsets. `poll` raises `OffsetOutOfRange` if one is gone."""

    @abc.abstractmethod
    def subscribe(self, subscription: Subscription) -> None:
        """Join the group. A partition with no committed offset starts at its first record."""

    @abc.abstractmethod
    def leave(self) -> None:
        """Hand the partitions over now. Closing does so only for a member with no instance id."""

    @abc.abstractmethod
    def poll(self, timeout: float) -> Records:
        """Return as soon as there is any record, each partition's in order.

        A rebalance happens only inside this call, and may make it last longer than the timeout.
        """

    @abc.abstractmethod
    def assignment(self) -> list[Partition]: ...

    @abc.abstractmethod
    def positions(self) -> Offsets:
        """Where reading stands, past transaction markers too, in the partitions where it is known."""

    @abc.abstractmethod
    def commits(self, partitions: Sequence[Partition]) -> dict[Partition, Commit]:
        """The group's offsets, for the partitions that have one.

        It waits out open transactions, unless the consumer is `uncommitted`.
        """

    def committed(self, partitions: Sequence[Partition]) -> Offsets:
        return {partition: commit.offset for partition, commit in self.commits(partitions).items()}

    @abc.abstractmethod
    def commit(self, offsets: Offsets) -> None: ...

    @abc.abstractmethod
    def membership(self) -> Membership:
        """As it was when the last `poll` ran."""

    @abc.abstractmethod
    def earliest(self, partitions: Sequence[Partition]) -> Offsets: ...

    @abc.abstractmethod
    def latest(self, partitions: Sequence[Partition]) -> Offsets:
        """The end of what can be read: an open transaction holds it back."""

    @abc.abstractmethod
    def offsets_at(self, partitions: Sequence[Partition], timestamp_ms: int) -> Offsets:
        """The first offset at or after a time, for the partitions that have one."""


class Producer(Closing):
    @abc.abstractmethod
    def send(self, messages: Messages) -> None:
        """Queue the messages. The caller bounds memory by flushing."""

    @abc.abstractmethod
    def flush(self) -> None:
        """Wait until all that was sent is acknowledged. After one failure it always raises."""

    @abc.abstractmethod
    def begin(self) -> None:
        """Start a transaction. Closing aborts one that was not committed."""

    @abc.abstractmethod
    def commit(self, offsets: Offsets, membership: Membership | None) -> None:
        """Commit the transaction with these group offsets."""


class Cluster(Closing):
    @abc.abstractmethod
    def describe(self, topics: Iterable[str]) -> dict[str, Topic]:
        """The topics that exist. Needs no more than the right to read or write them."""

    @abc.abstractmethod
    def configuration(self, topic: str) -> dict[str, str]:
        """A topic's settings. Empty without the right to see them, or if the broker has no such request."""

    @abc.abstractmethod
    def topic_rights(self, topic: str) -> set[str] | None:
        """Operations such as READ and WRITE that are allowed. None if the broker does not say."""

    @abc.abstractmethod
    def group_rights(self, group: str) -> set[str] | None:
        """Likewise."""

    @abc.abstractmethod
    def create(self, topic: str, partitions: int, configuration: Mapping[str, str]) -> None:
        """With the broker's replication factor. Does nothing if the topic exists."""


class Client(abc.ABC):
    clock = Clock()
    # Options that the guarantees rest on, which `kafka.options` may not change.
    _RESERVED = (
        *("bootstrap.servers", "group.id", "group.instance.id", "transactional.id"),
        *("enable.auto.commit", "isolation.level", "allow.auto.create.topics", "acks"),
        *("request.required.acks", "enable.idempotence", "enable.partition.eof"),
        *("partition.assignment.strategy", "group.protocol"),
    )

    def __init__(self, settings: KafkaSettings, reread: Callable[[], KafkaSettings] | None = None) -> None:
        self.settings, self._reread, self._tokens = settings, reread, Tokens(settings.timeout_seconds)
        for option in settings.options:
            if option.replace("_", ".") in self._RESERVED:
                raise InvalidSetting(f"kafka.options.{option} cannot be set: stream_nb relies on its own value")

    @property
    def starts_at_end(self) -> bool:
        """Whether the options ask a new group to skip what its topics already hold."""
        options = self.settings.options
        return options.get("auto.offset.reset", options.get("auto_offset_reset")) in ("latest", "largest", "end")

    def _refresh_secrets(self) -> None:
        if self._reread:
            with contextlib.suppress(InvalidSetting):  # The file may be in the middle of being replaced.
                self.settings = self._reread()
        if self.settings.sasl and self.settings.sasl.uses_tokens:
            self.token()  # Inside a client, a failure to get one would lose its cause.

    def token(self) -> Token:
        """For OAUTHBEARER. Any thread may call it."""
        try:
            return self._tokens.current(self.settings.sasl or TokenSettings())
        except Unavailable as error:
            raise BrokerUnreachable(f"cannot sign in to Kafka: {error}") from None

    @abc.abstractmethod
    def cluster(self) -> Cluster:
        """Connect. The error says whether the address, TLS or the credentials are at fault."""

    @abc.abstractmethod
    def consumer(
        self,
        group: str | None = None,
        *,
        member: bool = False,
        instance_id: str | None = None,
        uncommitted: bool = False,
    ) -> Consumer:
        """A `member` will subscribe. `uncommitted` ignores transactions. With no group it needs no right to one."""

    @abc.abstractmethod
    def producer(self, transactional_id: str | None = None, batch_bytes: int = 2**19) -> Producer: ...

    def unreachable(self, cause: str) -> BrokerUnreachable:
        """One line on why no connection was made, with what to check."""
        lowered = cause.lower()
        if "sasl" in lowered or "authentication" in lowered:
            remedy = "check the mechanism and the credentials in [kafka.sasl]"
        elif "certificate" in lowered or "ssl" in lowered:
            remedy = "check the files in [kafka.tls], and that the broker's certificate names this host"
        elif self.settings.sasl and self.settings.sasl.uses_tokens:  # A broker may just hang up on a bad token.
            remedy = "check kafka.bootstrap_servers, [kafka.tls], and the credentials in [kafka.sasl]"
        else:
            remedy = "check kafka.bootstrap_servers, and whether that port needs [kafka.tls] or [kafka.sasl]"
        cause = " ".join(cause.split())
        return BrokerUnreachable(f"cannot connect to Kafka at {self.settings.bootstrap_servers} ({cause}): {remedy}")


def topics_of(partitions: Iterable[Partition]) -> str:
    return ", ".join(sorted({topic for topic, _ in partitions}))


def committing(transactional_id: str | None, membership: Membership | None) -> str:
    """What a transaction's commit does, for a message."""
    offsets = f", with offsets for the group {membership.group}" if membership else ""
    return f"commit a transaction as {transactional_id}{offsets}"


def persistently[Result](client: Client, attempt: Callable[[], Result]) -> Result:
    """Try again while a cluster that can be reached gets over the loss of a broker."""
    deadline = client.clock.monotonic() + 6 * client.settings.timeout_seconds
    while True:
        try:
            return attempt()
        except BrokerError as error:
            if isinstance(error, BrokerUnreachable) or client.clock.monotonic() > deadline:
                raise
            log.warning("%s; trying again", error)
            client.clock.sleep(0.5)


def require_topics(cluster: Cluster, topics: Iterable[str]) -> dict[str, Topic]:
    wanted = list(topics)
    found = cluster.describe(wanted)
    if missing := [topic for topic in wanted if topic not in found]:
        raise BrokerRefusal(
            f"Kafka has no topic {', '.join(missing)}: create it, or pass --create-topics to run or send"
        )
    return found
