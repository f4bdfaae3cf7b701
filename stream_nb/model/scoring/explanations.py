"""Why the winner beat the runner-up, as terms that add up to the log-odds between them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from stream_nb.model.columns.batch import Batch
from stream_nb.model.kernels import Ints
from stream_nb.model.scoring.field_scorer import Contributions, log_odds_between
from stream_nb.model.scoring.scorer import Scorer

Explanation = dict[str, Any]


def explain(scorer: Scorer, batch: Batch, most: int) -> list[Explanation | None]:
    """For each event: `prior`, the `most` strongest `terms` and `remainder`, which sum to `log_odds`.

    None while the model has fewer than two classes.
    """
    if len(scorer.bias) < 2:
        return [None] * batch.size
    explanations: list[Explanation | None] = []
    for _, items in scorer.encoded(batch):
        logits = scorer.logits(items)
        probabilities, each = np.empty_like(logits), np.arange(len(logits))
        scorer.normalise(logits, probabilities)
        winners = probabilities.argmax(axis=1)
        probabilities[each, winners] = -1
        rivals = probabilities.argmax(axis=1)
        pairs = np.stack([winners, rivals], axis=1)
        found: list[list[Explanation]] = [[] for _ in each]
        for term, contributions in _contributions(scorer, items, pairs):
            for row, item, amount in _strongest(contributions, most):
                found[row].append({**term, **contributions.describe(item), "log_odds": amount})
        priors = (scorer.bias[winners] - scorer.bias[rivals]).tolist()
        gaps = (logits[each, winners] - logits[each, rivals]).tolist()
        for terms, rival, prior, gap in zip(found, rivals.tolist(), priors, gaps, strict=True):
            kept = sorted(terms, key=lambda term: -abs(term["log_odds"]))[:most]
            explanations.append(
                {
                    "versus": scorer.classes.labels[rival],
                    "log_odds": prior + gap,
                    "prior": prior,
                    "terms": kept,
                    "remainder": gap - sum(term["log_odds"] for term in kept),
                }
            )
    return explanations


def _contributions(scorer: Scorer, items: list[Any], pairs: Ints) -> Iterator[tuple[Explanation, Contributions]]:
    """Each with what all its terms say."""
    weights, of_recent = scorer.weights, dict(scorer.weights.recent)
    for at, (field, encoded) in enumerate(zip(scorer.fields, items, strict=True)):
        long_term = field.contributions(encoded, weights.calibrated, weights.fields[at], pairs)
        yield {"field": field.name}, long_term
        if (recent := scorer.recent) and at in of_recent:
            bags = field.bags(encoded)
            amounts = recent.fields[at].contributions(bags, scorer.classes.numbers, recent.newest, of_recent[at], pairs)
            if not np.array_equal(bags.offsets, long_term.offsets):  # The field gives one term for all its items.
                amounts = np.diff(np.append(0, np.cumsum(amounts))[bags.offsets])
            yield {"field": field.name, "recent": True}, long_term._replace(amounts=amounts)
    if weights.confusions:
        amounts = log_odds_between(weights.confusions.shifts(scorer.evidence(items)), pairs)
        yield {"field": "$confusions", "recent": True}, Contributions.one_a_row(amounts, {})


def _strongest(contributions: Contributions, most: int) -> Iterator[tuple[int, int, float]]:
    """(row, item, log-odds) for each row's strongest items, with repeats added together."""
    rows = np.repeat(np.arange(len(contributions.offsets) - 1), np.diff(contributions.offsets))
    identities = rows << 32 | (contributions.identities.astype(np.int64) + 1)
    _, firsts, copies = np.unique(identities, return_index=True, return_counts=True)
    amounts = contributions.amounts[firsts] * copies
    order = np.lexsort((firsts, -np.abs(amounts), rows[firsts]))
    items, amounts = firsts[order], amounts[order]
    ranks = np.arange(len(items)) - np.searchsorted(rows[items], rows[items])
    chosen = (ranks < most) & (amounts != 0)
    return zip(rows[items[chosen]].tolist(), items[chosen].tolist(), amounts[chosen].tolist(), strict=True)
