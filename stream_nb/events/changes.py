"""What a change to a table's row teaches and asks, so that the model equals the table."""

import zlib
from collections.abc import Sequence
from typing import Any

from stream_nb.errors import InvalidEvent, brief
from stream_nb.events.paths import Event, value_at

# The keys of `source` that say where the database's log stood. They are the same all through one snapshot.
_POSITIONS = ("lsn", "txId", "file", "pos", "commit_lsn", "scn")
_UNAVAILABLE = "__debezium_unavailable_value"
_NO_OLD_ROW = InvalidEvent(
    "the change lacks the whole old row, which must be retracted: set REPLICA IDENTITY FULL in PostgreSQL or "
    "binlog_row_image=FULL in MySQL, and capture the table into a new topic",
    "no_old_row",
)
_SECOND_SNAPSHOT = InvalidEvent(
    "it is of a second snapshot of the table, whose rows would count twice. If changes were missed, capture the table "
    "into a new topic",
    "second_snapshot",
)
# As a partition's mark: its first snapshot is over.
SNAPSHOT_OVER = ""


def mark_after(change: Event, key: bytes | None, mark: str | None) -> str:
    """A mark says how far a partition's first snapshot has got. It is None before any change.

    During that snapshot it holds the log's position, and the first row's key, which a restart would send again.
    """
    source = change.get("source")
    if change["op"] != "r" or value_at(source, "snapshot") == "incremental":
        return SNAPSHOT_OVER
    position = zlib.crc32(ascii([value_at(source, name) for name in _POSITIONS]).encode())
    if mark is None:
        return f"{position}:{key.hex() if key else ''}"
    first_position, _, first_key = mark.partition(":")
    repeats = bool(key) and (key or b"").hex() == first_key
    return mark if first_position == str(position) and not repeats else SNAPSHOT_OVER


class Changes:
    def __init__(self, fields: Sequence[str], label: str, weight: str, time: str | None) -> None:
        self._fields, self._label, self._counted = fields, label, [*fields, label, weight]
        self._taught = [*self._counted, time] if time else self._counted

    def is_labelled(self, row: Any) -> bool:
        return value_at(row, self._label) not in (None, "")

    def lessons(self, change: Event, mark: str) -> tuple[Any, Any]:
        """The row to learn, or a fault, and the row to retract. Either may be None."""
        operation, (before, after) = change["op"], _rows(change)
        if operation in ("u", "d") and not self._is_whole(before, None if operation == "d" else after):
            return _NO_OLD_ROW, None
        if operation == "r" and mark == SNAPSHOT_OVER:
            return (_SECOND_SNAPSHOT if self.is_labelled(after) else None), None
        if operation == "t":
            return InvalidEvent("the table was truncated, and its rows cannot be retracted", "no_old_row"), None
        if operation not in ("c", "r", "u", "d"):
            return _unknown(operation), None
        if operation == "u" and _same(before, after, self._taught):
            return None, None
        return (
            after if operation != "d" and self.is_labelled(after) else None,
            before if operation in ("u", "d") and self.is_labelled(before) else None,
        )

    def question(self, change: Event, *, only_unlabelled: bool) -> Any:
        """The row to answer, a fault, or None. A change to other columns asks nothing: it may be our own answer."""
        operation, (before, after) = change["op"], _rows(change)
        if operation not in ("c", "r", "u"):
            return None if operation in ("d", "t") else _unknown(operation)
        if only_unlabelled and self.is_labelled(after):
            return None
        was_asked = before is not None and not (only_unlabelled and self.is_labelled(before))
        return None if was_asked and _same(before, after, self._fields) else after

    def _is_whole(self, before: Event | None, after: Event | None) -> bool:
        """PostgreSQL by default gives at most the key. In a delete, the other columns are then null, 0 or empty."""
        if before is None:
            return False
        values = [value_at(before, path) for path in self._counted]
        if _UNAVAILABLE in values:
            return False
        if after is not None:
            return any(values) or after.keys() <= before.keys()
        return any(values) or (self.is_labelled(before) and sum(map(bool, before.values())) > 1)


def _rows(change: Event) -> tuple[Any, Any]:
    """A long value that did not change may be in the old row only."""
    before, after = (row if type(row := change.get(side)) is dict else None for side in ("before", "after"))
    if before and after and _UNAVAILABLE in after.values():
        after = {column: before.get(column) if value == _UNAVAILABLE else value for column, value in after.items()}
    return before, after


def _same(before: Any, after: Any, paths: Sequence[str]) -> bool:
    return all(value_at(before, path) == value_at(after, path) for path in paths)


def _unknown(operation: str) -> InvalidEvent:
    return InvalidEvent(f"{brief(operation)} is not one of Debezium's operations", "undecodable")
