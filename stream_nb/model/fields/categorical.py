"""Categorical naive Bayes. A value that was never learned says nothing about any class."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.model.columns.factors import factorise
from stream_nb.model.columns.features import Features, pack_categories, pack_sets
from stream_nb.model.columns.texts import pack_texts
from stream_nb.model.fields.base import FieldSettings, over_arrays
from stream_nb.model.fields.tabular import TabularField, TabularScorer, by_feature
from stream_nb.model.kernels import Flags, Floats, Ids, Ints, kernel, offsets_of, u64, with_headroom, with_room
from stream_nb.model.limits import Limits
from stream_nb.model.rules import category_name
from stream_nb.model.scoring.evidence import UNKNOWN, Evidence
from stream_nb.model.scoring.field_scorer import LeftOut
from stream_nb.model.tables.bags import Bags
from stream_nb.model.tables.counts import CountArrays, Counts, log_count, spread_row, stored_cells
from stream_nb.model.tables.keys import KeyBatch, by_fingerprint, keys_from
from stream_nb.model.tables.sizes import Size, StoredSize
from stream_nb.model.tables.telling import telling_keys
from stream_nb.settings import require_positive

_LONGEST_REMEMBERED = 64
_remembered_name = functools.lru_cache(maxsize=4096)(category_name)


class Categorical(FieldSettings, frozen=True, kw_only=True):
    """Values from a set that need not be known beforehand."""

    alpha: float = 1.0

    takes = "categories"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("alpha", self.alpha)

    def pack(self, columns: Mapping[str, Any], limits: Limits) -> Features:
        paths = [self.path] if isinstance(self.path, str) else self.path or ()
        if any(map(over_arrays, paths)):
            named = by_feature(columns)
            return pack_sets(named if isinstance(named, Mapping) else {"": named}, limits.event_features)
        return pack_categories(by_feature(columns), limits.event_features)

    def new_field(self, name: str, limits: Limits, rules: int) -> CategoricalField:
        return CategoricalField(name, self, limits, rules)

    def example(self, number: int) -> str:
        return f"category {number % 7}"


class Categories(NamedTuple):
    """`Features` with none missing, and a key for each: its name, a zero byte and its value."""

    names: Sequence[str]
    offsets: Ints
    index: Ids  # type: ignore[assignment]
    values: Floats
    categories: Sequence[str]
    keys: KeyBatch

    def given(self) -> Flags:
        return np.ones(len(self.index), np.bool_)


class CategoricalField(TabularField):
    shares_tables = True

    def __init__(self, name: str, settings: Categorical, limits: Limits, rules: int) -> None:
        super().__init__(name, settings, limits, rules)
        self._table = Counts(settings.alpha)
        self._feature_of = np.zeros(16, np.int32)
        self.key_limit = "categories"

    def encode(self, column: Features) -> Categories:
        given = np.flatnonzero(column.given())
        index, values = column.index[given], column.values[given]
        # Only the pairs of feature and value that occur are spelled out.
        size = len(column.categories)
        pairs, codes = factorise(index * np.int64(size) + values.astype(np.int64))
        spelled = [_key(column.names[pair // size], column.categories[pair % size], self.rules) for pair in pairs]
        keys = keys_from(pack_texts(spelled))
        keys = KeyBatch(keys.data, keys.spans.take(codes, axis=0), keys.fingerprints[codes])
        offsets = np.searchsorted(given, column.offsets)
        return Categories(column.names, offsets, index, values, column.categories, keys)

    def learn(self, items: Categories, classes: Ints, weights: Ints, class_count: int) -> None:
        features = self._admit(items)[items.index]
        ids = self._table.keys.intern(items.keys)
        self._make_room(ids, features, class_count)
        self._table.add(ids, items.offsets, classes, weights, features)

    def _make_room(self, ids: Ids, features: Ids | list[int], class_count: int) -> None:
        """For keys that have just been interned, each of which is a value of that feature."""
        self._feature_of = with_room(self._feature_of, self._table.keys.size)
        self._feature_of[ids] = features
        self._table.make_room(class_count, len(self.features))

    def keep_headroom(self) -> None:
        self._table.keep_headroom()
        self._feature_of = with_room(self._feature_of, with_headroom(self._table.keys.size))

    def scorer(self, active: Ints) -> CategoricalScorer:
        return CategoricalScorer(self, active, self._table, self._feature_of)

    def telling(self, most: int) -> dict[int, list[tuple[float, str]]]:
        def spelled(key: bytes) -> str:
            name, value = _name_and_value(key)
            return f"{name or self.name} = {value}"

        return {
            c: [(score, spelled(key)) for score, key in keys] for c, keys in telling_keys(self._table, most).items()
        }

    def bags(self, items: Categories) -> Bags:
        return Bags(items.offsets, items.keys.fingerprints)

    @property
    def held(self) -> Size:
        return self._table.held._replace(features=len(self.features))

    def growth(self, items: Categories, *, exact: bool) -> Size:
        count = len(items.index)
        keys = self._table.keys.growth(items.keys) if exact else Size(count, len(items.keys.data))
        return Size(keys.keys, keys.long_key_bytes, count, self._feature_growth(items, exact))

    def bytes_for(self, size: Size, classes: int) -> int:
        return Counts.bytes_for(size, classes) + 32 * size.features * classes

    def measure(self, state: dict[str, Any]) -> StoredSize:
        size, classes, negative = Counts.measure(state)
        keys, offsets = bytes(state["keys"]), offsets_of(np.frombuffer(state["lengths"], np.int32)).tolist()
        features = {keys[start : keys.index(0, start)] for start in offsets[:-1]}
        return StoredSize(size._replace(features=len(features)), classes, negative)

    def state(self, labels: Sequence[str]) -> dict[str, Any]:
        return self._table.state(labels)

    def add_state(self, state: dict[str, Any], classes: Mapping[str, int]) -> None:
        ids = self._table.add_stored_keys(state)
        keys = self._table.keys.listed(ids.astype(np.int64))
        self._make_room(ids, [self._number(_name_and_value(key)[0]) for key in keys], len(classes))
        for cells in stored_cells(state, ids, classes.__getitem__):
            self._table.add(*cells, self._feature_of[cells[0]])

    def counts(self, labels: Sequence[str]) -> dict[Any, dict[str, int]]:
        """By feature and value."""
        rows = ((_name_and_value(key), row) for key, row in self._table.by_key(labels).items())
        return {(name or self.name, value): row for (name, value), row in rows}


class CategoricalScorer(TabularScorer):
    def __init__(self, field: CategoricalField, active: Ints, table: Counts, feature_of: Ids) -> None:
        super().__init__(field, active)
        self._table, self._feature_of = table, feature_of
        sizes = np.maximum(table.sizes, 1)[:, None]
        self._denominators = _logarithms(table.totals.take(active, axis=1) / table.alpha + sizes)

    def _constant(self) -> Flags:
        return self._table.sizes == 1  # type: ignore[no-any-return]

    def _look_up(self, ids: Ids, offsets: Ints) -> Evidence:
        evidence = self._empty_evidence(offsets, len(ids))
        _score(
            self._table.arrays,
            self._denominators,
            self._feature_of,
            self.active,
            ids,
            evidence.features,
            evidence.values,
        )
        return evidence

    def evidence(self, items: Categories, calibrated: bool) -> Evidence:
        return self._look_up(self._table.keys.find(items.keys), items.offsets)

    def sample_evidence(self, bags: Bags) -> Evidence:
        return self._look_up(self._table.keys.find(by_fingerprint(bags.keys)), bags.offsets)

    def left_out_evidence(self, bags: Bags, left_out: LeftOut) -> Evidence:
        ids = self._table.keys.find(by_fingerprint(bags.keys))
        evidence = self._look_up(ids, bags.offsets)
        _leave_out(self._table.arrays, self.active, ids, left_out, evidence)
        return evidence


def _key(name: str, category: str, rules: int) -> str:
    spell = _remembered_name if len(category) <= _LONGEST_REMEMBERED else category_name
    return f"{name}\0{spell(category, rules)}"


def _name_and_value(key: bytes) -> tuple[str, str]:
    name, _, value = key.decode(errors="surrogatepass").partition("\0")
    return name, value


@kernel
def _logarithms(values: Floats) -> Floats:
    """NumPy's vector code may round a value differently according to its place in the array."""
    return np.log(values)


