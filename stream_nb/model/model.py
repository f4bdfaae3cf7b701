"""A naive Bayes model whose statistics depend only on which events it has learned."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from stream_nb.errors import InvalidSetting, LimitReached
from stream_nb.model.calibration.budget import has_outgrown, hedge_for
from stream_nb.model.calibration.calibrator import Calibrator
from stream_nb.model.calibration.fit import fit_calibrator
from stream_nb.model.classes import Targets, pack_targets
from stream_nb.model.columns.batch import CHUNK_BYTES, Batch
from stream_nb.model.fields.base import Field
from stream_nb.model.kernels import Floats, Ints
from stream_nb.model.labels import MAX_WEIGHT, natural_order
from stream_nb.model.recent.blend import Blend
from stream_nb.model.scoring.field_scorer import FieldScorer
from stream_nb.model.scoring.measures import outcomes
from stream_nb.model.scoring.scorer import ActiveClasses, ModelFacts, Scorer, SharedScorer, Weights
from stream_nb.model.settings import ModelSettings, stored_settings
from stream_nb.model.statistics import Statistics
from stream_nb.model.tenants.store import Mention, contents_of, cost_of, rows_of, stored_bytes
from stream_nb.model.tenants.tenancy import Tenancy

# While others score, each chunk needs a new scorer, so chunks are larger. This bounds the work under the lock.
_SHARED_CHUNK_BYTES = 2**20
_LABELS_BETWEEN_BLENDS = 200


class Model(Statistics):
    """For one thread at a time. Other threads score through a `SharedScorer` that is given to `learn`."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        self.tenants = Tenancy(self.settings) if self.settings.tenants else None

    def _clear(self) -> None:
        super()._clear()
        self._last_scorer: Scorer | None = None
        # What the last scorer was given, each under the key that it depends on.
        self._active: tuple[object, ActiveClasses] | None = None
        self._weights: tuple[object, Weights] | None = None

    def learn(self, batch: Batch, targets: Targets, shared: SharedScorer | None = None) -> Ints:
        """Returns a hash of each event's content.

        Raises `LimitReached` at the first event that does not fit, having learned those before.
        `shared` is kept up to date. The work under its lock grows with the batch, and not with the keys held.
        """
        if self.tenants and batch.tenants and any(batch.tenants):
            return self._learn_with_tenants(self.tenants, batch, targets, shared)
        return self._learn_shared(batch, targets, shared)

    def _learn_shared(self, batch: Batch, targets: Targets, shared: SharedScorer | None) -> Ints:
        if self.recent.blend and batch.size < _LABELS_BETWEEN_BLENDS:
            self._test_blend(batch, targets)
        hashes = np.empty(batch.size, np.int64)
        for start, stop in batch.chunks(0, _SHARED_CHUNK_BYTES if shared else CHUNK_BYTES):
            self._learn_range(batch, targets, slice(start, stop), shared, hashes)
        return hashes

    def _learn_with_tenants(
        self, tenancy: Tenancy, batch: Batch, targets: Targets, shared: SharedScorer | None
    ) -> Ints:
        store, names, contents = tenancy.store, batch.tenants or (), contents_of(batch)
        theirs = [row for row, name in enumerate(names) if name and store.admits(name, contents[row])]
        stop, problem = self._room_for_tenants(theirs, contents, targets.weights), None
        if stop < batch.size:
            problem = f"the model has reached model.limits.model_bytes, {self.settings.limits.model_bytes}"
        pooled = [row for row, name in enumerate(names) if not name] + theirs * tenancy.pool
        rows = np.array(sorted(row for row in pooled if row < stop), np.int64)
        hashes = np.fromiter(map(hash, zip(names, contents, strict=True)), np.int64, batch.size)
        try:
            if len(rows):
                part = batch if len(rows) == batch.size else self.schema.unpack(rows_of(contents[row] for row in rows))
                of_shared, nobodys = (
                    self._learn_shared(part, targets.take(rows), shared),
                    [not names[row] for row in rows],
                )
                hashes[rows[nobodys]] = of_shared[nobodys]
        except LimitReached as full:
            stop, problem = int(rows[full.learned]), str(full)
        kept = targets.take(rows := np.array([row for row in theirs if row < stop], np.int64))
        tenancy.classes.admit_all(kept)
        of_rows = [names[row] for row in theirs[: len(rows)]], [contents[row] for row in theirs[: len(rows)]]
        dropped = store.add(*of_rows, [kept.names[code] for code in kept.codes.tolist()], kept.weights.tolist())  # type: ignore[arg-type]
        self._take_out_of_pool(dropped, shared)
        if problem:
            raise LimitReached(problem, learned=stop)
        return hashes

    def _room_for_tenants(self, rows: Sequence[int], contents: Sequence[bytes], weights: Ints) -> int:
        """The first of the rows that does not fit in the whole model, or else the batch's size."""
        costs = np.cumsum([cost_of(contents[row]) for row in rows] * (weights[rows] > 0))
        fitting = int(np.searchsorted(costs, max(self.settings.limits.model_bytes - self.bytes_held, 0), "right"))
        return rows[fitting] if fitting < len(rows) else len(contents)

    def _take_out_of_pool(self, mentions: Sequence[Mention], shared: SharedScorer | None) -> None:
        """No limit can stop it."""
        while mentions and self.tenants and self.tenants.pool:
            batch = self.schema.unpack(rows_of(mention.content for mention in mentions))
            labels, steps = (
                [mention.label for mention in mentions],
                np.clip([m.weight for m in mentions], -MAX_WEIGHT, MAX_WEIGHT),
            )
            targets = pack_targets(labels, -steps, None, self.schema.rules)
            targets = targets._replace(types=["bool"] * len(targets.names))  # Any type that a class has, it keeps.
            for start, stop in batch.chunks(0, _SHARED_CHUNK_BYTES):
                hashes = self._add(self._encode(batch.part(start, stop)), targets.part(start, stop), shared)
                self.recent.forget(hashes, labels[start:stop])
            mentions = [
                m._replace(weight=m.weight - step)
                for m, step in zip(mentions, steps.tolist(), strict=True)
                if m.weight != step
            ]
            self.capacity.forget_margin()

    def erase(self, keys: Iterable[bytes], shared: SharedScorer | None = None) -> None:
        """Remove the tenants with these keys, and ignore their labels from now on."""
        if self.tenants is None:
            raise InvalidSetting("the model has no tenants")
        self._forget(self.tenants.store.erase(keys), shared)
        if shared:
            self.tenants.ask_for_profiles(self.changes, only_due=True, most_events=0)
            shared.replace(self.build_scorer())

    def _forget(self, mentions: Sequence[Mention], shared: SharedScorer | None) -> None:
        """Take them out of the pool, and leave no name of a class or a feature that only they had."""
        if mentions and self.tenants and self.tenants.pool:
            self._take_out_of_pool(mentions, shared)
            self._reclaim()
            self.calibrate()

    def _test_blend(self, batch: Batch, targets: Targets) -> None:
        """With the last scorer, if that is still good. If it is not, nothing is being answered."""
        if (scorer := self._last_scorer) and scorer.is_current() and len(scorer.bias):
            truth = targets.columns(scorer.classes.names)
            tested = (targets.weights > 0) & (truth >= 0)
            self.recent.test(outcomes(scorer.probabilities(batch)[tested], truth[tested]))

    def unanswered_classes(self) -> set[str]:
        """Those to which given priors leave no share. They are learned all the same."""
        priors = self.settings.priors
        if not isinstance(priors, dict):
            return set()
        return self.class_names() - priors.keys()

    def _add_to_fields_in_use(self, items: Sequence[Any], classes: Ints, weights: Ints, shared: SharedScorer) -> None:
        class_count, ready = len(self.classes.names), dict[str, FieldScorer]()
        for field, part in zip(self.fields, items, strict=True):
            if field.shares_tables:
                field.keep_headroom()
            else:
                field.learn(part, classes, weights, class_count)
                ready[field.name] = self._field_scorer(field, self._active_classes())
        self.recent.counts(class_count)
        with shared.lock:
            self._version.number += 1
            self.recent.count()
            for field, part in zip(self.fields, items, strict=True):
                if field.shares_tables:
                    field.learn(part, classes, weights, class_count)
            shared.install(self._build_scorer(ready))

    def build_scorer(self) -> Scorer:
        """It is good until the model next learns or merges."""
        if self.tenants and self.tenants.needs_update:
            self.tenants.update(self._build_scorer({}), self.schema, self.sample.entries())
        return self._build_scorer({})

    def _build_scorer(self, ready: Mapping[str, FieldScorer]) -> Scorer:
        active, version, built_at = self._active_classes(), self._version, self._version.number
        fields = [ready.get(field.name) or self._field_scorer(field, active) for field in self.fields]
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
            tenants=self.tenants.scorer(active) if self.tenants else None,
        )
        return self._last_scorer

    def _field_scorer(self, field: Field, active: ActiveClasses) -> FieldScorer:
        if not self.calibrates:  # There are no refits to wait for.
            field.refit()
        return field.scorer(active.numbers)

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
        """Whether a refit could change any answer."""
        return self._calibrator_is_stale() or bool(self.tenants and self.tenants.is_stale(self.changes))

    def _calibrator_is_stale(self) -> bool:
        return self.calibrates and self.changes != self.changes_at_fit

    def _is_outgrown(self) -> bool:
        return self._calibrator_is_stale() and has_outgrown(self.changes_at_fit, self.changes)

    @property
    def due(self) -> bool:
        """Whether `refit_if_due` has anything to do."""
        return self._is_outgrown() or self._blend_is_old() or bool(self.tenants and self.tenants.is_due(self.changes))

    def _blend_is_old(self) -> bool:
        if not self.calibrator or self.recent.memory.is_empty:
            return False
        between = _LABELS_BETWEEN_BLENDS + sum(field.labels_a_refit for field in self.fields)
        return self.changes - self.changes_at_blend >= between or self.recent.is_surprised

    def refit_if_due(self, most_tenants_events: float = math.inf) -> None:
        """Refit all of an outgrown calibrator, or else only the blend, which has to follow drift. Likewise tenants."""
        if self._is_outgrown():
            self._refit_calibrator()
        elif self._blend_is_old():
            self._refit_blend()
        if self.tenants:
            self.tenants.ask_for_profiles(self.changes, only_due=True, most_events=most_tenants_events)

    def calibrate(self) -> None:
        """Refit if that could change the calibrator. Scorers stay good, with the one that they were built with.

        If the fit fails, the last calibrator stands until the model next changes.
        """
        if self.tenants:
            self.tenants.ask_for_profiles(self.changes, only_due=False)
        if self._calibrator_is_stale():
            self._refit_calibrator()

    def _refit_calibrator(self) -> None:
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
        return self._build_scorer({})

    def _fit(self) -> Calibrator | None:
        entries, scorer = self.sample.entries(), self._refitted_scorer()
        if entries is None or len(scorer.bias) < 2:
            return None
        return fit_calibrator(scorer, entries, self.settings.calibration)

    @property
    def bytes_held(self) -> int:
        return super().bytes_held + (self.tenants.store.bytes if self.tenants else 0)

    @property
    def all_labels(self) -> int:
        """Those of the shared model, and of every tenant."""
        return self.labels_learned + (self.tenants.store.labels if self.tenants and not self.tenants.pool else 0)

    def all_class_names(self) -> set[str]:
        tenants = self.tenants.store.tenants.values() if self.tenants else ()
        return self.class_names().union(m.label for tenant in tenants for m in tenant.mentions() if m.weight > 0)

    def identities(self, batch: Batch, targets: Targets) -> Ints:
        of_tenants = np.array(list(map(hash, batch.tenants)), np.int64) if batch.tenants else 0
        return super().identities(batch, targets) + of_tenants

    def statistics(self) -> dict[str, Any]:
        of_tenants = self.tenants.store.statistics() if self.tenants else {}
        return super().statistics() | ({"tenants": of_tenants} if of_tenants else {})

    def state(self) -> dict[str, Any]:
        state = super().state()
        return state | {"tenants": self.tenants and self.tenants.state(state["statistics"].get("tenants", {}))}

    def merge(self, state: dict[str, Any]) -> None:
        if self.tenants:
            most = self.settings.limits.model_bytes
            if self.bytes_held + stored_bytes(state["statistics"].get("tenants", {})) > most:
                raise LimitReached(f"together, the tenants could pass model.limits.model_bytes, {most}")
        super().merge(state)
        self._add_tenants(state)

    def _add_tenants(self, state: dict[str, Any]) -> None:
        if not self.tenants:
            return
        stored, class_for = state["tenants"], self.settings.class_for
        for name, type_name in stored["label_types"].items():
            self.tenants.classes.admit(class_for(name), type_name if class_for(name) == name else "str")
        self._forget(self.tenants.store.add_state(state["statistics"].get("tenants", {}), stored, class_for), None)

    @classmethod
    def from_state(cls, state: dict[str, Any], settings: ModelSettings | None = None) -> Model:
        """Rebuild a model, whatever its limits. Under other `settings` its calibrator is dropped, and is stale."""
        theirs = stored_settings(state["settings"])
        model = cls((settings or theirs).following(theirs))
        model._require_alike(state)
        model._add_state(state, keep_retracted_classes=True)
        if model.settings == theirs:
            model.calibrator = msgspec.convert(state["calibrator"], Calibrator | None)
            model.recent.blend = msgspec.convert(state.get("blend"), Blend | None)
            model.changes_at_fit = model.changes_at_blend = state["changes"][1]
        model._add_tenants(state)
        if model.tenants:
            model.tenants.ask_for_profiles(model.changes, only_due=False)
        return model
