"""Exact counts, sums and sums of squares of floats, for each feature and class.

Every float64 is a whole multiple of 2**-1074, so sums are kept as wide integers in that unit
(its square, for squares). Adding integers is associative and reversible, and cancels nothing.
"""

import sys
from collections.abc import Iterator

import numpy as np

from stream_nb.model.kernels import Floats, Ids, Ints, i64, inlined, kernel, u64, with_room

# A cell is a count, a load, then two's-complement integers as 32-bit digits in 64-bit words.
# Carries wait until the load (the weight added since the last carry) could overflow a word.
# The widths hold 2**63 values of up to 1e150.
_COUNT, _LOAD, _SUM = 0, 1, 2
_SQUARES = _SUM + 52
_END = _SQUARES + 102
CELL_BYTES = 8 * _END
_MAX_LOAD = 2**28
_DIGIT = 2**32 - 1
_UNIT_BITS = 1074
# A partial sum. a * a is under 2**54, so a word holds 2**9 of them.
_TAG, _HELD, _M, _AA, _AB, _BB, _PARTIAL_WORDS = range(7)
_MOST_HELD = 2**9

Totals = tuple[int, int, int]


class Sums:
    def __init__(self) -> None:
        # Cells are made on first use: `_cell_of[feature, class]` is 0 until then.
        self._cell_of = np.zeros((4, 2), np.int32)
        self._cells = np.zeros((8, _END), np.int64)
        self._used = 1
        self._moments = np.zeros((4, 2, 3))

    @property
    def cells(self) -> int:
        return self._used - 1

    def make_room(self, features: int, classes: int) -> None:
        if features > len(self._cell_of) or classes > self._cell_of.shape[1]:
            self._cell_of = with_room(self._cell_of, features, classes)
            self._moments = with_room(self._moments, *self._cell_of.shape)

    def add(self, offsets: Ints, index: Ids, features: Ids, values: Floats, classes: Ints, weights: Ints) -> None:
        """Add each row's values, NaN aside. Value `i` is of feature `features[index[i]]`."""
        new = min(len(values), len(features) * self._cell_of.shape[1])
        if (needed := min(self._used + new, self._cell_of.size + 1)) > len(self._cells):
            self._cells = with_room(self._cells, needed)
        self._used = _add(
            self._cell_of, self._cells, self._used, offsets, index, features, values.view(np.int64), classes, weights
        )

    def add_totals(self, feature: int, owner: int, totals: Totals) -> None:
        if not self._cell_of[feature, owner]:
            self._cells = with_room(self._cells, self._used + 1)
            self._cell_of[feature, owner] = self._used
            self._used += 1
        count, total, squares = totals
        raw = total.to_bytes(4 * (_SQUARES - _SUM), "little", signed=True)
        raw += squares.to_bytes(4 * (_END - _SQUARES), "little", signed=True)
        cell = self._cells[self._cell_of[feature, owner]]
        cell[:_SUM] += (count, 1)
        cell[_SUM:] += np.frombuffer(raw, np.uint32)

    def totals(self) -> Iterator[tuple[int, int, Totals]]:
        """Each feature and class with its count, sum and sum of squares."""
        places, digits, lows = _read(self._cell_of, self._cells, self._used, False)
        for (feature, owner, count), total, squares, low in zip(
            places.tolist(), *_integers(digits, lows), lows.tolist(), strict=True
        ):
            yield feature, owner, (count, total << 32 * low, squares << 64 * low)

    def moments(self) -> Floats:
        """`[feature, class]` to count, mean and variance, each rounded once."""
        places, digits, lows = _read(self._cell_of, self._cells, self._used, True)
        if len(places):
            moments = list(map(_moments, places[:, 2].tolist(), *_integers(digits, lows), (32 * lows).tolist()))
            self._moments[places[:, 0], places[:, 1]] = moments
        return self._moments


def _integers(digits: Ids, lows: Ints) -> tuple[list[int], list[int]]:
    """The sums without their lowest digits, of which there are `lows`, and the squares without twice as many."""
    raw, split, size = digits.tobytes(), 4 * (_SQUARES - _SUM), 4 * (_END - _SUM)
    totals, squares = [], []
    for start, low in zip(range(0, len(raw), size), lows.tolist(), strict=True):
        totals.append(int.from_bytes(raw[start + 4 * low : start + split], "little", signed=True))
        squares.append(int.from_bytes(raw[start + split + 8 * low : start + size], "little", signed=True))
    return totals, squares


def _moments(count: int, total: int, squares: int, dropped_bits: int) -> tuple[float, float, float]:
    if count <= 0:
        return 0.0, 0.0, 0.0
    unit = count << (_UNIT_BITS - dropped_bits)
    mean, spread = total / unit, max(0, count * squares - total * total)
    try:
        return count, mean, spread / (unit * unit)
    except OverflowError:  # Possible only while retractions have overtaken their labels.
        return count, mean, sys.float_info.max


@inlined
def _carry(cells: Ints, cell: int) -> None:
    carry = 0
    for at in range(_SUM, _END):
        carry = cells[cell, at] + (0 if at == _SQUARES else carry)
        cells[cell, at] = carry & _DIGIT
        carry >>= 32


