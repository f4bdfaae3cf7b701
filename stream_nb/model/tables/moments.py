"""Exact first and second moments of vectors: each class's count and sum, and the sum of outer products.

A number is rounded to two digits in base 2**16, at places that depend on that number alone. So it keeps
at least 17 significant bits in any unit, and its sums and products are sums of integers, one for each place.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stream_nb.model.columns.vectors import Vectors
from stream_nb.model.kernels import Floats, Ids, Ints, i64, inlined, kernel, read_only, rows_of_items, u64, with_room

# Snapshots depend on these.
_DIGIT_BITS, _LOWEST_PLACE, _HIGHEST_PLACE, _CARRY_PLACES = 16, -7, 6, 3
_UNITS = 2.0 ** (_DIGIT_BITS * np.arange(_LOWEST_PLACE, _HIGHEST_PLACE + 1))
# A label adds at most its weight times 2**33 to a word, so this much weight may come between carries.
_MOST_LOAD = 2**29
# With no more weight than this, sums of products of digits are whole floats. They are then exact in any order.
_MOST_WEIGHT_IN_FLOATS = 2**20
# How many of a matrix product's multiplications take as long as one of the sparse kernel's, and its cost in rows.
_DENSE_SPEEDUP, _DENSE_OVERHEAD = 25, 100


class WideSums:
    """An array of wide integers: the sum of `planes[place] * 2 ** (16 * place)`."""

    def __init__(self) -> None:
        self.planes: dict[int, Ints] = {}

    def plane(self, place: int, size: int) -> Ints:
        held = self.planes.get(place)
        self.planes[place] = np.zeros(size, np.int64) if held is None else with_room(held, size)
        return self.planes[place]

    def carry(self) -> None:
        """Bring every word within ±2**47. The words then depend only on what was added."""
        bits, places = _DIGIT_BITS * _CARRY_PLACES, sorted(self.planes)
        while places:
            words = self.planes[place := places.pop(0)]
            if max(words.max(initial=0), -1 - words.min(initial=0)) >= 2 ** (bits - 1):
                carries = (words + 2 ** (bits - 1)) >> bits
                words -= carries << bits
                self.plane(place + _CARRY_PLACES, len(words))[: len(words)] += carries
                places = sorted({*places, place + _CARRY_PLACES})

    def floats(self, size: int) -> Floats:
        totals = np.zeros(size)
        for place in sorted(self.planes):
            totals += self.plane(place, size)[:size] * 2.0 ** (_DIGIT_BITS * place)
        return totals

    def state(self, start: int, stop: int) -> list[tuple[int, bytes]]:
        parts = ((place, self.plane(place, stop)[start:stop]) for place in sorted(self.planes))
        return [(place, words.tobytes()) for place, words in parts if words.any()]

    def add_state(self, state: Sequence[tuple[int, bytes]], start: int, stop: int) -> None:
        for place, raw in state:
            self.plane(place, stop)[start:stop] += np.frombuffer(raw, np.int64)


class VectorMoments:
    """`sums` holds one class's vector after another, and `products` the rows of an upper triangle."""

    def __init__(self, dimensions: int) -> None:
        self.dimensions, self.triangle = dimensions, dimensions * (dimensions + 1) // 2
        self.counts = np.zeros(0, np.int64)
        self.sums, self.products = WideSums(), WideSums()
        self._load = 0

    def make_room(self, classes: int) -> None:
        self.counts = np.append(self.counts, np.zeros(max(classes - len(self.counts), 0), np.int64))

    def add(self, vectors: Vectors, classes: Ints, weights: Ints) -> None:
        """The vectors must have been `rounded`."""
        load, half = int(np.abs(weights).sum()), len(weights) // 2
        if load > _MOST_LOAD:
            self.add(vectors.part(0, half), classes[:half], weights[:half])
            self.add(vectors.part(half, len(weights)), classes[half:], weights[half:])
            return
        if self._load + load > _MOST_LOAD:
            self._carry()
        self._load += load
        np.add.at(self.counts, classes, weights * ~vectors.blank())
        digits = {place: Vectors(*_digits_at(*vectors, place)) for place in _places(vectors)}
        for place, left in digits.items():
            sums = self.sums.plane(place, len(self.counts) * self.dimensions)
            _add_sums(left, classes * self.dimensions, weights, sums)
            for other, right in digits.items():
                if other <= place:
                    self._add_products(left, right, weights, self.products.plane(place + other, self.triangle))

    def _add_products(self, left: Vectors, right: Vectors, weights: Ints, plane: Ints) -> None:
        """Add the sum of weight * left * right', and its transpose too unless they are the same digits."""
        size, same = self.dimensions, left is right
        pairs = int(np.diff(left.offsets) @ np.diff(right.offsets))
        is_sparse = _DENSE_SPEEDUP * pairs < (len(weights) + _DENSE_OVERHEAD) * size * size
        if is_sparse or np.abs(weights).sum() > _MOST_WEIGHT_IN_FLOATS:
            # Taken in order of position, the items keep one row of the triangle in the cache.
            order = np.argsort(left.positions.astype(np.uint16), kind="stable")
            _add_sparse_products(left, right, same, weights, order, rows_of_items(left.offsets), size, plane)
            return
        grid = left.grid(size)
        # NumPy halves the work when it multiplies a matrix by its own transpose.
        weighted = grid if same and (weights == 1).all() else right.grid(size) * weights[:, None]
        _add_triangle(grid.T @ weighted, same, plane)

    def new_planes(self, vectors: Vectors) -> int:
        """How many planes of products these would add."""
        places = _places(vectors)
        return len({place + other for place in places for other in places} - self.products.planes.keys())

    def _carry(self) -> None:
        if self._load:
            self.sums.carry()
            self.products.carry()
            self._load = 0

    def class_sums(self) -> Floats:
        self.sums.carry()
        return self.sums.floats(len(self.counts) * self.dimensions).reshape(len(self.counts), self.dimensions)

    def product_sums(self) -> Floats:
        self._carry()
        return _symmetric(self.products.floats(self.triangle), self.dimensions)

    def state(self, labels: Sequence[str]) -> dict[str, Any]:
        self._carry()
        size, classes = self.dimensions, {}
        for label, number in sorted(zip(labels, range(len(self.counts)), strict=False)):
            count, sums = int(self.counts[number]), self.sums.state(number * size, (number + 1) * size)
            if count or sums:
                classes[label] = [count, sums]
        return {"classes": classes, "products": self.products.state(0, self.triangle)}

    def add_state(self, state: dict[str, Any], classes: Mapping[str, int]) -> None:
        self.make_room(len(classes))
        self._carry()
        for label, (count, sums) in state["classes"].items():
            start = classes[label] * self.dimensions
            self.counts[classes[label]] += count
            self.sums.add_state(sums, start, start + self.dimensions)
        self.products.add_state(state["products"], 0, self.triangle)
        self._load = 2**15  # As much as two carried words hold.


