"""Why the winner beat the runner-up, as terms that add up to the log-odds between them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from stream_nb.model.columns.batch import Batch
from stream_nb.model.kernels import Floats, Ints, rows_of_items
from stream_nb.model.scoring.checks import Checks
from stream_nb.model.scoring.field_scorer import Contributions, FieldScorer, log_odds_between
from stream_nb.model.scoring.profiles import token_contributions, top_class_of
from stream_nb.model.scoring.scorer import Scorer
from stream_nb.model.scoring.tailoring import Tailored, tailor, tokens_of
from stream_nb.model.scoring.tokens import per_item

Explanation = dict[str, Any]


def explain(scorer: Scorer, batch: Batch, most: int) -> list[Explanation | None]:
    """For each event: `prior`, the `most` strongest `terms` and `remainder`, which sum to `log_odds`.

    None for an event that has fewer than two classes.
    """
    explanations: list[Explanation | None] = []
    for rows, items in scorer.encoded(batch, even_with_no_class=True):
        part = batch.part(rows.start, rows.stop)
        explanations += _explain_chunk(scorer, part, items, most)
    return explanations


def _explain_chunk(scorer: Scorer, batch: Batch, items: list[Any], most: int) -> list[Explanation | None]:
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

    found: list[list[Explanation]] = [[] for _ in each]
    priors, gaps = np.zeros((2, batch.size))
    if shared > 1:
        shared_pairs = pairs * (pairs < shared).all(axis=1, keepdims=True)
        _collect(_contributions(scorer, items, shared_pairs), most, found)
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
        _collect(of_tenants, most, found)

    explanations: list[Explanation | None] = []
    for terms, rival, prior, gap in zip(found, classes[:, 1].tolist(), priors.tolist(), gaps.tolist(), strict=True):
        kept = sorted(terms, key=lambda term: -abs(term["log_odds"]))[:most]
        remainder = gap - sum(term["log_odds"] for term in kept)
        explanation = {"log_odds": prior + gap, "prior": prior, "terms": kept, "remainder": remainder}
        explanations.append({"versus": tailored.labels[rival], **explanation} if rival >= 0 else None)
    return explanations


def _collect(parts: Iterable[tuple[Explanation, Contributions]], most: int, found: list[list[Explanation]]) -> None:
    for term, contributions in parts:
        for row, item, amount in _strongest(contributions, most):
            found[row].append({**term, **contributions.describe(item), "log_odds": amount})


def _row_sums(amounts: Floats, offsets: Ints) -> Floats:
    rows = rows_of_items(offsets)
    return np.bincount(rows, amounts, len(offsets) - 1)  # type: ignore[return-value]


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


def _strongest(contributions: Contributions, most: int) -> Iterator[tuple[int, int, float]]:
    """(row, item, log-odds) for each row's strongest items, with repeats added together."""
    rows = rows_of_items(contributions.offsets)
    identities = rows << 32 | (contributions.identities.astype(np.int64) + 1)
    _, firsts, copies = np.unique(identities, return_index=True, return_counts=True)
    amounts = contributions.amounts[firsts] * copies
    order = np.lexsort((firsts, -np.abs(amounts), rows[firsts]))
    items, amounts = firsts[order], amounts[order]
    ranks = np.arange(len(items)) - np.searchsorted(rows[items], rows[items])
    chosen = (ranks < most) & (amounts != 0)
    return zip(rows[items[chosen]].tolist(), items[chosen].tolist(), amounts[chosen].tolist(), strict=True)
