"""The events that calibration is fitted on: a sample that no order or batching can change.

Each class keeps the events with the smallest content hashes ever mentioned, with their net
weights, up to its share of a budget. Its ceiling is the first hash that did not fit. Shares only
shrink and ceilings only fall, so what is kept is the same however the events arrived.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.model.kernels import Flags, Ints, from_bytes, offsets_of
from stream_nb.model.tables.bags import Bags

# Snapshots depend on these: samples kept under other budgets do not merge to the same result.
EVENTS, MOST_EVENTS_A_CLASS, FEWEST_EVENTS_A_CLASS = 65_536, 32_768, 16
ITEMS, MOST_ITEMS_AN_EVENT = 8_000_000, 50_000
_OPEN = 2**63 - 1
# In items, with an allowance for each event and each batch. Past it, what waits is sorted in.
MOST_WAITING = 4_000_000


class Entries(NamedTuple):
    hashes: Ints
    classes: Ints
    weights: Ints
    sizes: Ints
    bags: list[Bags]

    def take(self, rows: Ints) -> Entries:
        bags = [field.take(rows) for field in self.bags]
        return Entries(self.hashes[rows], self.classes[rows], self.weights[rows], self.sizes[rows], bags)

    @classmethod
    def of(cls, bags: list[Bags], classes: Ints, weights: Ints) -> Entries:
        hashes, sizes = content_hashes(bags, len(classes))
        return cls(hashes, classes, weights, sizes, bags)

    @classmethod
    def joined(cls, parts: Sequence[Entries]) -> Entries:
        """The rows of several results of `take`, one after another."""
        hashes, classes, weights, sizes = (np.concatenate([part[i] for part in parts]) for i in range(4))
        by_field = zip(*(part.bags for part in parts), strict=True)
        return cls(hashes, classes, weights, sizes, list(map(Bags.joined, by_field)))

    @property
    def load(self) -> int:
        return 4096 + sum(len(bags.keys) + 32 * len(self.hashes) for bags in self.bags)

    def netted(self, rows: Ints, net: Ints, settled: int) -> Entries:
        """These rows with their net weights, in canonical form. The first `settled` rows are in it already."""
        bags = [field.take(np.where(net != 0, rows, -1)) for field in self.bags]
        for field in bags:
            field.sort_rows(np.flatnonzero(rows >= settled))
        return Entries(self.hashes[rows], self.classes[rows], net, self.sizes[rows], bags)

    def state(self) -> dict[str, Any]:
        """Of rows that are all of one class."""
        return {
            "hashes": self.hashes.tobytes(),
            "weights": self.weights.tobytes(),
            "sizes": self.sizes.tobytes(),
            "fields": [bags.state() for bags in self.bags],
        }

    @classmethod
    def from_state(cls, stored: dict[str, Any], number: int) -> Entries:
        hashes, weights, sizes = (from_bytes(stored[key], np.int64) for key in ("hashes", "weights", "sizes"))
        return cls(hashes, np.full(len(hashes), number), weights, sizes, list(map(Bags.from_state, stored["fields"])))


def net_weights(keys: Ints, entries: Entries, wanted: Flags) -> tuple[Ints, Ints]:
    """A row for each distinct (key, hash) of those wanted, in rising order, and the sum of its mentions' weights."""
    hashes, weights = entries.hashes, entries.weights
    # A retracted event keeps its slot but not its content, so a mention with weight leads.
    order = np.lexsort((weights == 0, hashes, keys))
    order = order[wanted[order]]
    new = np.ones(len(order), np.bool_)
    new[1:] = (hashes[order[1:]] != hashes[order[:-1]]) | (keys[order[1:]] != keys[order[:-1]])
    return order[new], np.diff(offsets_of(weights[order])[np.append(np.flatnonzero(new), len(order))])


def content_hashes(bags: list[Bags], events: int) -> tuple[Ints, Ints]:
    """A hash of what each event holds in all its fields, and its number of items."""
    unsigned, sizes = np.zeros(events, np.uint64), np.zeros(events, np.int64)
    for salt, field in enumerate(bags):
        field.add_hashes(salt, unsigned, sizes)
    return unsigned.view(np.int64), sizes


class Sample:
    def __init__(self) -> None:
        self._ceilings = np.zeros(0, np.int64)
        self._settled: list[Entries] = []  # At most one.
        self._waiting: list[Entries] = []
        self._load = 0

    def _make_room(self, classes: int) -> None:
        if classes > len(self._ceilings):
            self._ceilings = np.append(self._ceilings, np.full(classes - len(self._ceilings), _OPEN))

    def add(self, entries: Entries, class_count: int) -> None:
        self._make_room(class_count)
        if len(entries.hashes) == 1:
            is_wanted = (
                entries.hashes[0] < self._ceilings[entries.classes[0]] and entries.sizes[0] <= MOST_ITEMS_AN_EVENT
            )
            if is_wanted:  # Single events are many, so picking their rows would cost more than all else.
                self._waiting.append(Entries(*entries[:4], list(map(Bags.compact, entries.bags))))
                self._load += self._waiting[-1].load
        elif len(rows := self._wanted_rows(entries)):
            self._waiting.append(entries.take(rows))
            self._load += self._waiting[-1].load
        if self._load > MOST_WAITING:
            self.entries()

    def _wanted_rows(self, entries: Entries) -> Ints:
        return np.flatnonzero(
            (entries.hashes < self._ceilings[entries.classes]) & (entries.sizes <= MOST_ITEMS_AN_EVENT)
        )

    def entries(self) -> Entries | None:
        """The sample, by class and then by hash. None if it has never held an event."""
        if self._waiting:
            self._settled = [self._settle(self._settled + self._waiting)]
            self._waiting, self._load = [], 0
        return self._settled[0] if self._settled else None

    def _settle(self, parts: list[Entries]) -> Entries:
        entries = Entries.joined(parts)
        hashes, classes = entries.hashes, entries.classes
        rows, net = net_weights(classes, entries, hashes < self._ceilings[classes])
        fits = self._fit_budget(classes[rows], entries.sizes[rows])
        np.minimum.at(self._ceilings, classes[rows[~fits]], hashes[rows[~fits]])
        return entries.netted(rows[fits], net[fits], sum(len(part.hashes) for part in self._settled))

    def _fit_budget(self, classes: Ints, sizes: Ints) -> Any:
        mentioned = max(1, len(np.union1d(classes, np.flatnonzero(self._ceilings < _OPEN))))
        most = min(max(EVENTS // mentioned, FEWEST_EVENTS_A_CLASS), MOST_EVENTS_A_CLASS)
        firsts, ends = np.searchsorted(classes, classes), offsets_of(sizes)
        ranks = np.arange(len(classes)) - firsts
        return (ranks < most) & (ends[1:] - ends[firsts] <= ITEMS // mentioned)

    def state(self, labels: Sequence[str]) -> dict[str, Any]:
        state: dict[str, Any] = {}
        if (entries := self.entries()) is None:
            return state
        for label, number in sorted(zip(labels, range(len(labels)), strict=True)):
            part = entries.take(np.arange(*np.searchsorted(entries.classes, [number, number + 1])))
            if len(part.hashes) or self._ceilings[number] < _OPEN:
                state[label] = {"ceiling": int(self._ceilings[number]), **part.state()}
        return state

    def add_state(self, state: dict[str, Any], classes: Mapping[str, int]) -> None:
        self._make_room(len(classes))
        for label, stored in state.items():
            number = classes[label]
            self._ceilings[number] = min(self._ceilings[number], stored["ceiling"])
            self._waiting.append(Entries.from_state(stored, number))
