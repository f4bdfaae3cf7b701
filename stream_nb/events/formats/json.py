"""Events as JSON objects in UTF-8."""

import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from stream_nb.events.formats.schemaless import SchemalessFormat
from stream_nb.events.paths import Event
from stream_nb.model.limits import Limits

_SURROGATE_ESCAPE, _SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]"), re.compile("[\ud800-\udfff]")


class Json(SchemalessFormat):
    carries_bytes = False
    description = "a JSON object in UTF-8"
    bytes_a_level = 2

    def __init__(self, limits: Limits) -> None:
        super().__init__(msgspec.json, limits)

    def most_levels(self, raw: bytes) -> int:
        """Finding that there is no bracket is several times quicker than counting them."""
        return (raw.count(b"{") if raw.find(b"{", 1) >= 0 else 1) + (raw.count(b"[") if b"[" in raw else 0)

    def _decode_one(self, raw: bytes) -> Event:
        """msgspec keeps to the standard. Python's own parser also takes NaN, huge numbers and half an emoji."""
        try:
            return self._decode(raw)
        except msgspec.DecodeError as error:
            try:
                value = json.loads(raw.decode("utf-8-sig"))
            except ValueError:
                raise error from None
            if isinstance(value, str) and value.lstrip().startswith("{"):
                raise ValueError(
                    "it was encoded twice, and is now a string: have the producer encode it once"
                ) from None
            if not isinstance(value, dict):
                raise
        if _SURROGATE_ESCAPE.search(raw):
            value = json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))
        return value  # type: ignore[no-any-return]

    def encode_lines(self, values: Sequence[Any]) -> bytes:
        return self._encoder.encode_lines(values)  # type: ignore[no-any-return]

    def encode_all(self, values: Sequence[Any]) -> list[bytes]:
        """One buffer is quicker than many, and JSON escapes its own line breaks."""
        return self.encode_lines(values).split(b"\n")[:-1]
