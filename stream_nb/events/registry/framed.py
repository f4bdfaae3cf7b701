"""The format of a topic whose records may be framed."""

import contextlib
from collections.abc import Sequence
from typing import Any

from stream_nb.errors import InvalidEvent
from stream_nb.events.formats.base import Format, is_framed, require_small
from stream_nb.events.paths import Event
from stream_nb.events.registry.schemas import HEADER_BYTES, Schemas, header_for
from stream_nb.model.limits import Limits


class Framed(Format):
    """Records that are not framed are in the `plain` format. So is what it writes, until it is given a schema."""

    def __init__(self, plain: Format, schemas: Schemas, limits: Limits) -> None:
        self._plain, self.schemas, self._limits = plain, schemas, limits
        self.carries_bytes = plain.carries_bytes
        self._writing: bytes | None = None

    def write_as(self, schema_id: int) -> None:
        self._writing, self.carries_bytes = header_for(schema_id), False
        self.schemas.fetch([self._writing])
        if self._writing not in self.schemas.codecs:
            raise self.schemas.fault(self._writing)

    def decode(self, raw: bytes | None) -> Event:
        (event,) = self.decode_all([raw])
        if isinstance(event, InvalidEvent):
            raise event
        return event

    def decode_all(self, raws: Sequence[Any]) -> list[Event | InvalidEvent]:
        if not (headers := self._fetch_schemas(raws)):
            return self._plain.decode_all(raws)
        with contextlib.suppress(Exception):  # Nearly always every record is good. If not, the loop below says why.
            if max(map(len, raws)) <= self._limits.event_bytes:
                codecs = self.schemas.codecs
                values = [codecs[raw[:HEADER_BYTES]].decode(raw[HEADER_BYTES:]) for raw in raws]
                if set(map(type, values)) == {dict}:
                    return values
        events: list[Event | InvalidEvent] = []
        for raw in raws:
            try:
                event = self._value(raw) if raw and raw[:HEADER_BYTES] in headers else self._plain.decode(raw)
                if type(event) is not dict:
                    raise InvalidEvent("its schema is of a single value, and an event must be a record", "undecodable")
                events.append(event)
            except InvalidEvent as fault:
                events.append(fault.with_traceback(None))
        return events

    def decode_keys(self, keys: Sequence[bytes | None]) -> dict[int, Any]:
        """By row, those that are framed. A binary key can look so by chance: if it does not decode, it is left out.

        So that few do, a key's schema must have an id under 2**24.
        """
        headers, decoded = self._fetch_schemas([key for key in keys if key and key.startswith(b"\0\0")]), {}
        for row, key in enumerate(keys if headers else ()):
            if key and key[:HEADER_BYTES] in headers:
                with contextlib.suppress(InvalidEvent):
                    decoded[row] = self._value(key)
        return decoded

    def _fetch_schemas(self, raws: Sequence[bytes | None]) -> set[bytes]:
        headers = set(filter(is_framed, {raw[:HEADER_BYTES] for raw in raws if raw and raw[0] == 0}))
        self.schemas.fetch(headers)
        return headers

    def _value(self, raw: bytes) -> Any:
        require_small(raw, self._limits)
        if (codec := self.schemas.codecs.get(raw[:HEADER_BYTES])) is None:
            raise self.schemas.fault(raw[:HEADER_BYTES])
        try:
            return codec.decode(raw[HEADER_BYTES:])
        except InvalidEvent, MemoryError:
            raise
        except RecursionError:
            raise InvalidEvent(f"nested deeper than the {codec.name} library reads", "too_large") from None
        except Exception as error:  # Each library has its own, and plain ones too.
            schema_id = int.from_bytes(raw[:HEADER_BYTES])
            cause = f"{type(error).__name__}: {str(error)[:100]}"
            raise InvalidEvent(f"not {codec.name} as schema {schema_id} has it ({cause})", "undecodable") from None

    def encode(self, value: Any) -> bytes:
        if self._writing is None:
            return self._plain.encode(value)
        try:
            return self._writing + self.schemas.codecs[self._writing].encode(value)
        except InvalidEvent, MemoryError:
            raise
        except Exception as error:
            raise InvalidEvent(f"it does not fit the topic's schema: {str(error).splitlines()[0][:200]}") from None

    def encode_checked(self, event: Any) -> bytes:
        if self._writing is None:
            return self._plain.encode_checked(event)
        self._value(raw := self.encode(event))
        return raw
