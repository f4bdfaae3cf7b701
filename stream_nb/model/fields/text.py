"""What the kinds of text field share: n-grams and their counts."""

import abc
import functools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from msgspec.structs import force_setattr

from stream_nb.model.columns.texts import Texts, as_list, join_texts, pack_texts
from stream_nb.model.fields.base import Field, FieldSettings
from stream_nb.model.kernels import Floats, Ids, Ints, inlined, kernel, rows_of_items, u64
from stream_nb.model.limits import Limits
from stream_nb.model.rules import NEWEST_RULES
from stream_nb.model.scoring.evidence import Evidence, Weighting
from stream_nb.model.scoring.field_scorer import Contributions, FieldScorer, LeftOut
from stream_nb.model.tables.bags import Bags
from stream_nb.model.tables.counts import POSITIVES, Counts, stored_cells
from stream_nb.model.tables.keys import by_fingerprint
from stream_nb.model.tables.sizes import Size, StoredSize
from stream_nb.model.tables.telling import telling_keys
from stream_nb.model.text.familiarity import add_familiarity, single_characters
from stream_nb.model.text.ngrams import Grams, Mode, Splitter
from stream_nb.settings import require, require_one_of, require_positive, require_whole

MAX_N = 1024
MAX_N_SIZES = 8
_MOST_VALUES = 2**20
# In word mode, one character can fold to this many words.
_MOST_WORDS_A_CHARACTER = 6


class TextSettings(FieldSettings, frozen=True, kw_only=True):
    """How a text is cut into n-grams and counted.

    In `word` mode the defaults are `n=(1, 2)`, `once=True` and `alpha=0.1`. In the other
    modes they are ClickHouse's: `n=1`, `once=False` and `alpha=1`.
    """

    mode: Mode = "word"
    n: int | tuple[int, int] | None = None
    once: bool | None = None
    alpha: float | None = None
    start_token: str | int = ""
    end_token: str | int = ""
    buckets: int | None = None
    markup: Literal["html"] | None = None

    takes = "text"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of("mode", self.mode, "word", "token", "codepoint", "byte")
        words = self.mode == "word"
        defaults = {"n": (1, 2) if words else 1, "once": words, "alpha": 0.1 if words else 1.0}
        for name, default in defaults.items():
            if getattr(self, name) is None:
                force_setattr(self, name, default)
        sizes = tuple(self.n) if isinstance(self.n, list | tuple) else (self.n, self.n)
        require(len(sizes) == 2, "n", "a number or a range such as [1, 2]", self.n)
        for size in sizes:
            require_whole("n", size, 1, MAX_N)
        force_setattr(self, "n", sizes[0] if sizes[0] == sizes[1] else sizes)
        low, high = self.sizes
        rising = 0 <= high - low < MAX_N_SIZES
        require(rising, "n", f"a rising range of at most {MAX_N_SIZES} sizes", self.n)
        require_positive("alpha", self.alpha)
        require(self.markup in (None, "html"), "markup", '"html"', self.markup)
        if self.buckets is not None:
            require_whole("buckets", self.buckets, 2, 2**30)
        for side in ("start_token", "end_token"):
            force_setattr(self, side, self._spell_token(side))

    def _spell_token(self, side: str) -> str | int:
        """Give a boundary token its one spelling: text between words, a number otherwise."""
        token = getattr(self, side)
        if self.mode in ("word", "token"):
            plain = isinstance(token, str) and not re.search(r"\s", token, re.ASCII)
            require(plain, side, "text with no whitespace", token)
            return str(token)
        if token == "":
            return ""
        spelled = re.fullmatch(r"0[xX]([0-9a-fA-F]{1,16})|([0-9]{1,20})", str(token))
        number = -1
        if spelled:
            number = int(spelled[1], 16) if spelled[1] else int(spelled[2])
        top = 0xFF if self.mode == "byte" else 0x10FFFF
        require(0 <= number <= top, side, f"a decimal or 0x number from 0 to {top}", token)
        require(not 0xD800 <= number <= 0xDFFF, side, "outside the UTF-16 surrogates", token)
        return number

    @property
    def sizes(self) -> tuple[int, int]:
        """The smallest and the largest n."""
        return self.n if isinstance(self.n, tuple) else (self.n or 1, self.n or 1)

    def splitter(self, rules: int = NEWEST_RULES) -> Splitter:
        return Splitter(
            self.mode,
            self.sizes,
            self.start_token,
            self.end_token,
            once=bool(self.once),
            buckets=self.buckets,
            rules=rules,
        )

    def pack(self, columns: Mapping[str, Any], limits: Limits) -> Texts:
        return pack_text_columns(columns, self.markup)

    def example(self, number: int) -> str:
        return f"event {number} of {number % 2}"

    @classmethod
    def variants(cls) -> list[Self]:
        return [cls(), cls(start_token="<s>", buckets=8)]


