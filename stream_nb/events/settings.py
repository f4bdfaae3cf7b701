"""How events are read and predictions are written. A snapshot carries these, for `predict`."""

from collections.abc import Collection, Sequence
from typing import Any, Literal

from msgspec.structs import force_setattr

from stream_nb.errors import InvalidEvent, brief
from stream_nb.model.labels import check_weight, label_text
from stream_nb.model.rules import composed
from stream_nb.settings import Settings, require, require_whole

MAX_EXPLAINED = 100


class EventSettings(Settings, frozen=True, kw_only=True):
    """The wire format, and dotted paths into an event.

    Unless `weight` is given, the key "weight" can only retract: it may as well be a parcel's.
    `time` turns on the recent memory.
    """

    format: Literal["json", "msgpack"] = "json"
    envelope: Literal["connect", "debezium"] | None = None
    id: str = "id"
    label: str = "label"
    weight: str | None = None
    explain: str = "explain"
    time: str | None = None

    def __post_init__(self) -> None:
        paths = [self.id, self.label, self.weight_path, self.explain]
        require(all(paths) and len(set(paths)) == 4, "id, label, weight and explain", "different paths", paths)
        require(self.time not in ("", self.label, self.weight_path), "time", "a path of its own", self.time)

    @property
    def weight_path(self) -> str:
        return "weight" if self.weight is None else self.weight

    def check_weight(self, weight: object) -> int:
        """Raises `InvalidEvent`."""
        if self.weight is None and (type(weight) not in (int, float) or weight not in (1, -1)):
            raise InvalidEvent(
                f"weight is {brief(weight)}, not 1 or -1. If it counts copies of the event, "
                'set events.weight = "weight". If it is something else, set events.weight to a path that no event has',
                "invalid_weight",
            )
        return check_weight(weight)


class Output(Settings, frozen=True, kw_only=True):
    """With no `format`, predictions are in that of the events."""

    format: Literal["avro"] | None = None
    top: int | Literal["all"] = 5
    explain: int = 0
    carry: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(self.top == "all" or self.top > 0, "top", 'above 0, or "all"', self.top)
        require_whole("explain", self.explain, 0, MAX_EXPLAINED)


class Review(Settings, frozen=True, kw_only=True):
    """When an answer is marked for review rather than accepted.

    That is with fewer than `min_labels` learned, with less than `min_known` of the input known,
    or with a probability under the threshold. Give one `threshold`, one for each class (with "*"
    for the rest), or a `target_error` among accepted answers to derive it from.
    """

    min_labels: int = 50
    min_known: float = 0.5
    threshold: float | dict[Any, float] | None = None
    target_error: float | None = None

    def __post_init__(self) -> None:
        require_whole("min_labels", self.min_labels, 0, 2**62)
        require(0 <= self.min_known <= 1, "min_known", "from 0 to 1", self.min_known)
        given = self.threshold if isinstance(self.threshold, dict) else {"*": self.threshold or 0}
        for threshold in given.values():
            require(0 <= threshold <= 1, "threshold", "from 0 to 1", threshold)
        if isinstance(self.threshold, dict):
            named = {composed(label_text(label)): threshold for label, threshold in self.threshold.items()}
            require(len(named) == len(self.threshold), "threshold", "given once for each class", self.threshold)
            force_setattr(self, "threshold", named)
        if self.target_error is not None:
            require(0 < self.target_error < 1, "target_error", "between 0 and 1", self.target_error)
            require(self.threshold is None, "threshold", "left out with a target_error", self.threshold)

    def thresholds_outside(self, classes: Collection[str]) -> dict[str, float]:
        """The thresholds that are given for none of these classes."""
        if not isinstance(self.threshold, dict):
            return {}
        known = {"*", *map(composed, classes)}
        return {name: threshold for name, threshold in self.threshold.items() if name not in known}

    def thresholds_for(self, classes: Sequence[str], default: float) -> list[float]:
        """A name that is no class may be a misspelt one, so its threshold holds for every class that has none."""
        given = self.threshold if isinstance(self.threshold, dict) else {}
        rest = max([given.get("*", default), *self.thresholds_outside(classes).values()])
        return [given.get(composed(name), rest) for name in classes]


class Serving(Settings, frozen=True, kw_only=True):
    events: EventSettings = EventSettings()
    output: Output = Output()
    review: Review = Review()
