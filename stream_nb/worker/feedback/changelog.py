"""Keep the store level with the changelog topic, which is its only source."""

from collections.abc import Callable, Iterable

from stream_nb.errors import BrokerError
from stream_nb.transport.base import Consumer
from stream_nb.worker.feedback.store import Store


class Changelog:
    """`probe` must see uncommitted records, so that `latest` is the true end of a partition."""

    def __init__(self, topic: str, store: Store, reader: Consumer, probe: Consumer) -> None:
        self._topic, self._store, self._reader, self._probe = topic, store, reader, probe
        self._next: dict[int, int] = {}

    def catch_up(self, partitions: Iterable[int], running: Callable[[], bool]) -> None:
        """Block until the store holds everything committed so far in these partitions.

        It waits out any open transaction, since that may yet commit. So the store is right whoever
        held the partitions before, and no rebalance needs handling.
        """
        wanted = set(partitions)
        if not wanted <= self._next.keys():
            self._follow(wanted | self._next.keys())
        ends = self._probe.latest([(self._topic, partition) for partition in wanted])
        while any(self._next[partition] < end for (_, partition), end in ends.items()):
            if not running():
                raise BrokerError("stopped while reading the changelog")
            records = self._reader.poll(0.01)
            moved = {p: offset for (_, p), offset in self._reader.positions().items() if offset > self._next[p]}
            if moved:
                self._store.apply(zip(records["key"], records["partition"], records["value"], strict=True), moved)
                self._next |= moved

    def keep_only(self, partitions: Iterable[int]) -> None:
        if (kept := self._next.keys() & set(partitions)) != self._next.keys():
            self._follow(kept)

    def _follow(self, partitions: set[int]) -> None:
        keys = [(self._topic, partition) for partition in partitions]
        first, ends = (self._probe.earliest(keys), self._probe.latest(keys)) if keys else ({}, {})
        stored, self._next = self._store.progress(), {}
        for key in keys:
            offset = stored.get(key[1], -1)
            if not first[key] <= offset <= ends[key]:
                self._store.clear(key[1])
                offset = first[key]
            self._next[key[1]] = offset
        self._reader.assign({key: self._next[key[1]] for key in keys})
