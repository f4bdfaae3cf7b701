"""A snapshot as bytes: a msgpack map of the format's name, its version, a SHA-256 and a payload.

The payload is msgpack too, compressed with Zstandard. Nothing in it is code.
"""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import msgpack
import msgspec
import zstandard

from stream_nb.errors import CorruptSnapshot, SnapshotError
from stream_nb.events.settings import Serving
from stream_nb.model.digest import digest_of
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings, stored_settings
from stream_nb.snapshots.coverage import Coverage

# Format 2 only adds keys to format 1, and each has a default that means what format 1 did.
VERSION = 2
# Every version is a small map that starts with this entry, and has a `version`.
_MARK: bytes = msgpack.packb("format") + msgpack.packb("stream_nb")
HEAD_BYTES = 1 + len(_MARK)


class Unfinished(msgspec.Struct):
    """What an interrupted replay was asked for, and where it has to stop in each partition."""

    request: str
    ends: dict[int, int]
    # False if it is sure that nothing read so far was a retraction.
    retractions: bool = True


@dataclasses.dataclass
class Snapshot:
    """`coverage` is None for a model that was not read from a topic.

    `set_aside` is the state of a model of the retractions whose labels lie before `coverage`.
    """

    model: Model
    serving: Serving = dataclasses.field(default_factory=Serving)
    coverage: Coverage | None = None
    unfinished: Unfinished | None = None
    set_aside: dict[str, Any] | None = None

    def merge(self, state: dict[str, Any], coverage: Coverage | None, set_aside: dict[str, Any] | None) -> None:
        """Add another snapshot's parts. Two parts of one topic give the sum of all their records."""
        merged = self.coverage.merged(coverage) if self.coverage and coverage else self.coverage or coverage
        if merged and not (self.coverage and coverage):
            seed = self.model.digest() if coverage else digest_of(state["statistics"])
            merged = msgspec.structs.replace(merged, seeds=[*merged.seeds, seed])
        retractions = list(filter(None, (self.set_aside, set_aside))) if self.coverage and coverage else []
        if retractions:  # On a copy, since a later step may not fit.
            trial = Model.from_state(state, self.model.settings)
            for part in retractions:
                trial.merge(part)
            state = trial.state()
        self.model.merge(state)
        self.coverage, self.set_aside = merged, None if retractions else self.set_aside or set_aside


@dataclasses.dataclass
class Stored:
    """A snapshot that has been read and checked, before its model is built."""

    state: dict[str, Any]
    settings: ModelSettings
    serving: Serving
    coverage: Coverage | None
    unfinished: Unfinished | None
    set_aside: dict[str, Any] | None

    def open(self, settings: ModelSettings | None = None) -> Snapshot:
        """Raises `InvalidSetting` if the given settings count events differently."""
        model = Model.from_state(self.state, settings)
        return Snapshot(model, self.serving, self.coverage, self.unfinished, self.set_aside)


def encode(snapshot: Snapshot) -> bytes:
    content = {
        "model": snapshot.model.state(),
        "serving": msgspec.to_builtins(snapshot.serving),
        "coverage": msgspec.to_builtins(snapshot.coverage),
        "unfinished": msgspec.to_builtins(snapshot.unfinished),
        "set_aside": snapshot.set_aside,
    }
    compressor, compressed = zstandard.ZstdCompressor(level=1).compressobj(), list[bytes]()
    _pack_in_pieces(content, lambda piece: compressed.append(compressor.compress(piece)))
    payload = b"".join([*compressed, compressor.flush()])
    pieces: list[bytes] = []
    envelope = {
        "format": "stream_nb",
        "version": VERSION,
        "sha256": hashlib.sha256(payload).digest(),
        "payload": payload,
    }
    _pack_in_pieces(envelope, pieces.append)
    return b"".join(pieces)


def _pack_in_pieces(value: Any, write: Callable[[Any], object]) -> None:
    """Hand large byte strings over whole. Copying them here would hold the GIL, and stall answers."""
    packer = msgpack.Packer()
    if isinstance(value, bytes | memoryview):
        write(b"\xc6" + len(value).to_bytes(4, "big"))
        write(value)
    elif isinstance(value, dict):
        write(packer.pack_map_header(len(value)))
        for key, inner in value.items():
            write(packer.pack(key))
            _pack_in_pieces(inner, write)
    elif isinstance(value, list):
        write(packer.pack_array_header(len(value)))
        for inner in value:
            _pack_in_pieces(inner, write)
    else:
        write(packer.pack(value))


def is_snapshot(head: bytes) -> bool:
    return head[1:HEAD_BYTES] == _MARK


def decode(raw: bytes, name: str) -> Stored:
    """Raises `CorruptSnapshot`, or `SnapshotError` for a newer format."""
    try:
        envelope = msgpack.unpackb(raw) if is_snapshot(raw) else {}
        if (version := envelope["version"]) > VERSION:
            raise SnapshotError(
                f"{name} is in snapshot format {version}, and this stream_nb reads up to {VERSION}: upgrade stream_nb"
            )
        payload = envelope["payload"]
        whole = version in range(1, VERSION + 1) and hashlib.sha256(payload).digest() == envelope["sha256"]
    except ValueError, TypeError, KeyError, msgpack.UnpackException:
        whole = False
    if not whole:
        raise CorruptSnapshot(f"{name} is {'truncated or corrupt' if is_snapshot(raw) else 'not a stream_nb snapshot'}")
    packed = zstandard.ZstdDecompressor().decompressobj().decompress(payload)
    content = msgpack.unpackb(packed, strict_map_key=False)
    return Stored(
        content["model"],
        stored_settings(content["model"]["settings"]),
        msgspec.convert(content["serving"], Serving),
        msgspec.convert(content["coverage"], Coverage | None),
        msgspec.convert(content["unfinished"], Unfinished | None),
        content.get("set_aside"),
    )