def pack_text_columns(columns: Mapping[str, Any], markup: str | None) -> Texts:
    parts = list(columns.values())
    if markup:
        from stream_nb.model.text.markup import visible_text  # noqa: PLC0415 - only such a field needs lxml

        parts = [list(map(visible_text, as_list(part))) for part in parts]
    return pack_texts(parts[0] if len(parts) == 1 else join_texts(parts))


class TextField(Field):
    shares_tables = True

    def __init__(self, name: str, settings: TextSettings, limits: Limits, rules: int) -> None:
        super().__init__(name, settings, limits, rules)
        self.table = Counts(self.settings.alpha)
        self._splitter = settings.splitter(rules)
        self.key_limit = None if settings.buckets else "ngrams"
        low, high = settings.sizes
        # How many n-grams one byte of a text can be part of.
        self._overlap = (high - low + 1) * high
        # Long boundary tokens make long keys, which count as several.
        for_tokens = len(f"{settings.start_token}{settings.end_token}") // 16
        self._keys_a_character = (_MOST_WORDS_A_CHARACTER + for_tokens) * self._overlap
        self._padding = 2 * high
        self.single_characters = single_characters(settings.buckets)

    def encode(self, column: Texts) -> Grams:
        return self._splitter.split(column)

    def learn(self, items: Grams, classes: Ints, weights: Ints, class_count: int) -> None:
        ids = self.table.keys.intern(items)
        self._make_room(class_count)
        self._add(ids, items.offsets, classes, weights)

    def _make_room(self, class_count: int) -> None:
        self.table.make_room(class_count)

    def _add(self, ids: Ids, offsets: Ints, classes: Ints, weights: Ints) -> None:
        self.table.add(ids, offsets, classes, weights)

    def keep_headroom(self) -> None:
        self.table.keep_headroom()

    def bags(self, items: Grams) -> Bags:
        return Bags(items.offsets, items.fingerprints)

    def deferrable(self, value: Any) -> tuple[Any, int] | None:
        if type(value) is not str or self.settings.markup:
            return None
        return value, (len(value) + self._padding) * self._keys_a_character

    def telling(self, most: int) -> dict[int, list[tuple[float, str]]]:
        found = {} if self.settings.buckets else telling_keys(self.table, most)
        return {number: [(score, self.spelled(key)) for score, key in keys] for number, keys in found.items()}

    def spelled(self, ngram: bytes) -> str:
        text = ngram.decode(errors="backslashreplace")
        return unicodedata.normalize("NFC", text) if self.settings.mode == "word" else text

    def ngram_totals(self, class_count: int) -> Ints:
        return self.table.totals[0, :class_count]

    @property
    def held(self) -> Size:
        return self.table.held

    def growth(self, items: Grams, *, exact: bool) -> Size:
        count = len(items.fingerprints)
        if exact:
            return self.table.keys.growth(items)._replace(cells=count)
        return Size(count, len(items.data) * self._overlap, count)

    def bytes_for(self, size: Size, classes: int) -> int:
        return Counts.bytes_for(size, classes)

    def measure(self, state: dict[str, Any]) -> StoredSize:
        return Counts.measure(state)

    def state(self, labels: Sequence[str]) -> dict[str, Any]:
        return self.table.state(labels)

    def add_state(self, state: dict[str, Any], classes: Mapping[str, int]) -> None:
        ids = self.table.add_stored_keys(state)
        self._make_room(len(classes))
        for cells in stored_cells(state, ids, classes.__getitem__):
            self._add(*cells)

    def counts(self, labels: Sequence[str]) -> dict[Any, dict[str, int]]:
        """By n-gram, or by bucket number. N-grams are bytes in `byte` mode, and text otherwise."""
        table = self.table.by_key(labels)
        if self.settings.buckets:
            return {int.from_bytes(key, "little"): row for key, row in table.items()}
        if self.settings.mode == "byte":
            return table
        return {key.decode(errors="surrogateescape"): row for key, row in table.items()}


class Found(NamedTuple):
    """N-grams, with each one's number in the table, or -1."""

    grams: Grams
    ids: Ids


