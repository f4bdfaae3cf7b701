"""Recognise the columns that say when or where an event was recorded, and not what it is.

History may well be sorted by label, which makes them look telling. No query will have their values.
"""

import re

import numpy as np

from stream_nb.files.inference.roles import has_an_ids_name
from stream_nb.files.inference.sample import Column

DATE_OR_TIME, TIME_SINCE_1970 = "a date or a time", "a time since 1970"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY = r"[0-9]{1,2}(st|nd|rd|th)?"
_ZONE = r"( ?(z|[a-z]{3,4}|[-+][0-9:]{2,5}))?( \(?[-+a-z0-9]{1,6}\)?)?"
_TIME = r"[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.,][0-9]+)?)?( ?[ap]m)?" + _ZONE
_DATE = "|".join(
    [
        r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}",
        r"[0-9]{4}-[01][0-9]",
        r"[0-9]{1,2}[-/][0-9]{1,2}[-/]([0-9]{2}){1,2}",
        r"[0-9]{1,2}\.[0-9]{1,2}\.[0-9]{4}|[0-9]{2}\.[0-9]{2}\.[0-9]{2}",
        rf"{_DAY}[-/. ]*{_MONTH}[-/, ]*[0-9]{{2,4}}",
        rf"{_MONTH}[-/ ]+{_DAY}([-/, ]+[0-9]{{2,4}})?",
        rf"{_MONTH}[-/ ]+[0-9]{{4}}",
    ]
)
_MOMENT = re.compile(rf"([a-z]{{3,9}},? +)?({_DATE})((t|,? +(at )?){_TIME})?|{_TIME}", re.I)
_HASH = re.compile(
    r"(0x)?(?=.*[0-9])[0-9a-f]{8,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=.*[0-9])[\w+/=-]{22,}", re.I | re.A
)
_SERIAL = re.compile(r"[A-Za-z_#/:. -]{0,20}[0-9][0-9A-Fa-f/:._-]*")
_LOG_FILE = re.compile(r"[\w-]*bin(log)?\.[0-9]{6}")
_POSITION_NAMES = {
    "offset",
    "lsn",
    "pos",
    "position",
    "scn",
    "seq",
    "sequence",
    "txid",
    "index",
    "row",
    "rownumber",
    "line",
}
# From 1989 to 2103, in seconds.
_FIRST_EPOCH, _LAST_EPOCH = 6e8, 4.2e9
_FEWEST_VALUES = 10


def bookkeeping_reason(column: Column) -> str | None:
    if column.is_numeric:
        return _of_numbers(column) if len(column.numbers) > _FEWEST_VALUES else None
    if _nearly_all(_MOMENT, column):
        return DATE_OR_TIME
    if column.is_varied and _nearly_all(_HASH, column):
        return "a hash"
    if column.is_varied and (has_an_ids_name(column) or _nearly_all(_SERIAL, column)):
        return "an identifier"
    if _nearly_all(_LOG_FILE, column):
        return "a position in a log"
    return None


def _nearly_all(pattern: re.Pattern[str], column: Column) -> bool:
    some = [text or "" for text in column.spelled[:: 1 + len(column.values) // 1000]]
    return sum(len(text) <= 200 and pattern.fullmatch(text.strip()) is not None for text in some) >= 0.95 * len(some)


def _of_numbers(column: Column) -> str | None:
    numbers = np.array([float(min(max(number, -1e300), 1e300)) for number in column.numbers])
    whole, count, distinct = bool((numbers % 1 == 0).all()), len(numbers), len(column.distinct)
    low, high = np.quantile(numbers, [0.01, 0.99])
    if any(_FIRST_EPOCH * unit <= low and high <= _LAST_EPOCH * unit for unit in (1, 1e3, 1e6, 1e9)):
        return TIME_SINCE_1970
    if (
        whole
        and 19000101 <= low <= high <= 21001231
        and (numbers % 10000 <= 1231).all()
        and (numbers % 100 <= 31).all()
    ):
        return DATE_OR_TIME
    steps = np.sign(np.diff(numbers))
    moves = np.count_nonzero(steps)
    if moves >= max(_FEWEST_VALUES, count / 20) and abs(steps.sum()) >= 0.9 * moves and distinct >= moves / 2:
        return "it moves one way down the file, as a row number or a time does"
    if not whole or not column.is_varied:
        return None
    if column.name in _POSITION_NAMES:
        return "a position in a log"
    # Measurements this close together would have coincided many times.
    never_coincide = distinct == count and count * count / 2 / max(high - low, 1) >= 10
    if never_coincide or has_an_ids_name(column) or (distinct > 0.95 * count and np.median(np.abs(numbers)) > 1e9):
        return "an identifier"
    return None
