"""A column of named values, such as numbers or categories, any of which a row may lack."""

import functools
import math
import numbers
import operator
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from decimal import Decimal
from itertools import accumulate, pairwise, repeat
from typing import Any, NamedTuple

import numpy as np

from stream_nb.errors import InvalidEvent, brief
from stream_nb.model.columns.factors import factorise
from stream_nb.model.columns.texts import as_list
from stream_nb.model.kernels import Flags, Floats, Ids, Ints, kernel, offsets_of, read_only
from stream_nb.model.labels import natural_order, scalar_text, unwrap
from stream_nb.model.rules import as_a_cell, composed

MAX_MAGNITUDE = 1e150
MAX_NAME_LENGTH = 256
# As Protobuf's JSON and Debezium write them. An empty text is a missing number.
NUMBER_AS_TEXT = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?|NaN|")
_PLAIN_NUMBERS = {float, int, bool, type(None), np.float64, np.int64}


class Features(NamedTuple):
    """Row `r` holds the values from `offsets[r]` to `offsets[r + 1]`, in the order of their names.

    Value `i` is of the feature `names[index[i]]`, and is NaN if missing. A category is held as
    its position in `categories`.
    """

    names: Sequence[str]
    offsets: Ints
    index: Ids  # type: ignore[assignment]
    values: Floats
    categories: Sequence[str] = ()

    @property
    def unit_cost(self) -> int:
        return 2

    def part(self, start: int, stop: int) -> Features:
        items = slice(self.offsets[start], self.offsets[stop])
        offsets = self.offsets[start : stop + 1] - items.start
        return Features(self.names, offsets, self.index[items], self.values[items], self.categories)

    def given(self) -> Flags:
        """Which values are not missing."""
        return ~np.isnan(self.values)

    def blank(self) -> Flags:
        """Which rows have no value at all."""
        return np.diff(offsets_of(self.given())[self.offsets]) == 0  # type: ignore[no-any-return]

    def plain(self) -> list[list[tuple[str, Any]]]:
        given = self.given()
        names, values = map(self.names.__getitem__, self.index[given].tolist()), self.values[given].tolist()
        pairs = list(
            zip(names, [self.categories[int(code)] for code in values] if self.categories else values, strict=True)
        )
        return [pairs[start:stop] for start, stop in pairwise(offsets_of(given)[self.offsets].tolist())]

    @classmethod
    def from_plain(cls, rows: Sequence[Sequence[tuple[str, Any]]]) -> Features:
        names, index = factorise([name for row in rows for name, _ in row])
        values: Any = [value for row in rows for _, value in row]
        categories, values = factorise(values) if values and isinstance(values[0], str) else ([], values)
        offsets = offsets_of(np.array(list(map(len, rows)), np.int64))
        return cls(names, offsets, index.astype(np.int32), read_only(np.array(values, np.float64)), categories)


def pack_numbers(column: Any, most: int) -> Features:
    """Pack a matrix, a mapping of names to columns, or a column of values, lists or dicts."""
    if type(column) is not list and is_numeric(column):
        column = np.asarray(column, np.float64)
        column = {"": column} if column.ndim == 1 else column
    if isinstance(column, np.ndarray) and column.ndim == 2 and column.dtype == np.float64:
        features = _from_grid(tuple(map(str, range(column.shape[1]))), column, len(column), most)
    elif type(column) is not list and isinstance(column, Mapping):
        names, pick = _layout(tuple(column))
        grid = np.stack([as_floats(*pair) for pair in zip(pick(column), names, strict=True)], axis=1)
        features = _from_grid(names, grid, len(grid), most)
    else:
        features = _from_rows(as_list(column), most)
        features = Features(*features[:3], _listed_floats(features.values, features))  # type: ignore[arg-type]
    values = read_only(features.values.reshape(-1))
    if _any_too_large(values):
        at = int(np.argmax(np.abs(values) > MAX_MAGNITUDE))
        raise _refusal(features, at, f"a number within ±{MAX_MAGNITUDE:g}", float(values[at]))
    return Features(features.names, features.offsets, features.index, values)


