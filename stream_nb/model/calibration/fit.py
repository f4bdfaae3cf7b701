"""Fit a calibrator on the sample, each event scored as if it had not been learned.

Every step runs in canonical order, so the same events give the same calibrator, bit for bit.
"""

from collections.abc import Callable, Collection, Sequence

import msgspec
import numpy as np

from stream_nb.model.calibration.budget import Chosen, choose_events
from stream_nb.model.calibration.calibrator import Calibrator, FieldWeights, IsotonicMap, log_odds
from stream_nb.model.calibration.observing import Weighed, observe
from stream_nb.model.calibration.regression import Coefficients, Observations, regress
from stream_nb.model.calibration.reliance import relied_on
from stream_nb.model.calibration.sample import Entries
from stream_nb.model.calibration.trials import Trials, plan_trials, uncontested
from stream_nb.model.kernels import Floats, Ints, offsets_of
from stream_nb.model.scoring.checks import Familiarity
from stream_nb.model.scoring.evidence import softmax
from stream_nb.model.scoring.measures import Outcomes, outcomes
from stream_nb.model.scoring.scorer import Scorer

# The share of ordinary texts that count as unfamiliar.
_UNFAMILIAR = 0.015
# A text's familiarity is drawn towards the usual as if it had this many more n-grams, each seen once at most.
_PRIOR_NGRAMS = 2
# Familiarity is fitted on a part of the sample, if that still has this many texts and n-grams.
_ENOUGH_TEXTS, _ENOUGH_NGRAMS = 1000, 200_000


def fit_calibrator(scorer: Scorer, sample: Entries, method: str) -> Calibrator | None:
    """None if there is too little to fit on. Only reads the model."""
    if (tried := _try_sample(scorer, sample)) is None:
        return None
    chosen, trials, data, weighed = tried
    shares, masses = scorer.observed / scorer.observed.sum(), data.masses
    fit = _regress(data, weighed, chosen, shares, method)

    logits, probabilities = fit.logits - fit.intercepts, np.empty_like(fit.logits)
    softmax(fit.logits, np.log(shares), probabilities)
    calibrator = Calibrator(
        intercepts=dict(zip(scorer.classes.names, fit.intercepts.tolist(), strict=True)),
        fields=_field_weights(data, weighed, fit, shares),
        isotonic=_fit_isotonic(probabilities, trials.true_columns, masses) if method == "isotonic" else None,
        familiarity=_fit_familiarity(scorer, trials),
    )
    scorer.reweighted(calibrator.laid_out(scorer.classes.names, scorer.fields)).normalise(logits, probabilities)
    return msgspec.structs.replace(calibrator, error_curve=_error_curve(probabilities, trials, scorer.priors))


def _try_sample(scorer: Scorer, sample: Entries) -> tuple[Chosen, Trials, Observations, list[Weighed]] | None:
    if (chosen := choose_events(scorer, sample)) is None:
        return None
    entries = sample.take(chosen.rows)
    if len(rows := uncontested(scorer, entries, chosen.true_columns)) < len(chosen.rows):
        chosen, entries = (
            chosen._replace(rows=chosen.rows[rows], true_columns=chosen.true_columns[rows]),
            entries.take(rows),
        )
    trials = plan_trials(scorer, entries, chosen.true_columns)
    # The sample stands for all the labels, unless it had to be thinned: a few events must not pass for many.
    total = trials.masses.sum() * (1 if chosen.thinned else scorer.observed.sum() / entries.weights.sum())
    masses = total * _to_shares(trials.masses, trials.true_columns, scorer.observed / scorer.observed.sum())
    return chosen, trials, *observe(scorer.fields, trials, masses, pooled=chosen.pooled)


def field_trials(scorer: Scorer, sample: Entries) -> Callable[[Collection[str]], tuple[Outcomes, Floats]] | None:
    """A function that says how well some of the fields do by themselves on each trial, and gives the trials' masses.

    Trials leave events out of the counts, so they are held out but for the few weights that are fitted on them.
    """
    if (tried := _try_sample(scorer, sample)) is None:
        return None
    chosen, _, data, weighed = tried
    shares = scorer.observed / scorer.observed.sum()

    def with_only(names: Collection[str]) -> tuple[Outcomes, Floats]:
        kept = np.array([each.field.name in names for each in weighed], np.bool_)[data.features]
        part = Observations._make([*data[:2], offsets_of(kept)[data.offsets], *(column[kept] for column in data[3:])])
        logits = _regress(part, weighed, chosen, shares, "weights").logits
        softmax(logits, np.log(shares), logits)
        return outcomes(logits, data.true_columns), data.masses

    return with_only


def _to_shares(masses: Floats, true_columns: Ints, shares: Floats) -> Floats:
    """Scale each class's masses to its share. They then add up to 1."""
    sums = np.bincount(true_columns, masses, len(shares))
    scaled: Floats = masses * shares[true_columns] / sums[true_columns]
    return scaled / scaled.sum()


def _regress(
    data: Observations, weighed: Sequence[Weighed], chosen: Chosen, shares: Floats, method: str
) -> Coefficients:
    """With a weight and an exponent for each of `weighed`, whatever the method."""
    smoothing = 1 / (data.masses.sum() + 2)
    # A class with no event in the fit would be pushed down for that alone.
    intercepts = not chosen.thinned or len(np.unique(chosen.true_columns)) > 0.9 * len(shares)
    if method == "sigmoid":  # One weight for everything, and no exponent.
        tied = data._replace(features=np.zeros_like(data.features), log_lengths=np.zeros(len(data.features)))
        neither = np.zeros(1, np.bool_)
        fit = regress(tied, shares, neither, neither, smoothing, intercepts=intercepts)
        return fit._replace(weights=np.repeat(fit.weights, len(weighed)), exponents=np.zeros(len(weighed)))
    is_text = np.array([each.field.is_text for each in weighed], np.bool_)
    is_tabular = np.array([each.field.is_tabular and not chosen.pooled for each in weighed], np.bool_)
    return regress(data, shares, is_text, is_tabular, smoothing, intercepts=intercepts)


