"""Counts of one field's tokens by class, in which a label counts for half as much every so many labels.

A token is an n-gram, a category, or a number's bin. Instead of old counts shrinking, new ones grow.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_nb.model.kernels import Fingerprints, Floats, Ids, Ints, inlined, kernel, u64
from stream_nb.model.tables.bags import Bags
from stream_nb.model.tables.fingerprints import mix

# In labels. The kernels are written for two.
HALF_LIVES = np.array([32.0, 512.0])
# What is added to each token's count for each class, and the part of each class's share that is an equal one.
_SMOOTHING_A_CLASS, _EQUAL_SHARE = 0.1, 0.05
# A field with more numbers than this has only its most common ones counted.
_BINS, _MOST_BINNED, _ROWS_FOR_BINS = 8, 128, 1024
_NO_TOKEN = u64(0)
# Room for tokens that come after the table is made.
_SPARE_TOKENS = 2**15
_END = -1


class Bins(NamedTuple):
    """`features` are keys in rising order. Each has a row of `edges`, which cut it into bins of equal mass."""

    features: Fingerprints
    edges: Floats

    @classmethod
    def of(cls, bags: Bags) -> Bins:
        """From the result of `Bags.take`. A field that has no numbers has no bins."""
        if not len(bags.values):
            return cls(np.zeros(0, np.uint64), np.zeros((0, _BINS - 1)))
        rows = len(bags.offsets) - 1
        some = bags.take(np.arange(rows - 1, -1, -1 - rows // _ROWS_FOR_BINS))
        features, counts = np.unique(some.keys, return_counts=True)
        features = features[np.sort(np.argsort(-counts, kind="stable")[:_MOST_BINNED])]
        edges = np.empty((len(features), _BINS - 1))
        for row, feature in zip(edges, features, strict=True):
            values = np.sort(some.values[some.keys == feature])
            row[:] = values[np.arange(1, _BINS) * len(values) // _BINS]
        return cls(features, edges)

    def tokens(self, bags: Bags) -> Fingerprints:
        """One for each item."""
        keys = bags.item_keys()
        return _binned(keys, bags.values, *self) if len(bags.values) else keys


class _Table(NamedTuple):
    """A token's slot leads to a chain of cells, one for each class that has it.

    A cell has a class and the next cell in `links`, and a count for each half-life. `totals` adds those up by class.
    """

    tokens: Fingerprints
    heads: Ids
    links: Ids
    counts: Floats
    totals: Floats
    # How many cells are in use, as an array so that kernels can change it. There are more slots than cells.
    used: Ints


class FadingCounts:
    """It is made for some labels, and has room for those and some more."""

    def __init__(self, bags: Bags, classes: int) -> None:
        self._bins = Bins.of(bags)
        cells = (self._bins.edges.size * 2 * classes if len(bags.values) else len(bags.keys)) + _SPARE_TOKENS
        slots = 2 ** (cells + cells // 4).bit_length()
        self._table = _Table(
            np.zeros(slots, np.uint64),
            np.full(slots, _END, np.int32),
            np.empty((cells, 2), np.int32),
            np.empty((cells, len(HALF_LIVES))),
            np.zeros((classes, len(HALF_LIVES))),
            np.zeros(1, np.int64),
        )

    def has_room(self, bags: Bags, classes: int) -> bool:
        table = self._table
        cells = table.used[0] + bags.offsets[-1]
        return bool(classes <= len(table.totals) and cells <= len(table.links))

    def add(self, bags: Bags, classes: Ints, amounts: Floats) -> None:
        """`amounts` has a row for each label, and a column for each half-life."""
        _add(self._table, bags.offsets, self._bins.tokens(bags), classes, amounts, 0, len(classes))

    def add_and_test(self, bags: Bags, classes: Ints, amounts: Floats, rows: Ints, after: Ints, active: Ints) -> Floats:
        """Like `add`. Returns the evidence on each of `rows` once `after` labels had been added, which must rise."""
        out = np.empty((len(rows), len(HALF_LIVES), len(active)))
        _add_and_test(self._table, bags.offsets, self._bins.tokens(bags), classes, amounts, rows, after, active, out)
        return out

    def add_evidence(self, bags: Bags, active: Ints, newest: Floats, weights: Floats, logits: Floats) -> None:
        """Add each half-life's evidence with its weight. `newest` is what the latest label counts for."""
        _add_evidence(self._table, bags.offsets, self._bins.tokens(bags), active, newest, weights, logits)

    def contributions(self, bags: Bags, active: Ints, newest: Floats, weights: Floats, pairs: Ints) -> Floats:
        """What each item adds to its row's log-odds between the two columns in that row of `pairs`."""
        return _contributions(self._table, bags.offsets, self._bins.tokens(bags), active, newest, weights, pairs)


@kernel
def _binned(keys: Fingerprints, values: Floats, features: Fingerprints, edges: Floats) -> Fingerprints:
    tokens = np.zeros(len(keys), np.uint64)
    for item in range(len(keys)):
        feature = np.searchsorted(features, keys[item])
        if feature < len(features) and features[feature] == keys[item] and not np.isnan(values[item]):
            below = ties = 0
            for edge in range(_BINS - 1):
                below += edges[feature, edge] < values[item]
                ties += edges[feature, edge] == values[item]
            # A value so common that it is at several edges, as 0 often is, gets a bin of its own.
            tokens[item] = mix(u64(feature * _BINS + below + (ties > 1) + 1))
    return tokens


