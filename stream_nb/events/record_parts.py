"""The parts of a record beside its value, which the paths `$key`, `$headers` and `$timestamp` lead into."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import msgspec

from stream_nb.errors import InvalidEvent
from stream_nb.events.envelopes import payload_of
from stream_nb.events.formats.base import Format
from stream_nb.events.formats.json import Json
from stream_nb.events.registry.framed import Framed
from stream_nb.events.values import as_text
from stream_nb.model.limits import Limits

PARTS = ("$key", "$headers", "$timestamp")
_JSON = Json(Limits())


class Columns(Protocol):
    """Records, as the transport gives them."""

    def __getitem__(self, column: str) -> list[Any]: ...


def part_column(records: Columns, part: str, wire_format: Format) -> list[Any]:
    if part == "$key":
        return decode_keys(records["key"], wire_format)
    return list(map(decode_headers, records["headers"])) if part == "$headers" else records["timestamp"]


def parts_in(paths: Iterable[str | None]) -> list[str]:
    first_steps = {path.partition(".")[0] for path in paths if path}
    return [part for part in PARTS if part in first_steps]


def decode_keys(keys: Sequence[bytes | None], wire_format: Format) -> list[Any]:
    """Each is text, unless it is framed or is a JSON object. No key is a fault."""
    framed = wire_format.decode_keys(keys) if isinstance(wire_format, Framed) else {}
    return [framed[row] if row in framed else _plain_key(key) for row, key in enumerate(keys)]


def _plain_key(key: bytes | None) -> Any:
    if not key:
        return None
    if key[0] in b'{"':
        try:
            value = payload_of(_JSON.decode(key)) if key[0] in b"{" else msgspec.json.decode(key)
            if not isinstance(value, InvalidEvent):
                return value
        except ValueError:
            pass
    return as_text(key)


def id_from_key(key: Any) -> Any:
    """A key with one column stands for its value, and one with more for its JSON."""
    if type(key) is dict and len(key) == 1:
        (key,) = key.values()
    return msgspec.json.encode(key, order="sorted").decode() if type(key) in (dict, list) else key


def decode_headers(headers: Iterable[tuple[str, bytes | None]] | None) -> dict[str, str]:
    """Of two with one name, the last counts. One that is empty is left out, as clients differ on null ones."""
    return {name: as_text(value) for name, value in headers or () if value}
