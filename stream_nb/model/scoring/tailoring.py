"""Each event's probabilities as its own tenant gets them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from stream_nb.model.classes import Targets
from stream_nb.model.columns.batch import Batch
from stream_nb.model.kernels import Floats, Ids, Ints
from stream_nb.model.labels import Label
from stream_nb.model.scoring.checks import Checks
from stream_nb.model.scoring.profiles import TenantScorer, correct, own_classes
from stream_nb.model.scoring.scorer import Scorer
from stream_nb.model.scoring.tokens import Tokens

_NONE: Ints = np.zeros(0, np.int64)


class Tailored(NamedTuple):
    """The first columns of `probabilities` are the shared classes, and the rest are each row's tenant's own.

    `names` and `labels` list the shared classes, and then every own class of any row. `own` has a position in those
    for each of the further columns, or -1 where the row has no such class and the probability is 0.
    """

    probabilities: Floats
    checks: Checks
    names: Sequence[str]
    labels: Sequence[Label]
    own: Ids | None = None
    # By row, unless no tenant here has any: how many labels it has, and the share of the event's tokens in them.
    tenant_labels: Ints = _NONE
    known: Floats = np.zeros(0)

    def classes_in(self, columns: Ints) -> Ints:
        """Columns of each row, in a matrix, as positions in `names`."""
        if self.own is None:
            return columns
        shared = self.probabilities.shape[1] - self.own.shape[1]
        return np.where(columns < shared, columns, np.take_along_axis(self.own, np.maximum(columns - shared, 0), 1))

    def winners(self) -> Ints:
        """As positions in `names`, or -1 for a row that has no class."""
        if not self.names:
            return np.full(len(self.probabilities), -1)
        return self.classes_in(self.probabilities.argmax(axis=1)[:, None])[:, 0]

    def true_columns(self, targets: Targets) -> Ints:
        """The column of each row's class, or -1."""
        places = targets.columns(self.names)
        if self.own is None:
            return places
        shared, matches = self.probabilities.shape[1] - self.own.shape[1], self.own == places[:, None]
        return np.where(places < shared, places, np.where(matches.any(axis=1), shared + matches.argmax(axis=1), -1))

    def spread(self, names: Sequence[str]) -> Floats:
        """The probabilities with a column for each of these names, which must include every one of its own."""
        places = {name: place for place, name in enumerate(names)}
        rows, width = self.probabilities.shape
        columns = np.array([*map(places.__getitem__, self.names), len(names)], np.int64)
        out = np.zeros((rows, len(names) + 1))
        np.put_along_axis(out, columns[self.classes_in(np.tile(np.arange(width), (rows, 1)))], self.probabilities, 1)
        return out[:, :-1]


def tokens_of(scorer: Scorer, tenants: TenantScorer, items: Sequence[Any]) -> Tokens:
    return Tokens.of([scorer.fields[at].bags(items[at]) for at in tenants.fields])


def tailor(scorer: Scorer, batch: Batch, *, checked: bool = True) -> Tailored:
    """A row whose tenant has no labels gets the shared model's probabilities. Unless `checked`, all pass the checks."""
    names, labels, tenants = scorer.classes.names, scorer.classes.labels, scorer.tenants
    found = tenants.profiles.find(batch.tenants) if tenants and batch.tenants else []
    if not found or not tenants:
        return Tailored(*scorer.checked_probabilities(batch, checked=checked), names, labels)
    counts, tenant_labels = np.zeros((2, batch.size), np.int64)
    for block, rows, slots in found:
        own_classes(block, rows, slots, tenants.classes.columns, counts, np.empty((batch.size, 0), np.int32))
        tenant_labels[rows] = block.labels[slots]
    own = np.full((batch.size, counts.max()), -1, np.int32)
    for block, rows, slots in found if own.size else ():
        own_classes(block, rows, slots, tenants.classes.columns, counts, own)

    out, known, checks = (
        np.zeros((batch.size, len(names) + own.shape[1])),
        np.zeros(batch.size),
        Checks.passed(batch.size),
    )
    for part, items in scorer.encoded(batch, even_with_no_class=True):
        if names:
            out[part, : len(names)] = scorer.score(items, checks.part(part) if checked else None)
        tokens = tokens_of(scorer, tenants, items)
        for block, rows, slots in found:
            inside = slice(*np.searchsorted(rows, (part.start, part.stop)))
            correct(
                block,
                rows[inside] - part.start,
                slots[inside],
                tokens,
                tenants.classes,
                own[part],
                out[part],
                known[part],
            )
    if not own.size:
        return Tailored(out, checks, names, labels, None, tenant_labels, known)
    numbers = np.unique(own[own >= 0])
    places = np.where(own >= 0, len(names) + np.searchsorted(numbers, own), -1).astype(np.int32)
    names = [*names, *(tenants.table.names[number] for number in numbers.tolist())]
    return Tailored(
        out, checks, names, [*labels, *map(tenants.table.label, numbers.tolist())], places, tenant_labels, known
    )
