"""A model as it stood at one moment, ready to score. Scoring writes nothing, so threads may share a scorer."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.model.columns.batch import Batch
from stream_nb.model.kernels import Floats, Ints
from stream_nb.model.labels import Label
from stream_nb.model.scoring.checks import Checks, Familiarity, Needs
from stream_nb.model.scoring.evidence import Evidence, Weighting, softmax, weighted_sum, winners
from stream_nb.model.scoring.field_scorer import FieldScorer, LeftOut
from stream_nb.model.scoring.profiles import TenantScorer
from stream_nb.model.scoring.recent import Confusions, RecentCounts
from stream_nb.model.tables.bags import Bags


class ActiveClasses(NamedTuple):
    """The classes that can be answered, in canonical order. Each is one column of the probabilities."""

    numbers: Ints
    names: list[str]
    labels: list[Label]


class Weights(NamedTuple):
    """A calibrator, or the lack of one, laid out for the active classes and the fields' features."""

    calibrated: bool
    intercepts: Floats
    fields: list[Weighting]
    # From probabilities to the logarithms of better ones.
    isotonic: Callable[[Floats], Floats] | None = None
    # Falling thresholds on the top probability, each with the error rate of the answers above it.
    error_curve: Sequence[tuple[float, float]] = ()
    familiarity: Familiarity | None = None
    # For the fields that have any, by position.
    needs: Sequence[tuple[int, Needs]] = ()
    # For the fields whose recent counts have any weight, by position.
    recent: Sequence[tuple[int, Floats]] = ()
    confusions: Confusions | None = None
    # The share of each answer's probability that is spread evenly over the classes.
    hedge: float = 0.0

    @classmethod
    def uncalibrated(cls, classes: int, fields: Sequence[FieldScorer]) -> Weights:
        ones = [Weighting(np.ones(len(field.feature_names)), 0.0) for field in fields]
        return cls(False, np.zeros(classes), ones)


class ModelFacts(NamedTuple):
    labels_learned: int
    imported: bool
    wants_calibration: bool


