"""Work out from its first lines how a delimited file is laid out."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from stream_nb.errors import InvalidFile
from stream_nb.files.cells import NOT_A_NUMBER
from stream_nb.files.columns import Wanted, loose_name, matches, provides
from stream_nb.files.source import FileOptions

_DELIMITERS = ",\t;|"
_TITLE_LINES, _SAMPLE_ROWS = 20, 200
_NUMBER = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+")
_NAME = re.compile(r"(?=.{0,40}$)[^\s,!?]*( [^\s,!?]+){0,2}")
_USUAL_NAMES = {
    "body",
    "class",
    "comment",
    "content",
    "label",
    "message",
    "review",
    "sentence",
    "subject",
    "target",
    "text",
}


class Dialect(NamedTuple):
    """`header` is the first row after `skip` lines, unless the file has none. `titles` are those with text."""

    delimiter: str
    quoted: bool
    skip: int
    header: list[str]
    has_header: bool
    titles: Sequence[int] = ()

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


class _Sample(NamedTuple):
    """The first rows that hold anything, as one delimiter would cut them. `starts` count the lines above each."""

    delimiter: str
    quoted: bool
    starts: list[int]
    rows: list[list[str]]

    @classmethod
    def of(cls, lines: Sequence[str], delimiter: str, whole: bool) -> _Sample:
        sample, start = cls(delimiter, _uses_quotes(lines, delimiter, whole), [], []), 0
        reader = _reader(lines, delimiter, sample.quoted, strict=False)
        for row in islice(reader, _SAMPLE_ROWS):
            if any(cells := [cell.strip() for cell in row]):
                sample.starts.append(start)
                sample.rows.append(cells)
            start = reader.line_num
        return sample

    def usual_width(self) -> tuple[int, int]:
        """And how many rows have it."""
        return max(Counter(map(len, self.rows)).items(), key=lambda pair: (pair[1], pair[0]))

    def first_of_table(self) -> int:
        """The rows above it are too empty to be a header or an event."""
        usual = Counter(map(_filled, self.rows)).most_common(1)[0][0]
        width = self.usual_width()[0]
        for at, row in enumerate(self.rows[:_TITLE_LINES]):
            # pandas and R leave the name of the first column, their row numbers, empty or out.
            unnamed = (len(row) == width and not row[0]) or (len(row) == width - 1 and _filled(row) > 1)
            if _filled(row) + unnamed >= usual:
                return at
        return 0


def _filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def sniff(lines: Sequence[str], wanted: Sequence[Wanted], options: FileOptions, file: str, *, whole: bool) -> Dialect:
    """Raises `InvalidFile` if nothing shows whether there is a header."""
    samples = [sample for delimiter in _DELIMITERS if (sample := _Sample.of(lines, delimiter, whole)).rows]
    if not samples:
        return Dialect(",", True, len(lines), [], False)

    def fit(sample: _Sample) -> tuple[bool, float, int]:
        width, count = sample.usual_width()
        named = any(provides(row, wanted) for row in sample.rows[:_TITLE_LINES])
        return named, count / len(sample.rows) if width > 1 else 0, width

    sample = max(samples, key=fit)
    width = max(sample.usual_width()[0], len(sample.rows[sample.first_of_table()]))
    names = list(options.columns or (f"column{number}" for number in range(1, width + 1)))
    at = _find_header(sample, wanted, names, options, file)
    if at is None:  # Without a header nothing marks a title, so every line counts.
        return Dialect(sample.delimiter, sample.quoted, 0, names, False)
    titles = [start + 1 for start in sample.starts[:at]]
    return Dialect(
        sample.delimiter, sample.quoted, sample.starts[at], names if options.columns else sample.rows[at], True, titles
    )


def _find_header(
    sample: _Sample, wanted: Sequence[Wanted], names: list[str], options: FileOptions, file: str
) -> int | None:
    """`names` are what the columns are called if there is none."""
    rows, first = sample.rows[:_TITLE_LINES], sample.first_of_table()
    if options.columns or provides(names, wanted):  # No header is needed, so no event is given up for one.
        repeats_names = list(map(loose_name, filter(None, rows[first]))) == list(map(loose_name, filter(None, names)))
        return first if repeats_names or provides(rows[first], wanted) else None
    for at, row in enumerate(rows):
        if provides(row, wanted):
            return at
    row = rows[first]
    if options.label and loose_name(options.label) in map(loose_name, row):
        return first
    is_header = _is_header(row, [other for other in sample.rows[first + 1 :] if other != row])
    if is_header is None and not wanted:
        raise InvalidFile(
            f"cannot tell whether line {sample.starts[first] + 1} of {file} is a header. If it is, pass --label "
            "with the name of the label's column. If not, name the columns, as in --columns label,text"
        )
    return first if is_header or matches(row, wanted) else None


def _is_header(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool | None:
    """By what sets it apart from the rows below. None if that is not clear."""
    columns = [[other[at] for other in below if at < len(other) and other[at]] for at in range(len(row))]
    named = [(cell, column) for cell, column in zip(row, columns, strict=True) if cell]
    novel = [(cell, column) for cell, column in named if cell not in column]
    numbers = [cell for cell, _ in named if _NUMBER.fullmatch(cell)]
    if any(_is_word(cell) and column and all(map(_NUMBER.fullmatch, column)) for cell, column in novel):
        return True
    all_like_names = all(_NAME.fullmatch(cell) for cell, _ in named)
    if any(loose_name(cell) in _USUAL_NAMES for cell, _ in novel) and (all_like_names or len(novel) == len(named)):
        return True
    if not all_like_names:
        return None if len(novel) == len(named) and not numbers else False
    # pandas numbers the columns that have no names.
    counts_up = len(numbers) > 1 and [cell for cell, _ in named[: len(numbers)]] == list(map(str, range(len(numbers))))
    if counts_up and all(cell not in column for cell, column in named[len(numbers) :]) and novel:
        return True
    if 2 * len(numbers) > len(named):
        return False
    if len(novel) == len(named):
        return True
    # One cell is also a value of its column. Another may be the name of a column of sentences, or a short one.
    over_sentences = any(2 * sum(not _NAME.fullmatch(other) for other in column) > len(column) for _, column in novel)
    return None if over_sentences else False


def _is_word(cell: str) -> bool:
    return any(character.isalpha() for character in cell) and not _is_float(cell) and cell.lower() not in NOT_A_NUMBER


def _is_float(cell: str) -> bool:
    return re.fullmatch(r"[-+]?(inf|infinity|[0-9.,]+e[-+]?[0-9]+)", cell, re.I) is not None
