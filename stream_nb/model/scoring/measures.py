"""How good some probabilities were."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.model.kernels import Floats, Ints

# A true class given less than this, or not yet known, is charged as if given this.
SMALLEST_PROBABILITY = 1e-15
RELIABILITY_BINS = 10


class Outcomes(NamedTuple):
    """For each answer: its top probability, 1 if that class was right, and its log loss."""

    confidence: Floats
    correct: Floats
    loss: Floats

    def reliability(self) -> tuple[Ints, Floats, Floats]:
        """In equal bins of confidence: the answers, and the sums of confidence and of correct."""
        bins = np.minimum(self.confidence * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(np.int64)
        sizes, claimed, right = (np.bincount(bins, w, RELIABILITY_BINS) for w in (None, self.confidence, self.correct))
        return sizes, claimed, right  # type: ignore[return-value]

    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy, over those bins."""
        sizes, claimed, right = self.reliability()
        return float(np.abs(claimed - right).sum() / sizes.sum())


def outcomes(probabilities: Floats, truth: Ints) -> Outcomes:
    """`truth` is each row's true column, or -1 for a class that has none."""
    given = np.where(truth >= 0, probabilities[np.arange(len(truth)), truth], 0)
    correct = (probabilities.argmax(axis=1) == truth).astype(np.float64)
    return Outcomes(probabilities.max(axis=1), correct, -np.log(np.maximum(given, SMALLEST_PROBABILITY)))


def joined(parts: Sequence[Outcomes]) -> Outcomes:
    return Outcomes(*map(np.concatenate, zip(*parts, strict=True)))
