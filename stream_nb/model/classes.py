"""The labels and weights of a batch, and the classes that a model has met."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.errors import InvalidEvent, brief
from stream_nb.model.columns.factors import factorise
from stream_nb.model.columns.texts import as_list
from stream_nb.model.columns.times import NO_TIMES
from stream_nb.model.kernels import Ints, kernel, with_room
from stream_nb.model.labels import Label, check_weight, label_text, unwrap
from stream_nb.model.rules import NEWEST_RULES, class_name

# When one class has been given as several types, it is shown as the first of these.
_TYPES: dict[str, Any] = {"str": str, "int": int, "float": float, "bool": lambda name: name == "true"}
_RANKS = {name: rank for rank, name in enumerate(_TYPES)}


class Targets(NamedTuple):
    """Row `r` is of the class `names[codes[r]]`, given as a `types[codes[r]]`. There may be no `times`."""

    names: list[str]
    types: list[str]
    codes: Ints
    weights: Ints
    times: Ints = NO_TIMES

    def part(self, start: int, stop: int) -> Targets:
        """Some rows, with only the classes that they have."""
        if stop - start == len(self.codes):
            return self
        return self.take(slice(start, stop))

    def take(self, rows: slice | Ints) -> Targets:
        codes, times = self.codes[rows], self.times[rows] if len(self.times) else self.times
        present = np.bincount(codes) > 0
        used = np.flatnonzero(present).tolist()
        names, types = ([column[code] for code in used] for column in (self.names, self.types))
        return Targets(names, types, (np.cumsum(present) - 1)[codes], self.weights[rows], times)

    def columns(self, names: Sequence[str]) -> Ints:
        """Each row's class as a position in `names`, or -1."""
        places = {name: place for place, name in enumerate(names)}
        return np.array([places.get(name, -1) for name in self.names], np.int64)[self.codes]


def pack_targets(
    labels: Any, weights: Any, allowed: Sequence[str] | None, rules: int = NEWEST_RULES, aliases: Mapping[str, str] = {}
) -> Targets:
    """Check labels and weights (None for all 1). Raises `InvalidEvent`."""
    distinct, codes = factorise(labels)
    names = [class_name(label_text(label), rules) for label in distinct]
    types = [
        "str" if name in aliases else _type_name(unwrap(label)) for name, label in zip(names, distinct, strict=True)
    ]
    names = [aliases.get(name, name) for name in names]
    require_allowed(names, allowed)
    packed = np.ones(len(codes), np.int64) if weights is None else _pack_weights(as_list(weights))
    return Targets(names, types, codes, packed)


def require_allowed(names: Iterable[str], allowed: Sequence[str] | None) -> None:
    if allowed is not None and (strangers := set(names).difference(allowed)):
        message = f"the label {brief(min(strangers))} is not one of the model's classes"
        raise InvalidEvent(message, "unknown_class")


def _pack_weights(weights: Sequence[Any]) -> Ints:
    return np.array([1 if weight is None else check_weight(weight) for weight in weights], np.int64)


def _type_name(label: object) -> str:
    for kind in (str, bool, int):
        if isinstance(label, kind):
            return kind.__name__
    return "float"


class Classes:
    """Numbers classes in order of arrival, and counts their events."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.names: list[str] = []
        self.types: list[str] = []
        self.counts = np.zeros(2, np.int64)
        self.version = 0

    def admit(self, name: str, type_name: str) -> int:
        number = self.numbers.setdefault(name, len(self.names))
        if number == len(self.names):
            self.names.append(name)
            self.types.append(type_name)
            self.counts = with_room(self.counts, len(self.names))
        elif _RANKS[type_name] < _RANKS[self.types[number]]:
            self.types[number] = type_name
        else:
            return number
        self.version += 1
        return number

    def admit_all(self, targets: Targets) -> Ints:
        """The class number of each row."""
        return np.array(list(map(self.admit, targets.names, targets.types)), np.int64)[targets.codes]

    def count(self, classes: Ints, weights: Ints) -> bool:
        """Add each row's weight to its class. Returns whether any weight is not above 0."""
        return _count(self.counts, classes, weights)

    def label(self, number: int) -> Label:
        """The class's label, with the type that it was given as."""
        return _TYPES[self.types[number]](self.names[number])  # type: ignore[no-any-return]


@kernel
def _count(counts: Ints, classes: Ints, weights: Ints) -> bool:
    cancels = False
    for row in range(len(classes)):
        counts[classes[row]] += weights[row]
        cancels |= weights[row] <= 0
    return cancels