@kernel
def _score(
    table: CountArrays, denominators: Floats, feature_of: Ids, active: Ints, ids: Ids, features: Ids, out: Floats
) -> None:
    """evidence_c = log(1 + n_vc / alpha) - log(N_c / alpha + K), for a feature with K values."""
    rows, owners, cells, _, totals, _, small_logs, alpha, _ = table
    counts = np.empty(totals.shape[1], np.int64)
    for at, key in enumerate(ids):
        if key < 0 or spread_row(rows, owners, cells, key, counts) == 0:
            features[at] = UNKNOWN
            continue
        features[at] = feature = feature_of[key]
        for column in range(len(active)):
            out[at, column] = log_count(counts[u64(active[column])], small_logs, alpha) - denominators[feature, column]


@kernel
def _leave_out(table: CountArrays, active: Ints, ids: Ids, left_out: LeftOut, evidence: Evidence) -> None:
    """Score each value again in its own class, with what is left out taken from n_vc and N_c.

    A value that no other event has is unknown.
    """
    rows, owners, cells, _, totals, sizes, small_logs, alpha, _ = table
    offsets, features, out, _ = evidence
    counts = np.empty(totals.shape[1], np.int64)
    true_columns, copies, others, other_items, _, _ = left_out
    # A set has several values of one feature.
    given, values_in_row = features.copy(), np.zeros(len(sizes), np.int64)
    for row, column in enumerate(true_columns):
        truth, in_row = active[column], given[offsets[row] : offsets[row + 1]]
        for feature in in_row:
            if feature >= 0:
                values_in_row[feature] = 0
        for feature in in_row:
            if feature >= 0:
                values_in_row[feature] += 1
        for at in range(offsets[row], offsets[row + 1]):
            feature = features[at]
            if feature < 0:
                continue
            anywhere = spread_row(rows, owners, cells, ids[at], counts)
            taken = min(copies[row] + other_items[at], counts[truth])
            if taken == anywhere:
                features[at] = UNKNOWN
                continue
            total = max(
                totals[feature, truth] - (copies[row] + others[row]) * values_in_row[feature], counts[truth] - taken
            )
            out[at, column] = log_count(counts[truth] - taken, small_logs, alpha) - np.log(
                total / alpha + sizes[feature]
            )
