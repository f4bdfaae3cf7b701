"""The `evaluate` command."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_nb.cli import options as shared
from stream_nb.cli.logs import configure_logs
from stream_nb.cli.terminal import complain, plural, say, say_json, table, waiting

if TYPE_CHECKING:
    from stream_nb.evaluation.sources import LabelSource
    from stream_nb.evaluation.tally import Tally
    from stream_nb.events.settings import Serving
    from stream_nb.files.source import FileOptions

_MOST_TENANTS_SHOWN, _SUSPECTS_IN_A_REPORT, _LONGEST_TEXT_SHOWN = 20, 100, 80


@click.command(epilog=shared.example("evaluate worker.toml history.csv --report report.html"))
@click.argument("subject", metavar="CONFIG|SNAPSHOT")
@click.argument("path", metavar="[FILE]", required=False)
@click.option("--test", metavar="FILE", help="Learn all of the first file, or of the topic, then score this one.")
@shared.stream_options
@click.option("--report", type=click.Path(dir_okay=False), metavar="PAGE", help="Write an HTML page.")
@click.option(
    "--suspects", type=click.IntRange(0, 100_000), metavar="N", help="List the N labels most likely to be wrong."
)
@click.option("--positive", metavar="CLASS", help="Of two classes, the one whose false positives count.")
@shared.as_json
@shared.skip_bad_rows
@shared.file_options
def evaluate(
    subject: str,
    path: str | None,
    test: str | None,
    step: int | None,
    delay: int,
    report: str | None,
    suspects: int | None,
    positive: str | None,
    as_json: bool,
    skip_bad_rows: bool,
    options: FileOptions,
) -> None:
    """Measure the quality of a config, or of a snapshot.

    With a config, each event of the file is scored and then learned, unless --test names another file to score. With
    no file, the events are those of the labels topic. A snapshot scores the file, and learns nothing.
    """
    from stream_nb.cli.label_sources import FileLabels, TopicLabels
    from stream_nb.config import Config
    from stream_nb.evaluation import suspects as doubting
    from stream_nb.evaluation.figures import figures
    from stream_nb.evaluation.tally import Tally
    from stream_nb.model.model import Model
    from stream_nb.serving.decisions import require_threshold_classes
    from stream_nb.snapshots.location import holds_a_snapshot, read_snapshot

    configure_logs()
    most_suspects = (_SUSPECTS_IN_A_REPORT if report else 0) if suspects is None else suspects
    with contextlib.ExitStack() as stack:

        def file_at(name: str) -> FileLabels:
            source = FileLabels(name, options, skip_bad_rows=skip_bad_rows)
            if most_suspects:
                source.keep_a_copy(stack)
            return source

        learned: LabelSource | None = None
        is_snapshot = holds_a_snapshot(subject)
        if is_snapshot and (path is None) == (test is None):
            raise click.UsageError("give a snapshot one file to score, of events that it has not learned")
        if (is_snapshot or test) and (delay or step):
            raise click.UsageError("--delay and --step are for scoring labels while learning them, with no --test")
        if is_snapshot:
            snapshot = read_snapshot(subject).open()
            model, serving, test = snapshot.model, snapshot.serving, path or test
        else:
            config = Config(subject)
            model, serving = Model(config.model), config.serving
            learned = file_at(path) if path else TopicLabels(config.worker_for_labels())
        scored = file_at(test) if test else learned
        assert scored is not None
        tally = Tally(model, serving.review, step, delay, time_counts=bool(serving.events.time))
        _score(tally, serving, learned, scored)
        require_threshold_classes(serving.review, model.settings.classes or model.all_class_names())
        summary = figures(tally, positive)
        if most_suspects:
            summary["suspects"] = doubting.suspects(tally, serving, most_suspects, learned=learned, scored=scored)
    method = _method(summary, tally, delay)
    if tally.has_cold_start and tally.looks_sorted():
        complain("warning: the events seem to be sorted by label, which a stream never is: shuffle them, or use --test")
    if report:
        from stream_nb.evaluation.report import render

        Path(report).write_text(render(tally, serving, summary, Path(scored.name).name, method), "utf-8", "replace")
        complain(f"Wrote {report}.")
    if as_json:
        say_json(summary)
    else:
        _show(summary, method)
        _show_suspects(summary["suspects"] if suspects else [])


def _score(tally: Tally, serving: Serving, learned: LabelSource | None, scored: LabelSource) -> None:
    model = tally.model
    if scored is learned:
        for labels in scored.read(model, serving, first_time=True):
            tally.test_then_train(labels)
        tally.learn_held(0)
    else:
        if learned:
            for labels in learned.read(model, serving, first_time=True):
                tally.learn(labels)
            learned.finish()
            with waiting("Calibrating"):
                model.calibrate()
        scorer = model.build_scorer()
        for labels in scored.read(model, serving, first_time=True, learning=False):
            tally.test(scorer, labels.parsed.batch, labels.parsed.targets, labels.positions)
    scored.finish()


def _method(summary: dict[str, Any], tally: Tally, delay: int) -> str:
    how = f"scored by a model of {plural(tally.model.all_labels, 'label')}"
    if tally.has_cold_start:
        how = "each scored before it was learned"
    how += f", and its label held back for {plural(delay, 'more event')}" if delay else ""
    method = f"{plural(summary['events'], 'event')} of {plural(summary['classes'], 'class')}, {how}."
    if unknown := summary["events_of_unknown_classes"]:
        method += (
            f" For {unknown:,} of them the class had not been learned yet."
            " These count as wrong answers, and are left out of the log loss."
        )
    if tally.has_cold_start:
        method += f" The settled figures are of the last {summary['settled']['events']:,}, after the cold start."
    return method


def _show(summary: dict[str, Any], method: str) -> None:
    from stream_nb.evaluation.figures import headline, number, share

    say(method)
    if summary["positive"] is not None:
        say(f"The positive class is {summary['positive']}.")
    say()
    if "settled" in summary:
        table(["", "settled", "all events", "all, uncalibrated"], headline(summary))
    else:
        table(["", "published", "uncalibrated"], [[title, *values] for title, _, *values in headline(summary)])
    say()
    shown, settled = summary.get("settled", summary), ", settled" if "settled" in summary else ""
    rows = [[f"{row['threshold']:g}", share(row["coverage"], 1), share(row["error"])] for row in shown["thresholds"]]
    table([f"Threshold{settled}", "coverage", "error"], rows)
    if tenants := summary.get("tenants"):
        rows = [
            [row["tenant"] or "(none)", f"{row['events']:,}", share(row["accuracy"]), number(row["log_loss"])]
            for row in tenants[:_MOST_TENANTS_SHOWN]
        ]
        say()
        table(["Tenant", "events", "accuracy", "log loss"], rows)
        if len(tenants) > len(rows):
            say(f"and {len(tenants) - len(rows):,} more, which --json lists")


def _show_suspects(suspects: list[dict[str, Any]]) -> None:
    if suspects:
        rows = [
            [row["id"] or row["place"], row["label"], row["answer"], row["text"][:_LONGEST_TEXT_SHOWN]]
            for row in suspects
        ]
        say()
        table(["May be wrong", "label", "likelier", "text"], rows, left=range(4))
