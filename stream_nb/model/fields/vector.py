"""Numbers that are correlated, such as an embedding."""

from collections.abc import Mapping
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import force_setattr

from stream_nb.model.columns.vectors import MAX_DIMENSIONS, Vectors, pack_vectors, usual_dimensions
from stream_nb.model.fields.base import FieldSettings
from stream_nb.model.fields.discriminant import DiscriminantField, DiscriminantScorer, keep_on_grid
from stream_nb.model.fields.tabular import by_feature
from stream_nb.model.kernels import Floats, Ids, Ints, inlined, kernel, read_only, rows_of_items, u64
from stream_nb.model.limits import Limits
from stream_nb.model.scoring.field_scorer import Contributions, log_odds_between
from stream_nb.model.tables.fingerprints import mix
from stream_nb.model.tables.moments import rounded
from stream_nb.model.tables.sizes import Size
from stream_nb.settings import require, require_whole

# An explanation has a term for each number of a vector no longer than this, and otherwise one in all.
_MOST_EXPLAINED = 64


class Vector(FieldSettings, frozen=True, kw_only=True):
    """A vector that is normal within a class, with one covariance for all classes.

    `dimensions` is its length, or the keys of an object. Without it, the first vectors that are learned decide.
    With `expand`, that many random features of the vector are modelled in its place, so classes need not be convex.

    >>> from stream_nb import NaiveBayes
    >>> model = NaiveBayes({"size": Vector()})
    >>> model.learn_many([[1, 2], [5, 6], [9, 10], [2, 1], [6, 5], [10, 9]], ["tall"] * 3 + ["wide"] * 3)
    >>> model.predict_one({"size": [3, 4]})
    'tall'
    """

    dimensions: int | tuple[str, ...] | None = None
    expand: int | None = None

    takes = "vector"
    scoring_only = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.dimensions, list):
            force_setattr(self, "dimensions", tuple(self.dimensions))
        if isinstance(self.path, tuple) and len(self.path) > 1:
            names = tuple(by_feature(dict.fromkeys(self.path)))
            require(self.dimensions in (None, len(names), names), "dimensions", "one for each path", self.dimensions)
            force_setattr(self, "dimensions", names)
        if isinstance(names := self.dimensions, tuple):  # type: ignore[assignment]
            distinct = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
            require(distinct, "dimensions", "a number, or a list of different names", names)
        if self.dimensions is not None:
            require_whole("dimensions", self.length, 1, MAX_DIMENSIONS)
        if self.expand is not None:
            require_whole("expand", self.expand, 2, MAX_DIMENSIONS)

    @property
    def length(self) -> int:
        return len(self.dimensions) if isinstance(self.dimensions, tuple) else self.dimensions or 0

    @property
    def undecided(self) -> tuple[str, ...]:
        return ("dimensions",) if self.dimensions is None else ()

    def decided_by(self, columns: Mapping[str, Any]) -> Self:
        return msgspec.structs.replace(self, dimensions=usual_dimensions(by_feature(columns)))

    def pack(self, columns: Mapping[str, Any], limits: Limits) -> Vectors:
        column = by_feature(columns)
        return pack_vectors(column, self.dimensions or usual_dimensions(column) or 1)

    def new_field(self, name: str, limits: Limits, rules: int) -> VectorField:
        return VectorField(name, self, limits, rules, (self.expand or self.length) if self.length else 0)

    def example(self, number: int) -> list[float]:
        return [(number + at) % 7 / 3 for at in range(self.length)]

    @classmethod
    def variants(cls) -> list[Self]:
        return [cls(dimensions=2, expand=4)]


class VectorField(DiscriminantField):
    def encode(self, column: Vectors) -> Vectors:
        if not self.settings.length:  # It has learned no vector, and so has nothing to compare one with.
            return Vectors(np.zeros_like(column.offsets), column.positions[:0], column.values[:0])
        return rounded(column)

    def modelled(self, items: Vectors) -> Vectors:
        if not self.settings.expand:
            return items
        offsets, positions, values = _expand(items.offsets, items.values, self.settings.length, self.settings.expand)
        return Vectors(offsets, positions, read_only(values))

    def growth(self, items: Vectors, *, exact: bool) -> Size:
        if self.settings.expand:
            return super().growth(items, exact=exact)
        return Size(cells=self._moments.new_planes(items))

    def describe(self, scorer: DiscriminantScorer, items: Vectors, amounts: Floats, pairs: Ints) -> Contributions:
        """Calibration scales a row's terms alike."""
        if self.settings.expand or self.settings.length > _MOST_EXPLAINED:
            return super().describe(scorer, items, amounts, pairs)
        rows, positions = rows_of_items(items.offsets), items.positions
        slopes, pivots = np.array([(fitted.slopes, fitted.pivot) for fitted in scorer.classes]).transpose(1, 0, 2)
        places = pairs[rows], positions[:, None]
        of_winner, of_rival = (slopes[places] * (items.values[:, None] - pivots[places])).T
        raw = log_odds_between(scorer.evidence(items, calibrated=False).values, pairs)
        factors = np.divide(amounts, raw, out=np.zeros(len(raw)), where=raw != 0)
        names = self.settings.dimensions if isinstance(self.settings.dimensions, tuple) else range(self.settings.length)

        def describe(chosen: Ints) -> dict[str, list[Any]]:
            return {
                "feature": [str(names[at]) for at in positions[chosen].tolist()],
                "value": items.values[chosen].tolist(),
            }

        return Contributions(items.offsets, (of_winner - of_rival) * factors[rows], positions, describe)


@inlined
def _hadamard(numbers: Floats) -> None:
    """The Walsh-Hadamard transform, in place. The length is a power of two."""
    step = 1
    while step < len(numbers):
        for start in range(0, len(numbers), 2 * step):
            for at in range(u64(start), u64(start + step)):
                first, second = numbers[at], numbers[at + u64(step)]
                numbers[at], numbers[at + u64(step)] = first + second, first - second
        step *= 2


@kernel
def _expand(offsets: Ints, values: Floats, length: int, features: int) -> tuple[Ints, Ids, Floats]:
    """max(0, Rx), at unit length. Each block of R flips fixed signs and takes a Hadamard transform, twice.

    Snapshots depend on it. It only adds, multiplies and takes one square root, so every machine agrees.
    """
    width = 64
    while width < length:
        width *= 2
    blocks, rows = -(-features // width), len(offsets) - 1
    signs, numbers = np.empty((2, blocks * width)), np.empty(blocks * width)
    for at in range(blocks * width):
        bits = mix(u64(at + 1))
        signs[0, at], signs[1, at] = 1.0 - 2.0 * (bits & u64(1)), 1.0 - (bits & u64(2))
    bounds, size = np.zeros(rows + 1, np.int64), 0
    positions, kept = np.empty(rows * features, np.int32), np.empty(rows * features)
    for row in range(rows):
        if offsets[row + 1] > offsets[row]:
            for start in range(0, blocks * width, width):
                block = numbers[start : start + width]
                block[length:] = 0.0
                for at in range(length):
                    block[at] = values[offsets[row] + at] * signs[0, start + at]
                _hadamard(block)
                for at in range(width):
                    block[at] *= signs[1, start + at]
                _hadamard(block)
            for at in range(features):
                numbers[at] = max(numbers[at], 0.0)
            size = keep_on_grid(numbers[:features], positions, kept, size)
        bounds[row + 1] = size
    return bounds, positions[:size], kept[:size]