@inlined
def _slot_of(tokens: Fingerprints, token: Any) -> Any:
    """Its own, or the empty one that it would take."""
    mask = u64(len(tokens) - 1)
    slot = mix(token) & mask
    while tokens[slot] != token and tokens[slot] != _NO_TOKEN:
        slot = (slot + u64(1)) & mask
    return slot


@kernel
def _add(
    table: _Table, offsets: Ints, items: Fingerprints, classes: Ints, amounts: Floats, start: int, stop: int
) -> None:
    tokens, heads, links, counts, totals, used = table
    for row in range(start, stop):
        owner = classes[row]
        for token in items[offsets[row] : offsets[row + 1]]:
            if token == _NO_TOKEN:
                continue
            slot = _slot_of(tokens, token)
            tokens[slot], cell = token, heads[slot]
            while cell != _END and links[cell, 0] != owner:
                cell = links[cell, 1]
            if cell == _END:
                cell, used[0] = used[0], used[0] + 1
                links[cell, 0], links[cell, 1], heads[slot] = owner, heads[slot], cell
                counts[cell, 0] = counts[cell, 1] = 0.0
            for life in range(2):
                change = max(amounts[row, life], -counts[cell, life])
                counts[cell, life] += change
                totals[owner, life] += change


@inlined
def _coefficients(totals: Floats, active: Ints, newest: Floats) -> Floats:
    """By class and half-life, 1 / (a s_c), where s_c is the class's share of the tokens."""
    coefficients = np.zeros(totals.shape)
    for life in range(2):
        everything = 0.0
        for owner in active:
            everything += max(totals[owner, life], 0.0)
        if not everything:
            continue
        for owner in active:
            share = (1 - _EQUAL_SHARE) * max(totals[owner, life], 0.0) / everything + _EQUAL_SHARE / len(active)
            coefficients[owner, life] = 1 / (_SMOOTHING_A_CLASS * len(active) * share * newest[life])
    return coefficients


@inlined
def _evidence(
    table: _Table, items: Fingerprints, coefficients: Floats, active: Ints, work: Floats, out: Floats
) -> None:
    """evidence_c = sum over the k known tokens w of log(1 + n_wc / (a s_c)), over the square root of k.

    Factors are multiplied up in `work`, so that few logarithms are taken.
    """
    tokens, heads, links, counts, _, _ = table
    known = 0
    out[:] = 0.0
    for start in range(0, len(items), 32):
        work[:] = 1.0
        for token in items[start : start + 32]:
            cell = heads[_slot_of(tokens, token)]
            known += cell != _END
            while cell != _END:
                at = u64(cell)
                owner, cell = u64(links[at, 0]), links[at, 1]
                work[owner, 0] *= 1 + counts[at, 0] * coefficients[owner, 0]
                work[owner, 1] *= 1 + counts[at, 1] * coefficients[owner, 1]
        for life in range(2):
            for column, owner in enumerate(active):
                out[life, column] += np.log(min(work[owner, life], 1e300))
    scale = 1 / np.sqrt(max(known, 1))
    for life in range(2):
        for column in range(len(active)):
            out[life, column] *= scale


@kernel
def _add_evidence(
    table: _Table, offsets: Ints, items: Fingerprints, active: Ints, newest: Floats, weights: Floats, logits: Floats
) -> None:
    coefficients = _coefficients(table.totals, active, newest)
    work, evidence = np.empty(table.totals.shape), np.empty((2, len(active)))
    for row in range(len(logits)):
        _evidence(table, items[offsets[row] : offsets[row + 1]], coefficients, active, work, evidence)
        for column in range(len(active)):
            logits[row, column] += weights[0] * evidence[0, column] + weights[1] * evidence[1, column]


@kernel
def _add_and_test(
    table: _Table,
    offsets: Ints,
    items: Fingerprints,
    classes: Ints,
    amounts: Floats,
    rows: Ints,
    after: Ints,
    active: Ints,
    out: Floats,
) -> None:
    work, added = np.empty(table.totals.shape), 0
    for test, row in enumerate(rows):
        _add(table, offsets, items, classes, amounts, added, after[test])
        added = after[test]
        coefficients = _coefficients(table.totals, active, amounts[max(added - 1, 0)])
        _evidence(table, items[offsets[row] : offsets[row + 1]], coefficients, active, work, out[test])
    _add(table, offsets, items, classes, amounts, added, len(classes))


@kernel
def _contributions(
    table: _Table, offsets: Ints, items: Fingerprints, active: Ints, newest: Floats, weights: Floats, pairs: Ints
) -> Floats:
    tokens, heads, links, counts, totals, _ = table
    coefficients, amounts = _coefficients(totals, active, newest), np.zeros(len(items))
    for row in range(len(pairs)):
        winner, rival, known = active[pairs[row, 0]], active[pairs[row, 1]], 0
        for item in range(offsets[row], offsets[row + 1]):
            cell = heads[_slot_of(tokens, items[item])]
            known += cell != _END
            while cell != _END:
                owner = links[cell, 0]
                if owner in (winner, rival):
                    for life in range(2):
                        amount = weights[life] * np.log1p(counts[cell, life] * coefficients[owner, life])
                        amounts[item] += amount if owner == winner else -amount
                cell = links[cell, 1]
        for item in range(offsets[row], offsets[row + 1]):
            amounts[item] /= np.sqrt(max(known, 1))
    return amounts
