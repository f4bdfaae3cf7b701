"""Commands that make, use and describe snapshots, with no broker."""

import sys
from typing import TYPE_CHECKING, Any

import click

from stream_nb.cli import options as shared
from stream_nb.cli.terminal import complain, plural, say, say_json, table, waiting
from stream_nb.errors import StreamNBError

if TYPE_CHECKING:
    from stream_nb.files.source import FileOptions
    from stream_nb.snapshots.format import Snapshot

_MOST_SHOWN = 20


@click.command(epilog=shared.example("train worker.toml history.csv --out model.snb"))
@shared.config
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@shared.out
@shared.skip_bad_rows
@shared.file_options
def train(config_path: str, paths: tuple[str, ...], out: str, skip_bad_rows: bool, options: FileOptions) -> None:
    """Learn files of labelled events, and write a snapshot.

    A file is JSON Lines, CSV, TSV or Parquet, gzipped or not, or - for standard input.
    """
    from stream_nb.cli.event_files import EventFiles, learn_files
    from stream_nb.config import Config
    from stream_nb.errors import InvalidSetting, brief
    from stream_nb.model.model import Model
    from stream_nb.serving.decisions import require_threshold_classes
    from stream_nb.snapshots.format import Snapshot
    from stream_nb.snapshots.location import snapshot_target, write_snapshot

    config = Config(config_path)
    storage = config.storage_options() if "://" in out else {}
    target = snapshot_target(out, storage)
    model, files = Model(config.model), EventFiles(options, skip_bad_rows=skip_bad_rows)
    learn_files(files, paths, model, config.serving)
    files.finish("nothing was written")
    require_threshold_classes(config.serving.review, model.settings.classes or model.all_class_names())
    if (
        isinstance(priors := model.settings.priors, dict)
        and model.class_names()
        and priors.keys() != model.class_names()
    ):
        raise InvalidSetting(f"model.priors must name exactly the classes {brief(sorted(model.class_names()))}")
    for field in model.fields:
        if not field.size and model.labels_learned == model.all_labels:
            raise InvalidSetting(f"no event has a value for the field {field.name}: check its path in {config_path}")
    with waiting("Calibrating and saving"):
        write_snapshot(snapshot := Snapshot(model, config.serving), target, storage)
    report_written(snapshot, target)


def report_written(snapshot: Snapshot, target: str) -> None:
    from stream_nb.snapshots.storage import shown

    model = snapshot.model
    classes = len(model.all_class_names() - model.unanswered_classes())
    facts = [plural(model.all_labels, "label"), plural(classes, "class")]
    if model.tenants:
        facts.append(plural(len(model.tenants.store.tenants), "tenant"))
        for name in sorted(model.tenants.store.full):
            complain(f"The tenant {name!r} has reached model.limits.tenant_bytes, and keeps a sample of its labels.")
    if model.labels_learned or not model.tenants:
        facts.append("calibrated" if model.calibrator else "not calibrated")
    say(f"Wrote {shown(target)}: {', '.join(facts)}.")


@click.command(epilog=shared.example("predict model.snb new.csv --top 2 --explain 3"))
@click.argument("snapshot_url", metavar="SNAPSHOT")
@click.argument("path", metavar="FILE")
@click.option("--top", metavar="N|all", callback=shared.parse_top, help="How many classes to list.")
@click.option("--explain", type=click.IntRange(0, 100), metavar="N", help="Add the N strongest terms.")
@shared.skip_bad_rows
@shared.file_options
def predict(snapshot_url: str, path: str, skip_bad_rows: bool, options: FileOptions, **output: Any) -> None:
    """Print a prediction for each event of a file.

    The predictions are JSON Lines, in the form that the worker publishes.
    """
    import gc

    import msgspec

    from stream_nb.cli.event_files import EventFiles, Line
    from stream_nb.events.formats.json import Json
    from stream_nb.events.formats.output_columns import Each, Same, Structs
    from stream_nb.model.scoring.scorer import SharedScorer
    from stream_nb.serving.predictor import Predictor
    from stream_nb.snapshots.location import read_snapshot
    from stream_nb.snapshots.naming import model_name

    snapshot = read_snapshot(snapshot_url).open()
    model, replace = snapshot.model, msgspec.structs.replace
    given = {name: value for name, value in output.items() if value is not None}
    serving = replace(snapshot.serving, output=replace(snapshot.serving.output, **given))
    files = EventFiles(options, skip_bad_rows=skip_bad_rows, bar=not sys.stdout.isatty())
    predictor = Predictor(SharedScorer(model.build_scorer(), lambda: model_name(snapshot)), serving)
    as_json = Json(model.settings.limits)
    gc.freeze()
    for block, parsed in files.parsed(path, model.settings, serving, labelled=False):
        sources = Structs(Line, Same(files.name), Each(list(map(block.lines.__getitem__, parsed.rows))))
        predicted = predictor.predict(parsed, sources)
        rows = predicted.json_rows()
        sys.stdout.buffer.write(rows.lines() if rows else as_json.encode_lines(predicted.predictions()))
        sys.stdout.buffer.flush()
    files.finish("some events have no prediction")


