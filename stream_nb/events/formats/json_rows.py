"""Put rows of JSON together from pieces. msgspec spells every value, and a kernel joins them."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from stream_nb.model.kernels import Bytes, Floats, Ints, copy_bytes, kernel, offsets_of, u64

_ENCODER = msgspec.json.Encoder(enc_hook=str)
_NEWLINE = ord("\n")
# MessagePack's marks for an array and for bytes, each followed by a length in four bytes.
_ARRAY, _BYTES, _HEADER = 0xDD, 0xC6, 5


class JsonRows:
    """Each row is a run of tokens, which are numbers in one pool of pieces of text."""

    NOTHING = 0
    encode = _ENCODER.encode

    def __init__(self, size: int) -> None:
        self.size, self._columns = size, list[Ints]()
        self._texts, self._starts, self._stops = [b""], [np.zeros(1, np.int64)], [np.zeros(1, np.int64)]
        self._bytes, self._tokens = 0, 1
        # Text for every row, which waits to be joined to what follows it.
        self._same = b""
        self._pooled: dict[int, int] = {}

    def _keep(self, text: bytes, starts: Ints, stops: Ints) -> int:
        first, self._tokens = self._tokens, self._tokens + len(starts)
        self._texts.append(text)
        self._starts.append(starts + self._bytes)
        self._stops.append(stops + self._bytes)
        self._bytes += len(text)
        return first

    def pool(self, values: Sequence[Any]) -> int:
        """Returns the token of the first, which the others follow. JSON escapes its own line breaks."""
        text = _ENCODER.encode_lines(values)
        stops = np.flatnonzero(np.frombuffer(text, np.uint8) == _NEWLINE)
        return self._keep(text, np.append(0, stops + 1)[:-1], stops)

    def pool_once(self, numbers: Floats) -> int:
        if id(numbers) not in self._pooled:
            self._pooled[id(numbers)] = self.pool(numbers.ravel().tolist())
        return self._pooled[id(numbers)]

    def pool_encoded(self, texts: Sequence[bytes]) -> int:
        offsets = offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))
        return self._keep(b"".join(texts), offsets[:-1], offsets[1:])

    def add_same(self, text: bytes) -> None:
        self._same += text

    def add_coded(self, texts: Sequence[bytes], codes: Ints) -> None:
        """A code may count from the end."""
        before, self._same = self._same, b""
        first = self.pool_encoded([before + text for text in texts])
        self._columns.append(np.arange(first, first + len(texts))[codes])

    def add(self, tokens: Ints) -> None:
        """One for each row, or a matrix with several."""
        self._add_what_waits()
        self._columns.append(tokens)

    def _add_what_waits(self) -> None:
        if self._same:
            self._columns.append(np.full(self.size, self.pool_encoded([self._same])))
            self._same = b""

    def _joined(self, *, framed: bool) -> tuple[Bytes, Ints]:
        self._add_what_waits()
        tokens = np.concatenate([column.reshape(self.size, -1).T for column in self._columns])
        text = np.frombuffer(b"".join(self._texts), np.uint8)
        return _join(
            text, np.concatenate(self._starts), np.concatenate(self._stops), np.ascontiguousarray(tokens), framed
        )

    def lines(self) -> memoryview:
        return self._joined(framed=False)[0].data

    def each(self) -> tuple[list[bytes], Ints]:
        """Each row, and its length. Decoding MessagePack is the quickest way to cut a buffer into objects."""
        framed, lengths = self._joined(framed=True)
        return msgspec.msgpack.decode(framed.data), lengths


@kernel
def _join(text: Bytes, starts: Ints, stops: Ints, tokens: Ints, framed: bool) -> tuple[Bytes, Ints]:
    """`tokens` has a column for each row. The result is lines or, if `framed`, a MessagePack array of bytes."""
    pieces, rows = tokens.shape
    lengths, size = np.zeros(rows, np.int64), _HEADER * (rows + 1) if framed else rows
    for piece in range(pieces):
        for row in range(rows):
            token = u64(tokens[piece, row])
            lengths[row] += stops[token] - starts[token]
    for row in range(rows):
        size += lengths[row]
    out, at = np.empty(size, np.uint8), 0
    for row in range(-1, rows):
        if framed:
            out[at], length = _ARRAY if row < 0 else _BYTES, rows if row < 0 else lengths[row]
            for place in range(1, _HEADER):
                out[at + place] = length >> 8 * (_HEADER - 1 - place) & 0xFF
            at += _HEADER
        if row >= 0:
            for piece in range(pieces):
                token = u64(tokens[piece, row])
                copy_bytes(out, at, text, starts[token], stops[token] - starts[token])
                at += stops[token] - starts[token]
            if not framed:
                out[at] = _NEWLINE
                at += 1
    return out, lengths
