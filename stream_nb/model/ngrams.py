"""Cut texts into n-grams. The byte, codepoint and token modes cut as ClickHouse does."""

from typing import NamedTuple

import numpy as np

from stream_nb.model.fingerprints import HASHED, SLACK, fingerprint, mix, same_bytes
from stream_nb.model.kernels import Bytes, Flags, Ids, Ints, Prints, inlined, kernel, read_only, u64
from stream_nb.model.settings import TextSettings
from stream_nb.model.texts import Texts
from stream_nb.model.words import fold_words

_BYTE, _CODEPOINT, _TOKEN = range(3)
_MODES = {"byte": _BYTE, "codepoint": _CODEPOINT, "token": _TOKEN, "word": _TOKEN}
_BUCKET_KEY = u64(4 << 56)  # A bucket's number is used as a four-byte key.


class Grams(NamedTuple):
    """Row `r` has the n-grams from `offsets[r]` to `offsets[r + 1]`, smallest n first.

    An n-gram is a span (start, length) of `data`. Those of the smallest n end at `basic[r]`.
    """

    data: Bytes
    spans: Ids
    prints: Prints
    offsets: Ints
    basic: Ints
    missing: Flags

    def spell(self, index: int) -> bytes:
        start, length = self.spans[index]
        return self.data[start : start + length].tobytes()


class Splitter:
    def __init__(self, settings: TextSettings) -> None:
        self._words = settings.mode == "word"
        low, high = settings.sizes
        start = _boundary(settings.start_token, settings.mode) * (high - 1)
        end = _boundary(settings.end_token, settings.mode) * (high - 1)
        self._padding = [np.array(list(side), np.uint8) for side in (start, end) if start or end]
        self._options = (
            *(_MODES[settings.mode], low, high, bool(start), bool(end)),
            *(bool(settings.once), settings.buckets or 0),
        )

    def split(self, texts: Texts) -> Grams:
        if self._words:
            texts = fold_words(texts)
        if self._padding:
            data, offsets = _pad(texts.data, texts.offsets, texts.blank(), *self._padding)
            texts = Texts(read_only(data), offsets, texts.missing)
        return Grams(*_split(texts.data, texts.offsets, *self._options), texts.missing)


def _boundary(token: str | int, mode: str) -> bytes:
    if isinstance(token, str):
        return f" {token} ".encode() if token else b""
    return bytes([token]) if mode == "byte" else chr(token).encode()


@kernel
def _pad(data: Bytes, offsets: Ints, blank: Flags, start: Bytes, end: Bytes) -> tuple[Bytes, Ints]:
    out = np.empty(offsets[-1] - offsets[0] + len(blank) * (len(start) + len(end)), np.uint8)
    bounds = np.zeros(len(offsets), np.int64)
    size = 0
    for row in range(len(blank)):
        if not blank[row]:
            size = _append(out, size, start)
            size = _append(out, size, data[offsets[row] : offsets[row + 1]])
            size = _append(out, size, end)
        bounds[row + 1] = size
    return out, bounds


@inlined
def _append(out: Bytes, size: int, piece: Bytes) -> int:
    for at in range(len(piece)):
        out[u64(size + at)] = piece[at]
    return size + len(piece)


@inlined
def _cut_tokens(data: Bytes, offsets: Ints, out: Bytes, marks: Ids, firsts: Ints) -> None:
    """Copy each token followed by one space. No branch depends on the text."""
    size, count = 0, 0
    for row in range(len(offsets) - 1):
        inside = 0
        for at in range(offsets[row], offsets[row + 1]):
            byte = data[u64(at)]
            solid = np.int64((byte != 0x20) & (u64(byte - 9) > u64(4)))
            out[u64(size)] = byte if solid else 0x20
            size += solid | inside
            marks[u64(count + 1)] = size
            count += inside & ~solid
            inside = solid
        out[u64(size)] = 0x20
        size += inside
        marks[u64(count + 1)] = size
        count += inside
        firsts[row + 1] = count