def pack_categories(column: Any, most: int) -> Features:
    """Like `pack_numbers`, but each value stands for its text."""
    if isinstance(column, np.ndarray) and column.ndim == 2:
        features = _from_grid(tuple(map(str, range(column.shape[1]))), None, len(column), most)
        parts = [factorise(column.reshape(-1))]
    elif isinstance(column, Mapping):
        names, pick = _layout(tuple(column))
        parts = list(map(factorise, pick(column)))
        features = _from_grid(names, None, len(parts[0][1]), most)
    else:
        features = _from_rows(as_list(column), most)
        parts = [factorise(features.values)]
    distinct = [value for values, _ in parts for value in values]
    firsts = accumulate((len(values) for values, _ in parts), initial=0)
    codes = np.stack([codes + first for (_, codes), first in zip(parts, firsts, strict=False)], axis=1).reshape(-1)
    texts, places = list(map(scalar_text, distinct)), np.arange(len(distinct), dtype=np.float64)
    for code, (text, value) in enumerate(zip(texts, distinct, strict=True)):
        if text is None:
            if value is not None and not (isinstance(value, float) and np.isnan(value)):
                raise _refusal(features, int(np.argmax(codes == code)), "text, a finite number or a boolean", value)
            places[code] = np.nan
    return features._replace(values=places[codes], categories=[text or "" for text in texts])


def pack_sets(columns: Mapping[str, Any], most: int) -> Features:
    """Like `pack_categories` on named columns, but a list is a set of values of one feature."""
    names, pick = _layout(tuple(columns))
    index, values, offsets = list[int](), list[str](), [0]
    for row in zip(*map(as_list, pick(columns)), strict=True):
        for feature, given in enumerate(row):
            members = _members(given if isinstance(given, list) else [given], names[feature], most)
            index += [feature] * len(members)
            values += members
        _check_count(len(values) - offsets[-1], most)
        offsets.append(len(values))
    categories, codes = factorise(values)
    return Features(names, np.array(offsets, np.int64), np.array(index, np.int32), codes.astype(np.float64), categories)


def _members(values: list[Any], name: str, most: int) -> list[str]:
    _check_count(len(values), most)
    members = set()
    for value in values:
        if (text := scalar_text(value)) is not None:
            members.add(composed(as_a_cell(text)))
        elif value is not None and not (isinstance(value, float) and np.isnan(value)):
            raise _refusal(name, 0, "text, a finite number or a boolean", value)
    return sorted(members)


def are_usable_numbers(values: Collection[Any], most: int) -> bool:
    """Whether `pack_numbers` is sure to take these as one row. It may say no to others too."""
    is_plain = len(values) <= most and _PLAIN_NUMBERS.issuperset(map(type, values))
    return is_plain and not any(map(operator.gt, map(abs, filter(None, values)), repeat(MAX_MAGNITUDE)))


def is_number(value: object) -> bool:
    return isinstance(value, float | int | numbers.Real | Decimal | np.bool_)


def is_numeric(array: Any) -> bool:
    """Whether it is a NumPy or Arrow array of numbers."""
    if isinstance(array, list | tuple | Mapping):
        return False
    if isinstance(array, np.ndarray):
        return array.dtype.kind in "biuf"
    return str(getattr(array, "type", "")).startswith(("int", "uint", "float", "double"))


def as_floats(values: Any, source: str | Features = "") -> Floats:
    """A null becomes NaN. Raises `InvalidEvent` for what is no number, naming its feature from `source`."""
    if is_numeric(values) and getattr(values, "ndim", 1) == 1:
        return np.asarray(values, np.float64)
    return _listed_floats(as_list(values), source)


def _listed_floats(values: Sequence[Any], source: str | Features) -> Floats:
    if not set(map(type, values)) <= _PLAIN_NUMBERS:
        values = list(values)
        for at, value in enumerate(values):
            if isinstance(value, str) and NUMBER_AS_TEXT.fullmatch(value):
                values[at] = float(value or "nan")
            elif value is not None and not is_number(value):
                raise _refusal(source, at, "a number", value)
    try:
        return np.array(values, np.float64)
    except OverflowError:
        raise InvalidEvent(f"expected a number within ±{MAX_MAGNITUDE:g}") from None