@inlined
def _add_shifted(cells: Ints, cell: int, first: int, value: int, bits: int, weight: int) -> None:
    """Add weight * value * 2**bits to the wide integer whose digits start at `first`."""
    at, shift = first + (bits >> 5), bits & 31
    upper = value >> (32 - shift)
    cells[cell, at] += weight * ((value << shift) & _DIGIT)
    cells[cell, at + 1] += weight * (upper & _DIGIT)
    cells[cell, at + 2] += weight * (upper >> 32)


@inlined
def _flush(cells: Ints, partial: Ints, slot: int) -> None:
    """Move a partial sum into its cell. Each x is ±m * 2**place units, and m is a * 2**26 + b."""
    tag = partial[slot, _TAG]
    cell, weight = tag >> 33, ((tag >> 12) & (2**21 - 1)) - 2**20
    place, sign = max((tag & 0x7FF) - 1, 0), -1 if tag & 0x800 else 1
    cells[cell, _LOAD] += 3 * abs(weight)
    if cells[cell, _LOAD] > _MAX_LOAD:
        _carry(cells, cell)
        cells[cell, _LOAD] = 3 * abs(weight)
    cells[cell, _COUNT] += weight * partial[slot, _HELD]
    _add_shifted(cells, cell, _SUM, partial[slot, _M], place, sign * weight)
    _add_shifted(cells, cell, _SQUARES, partial[slot, _BB], 2 * place, weight)
    _add_shifted(cells, cell, _SQUARES, partial[slot, _AB], 2 * place + 27, weight)
    _add_shifted(cells, cell, _SQUARES, partial[slot, _AA], 2 * place + 52, weight)
    for word in range(_PARTIAL_WORDS):
        partial[slot, word] = 0


@kernel
def _add(
    cell_of: Ids,
    cells: Ints,
    used: int,
    offsets: Ints,
    index: Ids,
    features: Ids,
    bits: Ints,
    classes: Ints,
    weights: Ints,
) -> int:
    """Add every value, given room for every new cell. Returns how many cells are used.

    Values with one cell, weight, sign and exponent are first added up as plain 64-bit integers.
    """
    slot_bits = 3
    while slot_bits < 12 and 8 << slot_bits < len(bits):
        slot_bits += 1
    partial = np.zeros((1 << slot_bits, _PARTIAL_WORDS), np.int64)
    for row in range(len(classes)):
        owner, weighted = u64(classes[row]), (weights[row] + 2**20) << 12
        for at in range(offsets[row], offsets[row + 1]):
            value = bits[u64(at)]
            exponent = (value >> 52) & 0x7FF
            if exponent == 0x7FF:  # NaN
                continue
            feature = u64(features[u64(index[u64(at)])])
            cell = i64(cell_of[feature, owner])
            if cell == 0:
                cell_of[feature, owner] = cell = used
                used += 1
            tag = cell << 33 | weighted | (value >> 52) & 0xFFF
            slot = (u64(tag) * u64(0x9E3779B97F4A7C15)) >> u64(64 - slot_bits)
            if partial[slot, _TAG] != tag or partial[slot, _HELD] == _MOST_HELD:
                if partial[slot, _HELD]:
                    _flush(cells, partial, slot)
                partial[slot, _TAG] = tag
            mantissa = (value & (2**52 - 1)) | i64(exponent != 0) << 52
            a, b = mantissa >> 26, mantissa & (2**26 - 1)
            partial[slot, _HELD] += 1
            partial[slot, _M] += mantissa
            partial[slot, _AA] += a * a
            partial[slot, _AB] += a * b
            partial[slot, _BB] += b * b
    for left in range(len(partial)):
        if partial[left, _HELD]:
            _flush(cells, partial, u64(left))
    return used


@kernel
def _read(cell_of: Ids, cells: Ints, used: int, changed_only: bool) -> tuple[Ints, Ids, Ints]:
    """(feature, class, count) and digits of the cells. A load above 0 marks a cell as changed.

    Also how many of the lowest digits of each sum, and twice as many of its squares, are 0. Most are.
    """
    places, size = np.empty((used, 3), np.int64), 0
    digits, lows = np.empty((used, _END - _SUM), np.int32), np.empty(used, np.int64)
    for feature in range(cell_of.shape[0]):
        for owner in range(cell_of.shape[1]):
            cell = cell_of[feature, owner]
            if cell == 0 or (changed_only and cells[cell, _LOAD] == 0):
                continue
            if cells[cell, _LOAD]:
                _carry(cells, cell)
                cells[cell, _LOAD] = 0 if changed_only else 1
            places[size, 0], places[size, 1], places[size, 2] = feature, owner, cells[cell, _COUNT]
            for at in range(_SUM, _END):
                digits[size, at - _SUM] = cells[cell, at]
            low = 0
            while low < _UNIT_BITS // 32 and not (
                cells[cell, _SUM + low] | cells[cell, _SQUARES + 2 * low] | cells[cell, _SQUARES + 2 * low + 1]
            ):
                low += 1
            lows[size], size = low, size + 1
    return places[:size], digits[:size], lows[:size]