@click.command("compile", epilog=shared.example("compile"))
def compile_kernels() -> None:
    """Compile the kernels now, so that no first run waits.

    They are cached until stream_nb is upgraded.
    """
    import time

    from stream_nb.serving.warm_up import steps_for_everything, warm_up

    began, steps = time.monotonic(), steps_for_everything()
    for number, (title, settings) in enumerate(steps, 1):
        complain(f"[{number}/{len(steps)}] {title}")
        with waiting("Compiling"):
            warm_up(settings, dated=number == len(steps))
    complain(f"The kernels are ready, after {time.monotonic() - began:.0f} s.")


@click.command(epilog=shared.example("merge march.snb april.snb --out spring.snb"))
@click.argument("urls", metavar="SNAPSHOT...", nargs=-1, required=True)
@shared.out
def merge(urls: tuple[str, ...], out: str) -> None:
    """Add snapshots up into one.

    They must count events alike, and replays must not overlap.
    """
    from stream_nb.snapshots import compatibility
    from stream_nb.snapshots.location import read_snapshot, snapshot_target, write_snapshot
    from stream_nb.snapshots.storage import shown

    target = snapshot_target(out)
    with waiting("Merging"):
        merged = compatibility.merge(((shown(url), read_snapshot(url)) for url in urls), complain)
        write_snapshot(merged, target)
    report_written(merged, target)
    if merged.coverage and (gaps := merged.coverage.gaps()):
        complain(f"It lacks {' and '.join(gaps)}. A worker will refuse it until that is merged in too.")


@click.command(epilog=shared.example("inspect state/ --json"))
@click.argument("snapshot_url", metavar="SNAPSHOT")
@shared.as_json
@click.option(
    "--top",
    is_flag=False,
    flag_value=8,
    type=click.IntRange(1, 1000),
    metavar="[N]",
    help="Show each class's N most telling words, or 8.",
)
@click.option("--tenant", metavar="NAME", help="Show only this tenant's labels.")
def inspect(snapshot_url: str, as_json: bool, top: int | None, tenant: str | None) -> None:
    """Show a snapshot's digest, classes and offsets.

    For a location, it shows the newest snapshot.
    """
    from stream_nb.snapshots.location import read_snapshot
    from stream_nb.snapshots.summary import summarise

    if top and tenant is not None:
        raise click.UsageError("--top shows the shared model's words, so leave out --tenant")
    facts = summarise(stored := read_snapshot(snapshot_url))
    if top:
        from stream_nb.evaluation.telling import telling_words

        words = telling_words(stored.open().model, top)
        facts["telling"] = {name: words.get(name, []) for name in facts["classes"]}
    if tenant is not None and (facts := facts["tenants"].get(tenant)) is None:
        raise StreamNBError(f"the snapshot has no labels of the tenant {tenant!r}")
    if as_json:
        say_json(facts)
    elif tenant is None:
        _describe(facts)
    else:
        say(f"labels_learned  {facts['labels_learned']:,}{' (a sample: it is full)' if facts['full'] else ''}")
        _most_labels("classes", facts["classes"])


def _describe(facts: dict[str, Any]) -> None:
    offsets = ", ".join(f"{partition}:{offset}" for partition, offset in (facts["offsets"] or {}).items())
    say(f"model           {facts['model']}")
    say(f"digest          {facts['digest']}")
    imported = " (counts were imported)" if facts["imported"] else ""
    say(f"labels_learned  {facts['labels_learned']:,}{imported}")
    say(f"rules           {facts['settings']['rules']}")
    say(f"calibrated      {'yes' if facts['calibrated'] else 'no'}")
    say(
        f"offsets         {facts['topic']} {offsets}"
        if facts["topic"]
        else "offsets         none: not read from a topic"
    )
    for name, field in facts["settings"]["fields"].items():
        given = (
            f"{key}={value}" for key, value in field.items() if key not in ("kind", "path") and value not in (None, "")
        )
        say(f"field           {name}: {field['kind']}, {', '.join(given)}")
    for gap in facts["gaps"]:
        say(f"lacks           {gap}")
    if tenants := facts["settings"].get("tenants"):
        say(f"tenants         {len(facts['tenants']):,} at {tenants['path']}, and {facts['erased_tenants']:,} erased")
    if any(facts.get("telling", {}).values()):
        rows = [[name, f"{count:,}", ", ".join(facts["telling"][name])] for name, count in facts["classes"].items()]
        say()
        table(["classes", "labels", "telling words"], rows, left=(0, 2))
    else:
        _most_labels("classes", facts["classes"])
        if "telling" in facts:
            say("No word stands out. Only text fields without `buckets` keep their words, and categorical ones.")
    _most_labels("tenants", {name: tenant["labels_learned"] for name, tenant in facts["tenants"].items()})


def _most_labels(title: str, counts: dict[str, int]) -> None:
    if rows := sorted(counts.items(), key=lambda pair: -pair[1]):
        say()
        table([title, "labels"], [[name, f"{count:,}"] for name, count in rows[:_MOST_SHOWN]])
    if len(rows) > _MOST_SHOWN:
        say(f"and {len(rows) - _MOST_SHOWN:,} more, which --json lists")
