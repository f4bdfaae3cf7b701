"""Events given to `learn_one`, held until there is a batch or something reads the model.

Batching changes no statistic, so only the speed shows it. An event is held only if its fields say
that it is sure to be valid and to fit, so errors still come from the call that caused them.
"""

from typing import Any

import numpy as np

from stream_nb.events.paths import value_at
from stream_nb.model.classes import Targets, pack_targets
from stream_nb.model.columns.batch import Batch
from stream_nb.model.columns.times import UNREADABLE, microseconds
from stream_nb.model.labels import label_text
from stream_nb.model.model import Model
from stream_nb.model.rules import class_name

# A bound on memory, which also keeps every text far below the longest that a batch takes.
_MOST_ITEMS = 2**21
_LABEL_TYPES = {str, int, bool}


class WaitingEvents:
    def __init__(self, model: Model, time: str | None) -> None:
        self._model, self._time_path = model, time
        paths = [model.settings.paths(field.name) for field in model.fields]
        self._paths = [first for first, *_ in paths]
        self._can_hold = not model.tenants and all(len(of_field) == 1 for of_field in paths)
        self._rows: list[list[Any]] = []
        self._labels: list[Any] = []
        self._times: list[int] = []
        # By a label's type and value, since True equals 1.
        self._class_names: dict[tuple[type, Any], str] = {}
        self._targets_of_one: dict[tuple[type, Any], Targets] = {}
        # The last event that was scored, and its batch. It is often the next to be learned.
        self._scored: tuple[list[Any], Batch] | None = None
        # How many more items are sure to fit. That holds while the model learns nothing but what is held here.
        self._room, self._expected_changes = 0, -1

    def add(self, x: Any, y: Any, w: Any) -> bool:
        """Hold the event, or return False. The caller must then call `learn`, and learn the event itself."""
        model = self._model
        if not self._can_hold or type(x) is not dict or type(w) is not int or w != 1:
            return False
        if type(y) not in _LABEL_TYPES or self._class_names.get((type(y), y)) not in model.classes.numbers:
            return False
        if self._expected_changes != model.changes + len(self._labels):
            self._room = min(model.capacity.spare_items(len(model.classes.names)), _MOST_ITEMS)
        values, items = self._values_of(x)
        if not values or items > self._room:
            return False
        if self._time_path:
            if (time := microseconds(value_at(x, self._time_path))) == UNREADABLE:
                return False
            self._times.append(time)
        self._rows.append(values)
        self._labels.append(y)
        self._room, self._expected_changes = self._room - items, model.changes + len(self._labels)
        return True

    def _values_of(self, x: dict[Any, Any]) -> tuple[list[Any], int]:
        """A value for each field, and the most that they could add. There are none unless all can be held."""
        values, items = [], 0
        for path, field in zip(self._paths, self._model.fields):  # noqa: B905 - a keyword is slow here
            if (held := field.deferrable(value_at(x, path) if path else x)) is None:
                return [], 0
            values.append(held[0])
            items += held[1]
        return values, items

    def pack_one(self, x: Any) -> Batch | None:
        """An event to score, if it is one that could be held. Learning it next then reuses the batch."""
        if not self._can_hold or type(x) is not dict or not (values := self._values_of(x)[0]):
            return None
        self._scored = values, self._pack([values])
        return self._scored[1]

    def _pack(self, rows: list[list[Any]]) -> Batch:
        model, columns = self._model, zip(*rows)  # noqa: B905
        return model.schema.pack({field.name: {"": list(column)} for field, column in zip(model.fields, columns)})  # noqa: B905

    def _targets(self, labels: list[Any]) -> Targets:
        key, model = (type(labels[0]), labels[0]), self._model
        if len(labels) == 1 and key in self._targets_of_one:
            return self._targets_of_one[key]
        targets = pack_targets(labels, None, None, model.schema.rules, model.settings.aliases)
        return self._targets_of_one.setdefault(key, targets) if len(labels) == 1 else targets

    def note_label(self, label: Any) -> None:
        """The model has learned this label, so later events with it may be held."""
        if type(label) in _LABEL_TYPES:
            self._class_names[type(label), label] = self._model.settings.class_for(
                class_name(label_text(label), self._model.schema.rules)
            )

    def learn(self) -> None:
        if self._labels:
            rows, targets = self._rows, self._targets(self._labels)
            if self._times:
                targets = targets._replace(times=np.array(self._times, np.int64))
            self._rows, self._labels, self._times = [], [], []
            scored, self._scored = self._scored, None
            self._model.learn(scored[1] if scored and rows == [scored[0]] else self._pack(rows), targets)
