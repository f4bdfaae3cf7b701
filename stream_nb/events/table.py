"""Events that are held as columns. No event is made of them unless something asks for one."""

import abc
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from stream_nb.events.paths import Event, EventColumns, columns_at, place
from stream_nb.model.fields.base import Input


class Cells(abc.ABC):
    """One column of a table."""

    @abc.abstractmethod
    def values(self) -> Sequence[Any]:
        """As events hold them."""

    def packable(self, takes: Input) -> Any:
        """An array that a field packs as it would the values, or None."""
        return None

    def children(self) -> Mapping[str, Cells]:
        """If each value is an object or null, the column for each of its keys."""
        return {}


class EventTable(EventColumns):
    """The columns are named by their paths in an event."""

    def __init__(self, size: int, columns: Mapping[str, Cells]) -> None:
        self._size, self._columns = size, columns

    def __len__(self) -> int:
        return self._size

    @functools.cached_property
    def events(self) -> list[Event]:
        return build_events({path: cells.values() for path, cells in self._columns.items()})

    def column(self, path: str, takes: Input | None) -> Any:
        return self._column_in(self._columns, path, takes)

    def _column_in(self, columns: Mapping[str, Cells], path: str, takes: Input | None) -> Any:
        names = list(columns)
        _, inside, holding = columns_at(names, path)
        if path in columns and not inside and not holding:
            if takes and (children := columns[path].children()):
                return _side_by_side(children, takes)
            array = columns[path].packable(takes) if takes else None
            return columns[path].values() if array is None else array
        if path in columns or len(holding) + bool(inside) > 1:
            return None
        if inside:
            return _side_by_side({key: columns[names[at]] for at, key in inside}, takes)
        if not holding:
            return [None] * self._size
        children = columns[holder := names[holding[0]]].children()
        return self._column_in(children, path.removeprefix(f"{holder}."), takes) if children else None


def _side_by_side(columns: Mapping[str, Cells], takes: Input | None) -> dict[str, Any] | None:
    """An object's keys, for a field that takes each as a feature."""
    if takes not in ("numbers", "categories") or any("." in key for key in columns):
        return None
    arrays = {key: cells.packable(takes) for key, cells in columns.items()}
    return None if any(array is None for array in arrays.values()) else arrays


def build_events(columns: Mapping[str, Sequence[Any]]) -> list[Event]:
    """An event for each row of columns that are named by path."""
    tree: Event = {}
    # Shorter paths first: after a column `a`, a column `a.b` keeps its dotted key.
    for path in sorted(columns, key=lambda path: path.count(".")):
        place(tree, path, columns[path])
    return _rows(tree)


def _rows(tree: Event) -> list[Event]:
    columns = [_rows(inner) if isinstance(inner, dict) else inner for inner in tree.values()]
    return [dict(zip(tree, row)) for row in zip(*columns, strict=True)]  # noqa: B905 - a keyword is slow here
