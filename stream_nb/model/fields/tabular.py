"""What numeric and categorical fields share: features with names."""

import abc
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stream_nb.model.columns.features import Features, are_usable_numbers, pack_numbers
from stream_nb.model.columns.texts import pack_texts
from stream_nb.model.fields.base import Field, FieldSettings
from stream_nb.model.kernels import Fingerprints, Flags, Ids, Ints
from stream_nb.model.limits import Limits
from stream_nb.model.scoring.evidence import MISSING, Evidence, Weighting
from stream_nb.model.scoring.field_scorer import Contributions, FieldScorer, log_odds_between
from stream_nb.model.tables.bags import Bags
from stream_nb.model.tables.keys import keys_from


def by_feature(columns: Mapping[str, Any]) -> Any:
    """One path's column, or several, each named for its last step unless two would clash."""
    if len(columns) == 1:
        return next(iter(columns.values()))
    named = {path.removesuffix(".*").rpartition(".")[2]: column for path, column in columns.items()}
    return named if len(named) == len(columns) else columns


class TabularField(Field):
    """Features are numbered in order of arrival, and scored in the order of their names."""

    def __init__(self, name: str, settings: Any, limits: Limits, rules: int) -> None:
        super().__init__(name, settings, limits, rules)
        self.features: dict[str, int] = {}
        # Events nearly always have the names of the one before. This has those, the features held, and their numbers.
        self._last_numbers: tuple[Sequence[str] | None, int, Ids] = (None, 0, np.zeros(0, np.int32))

    def numbers(self, names: Sequence[str]) -> Ids:
        """The number of each feature, or -1."""
        last = self._last_numbers
        if last[0] is not names or last[1] != len(self.features):
            held = len(self.features)  # Before they are looked up, since another thread may be adding one.
            numbers = np.array([self.features.get(name, -1) for name in names], np.int32)
            self._last_numbers = last = names, held, numbers
        return last[2].copy()

    def _admit(self, items: Any) -> Ids:
        """Like `numbers`, after adding the features that have a value in these rows."""
        numbers = self.numbers(items.names)
        if -1 not in numbers.tolist():
            return numbers
        new = self._new_features(items, numbers)
        numbers[new] = [self._number(items.names[at]) for at in new]
        return numbers

    @staticmethod
    def _new_features(items: Any, numbers: Ids) -> Ints:
        """The positions in `items.names` of the features that have a value here and no number yet."""
        used = np.zeros(len(numbers), np.bool_)
        used[items.index[items.given()]] = True
        return np.flatnonzero(used & (numbers < 0))

    def _feature_growth(self, items: Any, exact: bool) -> int:
        return len(self._new_features(items, self.numbers(items.names)) if exact else items.names)

    def _number(self, name: str) -> int:
        return self.features.setdefault(name, len(self.features))


class TabularScorer(FieldScorer):
    is_text, is_tabular = False, True

    def __init__(self, field: TabularField, active: Ints) -> None:
        self.name, self.active, self._field = field.name, active, field
        self.feature_names = list(field.features)

    def encode(self, column: Any) -> Any:
        return self._field.encode(column)

    def bags(self, items: Any) -> Bags:
        return self._field.bags(items)

    @abc.abstractmethod
    def _constant(self) -> Flags:
        """By feature number, whether every value that was learned is the same."""

    def _empty_evidence(self, offsets: Ints, items: int) -> Evidence:
        return Evidence(offsets, np.empty(items, np.int32), np.empty((items, len(self.active))))

    def count_known(self, items: Any, evidence: Evidence, counts: Ints) -> None:
        known, given = evidence.features >= 0, evidence.features != MISSING
        if (constant := self._constant()).any():
            varies = ~(known & constant[np.maximum(evidence.features, 0)])
            known, given = known & varies, given & varies
        counts[:, 0] += evidence.count_in_rows(known)
        counts[:, 1] += evidence.count_in_rows(given)

    def contributions(self, items: Any, calibrated: bool, weighting: Weighting, pairs: Ints) -> Contributions:
        evidence = self.evidence(items, calibrated)
        evidence.values[evidence.features < 0] = 0.0
        amounts = log_odds_between(evidence.values, np.repeat(pairs, np.diff(items.offsets), axis=0))
        return self.describe(items)._replace(amounts=amounts * weighting.factors(evidence))

    def describe(self, items: Any) -> Contributions:
        def describe(chosen: Ints) -> dict[str, list[Any]]:
            names, values = [name or self.name for name in items.names], items.values[chosen].tolist()
            return {
                "feature": list(map(names.__getitem__, items.index[chosen].tolist())),
                "value": [items.categories[int(code)] for code in values] if items.categories else values,
            }

        return Contributions(items.offsets, np.zeros(len(items.index)), np.arange(len(items.index)), describe)


class NumericSettings(FieldSettings, frozen=True, kw_only=True):
    takes = "numbers"

    def pack(self, columns: Mapping[str, Any], limits: Limits) -> Features:
        return pack_numbers(by_feature(columns), limits.event_features)

    def example(self, number: int) -> float:
        return float(number)


class NumericField(TabularField):
    shares_tables = False

    def deferrable(self, value: Any) -> tuple[Any, int] | None:
        if type(value) is not dict or not value.keys() <= self.features.keys():
            return None
        if not are_usable_numbers(value.values(), self.limits.event_features):
            return None
        return dict(value), len(value) + 1

    def bags(self, items: Features) -> Bags:
        return Bags(items.offsets, _fingerprints(tuple(items.names)), items.values, items.index)


class NumericScorer(TabularScorer):
    def _numbers(self, items: Features) -> Ids:
        """Value `i` is of the feature numbered `result[items.index[i]]`, which is -1 if this scorer lacks it."""
        numbers = self._field.numbers(items.names)
        if len(self._field.features) > len(self.feature_names):  # The field has learned more since.
            numbers[numbers >= len(self.feature_names)] = -1
        return numbers

    def _unbagged(self, bags: Bags) -> Features:
        names = dict(zip(_fingerprints(tuple(self.feature_names)).tolist(), self.feature_names, strict=True))
        fingerprints, index = np.unique(bags.keys, return_inverse=True)
        listed = [names.get(key, "\0") for key in fingerprints.tolist()]  # No feature has a zero byte in its name.
        return Features(listed, bags.offsets, index.astype(np.int32), bags.values)

    def sample_evidence(self, bags: Bags) -> Evidence:
        return self.evidence(self._unbagged(bags), calibrated=True)


@functools.lru_cache(maxsize=16)
def _fingerprints(names: tuple[str, ...]) -> Fingerprints:
    return keys_from(pack_texts(names)).fingerprints
