"""The command that writes a first config."""

import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from stream_nb.cli import options as shared
from stream_nb.cli.logs import configure_logs
from stream_nb.cli.terminal import complain, plural, progress

if TYPE_CHECKING:
    from stream_nb.files.inference.config import Choices, Inferred
    from stream_nb.files.source import FileOptions

_LOCAL_BROKER = "127.0.0.1:9092"
_MEASURING = "Measuring which fields pay"
_TOPICS = """\
[topics]
labels = "{labels}"
queries = "{queries}"
predictions = "{name}.predictions"
dead_letters = "{name}.dead-letters"
{feedback}
[snapshots]
location = "state"  # a folder, or a URL such as s3://bucket/{name}
"""


@click.command(epilog=shared.example("init history.csv > worker.toml"))
@click.argument("sample", required=False)
@click.option("--topic", metavar="NAME", help="Read this topic's recent records instead of a file.")
@click.option("--bootstrap-servers", metavar="HOST:PORT", help="By default $KAFKA_BOOTSTRAP_SERVERS, or this machine.")
@click.option("--registry", metavar="URL", help="A schema registry. By default $SCHEMA_REGISTRY_URL, if that is set.")
@click.option("--connection", metavar="FILE", help="A config with only [kafka] and [registry], for TLS or credentials.")
@shared.column_choices
@shared.file_options
def init(
    sample: str | None,
    topic: str | None,
    label: str | None,
    keep: tuple[str, ...],
    leave_out: tuple[str, ...],
    options: FileOptions,
    **where: Any,
) -> None:
    """Print a config inferred from a file or a topic.

    From labelled events it finds the format, the label, the id and the fields, and says what it left out and why.
    Where it cannot tell, it asks.
    """
    from stream_nb.files.inference.config import Choices

    if (sample is None) == (topic is None):
        raise click.UsageError("give a file, or --topic")
    if where["connection"] and (where["bootstrap_servers"] or where["registry"]):
        raise click.UsageError("give --connection, or --bootstrap-servers and --registry")
    choices = Choices(label, keep, leave_out)
    name = _plain_name(topic or Path(str(sample)).name.partition(".")[0])
    connection = _connection_tables(name, **where)
    if topic:
        inferred, queries = _from_topic(topic, choices, connection, where["connection"] or "the connection")
    else:
        inferred, queries = _from_file(str(sample), choices, options), None
    for note in inferred.notes:
        complain(note)
    feedback = "" if queries else f'# feedback = "{name}.feedback"  # labels that carry only an id\n'
    topics = _TOPICS.format(
        name=name, labels=topic or f"{name}.labels", queries=queries or f"{name}.queries", feedback=feedback
    )
    sys.stdout.buffer.write("\n".join([connection, topics, inferred.tables]).encode(errors="replace"))


def _plain_name(text: str) -> str:
    return re.sub(r"[^a-z0-9_]+", "-", text.lower()).strip("-")[:100] or "events"


def _connection_tables(name: str, bootstrap_servers: str | None, registry: str | None, connection: str | None) -> str:
    """As TOML. References to the environment stay references, so no secret is copied from there."""
    from stream_nb.config import read_text

    if connection:
        return read_text(connection).rstrip() + "\n"
    servers = bootstrap_servers or f"${{KAFKA_BOOTSTRAP_SERVERS:-{_LOCAL_BROKER}}}"
    tables = f'[kafka]\nbootstrap_servers = {json.dumps(servers)}\ngroup = "{name}"\n'
    if url := registry or (os.environ.get("SCHEMA_REGISTRY_URL") and "${SCHEMA_REGISTRY_URL}"):
        tables += f"\n[registry]\nurl = {json.dumps(url)}\n"
    return tables


def _from_file(path: str, choices: Choices, options: FileOptions) -> Inferred:
    from stream_nb.cli.event_files import sample_events
    from stream_nb.events.envelopes import is_change, payload_of, usual_envelope
    from stream_nb.files.inference.config import SAMPLE_EVENTS, infer_config

    events = sample_events(path, options._replace(label=choices.label), SAMPLE_EVENTS)
    if envelope := usual_envelope(events):
        rows = [value.get("after") if is_change(value) else value for value in map(payload_of, events)]
        events = [row for row in rows if type(row) is dict]
    with progress(_MEASURING):
        return infer_config(events, path, choices, {"envelope": envelope} if envelope else {})


def _from_topic(topic: str, choices: Choices, connection: str, source: str) -> tuple[Inferred, str | None]:
    """Also gives the topic of queries, if it is the same one: a table with rows that have no label yet."""
    from stream_nb.config import Tables
    from stream_nb.events.paths import values_at
    from stream_nb.events.record_parts import parts_in
    from stream_nb.files.inference.config import SAMPLE_EVENTS, infer_config
    from stream_nb.jobs.sampling import sample_topic
    from stream_nb.transport import client_for

    configure_logs()
    tables = Tables(connection, source, ["kafka", "registry"])
    parts = parts_in([choices.label, *choices.keep])
    found = sample_topic(client_for(tables.kafka()), topic, tables.registry(), SAMPLE_EVENTS, parts)
    if found.unreadable:
        complain(f"Left out {plural(found.unreadable, 'record')} that cannot be read.")
    with progress(_MEASURING):
        inferred = infer_config(found.events, topic, choices, found.settings, found.record_id)
    asks_too = "envelope" in found.settings and any(
        label in (None, "") for label in values_at(found.events, inferred.label)
    )
    return inferred, topic if asks_too else None
