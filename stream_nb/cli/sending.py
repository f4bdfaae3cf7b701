"""Publish a file's events."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from stream_nb.cli.event_files import EventFiles
from stream_nb.errors import BrokerError, InvalidEvent, InvalidSetting
from stream_nb.events.codec import Codec
from stream_nb.events.paths import values_at
from stream_nb.files.columns import Wanted
from stream_nb.files.reading import Block
from stream_nb.files.source import FileOptions
from stream_nb.model.labels import scalar_text
from stream_nb.model.model import Model
from stream_nb.transport import client_for
from stream_nb.transport.base import Messages, require_topics
from stream_nb.worker.feedback.reading import feedback_faults, feedback_paths
from stream_nb.worker.settings import WorkerSettings
from stream_nb.worker.topics import create_topics


def send_file(
    settings: WorkerSettings, role: str, path: str, options: FileOptions, *, skip_bad_rows: bool, create: bool
) -> int:
    """Returns how many events Kafka acknowledged."""
    if (topic := getattr(settings.topics, role)) is None:
        raise InvalidSetting(f"the config has no topics.{role}")
    client = client_for(settings.kafka)
    with client.cluster() as cluster:
        if create:
            create_topics(cluster, settings)
        require_topics(cluster, [topic])
    # Sending the mended file after half of the broken one would count that half twice.
    checked = path != "-" and Path(path).is_file()
    if checked:
        trial = EventFiles(options, skip_bad_rows=skip_bad_rows)
        for _ in _messages(settings, role, path, trial):
            pass
        trial.finish("nothing was sent")
    files, sent = EventFiles(options, skip_bad_rows=skip_bad_rows, quiet=checked), 0
    try:
        with client.producer() as producer:
            for messages in _messages(settings, role, path, files):
                producer.send(messages)
                producer.flush()
                sent += len(messages.values)
    except BrokerError as error:
        raise BrokerError(f"{error}. The first {sent:,} events were sent, and some after them may have been") from None
    if not checked:
        files.finish(f"check what was sent ({sent:,} events)")
    return sent


def _messages(settings: WorkerSettings, role: str, path: str, files: EventFiles) -> Iterator[Messages]:
    events, limits = settings.serving.events, settings.model.limits
    codec, id_path = (Codec(events.format, limits), feedback_paths(settings)[0] if role == "feedback" else events.id)
    for block, rows in _good_rows(settings, role, path, files):
        if block.raws is not None and events.format == "json":
            values = [block.raws[row] for row in rows]
        else:
            rows, values = _encoded(block, rows, codec, files)
        ids = map(scalar_text, values_at([block.events[row] for row in rows], id_path))  # type: ignore[misc]
        keys = [None if name is None else name.encode() for name in ids]
        yield Messages(getattr(settings.topics, role), keys, values)


def _encoded(block: Block, rows: Sequence[int], codec: Codec, files: EventFiles) -> tuple[list[int], list[bytes]]:
    kept, values = [], []
    for row in rows:
        try:
            values.append(codec.encode_checked(block.events[row]))
            kept.append(row)
        except InvalidEvent as fault:
            files.report(block.lines[row], fault)
    return kept, values


def _good_rows(
    settings: WorkerSettings, role: str, path: str, files: EventFiles
) -> Iterator[tuple[Block, Sequence[int]]]:
    if role != "feedback":
        for block, parsed in files.parsed(path, Model(settings.model), settings.serving, labelled=role == "labels"):
            yield block, parsed.rows
        return
    id_path, label_path = feedback_paths(settings)
    wanted = [Wanted(id_path, "word", True, id_path), Wanted(label_path, "category", True, label_path)]
    wanted += [Wanted(settings.feedback.revision, "maybe", True)] if settings.feedback.revision else []
    for block in files.blocks(path, wanted, settings.model.limits):
        faults = dict(feedback_faults(block.events, settings))
        for row, fault in faults.items():
            files.report(block.lines[row], fault)
        files.good += len(block.events) - len(faults)
        yield block, [row for row in range(len(block.events)) if row not in faults]
