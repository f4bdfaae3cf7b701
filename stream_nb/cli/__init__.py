"""The `stream-nb` command. Commands import what they need when they run, so `--help` is instant."""

import gc
import os
import sys

import click

from stream_nb.cli import comparing, counts, evaluating, inferring, kafka, models, redriving, taking_back, watching
from stream_nb.cli.logs import show_compiling
from stream_nb.cli.terminal import complain
from stream_nb.errors import StreamNBError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="stream_nb", prog_name="stream-nb")
def commands() -> None:
    """Naive Bayes that learns from Kafka and answers on Kafka."""


for _command in (
    kafka.demo,
    kafka.check,
    kafka.run,
    kafka.send,
    watching.status,
    watching.tail,
    redriving.redrive,
    kafka.replay,
    taking_back.undo,
    taking_back.erase,
    inferring.init,
    models.train,
    models.predict,
    models.merge,
    models.inspect,
    evaluating.evaluate,
    comparing.compare,
    counts.counts,
    models.compile_kernels,
):
    commands.add_command(_command)


def main() -> None:
    # Nothing here gains from BLAS threads, and idle ones spin on cores that the worker needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Events are many small objects with no cycles, and each collection would walk all of a batch's.
    gc.set_threshold(100_000)
    show_compiling("on a terminal")
    try:
        commands(prog_name="stream-nb")
    except StreamNBError as error:
        complain(f"error: {error}")
        sys.exit(1)
    except OSError as error:
        complain(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(1)
