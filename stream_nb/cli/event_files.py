"""Read files of events for a command, with progress shown and every bad row reported."""

import math
import random
import unicodedata
from collections.abc import Iterator, Sequence

import msgspec

from stream_nb.cli.terminal import complain, plural, progress
from stream_nb.errors import InvalidFile
from stream_nb.events.opening import Opened, Opener
from stream_nb.events.parser import Parsed, Parser
from stream_nb.events.paths import Event, field_columns
from stream_nb.events.settings import Serving
from stream_nb.files.columns import Wanted, wanted_for_model
from stream_nb.files.reading import Block, read_blocks
from stream_nb.files.source import FileOptions, Source
from stream_nb.model.columns.times import UNREADABLE
from stream_nb.model.limits import Limits
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings

_MOST_LISTED = 20
_TIMES_THE_SAMPLE = 10


class Line(msgspec.Struct, gc=False):
    """A prediction's `source`, for an event from a file."""

    file: str
    line: int


class EventFiles:
    def __init__(
        self, options: FileOptions, *, skip_bad_rows: bool, bar: bool = True, quiet: bool = False, name: str = ""
    ) -> None:
        """`name` is what messages call the file, if not its path."""
        self._given_name = name
        self._options, self._skip, self._bar = options, skip_bad_rows, bar
        self._most_listed = math.inf if skip_bad_rows else _MOST_LISTED
        if quiet:
            self._most_listed = 0
        self.good = self.bad = self.passed_over = 0
        self.name = self._time_path = self._tenant_path = ""
        self._has_tenants = False
        self._dated = self._unreadable_times = 0
        # Each with its tenant.
        self._labels: set[tuple[str | None, str]] = set()

    def blocks(self, path: str, wanted: Sequence[Wanted], limits: Limits) -> Iterator[Block]:
        with (
            Source(path, self._options.encoding, self._given_name) as source,
            progress(source.name, wanted=self._bar) as advance,
        ):
            self.name = source.name
            for block in read_blocks(source, wanted, self._options, limits, self._note):
                yield block
                advance(source.fraction_read)

    def _note(self, line: str) -> None:
        if self._most_listed:
            complain(line)

    def parsed(
        self, path: str, model: ModelSettings, serving: Serving, *, labelled: bool, learner: Model | None = None
    ) -> Iterator[tuple[Block, Parsed]]:
        """The settings of a `learner` that are undecided are taken from the first events that show them."""
        parser = Parser(model, serving.events, labelled=labelled)
        wanted, marks = wanted_for_model(model, serving, labelled=labelled), dict[int, str]()
        opener = Opener(model, serving.events, "labels" if labelled else "queries")
        for block in self.blocks(path, wanted, model.limits):
            count = len(block.events)
            opened = Opened(range(count), block.events)
            if serving.events.envelope:  # A file is like one partition, of records with no key.
                opened = opener.open(block.events, [0] * count, [None] * count, marks)
            if learner and learner.settings.undecided:
                events = [event for event in opened.events if isinstance(event, dict)]
                learner.decide(learner.settings.decided_by(field_columns(events, model)))
                parser = Parser(learner.settings, serving.events, labelled=labelled)
            parsed = parser.parse_opened(opened)
            if serving.events.envelope:
                marks |= {partition: mark for _, partition, mark in parsed.marks}
                self.passed_over += count - len({*parsed.rows, *dict(parsed.faults)})
            if labelled and serving.events.time:
                self._check_times(block, parsed, serving.events.time)
            self.good += len(parsed.rows)
            if model.tenants:
                self._tenant_path = model.tenants.path
                self._has_tenants = self._has_tenants or any(parsed.batch.tenants or ())
            if not model.classes:
                self._note_labels(parsed)
            for row, fault in parsed.faults:
                self.report(block.lines[row], fault)
            yield block, parsed

    def _note_labels(self, parsed: Parsed) -> None:
        names = parsed.targets.names
        if parsed.batch.tenants and names:
            self._labels.update(
                zip(parsed.batch.tenants, map(names.__getitem__, parsed.targets.codes.tolist()), strict=True)
            )
        else:
            self._labels.update((None, name) for name in names)

    def _check_times(self, block: Block, parsed: Parsed, path: str) -> None:
        unreadable = parsed.unreadable_times(path)
        if unreadable and not self._unreadable_times:
            row, problem = unreadable[0]
            self._note(f"{self.name}, line {block.lines[row]}: {problem}")
        self._unreadable_times += len(unreadable)
        self._dated += int((parsed.targets.times > UNREADABLE).sum())
        self._time_path = path

    def report(self, line: int, fault: Exception) -> None:
        """Rows that are skipped are all listed. If they stop the command, the first ones will do."""
        self.bad += 1
        if self.bad <= self._most_listed:
            complain(f"{self.name}, line {line}: {fault}")

    def finish(self, consequence: str) -> None:
        """Raises `InvalidFile` if no row was good, or if one was bad and that was not allowed."""
        if self.passed_over:
            complain(
                f"Passed over {plural(self.passed_over, 'row')} that teach or ask nothing, such as those with no label."
            )
        if not self.good:
            found = f"no usable events, only {plural(self.bad, 'bad row')}" if self.bad else "no events"
            raise InvalidFile(f"{self.name} has {found}")
        if self.bad and not self._skip:
            raise InvalidFile(f"{plural(self.bad, 'bad row')}, so {consequence}: fix them, or pass --skip-bad-rows")
        if self.bad:
            complain(f"Left out {plural(self.bad, 'bad row')}.")
        if self._time_path and not self._dated and not self._time_path.startswith("$"):
            raise InvalidFile(f"no label has a time at {self._time_path}, so {consequence}: change events.time")
        if self._tenant_path and not self._has_tenants:
            complain(f"warning: no event has a tenant at {self._tenant_path}, so all are the shared model's")
        if self._unreadable_times:
            complain(f"The recent memory lacks {plural(self._unreadable_times, 'label')} whose time cannot be read.")
        if twins := _lookalikes(self._labels):
            raise InvalidFile(
                f"the labels {twins[0]!a} and {twins[1]!a} look like one class spelled two ways, so {consequence}: "
                "spell them alike or, if they do differ, list the classes in model.classes"
            )