@inlined
def _cut_characters(
    data: Bytes, offsets: Ints, utf8: bool, out: Bytes, marks: Ids, firsts: Ints
) -> None:
    """In UTF-8 a lead byte alone decides a character's size, whatever follows it."""
    _append(out, 0, data[offsets[0] : offsets[-1]])
    count = 0
    for row in range(len(offsets) - 1):
        at, end = offsets[row], offsets[row + 1]
        while at < end:
            byte = data[u64(at)]
            at += 1
            if utf8 and 0xC0 <= byte < 0xF8:
                at = min(end, at + 1 + (byte >= 0xE0) + (byte >= 0xF0))
            count += 1
            marks[u64(count)] = at - offsets[0]
        firsts[row + 1] = count


@inlined
def _is_repeat(
    data: Bytes, spans: Ids, prints: Prints, seen: Ids, first: int, index: int, mask: int
) -> bool:
    """Whether an equal n-gram lies in `[first, index)`. `seen` hashes to those n-grams."""
    wanted = prints[u64(index)]
    slot = (mix(wanted) >> u64(32)) & u64(mask)
    while seen[slot] >= first:
        other = u64(seen[slot])
        if prints[other] == wanted and (
            wanted < HASHED
            or (
                spans[other, 1] == spans[index, 1]
                and same_bytes(data, spans[other, 0], data, spans[index, 0], spans[index, 1])
            )
        ):
            return True
        slot = (slot + u64(1)) & u64(mask)
    seen[slot] = index
    return False


@kernel
def _split(
    data: Bytes,
    offsets: Ints,
    mode: int,
    low: int,
    high: int,
    padded_start: bool,
    padded_end: bool,
    once: bool,
    buckets: int,
) -> tuple[Bytes, Ids, Prints, Ints, Ints]:
    # Unit `k` (a token or a character) starts at `out[marks[k]]`; a row's first is `firsts[row]`.
    rows, size = len(offsets) - 1, offsets[-1] - offsets[0]
    out = np.empty(size + rows + SLACK, np.uint8)
    marks = np.empty(size + 2, np.int32)
    firsts = np.empty(rows + 1, np.int64)
    marks[0] = firsts[0] = 0
    if mode == _TOKEN:
        _cut_tokens(data, offsets, out, marks, firsts)
    else:
        _cut_characters(data, offsets, mode == _CODEPOINT, out, marks, firsts)

    sizes, gap, slots = high - low + 1, np.int64(mode == _TOKEN), 1
    for row in range(rows if once else 0):
        while slots < 4 * sizes * (firsts[row + 1] - firsts[row]):
            slots *= 2
    seen = np.empty(slots, np.int32)
    seen[:] = -1
    spans = np.empty((firsts[rows] * sizes, 2), np.int32)
    prints = np.empty(len(spans), np.uint64)
    bounds, basic = np.empty(rows + 1, np.int64), np.empty(rows, np.int64)
    bounds[0] = count = 0
    for row in range(rows):
        for n in range(low, high + 1):
            # The padding suits the largest n, so smaller ones leave its outer part alone.
            first = firsts[row] + padded_start * (high - n)
            for unit in range(first, firsts[row + 1] - padded_end * (high - n) - n + 1):
                start = marks[u64(unit)]
                length = marks[u64(unit + n)] - start - gap
                key = fingerprint(out, start, length)
                prints[u64(count)] = mix(key) % u64(buckets) | _BUCKET_KEY if buckets else key
                spans[u64(count), 0], spans[u64(count), 1] = start, length
                if not (
                    once and _is_repeat(out, spans, prints, seen, bounds[row], count, slots - 1)
                ):
                    count += 1
            if n == low:
                basic[row] = count
        bounds[row + 1] = count
    return out, spans[:count], prints[:count], bounds, basic