def _refusal(source: str | Features, at: int, expected: str, value: object) -> InvalidEvent:
    name = source if isinstance(source, str) else source.names[source.index[at]]
    where = f" for {brief(name)}" if name else ""
    return InvalidEvent(f"expected {expected}{where}, got {brief(value)}")


def _layout(keys: tuple[Any, ...]) -> tuple[tuple[str, ...], Callable[[Any], Sequence[Any]]]:
    """The names of these keys in order, and a function that picks a row's values in that order."""
    names, positions = _cached_names(keys) if len(keys) <= 256 else _names(keys)
    if len(keys) < 2:
        return names, lambda row: [row[key] for key in keys]
    # The cache holds no key, since 0.0 equals 0 there, and only one of them can index a list.
    return names, operator.itemgetter(*operator.itemgetter(*positions)(keys))


def _names(keys: tuple[Any, ...]) -> tuple[tuple[str, ...], list[int]]:
    """The keys' names in order, and the position of each one's key."""
    positions = {_name_of(key): position for position, key in enumerate(keys)}
    if len(positions) < len(keys):
        raise InvalidEvent("two features have the same name")
    for name in positions:
        if len(name) > MAX_NAME_LENGTH or "\0" in name or name != name.encode(errors="replace").decode():
            raise InvalidEvent(f"{brief(name)} cannot be the name of a feature")
    names = tuple(sorted(positions, key=natural_order))
    return names, [positions[name] for name in names]


_cached_names = functools.lru_cache(maxsize=256)(_names)


def _name_of(key: Any) -> str:
    """Keys that are equal, such as True, 1 and 1.0, are one key to a dict, so they get one name."""
    key = _canonical(key)
    return scalar_text(key) or str(key)


def _canonical(key: Any) -> Any:
    if isinstance(key, tuple):
        return tuple(map(_canonical, key))
    if is_number(key) and abs(key) < math.inf:
        return int(key) if key == int(key) else float(key)
    return key


def _check_count(count: int, most: int) -> None:
    if count > most:
        raise InvalidEvent(f"{count} features is over limits.event_features, {most}", "too_large")


def _from_grid(names: Sequence[str], values: Any, rows: int, most: int) -> Features:
    _check_count(len(names), most)
    if rows == 1:
        return Features(names, np.array((0, len(names))), np.arange(len(names), dtype=np.int32), values)
    index = np.empty((rows, len(names)), np.int32)
    index[:] = np.arange(len(names), dtype=np.int32)
    return Features(names, np.arange(rows + 1) * len(names), index.reshape(-1), values)


def _from_rows(rows: Sequence[Any], most: int) -> Features:
    values: Any = []  # The caller turns them into floats.
    layouts: dict[Any, tuple[int, tuple[str, ...], Callable[[Any], Sequence[Any]]]] = {}
    shapes = []
    for row in rows:
        keys: Any
        if isinstance(row, dict):
            keys = tuple(row)
        elif isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim):
            keys = range(len(row))
        else:
            keys, row = ("",), {"": unwrap(row)}
        if (layout := layouts.get(keys)) is None:
            _check_count(len(keys), most)
            layout = layouts[keys] = (len(layouts), *_layout(tuple(keys)))
        shapes.append(layout[0])
        values += layout[2](row)
    listed = [names for _, names, _ in layouts.values()]
    if len(listed) <= 1:
        return _from_grid(listed[0] if listed else (), values, len(rows), most)
    everyone = sorted({name for names in listed for name in names}, key=natural_order)
    rank = {name: at for at, name in enumerate(everyone)}
    indexes = [np.array([rank[name] for name in names], np.int32) for names in listed]
    offsets = offsets_of(np.array(list(map(len, listed)))[shapes])
    return Features(everyone, offsets, np.concatenate([indexes[at] for at in shapes]), values)


@kernel
def _any_too_large(values: Floats) -> bool:
    found = False
    for at in range(len(values)):
        found |= abs(values[at]) > MAX_MAGNITUDE
    return found
