"""Tenants' corrections to the shared model's probabilities. Nothing here is changed once it is made.

For a tenant with K classes, its own and the shared ones, and shared probabilities p:

    logit_c = sharpness * (log((1 - doubt) p_c + doubt / K) + sum over tokens t of value_t * weight_tc)

The shared model's likeliest class is one more token.
"""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.model.classes import Classes
from stream_nb.model.kernels import Floats, Ids, Ints, exp_below_zero, inlined, items_of_rows, kernel, offsets_of, u64
from stream_nb.model.scoring.tokens import NO_TOKEN, TokenArray, Tokens

# The token of the likeliest class has its probability times the square root of this, times the log of the classes.
_TOP_CLASS_SCALE = 0.25
# A block of more cells is not copied just to make the blocks fewer.
_LARGE_BLOCK = 1_000_000
_BLOCK_BITS = 32


class Block(NamedTuple):
    """Profile `s` has the cells from `cell_offsets[s]` to `cell_offsets[s + 1]`, in rising order of token.

    A cell is a token, a class and a weight. A profile's `classes` are those of its labels, in canonical order.
    Classes are numbers in a table that all tenants share.
    """

    cell_offsets: Ints
    tokens: TokenArray
    owners: Ids
    weights: NDArray[np.float32]
    class_offsets: Ints
    classes: Ids
    labels: Ints
    doubts: Floats
    sharpness: Floats

    def take(self, slots: Ints) -> Block:
        (cell_offsets, cells), (class_offsets, classes) = (
            items_of_rows(each, slots) for each in (self.cell_offsets, self.class_offsets)
        )
        of_cells = self.tokens[cells], self.owners[cells], self.weights[cells]
        return Block(
            cell_offsets,
            *of_cells,
            class_offsets,
            self.classes[classes],
            self.labels[slots],
            self.doubts[slots],
            self.sharpness[slots],
        )

    @classmethod
    def joined(cls, parts: Sequence[Block]) -> Block:
        return cls._make(
            offsets_of(np.concatenate(list(map(np.diff, arrays))))
            if name.endswith("offsets")
            else np.concatenate(arrays)
            for name, arrays in zip(cls._fields, zip(*parts, strict=True), strict=True)
        )


class Profiles:
    """Each tenant's profile is in a slot of a block. New ones make a new block, and small blocks are merged."""

    def __init__(self) -> None:
        # By a number that only rises: the block, and the tenant that each slot was made for.
        self.blocks: dict[int, tuple[Block, list[str]]] = {}
        # By tenant: its block's number and its slot, in one integer.
        self.places: dict[str | None, int] = {}

    def replaced(self, removed: Iterable[str], made: Iterable[tuple[Block, list[str]]]) -> Profiles:
        """A copy without some tenants, and then with these."""
        new = Profiles()
        new.blocks, new.places = dict(self.blocks), dict(self.places)
        thinned = {new.places.pop(name) >> _BLOCK_BITS for name in removed if name in new.places}
        for number in thinned:
            if 2 * len(new._live_slots(number)) <= len(new.blocks[number][1]):
                new._merge([number])
        for block, names in made:
            new._append(block, names)
        while len(small := [n for n, (block, _) in new.blocks.items() if len(block.tokens) < _LARGE_BLOCK]) > 1:
            older, newer = (len(new.blocks[number][0].tokens) + len(new.blocks[number][1]) for number in small[-2:])
            if 2 * newer < older:
                break
            new._merge(small[-2:])
        return new

    def _live_slots(self, number: int) -> list[int]:
        names = self.blocks[number][1]
        return [slot for slot, name in enumerate(names) if self.places.get(name) == number << _BLOCK_BITS | slot]

    def _merge(self, numbers: Sequence[int]) -> None:
        parts, names = [], list[str]()
        for number in numbers:
            slots, (block, of_block) = self._live_slots(number), self.blocks.pop(number)
            parts.append(block.take(np.array(slots, np.int64)))
            names += [of_block[slot] for slot in slots]
        if names:
            self._append(Block.joined(parts), names)

    def _append(self, block: Block, names: list[str]) -> None:
        number = max(self.blocks, default=0) + 1
        self.blocks[number] = block, names
        self.places.update(zip(names, range(number << _BLOCK_BITS, (number << _BLOCK_BITS) + len(names)), strict=True))

    def classes(self) -> list[int]:
        """Of any tenant's labels."""
        found = set[int]()
        for number, (block, _) in self.blocks.items():
            _, items = items_of_rows(block.class_offsets, np.array(self._live_slots(number), np.int64))
            found.update(block.classes[items].tolist())
        return sorted(found)

    def find(self, tenants: Sequence[str | None]) -> list[tuple[Block, Ints, Ints]]:
        """For each block that has any of them: the rows, and their slots."""
        places = np.fromiter(map(self.places.get, tenants, repeat(0)), np.int64, len(tenants))
        numbers, found = places >> _BLOCK_BITS, []
        for number, (block, _) in self.blocks.items():
            if len(rows := np.flatnonzero(numbers == number)):
                found.append((block, rows, places[rows] & (2**_BLOCK_BITS - 1)))
        return found


class SharedClasses(NamedTuple):
    """The shared model's active classes, as tenants see them.

    `columns` has the column of each class in the tenants' table, or -1, and `tokens` each column's token.
    """

    columns: Ids
    tokens: TokenArray

    @classmethod
    def of(cls, active: Sequence[str], numbers: Mapping[str, int]) -> SharedClasses:
        columns = np.full(len(numbers), -1, np.int32)
        columns[[numbers[name] for name in active]] = np.arange(len(active))
        return cls(columns, np.array([zlib.crc32(name.encode()) | 1 for name in active], np.uint32))


