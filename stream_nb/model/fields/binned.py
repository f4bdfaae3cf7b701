"""Numbers counted on a fixed fine grid, which is cut into bins of equal mass when scored.

The grid never moves, so the counts do not depend on the order of events.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import force_setattr

from stream_nb.model.columns.features import Features
from stream_nb.model.fields.tabular import NumericField, NumericScorer, NumericSettings
from stream_nb.model.kernels import Flags, Floats, Ids, Ints, from_bytes, inlined, kernel, offsets_of, u64
from stream_nb.model.limits import Limits
from stream_nb.model.scoring.evidence import MISSING, UNKNOWN, Evidence
from stream_nb.model.scoring.field_scorer import LeftOut
from stream_nb.model.tables.bags import Bags
from stream_nb.model.tables.histogram import GrowingHistogram
from stream_nb.model.tables.sizes import Size, StoredSize
from stream_nb.settings import require, require_positive, require_whole

# A code is a feature's number above a cell: a sign, an exponent and up to 32 bits of mantissa.
_CELL_BITS = 44
_CELL_MASK = 2**_CELL_BITS - 1


class Binned(NumericSettings, frozen=True, kw_only=True):
    """Numbers of any shape, counted in bins.

    Values are counted by their leading `bits` of mantissa and cut into `bins` of equal mass when
    scored (by default, the cube root of their number). Or give the `edges` yourself.
    """

    alpha: float = 1.0
    bins: int | None = None
    bits: int = 12
    edges: tuple[float, ...] | None = None

    scoring_only = ("alpha", "bins")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("alpha", self.alpha)
        require_whole("bits", self.bits, 0, 32)
        if self.bins is not None:
            require_whole("bins", self.bins, 2, 10_000)
        if self.edges is not None:
            edges = tuple(map(float, self.edges))
            rising = all(a < b for a, b in itertools.pairwise((-math.inf, *edges, math.inf)))
            require(edges and rising, "edges", "finite numbers in rising order", self.edges)
            require(self.bins is None, "bins", "left out when edges are given", self.bins)
            force_setattr(self, "edges", edges)

    def new_field(self, name: str, limits: Limits, rules: int) -> BinnedField:
        return BinnedField(name, self, limits, rules)


class BinnedField(NumericField):
    def __init__(self, name: str, settings: Binned, limits: Limits, rules: int) -> None:
        super().__init__(name, settings, limits, rules)
        self._grid = GrowingHistogram()
        # As they were last cut, with the classes that they were cut for. Until a refit, new values are added to them.
        self._cut: tuple[Ints, _Bins] | None = None
        self._edges = np.array(settings.edges or (), np.float64)
        self.key_limit = "categories"

    def cells_of(self, values: Floats) -> Ints:
        """Cell numbers, which rise with the values."""
        if len(self._edges):
            return np.searchsorted(self._edges, values, side="right")
        bits = (values + 0.0).view(np.int64)  # Adding zero turns -0.0 into 0.0.
        ordered = (bits ^ ((bits >> 63) & (2**63 - 1))) >> (52 - self.settings.bits)
        return ordered + 2 ** (11 + self.settings.bits)  # type: ignore[no-any-return]

    def _lower_edge(self, cell: int) -> float:
        if len(self._edges):
            return float(self._edges[cell - 1]) if cell else -np.inf
        ordered = (cell - 2 ** (11 + self.settings.bits)) << (52 - self.settings.bits)
        return float(np.int64(ordered if ordered >= 0 else ordered ^ (2**63 - 1)).view(np.float64))

    def _codes(self, items: Features, numbers: Ids, given: Ints) -> Ints:
        features = numbers[items.index[given]].astype(np.int64)
        return features << _CELL_BITS | self.cells_of(items.values[given])

    def learn(self, items: Features, classes: Ints, weights: Ints, class_count: int) -> None:
        given = np.flatnonzero(items.given())
        codes, sizes = self._codes(items, self._admit(items), given), np.diff(np.searchsorted(given, items.offsets))
        classes, weights = np.repeat(classes, sizes), np.repeat(weights, sizes)
        self._grid.make_room(class_count)
        self._grid.add_codes(codes, classes, weights)
        if self._cut and len(self._cut[1].feature_totals) == len(self.features):
            active, old = self._cut
            bins = _Bins._make([*old[:2], *map(np.ndarray.copy, old[2:])])  # Scorers have the old ones.
            _add_to_bins(bins, float(self.settings.alpha), active, codes, classes, weights)
            self._cut = active, bins
        else:
            self._cut = None

    def deferrable(self, value: Any) -> tuple[Any, int] | None:
        held = super().deferrable(value)  # A cell has a count for every class, so with many it counts as several.
        return held and (held[0], held[1] * (1 + self._grid.classes // 128))

    def refit(self) -> None:
        self._cut = None

    def scorer(self, active: Ints) -> BinnedScorer:
        if self._cut is None or not (self._cut[0] is active or np.array_equal(self._cut[0], active)):
            grid, wanted, alpha = self._grid.whole(), self.settings.bins or 0, float(self.settings.alpha)
            given = len(self._edges) + 1 if len(self._edges) else 0
            self._cut = (
                active,
                _Bins(*_cut_bins(grid.codes, grid.counts, active, len(self.features), wanted, given, alpha)),
            )
        return BinnedScorer(self, *self._cut)

    @property
    def held(self) -> Size:
        return Size(len(self._grid), 0, 0, len(self.features))

    def growth(self, items: Features, *, exact: bool) -> Size:
        if not exact:
            return Size(len(items.values), 0, 0, len(items.names))
        numbers = self.numbers(items.names)
        new = self._new_features(items, numbers)
        numbers[new] = -1 - np.arange(len(new))  # Codes that are in no grid, and differ by feature.
        return Size(self._grid.count_new(self._codes(items, numbers, np.flatnonzero(items.given()))), 0, 0, len(new))

    def bytes_for(self, size: Size, classes: int) -> int:
        """The grid has a count for every class, and is copied when it grows. Each bin takes two more."""
        bins = size.features * (len(self._edges) + 1) if len(self._edges) else 0
        return size.keys * (40 + 24 * classes) + (16 * bins + 8 * size.features) * classes

    def measure(self, state: dict[str, Any]) -> StoredSize:
        keys, classes, negative = 0, set[str](), False
        for by_class in state.values():
            cells, counts = (np.frombuffer(b"".join(part), np.int64) for part in zip(*by_class.values(), strict=True))
            keys += len(np.unique(cells))
            classes.update(by_class)
            negative |= bool(counts.min() < 0)
        return StoredSize(Size(keys, 0, 0, len(state)), classes, negative)

    def state(self, labels: Sequence[str]) -> dict[str, Any]:
        grid, state = self._grid.whole(), dict[str, Any]()
        codes = grid.codes
        for name, number in sorted(self.features.items()):
            part = slice(*np.searchsorted(codes, [number << _CELL_BITS, (number + 1) << _CELL_BITS]))
            counts, cells = grid.counts[part], codes[part] & _CELL_MASK
            for owner in sorted(np.flatnonzero(counts.any(axis=0)).tolist(), key=labels.__getitem__):
                used = np.flatnonzero(counts[:, owner])
                stored = [cells[used].tobytes(), counts[used, owner].tobytes()]
                state.setdefault(name, {})[labels[owner]] = stored
        return state

    def add_state(self, state: dict[str, Any], classes: Mapping[str, int]) -> None:
        self._grid.make_room(len(classes))
        parts, self._cut = [], None
        for name, by_class in state.items():
            for label, stored in by_class.items():
                cells, counts = (from_bytes(raw, np.int64) for raw in stored)
                owners = np.full(len(cells), classes[label])
                parts.append([self._number(name) << _CELL_BITS | cells, owners, counts])
        if parts:
            self._grid.add_codes(*np.concatenate(parts, axis=1))

    def counts(self, labels: Sequence[str]) -> dict[Any, dict[str, int]]:
        """By feature and the lower edge of the grid cell."""
        names, table = list(self.features), dict[Any, dict[str, int]]()
        grid = self._grid.whole()
        for row, owner in np.argwhere(grid.counts).tolist():
            number, cell = divmod(int(grid.codes[row]), 2**_CELL_BITS)
            key = (names[number] or self.name, self._lower_edge(cell))
            table.setdefault(key, {})[labels[owner]] = int(grid.counts[row, owner])
        return table


class _Bins(NamedTuple):
    """Feature `f` has the bins from `firsts[f]` to `firsts[f + 1]`. The last four have a column for each class.

    `log_counts` are log(n_bc + alpha), and `log_totals` are log(N_c + alpha B) for the feature's B bins.
    """

    firsts: Ints
    lowest_cells: Ints
    counts: Ints
    feature_totals: Ints
    log_counts: Floats
    log_totals: Floats


class BinnedScorer(NumericScorer):
    def __init__(self, field: BinnedField, active: Ints, bins: _Bins) -> None:
        super().__init__(field, active)
        self._bins, self._cells_of, self._alpha = bins, field.cells_of, float(field.settings.alpha)

    def _constant(self) -> Flags:
        filled = offsets_of(self._bins.counts.sum(axis=1) > 0)
        return np.diff(filled[self._bins.firsts]) == 1  # type: ignore[no-any-return]

    def evidence(self, items: Features, calibrated: bool) -> Evidence:
        evidence, cells = self._empty_evidence(items.offsets, len(items.index)), self._cells_of(items.values)
        _score(self._bins, items.index, self._numbers(items), items.values, cells, evidence.features, evidence.values)
        return evidence

    def left_out_evidence(self, bags: Bags, left_out: LeftOut) -> Evidence:
        """The bins stay as they were cut with the event in them."""
        evidence = self.sample_evidence(bags)
        _leave_out(self._bins, self._alpha, self._cells_of(bags.values), left_out, evidence)
        return evidence


@inlined
def _smoothed_log(count: int, bins: int, alpha: float) -> Any:
    return np.log(max(count, 0) + alpha * max(bins, 1))


@kernel
def _cut_bins(
    codes: Ints, counts: Ints, active: Ints, features: int, wanted: int, given: int, alpha: float
) -> tuple[Ints, Ints, Ints, Ints, Floats, Floats]:
    """The arrays of `_Bins`, with `wanted` bins for each feature, or else the cube root of its number of values.

    A bin closes once it holds its share of the mass that is left. A cell with a whole share, such
    as zero rainfall, gets a bin to itself. With `given` edges, cells are bins already.
    """
    masses, totals = np.zeros(len(codes), np.int64), np.zeros((features, len(active)), np.int64)
    for at, code in enumerate(codes):
        for column, owner in enumerate(active):
            masses[at] += max(counts[at, owner], 0)
            totals[code >> _CELL_BITS, column] += max(counts[at, owner], 0)
    firsts, bin_of = np.zeros(features + 1, np.int64), np.zeros(len(codes), np.int64)
    lowest = np.empty(given * features if given else len(codes), np.int64)
    at = size = 0
    for feature in range(features):
        left = totals[feature].sum()
        bins_left, held, share = wanted or max(2, round(left ** (1 / 3))), 0, 0.0
        for cell in range(given if left else 0):
            lowest[size] = cell
            size += 1
        while at < len(codes) and codes[at] >> _CELL_BITS == feature:
            mass, cell = masses[at], codes[at] & _CELL_MASK
            if mass and not given and (held == 0 or (bins_left and max(held, mass) >= share)):
                lowest[size], share = cell, left / bins_left
                size, held, bins_left = size + 1, 0, bins_left - 1
            bin_of[at] = firsts[feature] + cell if given else size - 1
            at, held, left = at + 1, held + mass, left - mass
        firsts[feature + 1] = size
    tallies, table = np.zeros((size, len(active)), np.int64), np.empty((size, len(active)))
    for at, mass in enumerate(masses):
        for column in range(len(active) if mass else 0):
            tallies[bin_of[at], column] += max(counts[at, active[column]], 0)
    log_totals = np.empty(totals.shape)
    for feature in range(features):
        for column in range(len(active)):
            log_totals[feature, column] = _smoothed_log(
                totals[feature, column], firsts[feature + 1] - firsts[feature], alpha
            )
            for at in range(firsts[feature], firsts[feature + 1]):
                table[at, column] = _smoothed_log(tallies[at, column], 1, alpha)
    return firsts, lowest, tallies, totals, table, log_totals


@inlined
def _find_bin(lowest_cells: Ints, first: int, bins: int, cell: int) -> int:
    """The last bin that starts at or below the cell, or else the first. The search has no branch."""
    while bins > 1:
        half = bins >> 1
        not_above = (lowest_cells[u64(first + half)] - cell - 1) >> 63  # All ones, or zero.
        first += half & not_above
        bins -= half
    return first


@kernel
def _add_to_bins(table: _Bins, alpha: float, active: Ints, codes: Ints, classes: Ints, weights: Ints) -> None:
    firsts, lowest_cells, counts, totals, log_counts, log_totals = table
    for at, code in enumerate(codes):
        feature = code >> _CELL_BITS
        bins = firsts[feature + 1] - firsts[feature]
        for column, owner in enumerate(active):
            if owner == classes[at] and bins:
                found = _find_bin(lowest_cells, firsts[feature], bins, code & _CELL_MASK)
                counts[found, column] += weights[at]
                totals[feature, column] += weights[at]
                log_counts[found, column] = _smoothed_log(counts[found, column], 1, alpha)
                log_totals[feature, column] = _smoothed_log(totals[feature, column], bins, alpha)


@kernel
def _score(table: _Bins, index: Ids, numbers: Ids, values: Floats, cells: Ints, features: Ids, out: Floats) -> None:
    """evidence_c = log((n_bc + alpha) / (N_c + alpha B)), for the value's bin b of the B bins."""
    firsts, lowest_cells, _, _, log_counts, log_totals = table
    for at in range(len(values)):
        feature = numbers[u64(index[at])]
        bins = firsts[feature + 1] - firsts[feature] if feature >= 0 else 0
        if np.isnan(values[at]) or bins == 0:
            features[at] = MISSING if np.isnan(values[at]) else UNKNOWN
            continue
        features[at], found = feature, _find_bin(lowest_cells, firsts[feature], bins, cells[at])
        for column in range(out.shape[1]):
            out[at, column] = log_counts[u64(found), column] - log_totals[u64(feature), column]


@kernel
def _leave_out(table: _Bins, alpha: float, cells: Ints, left_out: LeftOut, evidence: Evidence) -> None:
    """Score each value again in its own class, with its copies taken out of n_bc and N_c."""
    firsts, lowest_cells, counts, feature_totals, _, _ = table
    offsets, features, out, _ = evidence
    true_columns, copies, _, _, _, _ = left_out
    for row, column in enumerate(true_columns):
        for at in range(offsets[row], offsets[row + 1]):
            feature = features[at]
            if feature < 0:
                continue
            bins = firsts[feature + 1] - firsts[feature]
            count = counts[_find_bin(lowest_cells, firsts[feature], bins, cells[at]), column]
            taken = min(copies[row], count)
            total = feature_totals[feature, column] - taken
            out[at, column] = _smoothed_log(count - taken, 1, alpha) - _smoothed_log(total, bins, alpha)
