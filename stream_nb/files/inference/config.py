"""Decide what each column is for, and write the `[events]` and `[model]` tables."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from stream_nb.errors import InvalidFile
from stream_nb.events.paths import Event
from stream_nb.events.settings import EventSettings
from stream_nb.files.inference.bookkeeping import bookkeeping_reason
from stream_nb.files.inference.fields import TEXT_KINDS, Fields
from stream_nb.files.inference.leaks import Labels, leak_reason
from stream_nb.files.inference.measuring import choose_fields
from stream_nb.files.inference.roles import choose_id, choose_label, find_column, has_an_ids_name, listed
from stream_nb.files.inference.sample import Column, columns_of
from stream_nb.files.inference.tables import Table, quoted
from stream_nb.files.inference.timing import choose_time
from stream_nb.model.columns.features import is_number

SAMPLE_EVENTS = 20_000


class Choices(NamedTuple):
    """What the user says, each by a column's name."""

    label: str | None = None
    keep: Sequence[str] = ()
    leave_out: Sequence[str] = ()


class Inferred(NamedTuple):
    """`notes` say what was chosen, and what was left out."""

    tables: str
    notes: list[str]
    label: str


def infer_config(
    events: Sequence[Event], file: str, choices: Choices, settings: Mapping[str, str] = {}, record_id: str | None = None
) -> Inferred:
    """Raises `InvalidFile` where only the user can tell.

    `settings` are more keys for `[events]`. `record_id` is the id's path if the events hold none.
    """
    columns = columns_of(events)
    if not columns:
        raise InvalidFile(f"{file} has no events")
    everything, label = list(columns), choose_label(columns, file, choices.label)
    kept, dropped = _paths(columns, choices.keep, file), _paths(columns, choices.leave_out, file)
    del columns[label.path]
    roles = {"label": label.path, "id": choose_id({p: column for p, column in columns.items() if p not in kept})}
    columns.pop(roles["id"], None)
    if record_id and (roles["id"] not in everything or record_id.startswith("$headers")):
        roles["id"] = record_id
    roles |= _take_weight_and_explain(columns) | dict(settings)

    labels, left_out = Labels(label, len(events)), dict.fromkeys(sorted(dropped & columns.keys()), "as asked")
    for path, column in columns.items():
        if path not in dropped and (reason := _reason_to_leave_out(column, labels, kept=path in kept)):
            left_out[path] = reason
    usable = [column for path, column in columns.items() if path not in left_out]
    kinds = {column.path: _kind(column, as_text=len(usable) == 1 or column.path in kept) for column in usable}
    codes = [column for column in usable if kinds[column.path] == "codes"]
    if codes and not set(kinds.values()).intersection(TEXT_KINDS):
        raise InvalidFile(
            f"{file} has no plain text, and {listed(codes)} may be its text or an identifier: "
            "pass --keep or --leave-out with each name"
        )
    left_out |= {column.path: "nearly every value is different" for column in codes}
    reasons = [f"{quoted(path)}: {reason}" for path, reason in left_out.items()]
    fields = Fields(kinds, columns, everything, len(events))
    if not fields.needed and not fields.candidates:
        remedy = (
            f". Left out {'; '.join(reasons)}. To use one all the same, pass --keep with its name" if reasons else ""
        )
        raise InvalidFile(f"{file} has nothing to learn from beside its label, {label.path}{remedy}")

    notes = [f"Left out {reason}." for reason in reasons]
    if notes:
        notes.append("To put one back, if queries will have it, run init again with --keep and its name.")
    read_as = msgspec.convert(roles, EventSettings)
    tables, on_fields = choose_fields(fields.needed, fields.candidates, events, read_as)
    plain = fields.needed or tables
    time, on_time = choose_time((columns[path] for path in left_out if path not in dropped), plain, events, read_as)
    notes += on_fields + on_time
    lines = [f"# Inferred from {len(events):,} events of {len(label.distinct):,} classes.", "[events]"]
    lines += [f"{role} = {quoted(path)}" for role, path in sorted(roles.items())] + time + list(map(Table.toml, tables))
    if notes:
        lines += ["", *(f"# {note}" for note in notes)]
    return Inferred("\n".join(lines) + "\n", [f"The label is {quoted(label.path)}.", *notes], label.path)


def _paths(columns: dict[str, Column], names: Sequence[str], file: str) -> set[str]:
    paths = set()
    for name in names:
        if (column := find_column(columns, name)) is None:
            raise InvalidFile(f"{file} has no {name}, only {listed(columns.values())}")
        paths.add(column.path)
    return paths


def _take_weight_and_explain(columns: dict[str, Column]) -> dict[str, str]:
    """A column of either name has that role if its values suit it. If not it is a feature, and the role is moved."""
    roles = {}
    for role, suits in (("weight", {"1", "-1"}), ("explain", {"0", "1", "true", "false"})):
        column = find_column(columns, role)
        if column and column.path == column.last_step:
            roles[role] = columns.pop(column.path).path if column.distinct <= suits else f"event_{role}"
    return roles


def _reason_to_leave_out(column: Column, labels: Labels, *, kept: bool) -> str | None:
    if items := column.items:
        if None in items.distinct or (items.is_numeric and not column.path.endswith("*")):
            return "numbers or mixed types, of which an event has any number"
        if not kept and (reason := bookkeeping_reason(items) or _unless_text(items)):
            return reason
    elif all(isinstance(value, list) for value in column.values):
        if not all(item is None or is_number(item) for value in column.values for item in value):
            return "an array of mixed types"
        if all(value == column.values[0] for value in column.values) and not kept:
            return "it never varies"
    elif None in column.distinct and not column.is_numeric:
        return "its values are of mixed or unusual types"
    if kept:
        return None
    if None not in column.distinct and not items and (reason := bookkeeping_reason(column)):
        return reason
    if leak := leak_reason(column, labels):
        return f"{leak}, so it is likely set along with the label"
    return "it never varies" if len(column.distinct) == 1 and None not in column.distinct else None


def _unless_text(items: Column) -> str | None:
    return "nearly every value is different" if items.is_varied and not items.is_wordy else None


def _kind(column: Column, *, as_text: bool) -> str:
    """With `as_text`, values that may be identifiers are taken for text. Otherwise they are "codes"."""
    if column.items:
        return "words" if column.is_free_text else "set"
    if isinstance(column.values[0], list):
        return "array"
    if column.is_numeric:
        return "category" if has_an_ids_name(column) else "number"
    if column.is_free_text or (as_text and column.is_wordy):
        return "words"
    if not column.is_varied:
        return "category"
    if 2 * sum(" " in text.strip() for text in column.texts) > len(column.values) and not _has_digits(column):
        return "words"
    return "characters" if as_text or not _has_digits(column) else "codes"


def _has_digits(column: Column) -> bool:
    return 2 * sum(re.search("[0-9]", text or "") is not None for text in column.spelled) > len(column.values)
