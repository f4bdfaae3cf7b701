"""A naive Bayes model whose statistics depend only on which events it has learned."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_nb.errors import InvalidSetting, LimitReached, brief
from stream_nb.model.calibration.budget import hedge_for
from stream_nb.model.calibration.calibrator import Calibrator
from stream_nb.model.calibration.fit import fit_calibrator
from stream_nb.model.calibration.sample import Entries, Sample, content_hashes
from stream_nb.model.capacity import Capacity, Extent, limit_passed
from stream_nb.model.classes import Classes, Targets
from stream_nb.model.columns.batch import CHUNK_BYTES, Batch
from stream_nb.model.digest import digest_of
from stream_nb.model.fields.base import Field
from stream_nb.model.kernels import Flags, Floats, Ints
from stream_nb.model.labels import natural_order
from stream_nb.model.limits import MAX_CLASSES
from stream_nb.model.recent.blend import Blend
from stream_nb.model.recent.follower import DriftFollower
from stream_nb.model.schema import Schema
from stream_nb.model.scoring.field_scorer import FieldScorer
from stream_nb.model.scoring.measures import outcomes
from stream_nb.model.scoring.scorer import ActiveClasses, ModelFacts, Scorer, SharedScorer, Weights
from stream_nb.model.settings import ModelSettings, stored_settings
from stream_nb.model.tables.sizes import Size

# While others score, each chunk needs a new scorer, so chunks are larger. This bounds the work under the lock.
_SHARED_CHUNK_BYTES = 2**20
_LABELS_BETWEEN_BLENDS = 200


class _Contents(NamedTuple):
    """Of a stored model: each field's size, the classes with any statistic, and whether one is below zero."""

    sizes: list[Size]
    classes: set[str]
    negative: bool


class _Version:
    """How many times one set of fields has changed the tables that scorers read."""

    number = 0


