"""Why the winner beat the runner-up, as terms that add up to the log-odds between them."""

import operator
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from stream_nb.model.columns.batch import Batch
from stream_nb.model.kernels import Floats, Ints, kernel, rows_of_items, u64
from stream_nb.model.scoring.checks import Checks
from stream_nb.model.scoring.field_scorer import Contributions, FieldScorer, log_odds_between
from stream_nb.model.scoring.profiles import token_contributions, top_class_of
from stream_nb.model.scoring.scorer import Scorer
from stream_nb.model.scoring.tailoring import Tailored, tailor, tokens_of
from stream_nb.model.scoring.tokens import per_item
from stream_nb.model.tables.fingerprints import mix

Explanation = dict[str, Any]
_AMOUNT = operator.itemgetter("log_odds")


def explain(scorer: Scorer, batch: Batch, most: int, *, as_text: bool = False) -> list[Explanation | None]:
    """For each event: `prior`, the `most` strongest `terms` and `remainder`, which sum to `log_odds`.

    None for an event that has fewer than two classes. The runner-up is its label or, `as_text`, its name.
    """
    explanations: list[Explanation | None] = []
    for rows, items in scorer.encoded(batch, even_with_no_class=True):
        part = batch.part(rows.start, rows.stop)
        explanations += _explain_chunk(scorer, part, items, most, as_text)
    return explanations


def _explain_chunk(
    scorer: Scorer, batch: Batch, items: list[Any], most: int, as_text: bool
) -> list[Explanation | None]:
    shared, each = len(scorer.bias), np.arange(batch.size)
    logits = scorer.logits(items) if shared else np.zeros((batch.size, 0))
    if scorer.tenants and batch.tenants:
        tailored = tailor(scorer, batch, checked=False)
    else:
        tailored = Tailored(np.empty_like(logits), Checks.passed(0), scorer.classes.names, scorer.classes.labels)
        if shared:
            scorer.normalise(logits, tailored.probabilities)
    if tailored.probabilities.shape[1] < 2:
        return [None] * batch.size
    others = tailored.probabilities.copy()
    winners = others.argmax(axis=1)
    others[each, winners] = -1
    pairs = np.stack([winners, others.argmax(axis=1)], axis=1)
    classes = tailored.classes_in(pairs)

    found: list[list[Explanation]] = [[] for _ in range(batch.size)]
    priors, gaps = np.zeros((2, batch.size))
    if shared > 1:
        shared_pairs = pairs * (pairs < shared).all(axis=1, keepdims=True)
        found = _strongest_terms(_contributions(scorer, items, shared_pairs), most, batch.size)
        priors = scorer.bias[shared_pairs[:, 0]] - scorer.bias[shared_pairs[:, 1]]
        gaps = log_odds_between(logits, shared_pairs)
    if len(tailored.tenant_labels):
        of_tenants = list(_tenants_contributions(scorer, batch, items, tailored, classes))
        corrections = sum((_row_sums(part.amounts, part.offsets) for _, part in of_tenants), np.zeros(batch.size))
        # A tenant's doubt flattens what the shared model says, so all of that is scaled alike.
        for row in np.flatnonzero((tailored.tenant_labels > 0) & (classes >= 0).all(axis=1)).tolist():
            of_winner, of_rival = np.log(tailored.probabilities[row, pairs[row]])
            rest, said = of_winner - of_rival - corrections[row], priors[row] + gaps[row]
            scale = rest / said if abs(said) > 1e-9 else 0.0
            priors[row], gaps[row] = rest - scale * gaps[row], scale * gaps[row] + corrections[row]
            found[row] = [term | {"log_odds": float(scale * term["log_odds"])} for term in found[row] if scale]
        found = _merged([found, _strongest_terms(of_tenants, most, batch.size)], most)

    explanations, rivals = list[Explanation | None](), tailored.names if as_text else tailored.labels
    for terms, rival, prior, gap in zip(found, classes[:, 1].tolist(), priors.tolist(), gaps.tolist(), strict=True):
        explanations.append(
            None
            if rival < 0
            else {
                "versus": rivals[rival],
                "log_odds": prior + gap,
                "prior": prior,
                "terms": terms,
                "remainder": gap - sum(map(_AMOUNT, terms)),
            }
        )
    return explanations


def _strongest_terms(
    parts: Iterable[tuple[Explanation, Contributions]], most: int, rows: int
) -> list[list[Explanation]]:
    """For each row, strongest first. Only those that are kept are described."""
    said, chosen = list(parts), []
    for _, part in said:
        chosen.append(_strongest(part.offsets, part.amounts, part.identities.astype(np.int64, copy=False), most))
    kept = np.ones(sum(len(items) for _, items, _ in chosen), np.bool_)
    in_rows, amounts = (np.concatenate([part[column] for part in chosen]) for column in (0, 2))
    order = np.arange(len(kept))
    if len(said) > 1:
        order = np.lexsort((-np.abs(amounts), in_rows))
        kept[order] = np.arange(len(order)) - np.searchsorted(in_rows[order], in_rows[order]) < most
        order = order[kept[order]]
    terms, start = list[Explanation](), 0
    for (common, part), (_, items, of_part) in zip(said, chosen, strict=True):
        ours, start = kept[start : start + len(items)], start + len(items)
        terms += _terms(common, part.describe(items[ours]), of_part[ours].tolist())
    if len(said) > 1:
        terms = list(map(terms.__getitem__, (np.cumsum(kept) - 1)[order].tolist()))
    bounds = np.searchsorted(in_rows[order], np.arange(rows + 1)).tolist()
    return list(map(terms.__getitem__, map(slice, bounds, bounds[1:])))


