"""The hash that stands for a model's statistics."""

import hashlib
from typing import Any

import msgpack


def digest_of(statistics: dict[str, Any]) -> str:
    """`statistics` must be the non-zero ones, in canonical order."""
    return hashlib.sha256(msgpack.packb(statistics)).hexdigest()
