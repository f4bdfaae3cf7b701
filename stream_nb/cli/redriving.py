"""The `redrive` command."""

import contextlib
from collections import Counter

import click

from stream_nb.cli import options as shared
from stream_nb.cli.logs import configure_logs
from stream_nb.cli.terminal import confirm, plural, progress, say, table
from stream_nb.errors import BrokerError


@click.command(epilog=shared.example("redrive worker.toml --reason no_registry"))
@shared.config
@click.option("--reason", "reasons", multiple=True, metavar="WORD", help="Only those that were refused for this.")
@shared.yes
def redrive(config_path: str, reasons: tuple[str, ...], yes: bool) -> None:
    """Send dead letters that now parse back to their topics.

    It says what it would do, and asks first. Each record is sent once: if interrupted, run it again.
    """
    from stream_nb.config import Config
    from stream_nb.jobs.redrive import STILL_BAD, Redriving

    configure_logs()
    settings = Config(config_path).worker()
    with contextlib.closing(Redriving(settings, reasons)) as job:
        with progress(f"Reading {settings.topics.dead_letters}") as advance:
            plan = job.plan(advance)
        if plan.sent_before:
            say(f"Leaving {plural(plan.sent_before, 'record')}: sent again before.")
        for (topic, cause), count in sorted(plan.left.items()):
            example = f", such as: {plan.examples[topic]}" if cause == STILL_BAD else "."
            say(f"Leaving {plural(count, 'record')} of {topic}: {cause}{example}")
        if not plan.to_send:
            say("There is nothing to send.")
            return
        say(f"This sends {plural(len(plan.to_send), 'record')} again. The workers must have this config by now.")
        counts = Counter((identity.topic, reason) for identity, reason in plan.to_send.items())
        table(["To", "Refused as", "Records"], [[*pair, f"{n:,}"] for pair, n in sorted(counts.items())], left=(0, 1))
        confirm(yes)
        try:
            with progress("Sending") as advance:
                job.carry_out(plan, advance)
        except BrokerError as error:
            raise BrokerError(f"{error}. Run the same command again to do the rest") from None
    say(f"Sent {plural(len(plan.to_send), 'record')}.")
