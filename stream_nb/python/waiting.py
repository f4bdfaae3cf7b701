"""Texts given to `learn_one`, held until there is a batch or something reads the model.

Batching changes no statistic, so only the speed shows it. An event is held only if it is sure to
be valid and to fit, so errors still come from the call that caused them.
"""

from typing import Any

from stream_nb.model.classes import pack_targets
from stream_nb.model.fields.text import TextField
from stream_nb.model.model import Model

_MOST_CHARACTERS = 2**17


class WaitingTexts:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._fields = [field for field in model.fields if isinstance(field, TextField)]
        self._applies = len(self._fields) == len(model.fields)
        self._columns: dict[str, list[str]] = {field.name: [] for field in self._fields}
        self._overhead = 2 * max((field.settings.sizes[1] for field in self._fields), default=0)
        self._labels: list[Any] = []
        self._room = 0

    def add(self, x: Any, y: Any, w: Any) -> bool:
        """Hold the event, or return False."""
        plain = type(x) is dict and type(y) in (str, int, bool) and type(w) is int and w == 1
        name = ("true" if y else "false") if type(y) is bool else str(y) if plain else None
        if not (plain and self._applies and name in self._model.classes.numbers):
            return False
        if not self._labels:
            self._room = min(
                _MOST_CHARACTERS, *(field.spare_characters() for field in self._fields)
            )
        for field in self._columns:
            if type(text := x.get(field)) is not str:
                return False
            self._room -= len(text) + self._overhead
        if self._room < 0:
            return False
        for field, column in self._columns.items():
            column.append(x[field])
        self._labels.append(y)
        return True

    def learn(self) -> None:
        if self._labels:
            columns, labels = self._columns, self._labels
            self._columns, self._labels = {field: [] for field in columns}, []
            batch = self._model.pack({field: {field: column} for field, column in columns.items()})
            self._model.learn(batch, pack_targets(labels, None, None))
