"""Gaussian naive Bayes on exact sums."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from stream_nb.model.columns.features import Features
from stream_nb.model.fields.base import Moments
from stream_nb.model.fields.tabular import NumericField, NumericScorer, NumericSettings
from stream_nb.model.kernels import Flags, Floats, Ids, Ints, inlined, kernel, u64
from stream_nb.model.limits import Limits
from stream_nb.model.scoring.evidence import MISSING, UNKNOWN, Evidence
from stream_nb.model.scoring.field_scorer import LeftOut
from stream_nb.model.tables.bags import Bags
from stream_nb.model.tables.sizes import Size, StoredSize
from stream_nb.model.tables.sums import CELL_BYTES, Sums
from stream_nb.settings import require_one_of, require_positive

# A Gaussian's tail claims far more than real data bears out, and no weight can undo that. So for
# calibration, what one feature holds against a class levels off at this many nats.
_CAP = 8.0
_LEAST, _MOST = sys.float_info.min, sys.float_info.max


class Gaussian(NumericSettings, frozen=True, kw_only=True):
    """Numbers, each normal within a class.

    Every variance is raised by `var_smoothing` times that feature's overall variance, or with
    `smoothing="max"` times the largest overall variance in the field, as in scikit-learn.
    """

    var_smoothing: float = 1e-9
    smoothing: Literal["feature", "max"] = "feature"

    scoring_only = ("var_smoothing", "smoothing")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("var_smoothing", self.var_smoothing)
        require_one_of("smoothing", self.smoothing, "feature", "max")

    def new_field(self, name: str, limits: Limits, rules: int) -> GaussianField:
        return GaussianField(name, self, limits, rules)


class GaussianField(NumericField):
    def __init__(self, name: str, settings: Gaussian, limits: Limits, rules: int) -> None:
        super().__init__(name, settings, limits, rules)
        self._sums = Sums()

    def learn(self, items: Features, classes: Ints, weights: Ints, class_count: int) -> None:
        numbers = self._admit(items)
        self._sums.make_room(len(self.features), class_count)
        self._sums.add(items.offsets, items.index, numbers, items.values, classes, weights)

    def scorer(self, active: Ints) -> GaussianScorer:
        return GaussianScorer(self, active, self._sums.moments()[: len(self.features)])

    def moments(self, labels: Sequence[str]) -> dict[str, dict[str, Moments]]:
        table: dict[str, dict[str, Moments]] = {}
        for feature, cells in zip(self.features, self._sums.moments().tolist(), strict=False):
            for label, (count, mean, variance) in zip(labels, cells, strict=False):
                if count:
                    table.setdefault(feature or self.name, {})[label] = Moments(mean, variance)
        return table

    @property
    def held(self) -> Size:
        return Size(0, 0, self._sums.cells, len(self.features))

    def growth(self, items: Features, *, exact: bool) -> Size:
        cells = int(items.given().sum()) if exact else len(items.values)
        return Size(0, 0, cells, self._feature_growth(items, exact))

    def bytes_for(self, size: Size, classes: int) -> int:
        pairs = size.features * classes
        return 96 * pairs + 2 * CELL_BYTES * min(size.cells, pairs)

    def measure(self, state: dict[str, Any]) -> StoredSize:
        cells = [cell for by_class in state.values() for cell in by_class.items()]
        negative = any(int.from_bytes(count, "little", signed=True) < 0 for _, (count, _, _) in cells)
        return StoredSize(Size(0, 0, len(cells), len(state)), {label for label, _ in cells}, negative)

    def state(self, labels: Sequence[str]) -> dict[str, Any]:
        names, state = list(self.features), dict[str, Any]()
        cells = ((names[f], labels[c], sums) for f, c, sums in self._sums.totals() if any(sums))
        for name, label, sums in sorted(cells):
            state.setdefault(name, {})[label] = [
                total.to_bytes(total.bit_length() // 8 + 1, "little", signed=True) for total in sums
            ]
        return state

    def add_state(self, state: dict[str, Any], classes: Mapping[str, int]) -> None:
        numbers = list(map(self._number, state))
        self._sums.make_room(len(self.features), len(classes))
        for number, cells in zip(numbers, state.values(), strict=True):
            for label, stored in cells.items():
                count, total, squares = (int.from_bytes(raw, "little", signed=True) for raw in stored)
                self._sums.add_totals(number, classes[label], (count, total, squares))

    def counts(self, labels: Sequence[str]) -> dict[Any, dict[str, int]]:
        """By feature."""
        names, table = list(self.features), dict[str, dict[str, int]]()
        for feature, owner, (count, _, _) in self._sums.totals():
            if count:
                table.setdefault(names[feature] or self.name, {})[labels[owner]] = count
        return table


class GaussianScorer(NumericScorer):
    """`moments[feature, class]` are a count, a mean and a variance before smoothing."""

    def __init__(self, field: GaussianField, active: Ints, moments: Floats) -> None:
        super().__init__(field, active)
        settings, self._moments = field.settings, moments
        self._gaussians, self._floors = _fit(
            moments, active, float(settings.var_smoothing), settings.smoothing == "max"
        )

    def _constant(self) -> Flags:
        return self._floors == 0  # type: ignore[no-any-return]

    def _log_densities(self, items: Features) -> Evidence:
        evidence = self._empty_evidence(items.offsets, len(items.index))
        numbers = self._numbers(items)
        _score(self._gaussians, self._floors, items.index, numbers, items.values, evidence.features, evidence.values)
        return evidence

    def evidence(self, items: Features, calibrated: bool) -> Evidence:
        evidence = self._log_densities(items)
        _subtract_best(evidence.values, calibrated)
        return evidence

    def left_out_evidence(self, bags: Bags, left_out: LeftOut) -> Evidence:
        evidence = self._log_densities(self._unbagged(bags))
        _leave_out(self._moments, self._floors, self.active, bags.values, left_out, evidence)
        _subtract_best(evidence.values, True)
        return evidence


@inlined
def _gaussian(mean: float, variance: float, floor: float) -> tuple[float, Any, Any]:
    """The mean, 1 / sqrt(2 variance) and -log(variance) / 2, once smoothed."""
    variance = min(variance + floor, _MOST)
    return mean, np.sqrt(0.5 / variance), -0.5 * np.log(variance)


@inlined
def _log_density(x: float, mean: float, inverse_scale: float, log_peak: float) -> float:
    return log_peak - min(abs(x - mean) * inverse_scale, 1e140) ** 2


@kernel
def _fit(moments: Floats, active: Ints, share: float, of_largest: bool) -> tuple[Floats, Floats]:
    """Each class's Gaussian for each feature, and what smoothing adds to the feature's variances.

    That is 0 for a feature with no spread and -1 for one with no values. If a class has no value
    for a feature, the mean and variance over all classes are used.
    """
    gaussians = np.zeros((len(moments), len(active), 3))
    means, spreads, largest = np.zeros(len(moments)), np.zeros(len(moments)), 0.0
    for feature, cells in enumerate(moments):
        count = mean = variance = 0.0
        for owner in active:
            if cells[owner, 0] > 0:
                count += cells[owner, 0]
                part, gap = cells[owner, 0] / count, cells[owner, 1] - mean
                mean += part * gap
                between = (part * gap) * ((1 - part) * gap)
                variance = min((1 - part) * variance + part * cells[owner, 2] + between, _MOST)
        means[feature], spreads[feature] = mean, variance if count else -1.0
        largest = max(largest, variance)
    floors = spreads.copy()
    for feature, spread in enumerate(spreads):
        if spread > 0:
            floors[feature] = floor = max(share * (largest if of_largest else spread), _LEAST)
            for column, owner in enumerate(active):
                mean, variance = moments[feature, owner, 1], moments[feature, owner, 2]
                if moments[feature, owner, 0] == 0:
                    mean, variance = means[feature], spread
                fitted = gaussians[feature, column]
                fitted[0], fitted[1], fitted[2] = _gaussian(mean, variance, floor)
    return gaussians, floors


@inlined
def _score_columns(
    columns: int,
    gaussians: Floats,
    floors: Floats,
    index: Ids,
    numbers: Ids,
    values: Floats,
    features: Ids,
    out: Floats,
) -> None:
    for at in range(len(values)):
        x, number = values[at], numbers[u64(index[at])]
        feature = u64(number)
        if np.isnan(x) or number < 0 or floors[feature] < 0:
            features[at] = MISSING if np.isnan(x) else UNKNOWN
            for column in range(columns):
                out[at, column] = 0.0
            continue
        features[at] = number
        for column in range(columns):
            mean, inverse_scale = gaussians[feature, column, 0], gaussians[feature, column, 1]
            out[at, column] = _log_density(x, mean, inverse_scale, gaussians[feature, column, 2])


@kernel
def _score(
    gaussians: Floats, floors: Floats, index: Ids, numbers: Ids, values: Floats, features: Ids, out: Floats
) -> None:
    """evidence_c = -log(v_c) / 2 - (x - m_c)**2 / (2 v_c)."""
    if out.shape[1] == 2:  # Compiled with a constant, loops over classes disappear.
        _score_columns(2, gaussians, floors, index, numbers, values, features, out)
    else:
        _score_columns(out.shape[1], gaussians, floors, index, numbers, values, features, out)


@kernel
def _leave_out(
    moments: Floats, floors: Floats, active: Ints, values: Floats, left_out: LeftOut, evidence: Evidence
) -> None:
    """Score each value again in its own class, with the mean and variance of the others in it."""
    offsets, features, out, _ = evidence
    true_columns, copies, _, _, _, _ = left_out
    for row, column in enumerate(true_columns):
        for at in range(offsets[row], offsets[row + 1]):
            if features[at] < 0 or floors[features[at]] <= 0:
                continue
            cell, floor = moments[features[at], active[column]], floors[features[at]]
            count, gap, left = cell[0], values[at] - cell[1], cell[0] - copies[row]
            if left < 1:
                features[at] = UNKNOWN
                continue
            shift = copies[row] * (gap / left)
            variance = max(cell[2] - gap * shift, 0.0) * (count / left)
            mean, inverse_scale, log_peak = _gaussian(cell[1] - shift, variance, floor)
            out[at, column] = _log_density(values[at], mean, inverse_scale, log_peak)


@inlined
def _subtract_row_maxima(columns: int, flat: Floats) -> None:
    for at in range(len(flat) // columns):
        best = flat[at * columns]
        for column in range(1, columns):
            best = max(best, flat[at * columns + column])
        for column in range(columns):
            flat[at * columns + column] -= best


@kernel
def _subtract_best(out: Floats, capped: bool) -> None:
    """Give each value's best class 0. If `capped`, the others level off at -_CAP."""
    flat = out.reshape(-1)
    if out.shape[1] == 2:
        _subtract_row_maxima(2, flat)
    else:
        _subtract_row_maxima(out.shape[1], flat)
    if capped:
        for at in range(len(flat)):
            flat[at] = _CAP * flat[at] / (_CAP - flat[at])
