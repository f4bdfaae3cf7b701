"""When events happened, in microseconds since 1970."""

import contextlib
import datetime
import math
from typing import Any

import numpy as np

from stream_nb.errors import brief
from stream_nb.model.columns.features import NUMBER_AS_TEXT, is_number
from stream_nb.model.columns.texts import as_list
from stream_nb.model.kernels import Ints

# In place of a time: the event has none, or has something else there. Every time is above both.
NO_TIME, UNREADABLE = -(2**63), 1 - 2**63
NO_TIMES: Ints = np.zeros(0, np.int64)
_EPOCH, _MICROSECOND = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC), datetime.timedelta(microseconds=1)
_LATEST, _LONGEST = 2**62, 64


def pack_times(column: Any) -> Ints:
    """A time with no zone is in UTC."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        return column.astype("datetime64[us]").view(np.int64)  # NaT is NO_TIME.
    return np.array(list(map(microseconds, as_list(column))), np.int64)


def unreadable_time(value: object) -> str:
    return f"the time {brief(value)} is neither ISO 8601, as in 2026-03-01T12:00:00Z, nor seconds or milliseconds"


def microseconds(value: Any) -> int:
    if isinstance(value, str) and len(value) <= _LONGEST:
        value = value.strip()
        if NUMBER_AS_TEXT.fullmatch(value):
            value = int(value) if value.isdecimal() else float(value or "nan")
        else:
            with contextlib.suppress(ValueError):
                value = datetime.datetime.fromisoformat(value.upper().removesuffix(" UTC"))
    if isinstance(value, datetime.date) and value == value:  # pandas has a datetime that is NaT.
        moment = value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
        return (moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH) // _MICROSECOND
    if value is None or (isinstance(value, float | datetime.date) and value != value):
        return NO_TIME
    if not is_number(value) or isinstance(value, bool) or not abs(value) < math.inf:
        return UNREADABLE
    return _of_number(value)


def _of_number(number: Any) -> int:
    """Its size tells its unit: 1e11 is the year 5138 in seconds, and 1973 in milliseconds."""
    for below, microseconds in ((10**11, 10**6), (10**14, 10**3), (10**17, 1)):
        if abs(number) < below:
            return int(number * microseconds)
    return int(max(min(number // 1000, _LATEST), -_LATEST))
