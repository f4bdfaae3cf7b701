"""Cut texts into n-grams. The byte, codepoint and token modes cut as ClickHouse does."""

from typing import Literal, NamedTuple

import numpy as np

from stream_nb.model.columns.texts import Texts
from stream_nb.model.kernels import Bytes, Fingerprints, Flags, Ids, Ints, i64, inlined, kernel, read_only, u64
from stream_nb.model.rules import NEWEST_RULES
from stream_nb.model.tables.fingerprints import HASHED, SLACK, fingerprint_spans, mix, same_bytes
from stream_nb.model.text.words import fold_words

Mode = Literal["word", "token", "codepoint", "byte"]

_BYTE, _CODEPOINT, _TOKEN = range(3)
_MODES = {"byte": _BYTE, "codepoint": _CODEPOINT, "token": _TOKEN, "word": _TOKEN}
_BUCKET_KEY = u64(4 << 56)  # A bucket's number is used as a four-byte key.
# Only ASCII whitespace ends a token.
_IS_SOLID = np.array([not bytes([byte]).isspace() for byte in range(256)], np.uint8)
_EVENED = np.where(_IS_SOLID, np.arange(256), 0x20).astype(np.uint8)


class Grams(NamedTuple):
    """Row `r` has the n-grams from `offsets[r]` to `offsets[r + 1]`, smallest n first.

    An n-gram is a span (start, length) of `data`. Those of the smallest n end at `basic[r]`.
    """

    data: Bytes
    spans: Ids
    fingerprints: Fingerprints
    offsets: Ints
    basic: Ints
    missing: Flags

    def ngram(self, index: int) -> bytes:
        start, length = self.spans[index]
        return self.data[start : start + length].tobytes()


class Splitter:
    """`sizes` are the smallest and the largest n. With `once`, a text has each of its n-grams once."""

    def __init__(
        self,
        mode: Mode,
        sizes: tuple[int, int],
        start_token: str | int,
        end_token: str | int,
        *,
        once: bool,
        buckets: int | None,
        rules: int = NEWEST_RULES,
    ) -> None:
        self._words, self._rules = mode == "word", rules
        low, high = sizes
        start = _boundary(start_token, mode) * (high - 1)
        end = _boundary(end_token, mode) * (high - 1)
        self._padding = [np.array(list(side), np.uint8) for side in (start, end) if start or end]
        self._options = (_MODES[mode], low, high, bool(start), bool(end))
        self._once, self._buckets = once, buckets
        # A single text is often scored and then learned, or scored and then explained.
        self._last: tuple[Texts, Grams] | None = None

    def split(self, texts: Texts) -> Grams:
        if len(texts.offsets) != 2:
            return self._split(texts)
        if (last := self._last) is None or last[0] is not texts:
            self._last = last = texts, self._split(texts)
        return last[1]

    def _split(self, texts: Texts) -> Grams:
        if self._words:
            texts = fold_words(texts, self._rules)
        if self._padding:
            data, offsets = _pad(texts.data, texts.offsets, texts.blank(), *self._padding)
            texts = Texts(read_only(data), offsets, texts.missing)
        rows = len(texts.offsets) - 1
        offsets, basic = np.empty(rows + 1, np.int64), np.empty(rows, np.int64)
        data, spans, fingerprints = _split(texts.data, texts.offsets, *self._options, offsets, basic)
        if self._buckets:
            _into_buckets(fingerprints, self._buckets)
        if self._once:
            count = _drop_repeats(data, spans, fingerprints, offsets, basic)
            spans, fingerprints = spans[:count], fingerprints[:count]
        return Grams(data, spans, fingerprints, offsets, basic, texts.missing)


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
            solid = i64(_IS_SOLID[byte])
            out[u64(size)] = _EVENED[byte]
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
def _cut_characters(data: Bytes, offsets: Ints, utf8: bool, out: Bytes, marks: Ids, firsts: Ints) -> None:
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


@kernel
def _split(
    data: Bytes,
    offsets: Ints,
    mode: int,
    low: int,
    high: int,
    padded_start: bool,
    padded_end: bool,
    bounds: Ints,
    basic: Ints,
) -> tuple[Bytes, Ids, Fingerprints]:
    # Unit `k` (a token or a character) starts at `out[marks[k]]`; a row's first is `firsts[row]`.
    rows, size = len(basic), offsets[-1] - offsets[0]
    out = np.empty(size + rows + SLACK, np.uint8)
    marks = np.empty(size + 2, np.int32)
    firsts = np.empty(rows + 1, np.int64)
    marks[0] = firsts[0] = 0
    if mode == _TOKEN:
        _cut_tokens(data, offsets, out, marks, firsts)
    else:
        _cut_characters(data, offsets, mode == _CODEPOINT, out, marks, firsts)

    spans, gap = np.empty((firsts[rows] * (high - low + 1), 2), np.int32), mode == _TOKEN
    bounds[0] = count = 0
    for row in range(rows):
        for n in range(low, high + 1):
            # The padding suits the largest n, so smaller ones leave its outer part alone.
            first = firsts[row] + padded_start * (high - n)
            for unit in range(first, firsts[row + 1] - padded_end * (high - n) - n + 1):
                start = marks[u64(unit)]
                spans[u64(count), 0], spans[u64(count), 1] = (start, marks[u64(unit + n)] - start - gap)
                count += 1
            if n == low:
                basic[row] = count
        bounds[row + 1] = count
    return out, spans[:count], fingerprint_spans(out, spans[:count])


@kernel
def _into_buckets(fingerprints: Fingerprints, buckets: int) -> None:
    for index in range(len(fingerprints)):
        fingerprints[index] = mix(fingerprints[index]) % u64(buckets) | _BUCKET_KEY


@kernel
def _drop_repeats(data: Bytes, spans: Ids, fingerprints: Fingerprints, bounds: Ints, basic: Ints) -> int:
    """Keep the first of each row's equal n-grams, closing up the arrays. Returns how many remain."""
    slots = 1
    for row in range(len(basic)):
        while slots < 8 * (bounds[row + 1] - bounds[row]):
            slots *= 2
    # Where the n-grams kept so far are, by hash. Those before the row's first do not count.
    seen, mask, salt = np.empty(slots, np.int32), u64(slots - 1), u64(len(data))
    seen[:] = -1
    start = count = 0
    for row in range(len(basic)):
        first, last_basic = count, basic[row] - 1
        basic[row] = first
        for index in range(start, bounds[row + 1]):
            key, at, length = fingerprints[u64(index)], spans[u64(index), 0], spans[u64(index), 1]
            slot = mix(key + salt) & mask
            while seen[slot] >= first:
                other = u64(seen[slot])
                if fingerprints[other] == key and (
                    key < HASHED or (spans[other, 1] == length and same_bytes(data, spans[other, 0], data, at, length))
                ):
                    break
                slot = (slot + u64(1)) & mask
            if seen[slot] < first:
                seen[slot], fingerprints[u64(count)] = count, key
                spans[u64(count), 0], spans[u64(count), 1] = at, length
                count += 1
            if index == last_basic:
                basic[row] = count
        start, bounds[row + 1] = bounds[row + 1], count
    return count
