"""(ngram, class_id, count) tables, in formats that ClickHouse reads and writes as they are."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from stream_nb.clickhouse.dictionary import MAX_CLASS_ID
from stream_nb.errors import InvalidFile, brief
from stream_nb.files.source import Source

COLUMNS = ("ngram", "class_id", "count")
LABEL_COLUMNS = ("class_id", "label")
_BLOCK_ROWS = 20_000
# The escapes of ClickHouse's TabSeparated format.
_ESCAPES = {
    b"\\": b"\\\\",
    b"\t": b"\\t",
    b"\n": b"\\n",
    b"\r": b"\\r",
    b"\0": b"\\0",
    b"'": b"\\'",
    b"\b": b"\\b",
    b"\f": b"\\f",
}
_UNESCAPES = {escape[1:]: byte for byte, escape in _ESCAPES.items()} | {b"a": b"\a", b"v": b"\v"}
_SPECIAL = re.compile(b"[" + re.escape(b"".join(_ESCAPES)) + b"]")
_ESCAPED = re.compile(rb"\\(x[0-9a-fA-F]{2}|.)", re.DOTALL)


def labels_beside(table: str) -> Path:
    """Where the mapping between ids and labels goes by default."""
    return Path(table.removesuffix(".gz")).with_suffix(".labels.tsv")


def _escape(cell: bytes) -> bytes:
    return _SPECIAL.sub(lambda found: _ESCAPES[found[0]], cell)


def _unescape(cell: bytes) -> bytes:
    def byte(found: re.Match[bytes]) -> bytes:
        return bytes.fromhex(found[1][1:].decode()) if len(found[1]) > 1 else _UNESCAPES.get(found[1], found[1])

    return _ESCAPED.sub(byte, cell) if b"\\" in cell else cell


def encode_counts(parts: Iterable[tuple[list[bytes], int, list[int]]], suffix: str) -> bytes:
    """As Parquet for that suffix, and otherwise as TabSeparatedWithNames."""
    out = io.BytesIO()
    if suffix == ".parquet":
        import pyarrow as pa  # noqa: PLC0415 - slow to import
        from pyarrow import parquet  # noqa: PLC0415

        schema = pa.schema(zip(COLUMNS, (pa.large_binary(), pa.uint32(), pa.uint64()), strict=True))
        with parquet.ParquetWriter(out, schema) as writer:
            for ngrams, class_id, counts in parts:
                writer.write_table(pa.table([ngrams, [class_id] * len(counts), counts], schema=schema))
    else:
        out.write("\t".join(COLUMNS).encode() + b"\n")
        for ngrams, class_id, counts in parts:
            out.writelines(b"%b\t%d\t%d\n" % row for row in zip(map(_escape, ngrams), repeat(class_id), counts))
    return out.getvalue()


def encode_labels(ids: dict[str, int]) -> bytes:
    rows = (b"%d\t%b\n" % (class_id, _escape(label.encode())) for label, class_id in ids.items())
    return "\t".join(LABEL_COLUMNS).encode() + b"\n" + b"".join(rows)


def read_labels(path: str) -> dict[int, str]:
    with Source(path) as source:
        rows = list(_rows(source, LABEL_COLUMNS))
        labels = {
            _whole(source, line, key, MAX_CLASS_ID): label.decode(errors="replace") for line, (key, label) in rows
        }
        if len(set(labels.values())) < len(rows):
            raise InvalidFile(f"{path} gives an id or a label twice")
        return labels


def read_counts(source: Source) -> Iterator[tuple[list[bytes], list[int], list[int]]]:
    """Blocks of n-grams, class ids and counts."""
    rows = _rows(source, COLUMNS)
    while block := list(islice(rows, _BLOCK_ROWS)):
        yield (
            [row[0] for _, row in block],
            [_whole(source, line, row[1], MAX_CLASS_ID) for line, row in block],
            [_whole(source, line, row[2], 2**64 - 1) for line, row in block],
        )


def _whole(source: Source, line: int, cell: Any, most: int) -> int:
    digits = isinstance(cell, bytes) and cell.strip().isdigit() and len(cell) < 40
    number = int(cell) if digits or type(cell) is int else -1
    if not 0 <= number <= most:
        shown = brief(cell.decode(errors="replace") if isinstance(cell, bytes) else cell)
        raise InvalidFile(f"{source.name}, line {line}: expected a whole number from 0 to {most}, got {shown}")
    return number


def _rows(source: Source, columns: Sequence[str]) -> Iterator[tuple[int, Sequence[Any]]]:
    """Numbered rows in the order of `columns`. A header may give another order."""
    rows = ((line, row) for line, row in enumerate(_cells(source, columns), 1) if any(cell != b"" for cell in row))
    if (first := next(rows, None)) is None:
        return
    names = [cell.decode("utf-8-sig", "replace").strip().lower() for cell in first[1]]
    has_header = set(columns) <= set(names)
    places = [names.index(name) for name in columns] if has_header else range(len(columns))
    for line, row in chain([] if has_header else [first], rows):
        if len(row) != (len(names) if has_header else len(columns)):
            raise InvalidFile(
                f"{source.name}, line {line}: expected the columns {', '.join(columns)}, got {len(row)} cells"
            )
        yield line, [row[place] for place in places]


def _cells(source: Source, columns: Sequence[str]) -> Iterator[Sequence[Any]]:
    """N-grams are bytes, of no encoding. Latin-1 only carries them through the CSV reader."""
    if source.stream.peek(4).startswith(b"PAR1"):
        yield [name.encode() for name in columns]
        yield from _parquet_cells(source, columns)
    elif source.suffix == ".csv":
        try:
            for row in csv.reader(io.TextIOWrapper(source.stream, "latin-1", newline=""), strict=True):
                yield [cell.encode("latin-1") for cell in row]
        except csv.Error as error:
            raise InvalidFile(f"{source.name} is not CSV: {error}") from None
    else:
        yield from (list(map(_unescape, line.rstrip(b"\r\n").split(b"\t"))) for line in source.stream)


def _parquet_cells(source: Source, columns: Sequence[str]) -> Iterator[Sequence[Any]]:
    import pyarrow as pa  # noqa: PLC0415 - slow to import
    from pyarrow import parquet  # noqa: PLC0415

    try:
        for rows in parquet.ParquetFile(source.seekable()).iter_batches(_BLOCK_ROWS):
            arrays = [rows.column(name) for name in columns]
            cast = (a if pa.types.is_integer(a.type) else a.cast("large_binary").fill_null(b"") for a in arrays)
            yield from zip(*(array.to_pylist() for array in cast), strict=True)
    except pa.ArrowException, KeyError, OSError:
        raise InvalidFile(f"{source.name} is not Parquet with the columns {', '.join(columns)}") from None
