"""Fit the weights of calibration: a softmax regression on leave-one-out evidence."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_nb.model.kernels import Flags, Floats, Ints, exp_below_zero, kernel, u64
from stream_nb.model.scoring.evidence import top_logit

# The precision of the Gaussian prior on each kind of parameter, in units of one event.
_ON_INTERCEPTS = 1.0
_ON_WEIGHTS = 0.25
_ON_FEATURES_DIFFERING = 8.0
_ON_EXPONENTS = 10.0
_USUAL_EXPONENT = 0.5


class Observations(NamedTuple):
    """Event `e`, whose class is in column `true_columns[e]`, stands for `masses[e]` events.

    It has the items from `offsets[e]` to `offsets[e + 1]`. An item has a feature, evidence and a log length.
    Leaving an event out lowers its own class's evidence by the item's `leak`. A negative weight
    could read the label from that alone, so such a weight is charged for the leak.
    """

    true_columns: Ints
    masses: Floats
    offsets: Ints
    features: Ints
    evidence: Floats
    log_lengths: Floats
    leaks: Floats


class Coefficients(NamedTuple):
    intercepts: Floats
    weights: Floats
    exponents: Floats
    logits: Floats  # Of each event, intercepts included, priors not.


class _Parameters(NamedTuple):
    """Or their gradient. A feature's weight is `positive - negative`."""

    intercepts: Floats
    positive: Floats
    negative: Floats
    exponents: Floats

    @classmethod
    def within(cls, vector: Floats, classes: int) -> _Parameters:
        """Views of the one vector that the optimiser works on."""
        return cls(vector[:classes], *vector[classes:].reshape(3, (len(vector) - classes) // 3))


def regress(
    data: Observations, shares: Floats, is_text: Flags, is_tabular: Flags, label_smoothing: float, *, intercepts: bool
) -> Coefficients:
    """Minimise log loss under the class `shares`, as if a share `label_smoothing` of labels were random.

    Only a text has an exponent, and only a tabular feature's weight may be negative. Without `intercepts`, they stay 0.
    """
    classes, features = len(shares), len(is_text)
    # Lengths are centred, or the exponent and the weight would trade off along a narrow valley.
    uses = np.maximum(np.bincount(data.features, minlength=features), 1)
    centres = np.bincount(data.features, data.log_lengths, features) / uses
    data = data._replace(log_lengths=data.log_lengths - centres[data.features])
    on_weights = _ON_WEIGHTS * np.exp(_USUAL_EXPONENT * centres) ** 2
    item_masses = np.repeat(data.masses, np.diff(data.offsets))
    spreads = np.bincount(data.features, item_masses * data.evidence.var(axis=1), features)
    # The optimiser works on parameters scaled by a rough square root of their curvature.
    per_weight = np.sqrt(0.05 * spreads + on_weights + _ON_FEATURES_DIFFERING * is_tabular)
    per_class = np.sqrt(0.2 * np.bincount(data.true_columns, data.masses, classes) + _ON_INTERCEPTS)
    scale = np.concatenate([per_class, per_weight, per_weight, np.sqrt(0.05 * uses + _ON_EXPONENTS)])
    logits = np.empty((len(data.true_columns), classes))

    def objective(scaled: Floats) -> tuple[float, Floats]:
        gradient = np.zeros(len(scaled))
        parameters, slopes = _Parameters.within(scaled / scale, classes), _Parameters.within(gradient, classes)
        loss = _log_loss(data, shares, label_smoothing, parameters, logits, slopes)
        weights = parameters.positive - parameters.negative
        usual = weights[is_tabular].mean() if is_tabular.any() else 0.0
        unusual = (weights - usual) * is_tabular
        loss += _penalty(_ON_INTERCEPTS, parameters.intercepts, slopes.intercepts)
        loss += _penalty(on_weights, parameters.positive, slopes.positive)
        loss += _penalty(_ON_WEIGHTS, parameters.negative, slopes.negative)
        loss += _penalty(_ON_FEATURES_DIFFERING, unusual, slopes.positive)
        slopes.negative[:] -= _ON_FEATURES_DIFFERING * unusual
        loss += _penalty(_ON_EXPONENTS, (parameters.exponents - _USUAL_EXPONENT) * is_text, slopes.exponents)
        return loss, gradient / scale

    free = np.full(features, np.inf)
    reach = np.full(classes, np.inf if intercepts else 0.0)
    lower = np.concatenate([-reach, np.zeros(3 * features)])
    upper = np.concatenate([reach, free, np.where(is_tabular, free, 0), is_text])
    start = np.concatenate([np.zeros(classes + 2 * features), _USUAL_EXPONENT * is_text])
    best = _minimise(objective, start * scale, lower * scale, upper * scale, 1e-7)
    objective(best)
    fitted = _Parameters.within(best / scale, classes)
    weights = (fitted.positive - fitted.negative) * np.exp(fitted.exponents * centres)
    return Coefficients(fitted.intercepts, weights, fitted.exponents, logits)


class Multipliers:
    """The same regression with one weight for each feature, none negative, under a prior on each.

    `data` must have no lengths. Its last events may be taken by themselves.
    """

    def __init__(self, data: Observations, shares: Floats, usual: Floats, precisions: Floats) -> None:
        self._data, self._shares, self._usual, self._precisions = data, shares, usual, precisions
        self._spreads = np.bincount(data.features, data.evidence.var(axis=1), len(usual)) / len(data.masses)
        # Of the events in the last call, without the shares.
        self.logits = np.empty((len(data.masses), len(shares)))

    def loss(self, weights: Floats, events: int) -> tuple[float, Floats]:
        """On that many of the last events, with its gradient."""
        data, classes = self._data, len(self._shares)
        data = Observations(data.true_columns[-events:], data.masses[-events:], data.offsets[-events - 1 :], *data[3:])
        parameters, slopes = (_Parameters.within(np.zeros(classes + 3 * len(weights)), classes) for _ in range(2))
        parameters.positive[:] = weights
        loss = _log_loss(data, self._shares, 0.0, parameters, self.logits, slopes)
        return loss + _penalty(self._precisions, weights - self._usual, slopes.positive), slopes.positive

    def fit(self, start: Floats, events: int) -> tuple[Floats, float]:
        """The best weights for that many of the last events, and how much lower their loss is than at `start`."""
        scale, losses = np.sqrt(0.05 * events * self._spreads + self._precisions), []

        def objective(scaled: Floats) -> tuple[float, Floats]:
            loss, gradient = self.loss(scaled / scale, events)
            losses.append(loss)
            return loss, gradient / scale

        best = _minimise(objective, start * scale, np.zeros(len(scale)), np.full(len(scale), np.inf), 1e-4)
        return best / scale, losses[0] - min(losses)


def _minimise(
    objective: Callable[[Floats], tuple[float, Floats]], start: Floats, lower: Floats, upper: Floats, tolerance: float
) -> Floats:
    from scipy.optimize import Bounds, minimize  # noqa: PLC0415 - slow to import, and scoring never needs it

    options = {"maxiter": 200, "ftol": tolerance, "gtol": 1e-2}
    return minimize(objective, start, jac=True, method="L-BFGS-B", bounds=Bounds(lower, upper), options=options).x  # type: ignore[no-any-return]


def _penalty(precision: float | Floats, gaps: Floats, slopes: Floats) -> float:
    """What a Gaussian prior adds to the loss. Its gradient is added to `slopes`."""
    slopes += precision * gaps
    return float((precision * gaps * gaps).sum()) / 2


@kernel
def _log_loss(
    data: Observations, shares: Floats, smoothing: float, parameters: _Parameters, logits: Floats, slopes: _Parameters
) -> float:
    """The loss, with its gradient added to `slopes`."""
    true_columns, masses, offsets, features, evidence, log_lengths, leaks = data
    intercepts, positive, negative, exponents = parameters
    by_intercept, by_positive, by_negative, by_exponent = slopes
    classes, loss = len(shares), 0.0
    priors, residuals = np.log(shares), np.empty(classes)
    for event, truth in enumerate(true_columns):
        items, leaked = range(u64(offsets[event]), u64(offsets[event + 1])), 0.0
        first, second = intercepts[0], intercepts[-1]  # Two classes' sums are kept in registers.
        for column in range(classes):
            logits[event, column] = intercepts[column]
        for item in items:
            feature = u64(features[item])
            weight = positive[feature] - negative[feature]
            if log_lengths[item]:
                weight *= np.exp(-exponents[feature] * log_lengths[item])
            leaked += negative[feature] * leaks[item]
            if classes == 2:
                first, second = first + weight * evidence[item, 0], second + weight * evidence[item, 1]
                continue
            for column in range(classes):
                logits[event, column] += weight * evidence[item, column]
        if classes == 2:
            logits[event, 0], logits[event, 1] = first, second
        logits[event, truth] -= leaked
        top, total = top_logit(logits, event, priors), 0.0
        for column in range(classes):
            residuals[column] = exp_below_zero(max(logits[event, column] + priors[column] - top, -100.0))
        for column in range(classes):
            total += residuals[column]
        loss += masses[event] * (top + np.log(total))
        for column in range(classes):
            target = masses[event] * (smoothing * shares[column] + (1 - smoothing) * (column == truth))
            loss -= target * (logits[event, column] + priors[column])
            residuals[column] = residuals[column] * (masses[event] / total) - target
            by_intercept[column] += residuals[column]
        first, second, of_truth = residuals[0], residuals[-1], residuals[truth]
        for item in items:
            feature, slope = u64(features[item]), 0.0
            if classes == 2:
                slope = first * evidence[item, 0] + second * evidence[item, 1]
            else:
                for column in range(classes):
                    slope += residuals[column] * evidence[item, column]
            if log_lengths[item]:
                slope *= np.exp(-exponents[feature] * log_lengths[item])
                by_exponent[feature] -= slope * (positive[feature] - negative[feature]) * log_lengths[item]
            by_positive[feature] += slope
            by_negative[feature] -= slope + of_truth * leaks[item]
    return loss
