"""The stage that repartitions queries and feedback by id, however their producers keyed them."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress, repeat
from typing import Any

import msgspec

from stream_nb.errors import InvalidEvent
from stream_nb.events.formats import format_for
from stream_nb.events.parser import Fault, Parsed
from stream_nb.events.paths import contents_of, counted_paths, place
from stream_nb.events.record_parts import parts_in
from stream_nb.transport.base import Messages, Partition, Records, Topic
from stream_nb.worker.feedback.reading import FeedbackEvent, FeedbackReader, id_text
from stream_nb.worker.feedback.routed import Query, Stamp, Verdict, home_of, key_for, split_key
from stream_nb.worker.feedback.timestamps import TimestampCheck
from stream_nb.worker.runtime.dead_letters import Original, dead_letters_for, record_size
from stream_nb.worker.runtime.group_stage import GroupStage
from stream_nb.worker.runtime.stage import Context
from stream_nb.worker.settings import WorkerSettings

_SLICE = 10_000
_TOO_LARGE = InvalidEvent("too large to repartition by id", "too_large")
_encode = msgspec.msgpack.Encoder().encode
# A record's row, its id's key, and what to pass on.
_Routed = tuple[int, bytes, Query | Verdict]


class QueryContents:
    """What the join remembers of a query: its id, and all that a label made from it must have."""

    def __init__(self, settings: WorkerSettings) -> None:
        events = settings.serving.events
        self._format = format_for(events.format, settings.model.limits)
        self._paths = [*counted_paths(settings.model), *filter(None, [events.time])]
        self._id_path = None if parts_in([events.id]) else events.id

    def of(self, queries: Parsed, ids: Sequence[Any]) -> Iterator[tuple[int, bytes, bytes]]:
        """The position, key and content of each query that has an id."""
        names = list(map(id_text, ids))
        positions = compress(range(len(names)), names)
        contents = list(compress(contents_of(queries.events, self._paths), names))
        tenants = compress(queries.batch.tenants or repeat(None), names)
        given = list(filter(None, names))
        if self._id_path:
            deque(map(place, contents, repeat(self._id_path), given), maxlen=0)
        return zip(positions, map(key_for, given, tenants), self._format.encode_all(contents), strict=True)


class Routing(GroupStage):
    pace = 0.1

    def __init__(
        self, context: Context, topics: Mapping[str, Topic], erased: Callable[[], frozenset[bytes]] = frozenset
    ) -> None:
        """`erased` gives the keys of the tenants that have been erased."""
        self.erased = erased
        settings = context.settings
        inputs = [name for name in (settings.topics.queries, settings.topics.feedback) if name]
        super().__init__("routing", context, topics, inputs, transactional=True, of_join=True)
        self.progress.outputs, self._owner = [settings.topics.by_id], settings.join_group
        self._contents = QueryContents(settings)
        self._query_reader, self._feedback_reader = settings.query_reader(only_columns=True), FeedbackReader(settings)

    def input_partitions(self) -> list[Partition]:
        return [(name, partition) for name in self.inputs for partition in range(self.topics[name].partitions)]

    @contextlib.contextmanager
    def resources(self) -> Iterator[None]:
        with self.client.consumer() as probe:
            self._timestamps = TimestampCheck(probe.latest(self.input_partitions()), self.clock.time())
        yield

    def after_poll(self) -> None:
        self._timestamps.polled(self.clock.time())

    def transform(self, records: Records) -> list[Messages]:
        return [messages for part in records.slices(_SLICE) for messages in self._route(part)]

    def _stamps(self, records: Records) -> list[Stamp]:
        """Of records that are all of one topic."""
        if not records:
            return []
        partitions, offsets, timestamps = records["partition"], records["offset"], records["timestamp"]
        corrections = self._timestamps.corrections(records.at(0, "topic"), partitions, offsets, timestamps)
        return list(map(Stamp, partitions, timestamps, repeat(None), offsets, corrections))

    def _route(self, records: Records) -> list[Messages]:
        faults: list[Fault] = []
        rows: dict[str, list[int]] = {topic: [] for topic in self.inputs}
        for row, topic in enumerate(records["topic"]):
            rows[topic].append(row)
        topics = self.settings.topics
        queries, feedback = rows[topics.queries] if topics.queries else [], rows[str(topics.feedback)]
        routed = [*self._queries(records, queries), *self._verdicts(records, feedback, faults)]
        if erased := self.erased():
            routed = [each for each in routed if split_key(each[1])[0] not in erased]
        keys, values = [key for _, key, _ in routed], [_encode(value) for _, _, value in routed]
        if routed and record_size(max(keys, key=len), max(values, key=len)) > self.record_limit:
            fits = [size <= self.record_limit for size in map(record_size, keys, values)]
            faults += [(row, _TOO_LARGE) for (row, _, _), fit in zip(routed, fits, strict=True) if not fit]
            keys, values = list(compress(keys, fits)), list(compress(values, fits))
        partitions = list(map(home_of, keys, repeat(self.settings.feedback)))
        routed_messages = Messages(self.settings.topics.by_id, keys, values, None, partitions)
        return [routed_messages, *dead_letters_for(self, records, faults)]

    def _queries(self, records: Records, rows: list[int]) -> list[_Routed]:
        """A bad query is the answering stage's to report, and one with no id can get no feedback."""
        queries, id_path, now = records.take(rows), self.settings.serving.events.id, self.clock.time()
        parsed = self._query_reader.parse(queries)
        ids = self._query_reader.ids(queries, parsed.rows, parsed.events, id_path)
        stamps, good, owner = self._stamps(queries), parsed.rows, self._owner
        return [
            (rows[good[at]], key, Query(stamps[good[at]], now, content, owner))
            for at, key, content in self._contents.of(parsed, ids)
        ]

    def _verdicts(self, records: Records, rows: list[int], faults: list[Fault]) -> Iterator[_Routed]:
        stamps = self._stamps(given := records.take(rows))
        for at, feedback in self._feedback_reader.read(given):
            if isinstance(feedback, InvalidEvent):
                faults.append((rows[at], feedback))
            else:
                yield rows[at], key_for(feedback.id, feedback.tenant), self._verdict(given, at, stamps[at], feedback)

    def _verdict(self, records: Records, row: int, stamp: Stamp, feedback: FeedbackEvent) -> Verdict:
        stamp.revision = feedback.revision
        # Its own time counts, so that feedback which was in time is not expired by a backlog.
        at = stamp.timestamp / 1000 if stamp.corrected is None else self.clock.time()
        said = feedback.weight, feedback.query, feedback.source, feedback.kept
        return Verdict(stamp, at, feedback.label, Original.of(records, row), self._owner, *said)
