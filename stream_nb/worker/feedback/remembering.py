"""The stage that gives the join the queries that came over HTTP. A caller is answered once Kafka has them."""

import contextlib
import queue
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from stream_nb.errors import InvalidEvent
from stream_nb.events.parser import Parsed
from stream_nb.serving.predictor import QuerySource
from stream_nb.transport.base import Messages
from stream_nb.worker.feedback.routed import Query, Stamp, home_of, split_key
from stream_nb.worker.feedback.routing import QueryContents
from stream_nb.worker.runtime.dead_letters import record_size
from stream_nb.worker.runtime.stage import IDLE_POLL_SECONDS, Context, Stage, Turns

# A key and a value for the topic by id.
Routed = tuple[bytes, bytes]
_MOST_WAITING = 64


class _Job(NamedTuple):
    records: Sequence[Routed]
    on_done: Callable[[bool], object]


class Remembering(Stage):
    """`owner` is the group that joins the feedback, which may be another than this replica's."""

    def __init__(self, context: Context, owner: str | None, erased: Callable[[], frozenset[bytes]]) -> None:
        super().__init__("remembering", context)
        self._owner, self._erased, self._contents = owner, erased, QueryContents(context.settings)
        self._jobs = queue.SimpleQueue[_Job]()

    def records_for(
        self, queries: Parsed, ids: Sequence[Any], sources: Sequence[QuerySource]
    ) -> dict[int, Routed | InvalidEvent]:
        """By position, for the queries that have an id. Any thread may call it."""
        found, erased, now = dict[int, Routed | InvalidEvent](), self._erased(), self.clock.time()
        for at, key, content in self._contents.of(queries, ids):
            if not (erased and split_key(key)[0] in erased):
                stamp = Stamp(sources[at].partition, sources[at].offset // 1000, None, sources[at].offset)
                value = msgspec.msgpack.encode(Query(stamp, now, content, self._owner))
                fits = record_size(key, value) <= self.record_limit
                found[at] = (key, value) if fits else InvalidEvent("too large to remember for feedback", "too_large")
        return found

    def remember(self, records: Sequence[Routed], on_done: Callable[[bool], object]) -> None:
        """Any thread may call it. `on_done` is told, on any thread, whether Kafka acknowledged them."""
        if self.progress.blocked_by and self._jobs.qsize() >= _MOST_WAITING:
            on_done(False)
        else:
            self._jobs.put(_Job(records, on_done))

    def session(self) -> Turns:
        with self.producer() as producer:
            while self.running() or not self._jobs.empty():
                if jobs := self._next_jobs():
                    stored = False
                    try:
                        keys, values = zip(*(record for job in jobs for record in job.records), strict=True)
                        partitions = [home_of(key, self.settings.feedback) for key in keys]
                        producer.send(Messages(self.settings.topics.by_id, keys, values, None, partitions))
                        producer.flush()
                        stored, self.progress.blocked_by = True, None
                    finally:
                        for job in jobs:
                            job.on_done(stored)
                yield 0.0

    def _next_jobs(self) -> list[_Job]:
        jobs = []
        with contextlib.suppress(queue.Empty):
            jobs.append(self._jobs.get(timeout=IDLE_POLL_SECONDS))
            while True:
                jobs.append(self._jobs.get_nowait())
        return jobs
