"""Find the column that says when each event happened, and whether following it helps."""

from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from stream_nb.events.paths import Event
from stream_nb.events.settings import EventSettings
from stream_nb.files.inference.bookkeeping import DATE_OR_TIME, TIME_SINCE_1970, bookkeeping_reason
from stream_nb.files.inference.measuring import gain_from_memory
from stream_nb.files.inference.sample import Column
from stream_nb.files.inference.tables import Table, quoted
from stream_nb.model.columns.times import UNREADABLE, pack_times

_SHARE_DATED = 0.9


def choose_time(
    columns: Iterable[Column], tables: Sequence[Table], events: Sequence[Event], settings: EventSettings
) -> tuple[list[str], list[str]]:
    """Lines for `[events]`, and notes. Of several times the earliest is tried, since queries have that one too."""
    found = []
    for column in columns:
        if not column.items and bookkeeping_reason(column) in (DATE_OR_TIME, TIME_SINCE_1970):
            times = pack_times(column.values)
            dated = np.flatnonzero(times > UNREADABLE)
            if len(dated) >= _SHARE_DATED * len(events):
                rows = np.array(column.rows)[dated[np.argsort(times[dated], kind="stable")]]
                found.append((float(np.median(times[dated])), column.path, rows.tolist()))
    if not found:
        return [], []
    _, path, in_order = min(found)
    gain = gain_from_memory(tables, [events[row] for row in in_order], replace(settings, time=path))
    if gain is None:
        return [], []
    if not gain.pays:
        return [], [f"Tried events.time = {quoted(path)}, to follow drift. It does not clearly pay: it takes {gain}."]
    return [f"# In time order, following drift takes {gain}.", f"time = {quoted(path)}"], []
