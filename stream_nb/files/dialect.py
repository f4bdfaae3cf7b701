"""Work out from its first lines how a delimited file is laid out."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from stream_nb.files.columns import Wanted, matches

_DELIMITERS = ",\t;|"
_TITLE_LINES, _SAMPLE_ROWS = 20, 200
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+")


class Dialect(NamedTuple):
    """`header` is the first row after `skip` lines, unless the file has none."""

    delimiter: str
    quoted: bool
    skip: int
    header: list[str]
    has_header: bool

    def reader(self, lines: Iterable[str]) -> Any:
        return _reader(lines, self.delimiter, self.quoted, strict=True)


def _reader(lines: Iterable[str], delimiter: str, quoted: bool, *, strict: bool) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    # ", " between cells is common in typed files. A tab is never followed by padding.
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, strict=strict, skipinitialspace=delimiter != "\t")


def _uses_quotes(lines: Sequence[str], delimiter: str, whole: bool) -> bool:
    """Spreadsheets quote the cells of a TSV file, but to other writers a quote is just a character."""
    if delimiter != "\t":
        return True
    reader, start = _reader(lines, delimiter, True, strict=True), 0
    try:
        for row in reader:
            spanned = lines[start : reader.line_num]
            if len(spanned) > 1 and len(row) > 1 and all(line.count("\t") == len(row) - 1 for line in spanned):
                return False
            start = reader.line_num
    except csv.Error:
        return not whole and reader.line_num == len(lines)  # The sample may end inside a cell.
    return True


def sniff(lines: Sequence[str], wanted: Sequence[Wanted], names: Sequence[str] | None, *, whole: bool) -> Dialect:
    """The header is the row that names the most wanted paths, or else the first full one."""
    candidates = []
    for delimiter in _DELIMITERS:
        quoted = _uses_quotes(lines, delimiter, whole)
        reader, rows, start = _reader(lines, delimiter, quoted, strict=False), [], 0
        for row in islice(reader, _SAMPLE_ROWS):
            if any(cells := [cell.strip() for cell in row]):
                rows.append((start, cells))
            start = reader.line_num
        if not rows:
            continue
        width, usual = max(Counter(len(cells) for _, cells in rows).items(), key=lambda pair: pair[::-1])
        filled = Counter(sum(map(bool, cells)) for _, cells in rows).most_common(1)[0][0]
        for at, (skip, cells) in enumerate(rows[:_TITLE_LINES]):
            full = len(cells) == width and sum(map(bool, cells)) >= filled
            score = (matches(cells, wanted), (width > 1) * usual / len(rows), full, width, -at)
            below = [other for _, other in rows[at + 1 :]]
            candidates.append((score, Dialect(delimiter, quoted, skip, cells, True), below))
    if not candidates:
        return Dialect(",", True, len(lines), [], False)
    (named, *_), dialect, below = max(candidates, key=lambda candidate: candidate[0])
    numbered = [f"column{number}" for number in range(1, len(dialect.header) + 1)]
    has_header = bool(named) or not (matches(numbered, wanted) or _looks_like_data(dialect.header, below))
    if names:  # With names given, a row is a header only if it repeats them or names wanted paths.
        has_header = bool(named) or [name.casefold() for name in names] == [c.casefold() for c in dialect.header]
    header = list(names) if names else dialect.header if has_header else numbered
    if has_header:
        return dialect._replace(header=header)
    # Without a header nothing marks a title, so every line counts.
    return dialect._replace(skip=0, header=header, has_header=False)


def _looks_like_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    others = [other for other in below if other != row]
    recurs = any(cell and other[at : at + 1] == [cell] for other in others for at, cell in enumerate(row))
    counted = [cell for cell in row if _NUMBER.fullmatch(cell)]
    in_order = counted == [str(number) for number in range(len(counted))]  # As pandas names columns.
    return (recurs or 2 * len(counted) > len(row)) and not (in_order and len(counted) > 1)
