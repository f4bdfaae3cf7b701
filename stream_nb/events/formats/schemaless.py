"""What JSON and MessagePack share: msgspec reads them, within the limits on an event's size and depth."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import msgspec

from stream_nb.errors import InvalidEvent
from stream_nb.events.formats.base import Format, is_deeper, is_framed, require_small, too_deep
from stream_nb.events.paths import Event
from stream_nb.model.limits import Limits

_MALFORMED = (msgspec.DecodeError, UnicodeError, RecursionError, OverflowError, TypeError, ValueError)


class SchemalessFormat(Format):
    # What a good record is, for messages.
    description: ClassVar[str]
    # The fewest bytes that one level of nesting takes.
    bytes_a_level: ClassVar[int]

    def __init__(self, module: Any, limits: Limits) -> None:
        self._limits = limits
        self._decode: Callable[[Any], Event] = module.Decoder(dict).decode
        self._encoder = module.Encoder(enc_hook=str)  # A Parquet file may hold types of its own.

    @abc.abstractmethod
    def most_levels(self, raw: bytes) -> int:
        """A quick upper bound on how deep a record is nested."""

    def encode(self, value: Any) -> bytes:
        return self._encoder.encode(value)  # type: ignore[no-any-return]

    def encode_checked(self, event: Any) -> bytes:
        try:
            raw: bytes = self._encoder.encode(event)
        except _MALFORMED as error:
            raise InvalidEvent(f"it cannot be written in events.format: {error}") from None
        if len(raw) > self._limits.event_bytes or self.most_levels(raw) > self._limits.event_depth:
            self.decode(raw)
        return raw

    def decode(self, raw: bytes | None) -> Event:
        if not raw:
            raise InvalidEvent("the record has no value (a tombstone)", "undecodable")
        require_small(raw, self._limits)
        if is_framed(raw):
            raise InvalidEvent(
                "it is in a schema registry's framing (Avro, Protobuf or JSON Schema): set registry.url", "no_registry"
            )
        try:
            event = self._decode_one(raw)
        except RecursionError:
            raise too_deep(self._limits) from None
        except _MALFORMED as error:
            raise InvalidEvent(f"not {self.description}: {error}", "undecodable") from None
        if self._is_too_deep(raw, event):
            raise too_deep(self._limits)
        return event

    def _decode_one(self, raw: bytes) -> Event:
        return self._decode(raw)

    def decode_all(self, raws: Sequence[Any]) -> list[Event | InvalidEvent]:
        """Nearly always every record is good, and they are then decoded in one go."""
        try:
            longest = max(map(len, raws), default=0)
            if longest > self._limits.event_bytes:
                return super().decode_all(raws)
            events: list[Any] = list(map(self._decode, raws))
        except _MALFORMED:
            return super().decode_all(raws)
        surely_shallow = self.bytes_a_level * self._limits.event_depth
        if longest > surely_shallow:
            for raw, event in zip(raws, events, strict=True):
                if len(raw) > surely_shallow and self._is_too_deep(raw, event):
                    return super().decode_all(raws)
        return events

    def _is_too_deep(self, raw: bytes, event: Event) -> bool:
        return self.most_levels(raw) > self._limits.event_depth and is_deeper(event, self._limits.event_depth)
