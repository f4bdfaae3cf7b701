"""The `compare` command."""

import contextlib
from typing import TYPE_CHECKING, Any

import click

from stream_nb.cli import options as shared
from stream_nb.cli.logs import configure_logs
from stream_nb.cli.terminal import complain, plural, say, say_json, table

if TYPE_CHECKING:
    from stream_nb.evaluation.sources import LabelSource
    from stream_nb.files.source import FileOptions

_MOST_CLASSES_SHOWN, _LONGEST_TEXT_SHOWN = 15, 160
_LOWER_IS_BETTER = ("log_loss", "error_among_accepted")


@click.command(epilog=shared.example("compare worker.toml candidate.toml history.csv"))
@click.argument("paths", metavar="CONFIG CONFIG", nargs=2)
@click.argument("path", metavar="[FILE]", required=False)
@shared.stream_options
@click.option("--examples", type=click.IntRange(0, 10_000), default=6, metavar="N", help="Disagreements to show.")
@shared.as_json
@shared.skip_bad_rows
@shared.file_options
def compare(
    paths: tuple[str, str],
    path: str | None,
    step: int | None,
    delay: int,
    examples: int,
    as_json: bool,
    skip_bad_rows: bool,
    options: FileOptions,
) -> None:
    """Try two configs on the same labels.

    Both score each label and then learn it. With no file, the labels are those of the first config's topic.
    """
    import numpy as np

    from stream_nb.cli.label_sources import FileLabels, TopicLabels
    from stream_nb.config import Config
    from stream_nb.evaluation.comparison import Comparison
    from stream_nb.evaluation.tally import Tally
    from stream_nb.model.model import Model
    from stream_nb.serving.decisions import require_threshold_classes
    from stream_nb.snapshots.naming import settings_name

    configure_logs()
    configs, tallies = list(map(Config, paths)), list[Tally]()
    time_counts = any(config.serving.events.time for config in configs)
    with contextlib.ExitStack() as stack:
        source: LabelSource
        if path:
            source = FileLabels(path, options, skip_bad_rows=skip_bad_rows)
            source.keep_a_copy(stack)
        else:
            source = TopicLabels(configs[0].worker_for_labels())
        for config in configs:
            tally = Tally(Model(config.model), config.serving.review, step, delay, time_counts=time_counts)
            for labels in source.read(tally.model, config.serving, first_time=True):
                tally.test_then_train(labels)
            source.finish()
            require_threshold_classes(config.serving.review, config.model.classes or tally.classes)
            tallies.append(tally)
        comparison = Comparison(*tallies)
        answers = comparison.disagreements(examples)
        events = source.described_at(np.array(list(answers), np.int64), tallies[0].model, configs[0].serving)
    names = [settings_name(tally.model.settings, c.serving) for tally, c in zip(tallies, configs, strict=True)]
    found = {"configs": paths, "settings": names} | comparison.figures()
    found["examples"] = [events[at] | {"answers": both} for at, both in answers.items() if at in events]
    if tallies[0].looks_sorted():
        complain("warning: the events seem to be sorted by label, which a stream never is: shuffle them")
    if as_json:
        say_json(found)
    else:
        _show(found)


def _show(found: dict[str, Any]) -> None:
    for letter, path, name, only in zip("AB", found["configs"], found["settings"], found["only_in"], strict=True):
        say(f"{letter} is {path} ({name})." + (f" It alone took {plural(only, 'more label')}." if only else ""))
    right = found["only_right"]
    say(
        f"Both scored {plural(found['events'], 'label')}, each before learning it, and differ on "
        f"{found['disagreements']:,}. Only A was right on {right[0]:,}, and only B on {right[1]:,}."
    )
    settled = found["settled"]
    for title, part in ((f"Settled: the last {settled['events']:,}", settled), ("With the cold start", found)):
        say()
        table([title, "A", "B", "B - A", "95% interval", ""], _rows(part["differences"]), left=(0, 5))
    say()
    _show_moved(found["moved"])
    for example in found["examples"]:
        say()
        say(f"{example['id'] or example['place']}: {example['text'][:_LONGEST_TEXT_SHOWN]}")
        both = zip("AB", example["answers"], strict=True)
        said = ", ".join(f"{letter} says {each['answer']} ({each['probability']:.2f})" for letter, each in both)
        say(f"    labelled {example['label']}; {said}")


def _rows(differences: dict[str, dict[str, Any]]) -> list[list[str]]:
    from stream_nb.evaluation.figures import MEASURES

    rows = []
    for key, title, shown in MEASURES:
        if measure := differences.get(key):
            pattern = "{:+.4f}" if key == "log_loss" else "{:+.2%}"
            difference = "n/a" if measure["difference"] is None else pattern.format(measure["difference"])
            interval = " to ".join(map(pattern.format, measure["interval"] or ())) or "n/a"
            rows.append(
                [title, *map(shown, measure["values"]), difference, interval, _verdict(key, measure["interval"])]
            )
    return rows


def _verdict(key: str, interval: list[float] | None) -> str:
    if interval is None or interval[0] <= 0 <= interval[1]:
        return "no clear difference"
    if key == "accepted":
        return "B accepts more" if interval[0] > 0 else "B accepts fewer"
    return "B is better" if (interval[0] > 0) != (key in _LOWER_IS_BETTER) else "B is worse"


def _show_moved(moved: list[dict[str, Any]]) -> None:
    if not moved:
        say("No class's recall moved by more than chance.")
        return
    rows = [
        [
            row["class"],
            f"{row['events']:,}",
            *(f"{r:.1%}" for r in row["recall"]),
            f"{row['recall'][1] - row['recall'][0]:+.1%}",
        ]
        for row in moved[:_MOST_CLASSES_SHOWN]
    ]
    table(["Recall that moved", "labels", "A", "B", "B - A"], rows)
    if len(moved) > len(rows):
        say(f"and {len(moved) - len(rows):,} more, which --json lists")
