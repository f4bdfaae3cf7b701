"""Write for people. Users' text is shown, never obeyed: no escape code or line break gets through."""

import contextlib
import json
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import click
import msgspec

from stream_nb.errors import StreamNBError

_UNWRAPPED = 10_000  # Wider than any table, so that no label is cut or folded.


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str = "") -> None:
    click.echo(printable(line))


def complain(line: str) -> None:
    """To standard error, which also takes notes that are not a command's result."""
    click.echo(printable(line), err=True)


def confirm(yes: bool) -> None:
    """Raises `StreamNBError` unless the user agrees, or already has."""
    if not yes and not sys.stdin.isatty():
        raise StreamNBError("nothing was done, since there is no terminal to ask on: pass --yes")
    if not yes and not click.confirm("Go ahead?", err=True):
        raise StreamNBError("nothing was done")


def json_line(value: Any) -> str:
    """With an escape for every character that a terminal might obey, or that might end the line."""
    text = msgspec.json.encode(value, enc_hook=str).decode()
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text).replace("\x7f", "\\u007f")
    )


def say_json(value: Any) -> None:
    click.echo(msgspec.json.format(json_line(value)))


def plural(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}es" if noun.endswith("s") else f"{count:,} {noun}s"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> None:
    """The columns at the positions in `left` are aligned left, and the others right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for number, title in enumerate(header):
        grid.add_column(Text(printable(title)), justify="left" if number in left else "right")
    for row in rows:
        grid.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=_UNWRAPPED)
    with console.capture() as captured:
        console.print(grid)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextlib.contextmanager
def progress(title: str, *, wanted: bool = True) -> Iterator[Callable[[float | None], None]]:
    """Yield a function that takes the fraction done. The bar shows only on a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(printable(title)), total=None)
        yield lambda done: None if done is None else bar.update(task, completed=done, total=1)


@contextlib.contextmanager
def waiting(title: str) -> Iterator[None]:
    """For work that cannot say how far it has got."""
    with progress(title):
        yield