@inlined
def top_class_token(shared: Floats, tokens: TokenArray) -> tuple[Any, float]:
    """The token and its value, given one event's shared probabilities."""
    if len(shared) < 2:
        return np.uint32(NO_TOKEN), 0.0
    top, best = 0, 0.0
    for column in range(len(shared)):
        if shared[column] > best:
            top, best = column, shared[column]
    return tokens[top], best * np.sqrt(_TOP_CLASS_SCALE * np.log(len(shared)))


@inlined
def doubted(shared: Floats, doubt: float, logits: Floats) -> None:
    """The logits before any correction."""
    even = doubt / len(logits)
    floor, scale = np.log(even), (1 - doubt) / even
    for column in range(len(logits)):
        more = shared[column] * scale if column < len(shared) else 0.0
        # Among many classes most are this unlikely, and a short series saves their logarithms.
        logits[column] = floor + (more * (1 - more * (1 / 2 - more / 3)) if more < 0.1 else np.log(1 + more))


@inlined
def to_probabilities(logits: Floats, sharpness: float) -> None:
    top, total = logits[0], 0.0
    for column in range(len(logits)):
        top = max(top, logits[column])
    for column in range(len(logits)):
        logits[column] = exp_below_zero(max(sharpness * (logits[column] - top), -600.0))
    for column in range(len(logits)):
        total += logits[column]
    scale = 1 / total
    for column in range(len(logits)):
        logits[column] *= scale


@inlined
def _find_cells(tokens: TokenArray, start: int, stop: int, items: TokenArray, last_item: Any, cells: Ints) -> None:
    """For each of the items and one more, the first of a profile's cells whose token is not below it.

    All the binary searches take each step together. A profile is seldom in the cache, and so the misses overlap.
    """
    count, size = len(items), stop - start
    cells[: count + 1] = start
    while size > 0:
        half = size // 2
        for at in range(count):
            cells[at] += (size - half) * (tokens[u64(cells[at] + half)] < items[at])
        cells[count] += (size - half) * (tokens[u64(cells[count] + half)] < last_item)
        size = half


@kernel
def own_classes(block: Block, rows: Ints, slots: Ints, columns: Ids, counts: Ints, own: Ids) -> None:
    """Count each row's classes that the shared model lacks, and list as many as `own` has room for."""
    class_offsets, classes = block.class_offsets, block.classes
    for at, row in enumerate(rows):
        counts[row] = 0
        for number in classes[class_offsets[slots[at]] : class_offsets[slots[at] + 1]]:
            if columns[number] < 0:
                if counts[row] < own.shape[1]:
                    own[row, counts[row]] = number
                counts[row] += 1


@kernel
def correct(
    block: Block, rows: Ints, slots: Ints, events: Tokens, classes: SharedClasses, own: Ids, out: Floats, known: Floats
) -> None:
    """Replace each row's shared probabilities in `out`, and note the share of its tokens that the profile has."""
    cell_offsets, tokens, owners, weights, _, _, _, doubts, sharpness = block
    (offsets, items, values), (columns, class_tokens) = events, classes
    shared, work = len(class_tokens), np.empty(out.shape[1])
    cells = np.empty(np.diff(offsets).max() + 1, np.int64)
    for at, row in enumerate(rows):
        slot, width = slots[at], shared
        while width < out.shape[1] and own[row, width - shared] >= 0:
            width += 1
        logits, start, stop = work[:width], cell_offsets[slot], cell_offsets[slot + 1]
        top_token, top_value = top_class_token(out[row, :shared], class_tokens)
        first, count = offsets[row], offsets[row + 1] - offsets[row]
        _find_cells(tokens, start, stop, items[first : first + count], top_token, cells)
        doubted(out[row, :shared], doubts[slot], logits)
        found = given = 0
        for item in range(count + 1):
            token, value = (
                (items[first + item], np.float64(values[first + item])) if item < count else (top_token, top_value)
            )
            cell = cells[item]
            given += (token != NO_TOKEN) & (item < count)
            found += cell < stop and tokens[u64(cell)] == token and item < count
            while cell < stop and tokens[u64(cell)] == token:
                number = owners[u64(cell)]
                column: Any = np.int64(columns[u64(number)])
                for other in range(shared, width if column < 0 else 0):
                    column = other if own[row, other - shared] == number else column
                if column >= 0:  # Or else the class has left the shared model since the profile was made.
                    logits[u64(column)] += value * weights[u64(cell)]
                cell += 1
        to_probabilities(logits, sharpness[slot])
        for column in range(width):
            out[row, column] = logits[column]
        known[row] = found / max(given, 1)


@kernel
def token_contributions(block: Block, slot: int, items: TokenArray, values: Floats, winner: int, rival: int) -> Floats:
    """What each token adds to the log-odds between two classes, given by their numbers."""
    amounts, cells, stop = np.zeros(len(items)), np.empty(len(items), np.int64), block.cell_offsets[slot + 1]
    _find_cells(block.tokens, block.cell_offsets[slot], stop, items[:-1], items[-1], cells)
    for item, token in enumerate(items):
        cell = cells[item]
        while cell < stop and block.tokens[cell] == token:
            sign = np.int64(block.owners[cell] == winner) - np.int64(block.owners[cell] == rival)
            amounts[item] += sign * values[item] * block.weights[cell] * block.sharpness[slot]
            cell += 1
    return amounts


@kernel
def top_class_of(shared: Floats, tokens: TokenArray) -> tuple[Any, float]:
    return top_class_token(shared, tokens)


class TenantScorer(NamedTuple):
    """`fields` are the positions of those that give tokens. `table` numbers classes, and only ever grows."""

    profiles: Profiles
    classes: SharedClasses
    fields: Sequence[int]
    table: Classes
    pool: bool
