"""Events as MessagePack maps."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from stream_nb.events.formats.schemaless import SchemalessFormat
from stream_nb.model.limits import Limits


class MessagePack(SchemalessFormat):
    carries_bytes = True
    description = "a MessagePack map"
    bytes_a_level = 1

    def __init__(self, limits: Limits) -> None:
        super().__init__(msgspec.msgpack, limits)

    def most_levels(self, raw: bytes) -> int:
        return len(raw)

    def encode_all(self, values: Sequence[Any]) -> list[bytes]:
        try:
            return list(map(self._encoder.encode, values))
        except OverflowError:
            return list(map(self.encode, values))

    def encode(self, value: Any) -> bytes:
        """A key or a framed value in JSON may bring a whole number that MessagePack cannot hold. It goes as text."""
        try:
            return super().encode(value)
        except OverflowError:
            return super().encode(json.loads(msgspec.json.encode(value), parse_int=_int_or_text))


def _int_or_text(digits: str) -> int | str:
    return int(digits) if -(2**63) <= int(digits) < 2**64 else digits
