"""Whose each event is."""

import hashlib
from typing import Any

from stream_nb.errors import InvalidEvent, brief
from stream_nb.model.columns.texts import as_list
from stream_nb.model.labels import scalar_text

MAX_TENANT_LENGTH = 256
KEY_BYTES = 16


def pack_tenants(column: Any) -> list[str | None]:
    """Raises `InvalidEvent`, since an event whose tenant cannot be read must not pass for nobody's."""
    values: Any = as_list(column)
    is_plain = set(map(type, values)) == {str} and all(values) and "".join(values).isascii()
    if is_plain and max(map(len, values)) <= MAX_TENANT_LENGTH:
        return list(values)
    return list(map(tenant_name, values))


def tenant_name(value: object) -> str | None:
    if value is None or (isinstance(value, float) and value != value):
        return None
    name = scalar_text(value)
    if name is None or len(name) > MAX_TENANT_LENGTH or name != name.encode(errors="replace").decode():
        message = f"a tenant must be a number or up to {MAX_TENANT_LENGTH} characters of text, got {brief(value)}"
        raise InvalidEvent(message, "invalid_tenant")
    return name or None


def tenant_key(name: str) -> bytes:
    """What stands for a tenant where its name should not. Snapshots and the feedback topics depend on it."""
    return hashlib.blake2b(name.encode(), digest_size=KEY_BYTES).digest()
