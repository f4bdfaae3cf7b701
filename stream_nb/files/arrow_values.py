"""An Arrow column as the values that an event holds, so that a file and a topic teach the same.

Binary that is UTF-8 becomes text, decimals become numbers, and dates and times become ISO 8601
text. No type and no value is an error: whether a field can use it is the parser's to say.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, types

from stream_nb.events.table import Cells
from stream_nb.events.values import exact_number, iso_times
from stream_nb.model.fields.base import Input
from stream_nb.model.kernels import offsets_of
from stream_nb.model.labels import scalar_text

_FLOATS = (pa.float32(), pa.float64())
_DATE_UNITS = {pa.date32(): "D", pa.date64(): "ms"}


class ArrowCells(Cells):
    def __init__(self, array: Any, *, as_numbers: bool) -> None:
        self._array = array.dictionary_decode() if types.is_dictionary(array.type) else array
        self._as_numbers = as_numbers

    def values(self) -> list[Any]:
        return event_values(self._array, as_numbers=self._as_numbers)

    def packable(self, takes: Input) -> Any:
        array, kind = self._array, self._array.type
        is_text = types.is_string(kind) or types.is_large_string(kind)
        if takes == "text":
            fits = is_text
        elif takes == "categories":
            fits = types.is_integer(kind) or types.is_boolean(kind) or (is_text and _is_utf8(array))
        elif takes == "numbers":
            fits = types.is_integer(kind) or kind in _FLOATS
        else:
            fits = kind in _FLOATS or (_is_list(kind) and kind.value_type in _FLOATS)
        return array if fits else None

    def children(self) -> dict[str, Cells]:
        if not types.is_struct(self._array.type):
            return {}
        pairs = zip(self._array.type, self._array.flatten(), strict=True)
        return {field.name: ArrowCells(child, as_numbers=self._as_numbers) for field, child in pairs}


def _is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _is_utf8(array: Any) -> bool:
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def event_values(array: Any, *, as_numbers: bool) -> list[Any]:
    """A decimal that no number holds exactly is rounded if the column is read `as_numbers`, and is otherwise text."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid() and kind != pa.bool8():
        return event_values(array.storage, as_numbers=as_numbers)
    if types.is_dictionary(kind):
        return event_values(array.dictionary_decode(), as_numbers=as_numbers)
    if types.is_nested(kind):
        return _where_valid(array, _nested(array, as_numbers))
    if types.is_temporal(kind):
        return _where_valid(array, _times(array))
    if types.is_float16(kind):
        array = array.cast(pa.float64())
    try:
        values: list[Any] = array.to_pylist()
    except UnicodeDecodeError:  # Parquet writers do not all check their strings.
        return event_values(array.cast(pa.large_binary()), as_numbers=as_numbers)
    convert: Callable[[Any], Any]
    if types.is_decimal(kind):
        convert = float if as_numbers else exact_number
    elif "binary" in str(kind):
        convert = _text_if_utf8
    elif kind == pa.uuid():
        convert = str
    else:
        return values
    return [None if value is None else convert(value) for value in values]


def _where_valid(array: Any, values: list[Any]) -> list[Any]:
    if not array.null_count:
        return values
    return [value if valid else None for value, valid in zip(values, array.is_valid().to_pylist(), strict=True)]


def _nested(array: Any, as_numbers: bool) -> list[Any]:
    kind = array.type
    if types.is_struct(kind):
        names = [field.name for field in kind]
        columns = [event_values(column, as_numbers=as_numbers) for column in array.flatten()]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if types.is_map(kind):
        offsets = array.offsets.to_numpy()
        used = slice(offsets[0], offsets[-1])
        keys = [scalar_text(key) or str(key) for key in event_values(array.keys[used], as_numbers=False)]
        pairs = list(zip(keys, event_values(array.items[used], as_numbers=as_numbers), strict=True))
        return [dict(pairs[start:stop]) for start, stop in pairwise((offsets - offsets[0]).tolist())]
    items = event_values(array.flatten(), as_numbers=as_numbers)
    offsets = offsets_of(compute.list_value_length(array).fill_null(0).to_numpy())
    return [items[start:stop] for start, stop in pairwise(offsets.tolist())]


def _times(array: Any) -> list[Any]:
    kind = array.type
    ticks = array.view(pa.int32() if kind.bit_width == 32 else pa.int64()).fill_null(0).to_numpy().astype(np.int64)
    unit: Any = _DATE_UNITS.get(kind) or kind.unit
    if types.is_duration(kind):
        return (ticks.astype(f"timedelta64[{unit}]") / np.timedelta64(1, "s")).tolist()  # type: ignore[no-any-return]
    if types.is_timestamp(kind):
        return iso_times(ticks, unit, "utc" if kind.tz else "local")
    return iso_times(ticks, unit, "date" if types.is_date(kind) else "time")


def _text_if_utf8(value: bytes) -> str | bytes:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value
