"""Commands that talk to a broker."""

import os
import shlex
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from stream_nb.cli import options as shared
from stream_nb.cli.logs import configure_logs, show_compiling
from stream_nb.cli.models import report_written
from stream_nb.cli.terminal import complain, plural, printable, progress, say

if TYPE_CHECKING:
    from stream_nb.files.source import FileOptions
    from stream_nb.worker.settings import WorkerSettings

_MOST_FAULTS_LISTED = 100
_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


def _on_stop_signal(action: Callable[[str], object], *, hang_up: bool = True) -> None:
    """The action is given the signal's name. SIGHUP is left alone under nohup, and Windows has none."""
    numbers = [signal.SIGTERM, signal.SIGINT]
    if hang_up and hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, lambda number, _: action(signal.Signals(number).name))


@click.command(epilog=shared.example("demo --data tickets.csv"))
@click.option("--data", metavar="FILE", help="Labelled events of your own, instead of synthetic tickets.")
@click.option("--serve", is_flag=True, help="At the end, keep the worker running, and show how to ask it with curl.")
@shared.column_choices
@shared.file_options
def demo(data: str | None, serve: bool, options: FileOptions, **choices: Any) -> None:
    """Show the whole job on a private local broker.

    A real worker learns, answers, is killed, resumes and takes a correction. It needs the demo extra.
    """
    from stream_nb.cli.event_files import sample_events
    from stream_nb.demo.show import MOST_EVENTS, show
    from stream_nb.demo.tickets import synthetic_tickets
    from stream_nb.files.inference.config import Choices

    configure_logs()
    _on_stop_signal(lambda _: sys.exit(1))
    events = sample_events(data, options._replace(label=choices["label"]), MOST_EVENTS) if data else synthetic_tickets()
    show(events, data, Choices(**choices), say, serve=serve)
    program = (
        "stream-nb"
        if shutil.which("stream-nb")
        else shlex.quote(os.path.relpath(Path(sys.executable).parent / "stream-nb"))
    )
    say()
    say("To try your own text, or your own labelled file:")
    say(f"   {program} demo --serve                    # leaves the worker running, and prints a curl command")
    say(f"   {program} demo --serve --data FILE.csv")


@click.command(epilog=shared.example("check worker.toml"))
@shared.config
@shared.start_options
def check(config_path: str, seed: str | None, at: Literal["beginning", "end"] | None, accept_gap: bool) -> None:
    """Check that a worker could start and run.

    It looks at the broker, topics, rights, snapshots and recent events, and changes nothing.
    """
    from stream_nb.config import Config
    from stream_nb.jobs.check import Check
    from stream_nb.worker.resuming import Start

    configure_logs()
    failed = False
    for level, subject, message in Check(Config(config_path).worker(), Start(seed, at, accept_gap)).findings():
        click.echo(f"{click.style(f'{level:4}', fg=_COLOURS[level])}  {subject:9}  {printable(message)}")
        failed |= level == "fail"
    sys.exit(1 if failed else 0)


@click.command(epilog=shared.example("run worker.toml --create-topics"))
@shared.config
@shared.start_options
@shared.create_topics
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--verbose", is_flag=True, help="Include the Kafka client's own log.")
def run(config_path: str, create_topics: bool, log_format: str, verbose: bool, **start: Any) -> None:
    """Run the worker: learn labels and answer queries.

    It runs until SIGTERM or Ctrl-C, and then takes a snapshot. SIGHUP reloads [review] and [output].
    """
    import logging

    stop, log = threading.Event(), logging.getLogger("stream_nb")

    def give_up_starting(signal_name: str) -> None:  # Nothing has been read yet, so nothing needs saving.
        log.info("stopping on %s", signal_name)
        os._exit(0)

    def stop_working(signal_name: str) -> None:
        stop.set()
        log.info("stopping on %s", signal_name)

    def reload_if_asked() -> None:
        if hang_ups:
            hang_ups.clear()
            process.reload(lambda: Config(config_path).worker())

    hang_ups: list[int] = []
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda number, _: hang_ups.append(number))
    _on_stop_signal(give_up_starting, hang_up=False)
    configure_logs(log_format, verbose=verbose)
    show_compiling("in the log")

    from stream_nb.config import Config
    from stream_nb.errors import StreamNBError
    from stream_nb.worker.process import Process
    from stream_nb.worker.resuming import Start

    status = 0
    try:
        config = Config(config_path)
        process = Process(config.worker(), Start(**start), create=create_topics, reread=config.kafka)
        _on_stop_signal(stop_working, hang_up=False)
        process.run(stop, reload_if_asked)
    except StreamNBError as error:
        log.error("%s", error)
        status = 1
    except MemoryError:
        log.error("out of memory: give the worker more, or lower model.limits.model_bytes so that learning pauses")
        status = 1
    except Exception:
        log.exception("the worker failed")
        status = 1
    logging.shutdown()
    os._exit(status)  # A thread may still be waiting for a broker that has gone.