def _field_weights(
    data: Observations, weighed: Sequence[Weighed], fit: Coefficients, shares: Floats
) -> dict[str, FieldWeights]:
    names = list(dict.fromkeys(each.field.name for each in weighed))
    field_of = np.array([names.index(each.field.name) for each in weighed], np.int64)
    factors = fit.weights[data.features] * np.exp(-fit.exponents[data.features] * data.log_lengths)
    logits = fit.logits + np.log(shares)
    needed_fields = needed = np.zeros(len(weighed), np.bool_)
    if len(names) > 1:
        needed_fields = relied_on(data, factors, logits, field_of[data.features], len(names))
    if len(weighed) > len(names):
        needed = relied_on(data, factors, logits, data.features, len(weighed))
    fields: dict[str, FieldWeights] = {}
    for at, (field, features) in enumerate(weighed):
        empty = FieldWeights({}, float(fit.exponents[at]), needed=bool(needed_fields[field_of[at]]))
        fitted = fields.setdefault(field.name, empty)
        fitted.weights.update(dict.fromkeys(features, float(fit.weights[at])))
        if needed[at] and field.is_tabular:
            fitted.needed_features.extend(features)
    return fields


def _fit_familiarity(scorer: Scorer, trials: Trials) -> Familiarity | None:
    rows, labels = np.flatnonzero(trials.as_new), scorer.facts.labels_learned
    texts = [at for at, field in enumerate(scorer.fields) if field.is_text]
    ngrams = sum(int(trials.bags[at].offsets[len(rows)]) for at in texts)
    rows = rows[:: max(1, min(ngrams // _ENOUGH_NGRAMS, len(rows) // _ENOUGH_TEXTS))]
    sums = np.zeros((len(rows), 2))
    for at in texts:
        bags, left_out = trials.bags[at], trials.left_out[at]
        scorer.fields[at].add_left_out_familiarity(bags.take(rows), left_out.take(rows, bags.offsets), labels, sums)
    rows, sums = rows[sums[:, 1] > 0], sums[sums[:, 1] > 0]
    if not len(rows):
        return None
    masses = _to_shares(trials.masses[rows], trials.true_columns[rows], scorer.observed.astype(np.float64))
    seen, total = (masses[:, None] * sums).sum(axis=0)
    familiarity = Familiarity(float(seen / total), _PRIOR_NGRAMS * float(np.log1p(labels)))
    threshold = np.quantile(familiarity.of(sums), _UNFAMILIAR, weights=masses, method="inverted_cdf")
    return msgspec.structs.replace(familiarity, threshold=float(threshold) - 1e-9)  # Sums differ with their order.


def _fit_isotonic(probabilities: Floats, true_columns: Ints, masses: Floats) -> IsotonicMap:
    """One map for all classes, joined by lines through the centre of each level."""
    from scipy.optimize import isotonic_regression  # noqa: PLC0415 - slow to import

    scores = log_odds(probabilities)
    _, steps = np.unique(np.round(scores * 8).ravel(), return_inverse=True)
    spread = np.repeat(masses, scores.shape[1])
    totals = np.bincount(steps, spread)
    centres = np.bincount(steps, spread * scores.ravel()) / totals
    hits = np.bincount(steps.reshape(scores.shape)[np.arange(len(true_columns)), true_columns], masses, len(totals))
    # Half a surprise at each end keeps the rates off 0 and 1.
    hits[0] += 0.5
    totals[0] += 0.5
    totals[-1] += 0.5
    fitted = isotonic_regression(hits / totals, weights=totals)
    starts = fitted.blocks[:-1]
    knots = np.add.reduceat(centres * totals, starts) / fitted.weights
    return IsotonicMap(knots.tolist(), fitted.x[starts].tolist())


def _error_curve(probabilities: Floats, trials: Trials, priors: Floats) -> list[tuple[float, float]]:
    """The error rate is the higher of two: among events tried as new, and among all the trials.

    So that luck meets no target, the first is raised by its standard error, and the second by one more error.
    """
    confidence, truth, as_new = probabilities.max(axis=1), trials.true_columns, trials.as_new
    order = np.argsort(-confidence, kind="stable")
    wrong = (probabilities.argmax(axis=1) != truth)[order]
    masses, new_masses = _to_shares(trials.masses, truth, priors)[order], np.zeros(len(truth))
    new_masses[as_new] = _to_shares(trials.masses[as_new], truth[as_new], priors)
    new_masses, one = new_masses[order], 1 / trials.masses.sum()
    among_all = (np.cumsum(masses * wrong) + one) / (np.cumsum(masses) + one)
    errors, accepted = np.cumsum(new_masses * wrong), np.maximum(np.cumsum(new_masses), one)
    among_new = (errors + np.sqrt(errors * one)) / accepted
    last_of_ties = np.flatnonzero(np.diff(confidence[order], append=-1))
    points = np.unique(last_of_ties[np.linspace(0, len(last_of_ties) - 1, 500).astype(np.int64)])
    return list(zip(confidence[order][points].tolist(), np.maximum(among_all, among_new)[points].tolist(), strict=True))
