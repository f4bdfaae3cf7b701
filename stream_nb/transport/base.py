"""What the worker needs of a Kafka client.

Every call may block for a bounded time unless it says otherwise. A failure is a `BrokerError`,
after which the object is closed and made anew, or a `BrokerRefusal`, which no retry will mend.
One object is used by one thread at a time.
"""

import abc
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from itertools import chain
from typing import Any, NamedTuple, Self

from stream_nb.errors import BrokerError, BrokerRefusal, InvalidSetting
from stream_nb.transport.settings import KafkaSettings

Partition = tuple[str, int]
Offsets = dict[Partition, int]
Headers = list[tuple[str, bytes | None]]

MAX_POLL_RECORDS = 10_000
# The clients' own limit on a record. The topic's limit, usually 1 MB, is the broker's to apply.
MAX_RECORD_BYTES = 2**24 + 2**20
FETCH_WAIT_MS = 500
METADATA_AGE_MS = 5_000
SESSION_TIMEOUT_MS = 15_000
TRANSACTION_TIMEOUT_MS = 30_000


class Records:
    """Polled records, read a column at a time so that unused columns cost nothing.

    The columns are topic, partition, offset, timestamp (ms), key, value and headers.
    """

    def __init__(self, raw: Sequence[Any], getters: Mapping[str, Callable[[Any], Any]]) -> None:
        self._raw, self._getters = raw, getters
        self._columns: dict[str, list[Any]] = {}

    def __len__(self) -> int:
        return len(self._raw)

    def __getitem__(self, column: str) -> list[Any]:
        if column not in self._columns:
            self._columns[column] = list(map(self._getters[column], self._raw))
        return self._columns[column]

    def first(self, column: str) -> Any:
        return self._getters[column](self._raw[0])

    def slices(self, size: int) -> Iterator["Records"]:
        for start in range(0, len(self), size):
            yield (self if len(self) <= size else Records(self._raw[start : start + size], self._getters))

    def take(self, rows: Sequence[int]) -> "Records":
        """The records at these rising positions."""
        if len(rows) == len(self):
            return self
        return Records([self._raw[row] for row in rows], self._getters)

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

    def take(self, topic: str, rows: Any) -> "Messages":
        """The messages at these rising positions, for a topic."""
        if len(rows) == len(self.values):
            return self._replace(topic=topic)
        columns: Any = self[1:]
        return Messages(topic, *(column and [column[row] for row in rows] for column in columns))

    @property
    def size(self) -> int:
        """The bytes in keys, values and headers."""
        headers = (len(name) + len(value or b"") for row in self.headers or () for name, value in row or ())
        return sum(map(len, filter(None, chain(self.keys, self.values)))) + sum(headers)


class Topic(NamedTuple):
    partitions: int
    id: str | None  # None on brokers before Kafka 2.8.


class Closing(abc.ABC):
    @abc.abstractmethod
    def close(self) -> None:
        """Never raises."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Consumer(Closing):
    """Reads committed records only, and never commits by itself."""

    @abc.abstractmethod
    def assign(self, offsets: Offsets) -> None:
        """Read from exactly these offsets. `poll` raises `OffsetOutOfRange` if one is gone."""

    @abc.abstractmethod
    def subscribe(self, topics: Sequence[str], before_revoke: Callable[[], Offsets]) -> None:
        """Join the group. Before losing partitions, try to commit what the callback returns.

        The callback runs during `poll` or `close`, though perhaps on one of the client's threads.
        """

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
    def committed(self, partitions: Sequence[Partition]) -> Offsets:
        """The group's offsets, for the partitions that have one."""

    @abc.abstractmethod
    def commit(self, offsets: Offsets) -> None: ...

    @abc.abstractmethod
    def membership(self) -> object:
        """Proof of the generation in which the last `poll` ran, for fencing a transaction."""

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
    def commit(self, offsets: Offsets, membership: object) -> None:
        """Commit the transaction with these group offsets."""


class Cluster(Closing):
    @abc.abstractmethod
    def describe(self, topics: Iterable[str]) -> dict[str, Topic]:
        """The topics that exist. Needs no more than the right to read or write them."""

    @abc.abstractmethod
    def configuration(self, topic: str) -> dict[str, str]:
        """A topic's settings. Empty without the right to see them."""

    @abc.abstractmethod
    def create(self, topic: str, partitions: int, configuration: Mapping[str, str]) -> None:
        """With the broker's replication factor. Does nothing if the topic exists."""


class Client(abc.ABC):
    # Options that the guarantees rest on, which `kafka.options` may not change.
    _RESERVED = (
        *("bootstrap.servers", "group.id", "group.instance.id", "transactional.id"),
        *("enable.auto.commit", "isolation.level", "allow.auto.create.topics", "acks"),
        *("request.required.acks", "enable.idempotence", "enable.partition.eof"),
        *("partition.assignment.strategy", "group.protocol"),
    )

    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        for option in settings.options:
            if option.replace("_", ".") in self._RESERVED:
                raise InvalidSetting(f"kafka.options.{option} cannot be set: stream_nb relies on its own value")

    @abc.abstractmethod
    def cluster(self) -> Cluster:
        """Connect. The error says whether the address, TLS or the credentials are at fault."""

    @abc.abstractmethod
    def consumer(self, group: str | None = None, *, member: bool = False, uncommitted: bool = False) -> Consumer:
        """A `member` will subscribe. `uncommitted` makes `latest` ignore open transactions."""

    @abc.abstractmethod
    def producer(self, transactional_id: str | None = None, batch_bytes: int = 2**19) -> Producer: ...

    def unreachable(self, cause: str) -> BrokerError:
        """One line on why no connection was made, with what to check."""
        lowered = cause.lower()
        if "sasl" in lowered or "authentication" in lowered:
            remedy = "check the mechanism, username and password in [kafka.sasl]"
        elif "certificate" in lowered or "ssl" in lowered:
            remedy = "check the files in [kafka.tls], and that the broker's certificate names this host"
        else:
            remedy = "check kafka.bootstrap_servers, and whether that port needs [kafka.tls] or [kafka.sasl]"
        cause = " ".join(cause.split())
        return BrokerError(f"cannot connect to Kafka at {self.settings.bootstrap_servers} ({cause}): {remedy}")


def within(seconds: float, call: Callable[[], object]) -> None:
    """Run a client call that may never return, in a thread that can be left behind."""
    outcome: Future[object] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not wait([outcome], seconds).done:
        raise BrokerError(f"Kafka did not finish a transaction within {seconds:g} seconds")
    outcome.result()


def require_topics(cluster: Cluster, topics: Iterable[str]) -> dict[str, Topic]:
    wanted = list(topics)
    found = cluster.describe(wanted)
    if missing := [topic for topic in wanted if topic not in found]:
        raise BrokerRefusal(
            f"Kafka has no topic {', '.join(missing)}: create it, or pass --create-topics to run or send"
        )
    return found
