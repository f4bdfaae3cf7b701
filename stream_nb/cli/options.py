"""Options that several commands share."""

import codecs
import datetime
import functools
import re
from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., None]

config = click.argument("config_path", metavar="CONFIG")
out = click.option("--out", required=True, metavar="SNAPSHOT", help="A file, an empty folder or an fsspec URL.")
create_topics = click.option("--create-topics", is_flag=True, help="Create the config's topics that are missing.")
yes = click.option("--yes", is_flag=True, help="Do not ask first.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print everything, as JSON.")
skip_bad_rows = click.option("--skip-bad-rows", is_flag=True, help="Report bad rows and go on without them.")


def example(arguments: str) -> str:
    """As a command's epilog. The first character keeps click from folding it into one line."""
    return f"\b\nExample:\n  stream-nb {arguments}"


def _encoding(context: object, option: object, name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise click.BadParameter(f"{name} is not a text encoding") from None


def file_options(command: Command) -> Command:
    """Adds what a file cannot say for itself, as the argument `options`."""

    @click.option("--encoding", default="utf-8", metavar="NAME", callback=_encoding, help="Of the file, if not UTF-8.")
    @click.option("--columns", metavar="NAMES", help="Names for the columns of a CSV or TSV file, as in label,text.")
    @functools.wraps(command)
    def with_options(encoding: str, columns: str | None, **rest: Any) -> None:
        from stream_nb.files.source import FileOptions

        names = tuple(name.strip() for name in columns.split(",")) if columns and columns.strip(", ") else None
        command(options=FileOptions(encoding, names), **rest)

    return with_options


def column_choices(command: Command) -> Command:
    """Adds what inferring a config may need to be told, as the arguments `label`, `keep` and `leave_out`."""
    for option in (
        click.option("--leave-out", multiple=True, metavar="PATH", help="Do not use this as a feature."),
        click.option(
            "--keep", multiple=True, metavar="PATH", help="Use this as a feature, though it would be left out."
        ),
        click.option("--label", metavar="PATH", help="Where the label is, if that is not obvious."),
    ):
        command = option(command)
    return command


def stream_options(command: Command) -> Command:
    """Adds how labels are scored and then learned, as the arguments `step` and `delay`."""
    for option in (
        click.option(
            "--delay", type=click.IntRange(0), default=0, metavar="N", help="Hold each label back for N more events."
        ),
        click.option(
            "--step",
            type=click.IntRange(1),
            metavar="N",
            help="Score N events before learning them. By default 1, growing to 100, or to 10 with a time or a delay.",
        ),
    ):
        command = option(command)
    return command


def start_options(command: Command) -> Command:
    """Adds how a worker starts, as the arguments `seed`, `at` and `accept_gap`."""
    for option in (
        click.option("--accept-gap", is_flag=True, help="Go on without labels that the model has missed."),
        click.option(
            "--start",
            "at",
            type=click.Choice(["beginning", "end"]),
            help="Where a model with no offsets starts in the labels topic: at the end if the topic repeats "
            "what it was trained on. Saved, so it is needed once.",
        ),
        click.option("--from", "seed", metavar="SNAPSHOT", help="The model to start with, if the location has none."),
    ):
        command = option(command)
    return command


def parse_top(context: object, option: object, text: str | None) -> int | str | None:
    if text in (None, "all"):
        return text
    if not str(text).isdecimal() or int(str(text)) < 1:
        raise click.BadParameter("give a number above 0, or all")
    return int(str(text))


def parse_partitions(context: object, option: object, text: str | None) -> tuple[int, ...] | None:
    if text is not None and not re.fullmatch(r"[0-9]+(,[0-9]+)*", text):
        raise click.BadParameter("give numbers with commas between, as in 0,1,2")
    return None if text is None else tuple(sorted(set(map(int, text.split(",")))))


def parse_offsets(context: object, option: click.Parameter, text: str | None) -> Any:
    if text is None or (text == "earliest" and option.name == "from_offset"):
        return text
    if text.isdecimal():
        return int(text)
    if not re.fullmatch(r"[0-9]+:[0-9]+(,[0-9]+:[0-9]+)*", text):
        raise click.BadParameter("give one offset, or PARTITION:OFFSET pairs, as in 0:500,1:480")
    return {int(partition): int(offset) for partition, offset in re.findall(r"([0-9]+):([0-9]+)", text)}


def parse_time(context: object, option: object, text: str | None) -> int | None:
    """Milliseconds since 1970. A time with no zone is in UTC, so that every machine reads it alike."""
    if text is None:
        return None
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter("give an ISO 8601 time, as in 2026-03-01 or 2026-03-01T12:00:00Z") from None
    return max(0, round(1000 * moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()))
