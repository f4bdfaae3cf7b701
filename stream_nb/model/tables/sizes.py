"""How much a field holds, in the terms that limits are stated in."""

import operator
from typing import NamedTuple


class Size(NamedTuple):
    """Keys are n-grams, categories or grid cells. A cell is a key's or a feature's statistic for one class."""

    keys: int = 0
    long_key_bytes: int = 0
    cells: int = 0
    features: int = 0

    def plus(self, other: Size) -> Size:
        return Size._make(map(operator.add, self, other))

    def at_least(self, other: Size) -> Size:
        return Size._make(map(max, self, other))


class StoredSize(NamedTuple):
    """What a field's stored statistics hold. `negative` means that a label could still cancel one."""

    size: Size
    classes: set[str]
    negative: bool
