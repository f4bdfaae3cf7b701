"""Cells of a delimited file as the values that their columns hold."""

import ast
import contextlib
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from stream_nb.errors import InvalidEvent, brief
from stream_nb.files.columns import CellType
from stream_nb.model.rules import as_a_cell

NOT_A_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "\\n"}
_FLAGS = {"true": 1.0, "false": 0.0}
# "1,234" could be a thousand and more, or one and a bit. Any other digits round a comma cannot.
_DECIMAL_COMMA = re.compile(r"(?![-+]?[1-9][0-9]{0,2},[0-9]{3}$)[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
# NumPy prints ['a' 'b'], which Python would read as one text.
_ITEMS_WITH_NO_COMMA = re.compile(r"^\['[^']*'\s+'")
_NUMBERS_WITH_NO_COMMA = re.compile(r"\[\s*[-+.0-9e]+\s[-+.0-9e\s]*\]")
_CODE = re.compile(r"0[0-9].*|.*_.*|[a-zA-Z]+")


def uses_decimal_comma(cells: Iterable[str]) -> bool:
    return any(_DECIMAL_COMMA.fullmatch(cell.strip()) for cell in cells if "," in cell)


def _array(cell: str) -> Any:
    """As JSON or pandas writes one. A cell with no brackets holds one item."""
    text = cell.strip()
    if not text.startswith("["):
        if not re.search("[,;|]", text):
            return [text] if text else None
    elif _NUMBERS_WITH_NO_COMMA.fullmatch(text):
        with contextlib.suppress(ValueError):
            return list(map(float, text[1:-1].split()))
    elif not _ITEMS_WITH_NO_COMMA.search(text):
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return msgspec.json.decode(msgspec.json.encode(parse(text)), type=list)
    return InvalidEvent(f'{brief(cell)} is not an array: write it as JSON, as in ["a", "b"]')


class CellReader:
    def __init__(self, decimal_comma: bool) -> None:
        self.decimal_comma = decimal_comma
        self._readers: dict[CellType, Callable[[str], Any]] = {
            "word": lambda cell: cell.strip() or None,
            "category": self._category,
            "number": self._number,
            "maybe": self._maybe_number,
            "array": _array,
        }

    def column(self, cells: Sequence[str], kind: CellType) -> Sequence[Any]:
        """A cell that is not of its kind becomes an `InvalidEvent`. Equal cells are read once."""
        if kind == "text":
            return cells
        values = {cell: self._readers[kind](cell) for cell in set(cells)}
        return list(map(values.__getitem__, cells))

    def _number(self, cell: str) -> Any:
        """Or an array of them."""
        text = cell.strip().replace("\N{MINUS SIGN}", "-")
        if text.startswith("["):
            return _array(text)
        if self.decimal_comma and "." in text:
            return InvalidEvent(f"{brief(cell)} has a point, in a file that writes decimals with a comma")
        if text.lower() in NOT_A_NUMBER:
            return None
        try:
            return float(text.replace(",", ".") if self.decimal_comma else text)
        except ValueError:
            advice = "write it with no thousands separator, unit or symbol"
            return _FLAGS.get(text.lower(), InvalidEvent(f"{brief(cell)} is not a plain number: {advice}"))

    def _maybe_number(self, cell: str) -> Any:
        text = cell.strip()
        number = self._number(text)
        is_text = isinstance(number, InvalidEvent) or (type(number) is float and _CODE.fullmatch(text))
        return text if is_text else number

    def _category(self, cell: str) -> str | None:
        return as_a_cell(cell) or None