@click.command(epilog=shared.example("send worker.toml labels history.csv --create-topics"))
@shared.config
@click.argument("role", type=click.Choice(["labels", "queries", "feedback"]))
@click.argument("path", metavar="FILE")
@shared.create_topics
@click.option("--again", is_flag=True, help="Send labels that were sent before, so that they count once more.")
@shared.skip_bad_rows
@shared.file_options
def send(
    config_path: str, role: str, path: str, create_topics: bool, again: bool, skip_bad_rows: bool, options: FileOptions
) -> None:
    """Publish a file's events to a topic, keyed by id.

    A file is checked whole before any of it is sent. Its labels are sent once: if interrupted, run it again.
    """
    from stream_nb.cli.sending import send_file
    from stream_nb.config import Config

    configure_logs()
    settings = Config(config_path).worker()
    sent = send_file(settings, role, path, options, skip_bad_rows=skip_bad_rows, create=create_topics, again=again)
    topic = getattr(settings.topics, role)
    if not sent.before:
        say(f"Sent {plural(sent.now, 'event')} to {topic}.")
    elif sent.now:
        say(f"Sent {plural(sent.now, 'event')} to {topic}, which already had the other {sent.before:,}.")
    else:
        say(
            f"Sent nothing: {topic} already has this file's {plural(sent.before, 'event')}. To repeat it, pass --again."
        )


@click.command(epilog=shared.example("replay worker.toml --since 2026-03-01 --out recent.snb"))
@shared.config
@shared.out
@click.option("--partitions", metavar="P,...", callback=shared.parse_partitions, help="Only these partitions.")
@click.option("--from-offset", metavar="N|P:N,...|earliest", callback=shared.parse_offsets, help="The first offset.")
@click.option("--to-offset", metavar="N|P:N,...", callback=shared.parse_offsets, help="The offset to stop before.")
@click.option("--since", metavar="TIME", callback=shared.parse_time, help="Start at this ISO time (UTC if no zone).")
@click.option("--until", metavar="TIME", callback=shared.parse_time, help="Stop before this time.")
@click.option("--model", metavar="NAME", help="Rebuild the model that a prediction names.")
def replay(config_path: str, out: str, model: str | None, **chosen: Any) -> None:
    """Retrain from the labels topic.

    It reads to where the topic ends now. If interrupted, run it again to carry on.
    """
    from stream_nb.config import Config
    from stream_nb.jobs.replay import Replay
    from stream_nb.jobs.replay_range import Request

    for offset, time in (("from_offset", "since"), ("to_offset", "until")):
        if chosen[offset] not in (None, "earliest") and chosen[time] is not None:
            raise click.UsageError(f"give --{offset.replace('_', '-')} or --{time}, not both")
    configure_logs()
    if model is not None:
        if any(value is not None for value in chosen.values()):
            raise click.UsageError("--model says which records to read, so give no other range")
        _rebuild(Config(config_path).worker(), model, out)
        return
    settings, stop, faults = Config(config_path).worker(), threading.Event(), 0
    job = Replay(settings, Request(**chosen), out)
    _on_stop_signal(lambda _: stop.set())
    total = job.remaining
    complain(
        f"{'Carrying on with' if job.resumed else 'Replaying'} {plural(total, 'offset')} of {settings.topics.labels}."
    )

    def on_fault(where: str, fault: Exception) -> None:
        nonlocal faults
        faults += 1
        if faults <= _MOST_FAULTS_LISTED:
            complain(f"{where}: {fault}")

    with progress(settings.topics.labels) as advance:
        snapshot = job.run(stop, lambda: advance(1 - job.remaining / total), on_fault)
    if snapshot.coverage and (rejected := snapshot.coverage.rejected):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in sorted(rejected.items()))
        complain(f"Left out {plural(sum(rejected.values()), 'bad label')}: {reasons}.")
    if job.set_aside:
        complain(f"Set aside {plural(job.set_aside, 'retraction')} of labels from before the start.")
    report_written(snapshot, job.out)


def _rebuild(settings: WorkerSettings, name: str, out: str) -> None:
    from stream_nb.jobs.rebuild import rebuild
    from stream_nb.snapshots.format import encode
    from stream_nb.snapshots.location import snapshot_target
    from stream_nb.snapshots.storage import Storage

    target = snapshot_target(out, settings.snapshots.options)
    with progress(settings.topics.labels) as advance:
        snapshot = rebuild(settings, name, advance)
    Storage(settings.snapshots.options).write(target, encode(snapshot))
    report_written(snapshot, target)
