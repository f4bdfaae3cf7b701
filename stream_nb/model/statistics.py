"""The statistics that every event without a tenant adds to, with their limits and their stored form."""

import abc
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_nb.errors import InvalidSetting, LimitReached, brief
from stream_nb.model.calibration.calibrator import Calibrator
from stream_nb.model.calibration.sample import Entries, Sample, content_hashes
from stream_nb.model.capacity import Capacity, Extent, limit_passed
from stream_nb.model.classes import Classes, Targets
from stream_nb.model.columns.batch import Batch
from stream_nb.model.digest import digest_of
from stream_nb.model.fields.base import Field
from stream_nb.model.kernels import Flags, Ints
from stream_nb.model.limits import MAX_CLASSES
from stream_nb.model.recent.blend import Blend
from stream_nb.model.recent.follower import DriftFollower
from stream_nb.model.schema import Schema
from stream_nb.model.scoring.scorer import Scorer, SharedScorer
from stream_nb.model.settings import ModelSettings, stored_settings
from stream_nb.model.tables.sizes import Size


class _Contents(NamedTuple):
    """Of a stored model: each field's size, the classes with any statistic, and whether one is below zero."""

    sizes: list[Size]
    classes: set[str]
    negative: bool


class _Version:
    """How many times one set of fields has changed the tables that scorers read."""

    number = 0


