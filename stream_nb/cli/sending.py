"""Read and check a file's events for `send`."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stream_nb.cli.event_files import EventFiles
from stream_nb.cli.terminal import progress
from stream_nb.errors import InvalidEvent
from stream_nb.events.paths import counted_paths, value_at
from stream_nb.events.record_parts import id_from_key
from stream_nb.files.columns import Wanted
from stream_nb.files.reading import Block
from stream_nb.files.source import FileOptions, Source
from stream_nb.jobs.send import Sender, Sent
from stream_nb.jobs.topic_writer import TopicWriter
from stream_nb.model.labels import scalar_text
from stream_nb.transport.base import Messages
from stream_nb.worker.feedback.reading import (
    feedback_or_faults,
    feedback_paths,
    feedback_tenant_path,
    other_feedback_paths,
)
from stream_nb.worker.settings import WorkerSettings


def send_file(
    settings: WorkerSettings,
    role: str,
    path: str,
    options: FileOptions,
    *,
    skip_bad_rows: bool,
    create: bool,
    again: bool,
) -> Sent:
    """With `again`, labels that were all sent before are sent once more."""
    sender, is_file = Sender(settings, role, create=create), path != "-" and Path(path).is_file()
    if is_file and role == "labels":
        with Source(path) as source:
            file_hash = hashlib.file_digest(source.stream, "sha256").hexdigest()[:24]
        with progress(f"Looking for it in {settings.topics.labels}") as advance:
            sender.look_for(file_hash, advance)
    if is_file:  # Sending the mended file after half of the broken one would count that half twice.
        trial = EventFiles(options, skip_bad_rows=skip_bad_rows)
        expected = sender.rehearse(_messages(settings, role, path, trial))
        trial.finish("nothing was sent")
        if expected.before and not expected.now:
            sender.note_all_sent(again=again)
            if not again:
                return expected
    files = EventFiles(options, skip_bad_rows=skip_bad_rows, quiet=is_file)
    sent = sender.publish(_messages(settings, role, path, files))
    if not is_file:
        files.finish(f"check what was sent ({sent.now:,} events)")
    return sent


def _messages(
    settings: WorkerSettings, role: str, path: str, files: EventFiles
) -> Iterator[tuple[Messages, Sequence[int]]]:
    """A block's messages, and the line of each."""
    events, topic = settings.serving.events, getattr(settings.topics, role)
    id_path, label_path = feedback_paths(settings) if role == "feedback" else (events.id, events.label)
    paths = [] if role == "feedback" else counted_paths(settings.model)
    paths += [] if role == "queries" else [label_path, events.weight_path]
    paths += [events.time] if events.time and role != "feedback" else []
    paths += filter(None, other_feedback_paths(settings) if role == "feedback" else [])
    writer = TopicWriter(settings, topic, paths)
    for block, good in _good_rows(settings, role, path, files):
        keys, values, lines = [], [], []
        raws = block.raws if writer.takes_json_as_it_is else None
        whole: Any = block.events
        suspect_paths = writer.suspect_paths([whole[row] for row in good]) if raws is None else []
        for row, event in good.items():
            try:
                key = writer.key(event, scalar_text(id_from_key(value_at(event, id_path))))
                values.append(writer.value(whole[row], suspect_paths) if raws is None else raws[row])
            except InvalidEvent as fault:
                files.report(block.lines[row], fault)
            else:
                keys.append(key)
                lines.append(block.lines[row])
        yield Messages(topic, keys, values), lines


def _good_rows(
    settings: WorkerSettings, role: str, path: str, files: EventFiles
) -> Iterator[tuple[Block, dict[int, Any]]]:
    """Each good row's event, out of any envelope."""
    if role != "feedback":
        for block, parsed in files.parsed(path, settings.model, settings.serving, labelled=role == "labels"):
            yield block, dict(zip(parsed.rows, parsed.events, strict=True))
        return
    id_path, label_path = feedback_paths(settings)
    wanted = [Wanted(id_path, "word", True, id_path), Wanted(label_path, "category", True, label_path)]
    if settings.feedback.revision:
        wanted.append(Wanted(settings.feedback.revision, "maybe", True))
    wanted.append(Wanted(settings.serving.events.weight_path, "number"))
    wanted += [
        Wanted(path, "category") for path in (*settings.feedback.kept_paths, feedback_tenant_path(settings)) if path
    ]
    if query := settings.feedback.query:
        wanted += [Wanted(f"{query}.{key}", "number") for key in ("partition", "offset")]
    for block in files.blocks(path, wanted, settings.model.limits):
        ids = [id_from_key(value_at(event, id_path)) for event in block.events]
        read = enumerate(feedback_or_faults(block.events, ids, settings))
        faults = {row: fault for row, fault in read if isinstance(fault, InvalidEvent)}
        for row, fault in faults.items():
            files.report(block.lines[row], fault)
        files.good += len(block.events) - len(faults)
        yield block, {row: event for row, event in enumerate(block.events) if row not in faults}
