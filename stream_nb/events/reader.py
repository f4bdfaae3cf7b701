"""Read a topic's records as events: by their format, out of their envelopes, and with their keys and headers."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from stream_nb.events.erasures import with_erasures
from stream_nb.events.formats import format_for
from stream_nb.events.formats.base import Format
from stream_nb.events.formats.json import Json
from stream_nb.events.formats.json_columns import ColumnDecoder
from stream_nb.events.opening import Opened, Opener, Role
from stream_nb.events.parser import Parsed, Parser
from stream_nb.events.paths import Event, counted_paths, values_at
from stream_nb.events.record_parts import Columns, decode_keys, id_from_key, part_column, parts_in
from stream_nb.events.registry.client import RegistrySettings
from stream_nb.events.registry.framed import Framed
from stream_nb.events.registry.schemas import Schemas
from stream_nb.events.settings import Serving
from stream_nb.model.columns.times import NO_TIME
from stream_nb.model.fields.base import over_arrays
from stream_nb.model.limits import Limits
from stream_nb.model.settings import ModelSettings

_NO_MARKS: Mapping[int, str] = MappingProxyType({})
# A label dated this long after its own record has no time. Such labels would otherwise gather in the memory for good.
_MOST_MILLISECONDS_AHEAD = 7 * 86_400_000


def topic_format(name: str, limits: Limits, registry: RegistrySettings | None, *, strict: bool) -> Format:
    """`strict` is as for `Schemas`."""
    plain = format_for(name, limits)
    return plain if registry is None else Framed(plain, Schemas(registry, limits, strict=strict), limits)


class RecordReader:
    """For one thread. Its methods raise `Unavailable` while the registry cannot say how to read a record."""

    def __init__(
        self,
        model: ModelSettings,
        serving: Serving,
        registry: RegistrySettings | None,
        role: Role,
        other_paths: Iterable[str | None] = (),
        *,
        only_columns: bool = False,
    ) -> None:
        """`only_columns` says that the caller reads queries by their paths, and not one by one."""
        events = serving.events
        self.format = topic_format(events.format, model.limits, registry, strict=role == "labels")
        self._opener = Opener(model, events, role) if events.envelope else None
        self._can_erase = role == "labels" and model.tenants is not None
        self._parser = Parser(model, events, labelled=role == "labels")
        paths = [
            events.time,
            *([events.label, events.weight_path] if role == "labels" else [events.id, events.explain]),
        ]
        paths += [] if role == "labels" else serving.output.carry
        self.parts = parts_in(other_paths if role == "feedback" else [*paths, *other_paths, *counted_paths(model)])
        self._columns: ColumnDecoder | None = None
        if only_columns and isinstance(self.format, Json) and not (self._opener or self.parts or serving.output.carry):
            wanted = [events.id, events.explain, *filter(None, [events.time]), *counted_paths(model)]
            if not any(map(over_arrays, wanted)):
                self._columns = ColumnDecoder(wanted, model.limits)

    def parse(self, records: Columns, marks: Mapping[int, str] = _NO_MARKS) -> Parsed:
        parsed = self._parser.parse_opened(self.open(records, marks))
        if len(times := parsed.targets.times):
            written = np.array(records["timestamp"], np.int64)[list(parsed.rows)]
            times[(written > 0) & (times // 1000 - _MOST_MILLISECONDS_AHEAD > written)] = NO_TIME
        return with_erasures(parsed, records) if self._can_erase else parsed

    def open(self, records: Columns, marks: Mapping[int, str] = _NO_MARKS) -> Opened:
        values = (self._columns or self.format).decode_all(records["value"])
        if self._opener is None:
            opened = Opened(range(len(values)), values)
        else:
            values = [value if raw else None for value, raw in zip(values, records["value"], strict=True)]
            opened = self._opener.open(values, records["partition"], records["key"], marks)
        for part in self.parts:
            column = part_column(records, part, self.format)
            for row, event in zip(opened.rows, opened.events, strict=True):
                if type(event) is dict:
                    event.setdefault(part, column[row])  # A label made from feedback has its query's in its value.
        return opened

    def ids(self, records: Columns, rows: Sequence[int], events: Sequence[Event], path: str) -> list[Any]:
        """An event with no id takes its record's key."""
        ids = values_at(events, path)
        if path == "$key":
            return list(map(id_from_key, ids))
        if all(ids) or not any(keys := records["key"]):
            return ids
        lacking = [at for at, given in enumerate(ids) if given is None or given == ""]
        for at, key in zip(lacking, decode_keys([keys[rows[at]] for at in lacking], self.format), strict=True):
            ids[at] = ids[at] if key is None else id_from_key(key)
        return ids
