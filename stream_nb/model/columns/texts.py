"""A column of texts, packed as UTF-8 bytes and offsets."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from stream_nb.errors import InvalidEvent, brief
from stream_nb.model.kernels import Bytes, Flags, Ints, offsets_of, read_only
from stream_nb.model.labels import scalar_text

MAX_TEXT_BYTES = 2**24
NONE_MISSING: Flags = np.zeros(0, np.bool_)


class Texts(NamedTuple):
    """Text `i` is `data[offsets[i]:offsets[i + 1]]`. `missing` is empty when none is."""

    data: Bytes
    offsets: Ints
    missing: Flags = NONE_MISSING

    @property
    def unit_cost(self) -> int:
        return 1

    def part(self, start: int, stop: int) -> Texts:
        return Texts(self.data, self.offsets[start : stop + 1], self.missing[start:stop])

    def blank(self) -> Flags:
        """Which rows have no text at all. An empty text is still a text."""
        return self.missing if len(self.missing) else np.zeros(len(self.offsets) - 1, np.bool_)

    def plain(self) -> list[bytes | None]:
        data, bounds = (
            self.data[self.offsets[0] : self.offsets[-1]].tobytes(),
            (self.offsets - self.offsets[0]).tolist(),
        )
        texts: list[bytes | None] = [data[start:stop] for start, stop in pairwise(bounds)]
        for row in np.flatnonzero(self.missing).tolist():
            texts[row] = None
        return texts

    @classmethod
    def from_plain(cls, rows: Sequence[bytes | None]) -> Texts:
        lengths = np.array([len(text or b"") for text in rows], np.int64)
        data = np.frombuffer(b"".join(filter(None, rows)), np.uint8)
        return cls(data, offsets_of(lengths), np.array([text is None for text in rows], np.bool_))


def as_list(values: Any) -> Sequence[Any]:
    """Python values from a list, a NumPy array or an Arrow array."""
    if isinstance(values, list | tuple):
        return values
    if not isinstance(values, np.ndarray) and not hasattr(values, "to_pylist"):
        raise InvalidEvent(f"expected a column of single values, got {type(values).__name__}")
    return values.tolist() if isinstance(values, np.ndarray) else values.to_pylist()  # type: ignore[no-any-return]


def pack_texts(values: Any) -> Texts:
    """Pack a list, a NumPy array or an Arrow array. Raises `InvalidEvent` for other values."""
    if type(values) is not list and hasattr(values, "to_pylist"):
        texts = _from_arrow(values)
    else:
        texts = _from_list(as_list(values))
    if len(texts.data) > MAX_TEXT_BYTES and np.diff(texts.offsets).max(initial=0) > MAX_TEXT_BYTES:
        raise InvalidEvent(f"a text is longer than {MAX_TEXT_BYTES} bytes", "too_large")
    return texts


def join_texts(columns: Sequence[Any]) -> list[bytes | None]:
    """Make one text a row out of several columns, with a line break between the parts."""
    return list(map(_joined, zip(*map(as_list, columns), strict=True)))


def _joined(values: Sequence[Any]) -> bytes | None:
    parts = [part for part in map(_encode, values) if part is not None]
    return b"\n".join(parts) if parts else None


def _encode(value: object) -> bytes | None:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    if isinstance(value, bytes):
        return value
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return None
    if isinstance(value, list) and not any(isinstance(part, list) for part in value):
        return _joined(value)
    if (text := scalar_text(value)) is None:
        raise InvalidEvent(f"expected text, got {brief(value)}")
    return text.encode()


def _from_list(values: Sequence[Any]) -> Texts:
    missing = NONE_MISSING
    try:
        parts = list(map(str.encode, values))
    except TypeError, UnicodeEncodeError:
        encoded = list(map(_encode, values))
        missing = np.array([part is None for part in encoded])
        parts = [part or b"" for part in encoded]
    offsets = np.fromiter(accumulate(map(len, parts), initial=0), np.int64, len(parts) + 1)
    return Texts(np.frombuffer(b"".join(parts), np.uint8), offsets, missing)


def _from_arrow(array: Any) -> Texts:
    """Use the array's own bytes, with no copy unless it is in several chunks."""
    if str(array.type).removeprefix("large_") not in ("string", "binary", "string_view"):
        return _from_list(array.to_pylist())
    array = array.cast("large_binary")
    missing = NONE_MISSING
    if array.null_count:
        missing = np.array(array.is_null())
        array = array.fill_null(b"")
    if hasattr(array, "chunks"):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    return Texts(read_only(np.frombuffer(data or b"", np.uint8)), bounds.copy(), missing)
