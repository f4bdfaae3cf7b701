"""Whether to accept an answer, or send it for review."""

from collections.abc import Collection, Sequence

import numpy as np

from stream_nb.errors import InvalidSetting, brief
from stream_nb.events.settings import Review
from stream_nb.model.calibration.budget import FEWEST_LABELS
from stream_nb.model.kernels import Flags, Floats, Ints
from stream_nb.model.model import Model
from stream_nb.model.scoring.checks import Checks
from stream_nb.model.scoring.scorer import Scorer
from stream_nb.model.scoring.tailoring import Tailored

REASONS = (None, "too_few_labels", "unknown_input", "missing_field", "low_confidence")
ACCEPTED, TOO_FEW_LABELS, UNKNOWN_INPUT, MISSING_FIELD, LOW_CONFIDENCE = range(5)
# Under this, an answer is more likely wrong than right.
DEFAULT_THRESHOLD = 0.5
# A class is little known if it has under `min_labels` and the winner has this many times more.
_TIMES_MORE_LABELS = 10
# With under half of `min_labels`, it is in the running until the event is this many times likelier under the
# winner, for each class that there is. The more classes there are, the less often it comes that close by chance.
_TIMES_LIKELIER_A_CLASS = 3


def check_review(model: Model, review: Review) -> None:
    if review.target_error is not None and not model.calibrates:
        raise InvalidSetting("review.target_error needs a calibrated model: give review.threshold")


def require_threshold_classes(review: Review, classes: Collection[str]) -> None:
    """For when these are all the classes that there will be."""
    if strangers := review.thresholds_outside(classes):
        raise InvalidSetting(
            f"review.threshold names {brief(min(strangers))}, and the classes are {brief(sorted(classes))}"
        )


def about_stray_thresholds(review: Review, classes: Collection[str]) -> str | None:
    """For when more classes may come."""
    if not classes or not (strangers := review.thresholds_outside(classes)):
        return None
    return (
        f"review.threshold names {brief(min(strangers))}, which the model has no labels for. In case it is misspelt, "
        "its threshold holds for every class that has none of its own"
    )


def decide(scorer: Scorer, review: Review, tailored: Tailored, winners: Ints) -> Ints:
    """An index into REASONS for each answer, given its column. Of those that apply, the first in REASONS is given."""
    if not len(tailored.tenant_labels):
        return _decide_shared(scorer, review, tailored.probabilities, winners, tailored.checks)
    reasons, classes = np.full(len(winners), TOO_FEW_LABELS), len(scorer.bias)
    if classes:
        shared = tailored.probabilities[:, :classes]
        reasons = _decide_shared(scorer, review, shared, np.minimum(winners, classes - 1), tailored.checks)
    return np.where(tailored.tenant_labels > 0, _decide_for_tenants(scorer, review, tailored, winners), reasons)


def labels_behind(scorer: Scorer, tailored: Tailored) -> Ints:
    """For each answer to a tenant. A pooled model has its tenants' labels already."""
    return scorer.facts.labels_learned + tailored.tenant_labels * (not (scorer.tenants and scorer.tenants.pool))


def are_calibrated(scorer: Scorer, tailored: Tailored) -> Flags:
    """For each answer to a tenant. With enough labels of its own, a tenant's regression is its calibration."""
    return scorer.weights.calibrated | ((tailored.tenant_labels >= FEWEST_LABELS) & scorer.facts.wants_calibration)


def _decide_for_tenants(scorer: Scorer, review: Review, tailored: Tailored, winners: Ints) -> Ints:
    """What the shared model finds unknown is known if the tenant's own labels have much of it."""
    probabilities, checks, classes = (
        tailored.probabilities,
        tailored.checks,
        tailored.classes_in(winners[:, None])[:, 0],
    )
    thresholds = _thresholds(scorer, review, tailored.names, classes)
    reasons = np.where(probabilities[np.arange(len(winners)), winners] < thresholds, LOW_CONFIDENCE, ACCEPTED)
    reasons[checks.incomplete] = MISSING_FIELD
    reasons[_is_unknown(review, checks) & (tailored.known < review.min_known / 2)] = UNKNOWN_INPUT
    few = (labels_behind(scorer, tailored) < review.min_labels) & (not scorer.facts.imported)
    few |= scorer.facts.wants_calibration & ~are_calibrated(scorer, tailored)
    reasons[few | (np.count_nonzero(probabilities, axis=1) < 2)] = TOO_FEW_LABELS
    return reasons


def _is_unknown(review: Review, checks: Checks) -> Flags:
    known, given = checks.known_counts.T
    return (checks.unfamiliar & bool(review.min_known)) | (known < review.min_known * np.maximum(given, 1))  # type: ignore[no-any-return]


def _decide_shared(scorer: Scorer, review: Review, probabilities: Floats, winners: Ints, checks: Checks) -> Ints:
    facts = scorer.facts
    few = facts.labels_learned < review.min_labels and not facts.imported
    if few or len(scorer.bias) < 2 or (facts.wants_calibration and not scorer.weights.calibrated):
        return np.full(len(winners), TOO_FEW_LABELS)
    confidence = probabilities[np.arange(len(winners)), winners]
    reasons = np.where(
        confidence < _thresholds(scorer, review, scorer.classes.names, winners), LOW_CONFIDENCE, ACCEPTED
    )
    reasons[checks.incomplete] = MISSING_FIELD
    reasons[_is_unknown(review, checks)] = UNKNOWN_INPUT
    if not facts.imported and scorer.observed.min() < review.min_labels:
        reasons[_beat_a_little_known_class(scorer, review, probabilities, winners)] = TOO_FEW_LABELS
    return reasons


def _beat_a_little_known_class(scorer: Scorer, review: Review, probabilities: Floats, winners: Ints) -> Flags:
    """Its few labels show little of what it is like, so it must not lose by its prior or by a narrow margin."""
    observed, classes = scorer.observed, len(scorer.observed)
    rare = np.flatnonzero(observed < review.min_labels)
    little_known = _TIMES_MORE_LABELS * observed[rare] <= observed[winners, None]
    hardly_known = 2 * observed[rare] < review.min_labels
    margins = np.where(hardly_known, _TIMES_LIKELIER_A_CLASS * classes, 1)
    of_winner = probabilities[np.arange(len(winners)), winners] / scorer.priors[winners]
    close = margins * probabilities[:, rare] / scorer.priors[rare] >= of_winner[:, None]
    no_other_rival = (little_known & hardly_known).sum(axis=1) == classes - 1
    return (little_known & close).any(axis=1) | no_other_rival  # type: ignore[no-any-return]


def _thresholds(scorer: Scorer, review: Review, names: Sequence[str], winners: Ints) -> float | Floats:
    """One for all the answers, or one for each. The winners are positions in `names`."""
    if review.target_error is not None and not scorer.weights.calibrated:  # Only a tenant can then be calibrated.
        return 1 - review.target_error
    if review.target_error is not None:
        met = (threshold for threshold, error in scorer.weights.error_curve if error <= review.target_error)
        return min(met, default=np.inf)
    if isinstance(review.threshold, dict):
        return np.array(review.thresholds_for(names, DEFAULT_THRESHOLD))[winners]
    return DEFAULT_THRESHOLD if review.threshold is None else review.threshold
