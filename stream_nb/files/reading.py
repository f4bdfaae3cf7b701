"""Stream a file's events in blocks, each event with its line."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

from stream_nb.errors import InvalidEvent, InvalidFile, brief
from stream_nb.events.formats import format_for
from stream_nb.events.paths import Event
from stream_nb.events.table import EventTable, build_events
from stream_nb.files.cells import CellReader, uses_decimal_comma
from stream_nb.files.columns import Placed, Wanted, place_columns
from stream_nb.files.dialect import Dialect, sniff
from stream_nb.files.json_arrays import split_objects
from stream_nb.files.source import FileOptions, Source
from stream_nb.model.limits import Limits

_BLOCK_ROWS, _BLOCK_CHARACTERS = 5000, 2**21
_SAMPLE_CHARACTERS = 2**19
_MOST_LINES_NAMED = 20
_UNDECODED = re.compile("[\udc80-\udcff]")


class Block(NamedTuple):
    """`lines` count the rows of a Parquet file or a JSON array. `raws` are the events' own bytes in JSON Lines."""

    lines: Sequence[int]
    events: Sequence[Event | InvalidEvent]
    raws: Sequence[bytes] | None = None


Note = Callable[[str], None]


def read_blocks(
    source: Source, wanted: Sequence[Wanted], options: FileOptions, limits: Limits, note: Note
) -> Iterator[Block]:
    """A bad row comes as an `InvalidEvent`. What stops the whole file raises `InvalidFile`.

    `note` is told of any line that holds something and is passed over.
    """
    match source.format():
        case "jsonl":
            return _json_lines(source, limits)
        case "json":
            return _json_objects(source, limits)
        case "parquet":
            return _parquet(source, wanted)
    return _delimited(source, wanted, options, limits, note)


def _json_objects(source: Source, limits: Limits) -> Iterator[Block]:
    wire_format, first = format_for("json", limits), 1
    for objects in split_objects(source, limits.event_bytes):
        raws = [text.encode(errors="surrogateescape") for text in objects]
        yield Block(range(first, first + len(raws)), wire_format.decode_all(raws))
        first += len(raws)


def _json_lines(source: Source, limits: Limits) -> Iterator[Block]:
    wire_format, first = format_for("json", limits), 1
    for lines in source.line_blocks(limits.event_bytes):
        raws = list(map(bytes.strip, map(str.encode, lines, repeat("utf-8"), repeat("surrogateescape"))))
        numbers: Sequence[int] = range(first, first + len(raws))
        first += len(raws)
        if not all(raws):
            numbers, raws = ([n for n, raw in zip(numbers, raws, strict=True) if raw], list(filter(None, raws)))
        yield Block(numbers, wire_format.decode_all(raws), raws)


def _parquet(source: Source, wanted: Sequence[Wanted]) -> Iterator[Block]:
    import pyarrow as pa  # noqa: PLC0415 - slow to import
    from pyarrow import parquet  # noqa: PLC0415

    from stream_nb.files.arrow_values import ArrowCells  # noqa: PLC0415

    try:
        file, first = parquet.ParquetFile(source.seekable(), buffer_size=2**20, pre_buffer=False), 1
        placed = place_columns(file.schema_arrow.names, wanted, source.name)
        # Sizes are known only by row group, and before dictionaries are spelled out.
        size = sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups))
        step = _BLOCK_ROWS * (2 if size < 256 * file.metadata.num_rows else 1) // 2
        for rows in file.iter_batches(step, use_threads=False):
            columns = {path: ArrowCells(rows[at], as_numbers=kind in ("number", "maybe")) for at, path, kind in placed}
            yield Block(range(first, first + len(rows)), EventTable(len(rows), columns))
            first += len(rows)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InvalidFile(f"{source.name} is not a readable Parquet file: {str(error).splitlines()[0]}") from None


def _checked_lines(source: Source, longest: int) -> Iterator[list[str]]:
    first = 1
    for lines in source.line_blocks(longest):
        text = "".join(lines)
        if not text.isascii() and _UNDECODED.search(text):
            raise source.wrong_encoding(next(n for n, line in enumerate(lines, first) if _UNDECODED.search(line)))
        if max(map(len, lines)) > longest + 2:
            line = next(n for n, line in enumerate(lines, first) if len(line) > longest + 2)
            raise InvalidFile(f"{source.name}, line {line} is longer than limits.event_bytes, {longest}")
        first += len(lines)
        yield lines


