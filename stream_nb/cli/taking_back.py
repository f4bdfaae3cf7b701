"""Commands that take labels back out of the model."""

import contextlib

import click

from stream_nb.cli import options as shared
from stream_nb.cli.logs import configure_logs
from stream_nb.cli.terminal import complain, confirm, plural, progress, say, table
from stream_nb.errors import BrokerError

_MOST_CLASSES_SHOWN = 20


def _parse_where(context: object, option: object, given: tuple[str, ...]) -> list[tuple[str, str]]:
    parts = [condition.partition("=") for condition in given]
    if not all(path and equals for path, equals, _ in parts):
        raise click.BadParameter("give PATH=VALUE, as in user=u-17")
    return [(path, value) for path, _, value in parts]


@click.command(epilog=shared.example("undo worker.toml --where user=u-17 --since 2026-03-01"))
@shared.config
@click.option(
    "--where", multiple=True, metavar="PATH=VALUE", callback=_parse_where, help="Only labels with this value."
)
@click.option(
    "--since",
    metavar="TIME",
    callback=shared.parse_time,
    help="Only those sent from this ISO time on (UTC if no zone).",
)
@click.option("--until", metavar="TIME", callback=shared.parse_time, help="Only those sent before this time.")
@shared.yes
def undo(config_path: str, where: list[tuple[str, str]], since: int | None, until: int | None, yes: bool) -> None:
    """Retract the labels that match every condition.

    It says what it would do, and asks first. If interrupted, run it again: nothing is retracted twice.
    """
    from stream_nb.config import Config
    from stream_nb.jobs.undo import Selection, Undoing

    if not where and since is None and until is None:
        raise click.UsageError("give --where, --since or --until")
    configure_logs()
    settings = Config(config_path).worker()
    with contextlib.closing(Undoing(settings, Selection(where, since, until))) as job:
        with progress(f"Searching {settings.topics.labels}") as advance:
            plan = job.plan(advance)
        if plan.incomplete:
            complain(f"warning: the first labels have left {settings.topics.labels}, and those cannot be undone")
        if plan.is_empty:
            say("No label that still stands matches, so there is nothing to undo.")
            return
        if plan.classes:
            say(f"This retracts {plural(plan.classes.total(), 'label')}.")
            table(
                ["classes", "labels"], [[name, f"{n:,}"] for name, n in plan.classes.most_common(_MOST_CLASSES_SHOWN)]
            )
        if plan.restored:
            say(f"This reverses {plural(plan.restored, 'retraction')}, so that those labels count again.")
        if plan.verdicts:
            say(f"This takes back {plural(plan.verdicts, 'verdict')} from feedback, and restores any before.")
        confirm(yes)
        try:
            job.carry_out(plan)
        except BrokerError as error:
            raise BrokerError(f"{error}. Run the same command again to do the rest") from None
    say("Done. Each worker follows as it reads on.")


@click.command(epilog=shared.example("erase worker.toml --tenant acme"))
@shared.config
@click.option("--tenant", required=True, metavar="NAME", help="As it is in the events.")
@shared.yes
def erase(config_path: str, tenant: str, yes: bool) -> None:
    """Remove a tenant from every replica, for good.

    It says what it would do, and asks first. Afterwards it lists what remains, and how to be rid of that.
    """
    from stream_nb.config import Config
    from stream_nb.jobs.erase import erase_tenant, labels_held, what_remains

    configure_logs()
    settings = Config(config_path).worker()
    held = labels_held(settings, tenant)
    known = (
        "There is no snapshot here to count its labels in"
        if held is None
        else f"The newest snapshot has {plural(held, 'label')} of it"
    )
    say(f"This erases the tenant {tenant!r} from every replica, new snapshots, later replays and the feedback store.")
    say(f"{known}. Any that come later are ignored, so the name cannot be used again.")
    confirm(yes)
    erase_tenant(settings, tenant)
    say("Done. Each worker erases it as it reads on, unless its learning is paused. These remain:")
    for remains in what_remains(settings):
        say(f"- {remains}")