class Statistics(abc.ABC):
    """The part of a `Model` that counts. It holds the calibrator only in order to store it.

    `imported` marks counts that came without their events: they have no event priors and no calibration.
    """

    def __init__(self, settings: ModelSettings) -> None:
        self.schema = Schema(settings)
        self.settings = self.schema.settings
        self.calibrator: Calibrator | None = None
        self.imported = False
        # Events learned or retracted: in all, and when the calibrator and its blend were last fitted.
        self.changes = self.changes_at_fit = self.changes_at_blend = 0
        self._clear()

    def _clear(self) -> None:
        self.fields = [self._new_field(name) for name, _ in self.schema.fields]
        self.capacity = Capacity(self.fields, self.settings.limits)
        self.classes = Classes()
        self.sample = Sample()
        self.recent = DriftFollower(self.settings.fields_with_their_own_paths())
        # Whether a statistic may have gone back to zero, or may yet. It keeps its place until `_reclaim`.
        self._cancels = False
        self._reclaimed_at: int | None = None
        self._version = _Version()

    def _new_field(self, name: str) -> Field:
        return self.settings.fields[name].new_field(name, self.settings.limits, self.schema.rules)

    @abc.abstractmethod
    def build_scorer(self) -> Scorer: ...

    @abc.abstractmethod
    def _add_to_fields_in_use(
        self, items: Sequence[Any], classes: Ints, weights: Ints, shared: SharedScorer
    ) -> None: ...

    def decide(self, settings: ModelSettings) -> None:
        """Take these settings where the model's own are undecided. Such a field has learned nothing yet."""
        undecided, self.schema = self.settings.undecided, Schema(self.settings.following(settings))
        self.settings = self.schema.settings
        for at, field in enumerate(self.fields):
            if field.name in undecided and not self.settings.fields[field.name].undecided:
                self.fields[at] = self._new_field(field.name)
                self.fields[at].add_state(field.state(self.classes.names), self.classes.numbers)
        self.capacity.forget_margin()

    @property
    def labels_learned(self) -> int:
        return sum(self.classes.counts.tolist())

    def class_names(self) -> set[str]:
        """A class whose labels have all been retracted is not among them."""
        return set(itertools.compress(self.classes.names, self._learned_classes().tolist()))

    def _learned_classes(self) -> Flags:
        """Which classes have labels, or imported counts."""
        learned: Flags = self.classes.counts[: len(self.classes.names)] > 0
        return learned | (self._ngram_totals() > 0) if self.imported else learned

    def _ngram_totals(self) -> Ints:
        class_count = len(self.classes.names)
        return sum((field.ngram_totals(class_count) for field in self.fields), np.zeros(class_count, np.int64))

    @property
    def bytes_held(self) -> int:
        """What counts towards `limits.model_bytes`."""
        return self._extent().bytes_in(self.fields)

    def add_counts(self, items: Sequence[Any], targets: Targets) -> None:
        """Add each field's items as imported counts, with no events behind them. Raises `LimitReached`."""
        self.mark_imported()
        if problem := self._limit_in_the_way(items, targets):
            raise LimitReached(problem)
        self._add_to_fields(items, self.classes.admit_all(targets), targets.weights)

    def mark_imported(self) -> None:
        if self.settings.priors == "events":
            raise InvalidSetting(
                "imported counts say nothing of events, so model.priors must be "
                '"proportional", "uniform" or a table of shares'
            )
        self.imported, self.calibrator = True, None

    def _learn_range(
        self, batch: Batch, targets: Targets, rows: slice, shared: SharedScorer | None, hashes: Ints
    ) -> None:
        start, stop = rows.start, rows.stop
        items, part = self._encode(batch.part(start, stop)), targets.part(start, stop)
        problem = self._limit_in_the_way(items, part)
        if problem is None:
            hashes[rows] = self._add(items, part, shared)
        elif stop - start > 1:
            self._learn_range(batch, targets, slice(start, (start + stop) // 2), shared, hashes)
            self._learn_range(batch, targets, slice((start + stop) // 2, stop), shared, hashes)
        elif self._reclaim():
            if shared:  # Until now it has scored from the fields that were replaced.
                shared.replace(self.build_scorer())
            self._learn_range(batch, targets, rows, shared, hashes)
        else:
            raise LimitReached(problem, learned=start)

    def _limit_in_the_way(self, items: Sequence[Any], targets: Targets) -> str | None:
        new_classes = set(targets.names).difference(self.classes.numbers)
        return self.capacity.limit_in_the_way(items, len(self.classes.names), len(new_classes))

    def _extent(self) -> Extent:
        return self.capacity.held(len(self.classes.names))

    def _reclaim(self) -> bool:
        """Give up the places of all that was retracted, so that limits see only the statistics.

        It rebuilds the model. Returns False, having done nothing, if there can be no such place.
        """
        if not self._cancels or self._reclaimed_at == self.changes:
            return False
        self._restore(self.state())
        return True

    def _restore(self, state: dict[str, Any]) -> None:
        self._clear()
        self._add_state(state, keep_retracted_classes=False)
        self.recent.blend = msgspec.convert(state["blend"], Blend | None)
        self.changes = self._reclaimed_at = state["changes"][0]

    def _add(self, items: list[Any], targets: Targets, shared: SharedScorer | None) -> Ints:
        classes, weights = self.classes.admit_all(targets), targets.weights
        self._cancels |= self.classes.count(classes, weights)
        self.changes += len(classes)
        bags = [field.bags(part) for field, part in zip(self.fields, items, strict=True)]
        entries = Entries.of(bags, classes, weights)
        if len(targets.times):
            self.recent.remember(entries, targets.times, self.classes.names)
        if shared:
            self._add_to_fields_in_use(items, classes, weights, shared)
        else:
            self._add_to_fields(items, classes, weights)
            self.recent.count()
        self.sample.add(entries, len(self.classes.names))
        return entries.hashes

    def _add_to_fields(self, items: Sequence[Any], classes: Ints, weights: Ints) -> None:
        self._version.number += 1
        for field, part in zip(self.fields, items, strict=True):
            field.learn(part, classes, weights, len(self.classes.names))

    def identities(self, batch: Batch, targets: Targets) -> Ints:
        """A hash of each event and its class, which a label shares with its retraction. Good in one process."""
        bags = [field.bags(part) for field, part in zip(self.fields, self._encode(batch), strict=True)]
        classes = np.array(list(map(hash, targets.names)), np.int64)
        return content_hashes(bags, batch.size)[0] ^ classes[targets.codes]

    def _encode(self, batch: Batch) -> list[Any]:
        return [field.encode(column) for field, column in zip(self.fields, batch.columns, strict=True)]

    def statistics(self) -> dict[str, Any]:
        """The non-zero statistics, in canonical order."""
        counts = zip(self.classes.names, self.classes.counts.tolist(), strict=False)
        return {
            "classes": {name: count for name, count in sorted(counts) if count},
            "fields": {field.name: field.state(self.classes.names) for field in self.fields},
        }

    def digest(self) -> str:
        return digest_of(self.statistics())

    def state(self) -> dict[str, Any]:
        """The whole model as plain values and bytes."""
        return {
            "settings": msgspec.to_builtins(self.settings),
            "label_types": dict(sorted(zip(self.classes.names, self.classes.types, strict=True))),
            "imported": self.imported,
            "statistics": self.statistics(),
            "sample": self.sample.state(self.classes.names),
            **self.recent.state(self.classes.names),
            "calibrator": msgspec.to_builtins(self.calibrator),
            "changes": [self.changes, self.changes_at_fit],
        }

    def merge(self, state: dict[str, Any]) -> None:
        """Add another model's `state`. Raises `InvalidSetting` or `LimitReached`, with no change."""
        self._require_alike(state)
        self.decide(stored_settings(state["settings"]))
        theirs, limits = self._contents_of(state), self.settings.limits

        def bound(combine: Callable[[Size, Size], Size], classes: Iterable[str]) -> Extent:
            sizes = list(map(combine, self._extent().sizes, theirs.sizes))
            return Extent(sizes, len(self.classes.numbers.keys() | classes))

        if (
            limit_passed(self.fields, limits, bound(Size.plus, map(self.settings.class_for, state["label_types"])))
            is None
        ):
            self._add_state(state, keep_retracted_classes=True)
            return
        # Whether it fits depends on what they share. The larger of the two bounds the cost of trying.
        self._reclaim()
        problem = limit_passed(self.fields, limits, bound(Size.at_least, theirs.classes))
        if problem is None:
            before, imported, calibrator = self.state(), self.imported, self.calibrator
            self._add_state(state, keep_retracted_classes=False)
            self._reclaim()
            if problem := limit_passed(self.fields, limits, self._extent()):
                self.imported, self.calibrator = imported, calibrator
                self._restore(before)
        if problem:
            raise LimitReached(f"together, {problem}")

    def _require_alike(self, state: dict[str, Any]) -> None:
        theirs = stored_settings(state["settings"])
        if differences := theirs.counting_differences(self.settings, paths=False):
            raise InvalidSetting("it was built with other field settings: " + "; ".join(differences))

    def _contents_of(self, state: dict[str, Any]) -> _Contents:
        statistics = state["statistics"]
        measured = [field.measure(statistics["fields"][field.name]) for field in self.fields]
        named = set(statistics["classes"]).union(*(stored.classes for stored in measured))
        classes = set(map(self.settings.class_for, named))
        negative = min(statistics["classes"].values(), default=0) < 0 or any(stored.negative for stored in measured)
        return _Contents([stored.size for stored in measured], classes, negative)

    def _add_state(self, state: dict[str, Any], *, keep_retracted_classes: bool) -> None:
        """A class with no statistics left is kept only for its slots in the sample."""
        contents = self._contents_of(state)
        renamed = {name: self.settings.class_for(name) for name in state["label_types"]}
        allowed = set(self.settings.classes or renamed.values())
        of_tenants = map(self.settings.class_for, (state.get("tenants") or {}).get("label_types", ()))
        if extra := contents.classes.union(of_tenants if self.settings.classes else ()) - allowed:
            raise InvalidSetting(f"it has the class {brief(min(extra))}, which model.classes lacks")
        kept = allowed.intersection(renamed.values()) if keep_retracted_classes else contents.classes
        renamed = {old: new for old, new in sorted(renamed.items()) if new in kept}
        if len(self.classes.numbers.keys() | kept) > MAX_CLASSES:
            raise InvalidSetting(f"it has more than {MAX_CLASSES} classes")
        if state["imported"]:
            self.mark_imported()
        self._version.number += 1
        ours = {
            old: self.classes.admit(new, state["label_types"][old] if old == new else "str")
            for old, new in renamed.items()
        }
        numbers = self.classes.numbers | ours
        for name, count in state["statistics"]["classes"].items():
            self.classes.counts[numbers[name]] += count
        for field in self.fields:
            field.add_state(state["statistics"]["fields"][field.name], numbers)
        self.sample.add_state({name: part for name, part in state["sample"].items() if name in ours}, numbers)
        self.recent.add_state(state, ours, self.classes.names)
        self.changes += state["changes"][0]
        self._cancels |= contents.negative or len(kept) > len(contents.classes)
        self._reclaimed_at = None
        self.capacity.forget_margin()
