"""Write for people. Users' text is shown, never obeyed: no escape code or line break gets through."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence

import click


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str = "") -> None:
    click.echo(printable(line))


def complain(line: str) -> None:
    """To standard error, which also takes notes that are not a command's result."""
    click.echo(printable(line), err=True)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """The first column is aligned left and the others right."""
    from rich.cells import cell_len

    lines = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        text = "  ".join([line[0] + pads[0], *map(str.__add__, pads[1:], line[1:])]).rstrip()
        click.secho(text, bold=number == 0)


@contextlib.contextmanager
def progress(title: str, *, wanted: bool = True) -> Iterator[Callable[[float | None], None]]:
    """Yield a function that takes the fraction done. The bar shows only on a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(printable(title)), total=None)
        yield lambda done: None if done is None else bar.update(task, completed=done, total=1)
