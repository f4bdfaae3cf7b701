"""Values that are to be written, held as columns. They become objects, or else JSON with no object for each row."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_nb.events.formats.json_rows import JsonRows
from stream_nb.model.kernels import Floats, Ints


class Written(abc.ABC):
    @abc.abstractmethod
    def values(self) -> Iterable[Any]:
        """One for each row. It may go on past the last."""

    @abc.abstractmethod
    def write(self, rows: JsonRows) -> None:
        """Add each row's value to that row."""

    def write_member(self, rows: JsonRows, key: bytes) -> None:
        """`key` is all that comes before the value in its object."""
        rows.add_same(key)
        self.write(rows)


class Same(Written):
    def __init__(self, value: Any) -> None:
        self._value = value

    def values(self) -> Iterable[Any]:
        return repeat(self._value)

    def write(self, rows: JsonRows) -> None:
        rows.add_same(rows.encode(self._value))

    def write_member(self, rows: JsonRows, key: bytes) -> None:
        if self._value is not msgspec.UNSET:
            super().write_member(rows, key)


class Each(Written):
    def __init__(self, values: Sequence[Any]) -> None:
        self._values = values

    def values(self) -> Iterable[Any]:
        return self._values

    def write(self, rows: JsonRows) -> None:
        rows.add(rows.pool(self._values) + np.arange(rows.size))


class Some(Written):
    """A member that only these rows have."""

    def __init__(self, by_row: Mapping[int, Any], size: int) -> None:
        self._by_row, self._size = by_row, size

    def values(self) -> Iterable[Any]:
        return map(self._by_row.get, range(self._size), repeat(msgspec.UNSET))

    def write(self, rows: JsonRows) -> None:
        self.write_member(rows, b"")

    def write_member(self, rows: JsonRows, key: bytes) -> None:
        codes, present = np.full(rows.size, -1), list(self._by_row)
        codes[present] = np.arange(len(present))
        rows.add_coded([key, b""], (codes < 0).astype(np.int64))
        rows.add(np.where(codes < 0, rows.NOTHING, rows.pool(list(self._by_row.values())) + codes))


class Coded(Written):
    """Row `r` has `choices[codes[r]]`."""

    def __init__(self, choices: Sequence[Any], codes: Ints) -> None:
        self._choices, self._codes = choices, codes

    def values(self) -> Iterable[Any]:
        return map(self._choices.__getitem__, self._codes.tolist())

    def write(self, rows: JsonRows) -> None:
        rows.add_coded(list(map(rows.encode, self._choices)), self._codes)


class Ranking(NamedTuple):
    """Each row has some names with a number each, best first: `names[places[r]]`, up to the first place of -1."""

    names: Sequence[str]
    places: Ints
    numbers: Floats

    def best_name(self) -> Written:
        return Coded([*self.names, None], self.places[:, 0]) if self.places.shape[1] else Same(None)

    def best_number(self) -> Written:
        return _BestNumber(self) if self.places.shape[1] else Same(None)

    def as_object(self) -> Written:
        return _Ranked(self)

    def tokens(self, rows: JsonRows) -> Ints:
        """Of the numbers. The best is written twice, and spelled once."""
        return rows.pool_once(self.numbers) + np.arange(self.numbers.size).reshape(self.numbers.shape)


class _BestNumber(Written):
    def __init__(self, ranking: Ranking) -> None:
        self._ranking = ranking

    def values(self) -> Iterable[Any]:
        _, places, numbers = self._ranking
        return [
            number if place >= 0 else None
            for place, number in zip(places[:, 0].tolist(), numbers[:, 0].tolist(), strict=True)
        ]

    def write(self, rows: JsonRows) -> None:
        rows.add(np.where(self._ranking.places[:, 0] < 0, rows.pool([None]), self._ranking.tokens(rows)[:, 0]))


class _Ranked(Written):
    def __init__(self, ranking: Ranking) -> None:
        self._ranking = ranking

    def values(self) -> Iterable[Any]:
        names, places, numbers = self._ranking
        if not places.shape[1]:
            return map(dict, repeat(()))
        keys = np.array([*names, None], object)[places.T].tolist()
        objects = list(map(dict, zip(*map(zip, keys, numbers.T.tolist()), strict=True)))
        for row in (places[:, -1] < 0).nonzero()[0].tolist():
            del objects[row][None]
        return objects

    def write(self, rows: JsonRows) -> None:
        names, places, _ = self._ranking
        keys, tokens = [rows.encode(name) + b":" for name in names], self._ranking.tokens(rows)
        rows.add_same(b"{")
        if places.shape[1]:
            rows.add_coded([*keys, b""], places[:, 0])
            later = rows.pool_encoded([*(b"," + key for key in keys), b""]) + places % (len(keys) + 1)
            tokens = np.where(places < 0, rows.NOTHING, tokens)
            rows.add(np.stack([later, tokens], axis=2).reshape(rows.size, -1)[:, 1:])
        rows.add_same(b"}")


class Structs(Written):
    """A column for each of a struct's fields. Any but the first may be `UNSET`, and is then left out."""

    def __init__(self, kind: type[msgspec.Struct], *columns: Written) -> None:
        self._kind, self._columns = kind, columns

    def values(self) -> Iterable[Any]:
        return map(self._kind, *(column.values() for column in self._columns))

    def write(self, rows: JsonRows) -> None:
        for at, (name, column) in enumerate(zip(self._kind.__struct_fields__, self._columns, strict=True)):
            column.write_member(rows, (b"," if at else b"{") + rows.encode(name) + b":")
        rows.add_same(b"}")
