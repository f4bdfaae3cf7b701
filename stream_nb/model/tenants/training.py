"""Fit one tenant's corrections: a softmax regression on its tokens that starts from the shared model's answer.

It reads that tenant's events and the shared model, and nothing of any other tenant.
"""

from typing import Any, NamedTuple

import numpy as np

from stream_nb.model.kernels import Floats, Ids, Ints, inlined, kernel, u64
from stream_nb.model.scoring.profiles import Block, doubted, to_probabilities, top_class_token
from stream_nb.model.scoring.tokens import NO_TOKEN, TokenArray, Tokens

# The result is the mean of the weights over this last share of the steps. Where labels are noisy, they never settle.
_EPOCHS, _AVERAGED_SHARE = 8, 0.6
# A step is the error times the event's mass, over this times its squared length. Smaller ones are not taken.
_CURVATURE, _SMALLEST_STEP = 0.25, 0.08
# A new tenant is taken to disagree with the shared model on this share of labels, with the weight of so many labels.
_USUAL_DISAGREEMENT, _PRIOR_LABELS = 0.05, 5
_MOST_DOUBT = 0.8
# With this many labels, one that the shared model could explain is still believed by half.
_LABELS_TO_OUTWEIGH = 1000
# Labels that are only partly believed make soft answers, most of all where half disagree. This makes up for that.
_SHARPENING, _LABELS_TO_SHARPEN = 3.5, 50
# An anchor's mass is the share of labels that disagree, to this power. So anchors matter only if nearly all do.
_ANCHOR_POWER = 8
_END = -1


class Examples(NamedTuple):
    """Events as tokens, and the shared model's probabilities for them."""

    tokens: Tokens
    shared: Floats


def fit_profile(
    examples: Examples,
    rows: Ints,
    columns: Ints,
    anchors: Examples,
    class_tokens: TokenArray,
    numbers: Ids,
    labelled: Ids,
    labels: int,
) -> Block:
    """The tenant's events are these `rows`, with their classes in `columns`. `numbers` has each column's class.

    `anchors` are events of the shared model, whose answers should stay as they are. Without them, a tenant that only
    ever reports mistakes would be taken to disagree about everything.
    """
    tokens, owners, weights, doubt, sharpness = _fit(examples, rows, columns, anchors, class_tokens, len(numbers))
    order = np.argsort(tokens, kind="stable")
    return Block(
        np.array([0, len(order)]),
        tokens[order],
        numbers[owners[order]],
        weights[order].astype(np.float32),
        np.array([0, len(labelled)]),
        labelled,
        np.array([labels]),
        np.array([doubt]),
        np.array([sharpness]),
    )


@inlined
def _disagreements(shared: Floats, rows: Ints, columns: Ints, classes: int) -> tuple[float, Floats]:
    """The share of labels that ignore the shared model, and how likely each is to be one, fitted in turn."""
    share, chances = 0.2, np.ones(len(rows))
    for _ in range(20):
        for at, row in enumerate(rows):
            explained = shared[row, columns[at]] if columns[at] < shared.shape[1] else 0.0
            chances[at] = share / (share + (1 - share) * classes * explained)
        share = (chances.sum() + _USUAL_DISAGREEMENT * _PRIOR_LABELS) / (len(rows) + _PRIOR_LABELS)
    return share if shared.shape[1] else 1.0, chances


@inlined
def _slot(tokens: TokenArray, token: Any) -> Any:
    slot = (u64(token) * u64(len(tokens))) >> u64(32)
    while tokens[slot] != token and tokens[slot] != NO_TOKEN:
        slot = slot + u64(1) if slot + u64(1) < len(tokens) else u64(0)
    return slot


@inlined
def _locate(
    examples: Examples,
    row: int,
    class_tokens: TokenArray,
    table: TokenArray,
    is_own: bool,
    slots: Ids,
    values: Floats,
    size: int,
) -> int:
    """Append the slots and values of an event's tokens. An anchor adds no token to the table but its class's."""
    offsets, tokens, of_tokens = examples.tokens
    top_token, top_value = top_class_token(examples.shared[row], class_tokens)
    for item in range(offsets[row], offsets[row + 1] + 1):
        is_top = item == offsets[row + 1]
        token, value = (top_token, top_value) if is_top else (tokens[item], np.float64(of_tokens[item]))
        slot = _slot(table, token)
        if token != NO_TOKEN and (is_own or is_top or table[slot] == token):
            table[slot], slots[size], values[size] = token, slot, value
            size += 1
    return size


