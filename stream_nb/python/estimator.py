"""`NaiveBayes`, a river classifier."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import msgspec
import numpy as np
from river import base

from stream_nb.errors import InvalidEvent, InvalidSetting
from stream_nb.events.settings import EventSettings, Output, Review, Serving
from stream_nb.model.classes import Targets, pack_targets
from stream_nb.model.columns.batch import Batch
from stream_nb.model.columns.tenants import tenant_key, tenant_name
from stream_nb.model.fields.base import Field
from stream_nb.model.fields.gaussian import Gaussian
from stream_nb.model.fields.registry import AnyField
from stream_nb.model.labels import Label, natural_order
from stream_nb.model.limits import Limits
from stream_nb.model.model import Model
from stream_nb.model.recent.follower import without_memory
from stream_nb.model.rules import NEWEST_RULES
from stream_nb.model.schema import Columns, Schema
from stream_nb.model.scoring.explanations import Explanation, explain
from stream_nb.model.scoring.scorer import Scorer
from stream_nb.model.scoring.tailoring import tailor
from stream_nb.model.settings import Calibration, ModelSettings, TenantSettings
from stream_nb.python.frames import (
    as_column,
    column_in,
    frame_like,
    from_rows,
    from_table,
    is_frame,
    series_like,
    times_in,
)
from stream_nb.python.waiting import WaitingEvents
from stream_nb.serving.decisions import REASONS, check_review, require_threshold_classes
from stream_nb.serving.predictor import answer
from stream_nb.snapshots.format import Snapshot, decode, encode
from stream_nb.snapshots.location import read_snapshot, write_snapshot

_EVERY_NUMBER = {"features": Gaussian(path="")}


class NaiveBayes(base.Classifier):
    """Naive Bayes over any mix of fields, with calibrated probabilities.

    Its statistics depend only on which events it has learned, never on their order or batching.
    The calibrator is refitted when a prediction follows a quarter more events than the last fit
    had, and by `calibrate` and `save`. A model is for one thread at a time.

    Parameters
    ----------
    fields
        A field for each name. Without any, every numeric key is a Gaussian feature.
    priors
        "events", "uniform", "proportional" (to n-gram totals), or a share for each label.
    allowed_classes
        If given, any other label raises `InvalidEvent`.
    calibration
        "weights", "sigmoid", "isotonic" or "none".
    limits
        Bounds on an event and on the model.
    rules
        How words, categories and labels are spelled: by default, the newest rules. A stored model keeps its own.
    time
        The key or column that says when each event happened. It turns on the recent memory, which follows drift.
    tenant
        The key or column that says whose each event is. An event with none is the shared model's.
    pool
        Whether tenants' labels teach the shared model too.
    aliases
        A new label for each of some old ones.

    Examples
    --------
    The worked example in chapter 13 of Manning, Raghavan and Schütze's Introduction to
    Information Retrieval:

    >>> import stream_nb
    >>> model = stream_nb.NaiveBayes({"text": stream_nb.Multinomial(mode="token")})
    >>> texts = ["Chinese Beijing Chinese", "Chinese Chinese Shanghai", "Chinese Macao"]
    >>> model.learn_many({"text": texts}, ["China"] * 3)
    >>> model.learn_one({"text": "Tokyo Japan Chinese"}, "other")
    >>> round(model.predict_proba_one({"text": "Chinese Chinese Chinese Tokyo Japan"})["China"], 4)
    0.6898
    """

    def __init__(
        self,
        fields: Mapping[str, AnyField] | None = None,
        *,
        priors: str | Mapping[Any, float] = "events",
        allowed_classes: Iterable[Label] | None = None,
        calibration: Calibration = "weights",
        limits: Limits | None = None,
        rules: int | None = None,
        time: str | None = None,
        tenant: str | None = None,
        pool: bool = False,
        aliases: Mapping[Any, Any] | None = None,
    ) -> None:
        self.fields = None if fields is None else dict(fields)
        self.priors = dict(priors) if isinstance(priors, Mapping) else priors
        self.allowed_classes = None if allowed_classes is None else list(allowed_classes)
        self.calibration = calibration
        self.limits = limits
        self.rules = rules
        self.time, self.tenant, self.pool = time, tenant, pool
        self.aliases = None if aliases is None else dict(aliases)
        if pool and tenant is None:
            raise InvalidSetting("pool needs a tenant")
        settings = ModelSettings(
            fields=dict(_EVERY_NUMBER if fields is None else fields),
            priors=self.priors,  # type: ignore[arg-type]
            classes=None if self.allowed_classes is None else tuple(self.allowed_classes),
            calibration=calibration,
            limits=limits or Limits(),
            rules=rules,
            aliases=self.aliases or {},
            tenants=None if tenant is None else TenantSettings(path=tenant, pool=pool),
        )
        if time is not None and calibration == "none":
            raise InvalidSetting('time needs a calibration other than "none"')
        self._hold(Snapshot(Model(settings), Serving(events=EventSettings(time=time))))

    def _hold(self, snapshot: Snapshot) -> None:
        self._snapshot, self.time = snapshot, snapshot.serving.events.time
        self._changes_when_held = snapshot.model.changes
        self._waiting, settings = WaitingEvents(snapshot.model, self.time), snapshot.model.settings
        self.tenant, self.pool = (settings.tenants.path, settings.tenants.pool) if settings.tenants else (None, False)
        self.aliases = getattr(self, "aliases", None) or settings.aliases or None
        if snapshot.model.schema.rules != NEWEST_RULES:  # So that a clone counts alike.
            self.rules = snapshot.model.schema.rules
        # The last scorer, under the model's counts of changes when it was built.
        self._built: tuple[tuple[int, ...], Scorer] | None = None

    @property
    def _multiclass(self) -> bool:
        return True

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        yield {}

    def _model(self) -> Model:
        self._waiting.learn()
        return self._snapshot.model

    def _scorer(self) -> Scorer:
        model = self._model()
        moment = (model.changes, model.changes_at_fit, model.changes_at_blend)
        if self._built is None or self._built[0] != moment or (model.tenants and model.tenants.needs_update):
            self._built = moment, model.build_scorer()
        return self._built[1]

    def _refitted_scorer(self) -> Scorer:
        self._model().refit_if_due()
        return self._scorer()

    def _one(self, x: Mapping[Any, Any], *, learning: bool = False) -> Batch:
        if not learning and (batch := self._waiting.pack_one(x)) is not None:
            return batch
        if not isinstance(x, dict) and not isinstance(x, Mapping):
            raise InvalidEvent(f"an event must be a dict, got {type(x).__name__}")
        rows = [x if type(x) is dict else dict(x)]
        return self._pack(rows, from_rows(rows, self._snapshot.model.settings), learning)

    def _many(self, X: Any, *, learning: bool = False) -> Batch:
        return self._pack(X, from_table(X, self._snapshot.model.settings, learning=learning), learning)

    def _pack(self, X: Any, columns: Columns, learning: bool) -> Batch:
        model, tenants = self._snapshot.model, column_in(X, self.tenant, "tenant") if self.tenant else None
        if not learning or not model.settings.undecided:
            return model.schema.pack(columns, tenants)
        schema = Schema(model.settings.decided_by(columns))
        batch = schema.pack(columns, tenants)
        model.decide(schema.settings)
        return batch

    def _targets(self, X: Any, labels: Any, weights: Any) -> Targets:
        schema = self._snapshot.model.schema
        targets = pack_targets(labels, weights, schema.settings.named_classes, schema.rules, schema.settings.aliases)
        return targets._replace(times=times_in(X, self.time)) if self.time else targets

    def learn_one(self, x: Mapping[Any, Any], y: Any, w: int = 1) -> None:
        """Learn an event `w` times. A negative `w` retracts it exactly."""
        if not self._waiting.add(x, y, w):
            model, batch = self._model(), self._one(x, learning=True)
            model.learn(batch, self._targets([dict(x)], [y], None if w == 1 else [w]))
            self._waiting.note_label(y)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Learn named columns, a data frame or a list of dicts. If any row is invalid, none is learned.

        `w` is a whole number, or one for each row.
        """
        model, batch, labels = self._model(), self._many(X, learning=True), as_column(y)
        weights = None
        if w is not None:
            weights = as_column(w) if np.ndim(w) else [w] * batch.size
        for name, column in (("labels", labels), ("weights", weights)):
            if column is not None and len(column) != batch.size:
                raise InvalidEvent(f"there are {batch.size} events and {len(column)} {name}")
        model.learn(batch, self._targets(X, labels, weights))

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """Each label's probability, in the order of `classes`. An event with a tenant gets only that one's classes."""
        scorer = self._refitted_scorer()
        if self.tenant:
            tailored = tailor(scorer, self._one(x), checked=False)
            places = tailored.classes_in(np.arange(tailored.probabilities.shape[1])[None])[0]
            return {
                tailored.labels[place]: p for place, p in zip(places, tailored.probabilities[0].tolist(), strict=True)
            }
        (row,) = scorer.probabilities(self._one(x)).tolist()
        return dict(zip(scorer.classes.labels, row, strict=True))

    def predict_proba_many(self, X: Any) -> Any:
        """A frame for a frame, and otherwise an array, with a column for each of `classes`."""
        scorer, batch = self._refitted_scorer(), self._many(X)
        if self.tenant:
            probabilities = tailor(scorer, batch, checked=False).spread(self._every_class()[0])
        else:
            probabilities = scorer.probabilities(batch)
        return frame_like(X, self.classes, probabilities) if is_frame(X) else probabilities

    def predict_many(self, X: Any) -> Any:
        """The likeliest labels: a series for a frame, and otherwise an array of objects."""
        scorer, batch = self._refitted_scorer(), self._many(X)
        if self.tenant:
            tailored = tailor(scorer, batch, checked=False)
            labels = np.array([*tailored.labels, None], object)[tailored.winners()]
        else:
            labels = np.array([*scorer.classes.labels, None], object)[scorer.winners(batch)]
        return series_like(X, labels.tolist()) if is_frame(X) else labels

    def explain_one(self, x: Mapping[Any, Any], terms: int = 5) -> Explanation | None:
        """Why the likeliest label beat the next. None with fewer than two classes."""
        return explain(self._refitted_scorer(), self._one(x), terms)[0]

    def explain_many(self, X: Any, terms: int = 5) -> list[Explanation | None]:
        return explain(self._refitted_scorer(), self._many(X), terms)

    def review_many(self, X: Any, review: Review | None = None) -> list[str | None]:
        """For each event, why a worker would send it for review, or None if it would accept it."""
        scorer, batch = self._refitted_scorer(), self._many(X)
        serving = Serving(output=Output(top=1), review=review or self._snapshot.serving.review)
        model = self._model()
        check_review(model, serving.review)
        if review and scorer.classes.names and not self.tenant:
            require_threshold_classes(review, model.settings.named_classes or model.class_names())
        return [REASONS[code] for code in answer(scorer, serving, [], batch).reasons]

    def calibrate(self) -> None:
        """Refit now. Models with the same events then give the same probabilities, bit for bit."""
        self._model().calibrate()

    def merge(self, other: NaiveBayes) -> Self:
        """Add everything that another model has learned to this one."""
        model, rules = self._model(), other._model().schema.rules
        if self.rules is None and rules != model.schema.rules and not model.classes.names:
            recounted = Model(msgspec.structs.replace(model.settings, rules=rules))  # It has counted nothing.
            self._hold(Snapshot(recounted, self._snapshot.serving))
        try:
            state = other._model().state()
            self._snapshot.merge(
                state if self.time else without_memory(state), other._snapshot.coverage, other._snapshot.set_aside
            )
        except InvalidSetting as error:
            raise InvalidSetting(f"cannot merge the other model: {error}") from None
        self._hold(self._snapshot)
        return self

    def erase(self, tenant: str | int) -> None:
        """Remove a tenant for good: its labels are ignored from now on, and dropped from what is merged in."""
        if (name := tenant_name(tenant)) is None:
            raise InvalidEvent("name the tenant to erase")
        self._model().erase([tenant_key(name)])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Refit the calibrator and write a snapshot to a file or an fsspec URL."""
        model = self._model()
        if (coverage := self._snapshot.coverage) and model.changes != self._changes_when_held:
            coverage.seeds.append(model.digest())  # It is no longer what a replay of its offsets would be.
            self._changes_when_held = model.changes
        write_snapshot(self._snapshot, os.fspath(path))

    @property
    def classes(self) -> list[Label]:
        """Integer-like labels in numeric order, then the rest in order of their text. Tenants' own are among them."""
        return self._every_class()[1]

    def _every_class(self) -> tuple[list[str], list[Label]]:
        """Their names and their labels."""
        scorer = self._refitted_scorer() if self.tenant else self._scorer()
        labels = dict(zip(scorer.classes.names, scorer.classes.labels, strict=True))
        if not scorer.tenants:
            return list(labels), list(labels.values())
        table = scorer.tenants.table
        labels = {table.names[number]: table.label(number) for number in scorer.tenants.profiles.classes()} | labels
        names = sorted(labels, key=natural_order)
        return names, [labels[name] for name in names]

    @property
    def tenants(self) -> dict[str, int]:
        """How many labels each has."""
        tenancy = self._model().tenants
        held = sorted(tenancy.store.tenants.items()) if tenancy else ()
        return {name: sum(tenant.events.values()) for name, tenant in held if tenant.events}

    @property
    def calibrated(self) -> bool:
        return self._refitted_scorer().weights.calibrated

    @property
    def digest(self) -> str:
        """Equal digests mean equal statistics."""
        return self._model().digest()

    @property
    def class_counts(self) -> dict[Label, int]:
        model = self._model()
        return self._labelled(
            {name: int(n) for name, n in zip(model.classes.names, model.classes.counts, strict=False) if n}
        )

    @property
    def class_priors(self) -> dict[Label, float]:
        scorer = self._scorer()
        return dict(zip(scorer.classes.labels, (scorer.priors / scorer.priors.sum()).tolist(), strict=True))

    def counts(self, field: str | None = None) -> dict[Any, dict[Label, int]]:
        """A field's non-zero counts: by n-gram, (feature, value), (feature, edge) or feature."""
        table = self._field(field).counts(self._model().classes.names)
        return {key: self._labelled(row) for key, row in table.items()}

    def means(self, field: str | None = None) -> dict[str, dict[Label, float]]:
        """A Gaussian field's means, by feature and label, correctly rounded."""
        return self._moments(field, "mean")

    def variances(self, field: str | None = None) -> dict[str, dict[Label, float]]:
        """Its population variances before smoothing, correctly rounded."""
        return self._moments(field, "variance")

    def _moments(self, field: str | None, which: str) -> dict[str, dict[Label, float]]:
        table = self._field(field).moments(self._model().classes.names)
        return {
            feature: self._labelled({name: getattr(moments, which) for name, moments in row.items()})
            for feature, row in table.items()
        }

    def _field(self, name: str | None) -> Field:
        fields = self._model().fields
        matches = [field for field in fields if name in (None, field.name)]
        if len(matches) != 1:
            raise InvalidSetting(f"name one of the fields: {', '.join(field.name for field in fields)}")
        return matches[0]

    def _labelled(self, by_name: dict[str, Any]) -> dict[Label, Any]:
        classes = self._snapshot.model.classes
        return {classes.label(classes.numbers[name]): value for name, value in by_name.items()}

    def __getstate__(self) -> dict[str, Any]:
        self._model()
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return public | {"snapshot": encode(self._snapshot)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._hold(decode(vars(self).pop("snapshot"), "the pickled model").open())

    def clone(self, new_params: dict[str, Any] | None = None, include_attributes: bool = False) -> Self:
        """A new model with these settings. `include_attributes` brings what was learned along."""
        twin = super().clone(new_params)
        if include_attributes:
            twin.merge(self)
        return twin


def load(path: str | os.PathLike[str]) -> NaiveBayes:
    """Open a snapshot file, or the newest snapshot of a worker's location."""
    snapshot = read_snapshot(os.fspath(path)).open()
    settings = snapshot.model.settings
    model = NaiveBayes(
        None if settings.fields == _EVERY_NUMBER else settings.fields,
        priors=settings.priors,
        allowed_classes=settings.classes,
        calibration=settings.calibration,
        limits=None if settings.limits == Limits() else settings.limits,
    )
    model._hold(snapshot)
    return model
