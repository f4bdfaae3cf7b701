"""Exact counts, sums and sums of squares of floats, for each feature and class.

Every float64 is a whole multiple of 2**-1074, so sums are kept as wide integers in that unit
(its square, for squares). Adding integers is associative and reversible, and cancels nothing.
"""

import sys
from collections.abc import Iterator

import numpy as np

from stream_nb.model.kernels import Floats, Ids, Ints, inlined, kernel, u64, with_room

# A cell is a count, a load, then two's-complement integers as 32-bit digits in 64-bit words.
# Carries wait until the load (the weight added since the last carry) could overflow a word.
# The widths hold 2**63 values of up to 1e150.
_COUNT, _LOAD, _SUM = 0, 1, 2
_SQUARES = _SUM + 52
_END = _SQUARES + 102
_MAX_LOAD = 2**28
_DIGIT = 2**32 - 1
_UNIT_BITS = 1074

Totals = tuple[int, int, int]


class Sums:
    def __init__(self) -> None:
        # Cells are made on first use: `_cell_of[feature, class]` is 0 until then.
        self._cell_of = np.zeros((4, 2), np.int32)
        self._cells = np.zeros((8, _END), np.int64)
        self._used = 1
        self._moments = np.zeros((4, 2, 3))

    def make_room(self, features: int, classes: int) -> None:
        self._cell_of = with_room(self._cell_of, features, classes)
        self._moments = with_room(self._moments, *self._cell_of.shape)

    def add(
        self, offsets: Ints, index: Ids, features: Ids, values: Floats, classes: Ints, weights: Ints
    ) -> None:
        """Add each row's values, NaN aside. Value `i` is of feature `features[index[i]]`."""
        done = 0
        while True:
            done, self._used = _add(
                *(self._cell_of, self._cells, self._used),
                *(offsets, index, features, values.view(np.uint64), classes, weights, done),
            )
            if done == len(values):
                return
            self._cells = with_room(self._cells, self._used + 32)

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

    def totals(self, *, changed_only: bool = False) -> Iterator[tuple[int, int, Totals]]:
        """Each feature and class with its count, sum and sum of squares."""
        places, digits = _read(self._cell_of, self._cells, self._used, changed_only)
        raw, split, size = digits.tobytes(), 4 * (_SQUARES - _SUM), 4 * (_END - _SUM)
        for at, (feature, owner, count) in enumerate(places.tolist()):
            total = int.from_bytes(raw[at * size : at * size + split], "little", signed=True)
            squares = int.from_bytes(
                raw[at * size + split : (at + 1) * size], "little", signed=True
            )
            yield feature, owner, (count, total, squares)

    def moments(self) -> Floats:
        """`[feature, class]` to count, mean and variance, each rounded once."""
        for feature, owner, totals in self.totals(changed_only=True):
            self._moments[feature, owner] = _moments(*totals)
        return self._moments


def _moments(count: int, total: int, squares: int) -> tuple[float, float, float]:
    if count <= 0:
        return 0.0, 0.0, 0.0
    mean = total / (count << _UNIT_BITS)
    spread = max(0, count * squares - total * total)
    try:
        return count, mean, spread / (count * count << 2 * _UNIT_BITS)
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
def _add_float(cells: Ints, cell: int, bits: int, weight: int) -> None:
    """x = ±m * 2**p units. Shift m to a digit boundary as (a, b, c), then add it and its square."""
    exponent = (bits >> u64(52)) & u64(0x7FF)
    normal = u64(exponent != 0)
    mantissa = (bits & u64(2**52 - 1)) | (normal << u64(52))
    place, shift = (exponent - normal) >> u64(5), (exponent - normal) & u64(31)
    digit, half = u64(_DIGIT), u64(32)
    upper = mantissa >> (half - shift)
    a, b, c = (mantissa << shift) & digit, upper & digit, upper >> half

    row, at = u64(cell), place + u64(_SUM)
    signed = -weight if bits >> u64(63) else weight
    cells[row, at] += signed * np.int64(a)
    cells[row, at + u64(1)] += signed * np.int64(b)
    cells[row, at + u64(2)] += signed * np.int64(c)

    # c is under 2**21, so each of these words is under 2**34 or, the last, 2**43.
    aa, ab, bb, ac, bc = a * a, a * b, b * b, u64(2) * a * c, u64(2) * b * c
    top = c * c + (bc >> half)
    at = u64(2) * place + u64(_SQUARES)
    cells[row, at] += weight * np.int64(aa & digit)
    cells[row, at + u64(1)] += weight * np.int64((aa >> half) + u64(2) * (ab & digit))
    cells[row, at + u64(2)] += weight * np.int64(
        u64(2) * (ab >> half) + (bb & digit) + (ac & digit)
    )
    cells[row, at + u64(3)] += weight * np.int64((bb >> half) + (ac >> half) + (bc & digit))
    cells[row, at + u64(4)] += weight * np.int64(top & digit)
    cells[row, at + u64(5)] += weight * np.int64(top >> half)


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
    begin: int,
) -> tuple[int, int]:
    """Add from value `begin` until the cells run out. Returns where it stopped, and cells used."""
    for row in range(len(classes)):
        owner, weight = u64(classes[row]), weights[row]
        for at in range(max(begin, offsets[row]), offsets[row + 1]):
            value = bits[u64(at)]
            if value << u64(1) >= u64(0x7FF << 53):  # NaN
                continue
            feature = u64(features[u64(index[u64(at)])])
            cell = cell_of[feature, owner]
            if cell == 0:
                if used == len(cells):
                    return at, used
                cell_of[feature, owner] = cell = used
                used += 1
            load = cells[u64(cell), _LOAD] + abs(weight)
            if load > _MAX_LOAD:
                _carry(cells, cell)
                load = abs(weight) + 1
            cells[u64(cell), _LOAD] = load
            cells[u64(cell), _COUNT] += weight
            _add_float(cells, cell, value, weight)
    return len(bits), used


@kernel
def _read(cell_of: Ids, cells: Ints, used: int, changed_only: bool) -> tuple[Ints, Ids]:
    """(feature, class, count) and digits of the cells. A load above 0 marks a cell as changed."""
    places, size = np.empty((used, 3), np.int64), 0
    digits = np.empty((used, _END - _SUM), np.int32)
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
            size += 1
    return places[:size], digits[:size]
