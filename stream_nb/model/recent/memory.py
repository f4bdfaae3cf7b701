"""The labels with the latest times, which no order or batching can change.

It keeps the longest run of greatest (time, hash) ever mentioned that fits a budget, with their net weights.
Its floor is the first that did not fit. The floor only rises, so what is kept is the same however labels arrived.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.model.calibration.sample import MOST_ITEMS_AN_EVENT, MOST_WAITING, Entries, net_weights
from stream_nb.model.columns.times import UNREADABLE
from stream_nb.model.kernels import Flags, Ints, from_bytes

# Snapshots depend on these: memories kept under other budgets do not merge to the same result.
EVENTS, ITEMS = 4096, 2_000_000
# So many of the latest labels may be set aside as dated in the future, if they are this share of those held at most.
_MOST_IN_THE_FUTURE, _SHARE_IN_THE_FUTURE = 96, 0.05
_LOWEST_FLOOR = (UNREADABLE, 2**63 - 1)


class Dated(NamedTuple):
    """A hash here is of an event's class as well as its content."""

    times: Ints
    entries: Entries

    def take(self, rows: Ints) -> Dated:
        return Dated(self.times[rows], self.entries.take(rows))


class Memory:
    def __init__(self) -> None:
        self._floor = _LOWEST_FLOOR
        self._settled: list[Dated] = []  # At most one.
        self._waiting: list[Dated] = []
        self._load = 0

    @property
    def is_empty(self) -> bool:
        return not self._settled and not self._waiting

    def _above_floor(self, times: Ints, hashes: Ints) -> Flags:
        time, hashed = self._floor
        return (times > time) | ((times == time) & (hashes > hashed))  # type: ignore[no-any-return]

    def add(self, entries: Entries, times: Ints, labels: Sequence[str]) -> Dated:
        """Returns those of them that are recent enough to be considered."""
        numbers, codes = np.unique(entries.classes, return_inverse=True)
        salts = _salts([labels[number] for number in numbers.tolist()])
        entries = entries._replace(hashes=entries.hashes ^ salts[codes])
        wanted = self._above_floor(times, entries.hashes) & (entries.sizes <= MOST_ITEMS_AN_EVENT)
        recent = Dated(times, entries).take(np.flatnonzero(wanted))
        if len(recent.times):
            self._waiting.append(recent)
            self._load += recent.entries.load
        if self._load > MOST_WAITING:
            self._held()
        return recent

    def _held(self) -> Dated | None:
        """Oldest first."""
        if self._waiting:
            self._settled = [self._settle(self._settled + self._waiting)]
            self._waiting, self._load = [], 0
        return self._settled[0] if self._settled else None

    def _settle(self, parts: list[Dated]) -> Dated:
        times = np.concatenate([part.times for part in parts])
        entries = Entries.joined([part.entries for part in parts])
        rows, net = net_weights(times, entries, self._above_floor(times, entries.hashes))
        fitting = min(EVENTS, int(np.searchsorted(np.cumsum(entries.sizes[rows[::-1]]), ITEMS, "right")))
        if dropped := max(len(rows) - fitting, 0):
            self._floor = int(times[rows[dropped - 1]]), int(entries.hashes[rows[dropped - 1]])
        settled = sum(len(part.times) for part in self._settled)
        return Dated(times[rows[dropped:]], entries.netted(rows[dropped:], net[dropped:], settled))

    def forget(self, hashes: Ints, labels: Sequence[str]) -> None:
        if held := self._held():
            entries, rows = held.entries, np.arange(len(held.times))
            weights = np.where(np.isin(entries.hashes, hashes ^ _salts(labels)), 0, entries.weights)
            self._settled = [held._replace(entries=entries.netted(rows, weights, len(rows)))]

    def standing(self) -> Dated | None:
        """The labels that have not been retracted, oldest first, without the few that lie far ahead of the rest."""
        if (held := self._held()) is None or not len(held.times):
            return None
        times = held.times
        usual = int(times[-1 - min(_MOST_IN_THE_FUTURE, int(_SHARE_IN_THE_FUTURE * len(times)))])
        end = int(np.searchsorted(times, min(2 * usual - int(times[len(times) // 4]), 2**63 - 1), "right"))
        rows = np.arange(max(0, end - EVENTS + _MOST_IN_THE_FUTURE), end)
        weights = _after_late_retractions(held.entries.hashes, held.entries.weights)
        standing = held.take(rows := rows[weights[rows] > 0])
        return standing._replace(entries=standing.entries._replace(weights=weights[rows]))

    def state(self, labels: Sequence[str]) -> dict[str, Any] | None:
        classes = {}
        if held := self._held():
            for label, number in sorted((labels[number], number) for number in np.unique(held.entries.classes)):
                times, entries = held.take(np.flatnonzero(held.entries.classes == number))
                classes[label] = {"times": times.tobytes(), **entries.state()}
        elif self._floor == _LOWEST_FLOOR:
            return None
        return {"floor": list(self._floor), "classes": classes}

    def add_state(self, state: dict[str, Any], classes: Mapping[str, int], labels: Sequence[str]) -> None:
        """The labels of any other class are dropped. A class may now have another name, which is in `labels`."""
        self._floor = max(self._floor, tuple(state["floor"]))
        self._settled, self._waiting = [], self._settled + self._waiting
        for label, stored in state["classes"].items():
            if label in classes:
                entries = Entries.from_state(stored, classes[label])
                entries.hashes[:] ^= np.bitwise_xor.reduce(_salts([label, labels[classes[label]]]))
                self._waiting.append(Dated(from_bytes(stored["times"], np.int64), entries))


def _salts(labels: Sequence[str]) -> Ints:
    return np.array([zlib.crc32(label.encode()) for label in labels], np.int64)


def _after_late_retractions(hashes: Ints, weights: Ints) -> Ints:
    """A retraction that is dated after its label, as by its record's timestamp, cancels the latest before it."""
    weights, owed = weights.copy(), dict[int, int]()
    for row in np.flatnonzero(np.isin(hashes, hashes[weights < 0]))[::-1]:
        left = weights[row] + owed.get(hashes[row], 0)
        weights[row], owed[hashes[row]] = max(left, 0), min(left, 0)
    return weights
