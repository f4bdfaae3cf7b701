"""Decode only some paths of JSON records. The rest of each is passed over, unless something asks for the event."""

import functools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse
from typing import Any

import msgspec
import numpy as np

from stream_nb.events.formats.json import Json
from stream_nb.events.paths import EventColumns, values_at
from stream_nb.model.fields.base import Input
from stream_nb.model.limits import Limits

# With fewer, whole events are quicker.
_FEWEST_RECORDS = 16


class ColumnDecoder:
    def __init__(self, paths: Iterable[str], limits: Limits) -> None:
        self._limits, self._whole = limits, Json(limits)
        # A key may have dots in it, so any first steps of a path may be one.
        keys = sorted({path.rsplit(".", cut)[0] for path in paths for cut in range(path.count(".") + 1)})
        # msgspec cannot name a field for a key that JSON would escape.
        self._names = {key: f"key{at}" for at, key in enumerate(keys) if msgspec.json.encode(key)[1:-1] == key.encode()}
        fields: list[Any] = [(name, Any, None) for name in self._names.values()]
        rename = {name: key for key, name in self._names.items()}
        # Until a record has another key, nothing is passed over, and so nothing needs checking apart.
        self._decode_whole, self._decode_part = (
            msgspec.json.Decoder(
                msgspec.defstruct("Wanted", fields, rename=rename, gc=False, forbid_unknown_fields=only)
            ).decode
            for only in (True, False)
        )
        self._has_other_keys = False

    def decode_all(self, raws: Sequence[Any]) -> Sequence[Any]:
        """As `Json.decode_all`. What is passed over is still held to the limits, and must be UTF-8."""
        try:
            if len(raws) >= _FEWEST_RECORDS and self._are_within_limits(raws):
                return _Decoded(self._decode(raws), self._names, lambda: self._whole.decode_all(raws))
        except ValueError, TypeError, RecursionError:
            pass
        return self._whole.decode_all(raws)

    def _decode(self, raws: Sequence[bytes]) -> list[Any]:
        if not self._has_other_keys:
            try:
                return list(map(self._decode_whole, raws))
            except msgspec.ValidationError:
                self._has_other_keys = True
        deque(map(bytes.decode, filterfalse(bytes.isascii, raws)), maxlen=0)
        return list(map(self._decode_part, raws))

    def _are_within_limits(self, raws: Sequence[bytes]) -> bool:
        """Raises `InvalidEvent` for one that is too deep, or `TypeError` for a tombstone."""
        lengths = np.fromiter(map(len, raws), np.int64, len(raws))
        if lengths.max() > self._limits.event_bytes:
            return False
        surely_shallow = Json.bytes_a_level * self._limits.event_depth
        for raw in map(raws.__getitem__, np.flatnonzero(lengths > surely_shallow).tolist()):
            if self._whole.most_levels(raw) > self._limits.event_depth:
                self._whole.decode(raw)
        return True


class _Decoded(EventColumns):
    def __init__(self, records: list[Any], names: dict[str, str], decode_whole: Callable[[], list[Any]]) -> None:
        self._records, self._names, self._decode_whole = records, names, decode_whole

    def __len__(self) -> int:
        return len(self._records)

    @functools.cached_property
    def events(self) -> list[Any]:
        return self._decode_whole()

    def _at_key(self, key: str) -> list[Any]:
        return list(map(operator.attrgetter(self._names[key]), self._records))

    def column(self, path: str, takes: Input | None) -> Any:
        step, _, rest = path.partition(".")
        if path not in self._names:
            return None
        if not rest:
            return self._at_key(path)
        dotted_keys = (key for key in self._names if key.startswith(f"{step}."))
        if any(self._at_key(key).count(None) < len(self) for key in dotted_keys):
            return None
        inner = self._at_key(step)
        return values_at(inner, rest) if set(map(type, inner)) == {dict} else None
