"""Signed counts for each integer code and class, with the codes kept in rising order."""

import numpy as np

from stream_nb.model.kernels import Ints, i64, kernel, u64, with_room

_MOST_NEW = 4096


class Histogram:
    def __init__(self) -> None:
        self.codes = np.zeros(0, np.int64)
        self.counts = np.zeros((0, 2), np.int64)

    def count_new(self, codes: Ints) -> int:
        return len(np.unique(codes[_search(self.codes, codes) < 0]))

    def locate(self, codes: Ints) -> Ints:
        """The row of each code, with new ones added."""
        rows = _search(self.codes, codes)
        absent = rows < 0
        if not absent.any():
            return rows
        new = np.sort(codes[absent])
        new = new[np.concatenate([[True], new[1:] != new[:-1]])]
        places = np.searchsorted(self.codes, new)
        self.codes = np.insert(self.codes, places, new)
        self.counts = np.insert(self.counts, places, 0, axis=0)
        return _search(self.codes, codes)

    def make_room(self, classes: int) -> None:
        self.counts = with_room(self.counts, len(self.codes), classes)

    def add(self, rows: Ints, classes: Ints, weights: Ints) -> None:
        np.add.at(self.counts.reshape(-1), rows * self.counts.shape[1] + classes, weights)

    def add_codes(self, codes: Ints, classes: Ints, weights: Ints) -> None:
        self.add(self.locate(codes), classes, weights)

    def drop_empty(self) -> None:
        keep = self.counts.any(axis=1)
        self.codes, self.counts = self.codes[keep], self.counts[keep]


class GrowingHistogram:
    """New codes gather in a small histogram of their own, since inserting one moves all that follow it."""

    def __init__(self) -> None:
        self._old, self._new = Histogram(), Histogram()

    def __len__(self) -> int:
        return len(self._old.codes) + len(self._new.codes)

    @property
    def classes(self) -> int:
        """At least as many as there are."""
        return int(self._old.counts.shape[1])

    def count_new(self, codes: Ints) -> int:
        return self._new.count_new(codes[_search(self._old.codes, codes) < 0])

    def make_room(self, classes: int) -> None:
        self._old.make_room(classes)
        self._new.make_room(classes)

    def add_codes(self, codes: Ints, classes: Ints, weights: Ints) -> None:
        rows = _search(self._old.codes, codes)
        if (new := rows < 0).any():
            self._new.add_codes(codes[new], classes[new], weights[new])
            rows, classes, weights = rows[~new], classes[~new], weights[~new]
        self._old.add(rows, classes, weights)
        if len(self._new.codes) > _MOST_NEW:
            self.whole()

    def whole(self) -> Histogram:
        """It is good until the next change."""
        old, new = self._old, self._new
        if len(new.codes):
            places, width = np.searchsorted(old.codes, new.codes), old.counts.shape[1]
            old.codes, old.counts = (
                np.insert(old.codes, places, new.codes),
                np.insert(old.counts, places, new.counts, 0),
            )
            new.codes, new.counts = new.codes[:0], np.zeros((0, width), np.int64)
        return old


@kernel
def _search(known: Ints, codes: Ints) -> Ints:
    """Each code's position, or -1. Numbers repeat, so recent answers are kept by hash."""
    rows = np.empty(len(codes), np.int64)
    bits = 4
    while bits < 16 and 1 << bits < len(codes):
        bits += 1
    recent = np.zeros(1 << bits, np.int32)
    for index, code in enumerate(codes):
        slot = (u64(code) * u64(0x9E3779B97F4A7C15)) >> u64(64 - bits)
        low, span = i64(recent[slot]), len(known)
        if span and known[u64(low)] != code:
            low = i64(0)
            while span > 1:
                half = span >> 1
                low += half * (known[u64(low + half)] <= code)
                span -= half
            recent[slot] = low
        rows[index] = low if span and known[u64(low)] == code else -1
    return rows
