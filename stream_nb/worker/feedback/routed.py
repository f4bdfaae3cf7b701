"""Queries and feedback as the routing stage writes them to the topic by id.

They are stored as arrays. A field may be added at the end, with a default, and none may move.
"""

import zlib

import msgspec

from stream_nb.model.columns.tenants import KEY_BYTES, tenant_key
from stream_nb.worker.runtime.dead_letters import Original
from stream_nb.worker.settings import Feedback

Revision = int | float | str | None
# Stands for the partition of a query that came over HTTP.
HTTP_PARTITION = -1


class Stamp(msgspec.Struct, array_like=True, gc=False):
    """Where a record stood in its topic. `corrected` stands in for a timestamp that lay in the future."""

    partition: int
    timestamp: int
    revision: Revision = None
    offset: int = -1
    corrected: int | None = None

    @property
    def time(self) -> int:
        return self.timestamp if self.corrected is None else self.corrected


class Query(msgspec.Struct, array_like=True, tag=0, gc=False):
    """`content` is the query's id and the model's fields, in the wire format. `owner` is the join's group."""

    stamp: Stamp
    at: float
    content: bytes
    owner: str | None = None


class Verdict(msgspec.Struct, array_like=True, tag=1, gc=False):
    """Feedback. A label of None retracts. `query` is the partition and offset of the query that it names.

    `kept` is copied to its label: a map of paths to texts, in MessagePack.

    It has its `original` until it has been joined.
    """

    stamp: Stamp
    at: float
    label: str | None
    original: Original | None
    owner: str | None = None
    weight: int = 1
    query: tuple[int, int] | None = None
    source: str | None = None
    kept: bytes | None = None


class Undo(msgspec.Struct, array_like=True, tag=2, gc=False):
    """Take back the verdicts with these stamps, as if they had never been sent."""

    stamps: list[Stamp]
    owner: str | None = None


decode_routed = msgspec.msgpack.Decoder(Query | Verdict | Undo).decode
# No id starts with this byte, since no UTF-8 has it.
_OF_A_TENANT = b"\xff"


def key_for(name: str, tenant: str | None) -> bytes:
    """Two tenants may have the same id."""
    return (prefix_for(tenant_key(tenant)) if tenant else b"") + name.encode()


def prefix_for(tenant: bytes) -> bytes:
    """What the keys of a tenant's ids start with, given its own key."""
    return _OF_A_TENANT + tenant


def split_key(key: bytes) -> tuple[bytes | None, bytes]:
    """The tenant's key, and the id."""
    return (key[1 : 1 + KEY_BYTES], key[1 + KEY_BYTES :]) if key[:1] == _OF_A_TENANT else (None, key)


def home_of(key: bytes, settings: Feedback) -> int:
    """An id's partition. The number is a setting, not the topic's: an id must stay with its entry."""
    return zlib.crc32(key) % settings.partitions
