"""Dotted paths into events. A step is an object's key, an array's index, or `*` for each item of an array."""

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from stream_nb.model.columns.features import is_number
from stream_nb.model.fields.base import over_arrays
from stream_nb.model.settings import ModelSettings

Event = dict[Any, Any]
_ABSENT = object()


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
    if not path:
        return [{key: value for key, value in event.items() if is_number(value)} for event in events]
    if over_arrays(path):
        return [value_at(event, path) for event in events]
    step, _, rest = path.partition(".")
    if not rest:
        return list(map(dict.get, events, repeat(path)))
    values = list(map(dict.get, events, repeat(step)))
    dotted_keys = [path, *(key for key, _ in _splits(path)[1:])]
    has_dotted_key = any(any(map(dict.__contains__, events, repeat(key))) for key in dotted_keys)
    if set(map(type, values)) == {dict} and not has_dotted_key:
        return values_at(values, rest)  # type: ignore[arg-type]
    return [value_at(event, path) for event in events]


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
    return {name: {path: values_at(events, path) for path in model.paths(name)} for name in model.fields}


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


def project(event: Event, paths: Iterable[str]) -> Event:
    """A new event with only the values at these paths."""
    kept: Event = {}
    for path in paths:
        if (value := value_at(event, path)) is not None:
            place(kept, path, value)
    return kept
