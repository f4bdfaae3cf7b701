"""What every kind of field provides: its settings, and its statistics. Its scorer is a `FieldScorer`."""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from msgspec.structs import force_setattr

from stream_nb.errors import InvalidSetting
from stream_nb.model.columns.batch import Column
from stream_nb.model.kernels import Ints
from stream_nb.model.limits import Limits
from stream_nb.model.scoring.field_scorer import FieldScorer
from stream_nb.model.tables.bags import Bags
from stream_nb.model.tables.keys import BYTES_PER_KEY
from stream_nb.model.tables.sizes import Size, StoredSize
from stream_nb.settings import Settings, require

Input = Literal["text", "numbers", "categories", "vector"]


def over_arrays(path: str) -> bool:
    """Whether the path has a `*`, and so leads to any number of values."""
    return "*" in path and "*" in path.split(".")


class FieldSettings(Settings, frozen=True, kw_only=True, tag_field="kind", tag=str.lower):
    """`path` is one dotted path into an event, or several. It defaults to the field's name."""

    path: str | tuple[str, ...] | None = None

    # What the field takes from an event. It decides how a file's cells are read.
    takes: ClassVar[Input]
    # Settings that are used only in scoring, and so may change under a trained model.
    scoring_only: ClassVar[tuple[str, ...]] = ("alpha",)

    def __post_init__(self) -> None:
        if isinstance(self.path, list | tuple):
            paths = tuple(self.path)
            distinct = paths and all(paths) and len(set(paths)) == len(paths)
            require(distinct, "path", "a path or a list of different paths", self.path)
            force_setattr(self, "path", paths)

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @property
    def undecided(self) -> tuple[str, ...]:
        """The settings that were left to a stored model, or to the first events that are learned."""
        return ()

    def decided_by(self, columns: Mapping[str, Any]) -> Self:
        """With those settings, if the values at each path show them."""
        return self

    def pack(self, columns: Mapping[str, Any], limits: Limits) -> Column:
        """Check and pack the values at each path. Raises `InvalidEvent`."""
        raise NotImplementedError

    def new_field(self, name: str, limits: Limits, rules: int) -> Field:
        raise NotImplementedError

    def example(self, number: int) -> Any:
        """A valid value, which differs from one number to the next."""
        raise NotImplementedError

    @classmethod
    def variants(cls) -> list[Self]:
        """Settings that between them use every kernel of this kind."""
        return [cls()]


class Moments(NamedTuple):
    mean: float
    variance: float


class Field(abc.ABC):
    """The statistics of one field. Classes are numbered in order of arrival, and no result may depend on that."""

    # Whether its scorers read its own tables. If they work from copies, it can learn while they are in use.
    shares_tables: ClassVar[bool]
    # How many labels should come between refits, for a slow `refit` to cost little beside learning them.
    labels_a_refit = 0

    def __init__(self, name: str, settings: Any, limits: Limits, rules: int) -> None:
        self.name = name
        self.settings = settings
        self.limits = limits
        self.rules = rules
        # The entry in `limits` that bounds the field's keys, if any does.
        self.key_limit: str | None = None

    def encode(self, column: Any) -> Any:
        """Turn a part of a column into the items that the other methods take. It reads no statistic."""
        return column

    @abc.abstractmethod
    def learn(self, items: Any, classes: Ints, weights: Ints, class_count: int) -> None:
        """Add each row to its class with its signed weight."""

    @abc.abstractmethod
    def scorer(self, active: Ints) -> FieldScorer:
        """For these class numbers. If the field `shares_tables`, the time must not grow with its keys."""

    def refit(self) -> None:  # noqa: B027
        """Let the next scorer work out afresh whatever is too slow to work out for every scorer."""

    def keep_headroom(self) -> None:  # noqa: B027
        """Grow shared tables before they are full, in a way that scorers in use do not notice."""

    @abc.abstractmethod
    def bags(self, items: Any) -> Bags:
        """The items as the calibration sample keeps them."""

    def deferrable(self, value: Any) -> tuple[Any, int] | None:
        """One event's value, safe to keep for a later batch, and the most keys or cells that it could add.

        None unless it is quick to tell that `pack` will take the value, and that it brings no new feature.
        """
        return None

    def spare_keys(self) -> float:
        """How many keys are sure to fit under `key_limit`, if none is longer than BYTES_PER_KEY."""
        if self.key_limit is None:
            return float("inf")
        held = self.held
        return getattr(self.limits, self.key_limit) - max(held.keys, held.long_key_bytes // BYTES_PER_KEY + 1)  # type: ignore[no-any-return]

    def telling(self, most: int) -> dict[int, list[tuple[float, str]]]:
        """By class number, the words or values that say most for it, with their scores. Not every kind keeps any."""
        return {}

    def ngram_totals(self, class_count: int) -> Ints:
        """How many n-grams each class has."""
        return np.zeros(class_count, np.int64)

    def moments(self, labels: Sequence[str]) -> dict[str, dict[str, Moments]]:
        """By feature, and then by class."""
        raise InvalidSetting(f"the field {self.name!r} is not Gaussian")

    @property
    def size(self) -> int:
        """How many n-grams, categories or grid cells are held, or else how many features."""
        return self.held.keys or self.held.features

    @property
    @abc.abstractmethod
    def held(self) -> Size:
        """It may include places whose statistics have all gone back to zero."""

    @abc.abstractmethod
    def growth(self, items: Any, *, exact: bool) -> Size:
        """At least what learning the items would add. With `exact`, only the cells may be too many."""

    @abc.abstractmethod
    def bytes_for(self, size: Size, classes: int) -> int:
        """The memory that the field takes at that size, with what scoring derives from it."""

    @abc.abstractmethod
    def measure(self, state: dict[str, Any]) -> StoredSize: ...

    @abc.abstractmethod
    def state(self, labels: Sequence[str]) -> dict[str, Any]:
        """The non-zero statistics in canonical order, as plain values and bytes."""

    @abc.abstractmethod
    def add_state(self, state: dict[str, Any], classes: Mapping[str, int]) -> None:
        """Add the statistics of a `state`, whatever the limits."""

    @abc.abstractmethod
    def counts(self, labels: Sequence[str]) -> dict[Any, dict[str, int]]:
        """The non-zero counts, by what is counted and then by class."""

    def limit_passed(self, size: Size, held: Size) -> str | None:
        """The entry in `limits`, if any, that growing from `held` to `size` would pass."""
        if size.features > max(held.features, self.limits.features):
            return "features"
        if self.key_limit is None:
            return None
        limit = getattr(self.limits, self.key_limit)
        too_many = size.keys > max(held.keys, limit)
        too_long = size.long_key_bytes > max(held.long_key_bytes, limit * BYTES_PER_KEY)
        return self.key_limit if too_many or too_long else None