def rounded(vectors: Vectors) -> Vectors:
    return vectors._replace(values=read_only(_rounded(vectors.values)))


def _places(vectors: Vectors) -> list[int]:
    """Those at which any number has a digit."""
    return (np.flatnonzero(_places_used(vectors.values)) + _LOWEST_PLACE).tolist()


@inlined
def _split(value: float) -> tuple[int, Any, Any]:
    """The place of its high digit, counted from the lowest place, and its high and low digits."""
    exponent: Any = ((np.float64(value).view(np.int64) >> 52) & 0x7FF) - 1023
    at: int = max(exponent // _DIGIT_BITS - _LOWEST_PLACE, 1)
    high = np.rint(value / _UNITS[at])
    return at, high, np.rint((value - high * _UNITS[at]) / _UNITS[at - 1])


@kernel
def _rounded(values: Floats) -> Floats:
    out = np.empty(len(values))
    for item in range(len(values)):
        at, high, low = _split(values[item])
        out[item] = high * _UNITS[at] + low * _UNITS[at - 1] + 0.0  # The last term turns -0.0 into 0.0.
    return out


@kernel
def _places_used(values: Floats) -> Any:
    used = np.zeros(len(_UNITS), np.bool_)
    for value in values:
        at, high, low = _split(value)
        used[at] |= high != 0
        used[at - 1] |= low != 0
    return used


@kernel
def _digits_at(offsets: Ints, positions: Ids, values: Floats, place: int) -> tuple[Ints, Ids, Floats]:
    """Each row's digits at one place, other than 0."""
    bounds, kept, digits = np.zeros(len(offsets), np.int64), np.empty(len(values), np.int32), np.empty(len(values))
    size, wanted = 0, place - _LOWEST_PLACE
    for row in range(len(offsets) - 1):
        for item in range(offsets[row], offsets[row + 1]):
            at, high, low = _split(values[item])
            kept[size], digits[size] = positions[item], high * (at == wanted) + low * (at - 1 == wanted)
            size += digits[size] != 0
        bounds[row + 1] = size
    return bounds, kept[:size], digits[:size]


@kernel
def _add_sums(digits: Vectors, starts: Ints, weights: Ints, sums: Ints) -> None:
    offsets, positions, values = digits
    for row in range(len(weights)):
        for item in range(offsets[row], offsets[row + 1]):
            sums[starts[row] + positions[item]] += weights[row] * i64(values[item])


@inlined
def _row_start(row: int, size: int) -> int:
    """Cell (row, column) of the upper triangle is at this plus `column`."""
    return row * size - row * (row + 1) // 2


@kernel
def _add_sparse_products(
    left: Vectors, right: Vectors, same: bool, weights: Ints, order: Ints, rows: Ints, size: int, plane: Ints
) -> None:
    (offsets, positions, values), (other_offsets, other_positions, other_values) = left, right
    digits = other_values.astype(np.int32)
    for item in order:
        row = rows[item]
        first, factor = i64(positions[item]), weights[row] * i64(values[item])
        if same:
            start = _row_start(first, size)
            for other in range(u64(item), u64(offsets[row + 1])):
                plane[u64(start + positions[other])] += factor * digits[other]
            continue
        for other in range(other_offsets[row], other_offsets[row + 1]):
            second = i64(other_positions[other])
            cell = _row_start(min(first, second), size) + max(first, second)
            plane[cell] += factor * digits[other] * (1 + (first == second))


@kernel
def _add_triangle(products: Floats, symmetric: bool, plane: Ints) -> None:
    for row in range(len(products)):
        start = _row_start(row, len(products))
        for column in range(row, len(products)):
            plane[u64(start + column)] += i64(products[row, column]) + (0 if symmetric else i64(products[column, row]))


@kernel
def _symmetric(triangle: Floats, size: int) -> Floats:
    matrix = np.empty((size, size))
    for row in range(size):
        for column in range(size):
            matrix[row, column] = triangle[u64(_row_start(min(row, column), size) + max(row, column))]
    return matrix
