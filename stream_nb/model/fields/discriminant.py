"""What vector and hashed fields share: a Gaussian for each class, with one covariance for all of them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.model.columns.vectors import Vectors
from stream_nb.model.fields.base import Field
from stream_nb.model.kernels import Floats, Ints, inlined, kernel, u64
from stream_nb.model.limits import Limits
from stream_nb.model.scoring.evidence import MISSING, UNKNOWN, Evidence, Weighting
from stream_nb.model.scoring.field_scorer import Contributions, FieldScorer, LeftOut, log_odds_between
from stream_nb.model.tables.bags import Bags
from stream_nb.model.tables.moments import VectorMoments
from stream_nb.model.tables.sizes import Size, StoredSize
from stream_nb.model.tables.whitening import Whitening, fit_whitening, one_thread

# For calibration, what a field holds against a class grows only as a logarithm past this many nats.
_KNEE = 50.0
# Between refits, a class's mean is brought up to date once this share of its labels has changed.
_STALE_SHARE = 1 / 64
# How many vectors are whitened at a time. A larger group of near copies is left out in parts.
_MOST_TOGETHER = 512
# Hashed and expanded vectors have unit length, and are rounded to this grid. Snapshots depend on it.
_GRID = 4096


class Fitted(NamedTuple):
    """A class's whitened mean, and its log density as `slopes @ (x - pivot)` plus what all classes share."""

    mean: Floats
    slopes: Floats
    pivot: Floats
    intercept: float


class DiscriminantField(Field):
    """Factorising the covariance is slow, so the last factor stands until `refit`."""

    shares_tables = False

    def __init__(self, name: str, settings: Any, limits: Limits, rules: int, dimensions: int) -> None:
        super().__init__(name, settings, limits, rules)
        self._moments, self.labels_a_refit = VectorMoments(dimensions), dimensions // 2
        self._whitening: Whitening | None = None
        self._learned_since_whitening = False
        # By class number, under that whitening; and how much weight each has gained or lost since.
        self._classes: dict[int, Fitted] = {}
        self._changes = np.zeros(0, np.int64)

    def modelled(self, items: Vectors) -> Vectors:
        """The vectors whose moments are kept."""
        return items

    def learn(self, items: Vectors, classes: Ints, weights: Ints, class_count: int) -> None:
        self._moments.make_room(class_count)
        self._moments.add(self.modelled(items), classes, weights)
        self._learned_since_whitening = True
        self._changes = np.append(self._changes, np.zeros(max(class_count - len(self._changes), 0), np.int64))
        np.add.at(self._changes, classes, np.abs(weights))

    def refit(self) -> None:
        if self._learned_since_whitening:
            self._whitening = None

    def scorer(self, active: Ints) -> DiscriminantScorer:
        counts = self._moments.counts
        if self._whitening is None:
            with one_thread():
                self._whitening = fit_whitening(self._moments)
            self._learned_since_whitening, self._classes, self._changes = False, {}, np.zeros(len(counts), np.int64)
        stale = [c for c in active.tolist() if c not in self._classes or self._changes[c] > _STALE_SHARE * counts[c]]
        if stale:
            self._update(stale, self._whitening)
        return DiscriminantScorer(self, active, self._whitening, [self._classes[c] for c in active], counts[active])

    def _update(self, numbers: list[int], whitening: Whitening) -> None:
        """A class with no vector takes the mean of them all."""
        counts = self._moments.counts[numbers, None]
        means = np.where(counts > 0, self._moments.class_sums()[numbers] / np.maximum(counts, 1), whitening.centre)
        with one_thread():
            whitened = whitening.whiten(means)
            slopes = whitening.slopes(whitened)
        pivots = (means + whitening.centre) / 2
        intercepts = (-(slopes * pivots).sum(axis=1)).tolist()
        self._classes.update(zip(numbers, map(Fitted, whitened, slopes, pivots, intercepts), strict=True))
        self._changes[numbers] = 0

    def describe(self, scorer: DiscriminantScorer, items: Vectors, amounts: Floats, pairs: Ints) -> Contributions:
        """Each row's log-odds, as one term."""
        return Contributions.one_a_row(amounts, {"feature": self.name})

    def bags(self, items: Vectors) -> Bags:
        return Bags(items.offsets, items.positions.astype(np.uint64), items.values)

    @property
    def size(self) -> int:
        return self._moments.dimensions if self._moments.counts.any() else 0

    @property
    def held(self) -> Size:
        """A cell is a whole plane of products."""
        return Size(cells=len(self._moments.products.planes))

    def growth(self, items: Vectors, *, exact: bool) -> Size:
        """Vectors on the grid have one digit, and so one plane."""
        return Size(cells=int(not self.held.cells))

    def bytes_for(self, size: Size, classes: int) -> int:
        """Factorising takes three full matrices for a moment."""
        dimensions = self._moments.dimensions
        return 8 * (size.cells + 6) * (self._moments.triangle + classes * dimensions)

    def measure(self, state: dict[str, Any]) -> StoredSize:
        negative = any(count <= 0 for count, _ in state["classes"].values())
        return StoredSize(Size(cells=len(state["products"])), set(state["classes"]), negative)

    def state(self, labels: Sequence[str]) -> dict[str, Any]:
        return self._moments.state(labels)

    def add_state(self, state: dict[str, Any], classes: Mapping[str, int]) -> None:
        self._moments.add_state(state, classes)
        self._whitening = None

    def counts(self, labels: Sequence[str]) -> dict[Any, dict[str, int]]:
        """How many vectors each class has, under the field's name."""
        counts = {label: count for label, count in zip(labels, self._moments.counts.tolist(), strict=False) if count}
        return {self.name: counts} if counts else {}


