"""A file or the labels topic, as labels to evaluate."""

import contextlib
import functools
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from stream_nb.cli.event_files import EventFiles
from stream_nb.cli.terminal import complain, plural, progress
from stream_nb.errors import InvalidFile, StreamNBError
from stream_nb.evaluation.sources import Labels, LabelSource
from stream_nb.events.paths import values_at
from stream_nb.events.reader import RecordReader
from stream_nb.events.settings import Serving
from stream_nb.files.source import FileOptions
from stream_nb.model.model import Model
from stream_nb.transport import client_for
from stream_nb.transport.base import persistently, require_topics
from stream_nb.transport.reading import bounds_of, read_in_time_order
from stream_nb.worker.settings import WorkerSettings

# A record's position is its partition, above this many bits of its offset.
_OFFSET_BITS = 46


class FileLabels(LabelSource):
    def __init__(self, path: str, options: FileOptions, *, skip_bad_rows: bool) -> None:
        self._path, self._options, self._skip = path, options, skip_bad_rows
        self.name = "standard input" if path == "-" else path

    def keep_a_copy(self, stack: contextlib.ExitStack) -> None:
        """Of a pipe, which cannot be read twice."""
        if self._path == "-" or (Path(self._path).exists() and not Path(self._path).is_file()):
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / Path(self._path).name
            with click.open_file(self._path, "rb") as pipe, copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
            self._path = str(copy)

    def read(
        self, model: Model, serving: Serving, *, first_time: bool = False, learning: bool = True
    ) -> Iterator[Labels]:
        self._files = files = EventFiles(self._options, skip_bad_rows=self._skip, quiet=not first_time, name=self.name)
        learner = model if first_time and learning else None
        for block, parsed in files.parsed(self._path, model.settings, serving, labelled=True, learner=learner):
            lines = np.array(block.lines, np.int64)[np.array(parsed.rows, np.int64)]
            yield Labels(lines, parsed, functools.partial(values_at, parsed.events, serving.events.id))

    def place(self, position: int) -> str:
        return f"{Path(self.name).name}, line {position}"

    def finish(self) -> None:
        self._files.finish("there are no figures")


class TopicLabels(LabelSource):
    """All that the topic held when this was made, in the order in which it was written."""

    def __init__(self, settings: WorkerSettings) -> None:
        self.name, self._client, self._registry = settings.topics.labels, client_for(settings.kafka), settings.registry
        with persistently(self._client, self._client.cluster) as cluster:
            topic = require_topics(cluster, [self.name])[self.name]
        self._bounds = bounds_of(self._client, self.name, topic)

    def read(
        self, model: Model, serving: Serving, *, first_time: bool = False, learning: bool = True
    ) -> Iterator[Labels]:
        if model.settings.undecided:
            raise StreamNBError(f"with a topic, the field {model.settings.undecided[0]} needs its dimensions")
        reader, marks, done = RecordReader(model.settings, serving, self._registry, "labels"), dict[int, str](), 0
        total = sum(self._bounds.end.values()) - sum(self._bounds.first.values())
        self._good, self._refused = 0, Counter[str]()
        with progress(self.name) as advance:
            for records in read_in_time_order(self._client, self.name, *self._bounds):
                parsed = reader.parse(records, marks)
                marks |= {partition: mark for _, partition, mark in parsed.marks}
                self._good += len(parsed.rows)
                self._refused.update(fault.reason for _, fault in parsed.faults)
                positions = np.array(records["partition"], np.int64) << _OFFSET_BITS | records["offset"]
                ids = functools.partial(reader.ids, records, parsed.rows, parsed.events, serving.events.id)
                yield Labels(positions[np.array(parsed.rows, np.int64)], parsed, ids)
                advance((done := done + len(records)) / total)

    def place(self, position: int) -> str:
        return f"partition {position >> _OFFSET_BITS}, offset {position % 2**_OFFSET_BITS}"

    def finish(self) -> None:
        if self._refused:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in sorted(self._refused.items()))
            complain(f"Left out {plural(self._refused.total(), 'bad label')}: {reasons}.")
        if not self._good:
            raise InvalidFile(f"{self.name} has no usable labels")
