"""A fitted blend of the long-term model and the recent memory, as plain values that name classes and fields."""

from collections.abc import Sequence

import msgspec
import numpy as np

from stream_nb.model.kernels import Ints
from stream_nb.model.scoring.field_scorer import FieldScorer
from stream_nb.model.scoring.recent import Confusions
from stream_nb.model.scoring.scorer import Weights


class Blend(msgspec.Struct, frozen=True, kw_only=True):
    """How the recent labels change a calibrator.

    `long_term` and `intercepts` multiply its weights, by field and feature, and its intercepts. `recent` weighs
    each field's recent counts, by half-life. `confusions` are (class said, class meant, weight).
    """

    long_term: dict[str, dict[str, float]]
    intercepts: float
    recent: dict[str, list[float]]
    confusions: list[tuple[str, str, float]]

    def applied_to(
        self, weights: Weights, classes: Sequence[str], fields: Sequence[FieldScorer], observed: Ints
    ) -> Weights:
        weightings, columns = [], {name: column for column, name in enumerate(classes)}
        for field, weighting in zip(fields, weights.fields, strict=True):
            factors = [self.long_term.get(field.name, {}).get(name, 1.0) for name in field.feature_names]
            weightings.append(weighting._replace(weights=weighting.weights * factors))
        pairs = [(columns[a], columns[b], weight) for a, b, weight in self.confusions if a in columns and b in columns]
        return weights._replace(
            fields=weightings,
            intercepts=weights.intercepts * self.intercepts,
            recent=[(at, np.array(self.recent[f.name])) for at, f in enumerate(fields) if f.name in self.recent],
            confusions=Confusions(pairs, weights.fields, np.log(observed) + weights.intercepts) if pairs else None,
        )
