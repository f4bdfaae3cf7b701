"""Labels that can be read several times, in the same order, and an event as a person would read it."""

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.events.parser import Parsed
from stream_nb.events.paths import Event, value_at
from stream_nb.events.settings import Serving
from stream_nb.model.columns.tenants import tenant_key
from stream_nb.model.kernels import Ints
from stream_nb.model.labels import scalar_text
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings

_LONGEST_TEXT, _MOST_ITEMS = 400, 40


class Labels(NamedTuple):
    """A position says where in its source each event is. `ids` gives theirs."""

    positions: Ints
    parsed: Parsed
    ids: Callable[[], Sequence[Any]]

    def not_erased(self, rows: list[int], model: Model) -> list[int]:
        """Those of the rows whose tenants the model has not erased. No other may be shown."""
        tenants, erased = self.parsed.batch.tenants, model.tenants.store.erased if model.tenants else ()
        if not tenants or not erased:
            return rows
        return [row for row in rows if not (tenant := tenants[row]) or tenant_key(tenant) not in erased]


class LabelSource(abc.ABC):
    name: str

    @abc.abstractmethod
    def read(
        self, model: Model, serving: Serving, *, first_time: bool = False, learning: bool = True
    ) -> Iterator[Labels]:
        """Bad labels are reported the `first_time`. A model that is `learning` then decides its undecided settings."""

    @abc.abstractmethod
    def place(self, position: int) -> str:
        """Such as "line 7"."""

    def finish(self) -> None:  # noqa: B027
        """After a first reading. Raises if what was read cannot be relied on."""

    def describe(self, labels: Labels, rows: Sequence[int], settings: ModelSettings) -> Iterator[dict[str, Any]]:
        """Each of these events' id, place, label and text."""
        ids, (targets, tenants) = labels.ids() if rows else [], (labels.parsed.targets, labels.parsed.batch.tenants)
        for row in rows:
            yield {
                "id": scalar_text(ids[row]),
                "place": self.place(int(labels.positions[row])),
                "label": targets.names[targets.codes[row]],
                "text": _text_of(labels.parsed.events[row], settings),
            } | ({"tenant": tenants[row]} if tenants else {})

    def described_at(self, positions: Ints, model: Model, serving: Serving) -> dict[int, dict[str, Any]]:
        found: dict[int, dict[str, Any]] = {}
        for labels in self.read(model, serving) if len(positions) else ():
            wanted = np.isin(labels.positions, positions) & (labels.parsed.targets.weights > 0)
            rows = labels.not_erased(np.flatnonzero(wanted).tolist(), model)
            found |= zip(labels.positions[rows].tolist(), self.describe(labels, rows, model.settings), strict=True)
        return found


def _text_of(event: Event, settings: ModelSettings) -> str:
    """Its texts, and then its other values with their names."""
    texts, values = dict[str, str](), dict[str, str]()
    for name, field in settings.fields.items():
        for path in settings.paths(name):
            if (value := value_at(event, path)) is None:
                continue
            if field.takes == "text":
                texts.setdefault(path, _readable(value, html=bool(getattr(field, "markup", None))))
            elif isinstance(value, dict):
                values |= {f"{path}.{key}": f"{key}: {_plain(item)}" for key, item in value.items() if item is not None}
            else:
                values[path] = f"{path.rpartition('.')[2]}: {_plain(value)}"
    text = " | ".join(filter(None, [*texts.values(), ", ".join(values.values())]))
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}..."


def _readable(value: Any, *, html: bool) -> str:
    if html:
        from stream_nb.model.text.markup import visible_text  # noqa: PLC0415 - only such a field needs lxml

        value = visible_text(value)
    return " ".join(_plain(value)[: 10 * _LONGEST_TEXT].split())


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_plain, value[:_MOST_ITEMS]))
    return value.decode(errors="replace") if isinstance(value, bytes) else scalar_text(value) or ""
