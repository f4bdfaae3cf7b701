"""The record on the labels topic that erases a tenant.

It names the tenant by its key, and in a header, where no event's own content can reach.
"""

import contextlib

from stream_nb.events.parser import Parsed
from stream_nb.events.record_parts import Columns

HEADER = "stream_nb.erase"
# No format can decode it, so it is found among the faults, and costs other records nothing.
VALUE = b"stream_nb erase"


def erasure_headers(key: bytes) -> list[tuple[str, bytes | None]]:
    return [(HEADER, key.hex().encode())]


def erasures_in(records: Columns) -> dict[int, bytes]:
    """The tenants' keys, by row."""
    found = {}
    for row in (row for row, value in enumerate(records["value"]) if value == VALUE):
        with contextlib.suppress(KeyError, ValueError):
            found[row] = bytes.fromhex((dict(records["headers"][row] or ())[HEADER] or b"?").decode())
    return found


def with_erasures(parsed: Parsed, records: Columns) -> Parsed:
    if not parsed.faults or not (found := erasures_in(records)):
        return parsed
    return parsed._replace(
        faults=[fault for fault in parsed.faults if fault[0] not in found], erasures=list(found.values())
    )