def _delimited(
    source: Source, wanted: Sequence[Wanted], options: FileOptions, limits: Limits, note: Note
) -> Iterator[Block]:
    csv.field_size_limit(2**25)
    blocks, head, whole = _checked_lines(source, limits.event_bytes), list[str](), True
    for block in blocks:
        head += block
        if sum(map(len, head)) > _SAMPLE_CHARACTERS:
            whole = False
            break
    dialect = sniff(head, wanted, options, source.name, whole=whole)
    if not dialect.header:
        return
    csv.field_size_limit(limits.event_bytes)
    placed = place_columns(dialect.header, wanted, source.name)
    if dialect.titles:
        note(f"{source.name}: passed over {_lines(dialect.titles)} as a title above the header.")
    rows, cells, unread = _Rows(source.name, dialect), None, chain([head[dialect.skip :]], blocks)
    for block in unread:
        if cells:  # Small files never get here, and so do not wait for Arrow to load.
            from stream_nb.files.plain_rows import plain_rows  # noqa: PLC0415

            if (table := plain_rows(block, dialect, rows.header or (), placed, cells)) is not None:
                yield Block(rows.pass_over(len(block)), table)
                continue
        for lines, found in rows.read(block, unread):
            if cells is None:
                numeric = [at for at, _, kind in placed if kind in ("number", "maybe")]
                cells = CellReader(uses_decimal_comma(row[at] for row in found for at in numeric if at < len(row)))
            yield Block(lines, _events(found, dialect.header, placed, cells))
    if rows.repeated_headers:
        note(f"{source.name}: passed over {_lines(rows.repeated_headers)}, where the header is repeated.")


def _lines(numbers: Sequence[int]) -> str:
    listed = ", ".join(map(str, numbers[:_MOST_LINES_NAMED]))
    if len(numbers) > _MOST_LINES_NAMED:
        listed += f" and {len(numbers) - _MOST_LINES_NAMED:,} more"
    return f"line {listed}" if len(numbers) == 1 else f"lines {listed}"


class _Rows:
    """Rows with the line that each starts on. Empty rows and repeats of the header hold no event."""

    def __init__(self, name: str, dialect: Dialect) -> None:
        self._name, self._dialect, self._line = name, dialect, dialect.skip + 1
        self.header: list[str] | None = None
        self.repeated_headers: list[int] = []

    def pass_over(self, count: int) -> range:
        self._line += count
        return range(self._line - count, self._line)

    def read(self, block: list[str], later: Iterator[list[str]]) -> Iterator[tuple[list[int], list[list[str]]]]:
        """Those of a block, and of later ones until a row ends where a block does."""
        taken = 0

        def counted(lines: list[str]) -> list[str]:
            nonlocal taken
            taken += len(lines)
            return lines

        reader, first = self._dialect.reader(chain.from_iterable(map(counted, chain([block], later)))), self._line
        lines, rows, size = list[int](), list[list[str]](), 0
        try:
            for row in reader:
                if self._dialect.has_header and self.header is None:
                    self.header = row
                elif row == self.header:
                    self.repeated_headers.append(self._line)
                elif (content := "".join(row)) and not content.isspace():
                    lines.append(self._line)
                    rows.append(row)
                    size += len(content)
                self._line = first + reader.line_num
                if reader.line_num == taken:
                    break
                if len(rows) == _BLOCK_ROWS or size > _BLOCK_CHARACTERS:
                    yield lines, rows
                    lines, rows, size = [], [], 0
        except csv.Error as error:
            raise InvalidFile(
                f"{self._name}, line {self._line}: a quote is stray or never closed ({error}). Put the cell in quotes, "
                "and double the quotes inside it"
            ) from None
        if rows:
            yield lines, rows


def _events(rows: list[list[str]], header: Sequence[str], placed: Sequence[Placed], cells: CellReader) -> list[Any]:
    width = max(at for at, name in enumerate(header) if name) + 1
    faults: dict[int, InvalidEvent] = {}
    for at, row in enumerate(rows):
        if len(row) < width:
            faults[at] = InvalidEvent(f"it has {len(row)} of the {width} columns")
            rows[at] = [""] * width
        elif len(row) > width and (extra := "".join(row[width:]).strip()):
            faults[at] = InvalidEvent(f"{brief(extra)} lies past the last named column: a cell may need quotes")
    table = list(zip(*rows, strict=False))
    columns = {path: cells.column(table[at], kind) for at, path, kind in placed}
    for at, path, kind in placed:
        if kind in ("number", "array") and InvalidEvent in map(type, columns[path]):
            for row_number, value in enumerate(columns[path]):
                if isinstance(value, InvalidEvent):
                    faults.setdefault(row_number, InvalidEvent(f"column {brief(header[at])}: {value}"))
    events: list[Any] = build_events(columns)
    for at, fault in faults.items():
        events[at] = fault
    return events
