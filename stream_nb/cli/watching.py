"""Commands that show what the workers are doing."""

import contextlib
import datetime
import sys
from typing import TYPE_CHECKING, Any

import click

from stream_nb.cli import options as shared
from stream_nb.cli.logs import configure_logs
from stream_nb.cli.terminal import complain, json_line, printable, say, say_json, table

if TYPE_CHECKING:
    from stream_nb.jobs.status import Replica
    from stream_nb.jobs.tail import Shown

_ROLES = ("labels", "queries", "predictions", "reviews", "feedback", "dead-letters")
_BEFORE_FOLLOWING, _LONGEST_ON_A_TERMINAL = 10, 1000
_AGREEMENTS = {
    "agree": "The replicas agree.",
    "reading": "The replicas have the same settings and start, and agree once they have read the same labels.",
    "settings differ": "The replicas disagree: their settings, or the snapshots that they began from, differ.",
    "statistics differ": "The replicas disagree: they have counted the same offsets differently. Do their limits, "
    "registry or version differ?",
}


@click.command(epilog=shared.example("status worker.toml"))
@shared.config
@shared.as_json
def status(config_path: str, as_json: bool) -> None:
    """Show lag, and each replica's model.

    It exits with status 1 if no replica is ready, if learning is paused, or if the replicas disagree.
    """
    from stream_nb.config import Config
    from stream_nb.jobs.status import status_of
    from stream_nb.snapshots.storage import shown

    configure_logs()
    settings = Config(config_path).worker()
    found = status_of(settings)
    if as_json:
        say_json(found)
        sys.exit(not found.is_well)
    if found.replicas:
        rows = [
            [each.status.replica, _state(each), f"{each.status.labels_learned:,}", f"{each.lag:,}", each.status.model]
            for each in found.replicas
        ]
        table(["Replica", "State", "Labels", "Lag", "Model"], rows, left=(0, 1, 4))
        say()
    if found.lags:
        table(["Topic", "Lag"], [[name, f"{lag:,}"] for name, lag in found.lags.items()])
        say()
    heard = [each.status for each in found.replicas if not each.silent]
    for replica in heard:
        if replica.paused:
            say(f"{replica.replica} has paused learning: {replica.paused}.")
    if found.agreement is None:
        say(f"No replica is reporting to {shown(settings.snapshots.location)}.")
    elif len(heard) > 1:
        say(_AGREEMENTS[found.agreement])
    if others := set(found.answered_by) - {replica.model.partition("@")[0] for replica in heard}:
        say(f"In the last minute, answers also came from settings that are not listed: {', '.join(sorted(others))}.")
    sys.exit(not found.is_well)


def _state(replica: Replica) -> str:
    note = replica.status
    if replica.silent:
        return f"silent for {replica.seconds_ago:,} s"
    if note.paused:
        return "learning paused"
    if note.catching_up:
        return f"catching up: {note.catching_up}"
    return "ready" if note.ready else "not ready"


@click.command(epilog=shared.example("tail worker.toml dead-letters --last 20"))
@shared.config
@click.argument("role", metavar="TOPIC", type=click.Choice(_ROLES))
@click.option("--last", type=click.IntRange(0, 1_000_000), metavar="N", help="Show the last N records, and stop.")
@click.option("--records", is_flag=True, help="Print JSON with each record's place, key and headers.")
def tail(config_path: str, role: str, last: int | None, records: bool) -> None:
    """Show a topic's last records, decoded, and follow it.

    TOPIC is labels, queries, predictions, reviews, feedback or dead-letters. When piped, it prints JSON Lines.
    """
    from stream_nb.config import Config
    from stream_nb.jobs.tail import Tail

    configure_logs()
    job, for_people = Tail(Config(config_path).worker(), role.replace("-", "_")), sys.stdout.isatty() and not records

    def show(batch: list[Shown]) -> None:
        if batch:
            lines = [_for_people(each, role) if for_people else _for_programs(each, records) for each in batch]
            click.echo("\n".join(lines))

    show(recent := job.last(_BEFORE_FOLLOWING if last is None else last))
    if last is not None:
        if last and not recent:
            complain(f"{job.name} has no records.")
        return
    if sys.stderr.isatty():
        complain(f"Following {job.name}, until Ctrl-C.")
    with contextlib.suppress(KeyboardInterrupt):
        for batch in job.follow():
            show(batch)


def _for_programs(shown: Shown, whole: bool) -> str:
    if shown.reason is None:
        return json_line({name: getattr(shown, name) for name in shown._fields[:-2]} if whole else shown.value)
    return json_line(shown._asdict())


def _for_people(shown: Shown, role: str) -> str:
    seconds = min(max(shown.timestamp / 1000, 0), 2**35)
    when = click.style(f"{datetime.datetime.fromtimestamp(seconds).astimezone():%Y-%m-%d %H:%M:%S}", dim=True)
    place, value = f"{shown.partition}:{shown.offset}", shown.value
    if shown.reason is not None:
        reason = click.style(printable(shown.reason), fg="red")
        heading = f"{when}  {printable(shown.topic)} {place}  {reason}: {printable(shown.error or '')}"
        return heading if value is None else f"{heading}\n    {_cut(json_line(value))}"
    is_prediction = role in ("predictions", "reviews") and isinstance(value.get("probability"), float)
    said = _prediction(value) if is_prediction else _cut(json_line(value))
    return f"{when}  {click.style(f'{place:8}', dim=True)}  {said}"


def _prediction(prediction: dict[str, Any]) -> str:
    name, label, reason, model = (
        _cut(printable(str(prediction.get(key)))) for key in ("id", "label", "reason", "model")
    )
    decision = click.style(f"review: {reason}", fg="yellow") if prediction.get("reason") else "accept"
    parts = [
        name,
        click.style(label, bold=True),
        f"{prediction['probability']:.3f}",
        decision,
        click.style(model, dim=True),
    ]
    more = {key: prediction[key] for key in ("query", "explanation") if prediction.get(key)}
    return "  ".join(parts) + (f"\n    {_cut(json_line(more))}" if more else "")


def _cut(text: str) -> str:
    more = len(text) - _LONGEST_ON_A_TERMINAL
    return f"{text[:_LONGEST_ON_A_TERMINAL]} ... and {more:,} more characters" if more > 0 else text
