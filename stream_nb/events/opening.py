"""Turn decoded records into the events that they hold: none, one, or a label and a retraction."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from stream_nb.errors import InvalidEvent
from stream_nb.events.changes import Changes, mark_after
from stream_nb.events.envelopes import is_change, payload_of
from stream_nb.events.paths import Event, counted_paths
from stream_nb.events.settings import EventSettings
from stream_nb.model.settings import ModelSettings

# A topic that has both labels and queries asks about its "unlabelled" rows.
Role = Literal["labels", "queries", "unlabelled", "feedback"]
# A row, its partition, and that partition's mark from there on: see `mark_after`.
Mark = tuple[int, int, str]


class Opened(NamedTuple):
    """`events[i]` came in record number `rows[i]`. Those at the positions in `retracted` are to be taken back."""

    rows: Sequence[int]
    events: Sequence[Event | InvalidEvent]
    retracted: frozenset[int] = frozenset()
    marks: Sequence[Mark] = ()


class Opener:
    def __init__(self, model: ModelSettings, settings: EventSettings, role: Role) -> None:
        self._envelope, self._role = settings.envelope, role
        self._changes = Changes(counted_paths(model), settings.label, settings.weight_path, settings.time)

    def open(
        self, values: Sequence[Any], partitions: Sequence[int], keys: Sequence[bytes | None], marks: Mapping[int, str]
    ) -> Opened:
        """A value of None is a tombstone. `marks` are as they were before these records."""
        rows, events, retracted, moved = list[int](), list[Any](), set[int](), list[Mark]()
        marks = dict(marks)
        for row, value in enumerate(map(payload_of, values)):
            if self._envelope != "debezium" or not is_change(value):
                event, old = self._plain(value), None
            elif self._role == "labels":
                partition = partitions[row]
                if (mark := mark_after(value, keys[row], marks.get(partition))) != marks.get(partition):
                    marks[partition] = mark
                    moved.append((row, partition, mark))
                event, old = self._changes.lessons(value, mark)
            elif self._role == "feedback":
                event, old = self._plain(value.get("after")), None
            else:
                event, old = self._changes.question(value, only_unlabelled=self._role == "unlabelled"), None
            if event is not None:
                rows.append(row)
                events.append(event)
            if old is not None:
                retracted.add(len(events))
                rows.append(row)
                events.append(old)
        return Opened(rows, events, frozenset(retracted), moved)

    def _plain(self, value: Any) -> Event | InvalidEvent | None:
        if value is None or isinstance(value, InvalidEvent):
            return value
        if type(value) is not dict:
            return InvalidEvent("the payload in its envelope is not an object", "undecodable")
        if self._role in ("labels", "unlabelled") and self._changes.is_labelled(value) != (self._role == "labels"):
            return None
        return value
