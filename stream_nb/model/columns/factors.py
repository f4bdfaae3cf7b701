"""A column as its distinct values and a code for each row, so that each is looked at once."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from stream_nb.model.columns.texts import as_list
from stream_nb.model.kernels import Ints

_ENCODED_BY_ARROW = ("string", "bool", "int8", "int16", "int32", "int64")


def factorise(column: Any) -> tuple[list[Any], Ints]:
    """Equal values of different types, such as True and 1, stay distinct."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "bi" and column.ndim == 1 and len(column):
        low, high = int(column.min()), int(column.max())
        if high - low < 2**16:
            shifted = column.astype(np.int64) - low
            used = np.bincount(shifted) > 0
            present = (np.flatnonzero(used) + low).astype(column.dtype)
            return present.tolist(), (np.cumsum(used) - 1)[shifted]
    if hasattr(column, "dictionary_encode") and str(column.type).removeprefix("large_") in _ENCODED_BY_ARROW:
        whole = column.combine_chunks() if hasattr(column, "chunks") else column
        encoded = whole.dictionary_encode(null_encoding="encode")
        return encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64)
    values = as_list(column)
    try:
        distinct, codes = _number(values)
    except TypeError:  # A value cannot be hashed. The caller will refuse it.
        return list(values), np.arange(len(values))
    if not set(map(type, distinct)) <= {str, type(None)} and len(set(map(type, values))) > 1:
        typed, codes = _number(list(zip(values, map(type, values), strict=True)))
        distinct = [value for value, _ in typed]
    return distinct, codes


def _number(keys: Sequence[Any]) -> tuple[list[Any], Ints]:
    numbers: dict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(numbers.__getitem__, keys), np.int64, len(keys))
    return list(numbers), codes
