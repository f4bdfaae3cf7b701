"""An event as the tokens that a tenant's corrections are attached to. No token depends on what was learned."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.model.kernels import Fingerprints, Floats, Ints, inlined, kernel, offsets_of, u64
from stream_nb.model.tables.bags import Bags
from stream_nb.model.tables.fingerprints import mix

TokenArray = NDArray[np.uint32]
NO_TOKEN = 0
# A number gives a token for each of these counts of its leading bits: its sign, its power of two, and finer cells.
_LEADING_BITS = (1, 12, 14, 17, 20)
# In a row with more numbers than this, such as an embedding, only their signs count.
_MOST_NUMBERS_IN_DETAIL = 64


class Tokens(NamedTuple):
    """Row `r` has those from `offsets[r]` to `offsets[r + 1]`. Each field's values in a row have unit length."""

    offsets: Ints
    tokens: TokenArray
    values: NDArray[np.float32]

    @classmethod
    def of(cls, fields: Sequence[Bags]) -> Tokens:
        """A row has its fields one after another, and in each `per_item` tokens for every item."""
        offsets = offsets_of(sum(np.diff(bags.offsets) * per_item(bags) for bags in fields))  # type: ignore[arg-type]
        made, ends = (
            cls(offsets, np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], np.float32)),
            offsets[:-1].copy(),
        )
        for salt, bags in enumerate(fields):
            _fill(bags.offsets, bags.item_keys(), bags.values, salt, ends, made.tokens, made.values)
        return made


def per_item(bags: Bags) -> int:
    return len(_LEADING_BITS) if len(bags.values) else 1


@inlined
def token_of(key: Any) -> Any:
    return np.uint32(mix(key) >> u64(32)) | np.uint32(1)


@kernel
def _fill(
    offsets: Ints, keys: Fingerprints, numbers: Floats, salt: int, ends: Ints, tokens: TokenArray, values: Any
) -> None:
    """Append each row's tokens at `ends[row]`, and move that on."""
    bits = numbers.view(np.uint64)
    for row in range(len(ends)):
        start, stop, at = offsets[row], offsets[row + 1], ends[row]
        count = stop - start
        if len(bits):
            for item in range(start, stop):
                count -= np.isnan(numbers[item])
            details = len(_LEADING_BITS) if count <= _MOST_NUMBERS_IN_DETAIL else 1
            for item in range(start, stop):
                given = not np.isnan(numbers[item])
                for detail, leading in enumerate(_LEADING_BITS):
                    cell = (bits[item] >> u64(64 - leading)) << u64(8) | u64(detail)
                    tokens[at] = (
                        token_of(mix(keys[item] + u64(salt)) + cell) if given and detail < details else NO_TOKEN
                    )
                    at += 1
            count *= details
        else:
            for item in range(start, stop):
                tokens[u64(at)] = token_of(keys[u64(item)] + (u64(salt) << u64(48)))
                at += 1
        values[ends[row] : at] = 1 / np.sqrt(max(count, 1))
        ends[row] = at
