"""What scoring, explaining and calibrating need of one field."""

import abc
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any, ClassVar, NamedTuple

import numpy as np

from stream_nb.model.kernels import Floats, Ints, items_of_rows
from stream_nb.model.scoring.evidence import Evidence, Weighting
from stream_nb.model.tables.bags import Bags


class Contributions(NamedTuple):
    """What each n-gram or feature adds to its row's log-odds. Repeats in a row share an identity.

    `describe` takes some items, and gives a column for each key that their terms have.
    """

    offsets: Ints
    amounts: Floats
    identities: Any
    describe: Callable[[Ints], Mapping[str, Iterable[Any]]]

    @classmethod
    def one_a_row(cls, amounts: Floats, description: dict[str, Any]) -> Contributions:
        columns = {key: repeat(value) for key, value in description.items()}
        return cls(np.arange(len(amounts) + 1), amounts, np.zeros(len(amounts), np.int64), lambda _: columns)


class LeftOut(NamedTuple):
    """What to take out of a field before scoring events of the sample, from the class in each one's true column.

    That is `copies` of the event itself, and `others`: the labels of its near copies. Between them those
    hold `other_items[i]` of the key of the event's item `i`, and `other_totals` keys in all.
    Those of them that are being scored too share its number in `groups`.
    """

    true_columns: Ints
    copies: Ints
    others: Ints
    other_items: Ints
    other_totals: Ints
    groups: Ints

    def take(self, rows: Ints, offsets: Ints) -> LeftOut:
        """Some rows, given the offsets of every row's items."""
        _, items = items_of_rows(offsets, rows)
        return LeftOut(
            self.true_columns[rows],
            self.copies[rows],
            self.others[rows],
            self.other_items[items],
            self.other_totals[rows],
            self.groups[rows],
        )


def log_odds_between(values: Floats, pairs: Ints) -> Floats:
    first, second = np.take_along_axis(values, pairs, axis=1).T
    return first - second  # type: ignore[no-any-return]


class FieldScorer(abc.ABC):
    """A field as it stood at one moment. No method writes to it, so threads may share one.

    Evidence has a column for each of the `active` classes, which are class numbers in canonical order.
    """

    # Whether the field is one text with a length, or has named features. A vector is one item with no length.
    is_text: ClassVar[bool]
    is_tabular: ClassVar[bool]
    name: str
    active: Ints
    # By feature number. A text or a vector is one feature, named "".
    feature_names: Sequence[str]
    # How many distinct n-grams a text field has.
    vocabulary = 0

    @abc.abstractmethod
    def encode(self, column: Any) -> Any:
        """Turn a part of a column into the items that the other methods take."""

    @abc.abstractmethod
    def bags(self, items: Any) -> Bags:
        """As `Field.bags`."""

    @abc.abstractmethod
    def evidence(self, items: Any, calibrated: bool) -> Evidence:
        """`calibrated` asks for the form that calibration weighs, if the field has one."""

    @abc.abstractmethod
    def count_known(self, items: Any, evidence: Evidence, counts: Ints) -> None:
        """Add how many of each row's items are (known, given). A feature that has never varied is neither."""

    def add_familiarity(self, items: Any, columns: Ints, labels: int, sums: Floats) -> None:  # noqa: B027
        """Add the weight of each row's n-grams that the class in its column has, and of all of them.

        An n-gram weighs its inverse document frequency, in a model of this many labels.
        """

    @abc.abstractmethod
    def contributions(self, items: Any, calibrated: bool, weighting: Weighting, pairs: Ints) -> Contributions:
        """The log-odds are between the two columns in each row of `pairs`."""

    def describe(self, items: Any) -> Contributions | None:
        """Each item of its bags with an amount of 0, if items have names. If not, a row's items are one term."""
        return None

    @abc.abstractmethod
    def sample_evidence(self, bags: Bags) -> Evidence:
        """The calibrated form of evidence, for events of the calibration sample."""

    @abc.abstractmethod
    def left_out_evidence(self, bags: Bags, left_out: LeftOut) -> Evidence:
        """The same, from the field as it would be without what is left out."""

    def add_left_out_familiarity(self, bags: Bags, left_out: LeftOut, labels: int, sums: Floats) -> None:  # noqa: B027
        """Like `add_familiarity`, for each event's true class."""
