"""The name that a prediction gives its model: `SETTINGS[+ORIGIN][@OFFSETS[~BEHIND]]`.

SETTINGS is a hash of all that decides an answer. ORIGIN is a hash of whatever sets the model apart from a replay of
the whole topic. OFFSETS are each partition's next. BEHIND is there while a refit is pending, and says how many of
those offsets the calibration has not seen.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from stream_nb.errors import InvalidSetting, brief
from stream_nb.events.settings import Serving
from stream_nb.model.settings import ModelSettings
from stream_nb.snapshots.coverage import Coverage
from stream_nb.snapshots.format import Snapshot

# With more partitions than this, OFFSETS are their sum and a hash, so that the name stays short.
MOST_PARTITIONS = 16
_NUMBERS = r"[0-9]{1,19}(?:\.[0-9]{1,19})*"
_WITH_OFFSETS = re.compile(rf"[0-9a-f]{{8}}(?:\+[0-9a-f]{{6}})?@({_NUMBERS})(?:~({_NUMBERS}))?")


class Position(NamedTuple):
    """`calibrated_at` is None if the calibration has seen every label."""

    offsets: Mapping[int, int]
    calibrated_at: Mapping[int, int] | None = None

    def __str__(self) -> str:
        offsets = [self.offsets.get(partition, 0) for partition in range(max(self.offsets, default=0) + 1)]
        columns = [offsets]
        if (seen := self.calibrated_at) is not None:
            columns.append([offset - seen.get(partition, 0) for partition, offset in enumerate(offsets)])
        if len(offsets) > MOST_PARTITIONS:
            return "~".join(f"{sum(column)}#{short_hash(column, 6)}" for column in columns)
        return "~".join(".".join(map(str, column)) for column in columns)

    @classmethod
    def in_name(cls, name: str) -> Position:
        """Raises `InvalidSetting`."""
        found = _WITH_OFFSETS.fullmatch(name)
        if not found or (found[2] and found[1].count(".") != found[2].count(".")):
            raise InvalidSetting(
                f"{brief(name)} is not the name of a model that lists its offsets, as one does that was read from a "
                f"topic of up to {MOST_PARTITIONS} partitions: use --until with the time of the answer"
            )
        offsets = dict(enumerate(map(int, found[1].split("."))))
        if not found[2]:
            return cls(offsets)
        return cls(offsets, {p: max(offsets[p] - int(behind), 0) for p, behind in enumerate(found[2].split("."))})


def short_hash(value: Any, digits: int) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:digits]


def settings_name(model: ModelSettings, serving: Serving) -> str:
    """A setting that is at its default is left out, so that one which a later release adds changes no name."""
    events = serving.events
    fields = {
        name: _given(field) | {"kind": field.kind, "path": model.paths(name)} for name, field in model.fields.items()
    }
    of_model = _given(model) | {"fields": fields, "limits": None}
    return short_hash([of_model, _given(serving.review), events.label, events.weight_path, events.time], 8)


def _given(settings: msgspec.Struct) -> dict[str, Any]:
    values = ((field, getattr(settings, field.name)) for field in msgspec.structs.fields(settings))
    return {field.name: value for field, value in values if value != field.default and value != {}}


def lineage(model: ModelSettings, serving: Serving, coverage: Coverage) -> str:
    """The part of the name that does not change as labels are read."""
    skipped = {str(p): [*spans[:-1], spans[-1][0]] for p, spans in coverage.spans.items() if spans[-1][0]}
    origin = f"+{short_hash([sorted(coverage.seeds), skipped], 6)}" if coverage.seeds or skipped else ""
    return settings_name(model, serving) + origin


def model_name(snapshot: Snapshot) -> str:
    """Of a model that is not learning."""
    model = snapshot.model
    return name_of(model.settings, snapshot.serving, snapshot.coverage or model.digest(), stale=model.stale)


def name_of(model: ModelSettings, serving: Serving, read: Coverage | str, *, stale: bool) -> str:
    """`read` is the digest, for a model that was not read from a topic."""
    if isinstance(read, str):
        return f"{settings_name(model, serving)}+{short_hash([[read], {}], 6)}"
    return f"{lineage(model, serving, read)}@{Position(read.next_offsets, read.calibrated_at if stale else None)}"
