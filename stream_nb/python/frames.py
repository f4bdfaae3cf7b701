"""Users' rows, columns and data frames, to the model's columns and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stream_nb.errors import InvalidEvent
from stream_nb.events.paths import Event, values_at
from stream_nb.model.features import is_number, is_numeric
from stream_nb.model.kernels import Floats
from stream_nb.model.labels import Label, label_text
from stream_nb.model.settings import ModelSettings
from stream_nb.model.texts import as_list

Columns = dict[str, dict[str, Any]]


def is_frame(data: object) -> bool:
    return hasattr(data, "columns")


def as_column(values: Any) -> Any:
    """A list, a NumPy array or an Arrow array; or for a frame, a dict of them."""
    if isinstance(values, list | tuple | np.ndarray):
        return values
    if isinstance(values, str | bytes):
        raise InvalidEvent("expected a column of values, got one text")
    if isinstance(values, Mapping) or is_frame(values):
        names = (
            values
            if isinstance(values, Mapping)
            else getattr(values, "column_names", values.columns)
        )
        return {name: as_column(values[name]) for name in names}
    if hasattr(values, "to_pylist"):
        return values
    if isinstance(getattr(values, "dtype", None), np.dtype):
        return np.asarray(values)
    if hasattr(values, "dtype"):  # A pandas or Polars column with nulls of its own.
        import pyarrow as pa  # noqa: PLC0415

        return values.to_arrow() if hasattr(values, "to_arrow") else pa.array(values)
    return list(values)


def from_rows(rows: Sequence[Event], settings: ModelSettings) -> Columns:
    """A field is found under its own name, or else at its paths."""
    columns = {}
    for name in settings.fields:
        paths = settings.paths(name)
        by_name = paths != ("",) and name not in paths and all(name in row for row in rows)
        columns[name] = {path: values_at(rows, path) for path in ([name] if by_name else paths)}
    return columns


def from_table(data: Any, settings: ModelSettings, *, learning: bool) -> Columns:
    """From named columns, a list of dicts or, if there is one field, just its values."""
    table = as_column(data)
    if not isinstance(table, dict):
        if isinstance(table, list | tuple) and table and isinstance(table[0], dict):
            return from_rows(table, settings)
        if len(settings.fields) > 1:
            raise InvalidEvent(f"expected a column for each field: {', '.join(settings.fields)}")
        return {name: {name: table} for name in settings.fields}
    size = _size(table)
    columns: Columns = {}
    for name in settings.fields:
        paths = settings.paths(name)
        if paths == ("",):
            columns[name] = {"": _numbers(table) or None}
        elif name in table and name not in paths:
            columns[name] = {name: table[name]}
        else:
            columns[name] = {path: _at(table, path) for path in paths}
    found = any(column is not None for field in columns.values() for column in field.values())
    if learning and size and not found:
        raise InvalidEvent(
            f"there is no column for any field: {', '.join(settings.fields)}", "no_fields"
        )
    return {
        name: {path: [None] * size if column is None else column for path, column in field.items()}
        for name, field in columns.items()
    }


def _size(table: dict[Any, Any]) -> int:
    sizes = {
        _size(column) if isinstance(column, dict) else len(column) for column in table.values()
    }
    if len(sizes) > 1:
        raise InvalidEvent(f"the columns differ in length: {sorted(sizes)}")
    return sizes.pop() if sizes else 0


def _at(table: dict[Any, Any], path: str) -> Any:
    step, _, rest = path.partition(".")
    if path in table:
        return table[path]
    if isinstance(table.get(step), dict):
        return _at(table[step], rest)
    if step in table:
        return values_at([{step: value} for value in as_list(table[step])], path)
    prefix = path + "."
    return {
        name.removeprefix(prefix): column
        for name, column in table.items()
        if str(name).startswith(prefix)
    } or None


def _numbers(table: dict[Any, Any]) -> dict[Any, Any]:
    """The columns with everything but their numbers left out."""
    return {
        name: column
        if is_numeric(column)
        else [value if is_number(value) else None for value in as_list(column)]
        for name, column in table.items()
        if not isinstance(column, dict)
    }


def frame_like(data: Any, labels: list[Label], values: Floats) -> Any:
    """A frame of the same library as `data`, with its index. Only pandas keeps the labels' types."""
    if hasattr(data, "iloc"):
        return type(data)(values, index=data.index, columns=labels)
    columns = dict(zip(map(label_text, labels), values.T, strict=True))
    return type(data).from_pydict(columns) if hasattr(data, "from_pydict") else type(data)(columns)


def series_like(data: Any, values: list[Any]) -> Any:
    if hasattr(data, "iloc"):
        return type(data)({"label": values}, index=data.index)["label"]
    make = getattr(type(data), "from_pydict", type(data))
    return make({"label": values})["label"]
