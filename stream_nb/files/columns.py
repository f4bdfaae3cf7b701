"""Match a table's columns to the paths that a config names, and build events from them."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from stream_nb.errors import InvalidFile, brief
from stream_nb.events.paths import columns_at
from stream_nb.events.settings import Serving
from stream_nb.model.fields.base import Input
from stream_nb.model.settings import ModelSettings

# How a cell of text is read. "word" is trimmed, "maybe" is a number if it looks like one, and "array" is a list.
CellType = Literal["text", "word", "category", "number", "maybe", "array"]
_CELLS_FOR: dict[Input, CellType] = {"text": "text", "numbers": "number", "categories": "category", "vector": "number"}


class Wanted(NamedTuple):
    path: str
    kind: CellType
    required: bool = False
    field: str | None = None


class Placed(NamedTuple):
    column: int
    path: str
    kind: CellType


def wanted_for_model(model: ModelSettings, serving: Serving, *, labelled: bool) -> list[Wanted]:
    events = serving.events
    wanted = [Wanted(events.id, "word"), Wanted(events.explain, "maybe")]
    if labelled:
        wanted += [Wanted(events.label, "category", True), Wanted(events.weight_path, "number")]
        if events.time and not events.time.startswith("$"):
            wanted.append(Wanted(events.time, "word"))
    if model.tenants and not model.tenants.path.startswith("$"):
        wanted.append(Wanted(model.tenants.path, "category"))
    for name, field in model.fields.items():
        kind = _CELLS_FOR[field.takes]
        for path in model.paths(name):
            array, star, _ = f"{path}.".partition(".*.")
            wanted.append(
                Wanted(array, "array", labelled, name) if star else Wanted(path, kind, labelled and bool(path), name)
            )
    return wanted


def loose_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


def _columns_for(header: Sequence[str], wanted: Wanted, alone: bool) -> list[tuple[int, str]]:
    """The columns that a path reads, each with its path in the event. Exact names win."""
    path = wanted.path
    names = [path, path.rpartition(".")[2]]
    if wanted.field and alone:
        names.append(wanted.field)
    for name in names:
        for fold in (str, loose_name):
            if whole := columns_at(header, name, fold).whole:
                return [(at, path) for at in whole]
        if wanted.field and (inside := columns_at(header, name, str.casefold).inside):
            return [(at, f"{path}.{key}") for at, key in inside]
    return [(at, header[at]) for at in columns_at(header, path).holding]


def matches(header: Sequence[str], wanted: Sequence[Wanted]) -> int:
    """How many of the wanted paths this row would provide as a header."""
    return sum(bool(_columns_for(header, want, True)) for want in wanted if want.path)


def provides(header: Sequence[str], wanted: Sequence[Wanted]) -> bool:
    """Whether this row, as a header, would provide all that is required, and a field."""
    required, fields = [want for want in wanted if want.required], [want for want in wanted if want.field]
    return matches(header, required) == len(required) and matches(header, required or fields) > 0


def place_columns(header: Sequence[str], wanted: Sequence[Wanted], file: str) -> list[Placed]:
    """Other named columns are kept under their own names. Raises `InvalidFile`."""
    placed: dict[str, Placed] = {}
    absent, fields = [], [want.field for want in wanted]
    features = {at for want in wanted if want.field and want.path for at, _ in _columns_for(header, want, False)}
    for want in (want for want in wanted if want.path):
        found = _columns_for(header, want, fields.count(want.field) == 1)
        # A feature called Weight is not the event's weight.
        found = [(at, path) for at, path in found if want.field or want.kind != "number" or at not in features]
        if len({path for _, path in found}) < len(found):
            raise InvalidFile(f"{file} has more than one column for {want.path}: rename all but one")
        placed |= {path: Placed(at, path, want.kind) for at, path in found}
        if not found:
            absent.append(want)
    needed = [want.path for want in absent if want.required]
    if not needed and all(want in absent for want in wanted if want.field):
        needed = [want.path for want in absent if want.field]
    if needed:
        raise InvalidFile(
            f"{file} has no column {', '.join(needed)}, only {brief(list(filter(None, header)))}: change the "
            "paths in the config or, if the file has no header, name its columns as in --columns label,text"
        )
    others: CellType = "maybe" if not wanted or any(not want.path for want in wanted) else "text"
    taken = {column.column for column in placed.values()}
    for at, name in enumerate(header):
        if name and at not in taken:
            placed.setdefault(name, Placed(at, name, others))
    return list(placed.values())