def _lookalikes(labels: set[tuple[str | None, str]]) -> tuple[str, str] | None:
    """Two tenants may each spell a class of their own as they like."""
    seen: dict[tuple[str | None, str], str] = {}
    for tenant, label in sorted(labels, key=lambda pair: (pair[0] or "", pair[1])):
        plain = unicodedata.normalize("NFKC", label).casefold().strip().rstrip(".")
        if (other := seen.get((None, plain)) or seen.setdefault((tenant, plain), label)) != label:
            return other, label
    return None


def learn_files(files: EventFiles, paths: Sequence[str], model: Model, serving: Serving) -> None:
    for path in paths:
        for _, parsed in files.parsed(path, model.settings, serving, labelled=True, learner=model):
            model.learn(parsed.batch, parsed.targets)


def sample_events(path: str, options: FileOptions, most: int) -> list[Event]:
    """Events of a file in their order, with no config to say what its columns are.

    They are spread over its start, which is read far enough that a file sorted by label shows several classes.
    """
    files, generator = EventFiles(options, skip_bad_rows=False), random.Random(0)
    sample: list[tuple[int, Event]] = []
    for block in files.blocks(path, [], Limits()):
        for line, event in zip(block.lines, block.events, strict=True):
            if not isinstance(event, dict):
                files.report(line, event)
                continue
            files.good += 1
            if len(sample) < most:
                sample.append((line, event))
            elif (place := generator.randrange(files.good)) < most:
                sample[place] = (line, event)
        if files.good >= _TIMES_THE_SAMPLE * most:
            break
    if files.bad:
        complain(f"Left out {plural(files.bad, 'bad row')}.")
    return [event for _, event in sorted(sample, key=lambda pair: pair[0])]
