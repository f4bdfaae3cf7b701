"""Whether an event is like those that the calibration was fitted on."""

from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.model.kernels import Flags, Floats, Ints
from stream_nb.model.scoring.evidence import Evidence


class Checks(NamedTuple):
    """For each event of a batch."""

    # How many of its smallest n-grams and its features are (known, given).
    known_counts: Ints
    # Whether its text is less like its winning class than nearly every text of the sample is like its own.
    unfamiliar: Flags
    # Whether it lacks something that the calibration relies on.
    incomplete: Flags

    @classmethod
    def passed(cls, events: int) -> Checks:
        return cls(np.zeros((events, 2), np.int64), np.zeros(events, np.bool_), np.zeros(events, np.bool_))

    def part(self, rows: slice) -> Checks:
        """A view."""
        return Checks(self.known_counts[rows], self.unfamiliar[rows], self.incomplete[rows])


class Familiarity(msgspec.Struct, frozen=True):
    """A text's familiarity is the share of its n-grams' weight that a class has seen.

    A short text says little, so each is taken with `prior_weight` more, of which the `usual` share is seen.
    """

    usual: float
    prior_weight: float
    threshold: float = 0.0

    def of(self, sums: Floats) -> Floats:
        """From the result of `FieldScorer.add_familiarity`."""
        return (sums[:, 0] + self.usual * self.prior_weight) / (sums[:, 1] + self.prior_weight)


class Needs(NamedTuple):
    """What the other weights rely on in one field: that it says anything, and `features` by their numbers."""

    anything: bool
    features: Flags

    def unmet(self, evidence: Evidence) -> Flags:
        usable = evidence.usable()
        unmet: Flags = evidence.count_in_rows(usable) < int(self.anything)
        if needed := np.count_nonzero(self.features):
            unmet |= evidence.count_in_rows(usable & self.features[np.maximum(evidence.features, 0)]) < needed
        return unmet
