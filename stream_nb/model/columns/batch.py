"""Events in columns, checked and ready to learn or score."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from stream_nb.model.kernels import Flags, Ints

# Work goes in chunks of about this many bytes of text, so that its arrays stay in the cache.
CHUNK_BYTES = 2**17


class Column(Protocol):
    """A field's values for a batch of events, checked and packed."""

    @property
    def offsets(self) -> Ints:
        """Where each row starts, in bytes or in values."""

    @property
    def unit_cost(self) -> int:
        """The work for one step of `offsets`, where a byte of text costs 1."""

    def part(self, start: int, stop: int) -> Self: ...

    def blank(self) -> Flags: ...

    def plain(self) -> list[Any]:
        """Each row as bytes, lists, texts and floats, or None. Equal rows give equal values."""

    @classmethod
    def from_plain(cls, rows: Sequence[Any]) -> Self: ...


class Batch(NamedTuple):
    size: int
    columns: list[Column]
    # None if the model has no tenants.
    tenants: Sequence[str | None] | None = None

    def blank(self) -> Flags:
        """Which events have none of the model's fields."""
        return functools.reduce(np.logical_and, (column.blank() for column in self.columns))

    def part(self, start: int, stop: int) -> Batch:
        if stop - start == self.size:
            return self
        columns = [column.part(start, stop) for column in self.columns]
        return Batch(stop - start, columns, self.tenants and self.tenants[start:stop])

    def plain_rows(self) -> list[tuple[Any, ...]]:
        return list(zip(*(column.plain() for column in self.columns), strict=True))

    def chunks(self, classes: int, size: int = CHUNK_BYTES) -> Iterator[tuple[int, int]]:
        """Ranges of rows whose work, which also grows with the classes, takes bounded memory."""
        if self.size == 1:
            yield 0, 1
            return
        cost = np.arange(self.size + 1) * (8 + classes)
        for column in self.columns:
            cost += column.offsets * (column.unit_cost * (1 + classes // 128))
        start = 0
        while start < self.size:
            stop = max(start + 1, int(cost.searchsorted(cost[start] + size)) - 1)
            yield start, stop
            start = stop