class DiscriminantScorer(FieldScorer):
    is_text = is_tabular = False
    feature_names = ("",)

    def __init__(
        self, field: DiscriminantField, active: Ints, whitening: Whitening, classes: Sequence[Fitted], counts: Ints
    ) -> None:
        self.name, self.active, self._field = field.name, active, field
        self._whitening, self.classes, self._counts = whitening, classes, counts
        # A row for each dimension.
        self._slopes = np.array([each.slopes for each in classes]).reshape(len(active), len(whitening.centre)).T.copy()
        self._intercepts = np.array([each.intercept for each in classes])

    def encode(self, column: Any) -> Any:
        return self._field.encode(column)

    def bags(self, items: Vectors) -> Bags:
        return self._field.bags(items)

    def _evidence(self, vectors: Vectors, values: Floats, calibrated: bool) -> Evidence:
        if values.size:
            values -= values.max(axis=1, keepdims=True)
        features = np.where(vectors.blank(), MISSING, 0 if (self._counts > 0).any() else UNKNOWN).astype(np.int32)
        values = -_KNEE * np.log1p(-values / _KNEE) if calibrated else values
        return Evidence(np.arange(len(values) + 1), features, values)

    def evidence(self, items: Vectors, calibrated: bool) -> Evidence:
        values = np.empty((len(items.offsets) - 1, len(self.active)))
        _score(self._field.modelled(items), self._slopes, self._intercepts, values)
        return self._evidence(items, values, calibrated)

    def count_known(self, items: Vectors, evidence: Evidence, counts: Ints) -> None:
        counts[:, 0] += evidence.features >= 0
        counts[:, 1] += evidence.features != MISSING

    def contributions(self, items: Vectors, calibrated: bool, weighting: Weighting, pairs: Ints) -> Contributions:
        evidence = self.evidence(items, calibrated)
        amounts = log_odds_between(evidence.values, pairs) * weighting.factors(evidence)
        return self._field.describe(self, items, amounts, pairs)

    def sample_evidence(self, bags: Bags) -> Evidence:
        return self.evidence(_unbagged(bags), calibrated=True)

    def left_out_evidence(self, bags: Bags, left_out: LeftOut) -> Evidence:
        blank = _unbagged(bags).blank()
        values, known = np.zeros((len(blank), len(self.active))), np.zeros(len(blank), np.bool_)
        means = np.array([each.mean for each in self.classes])
        with one_thread():
            for rows in _equal_groups(np.flatnonzero(~blank), left_out.groups):
                vectors = self._field.modelled(_unbagged(bags.take(rows.ravel())))
                whitened = self._whitening.whiten(vectors.grid(len(self._slopes))).reshape(*rows.shape, -1)
                own, weights = left_out.true_columns[rows[:, 0]], left_out.copies[rows].astype(np.float64)
                left = self._counts[own] - weights.sum(axis=1)
                distances = _left_out_distances(
                    whitened, weights, means, own, np.maximum(left, 1), self._whitening.per_label
                )
                values[rows], known[rows] = -distances / 2, left[:, None] >= 1
        evidence = self._evidence(_unbagged(bags), values, calibrated=True)
        evidence.features[~blank & ~known] = UNKNOWN
        return evidence


