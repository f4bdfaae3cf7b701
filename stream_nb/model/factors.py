"""A column as its distinct values and a code for each row, so that each is looked at once."""

from typing import Any

import numpy as np

from stream_nb.model.kernels import Ints
from stream_nb.model.texts import as_list


def factorise(column: Any) -> tuple[list[Any], Ints]:
    """Equal values of different types, such as True and 1, stay distinct."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "bi" and column.ndim == 1 and len(column):
        low, high = int(column.min()), int(column.max())
        if high - low < 2**16:
            shifted = column.astype(np.int64) - low
            used = np.bincount(shifted) > 0
            present = (np.flatnonzero(used) + low).astype(column.dtype)
            return present.tolist(), (np.cumsum(used) - 1)[shifted]
    values = keys = as_list(column)
    try:
        places = dict.fromkeys(values)
    except TypeError:  # A value cannot be hashed. The caller will refuse it.
        return list(values), np.arange(len(values))
    distinct = list(places)
    if not set(map(type, places)) <= {str, type(None)} and len(set(map(type, values))) > 1:
        keys = list(zip(values, map(type, values), strict=True))
        places = dict.fromkeys(keys)
        distinct = [value for value, _ in places]
    codes = dict(zip(places, range(len(places)), strict=True))
    return distinct, np.fromiter(map(codes.__getitem__, keys), np.int64, len(keys))