class TextScorer(FieldScorer):
    is_text, is_tabular = True, False
    feature_names = ("",)

    def __init__(self, field: TextField, active: Ints) -> None:
        self.name, self.active, self.table, self._field = field.name, active, field.table, field

    @property
    def vocabulary(self) -> int:  # type: ignore[override]
        return int(self.table.sizes[0])

    def encode(self, column: Texts) -> Found:
        grams = self._field.encode(column)
        return Found(grams, self.table.keys.find(grams))

    def bags(self, items: Found) -> Bags:
        return self._field.bags(items.grams)

    @abc.abstractmethod
    def _score(self, ids: Ids, offsets: Ints, out: Floats, lengths: Ints) -> None:
        """Fill in each row's evidence, and how many of its n-grams are known. An unknown one has the id -1."""

    @abc.abstractmethod
    def _score_left_out(self, ids: Ids, offsets: Ints, left_out: LeftOut, out: Floats, lengths: Ints) -> None:
        """Likewise, with each row taken out of its class. A row's repeats lie together."""

    def _empty_evidence(self, rows: int) -> Evidence:
        values, lengths = np.empty((rows, len(self.active))), np.empty(rows, np.int64)
        return Evidence(np.arange(rows + 1), np.zeros(rows, np.int32), values, lengths)

    def _evidence(self, ids: Ids, offsets: Ints) -> Evidence:
        evidence = self._empty_evidence(len(offsets) - 1)
        self._score(ids, offsets, evidence.values, evidence.lengths)
        return evidence

    def evidence(self, items: Found, calibrated: bool) -> Evidence:
        return self._evidence(items.ids, items.grams.offsets)

    def count_known(self, items: Found, evidence: Evidence, counts: Ints) -> None:
        _count_known(self.table.rows, items.ids, items.grams.offsets, items.grams.basic, counts)

    def add_familiarity(self, items: Found, columns: Ints, labels: int, sums: Floats) -> None:
        bags = self.bags(items)
        add_familiarity(self.table, self._field.single_characters, bags, items.ids, self.active[columns], labels, sums)

    def _ids_in(self, bags: Bags) -> Ids:
        return self.table.keys.find(by_fingerprint(bags.keys))

    def sample_evidence(self, bags: Bags) -> Evidence:
        return self._evidence(self._ids_in(bags), bags.offsets)

    def left_out_evidence(self, bags: Bags, left_out: LeftOut) -> Evidence:
        evidence = self._empty_evidence(len(left_out.copies))
        self._score_left_out(self._ids_in(bags), bags.offsets, left_out, evidence.values, evidence.lengths)
        return evidence

    def add_left_out_familiarity(self, bags: Bags, left_out: LeftOut, labels: int, sums: Floats) -> None:
        ignored, classes = self._field.single_characters, self.active[left_out.true_columns]
        taken = np.repeat(left_out.copies, np.diff(bags.offsets)) + left_out.other_items
        add_familiarity(self.table, ignored, bags, self._ids_in(bags), classes, labels, sums, taken)

    def contributions(self, found: Found, calibrated: bool, weighting: Weighting, pairs: Ints) -> Contributions:
        items, ids = found
        factors = weighting.factors(self._evidence(ids, items.offsets))
        rows, amounts = rows_of_items(items.offsets), np.empty(len(ids))
        self._log_odds_of_each(ids, rows, pairs, amounts)
        return Contributions(items.offsets, amounts * factors[rows], ids, functools.partial(self._ngrams, items))

    def _log_odds_of_each(self, ids: Ids, rows: Ints, pairs: Ints, out: Floats) -> None:
        """Each n-gram is scored as a text of its own, in slices, since that fills a row of classes."""
        step = _MOST_VALUES // len(self.active)
        for part in (slice(start, start + step) for start in range(0, len(ids), step)):
            alone = self._evidence(ids[part], np.arange(len(ids[part]) + 1))
            _differences(alone.values, rows[part], pairs, out[part])

    def describe(self, found: Found) -> Contributions:
        items = found.grams
        amounts, identities = np.zeros(len(found.ids)), items.fingerprints.view(np.int64)
        return Contributions(items.offsets, amounts, identities, functools.partial(self._ngrams, items))

    def _ngrams(self, items: Grams, chosen: Ints) -> dict[str, list[str]]:
        """Latin-1 has a character for each byte, so the spans cut the text too. It is right for ASCII."""
        starts, lengths = items.spans[chosen].T
        text = items.data.tobytes().decode("latin-1")
        ngrams = map(text.__getitem__, map(slice, starts.tolist(), (starts + lengths).tolist()))
        return {"ngram": [each if each.isascii() else self._field.spelled(each.encode("latin-1")) for each in ngrams]}


@inlined
def repeats(ids: Ids, at: int, end: int) -> int:
    """How many times the n-gram at `at` stands there in a row."""
    count = 1
    while at + count < end and ids[at + count] == ids[at]:
        count += 1
    return count


@kernel
def _differences(values: Floats, rows: Ints, pairs: Ints, out: Floats) -> None:
    for at, row in enumerate(rows):
        out[at] = values[at, pairs[row, 0]] - values[at, pairs[row, 1]]


@kernel
def _count_known(rows: Ids, ids: Ids, offsets: Ints, basic: Ints, known_counts: Ints) -> None:
    """Only the smallest n-grams count: most longer ones are new even in a familiar text."""
    for row in range(len(basic)):
        known = 0
        for at in range(offsets[row], basic[row]):
            key = ids[u64(at)]
            known += (key >= 0) & (rows[u64(max(key, 0)), POSITIVES] > 0)
        known_counts[row, 0] += known
        known_counts[row, 1] += basic[row] - offsets[row]
