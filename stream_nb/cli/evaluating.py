"""The `evaluate` command."""

from typing import TYPE_CHECKING, Any

import click

from stream_nb.cli import options as shared
from stream_nb.cli.terminal import complain, plural, say, table

if TYPE_CHECKING:
    from stream_nb.files.source import FileOptions

_MOST_TENANTS_SHOWN = 20


@click.command(epilog=shared.example("evaluate worker.toml history.csv --report report.html"))
@shared.config
@click.argument("path", metavar="FILE")
@click.option("--test", metavar="FILE", help="Learn all of the first file, then score this one.")
@click.option(
    "--step",
    type=click.IntRange(1),
    metavar="N",
    help="Score N events before learning them. By default 1, growing to 100, or to 10 with a time or a delay.",
)
@click.option("--delay", type=click.IntRange(0), default=0, metavar="N", help="Hold each label back for N more events.")
@click.option("--report", type=click.Path(dir_okay=False), metavar="PAGE", help="Write an HTML page with plots.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@shared.skip_bad_rows
@shared.file_options
def evaluate(
    config_path: str,
    path: str,
    test: str | None,
    step: int | None,
    delay: int,
    report: str | None,
    as_json: bool,
    skip_bad_rows: bool,
    options: "FileOptions",
) -> None:
    """Measure a config's quality on a file.

    Each event is scored and then learned, unless --test names another file to score.
    """
    import json
    from pathlib import Path

    from stream_nb.cli.event_files import EventFiles, learn_files
    from stream_nb.config import Config
    from stream_nb.evaluation.figures import figures, headline
    from stream_nb.evaluation.tally import Tally
    from stream_nb.model.model import Model
    from stream_nb.serving.decisions import require_threshold_classes

    if test and (delay or step):
        raise click.UsageError("--delay and --step are for scoring a file while learning it, so leave out --test")
    config, files = Config(config_path), EventFiles(options, skip_bad_rows=skip_bad_rows)
    model = Model(config.model)
    tally = Tally(model, config.serving.review)
    if test:
        learn_files(files, [path], model, config.serving)
        model.calibrate()
        scorer = model.build_scorer()
        for _, parsed in files.parsed(test, model.settings, config.serving, labelled=True):
            tally.test(scorer, parsed.batch, parsed.targets)
    else:
        for _, parsed in files.parsed(path, config.model, config.serving, labelled=True, learner=model):
            tally.test_then_train(parsed.batch, parsed.targets, step, delay)
        tally.learn_held(0)
    files.finish("there are no figures")

    require_threshold_classes(config.serving.review, model.settings.classes or model.all_class_names())
    summary = figures(tally)
    how = f"scored by a model of {plural(model.all_labels, 'label')}" if test else "each scored before it was learned"
    how += f", and its label held back for {plural(delay, 'more event')}" if delay else ""
    method = f"{plural(summary['events'], 'event')} of {plural(summary['classes'], 'class')}, {how}."
    if unknown := summary["events_of_unknown_classes"]:
        method += (
            f" For {unknown:,} of them the class had not been learned yet."
            " These count as wrong answers, and are left out of the log loss."
        )
    if not test and tally.looks_sorted():
        complain("warning: the file seems to be sorted by label, which a stream never is: shuffle it, or use --test")
    if report:
        from stream_nb.evaluation.report import render

        Path(report).write_text(render(tally, summary, Path(files.name).name, method), "utf-8", "replace")
        complain(f"Wrote {report}.")
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    else:
        say(method)
        say()
        table(["", "published", "uncalibrated"], headline(summary))
        say()
        rows = [
            [
                f"{row['threshold']:g}",
                f"{row['coverage']:.1%}",
                "n/a" if row["error"] is None else f"{row['error']:.2%}",
            ]
            for row in summary["thresholds"]
        ]
        table(["Threshold", "coverage", "error"], rows)
        _show_tenants(summary.get("tenants", []))


def _show_tenants(tenants: list[dict[str, Any]]) -> None:
    rows = [
        [
            "(none)" if row["tenant"] is None else row["tenant"],
            f"{row['events']:,}",
            f"{row['accuracy']:.2%}",
            "n/a" if row["log_loss"] is None else f"{row['log_loss']:.4f}",
        ]
        for row in tenants[:_MOST_TENANTS_SHOWN]
    ]
    if rows:
        say()
        table(["Tenant", "events", "accuracy", "log loss"], rows)
    if len(tenants) > len(rows):
        say(f"and {len(tenants) - len(rows):,} more, which --json lists")
