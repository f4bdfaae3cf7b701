"""Read a block of a delimited file with Arrow, if each of its lines is one good row.

Arrow is lenient where `csv` is strict, and cannot say which line a row was on. So any other block is left to `csv`.
"""

import contextlib
import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from stream_nb.errors import InvalidEvent
from stream_nb.events.table import Cells, EventTable
from stream_nb.files.cells import CellReader
from stream_nb.files.columns import CellType, Placed
from stream_nb.files.dialect import Dialect
from stream_nb.model.fields.base import Input


class _TextCells(Cells):
    def __init__(self, array: Any, kind: CellType, reader: CellReader) -> None:
        self._array, self._kind, self._reader = array, kind, reader

    def values(self) -> Sequence[Any]:
        return self._values

    @functools.cached_property
    def _values(self) -> Sequence[Any]:
        return self._reader.column(self._array.to_pylist(), self._kind)

    def _distinct(self) -> tuple[Sequence[Any], Any]:
        """Each different cell as its value, and a code for each row."""
        encoded = self._array.dictionary_encode()
        return self._reader.column(encoded.dictionary.to_pylist(), self._kind), encoded.indices

    @functools.cached_property
    def _numbers(self) -> Any:
        """None unless every cell is one number, or is missing."""
        if not self._reader.decimal_comma:
            with contextlib.suppress(pa.ArrowInvalid):
                given = compute.if_else(compute.equal(self._array, ""), None, self._array)
                numbers = given.cast(pa.float64())
                if not compute.any(compute.is_nan(numbers)).as_py():  # Arrow reads more spellings of it.
                    return numbers.to_numpy(zero_copy_only=False)
        values, codes = self._distinct()
        return np.array(values, np.float64)[codes.to_numpy()] if set(map(type, values)) <= {float, type(None)} else None

    def has_a_fault(self) -> bool:
        if self._kind == "number" and self._numbers is not None:
            return False
        return self._kind in ("number", "array") and InvalidEvent in map(type, self._values)

    def packable(self, takes: Input) -> Any:
        if (self._kind, takes) == ("category", "categories"):
            values, codes = self._distinct()
            return pa.array(values, pa.string()).take(codes)
        if (self._kind, takes) == ("number", "numbers"):
            return self._numbers
        return self._array if (self._kind, takes) == ("text", "text") else None


def plain_rows(
    lines: Sequence[str], dialect: Dialect, header: Sequence[str], placed: Sequence[Placed], reader: CellReader
) -> EventTable | None:
    """`header` is the file's own, as `csv` read it, if it has one."""
    raw, names = "".join(lines).encode(), list(map(str, range(len(dialect.header))))
    if not dialect.header[-1] or lines[0].startswith("\ufeff") or not _is_plain(raw, dialect):
        return None
    try:
        table = csv.read_csv(
            pa.py_buffer(raw),
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(raw) + 1),
            csv.ParseOptions(delimiter=dialect.delimiter, quote_char=dialect.quoted and '"', ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    arrays = [column.combine_chunks() for column in table.columns]
    if len(table) != len(lines) or _has_an_empty_row(arrays) or (header and _repeats(arrays, header)):
        return None
    columns = {path: _TextCells(arrays[at], kind, reader) for at, path, kind in placed}
    return None if any(cells.has_a_fault() for cells in columns.values()) else EventTable(len(lines), columns)


def _is_plain(raw: bytes, dialect: Dialect) -> bool:
    """Whether every quote is well formed and closes on its line, and no cell starts with a space that `csv` skips."""
    if not dialect.quoted:
        return True
    gap, padding = (r"\t", "") if dialect.delimiter == "\t" else (re.escape(dialect.delimiter), " ")
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{padding}{gap}\r\n][^{gap}\r\n]*|)'
    return bool(compute.match_substring_regex(pa.scalar(raw), rf"\A(?:{cell}[{gap}\r\n])*{cell}\z").as_py())


def _has_an_empty_row(arrays: Sequence[Any]) -> bool:
    return _any_row_of(compute.equal(compute.utf8_trim_whitespace(array), "") for array in arrays)


def _repeats(arrays: Sequence[Any], header: Sequence[str]) -> bool:
    return _any_row_of(compute.equal(array, name) for array, name in zip(arrays, header, strict=False))


def _any_row_of(tests: Iterable[Any]) -> bool:
    """Whether any row passes them all. It takes no more of them than it needs."""
    return all(compute.any(passed).as_py() for passed in itertools.accumulate(tests, compute.and_))
