"""One field of some events, reduced to the fingerprints and numbers that scoring needs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.model.kernels import (
    Fingerprints,
    Floats,
    Ids,
    Ints,
    from_bytes,
    kernel,
    offsets_of,
    read_only,
    to_bytes,
    u64,
)
from stream_nb.model.tables.fingerprints import mix

NO_VALUES: Floats = read_only(np.zeros(0))
_NO_INDEX: Ids = np.zeros(0, np.int32)


class Bags(NamedTuple):
    """Row `r` has the items from `offsets[r]` to `offsets[r + 1]`.

    Item `i` is `keys[i]`, or `keys[index[i]]` if there is an index. In a numeric field it also has
    `values[i]`, and NaN there means that it is absent.
    """

    offsets: Ints
    keys: Fingerprints
    values: Floats = NO_VALUES
    index: Ids = _NO_INDEX  # type: ignore[assignment]

    def item_keys(self) -> Fingerprints:
        return self.keys[self.index] if len(self.index) else self.keys

    def add_hashes(self, salt: int, hashes: Fingerprints, sizes: Ints) -> None:
        """Add each row's hash, which ignores the order of its items, and its number of items."""
        bits = self.values.view(np.uint64)
        _add_hashes(self.offsets, self.keys, bits, self.index, salt, hashes, sizes)

    def take(self, rows: Ints) -> Bags:
        """A copy of these rows, with no index and no absent items. Row -1 is an empty one."""
        offsets, keys, values = _take(self.offsets, self.keys, self.values, self.index, rows)
        return Bags(offsets, keys, read_only(values))

    def compact(self) -> Bags:
        """As `take` gives all of its rows. A text's are in that form already, and are not copied."""
        is_compact = (
            not len(self.values) and not len(self.index) and self.offsets[-1] - self.offsets[0] == len(self.keys)
        )
        return self if is_compact else self.take(np.arange(len(self.offsets) - 1))

    def sort_rows(self, rows: Ints) -> None:
        """Forget the order of these rows' n-grams. Numbers are in the order of their names."""
        if not len(self.values):
            for start, end in np.stack([self.offsets[rows], self.offsets[rows + 1]], 1).tolist():
                self.keys[start:end].sort()

    def state(self) -> list[memoryview]:
        return list(map(to_bytes, self[:3]))

    @classmethod
    def from_state(cls, state: list[bytes]) -> Bags:
        offsets, keys, values = map(from_bytes, state, (np.int64, np.uint64, np.float64))
        return cls(offsets, keys, read_only(values))

    @classmethod
    def joined(cls, parts: Sequence[Bags]) -> Bags:
        """The rows of several results of `take`, one after another."""
        return cls(
            offsets_of(np.concatenate([part.offsets[1:] - part.offsets[:-1] for part in parts])),
            np.concatenate([part.keys for part in parts]),
            read_only(np.concatenate([part.values for part in parts])),
        )


@kernel
def _add_hashes(
    offsets: Ints, keys: Fingerprints, bits: Fingerprints, index: Ids, salt: int, hashes: Fingerprints, sizes: Ints
) -> None:
    for row in range(len(hashes)):
        total: Any = u64(salt)
        size = offsets[row + 1] - offsets[row]
        for at in range(offsets[row], offsets[row + 1]):
            key = keys[u64(index[u64(at)] if len(index) else at)]
            if len(bits):
                if bits[u64(at)] << u64(1) > u64(0x7FF << 53):  # NaN
                    size -= 1
                    continue
                key = key * u64(0x9E3779B97F4A7C15) + bits[u64(at)]
            total += mix(key)
        hashes[row] = mix(hashes[row] + total + u64(1))
        sizes[row] += size


@kernel
def _take(
    offsets: Ints, keys: Fingerprints, values: Floats, index: Ids, rows: Ints
) -> tuple[Ints, Fingerprints, Floats]:
    most = 0
    for row in rows:
        most += offsets[row + 1] - offsets[row] if row >= 0 else 0
    bounds, size = np.zeros(len(rows) + 1, np.int64), 0
    kept, numbers = np.empty(most, np.uint64), np.empty(most if len(values) else 0)
    for place, row in enumerate(rows):
        for at in range(offsets[row], offsets[row + 1] if row >= 0 else 0):
            if len(values):
                if np.isnan(values[u64(at)]):
                    continue
                numbers[u64(size)] = values[u64(at)]
            kept[u64(size)] = keys[u64(index[u64(at)] if len(index) else at)]
            size += 1
        bounds[place + 1] = size
    return bounds, kept[:size], numbers[:size]
