"""Users' rows, columns and data frames, to the model's columns and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from stream_nb.errors import InvalidEvent, brief
from stream_nb.events.paths import Event, columns_at, field_columns, values_at
from stream_nb.model.columns.features import is_number, is_numeric
from stream_nb.model.columns.texts import as_list
from stream_nb.model.columns.times import UNREADABLE, pack_times, unreadable_time
from stream_nb.model.kernels import Floats, Ints
from stream_nb.model.labels import Label, label_text
from stream_nb.model.settings import ModelSettings

Columns = dict[str, dict[str, Any]]


def is_frame(data: object) -> bool:
    if type(data) in (dict, list, np.ndarray):  # narwhals takes a while to rule out every library.
        return False
    return nw.dependencies.is_into_dataframe(data) or _is_record_batch(data)


def _is_record_batch(data: object) -> bool:
    arrow = nw.dependencies.get_pyarrow()
    return arrow is not None and isinstance(data, arrow.RecordBatch)


def _wrapped(data: Any) -> Any:
    """A narwhals frame or series, or else the data itself."""
    try:
        if _is_record_batch(data):
            return nw.from_arrow(data, backend="pyarrow")
        return nw.from_native(data, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError:
        raise InvalidEvent("two columns have the same name") from None


def as_column(values: Any) -> Any:
    """A list, a NumPy array or an Arrow array; or for a frame, a dict of them."""
    if isinstance(values, list | tuple | np.ndarray):
        return values
    if isinstance(values, str | bytes):
        raise InvalidEvent("expected a column of values, got one text")
    if isinstance(values, Mapping):
        return {name: as_column(column) for name, column in values.items()}
    if nw.dependencies.is_pandas_series(values) and isinstance(values.dtype, np.dtype):
        return values.to_numpy()  # It may mix types, as Arrow cannot.
    wrapped = _wrapped(values)
    if isinstance(wrapped, nw.LazyFrame):
        raise InvalidEvent("expected a data frame, got a lazy one: collect it first")
    if isinstance(wrapped, nw.DataFrame):
        return {name: as_column(values[name]) for name in wrapped.columns}
    if hasattr(values, "to_pylist"):
        return values
    if isinstance(wrapped, nw.Series):
        return wrapped.to_arrow()
    if isinstance(getattr(values, "dtype", None), np.dtype):
        return np.asarray(values)
    if hasattr(values, "dtype"):  # A pandas array or index with nulls of its own.
        import pyarrow as pa  # noqa: PLC0415 - slow to import

        return pa.array(values)
    return list(values)


def _other_name(name: str, paths: tuple[str, ...]) -> bool:
    """Whether a field's name can stand for it where its paths find nothing."""
    return all(path and path.partition(".")[0] != name for path in paths)


def from_rows(rows: Sequence[Event], settings: ModelSettings) -> Columns:
    """In each row a field is at its paths, or else under its own name."""
    columns = field_columns(rows, settings)
    for name, field in columns.items():
        if settings.fields[name].path is None or not _other_name(name, settings.paths(name)):
            continue
        for at, row in enumerate(rows):
            if name in row and all(column[at] is None for column in field.values()):
                _spread(row[name], field, at)
    return columns


def _spread(value: Any, field: dict[str, Any], at: int) -> None:
    if len(field) > 1 and isinstance(value, dict):
        for path, column in field.items():
            column[at] = value.get(path, value.get(path.rpartition(".")[2]))
    else:
        next(iter(field.values()))[at] = value


def from_table(data: Any, settings: ModelSettings, *, learning: bool) -> Columns:
    """From named columns, a list of dicts or, if every field reads the same path, just its values."""
    table = as_column(data)
    if not isinstance(table, dict):
        if isinstance(table, list | tuple) and table and isinstance(table[0], dict):
            return from_rows(table, settings)
        if len(set(map(settings.paths, settings.fields))) > 1:
            raise InvalidEvent(f"expected a column for each field: {', '.join(settings.fields)}")
        return {name: {name: table} for name in settings.fields}
    size = _size(table)
    columns: Columns = {}
    for name in settings.fields:
        paths = settings.paths(name)
        if paths == ("",):
            columns[name] = {"": _numbers(table) or None}
            continue
        columns[name] = {path: _at(table, path) for path in paths}
        if name in table and _other_name(name, paths) and all(c is None for c in columns[name].values()):
            columns[name] = {name: table[name]}
    found = any(column is not None for field in columns.values() for column in field.values())
    if learning and size and not found:
        raise InvalidEvent(f"there is no column for any field: {', '.join(settings.fields)}", "no_fields")
    return {
        name: {path: [None] * size if column is None else column for path, column in field.items()}
        for name, field in columns.items()
    }


def column_in(data: Any, path: str, meaning: str) -> Any:
    """From named columns or a list of dicts, any of which may lack it. Raises `InvalidEvent`."""
    table = as_column(data)
    if isinstance(table, list | tuple) and (not table or isinstance(table[0], dict)):
        return values_at(table, path)
    if isinstance(table, dict) and (column := _at(table, path)) is not None:
        return column
    if not path.startswith("$"):  # A part of a Kafka record is in no table.
        raise InvalidEvent(f"there is no column {brief(path)}, for the {meaning}")
    return [None] * (_size(table) if isinstance(table, dict) else len(table))


def times_in(data: Any, path: str) -> Ints:
    column = column_in(data, path, "time")
    times = pack_times(column)
    if (unreadable := times == UNREADABLE).any():
        raise InvalidEvent(unreadable_time(as_list(column)[int(unreadable.argmax())]))
    return times


def _size(table: dict[Any, Any]) -> int:
    sizes = {_size(column) if isinstance(column, dict) else len(column) for column in table.values()}
    if len(sizes) > 1:
        raise InvalidEvent(f"the columns differ in length: {sorted(sizes)}")
    return sizes.pop() if sizes else 0


def _at(table: dict[Any, Any], path: str) -> Any:
    """A column, a dict of columns, or None."""
    if path in table:
        return None if isinstance(table[path], dict) and not table[path] else table[path]
    names = list(table)
    found = columns_at(names, path)
    if not found.holding:
        return {key: table[names[at]] for at, key in found.inside} or None
    name = names[found.holding[0]]
    if isinstance(table[name], dict):
        return _at(table[name], path.removeprefix(f"{name}."))
    return values_at([{str(name): value} for value in as_list(table[name])], path)


def _numbers(table: dict[Any, Any]) -> dict[Any, Any]:
    """The columns with everything but their numbers left out."""
    return {
        name: column if is_numeric(column) else [value if is_number(value) else None for value in as_list(column)]
        for name, column in table.items()
        if not isinstance(column, dict)
    }


def frame_like(data: Any, labels: list[Label], values: Floats) -> Any:
    """A frame of the same library as `data`. Only pandas has an index, and names that need not be text."""
    if nw.dependencies.is_pandas_like_dataframe(data):
        return type(data)(values, index=data.index, columns=labels)
    columns = dict(zip(map(label_text, labels), values.T, strict=True))
    return nw.from_dict(columns, backend=_wrapped(data).implementation).to_native()


def series_like(data: Any, values: list[Any]) -> Any:
    if nw.dependencies.is_pandas_like_dataframe(data):
        return type(data)({"label": values}, index=data.index)["label"]
    return nw.new_series("label", values, backend=_wrapped(data).implementation).to_native()
