"""Dotted paths into events. A step is an object's key, an array's index, or `*` for each item of an array."""

import abc
import functools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, repeat
from typing import Any, NamedTuple

from stream_nb.model.columns.features import is_number
from stream_nb.model.fields.base import Input, over_arrays
from stream_nb.model.settings import ModelSettings

Event = dict[Any, Any]
_ABSENT = object()


class EventColumns(Sequence[Event]):
    """Events that can give the values at a path without being looked at one by one."""

    @property
    @abc.abstractmethod
    def events(self) -> list[Event]:
        """Made when first asked for."""

    def __getitem__(self, rows: Any) -> Any:
        return self.events[rows]

    def __iter__(self) -> Iterator[Event]:
        return iter(self.events)

    @abc.abstractmethod
    def column(self, path: str, takes: Input | None) -> Any:
        """A list, or for a field that `takes` such input, perhaps arrays. None if the events must be looked at."""


def value_at(event: Any, path: str, absent: Any = None) -> Any:
    """The value, or `absent` if there is none. A key may itself have dots in it."""
    if isinstance(event, dict) and path in event:
        return event[path]
    step, _, rest = path.partition(".")
    if isinstance(event, dict):
        for key, inner_path in _splits(path):
            if key in event and (value := value_at(event[key], inner_path, _ABSENT)) is not _ABSENT:
                return value
    if step == "*":
        return _in_each(event, rest) or absent
    if isinstance(event, list) and step.isdecimal() and int(step) < len(event):
        return value_at(event[int(step)], rest, absent) if rest else event[int(step)]
    return absent


@functools.lru_cache(maxsize=1024)
def _splits(path: str) -> list[tuple[str, str]]:
    """Each way to cut it into a key and a path inside that, shortest key first."""
    return [(path[:at], path[at + 1 :]) for at, character in enumerate(path) if character == "."]


def _in_each(array: Any, path: str) -> list[Any]:
    """One flat list, however many arrays the path goes through. A lone value stands for an array of one."""
    items = array if isinstance(array, list) else [array]
    values = [value_at(item, path) for item in items] if path else items
    if over_arrays(path):
        values = [value for inner in values for value in (inner if isinstance(inner, list) else [inner])]
    return [value for value in values if value is not None]


def values_at(events: Sequence[Event], path: str) -> list[Any]:
    """`value_at` for each event. The empty path stands for all of an event's numbers."""
    if type(events) is list and path and "." not in path and path != "*":
        return list(map(dict.get, events, repeat(path)))
    return values_at_each(events, [path])[path]  # type: ignore[no-any-return]


def values_at_each(events: Sequence[Event], paths: Iterable[str], takes: Input | None = None) -> dict[str, Any]:
    """By path. Paths that start alike share those steps. For a field that `takes` such input, some may be arrays."""
    found, onward = dict[str, Any].fromkeys(paths), dict[str, list[str]]()
    is_table = type(events) is not list and isinstance(events, EventColumns)
    for path in found:
        step, _, rest = path.partition(".")
        if not path:
            found[path] = [{key: value for key, value in event.items() if is_number(value)} for event in events]
        elif over_arrays(path):
            found[path] = [value_at(event, path) for event in events]
        elif is_table and (column := events.column(path, takes)) is not None:  # type: ignore[attr-defined]
            found[path] = column
        elif rest:
            onward.setdefault(step, []).append(rest)
        else:
            found[path] = list(map(dict.get, events, repeat(path)))
    keys = set().union(*events) if onward else set()
    for step, rests in onward.items():
        inner: list[Any] = list(map(dict.get, events, repeat(step)))
        has_dotted_key = any(type(key) is str and key.startswith(f"{step}.") for key in keys)
        if set(map(type, inner)) == {dict} and not has_dotted_key:
            found |= {f"{step}.{rest}": values for rest, values in values_at_each(inner, rests).items()}
        else:
            found |= {f"{step}.{rest}": [value_at(event, f"{step}.{rest}") for event in events] for rest in rests}
    return found


class Columns(NamedTuple):
    """Where a path leads in a table whose columns have dotted names. Each list holds positions in the header."""

    # Named for the path itself.
    whole: list[int]
    # Named `path.key`, each with its key. Together they are an object.
    inside: list[tuple[int, str]]
    # Named for the first steps of the path, which goes on into their values.
    holding: list[int]


def columns_at(header: Sequence[Any], path: str, fold: Callable[[str], str] = str) -> Columns:
    """Two steps are the same if `fold` makes them equal. It must leave dots alone."""
    found, wanted = Columns([], [], []), fold(path)
    for at, name in enumerate(map(str, header)):
        folded = fold(name)
        if folded == wanted:
            found.whole.append(at)
        elif folded.startswith(f"{wanted}."):
            found.inside.append((at, name.split(".", path.count(".") + 1)[-1]))
        elif wanted.startswith(f"{folded}."):
            found.holding.append(at)
    return found


def field_columns(events: Sequence[Event], model: ModelSettings) -> dict[str, dict[str, Any]]:
    """The argument for `Schema.pack`."""
    columns = {}
    for name, field in model.fields.items():
        paths = model.paths(name)
        columns[name] = found = values_at_each(events, paths, field.takes)
        for path in paths if len(paths) > 1 else ():
            if type(found[path]) is dict:  # Only a field's one path can be an object of features.
                found[path] = values_at(events, path)
    return columns


def field_paths(model: ModelSettings) -> list[str]:
    return list(dict.fromkeys(path for name in model.fields for path in model.paths(name)))


def counted_paths(model: ModelSettings) -> list[str]:
    """Those that say what an event holds, and whose it is."""
    return field_paths(model) + ([model.tenants.path] if model.tenants else [])


def place(event: Event, path: str, value: Any) -> None:
    """Put a value where `value_at` will find it, without changing any object already inside."""
    step, _, rest = path.partition(".")
    if rest and isinstance(event.get(step, {}), dict) and not over_arrays(path):
        event[step] = dict(event.get(step, {}))
        place(event[step], rest, value)
    else:
        event[path] = value


def content_of(event: Event, paths: Sequence[str]) -> Event:
    """Like `project`, for an event that will be written as another record.

    A part of its record that the event lacks, such as `$key`, stays null, or the new record would supply it.
    """
    parts = {path.partition(".")[0] for path in paths if path.startswith("$")}
    return dict.fromkeys(sorted(parts)) | project(event, paths)


def contents_of(events: Sequence[Event], paths: Sequence[str]) -> list[Event]:
    """`content_of` each event, a path at a time."""
    contents = list(map(dict.copy, repeat(content_of({}, paths), len(events))))
    for path, values in values_at_each(events, paths).items():
        put = place if "." in path else operator.setitem
        given = list(map(operator.is_not, values, repeat(None)))
        deque(map(put, compress(contents, given), repeat(path), compress(values, given)), maxlen=0)
    return contents


def project(event: Event, paths: Iterable[str]) -> Event:
    """A new event with only the values at these paths."""
    kept: Event = {}
    for path in paths:
        if (value := value_at(event, path)) is not None:
            place(kept, path, value)
    return kept
