"""Sort events into a batch that the model accepts and the ones that it does not."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.errors import InvalidEvent
from stream_nb.events.opening import Mark, Opened
from stream_nb.events.paths import Event, EventColumns, field_columns, field_paths, value_at, values_at, values_at_each
from stream_nb.events.settings import EventSettings
from stream_nb.model.classes import Targets, pack_targets
from stream_nb.model.columns.batch import Batch
from stream_nb.model.columns.times import UNREADABLE, pack_times, unreadable_time
from stream_nb.model.schema import Schema
from stream_nb.model.settings import ModelSettings

Fault = tuple[int, InvalidEvent]


class Parsed(NamedTuple):
    """`events[i]` was in input number `rows[i]`, and a change may hold two. `targets` has no rows for queries."""

    rows: Sequence[int]
    events: Sequence[Event]
    batch: Batch
    targets: Targets
    faults: list[Fault]
    marks: Sequence[Mark] = ()
    # The keys of the tenants that these records erase.
    erasures: Sequence[bytes] = ()

    def unreadable_times(self, path: str) -> list[tuple[int, str]]:
        """The input number of each label that has something other than a time at that path, and what is wrong."""
        found = np.flatnonzero(self.targets.times == UNREADABLE).tolist()
        return [(self.rows[at], unreadable_time(value_at(self.events[at], path))) for at in found]


class Parser:
    """Whether an event is valid depends on the event alone, never on what the model has learned."""

    def __init__(self, model: ModelSettings, settings: EventSettings, *, labelled: bool) -> None:
        self._schema, self._settings, self._labelled = Schema(model), settings, labelled
        self._nothing = pack_targets([], None, None)

    def parse_opened(self, opened: Opened) -> Parsed:
        """An old row that is bad was never learned. So it is not retracted, and is no fault of its change."""
        parsed, rows = self.parse(opened.events), opened.rows
        if isinstance(rows, range):
            return parsed
        if opened.retracted:
            parsed.targets.weights[np.isin(parsed.rows, list(opened.retracted))] *= -1
        faults = [(rows[at], fault) for at, fault in parsed.faults if at not in opened.retracted]
        return parsed._replace(rows=[rows[at] for at in parsed.rows], faults=faults, marks=opened.marks)

    def parse(self, inputs: Sequence[Event | InvalidEvent]) -> Parsed:
        rows: Sequence[int] = range(len(inputs))
        events: Sequence[Event] = inputs  # type: ignore[assignment]
        faults: list[Fault] = []
        if not isinstance(inputs, EventColumns) and InvalidEvent in map(type, inputs):
            faults = [(row, fault) for row, fault in enumerate(inputs) if isinstance(fault, InvalidEvent)]
            rows, events = _without(rows, events, faults)
        try:
            batch, targets = self._pack(events)
        except InvalidEvent:
            faults += self._isolate(rows, events)
            rows, events = _without(rows, events, faults)
            batch, targets = self._pack(events)
        if (blank := batch.blank()).any():
            paths = ", ".join(field_paths(self._schema.settings))
            fault = InvalidEvent(f"the event has none of the model's fields: {paths}", "no_fields")
            faults += [(rows[at], fault) for at in blank.nonzero()[0].tolist()]
            rows, events = _without(rows, events, faults)
            batch, targets = self._pack(events)
        return Parsed(rows, events, batch, targets, sorted(faults, key=lambda fault: fault[0]))

    def _pack(self, events: Sequence[Event]) -> tuple[Batch, Targets]:
        model, targets = self._schema.settings, self._nothing
        if self._labelled:
            path = self._settings.label
            if type(labels := values_at_each(events, [path], "categories")[path]) is dict:
                labels = values_at(events, path)
            weights, given = values_at(events, self._settings.weight_path), None
            if weights.count(None) < len(weights):
                given = [1 if weight is None else self._settings.check_weight(weight) for weight in weights]
            targets = pack_targets(labels, given, model.classes, self._schema.rules, model.aliases)
            if self._settings.time:  # A time that cannot be read is no fault, so it has no say in the statistics.
                targets = targets._replace(times=pack_times(values_at(events, self._settings.time)))
        tenants = values_at(events, model.tenants.path) if model.tenants else None
        return self._schema.pack(field_columns(events, model), tenants), targets

    def _isolate(self, rows: Sequence[int], events: Sequence[Event]) -> list[Fault]:
        """Find the bad events by splitting, so that a few among many cost little."""
        try:
            self._pack(events)
        except InvalidEvent as fault:
            if len(events) == 1:
                return [(rows[0], fault.with_traceback(None))]
        else:
            return []
        step = max(1, len(events) // 8)
        parts = (slice(at, at + step) for at in range(0, len(events), step))
        return [fault for part in parts for fault in self._isolate(rows[part], events[part])]


def _without(rows: Sequence[int], events: Sequence[Event], faults: list[Fault]) -> tuple[list[int], list[Event]]:
    bad = {row for row, _ in faults}
    kept = [at for at, row in enumerate(rows) if row not in bad]
    return [rows[at] for at in kept], [events[at] for at in kept]