@kernel
def _fit(
    examples: Examples, rows: Ints, columns: Ints, anchors: Examples, class_tokens: TokenArray, classes: int
) -> tuple[TokenArray, Ids, Floats, float, float]:
    """Returns the cells, the doubt and the sharpness.

    A label pulls towards its class only as far as the shared model cannot explain it. So a tenant that agrees with
    that model gets few cells, and learns none of the noise in its labels.
    """
    share, chances = _disagreements(examples.shared, rows, columns, classes)
    doubt, own, anchor_mass = min(share, _MOST_DOUBT), len(rows), share**_ANCHOR_POWER
    count = own + (len(anchors.shared) if anchor_mass / _CURVATURE >= _SMALLEST_STEP else 0)
    items = count
    for row in rows:
        items += examples.tokens.offsets[row + 1] - examples.tokens.offsets[row]
    table = np.zeros(2 * items, np.uint32)
    items += len(anchors.tokens.tokens)
    slots, values, bounds = np.empty(items, np.int32), np.empty(items), np.zeros(count + 1, np.int64)
    starts, targets = np.empty((count, classes)), np.zeros((count, classes))
    for at in range(count):
        source, row = (examples, rows[at]) if at < own else (anchors, at - own)
        bounds[at + 1] = _locate(source, row, class_tokens, table, at < own, slots, values, bounds[at])
        doubted(source.shared[row], doubt, starts[at])
        belief = max(chances[at], own / (own + _LABELS_TO_OUTWEIGH)) if at < own else 0.0
        for column in range(classes):
            if at < own:
                targets[at, column] = (1 - belief) * np.exp(starts[at, column]) + belief * (column == columns[at])
            elif column < len(class_tokens):
                targets[at, column] = source.shared[row, column]

    # A token's slot leads to a chain of cells. Each has a column and the next cell, and a weight and its mean.
    heads, links, weights = (
        np.full(len(table), _END, np.int32),
        np.empty((len(table), 2), np.int32),
        np.empty((len(table), 2)),
    )
    used, errors = 0, np.empty(classes)
    steps = _EPOCHS * count
    for step in range(steps):
        # Anchors are spread evenly among the tenant's events.
        turn = step % count
        before = turn * (count - own) // count
        at = own + before if (turn + 1) * (count - own) // count > before else turn - before
        squares = 0.0
        for column in range(classes):
            errors[column] = starts[at, column]
        for item in range(bounds[at], bounds[at + 1]):
            cell, squares = heads[slots[item]], squares + values[item] ** 2
            while cell != _END:
                errors[links[cell, 0]] += values[item] * weights[cell, 0]
                cell = links[cell, 1]
        to_probabilities(errors, 1.0)
        rate = (1.0 if at < own else anchor_mass) / (_CURVATURE * max(squares, 1.0))
        kept = min(1.0, (steps - step) / (_AVERAGED_SHARE * steps))
        for column in range(classes):
            change = rate * (targets[at, column] - errors[column])
            if abs(change) < _SMALLEST_STEP:
                continue
            while used + bounds[at + 1] - bounds[at] > len(weights):
                links, weights = np.concatenate((links, links)), np.concatenate((weights, weights))
            for item in range(bounds[at], bounds[at + 1]):
                cell = heads[slots[item]]
                while cell != _END and links[cell, 0] != column:
                    cell = links[cell, 1]
                if cell == _END:
                    cell, used = used, used + 1
                    links[cell, 0], links[cell, 1], weights[cell], heads[slots[item]] = (
                        column,
                        heads[slots[item]],
                        0.0,
                        cell,
                    )
                weights[cell, 0] += change * values[item]
                weights[cell, 1] += change * values[item] * kept

    tokens = np.empty(used, np.uint32)
    for slot in range(len(table)):
        cell = heads[slot]
        while cell != _END:
            tokens[cell], cell = table[slot], links[cell, 1]
    return (
        tokens,
        links[:used, 0],
        weights[:used, 1],
        doubt,
        1 + _SHARPENING * share * (1 - share) * own / (own + _LABELS_TO_SHARPEN),
    )
