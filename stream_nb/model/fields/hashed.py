"""A text as a vector of hashed n-grams, whose covariance keeps n-grams that go together from counting twice."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

from stream_nb.model.columns.texts import Texts
from stream_nb.model.columns.vectors import MAX_DIMENSIONS, Vectors
from stream_nb.model.fields.base import FieldSettings
from stream_nb.model.fields.discriminant import DiscriminantField, keep_on_grid
from stream_nb.model.fields.text import pack_text_columns
from stream_nb.model.kernels import Fingerprints, Floats, Ids, Ints, inlined, kernel, read_only, u64
from stream_nb.model.limits import Limits
from stream_nb.model.tables.fingerprints import mix
from stream_nb.model.text.ngrams import Splitter
from stream_nb.model.text.words import fold_words
from stream_nb.settings import require, require_whole

# Snapshots depend on these.
_WORDS = Splitter("token", (1, 1), "", "", once=True, buckets=None)
_CHARACTERS = Splitter("codepoint", (2, 4), "", "", once=True, buckets=None)
_WEIGHT_OF_A_WORD = 2.0


class Hashed(FieldSettings, frozen=True, kw_only=True):
    """A text's words and its runs of 2 to 4 characters, hashed into a vector and modelled as a `Vector` is.

    It is for short texts of many classes, beside a multinomial field.
    """

    dimensions: int = 2048
    markup: Literal["html"] | None = None

    takes = "text"
    scoring_only = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("dimensions", self.dimensions, 2, MAX_DIMENSIONS)
        require(self.markup in (None, "html"), "markup", '"html"', self.markup)

    def pack(self, columns: Mapping[str, Any], limits: Limits) -> Texts:
        return pack_text_columns(columns, self.markup)

    def new_field(self, name: str, limits: Limits, rules: int) -> HashedField:
        return HashedField(name, self, limits, rules, self.dimensions)

    def example(self, number: int) -> str:
        return f"event {number}"

    @classmethod
    def variants(cls) -> list[Self]:
        return [cls(dimensions=128)]


class HashedField(DiscriminantField):
    def encode(self, column: Texts) -> Vectors:
        folded = fold_words(column, self.rules)
        words, characters = _WORDS.split(folded), _CHARACTERS.split(folded)
        offsets, positions, values = _hash(
            words.offsets, words.fingerprints, characters.offsets, characters.fingerprints, self.settings.dimensions
        )
        return Vectors(offsets, positions, read_only(values))

    def deferrable(self, value: Any) -> tuple[Any, int] | None:
        return (value, len(value) + 1) if type(value) is str and not self.settings.markup and self.held.cells else None


@inlined
def _scatter(keys: Fingerprints, salt: int, weight: float, numbers: Floats) -> None:
    for key in keys:
        hashed = mix(key + u64(salt))
        numbers[((hashed & u64(2**32 - 1)) * u64(len(numbers))) >> u64(32)] += weight if hashed >> u64(63) else -weight


@kernel
def _hash(
    word_offsets: Ints, words: Fingerprints, run_offsets: Ints, runs: Fingerprints, dimensions: int
) -> tuple[Ints, Ids, Floats]:
    """Each n-gram adds its weight to one dimension, with a sign, so that collisions cancel on average."""
    rows, numbers = len(word_offsets) - 1, np.empty(dimensions)
    most = min(len(words) + len(runs), rows * dimensions)
    bounds, positions, values, size = np.zeros(rows + 1, np.int64), np.empty(most, np.int32), np.empty(most), 0
    for row in range(rows):
        numbers[:] = 0.0
        _scatter(words[word_offsets[row] : word_offsets[row + 1]], 0, _WEIGHT_OF_A_WORD, numbers)
        _scatter(runs[run_offsets[row] : run_offsets[row + 1]], 1 << 62, 1.0, numbers)
        bounds[row + 1] = size = keep_on_grid(numbers, positions, values, size)
    return bounds, positions[:size], values[:size]