@dataclasses.dataclass(slots=True)
class Scorer:
    """`priors` and `observed` are the weights of the classes, to any scale.

    It reads the model's own tables, so it refuses to score once `is_current` says that they have changed.
    """

    fields: Sequence[FieldScorer]
    classes: ActiveClasses
    priors: Floats
    observed: Ints
    weights: Weights
    facts: ModelFacts
    is_current: Callable[[], bool]
    recent: RecentCounts | None = None
    tenants: TenantScorer | None = None
    bias: Floats = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        # The isotonic map was fitted under the observed shares, so other priors come after it.
        shares = self.observed if self.weights.isotonic else self.priors
        self.bias = np.log(shares) + self.weights.intercepts

    def reweighted(self, weights: Weights) -> Scorer:
        return dataclasses.replace(self, weights=weights)

    def uncalibrated(self) -> Scorer:
        return self.reweighted(Weights.uncalibrated(len(self.bias), self.fields))

    def probabilities(self, batch: Batch) -> Floats:
        """A row for each event and a column for each active class, whatever the events' tenants."""
        out = np.empty((batch.size, len(self.bias)))
        for rows, items in self.encoded(batch):
            self.normalise(self.logits(items), out[rows])
        return out

    def checked_probabilities(self, batch: Batch, *, checked: bool = True) -> tuple[Floats, Checks]:
        out, checks = np.empty((batch.size, len(self.bias))), Checks.passed(batch.size)
        for rows, items in self.encoded(batch):
            out[rows] = self.score(items, checks.part(rows) if checked else None)
        return out, checks

    def score(self, items: Sequence[Any], checks: Checks | None) -> Floats:
        """The probabilities of one chunk. It fills in any `checks`."""
        evidence = self.evidence(items)
        out = self._weighted_sum(evidence, lambda at: self.fields[at].bags(items[at]))
        self.normalise(out, out)
        if checks is None:
            return out
        for field, encoded, of_field in zip(self.fields, items, evidence, strict=True):
            field.count_known(encoded, of_field, checks.known_counts)
        for position, needs in self.weights.needs:
            checks.incomplete[:] |= needs.unmet(evidence[position])
        if familiarity := self.weights.familiarity:
            sums, best = np.zeros((len(out), 2)), out.argmax(axis=1)
            for field, encoded in zip(self.fields, items, strict=True):
                field.add_familiarity(encoded, best, self.facts.labels_learned, sums)
            checks.unfamiliar[:] = familiarity.of(sums) < familiarity.threshold
        return out

    def sample_probabilities(self, bags: Sequence[Bags], left_out: Sequence[LeftOut] | None = None) -> Floats:
        """Of events as the sample holds them, from the model as it is or as it would be without them."""
        evidence = [
            field.left_out_evidence(bags[at], left_out[at]) if left_out else field.sample_evidence(bags[at])
            for at, field in enumerate(self.fields)
        ]
        out = self._weighted_sum(evidence, None if left_out else bags.__getitem__)
        self.normalise(out, out)
        return out

    def winners(self, batch: Batch) -> Ints:
        """The column of each event's top probability, or -1 if there is no class."""
        out = np.full(batch.size, -1)
        for rows, items in self.encoded(batch):
            logits = self.logits(items)
            if self.weights.isotonic:
                self.normalise(logits, logits)
                out[rows] = logits.argmax(axis=1)
            else:
                winners(logits, self.bias, out[rows])
        return out

    def encoded(self, batch: Batch, *, even_with_no_class: bool = False) -> Iterator[tuple[slice, list[Any]]]:
        """The batch in chunks: their rows, and each field's items. There are none if there is no class."""
        if not self.is_current():  # Kernels check no bounds.
            raise RuntimeError("the model has changed since this scorer was built")
        if not len(self.bias) and not even_with_no_class:
            return
        for start, stop in batch.chunks(len(self.bias)):
            columns = batch.part(start, stop).columns
            yield slice(start, stop), [field.encode(column) for field, column in zip(self.fields, columns, strict=True)]

    def logits(self, items: Sequence[Any]) -> Floats:
        """The weighted evidence of all fields, without `bias`."""
        return self._weighted_sum(self.evidence(items), lambda at: self.fields[at].bags(items[at]))

    def evidence(self, items: Sequence[Any]) -> list[Evidence]:
        return [field.evidence(part, self.weights.calibrated) for field, part in zip(self.fields, items, strict=True)]

    def _weighted_sum(self, evidence: Sequence[Evidence], bags_of: Callable[[int], Bags] | None) -> Floats:
        """`bags_of` gives a field's bags by its position. Without it, the recent counts are left out."""
        if len(evidence) == 1 and self.fields[0].is_text and not self.weights.calibrated:
            return evidence[0].values
        logits = weighted_sum(evidence, self.weights.fields, len(self.bias))
        if self.weights.confusions:
            logits += self.weights.confusions.shifts(evidence)
        if (recent := self.recent) and bags_of:
            for at, weights in self.weights.recent:
                recent.fields[at].add_evidence(bags_of(at), self.classes.numbers, recent.newest, weights, logits)
        return logits

    def normalise(self, logits: Floats, out: Floats) -> None:
        """Write the probabilities that the result of `logits` stands for."""
        softmax(logits, self.bias, out)
        if self.weights.isotonic:
            softmax(self.weights.isotonic(out), np.log(self.priors / self.observed), out)
        if hedge := self.weights.hedge:
            out *= 1 - hedge
            out += hedge / len(self.bias)


class SharedScorer:
    """The current scorer of a model that one thread changes while others score, and what that model is called."""

    def __init__(self, scorer: Scorer, namer: Callable[[], str] = str) -> None:
        self.scorer, self.name, self._namer = scorer, namer(), namer
        # Held to score, to change the tables that the scorer reads, and to replace it.
        self.lock = threading.Lock()

    def install(self, scorer: Scorer) -> None:
        """With the lock held."""
        self.scorer, self.name = scorer, self._namer()

    def replace(self, scorer: Scorer) -> None:
        with self.lock:
            self.install(scorer)