def _unbagged(bags: Bags) -> Vectors:
    return Vectors(bags.offsets, bags.keys.astype(np.int32), bags.values)


def _equal_groups(rows: Ints, groups: Ints) -> Iterator[Ints]:
    """The rows in matrices, in each of which a line is one group."""
    rows = rows[np.argsort(groups[rows], kind="stable")]
    ranks = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
    starts = np.flatnonzero(ranks % _MOST_TOGETHER == 0)
    sizes = np.diff(starts, append=len(rows))
    for size in np.unique(sizes).tolist():
        lines, step = rows[starts[sizes == size, None] + np.arange(size)], _MOST_TOGETHER // size
        yield from (lines[at : at + step] for at in range(0, len(lines), step))


def _left_out_distances(
    whitened: Floats, weights: Floats, means: Floats, own: Ints, left: Floats, per_label: float
) -> Floats:
    """Squared distances by group, member and class, with the group out of its class's mean and of the covariance.

    Let the rows of U be its members' gaps from that mean. The mean moves by -U'w / left, and the covariance loses
    U'AU, with A = per_label * (diag(w) + ww' / left). So by Woodbury's identity a gap v has the squared distance
    |v|² + (Uv)' (I - AUU')⁻¹ A (Uv).
    """
    (groups, size, dimensions), each = whitened.shape, np.arange(len(own))
    gaps = whitened - means[own, None]
    gram = gaps @ gaps.transpose(0, 2, 1)
    with_means = (gaps.reshape(-1, dimensions) @ means.T).reshape(groups, size, -1)
    between = means[own] @ means.T
    squares = (means**2).sum(axis=1)
    # With v = gap + step, the step leads from a class's mean to the group's own class's mean as it was.
    with_steps = with_means[each, :, own][:, :, None] - with_means
    step_squares = squares[own, None] - 2 * between + squares
    moves = weights / left[:, None]
    with_steps[each, :, own] = (gram @ moves[:, :, None])[:, :, 0]
    step_squares[each, own] = (with_steps[each, :, own] * moves).sum(axis=1)
    plain = np.einsum("gii->gi", gram)[:, :, None] + 2 * with_steps + step_squares[:, None]

    lost = per_label * weights[:, :, None] * (np.identity(size) + moves[:, None])
    # The covariance without the group is positive, unless retractions have overtaken their labels.
    roots = np.linalg.cholesky(lost) if per_label else lost
    shares, axes = np.linalg.eigh(roots.transpose(0, 2, 1) @ gram @ roots)
    turn = (roots @ axes / np.sqrt(np.maximum(1 - shares, 1e-4))[:, None]).transpose(0, 2, 1)
    of_gaps, of_steps = turn @ gram, turn @ with_steps
    extra = (of_gaps**2).sum(axis=1)[:, :, None] + 2 * of_gaps.transpose(0, 2, 1) @ of_steps
    return plain + extra + (of_steps**2).sum(axis=1)[:, None]  # type: ignore[no-any-return]


@inlined
def keep_on_grid(numbers: Floats, positions: Any, values: Floats, size: int) -> int:
    """Scale them to unit length, round them, and append those that are not 0. Returns the new size."""
    squares = 0.0
    for at in range(len(numbers)):
        squares += numbers[at] * numbers[at]
    scale = _GRID / np.sqrt(squares) if squares else 0.0
    for at in range(len(numbers)):
        if numbers[at]:
            positions[size], values[size] = at, min(max(np.rint(numbers[at] * scale), 1 - _GRID), _GRID - 1) / _GRID
            size += values[size] != 0
    return size


@kernel
def _score(vectors: Vectors, slopes: Floats, intercepts: Floats, out: Floats) -> None:
    """evidence_c = -(x - m_c)' P (x - m_c) / 2, without the x'Px that every class has."""
    offsets, positions, values = vectors
    for row in range(len(out)):
        sums = out[row]
        sums[:] = intercepts
        for item in range(offsets[row], offsets[row + 1]):
            value, of_dimension = values[u64(item)], slopes[u64(positions[u64(item)])]
            for column in range(len(sums)):
                sums[column] += value * of_dimension[column]
