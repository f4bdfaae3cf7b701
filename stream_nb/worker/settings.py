"""Everything that a command which talks to Kafka is configured with."""

import ipaddress
import re
from typing import Any

import msgspec

from stream_nb.errors import InvalidSetting
from stream_nb.events.opening import Role
from stream_nb.events.paths import counted_paths
from stream_nb.events.reader import RecordReader
from stream_nb.events.registry.client import RegistrySettings
from stream_nb.events.settings import Serving
from stream_nb.model.settings import ModelSettings
from stream_nb.settings import Settings, require, require_whole
from stream_nb.snapshots.format import Snapshot
from stream_nb.transport.settings import KafkaSettings


class Topics(Settings, frozen=True, kw_only=True):
    labels: str
    queries: str | None = None
    predictions: str | None = None
    dead_letters: str
    feedback: str | None = None
    reviews: str | None = None

    def __post_init__(self) -> None:
        seen: set[str] = set()
        for role in self.__struct_fields__:
            if (name := getattr(self, role)) is not None:
                legal = re.fullmatch(r"[A-Za-z0-9._-]{1,240}", name)
                require(legal, role, "a name of letters, digits, '.', '_' and '-'", name)
                require(name not in seen or role == "queries", role, "a topic of its own", name)
                seen.add(name)
        require(self.predictions or not self.queries, "predictions", "given with queries", self.predictions)
        for role in ("predictions", "reviews"):
            require(self.queries or not getattr(self, role), "queries", f"given with {role}", self.queries)

    @property
    def by_id(self) -> str:
        """Queries and feedback, repartitioned by id."""
        return f"{self.feedback}.by-id"

    @property
    def changelog(self) -> str:
        """What is remembered of each id."""
        return f"{self.feedback}.changelog"

    @property
    def sent(self) -> str:
        """Where `send` notes the files that it has sent as labels. The worker does not use it."""
        return f"{self.labels}.sent"

    def names(self) -> list[str]:
        given = [getattr(self, role) for role in self.__struct_fields__]
        return list(dict.fromkeys(filter(None, given))) + ([self.by_id, self.changelog] if self.feedback else [])


class Snapshots(Settings, frozen=True, kw_only=True):
    location: str = "state"
    every_seconds: float = 30.0
    keep: int = 3
    options: dict[str, Any] = {}

    def __post_init__(self) -> None:
        require(self.location, "location", "a folder or a URL", self.location)
        require(self.every_seconds > 0, "every_seconds", "above 0", self.every_seconds)
        require_whole("keep", self.keep, 2, 1000)

    def __repr__(self) -> str:
        return "Snapshots(...)"


class Feedback(Settings, frozen=True, kw_only=True):
    """`id`, `label`, `tenant` and `group` default to those in `[events]`, `[tenants]` and `[kafka]`."""

    id: str | None = None
    label: str | None = None
    revision: str | None = None
    query: str | None = None
    group: str | None = None
    tenant: str | None = None
    source: str | None = None
    precedence: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    wait_seconds: float = 600.0
    remember_seconds: float = 30 * 86400.0
    partitions: int = 6
    store: str = "feedback-store"

    def __post_init__(self) -> None:
        for name in ("wait_seconds", "remember_seconds"):
            require(0 < getattr(self, name) < 1e10, name, "above 0", getattr(self, name))
        require_whole("partitions", self.partitions, 1, 1000)
        require(self.group != "", "group", "a name", self.group)
        require(self.source or not self.precedence, "source", "given with a precedence", self.source)
        require(len(set(self.precedence)) == len(self.precedence), "precedence", "different sources", self.precedence)

    @property
    def kept_paths(self) -> list[str]:
        """Those that are copied from feedback to its label."""
        return list(dict.fromkeys(filter(None, [self.source, *self.keep])))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Http(Settings, frozen=True, kw_only=True):
    listen: str = "127.0.0.1:9464"
    predict: bool = False
    token: str | None = None

    def __post_init__(self) -> None:
        port = self.listen.rpartition(":")[2]
        require(port.isdecimal() and int(port) < 65536, "listen", "host:port, or a port", self.listen)
        if self.token is not None:
            require(re.fullmatch(r"[!-~]+", self.token), "token", "ASCII text with no spaces", "...")
        elif self.predict and not _is_loopback(self.address[0]):
            raise InvalidSetting(f"token is required with predict on {self.listen}, which other machines can reach")

    def __repr__(self) -> str:
        return f"Http({self.listen})"

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]") or "127.0.0.1", int(port)


class WorkerSettings(Settings, frozen=True, kw_only=True):
    model: ModelSettings
    serving: Serving
    kafka: KafkaSettings
    topics: Topics
    snapshots: Snapshots = Snapshots()
    feedback: Feedback = Feedback()
    http: Http | None = None
    registry: RegistrySettings | None = None

    def __post_init__(self) -> None:
        topics = self.topics
        if topics.queries == topics.labels:
            has_envelope = self.serving.events.envelope is not None
            require(
                has_envelope, "topics.queries", "a topic of its own, unless there is an events.envelope", topics.queries
            )
            require(
                not topics.feedback, "topics.feedback", "left out, since it would write to the queries", topics.feedback
            )
        require(self.registry or not self.serving.output.format, "[registry]", "given for output.format", None)
        events = self.serving.events
        taken = [
            *counted_paths(self.model),
            events.id,
            events.label,
            events.weight_path,
            events.time,
            self.feedback.query,
        ]
        for path in self.feedback.kept_paths:
            clashes = any(
                f"{path}.".startswith(f"{other}.") or f"{other}.".startswith(f"{path}.") for other in taken if other
            )
            require(not clashes, "feedback.source and feedback.keep", "paths that nothing else reads", path)
        for name in self.model.undecided:
            raise InvalidSetting(
                f"model.fields.{name}.{self.model.fields[name].undecided[0]} is required with Kafka, so that replicas "
                "agree on which events are valid, whichever they read first. `stream-nb init` finds it"
            )

    def query_reader(self, *, only_columns: bool = False) -> RecordReader:
        role: Role = "unlabelled" if self.topics.queries == self.topics.labels else "queries"
        return RecordReader(self.model, self.serving, self.registry, role, only_columns=only_columns)

    def with_serving(self, serving: Serving) -> WorkerSettings:
        """Raises `InvalidSetting`."""
        keys: dict[str, Any] = msgspec.structs.asdict(self) | {"serving": serving}
        return WorkerSettings(**keys)

    def following(self, snapshot: Snapshot) -> WorkerSettings:
        """With the rules of the model that a worker has opened, where the config names none."""
        return msgspec.structs.replace(self, model=snapshot.model.settings, serving=snapshot.serving)

    @property
    def join_group(self) -> str:
        """The name under which feedback is joined."""
        return self.feedback.group or self.kafka.group
