"""The fields that a sample's columns call for, and those that are worth trying beside them."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.files.inference.sample import Column
from stream_nb.files.inference.tables import Table
from stream_nb.model.columns.features import MAX_MAGNITUDE, is_number
from stream_nb.model.columns.vectors import MAX_DIMENSIONS
from stream_nb.model.columns.vectors import MAX_MAGNITUDE as MAX_IN_A_VECTOR
from stream_nb.model.text.markup import has_tags

TEXT_KINDS = ("words", "characters")
_SHARE_WITH_MARKUP = 0.01
# In characters, for the median text. Longer ones gain nothing from more fields.
_LONGEST_SHORT_TEXT = 300
# An array of one length with more numbers than this is an embedding, whose numbers say little one by one.
_MOST_BINNED = 64
_NEARLY_ALL = 0.99


class Candidate(NamedTuple):
    """A field that is kept only if it pays. It takes the place of the one that it `replaces`, if that was kept."""

    table: Table
    replaces: str | None = None


class Fields:
    """`needed` are in the config in any case. `candidates` are in the order in which to try them."""

    def __init__(self, kinds: dict[str, str], columns: dict[str, Column], everything: list[str], events: int) -> None:
        self._columns, self._everything, self._names = columns, everything, set[str]()
        self.needed: list[Table] = []
        self.candidates: list[Candidate] = []
        for path, kind in kinds.items():
            column = columns[path]
            if kind in TEXT_KINDS:
                self.needed.append(self._table(column.last_step, "multinomial", [path], _text_settings(column, kind)))
            elif kind == "set":
                self.needed.append(self._table(column.last_step, "categorical", [path]))
            elif kind == "array":
                self._add_array(column)
        if numbers := [path for path, kind in kinds.items() if kind == "number"]:
            self.needed.append(self._binned("numbers", numbers))
            self._add_numbers_together([path for path in numbers if len(columns[path].rows) >= _NEARLY_ALL * events])
        if categories := [path for path, kind in kinds.items() if kind == "category"]:
            self.needed.append(self._table("categories", "categorical", self._as_object(categories)))
        if texts := [columns[path] for path, kind in kinds.items() if kind == "words"]:
            self._add_short_text(max(texts, key=lambda column: sum(map(len, column.texts))))

    def _table(self, name: str, kind: str, paths: Sequence[str], lines: Any = ()) -> Table:
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", name) or "field"
        while name in self._names:
            name += "_"
        self._names.add(name)
        return Table(name, kind, paths, list(lines))

    def _as_object(self, paths: list[str]) -> list[str]:
        """The path of the object that has just these, if there is one."""
        parent = paths[0].rpartition(".")[0]
        is_whole = paths == [path for path in self._everything if path.startswith(f"{parent}.")]
        return [parent] if len(paths) > 1 and is_whole and all(p.rpartition(".")[0] == parent for p in paths) else paths

    def _binned(self, name: str, paths: list[str]) -> Table:
        bits = max(_bits(self._columns[path].values) for path in paths)
        line = f"bits = {bits}  # fine enough for the spread in the sample"
        return self._table(name, "binned", self._as_object(paths), [line])

    def _add_array(self, column: Column) -> None:
        ((length, times),) = Counter(map(len, column.values)).most_common(1)
        is_vector = (
            times >= _NEARLY_ALL * len(column.values) and 1 < length <= MAX_DIMENSIONS and _fits_a_vector(column)
        )
        name, dimensions = column.last_step, f"dimensions = {length}"
        if not is_vector or length <= _MOST_BINNED:
            self.needed.append(self._binned(name, [column.path]))
            name += "_vector"
        if is_vector:
            self.candidates.append(Candidate(plain := self._table(name, "vector", [column.path], [dimensions])))
            if length > _MOST_BINNED:
                expanded = self._table(f"{name}_expanded", "vector", [column.path], [dimensions, "expand = 2048"])
                self.candidates.append(Candidate(expanded, plain.name))

    def _add_numbers_together(self, paths: list[str]) -> None:
        """A vector is missing if any of its numbers is, so these are the ones that nearly every event has."""
        paths = [path for path in paths if _fits_a_vector(self._columns[path])]
        if 1 < len(paths) <= MAX_DIMENSIONS:
            self.candidates.append(Candidate(self._table("numbers_vector", "vector", paths)))

    def _add_short_text(self, column: Column) -> None:
        if np.median(list(map(len, column.texts)) or [0]) > _LONGEST_SHORT_TEXT:
            return
        name, paths, markup = column.last_step, [column.path], list(_text_settings(column, "words"))
        lines = ['mode = "codepoint"', "n = [2, 5]", "once = true", "alpha = 0.1", *markup]
        self.candidates.append(Candidate(self._table(f"{name}_characters", "multinomial", paths, lines)))
        self.candidates.append(Candidate(self._table(f"{name}_hashed", "hashed", paths, markup)))


def _text_settings(column: Column, kind: str) -> Iterator[str]:
    if kind == "characters":
        yield 'mode = "codepoint"  # the values are single words'
        yield "n = [2, 4]"
    if (share := sum(map(has_tags, column.texts)) / len(column.values)) >= _SHARE_WITH_MARKUP:
        yield f'markup = "html"  # {share:.0%} of the sample has some'


def _numbers_in(values: list[Any]) -> Iterator[Any]:
    flat = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return filter(is_number, flat)


def _fits_a_vector(column: Column) -> bool:
    return not any(
        abs(number) > MAX_IN_A_VECTOR for number in _numbers_in(column.values[:: 1 + len(column.values) // 500])
    )


def _bits(values: list[Any]) -> int:
    """Enough for about 128 grid cells across the middle of the values."""
    numbers = [float(number) for number in _numbers_in(values) if abs(number) <= MAX_MAGNITUDE]
    low, high = np.quantile(numbers or [0], [0.05, 0.95])
    return min(32, 7 + math.ceil(math.log2(max(abs(low), abs(high)) / (high - low)))) if high > low else 7
