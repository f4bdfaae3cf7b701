"""A naive Bayes model whose statistics depend only on which events it has learned."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from stream_nb.errors import InvalidEvent, InvalidSetting, LimitReached, brief
from stream_nb.model.batch import Batch
from stream_nb.model.calibration import fit_calibrator
from stream_nb.model.calibrator import Calibrator
from stream_nb.model.classes import Classes, Targets
from stream_nb.model.digest import digest_of
from stream_nb.model.fields.base import Field
from stream_nb.model.fields.bernoulli import BernoulliField
from stream_nb.model.fields.binned import BinnedField
from stream_nb.model.fields.categorical import CategoricalField
from stream_nb.model.fields.complement import ComplementField
from stream_nb.model.fields.gaussian import GaussianField
from stream_nb.model.fields.multinomial import MultinomialField
from stream_nb.model.fields.text import TextField
from stream_nb.model.kernels import Flags, Floats, Ints
from stream_nb.model.labels import natural_order
from stream_nb.model.sample import Sample
from stream_nb.model.scorer import Roster, Scorer, Tuning
from stream_nb.model.settings import ModelSettings

_KINDS: dict[str, type[Field]] = {
    "multinomial": MultinomialField,
    "complement": ComplementField,
    "bernoulli": BernoulliField,
    "gaussian": GaussianField,
    "binned": BinnedField,
    "categorical": CategoricalField,
}


class Model:
    """Not thread-safe, but after `scorer()` and until the next change, scoring writes nothing.

    `imported` marks counts that came without their events: they have no event priors and no
    calibration.
    """

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.fields = [
            _KINDS[field.kind](name, field, settings.limits) for name, field in sorted(settings.fields.items())
        ]
        self.classes = Classes()
        self.sample = Sample()
        self.calibrator: Calibrator | None = None
        self.imported = False
        # Events learned or retracted: in all, and when the calibrator was last fitted.
        self.changes = self.changes_at_fit = 0
        self._scorer: Scorer | None = None
        self._layout: tuple[object, Roster, Tuning] | None = None

    @property
    def labels_learned(self) -> int:
        return int(self.classes.counts.sum())

    def pack(self, columns: Mapping[str, Mapping[str, Any]]) -> Batch:
        """Check each field's columns, given by path. Raises `InvalidEvent` if any row is bad."""
        packed = []
        for field in self.fields:
            try:
                packed.append(field.pack(columns[field.name]))
            except InvalidEvent as error:
                raise InvalidEvent(f"field {field.name}: {error}", error.reason) from None
        if len({len(column.offsets) for column in packed}) > 1:  # Kernels check no bounds.
            raise InvalidEvent("the fields' columns differ in length")
        return Batch(len(packed[0].offsets) - 1, packed)

    def learn(self, batch: Batch, targets: Targets) -> None:
        """Raises `LimitReached` at the first event that does not fit, having learned those before."""
        numbers, refusal = self._admit_classes(targets)
        size = refusal.learned if refusal else batch.size
        classes = numbers[targets.codes]
        if not size:
            self.make_room()
        for start, stop in batch.part(0, size).chunks(0):
            self._learn_range(batch, classes, targets.weights, start, stop)
        if refusal:
            raise refusal

    def _admit_classes(self, targets: Targets) -> tuple[Ints, LimitReached | None]:
        known, limit = self.classes.numbers, self.settings.limits.classes
        numbers = np.zeros(len(targets.names), np.int64)
        codes: Any = range(len(numbers))
        if len(known) + len(numbers) > limit:
            codes = dict.fromkeys(targets.codes.tolist())  # In the order that they first come.
        for code in codes:
            if targets.names[code] not in known and len(known) >= limit:
                refusal = LimitReached(f"the model has reached model.limits.classes, {limit}")
                refusal.learned = int(np.argmax(targets.codes == code))
                return numbers, refusal
            numbers[code] = self.classes.admit(targets.names[code], targets.types[code])
        return numbers, None

    def unanswered_classes(self) -> set[str]:
        """Those to which given priors leave no share. They are learned all the same."""
        priors = self.settings.priors
        return self.classes.numbers.keys() - priors.keys() if isinstance(priors, dict) else set()

    def _learn_range(self, batch: Batch, classes: Ints, weights: Ints, start: int, stop: int) -> None:
        items = self._encode(batch.part(start, stop))
        try:
            places = [field.reserve(part) for field, part in zip(self.fields, items, strict=True)]
        except LimitReached as refusal:
            if stop - start == 1:
                refusal.learned = start
                raise
            places = None
        finally:
            self.make_room()
        if places is None:
            self._learn_range(batch, classes, weights, start, (start + stop) // 2)
            self._learn_range(batch, classes, weights, (start + stop) // 2, stop)
            return
        classes, weights = classes[start:stop], weights[start:stop]
        for field, part, place in zip(self.fields, items, places, strict=True):
            field.learn(part, place, classes, weights)
        np.add.at(self.classes.counts, classes, weights)
        bags = [field.bags(part) for field, part in zip(self.fields, items, strict=True)]
        self.sample.add(bags, classes, weights)
        if self.sample.crowded:
            self.sample.entries()
        self.changes += stop - start

    def _encode(self, batch: Batch) -> list[Any]:
        return [field.encode(column) for field, column in zip(self.fields, batch.columns, strict=True)]

    def make_room(self) -> None:
        """Call after admitting classes or reserving places, and before anything else."""
        self._scorer = None
        self.sample.make_room(len(self.classes.names))
        for field in self.fields:
            field.make_room(len(self.classes.names))

    def encoded(self, batch: Batch) -> Iterator[tuple[slice, list[Any]]]:
        """The batch in chunks: their rows, and each field's items. None if there is no class."""
        if classes := len(self.scorer().bias):
            for start, stop in batch.chunks(classes):
                yield slice(start, stop), self._encode(batch.part(start, stop))

    def probabilities(self, batch: Batch, familiar: Ints | None = None, *, raw: bool = False) -> Floats:
        """A row for each event and a column for each class of the scorer's roster.

        Adds to `familiar` how many of each event's n-grams and features are (known, given).
        """
        scorer = self.scorer().tuned(None) if raw else self.scorer()
        out = np.empty((batch.size, len(scorer.bias)))
        for rows, items in self.encoded(batch):
            counts = None if familiar is None else familiar[rows]
            scorer.probabilities(scorer.logits(items, rows.stop - rows.start, counts), out[rows])
        return out

    def winners(self, batch: Batch) -> Ints:
        """The column of each event's top probability, or -1 if there is no class."""
        scorer, out = self.scorer(), np.full(batch.size, -1)
        for rows, items in self.encoded(batch):
            scorer.winners(scorer.logits(items, rows.stop - rows.start), out[rows])
        return out

    def scorer(self) -> Scorer:
        if self._scorer is None:
            roster, tuning = self._lay_out()
            for field in self.fields:
                field.refresh(roster.numbers)
            observed = self.classes.counts[roster.numbers]
            self._scorer = Scorer(self.fields, roster, self._priors(roster), observed, tuning)
        return self._scorer

    def _lay_out(self) -> tuple[Roster, Tuning]:
        classes = self.classes
        active: Flags = classes.counts[: len(classes.names)] > 0
        if self.imported:
            active |= self._ngram_totals() > 0
        for name in self.unanswered_classes():
            active[classes.numbers[name]] = False
        terms = [len(field.terms) for field in self.fields]
        key = (active.tobytes(), classes.version, terms, self.calibrator)
        if self._layout is None or self._layout[0] != key:
            numbers = sorted(np.flatnonzero(active).tolist(), key=lambda n: natural_order(classes.names[n]))
            names = [classes.names[number] for number in numbers]
            roster = Roster(np.array(numbers, np.int64), names, list(map(classes.label, numbers)))
            self._layout = (key, roster, Tuning.of(self.calibrator, roster, self.fields))
        return self._layout[1:]

    def _ngram_totals(self) -> Ints:
        texts = (field for field in self.fields if isinstance(field, TextField))
        return sum(field.table.totals[0, : len(self.classes.names)] for field in texts)  # type: ignore[return-value]

    def _priors(self, roster: Roster) -> Floats:
        priors = self.settings.priors
        if isinstance(priors, dict):
            return np.array([priors[name] for name in roster.names])
        if priors == "events":
            return self.classes.counts[roster.numbers].astype(np.float64)
        if priors == "proportional":  # A class with only empty texts stays possible, barely.
            return np.maximum(self._ngram_totals()[roster.numbers], 1e-9)
        return np.ones(len(roster.names))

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

    def fit(self) -> Calibrator | None:
        """Fit a calibrator and return it. Other threads may score meanwhile, but not learn."""
        entries, scorer = self.sample.entries(), self.scorer()
        if entries is None or len(scorer.bias) < 2:
            return None
        return fit_calibrator(scorer, entries, self.settings.calibration)

    def adopt(self, calibrator: Calibrator | None) -> None:
        self.calibrator, self.changes_at_fit, self._scorer = calibrator, self.changes, None

    def calibrate(self) -> None:
        if self.stale:
            self.adopt(self.fit())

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
            "calibrator": msgspec.to_builtins(self.calibrator),
            "changes": [self.changes, self.changes_at_fit],
        }

    def absorb(self, state: dict[str, Any]) -> None:
        """Add another model's `state`. Raises `InvalidSetting`, with no change, if it cannot fit."""
        theirs = msgspec.convert(state["settings"], ModelSettings)
        if differences := theirs.counting_differences(self.settings, paths=False):
            raise InvalidSetting("it was built with other field settings: " + "; ".join(differences))
        allowed = self.settings.classes
        if allowed and (extra := state["label_types"].keys() - set(allowed)):
            raise InvalidSetting(f"it has the class {brief(min(extra))}, which model.classes lacks")
        if state["imported"]:
            self.mark_imported()
        for name, type_name in state["label_types"].items():
            self.classes.admit(name, type_name)
        numbers = self.classes.numbers
        for name, count in state["statistics"]["classes"].items():
            self.classes.counts[numbers[name]] += count
        for field in self.fields:
            field.absorb(state["statistics"]["fields"][field.name], numbers)
        self.make_room()
        self.sample.absorb(state["sample"], numbers)
        self.changes += state["changes"][0]

    def mark_imported(self) -> None:
        if self.settings.priors == "events":
            raise InvalidSetting(
                "imported counts say nothing of events, so model.priors must be "
                '"proportional", "uniform" or a table of shares'
            )
        self.imported, self.calibrator = True, None

    @classmethod
    def from_state(cls, state: dict[str, Any], settings: ModelSettings | None = None) -> "Model":
        """Rebuild a model. Under other `settings` its calibrator is dropped, and is stale."""
        theirs = msgspec.convert(state["settings"], ModelSettings)
        model = cls(settings or theirs)
        model.absorb(state)
        if model.settings == theirs:
            model.calibrator = msgspec.convert(state["calibrator"], Calibrator | None)
            model.changes_at_fit = state["changes"][1]
        return model