class Model:
    """For one thread at a time. Other threads score through a `SharedScorer` that is given to `learn`.

    `imported` marks counts that came without their events: they have no event priors and no
    calibration.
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
        self.recent = DriftFollower([self.settings.paths(field.name) for field in self.fields])
        # Whether a statistic may have gone back to zero, or may yet. It keeps its place until `_reclaim`.
        self._cancels = False
        self._reclaimed_at: int | None = None
        self._version = _Version()
        self._last_scorer: Scorer | None = None
        # What the last scorer was given, each under the key that it depends on.
        self._active: tuple[object, ActiveClasses] | None = None
        self._weights: tuple[object, Weights] | None = None

    def _new_field(self, name: str) -> Field:
        return self.settings.fields[name].new_field(name, self.settings.limits, self.schema.rules)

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
        return int(np.add.reduce(self.classes.counts))

    def learn(self, batch: Batch, targets: Targets, shared: SharedScorer | None = None) -> Ints:
        """Returns a hash of each event's content.

        Raises `LimitReached` at the first event that does not fit, having learned those before.
        `shared` is kept up to date. The work under its lock grows with the batch, and not with the keys held.
        """
        if self.recent.blend and batch.size < _LABELS_BETWEEN_BLENDS:
            self._test_blend(batch, targets)
        hashes = np.empty(batch.size, np.int64)
        for start, stop in batch.chunks(0, _SHARED_CHUNK_BYTES if shared else CHUNK_BYTES):
            self._learn_range(batch, targets, slice(start, stop), shared, hashes)
        return hashes

    def _test_blend(self, batch: Batch, targets: Targets) -> None:
        """With the last scorer, if that is still good. If it is not, nothing is being answered."""
        if (scorer := self._last_scorer) and scorer.is_current() and len(scorer.bias):
            truth = targets.columns(scorer.classes.names)
            tested = (targets.weights > 0) & (truth >= 0)
            self.recent.test(outcomes(scorer.probabilities(batch)[tested], truth[tested]))

    def add_counts(self, items: Sequence[Any], targets: Targets) -> None:
        """Add each field's items as imported counts, with no events behind them. Raises `LimitReached`."""
        self.mark_imported()
        if problem := self._limit_in_the_way(items, targets):
            raise LimitReached(problem)
        self._add_to_fields(items, self.classes.admit_all(targets), targets.weights)

    def unanswered_classes(self) -> set[str]:
        """Those to which given priors leave no share. They are learned all the same."""
        priors = self.settings.priors
        if not isinstance(priors, dict):
            return set()
        return self.class_names() - priors.keys()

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

    @property
    def bytes_held(self) -> int:
        """What counts towards `limits.model_bytes`."""
        return self._extent().bytes_in(self.fields)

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
        np.add.at(self.classes.counts, classes, weights)
        self._cancels = self._cancels or bool(np.count_nonzero(weights <= 0))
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

    def _add_to_fields_in_use(self, items: Sequence[Any], classes: Ints, weights: Ints, shared: SharedScorer) -> None:
        class_count, ready = len(self.classes.names), dict[str, FieldScorer]()
        for field, part in zip(self.fields, items, strict=True):
            if field.shares_tables:
                field.keep_headroom()
            else:
                field.learn(part, classes, weights, class_count)
                ready[field.name] = self._field_scorer(field)
        self.recent.counts(class_count)
        with shared.lock:
            self._version.number += 1
            self.recent.count()
            for field, part in zip(self.fields, items, strict=True):
                if field.shares_tables:
                    field.learn(part, classes, weights, class_count)
            shared.scorer = self._build_scorer(ready)

    def identities(self, batch: Batch, targets: Targets) -> Ints:
        """A hash of each event and its class, which a label shares with its retraction. Good in one process."""
        bags = [field.bags(part) for field, part in zip(self.fields, self._encode(batch), strict=True)]
        classes = np.array(list(map(hash, targets.names)), np.int64)
        return content_hashes(bags, batch.size)[0] ^ classes[targets.codes]

    def _encode(self, batch: Batch) -> list[Any]:
        return [field.encode(column) for field, column in zip(self.fields, batch.columns, strict=True)]

    def build_scorer(self) -> Scorer:
        """It is good until the model next learns or merges."""
        return self._build_scorer({})

    def _build_scorer(self, ready: Mapping[str, FieldScorer]) -> Scorer:
        active, version, built_at = self._active_classes(), self._version, self._version.number
        fields = [ready.get(field.name) or self._field_scorer(field) for field in self.fields]
        observed = self.classes.counts[active.numbers]
        self._last_scorer = Scorer(
            fields=fields,
            classes=active,
            priors=self._priors(active, observed),
            observed=observed,
            weights=self._weights_for(active, fields, observed),
            facts=ModelFacts(self.labels_learned, self.imported, self.calibrates),
            is_current=lambda: version.number == built_at,
            recent=self.recent.counts(len(self.classes.names)),
        )
        return self._last_scorer

    def _field_scorer(self, field: Field) -> FieldScorer:
        if not self.calibrates:  # There are no refits to wait for.
            field.refit()
        return field.scorer(self._active_classes().numbers)

    def _active_classes(self) -> ActiveClasses:
        classes, is_active = self.classes, self._learned_classes()
        for name in self.unanswered_classes():
            is_active[classes.numbers[name]] = False
        key = (is_active.tobytes(), classes.version)
        if self._active is None or self._active[0] != key:
            numbers = sorted(np.flatnonzero(is_active).tolist(), key=lambda n: natural_order(classes.names[n]))
            names, labels = [classes.names[number] for number in numbers], list(map(classes.label, numbers))
            self._active, self._weights = (key, ActiveClasses(np.array(numbers, np.int64), names, labels)), None
        return self._active[1]

    def _weights_for(self, active: ActiveClasses, fields: Sequence[FieldScorer], observed: Ints) -> Weights:
        key = ([len(field.feature_names) for field in fields], self.calibrator)
        if self._weights is None or self._weights[0] != key:
            if self.calibrator:
                self._weights = key, self.calibrator.laid_out(active.names, fields)
            else:
                self._weights = key, Weights.uncalibrated(len(active.names), fields)
        weights = self._weights[1]
        if self.calibrator and self.recent.blend:
            return self.recent.blend.applied_to(weights, active.names, fields, observed)
        if self.calibrates and not self.calibrator:
            return weights._replace(hedge=hedge_for(observed))
        return weights

    def _learned_classes(self) -> Flags:
        """Which classes have labels, or imported counts."""
        learned: Flags = self.classes.counts[: len(self.classes.names)] > 0
        return learned | (self._ngram_totals() > 0) if self.imported else learned

    def class_names(self) -> set[str]:
        """A class whose labels have all been retracted is not among them."""
        return set(itertools.compress(self.classes.names, self._learned_classes().tolist()))

    def _ngram_totals(self) -> Ints:
        class_count = len(self.classes.names)
        return sum((field.ngram_totals(class_count) for field in self.fields), np.zeros(class_count, np.int64))

    def _priors(self, active: ActiveClasses, observed: Ints) -> Floats:
        priors = self.settings.priors
        if isinstance(priors, dict):
            return np.array([priors[name] for name in active.names])
        if priors == "events":
            return observed.astype(np.float64)
        if priors == "proportional":  # A class with only empty texts stays possible, barely.
            return np.maximum(self._ngram_totals()[active.numbers], 1e-9)
        return np.ones(len(active.names))

    @property
    def calibrates(self) -> bool:
        return self.settings.calibration != "none" and not self.imported

    @property
    def stale(self) -> bool:
        """Whether a refit could change the calibrator."""
        return self.calibrates and self.changes != self.changes_at_fit

    @property
    def outgrown(self) -> bool:
        """Whether a quarter more events have come since the last fit. Refits then cost little."""
        return self.stale and 4 * (self.changes - self.changes_at_fit) >= min(self.changes_at_fit, 400_000)

    @property
    def due(self) -> bool:
        """Whether `refit_if_due` has anything to do."""
        return self.outgrown or self._blend_is_old()

    def _blend_is_old(self) -> bool:
        if not self.calibrator or self.recent.memory.is_empty:
            return False
        between = _LABELS_BETWEEN_BLENDS + sum(field.labels_a_refit for field in self.fields)
        return self.changes - self.changes_at_blend >= between or self.recent.is_surprised

    def refit_if_due(self) -> None:
        """Refit all of an outgrown calibrator, or else only the blend, which has to follow drift."""
        if self.outgrown:
            self.calibrate()
        elif self._blend_is_old():
            self._refit_blend()

    def calibrate(self) -> None:
        """Refit if that could change the calibrator. Scorers stay good, with the one that they were built with.

        If the fit fails, the last calibrator stands until the model next changes.
        """
        if self.stale:
            self.changes_at_fit = self.changes
            self.calibrator = self._fit()
            self._refit_blend()

    def _refit_blend(self) -> None:
        self.changes_at_blend = self.changes
        self.recent.forget_blend()
        if self.calibrator and not self.recent.memory.is_empty:
            self.recent.refit(self._refitted_scorer(), len(self.classes.names))

    def _refitted_scorer(self) -> Scorer:
        for field in self.fields:
            field.refit()
        return self.build_scorer()

    def _fit(self) -> Calibrator | None:
        entries, scorer = self.sample.entries(), self._refitted_scorer()
        if entries is None or len(scorer.bias) < 2:
            return None
        return fit_calibrator(scorer, entries, self.settings.calibration)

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

        if limit_passed(self.fields, limits, bound(Size.plus, state["label_types"])) is None:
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
        classes = set(statistics["classes"]).union(*(stored.classes for stored in measured))
        negative = min(statistics["classes"].values(), default=0) < 0 or any(stored.negative for stored in measured)
        return _Contents([stored.size for stored in measured], classes, negative)

    def _add_state(self, state: dict[str, Any], *, keep_retracted_classes: bool) -> None:
        """A class with no statistics left is kept only for its slots in the sample."""
        contents, allowed = self._contents_of(state), set(self.settings.classes or state["label_types"])
        if extra := contents.classes - allowed:
            raise InvalidSetting(f"it has the class {brief(min(extra))}, which model.classes lacks")
        kept = allowed & state["label_types"].keys() if keep_retracted_classes else contents.classes
        if len(self.classes.numbers.keys() | kept) > MAX_CLASSES:
            raise InvalidSetting(f"it has more than {MAX_CLASSES} classes")
        if state["imported"]:
            self.mark_imported()
        self._version.number += 1
        for name in sorted(kept):
            self.classes.admit(name, state["label_types"][name])
        numbers = self.classes.numbers
        for name, count in state["statistics"]["classes"].items():
            self.classes.counts[numbers[name]] += count
        for field in self.fields:
            field.add_state(state["statistics"]["fields"][field.name], numbers)
        self.sample.add_state({name: part for name, part in state["sample"].items() if name in kept}, numbers)
        self.recent.add_state(state, {name: numbers[name] for name in kept})
        self.changes += state["changes"][0]
        self._cancels |= contents.negative or len(kept) > len(contents.classes)
        self._reclaimed_at = None
        self.capacity.forget_margin()

    def mark_imported(self) -> None:
        if self.settings.priors == "events":
            raise InvalidSetting(
                "imported counts say nothing of events, so model.priors must be "
                '"proportional", "uniform" or a table of shares'
            )
        self.imported, self.calibrator = True, None

    @classmethod
    def from_state(cls, state: dict[str, Any], settings: ModelSettings | None = None) -> "Model":
        """Rebuild a model, whatever its limits. Under other `settings` its calibrator is dropped, and is stale."""
        theirs = stored_settings(state["settings"])
        model = cls((settings or theirs).following(theirs))
        model._require_alike(state)
        model._add_state(state, keep_retracted_classes=True)
        if model.settings == theirs:
            model.calibrator = msgspec.convert(state["calibrator"], Calibrator | None)
            model.recent.blend = msgspec.convert(state.get("blend"), Blend | None)
            model.changes_at_fit = model.changes_at_blend = state["changes"][1]
        return model
