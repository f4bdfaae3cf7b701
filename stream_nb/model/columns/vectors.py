"""A column of vectors of one length, any of which a row may lack."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from stream_nb.errors import InvalidEvent, brief
from stream_nb.model.columns.features import as_floats, is_numeric
from stream_nb.model.columns.texts import as_list
from stream_nb.model.kernels import Flags, Floats, Ids, Ints, offsets_of, read_only
from stream_nb.model.labels import natural_order

MAX_DIMENSIONS = 4096
MAX_MAGNITUDE = 1e30
# How many numbers a vector has, or their names.
Dimensions = int | tuple[str, ...]
_ARRAYS = (list, tuple, np.ndarray)


class Vectors(NamedTuple):
    """Row `r` has the items from `offsets[r]` to `offsets[r + 1]`, or none if it has no vector.

    Item `i` is the number `values[i]` at `positions[i]`. Positions rise, and any that is left out holds 0.
    """

    offsets: Ints
    positions: Ids
    values: Floats

    @classmethod
    def from_grid(cls, grid: Floats, given: Flags) -> Vectors:
        """`grid` has a row for each one that is `given`."""
        positions = np.tile(np.arange(grid.shape[1], dtype=np.int32), len(grid))
        return cls(offsets_of(given * grid.shape[1]), positions, read_only(grid.reshape(-1)))

    @property
    def unit_cost(self) -> int:
        return 1

    def part(self, start: int, stop: int) -> Vectors:
        items = slice(self.offsets[start], self.offsets[stop])
        return Vectors(self.offsets[start : stop + 1] - items.start, self.positions[items], self.values[items])

    def blank(self) -> Flags:
        return self.offsets[1:] == self.offsets[:-1]  # type: ignore[no-any-return]

    def plain(self) -> list[bytes]:
        """Of vectors that leave no position out."""
        return [self.values[start:stop].tobytes() for start, stop in pairwise(self.offsets.tolist())]

    @classmethod
    def from_plain(cls, rows: Sequence[bytes]) -> Vectors:
        grid = np.frombuffer(b"".join(rows)).reshape(-1, max(map(len, rows), default=0) // 8 or 1)
        return cls.from_grid(grid, np.array(list(map(bool, rows)), np.bool_))

    def grid(self, dimensions: int) -> Floats:
        """A row of zeros stands for no vector."""
        rows = len(self.offsets) - 1
        if len(self.values) == rows * dimensions:
            return self.values.reshape(rows, dimensions)
        grid = np.zeros(rows * dimensions)
        grid[np.repeat(np.arange(rows) * dimensions, np.diff(self.offsets)) + self.positions] = self.values
        return grid.reshape(rows, dimensions)


def pack_vectors(column: Any, dimensions: Dimensions) -> Vectors:
    """Pack a matrix, a mapping of names to columns, or a column of arrays or dicts. A null makes its vector missing."""
    size = dimensions if isinstance(dimensions, int) else len(dimensions)
    if isinstance(column, Mapping):
        rows, parts = len(next(iter(column.values()))), _in_order(column, dimensions)
        grid = np.stack([np.full(rows, np.nan) if part is None else as_floats(part) for part in parts], axis=1)
        given = np.ones(rows, np.bool_)
    elif isinstance(column, np.ndarray) and column.ndim == 2 and is_numeric(column):
        _require_length(column.shape[1], size)
        grid, given = column.astype(np.float64, copy=False), np.ones(len(column), np.bool_)
    else:
        values = _rows(column)
        given = np.array([not _is_missing(value) for value in values], np.bool_)
        grid = _stacked([_as_array(values[row], dimensions, size) for row in np.flatnonzero(given).tolist()]).reshape(
            -1, size
        )
    if (too_large := np.abs(grid) > MAX_MAGNITUDE).any():
        raise InvalidEvent(f"expected numbers within ±{MAX_MAGNITUDE:g}, got {brief(float(grid[too_large][0]))}")
    if not (whole := ~np.isnan(grid).any(axis=1)).all():
        given[given], grid = whole, grid[whole]
    return Vectors.from_grid(grid, given)


def usual_dimensions(column: Any) -> Dimensions | None:
    """The most common length of its arrays, or the keys of its objects. None if it has neither."""
    if isinstance(column, np.ndarray) and column.ndim == 2:
        return int(column.shape[1]) or None
    values = [column] if isinstance(column, Mapping) else _rows(column)
    if lengths := Counter(len(value) for value in values if isinstance(value, _ARRAYS) and len(value)):
        return lengths.most_common(1)[0][0]
    names = sorted({str(key) for value in values if isinstance(value, Mapping) for key in value}, key=natural_order)
    return (len(names) if names == list(map(str, range(len(names)))) else tuple(names)) or None


def _rows(column: Any) -> Sequence[Any]:
    """Arrow's lists become NumPy arrays, so that no number becomes an object."""
    is_arrow_lists = "list" in str(getattr(column, "type", "")).partition("<")[0]
    return as_list(column.to_numpy(zero_copy_only=False) if is_arrow_lists else column)


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, float) and value != value)


def _as_array(value: Any, dimensions: Dimensions, size: int) -> Any:
    if isinstance(value, Mapping):
        return _in_order(value, dimensions)
    if not isinstance(value, _ARRAYS) or getattr(value, "ndim", 1) != 1:
        raise InvalidEvent(f"expected an array of {size} numbers, got {brief(value)}")
    _require_length(len(value), size)
    return value


def _in_order(named: Mapping[Any, Any], dimensions: Dimensions) -> list[Any]:
    if isinstance(dimensions, int):
        _require_length(len(named), dimensions)
    names = list(map(str, range(dimensions))) if isinstance(dimensions, int) else dimensions
    by_name = {str(key): value for key, value in named.items()}
    if strangers := by_name.keys() - names:
        raise InvalidEvent(f"{brief(min(strangers))} is not one of the vector's dimensions, {brief(dimensions)}")
    return list(map(by_name.get, names))


def _require_length(length: int, size: int) -> None:
    if length != size:
        raise InvalidEvent(f"expected {size} numbers, got {length}", "wrong_length")


def _stacked(arrays: Sequence[Any]) -> Floats:
    if arrays and all(map(is_numeric, arrays)):
        return np.concatenate(arrays, dtype=np.float64)
    return as_floats(list(chain.from_iterable(arrays)))
