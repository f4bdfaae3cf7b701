"""Each tenant's labelled events, whole, with their net weights. So a tenant can be taken out of anything exactly.

A tenant past its limit keeps the events whose hashes are under a ceiling. The ceiling depends only on which events
were ever mentioned, and only falls, so what is kept is the same however they arrived.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from stream_nb.model.columns.batch import Batch
from stream_nb.model.columns.tenants import tenant_key

# Snapshots depend on these. An event counts for what it takes with its corrections, at most.
_BYTES_AN_EVENT, _BYTES_A_BYTE = 150, 8
_OPEN = 2**64
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


class Mention(NamedTuple):
    content: bytes
    label: str
    weight: int


def contents_of(batch: Batch) -> list[bytes]:
    """Each event's fields. One that equals an earlier field is held as that one's position."""
    rows: Iterable[Any] = batch.plain_rows()
    if len(batch.columns) > 1:
        rows = ([value if (first := row.index(value)) == at else first for at, value in enumerate(row)] for row in rows)
    return list(map(_encode, rows))


def rows_of(contents: Iterable[bytes]) -> list[list[Any]]:
    """As `Schema.unpack` takes them."""
    return [[row[value] if type(value) is int else value for value in row] for row in map(_decode, contents)]


def _joined(content: bytes, label: str) -> bytes:
    name = label.encode()
    return content + name + len(name).to_bytes(2)


def _split(event: bytes) -> tuple[bytes, str]:
    cut = -2 - int.from_bytes(event[-2:])
    return event[:cut], event[cut:-2].decode()


def _hash(raw: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(raw, digest_size=8).digest())


def cost_of(content: bytes) -> int:
    return _BYTES_AN_EVENT + _BYTES_A_BYTE * len(content)


def stored_bytes(statistics: dict[str, Any]) -> int:
    """About what the result of `TenantStore.statistics` costs."""
    return sum(_BYTES_A_BYTE * len(tenant["events"]) for tenant in statistics.values())


class Tenant:
    __slots__ = ("bytes", "ceiling", "changes", "events", "retracted")

    def __init__(self) -> None:
        # By content and label.
        self.events: dict[bytes, int] = {}
        # A retracted event keeps its cost but not its content. By its hash: its content's hash, and that cost.
        self.retracted: dict[int, tuple[int, int]] = {}
        self.bytes, self.ceiling = 0, _OPEN
        # How many labels and retractions it has had since this was last reset.
        self.changes = 0

    @property
    def is_full(self) -> bool:
        return self.ceiling < _OPEN

    def admits(self, content: bytes) -> bool:
        return self.ceiling == _OPEN or _hash(content) < self.ceiling

    def add(self, content: bytes, label: str, weight: int) -> None:
        event, events = _joined(content, label), self.events
        if event not in events and (not self.retracted or self.retracted.pop(_hash(event), None) is None):
            self.bytes += cost_of(content)
        events[event] = net = events.get(event, 0) + weight
        self.changes += 1
        if not net:
            del events[event]
            self.retracted[_hash(event)] = _hash(content), cost_of(content)

    def mentions(self) -> Iterator[Mention]:
        return (Mention(*_split(event), weight) for event, weight in self.events.items())

    def shrink_to(self, most_bytes: int, ceiling: int = _OPEN) -> list[Mention]:
        """Lower the ceiling by an eighth at a time until the tenant fits. Returns what no longer does."""
        if self.bytes <= most_bytes and ceiling >= self.ceiling:
            return []
        held = [(_hash(mention.content), mention) for mention in self.mentions()]
        costs = sorted([*((rank, cost_of(mention.content)) for rank, mention in held), *self.retracted.values()])
        self.ceiling = min(self.ceiling, ceiling)
        while costs and (costs[-1][0] >= self.ceiling or self.bytes > most_bytes):
            if costs[-1][0] >= self.ceiling:
                self.bytes -= costs.pop()[1]
            else:
                self.ceiling = self.ceiling * 7 // 8
        self.retracted = {key: slot for key, slot in self.retracted.items() if slot[0] < self.ceiling}
        dropped = [mention for rank, mention in held if rank >= self.ceiling]
        for content, label, _ in dropped:
            del self.events[_joined(content, label)]
        self.changes += len(dropped)
        return dropped

    def class_counts(self) -> dict[str, int]:
        counts = Counter[str]()
        for _, label, weight in self.mentions():
            counts[label] += weight
        return dict(sorted(counts.items()))


class TenantStore:
    """The methods that drop events return them, so that a pooled model can retract them."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self.tenants: dict[str, Tenant] = {}
        # As `tenant_key` gives them. It is replaced and never changed, so any thread may read it.
        self.erased = frozenset[bytes]()
        self.bytes = self.labels = 0
        self.full: set[str] = set()
        # Those that have changed since a name was last taken out of here.
        self.changed: set[str] = set()

    def admits(self, name: str, content: bytes) -> bool:
        if (tenant := self.tenants.get(name)) is not None:
            return tenant.admits(content)
        return not self.erased or tenant_key(name) not in self.erased

    def add(
        self, names: Sequence[str], contents: Sequence[bytes], labels: Sequence[str], weights: Sequence[int]
    ) -> list[Mention]:
        """They must all have been admitted."""
        touched = {name: self._tenant(name) for name in set(names)}
        self.bytes -= sum(tenant.bytes for tenant in touched.values())
        for name, content, label, weight in zip(names, contents, labels, weights, strict=True):
            touched[name].add(content, label, weight)
        self.labels += sum(weights)
        self.changed.update(touched)
        over = [name for name, tenant in touched.items() if tenant.bytes > self._most_bytes]
        dropped = [mention for name in over for mention in self._shrink(name)]
        self.bytes += sum(tenant.bytes for tenant in touched.values())
        return dropped

    def _tenant(self, name: str) -> Tenant:
        return self.tenants.get(name) or self.tenants.setdefault(name, Tenant())

    def _shrink(self, name: str, ceiling: int = _OPEN) -> list[Mention]:
        tenant = self.tenants[name]
        dropped = tenant.shrink_to(self._most_bytes, ceiling)
        self.labels -= sum(mention.weight for mention in dropped)
        if tenant.is_full:
            self.full.add(name)
        return dropped

    def erase(self, keys: Iterable[bytes]) -> list[Mention]:
        """For good: their labels are never admitted again."""
        if not (new := set(keys) - self.erased):
            return []
        self.erased |= new
        dropped: list[Mention] = []
        for name in [name for name in self.tenants if tenant_key(name) in new]:
            tenant = self.tenants.pop(name)
            dropped += tenant.mentions()
            self.bytes, self.labels = self.bytes - tenant.bytes, self.labels - sum(tenant.events.values())
            self.changed.add(name)
            self.full.discard(name)
        return dropped

    def statistics(self) -> dict[str, Any]:
        return {
            name: {"classes": tenant.class_counts(), "events": _encode(sorted(tenant.events.items()))}
            for name, tenant in sorted(self.tenants.items())
            if tenant.events
        }

    def state(self) -> dict[str, Any]:
        """All but the statistics."""
        tenants = sorted(self.tenants.items())
        return {
            "erased": sorted(self.erased),
            "ceilings": {name: tenant.ceiling for name, tenant in tenants if tenant.is_full},
            "retracted": {
                name: _encode(sorted(tenant.retracted.items())) for name, tenant in tenants if tenant.retracted
            },
        }

    def add_state(
        self, statistics: dict[str, Any], state: dict[str, Any], class_for: Callable[[str], str]
    ) -> list[Mention]:
        dropped = self.erase(state["erased"])
        for name in sorted({*statistics, *state["ceilings"], *state["retracted"]}):
            events = _decode(statistics[name]["events"]) if name in statistics else []
            mentions = [
                Mention(content, class_for(label), weight)
                for (content, label), weight in ((_split(e), w) for e, w in events)
            ]
            if self.erased and tenant_key(name) in self.erased:
                dropped += mentions
                continue
            tenant = self._tenant(name)
            self.bytes -= tenant.bytes
            retracted = dict(_decode(state["retracted"][name])) if name in state["retracted"] else {}
            for key in retracted.keys() - tenant.retracted.keys() - set(map(_hash, tenant.events if retracted else ())):
                tenant.retracted[key] = tuple(retracted[key])
                tenant.bytes += retracted[key][1]
            ceiling, tenant.ceiling = min(tenant.ceiling, state["ceilings"].get(name, _OPEN)), _OPEN
            for mention in mentions:
                tenant.add(*mention)
                self.labels += mention.weight
            dropped += self._shrink(name, ceiling)
            self.bytes += tenant.bytes
            self.changed.add(name)
        return dropped