def _terms(common: Explanation, columns: Mapping[str, Iterable[Any]], amounts: list[float]) -> list[Explanation]:
    """Filled in a column at a time, by loops that run in C."""
    terms = list(map(dict.copy, repeat(common | dict.fromkeys([*columns, "log_odds"]), len(amounts))))
    for key, values in (*columns.items(), ("log_odds", amounts)):
        deque(map(operator.setitem, terms, repeat(key), values), maxlen=0)
    return terms


def _merged(found: Sequence[list[list[Explanation]]], most: int) -> list[list[Explanation]]:
    return [sorted(chain(*parts), key=lambda term: -abs(term["log_odds"]))[:most] for parts in zip(*found, strict=True)]


def _row_sums(amounts: Floats, offsets: Ints) -> Floats:
    rows = rows_of_items(offsets)
    return np.bincount(rows, amounts, len(offsets) - 1)


def _tenants_contributions(
    scorer: Scorer, batch: Batch, items: list[Any], tailored: Tailored, classes: Ints
) -> Iterator[tuple[Explanation, Contributions]]:
    """`classes` has each row's winner and rival, as positions in `tailored.names`."""
    if not (tenants := scorer.tenants):
        return
    offsets, tokens, values = tokens_of(scorer, tenants, items)
    shared = scorer.score(items, None) if len(scorer.bias) else np.zeros((batch.size, 0))
    amounts, of_top_class = np.zeros(len(tokens)), np.zeros(batch.size)
    for block, rows, slots in tenants.profiles.find(batch.tenants or ()):
        for row, slot in zip(rows.tolist(), slots.tolist(), strict=True):
            part, (token, value) = slice(*offsets[row : row + 2]), top_class_of(shared[row], tenants.classes.tokens)
            winner, rival = (tenants.table.numbers[tailored.names[place]] for place in classes[row])
            of_row = np.append(tokens[part], np.uint32(token)), np.append(values[part].astype(np.float64), value)
            *amounts[part], of_top_class[row] = token_contributions(block, slot, *of_row, winner, rival)
    yield {"field": "$confusions", "tenant": True}, Contributions.one_a_row(of_top_class, {})
    starts = offsets[:-1].copy()
    for at in tenants.fields:
        field, bags = scorer.fields[at], scorer.fields[at].bags(items[at])
        lengths = np.diff(bags.offsets) * per_item(bags)
        of_field = amounts[np.arange(lengths.sum()) + np.repeat(starts - bags.offsets[:-1] * per_item(bags), lengths)]
        of_items, starts = of_field.reshape(-1, per_item(bags)).sum(axis=1), starts + lengths
        yield {"field": field.name, "tenant": True}, _described(field, items[at], of_items)


def _described(field: FieldScorer, items: Any, amounts: Floats) -> Contributions:
    """Given an amount for each item of the field's bags."""
    if named := field.describe(items):
        return named._replace(amounts=amounts)
    return Contributions.one_a_row(_row_sums(amounts, field.bags(items).offsets), {"feature": field.name})


def _contributions(scorer: Scorer, items: list[Any], pairs: Ints) -> Iterator[tuple[Explanation, Contributions]]:
    """Each with what all its terms say."""
    weights, of_recent = scorer.weights, dict(scorer.weights.recent)
    for at, (field, encoded) in enumerate(zip(scorer.fields, items, strict=True)):
        yield {"field": field.name}, field.contributions(encoded, weights.calibrated, weights.fields[at], pairs)
        if (recent := scorer.recent) and at in of_recent:
            bags = field.bags(encoded)
            amounts = recent.fields[at].contributions(bags, scorer.classes.numbers, recent.newest, of_recent[at], pairs)
            yield {"field": field.name, "recent": True}, _described(field, encoded, amounts)
    if weights.confusions:
        amounts = log_odds_between(weights.confusions.shifts(scorer.evidence(items)), pairs)
        yield {"field": "$confusions", "recent": True}, Contributions.one_a_row(amounts, {})


@kernel
def _strongest(offsets: Ints, amounts: Floats, identities: Ints, most: int) -> tuple[Ints, Ints, Floats]:
    """The row, item and log-odds of each row's strongest items, with repeats added together. Ties keep their order."""
    slots = 1
    for row in range(len(offsets) - 1):
        while slots < 2 * (offsets[row + 1] - offsets[row]):
            slots *= 2
    # By hash, the first item with each identity. Those before the row's first do not count.
    firsts, copies = np.full(slots, -1, np.int64), np.zeros(len(amounts), np.int64)
    room = min(len(amounts), most * (len(offsets) - 1)) + 1
    rows, items, totals, size = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room), 0
    for row in range(len(offsets) - 1):
        start = size
        for at in range(offsets[row], offsets[row + 1]):
            slot = mix(u64(identities[at])) & u64(slots - 1)
            while firsts[slot] >= offsets[row] and identities[firsts[slot]] != identities[at]:
                slot = (slot + u64(1)) & u64(slots - 1)
            if firsts[slot] < offsets[row]:
                firsts[slot] = at
            copies[firsts[slot]] += 1
        for at in range(offsets[row], offsets[row + 1]):
            total, place = amounts[at] * copies[at], size
            if copies[at] == 0 or total == 0:
                continue
            while place > start and abs(totals[place - 1]) < abs(total):
                items[place], totals[place] = items[place - 1], totals[place - 1]
                place -= 1
            items[place], totals[place], rows[size] = at, total, row
            size = min(size + 1, start + most)
    return rows[:size], items[:size], totals[:size]
