"""The stage that repartitions queries and feedback by id, however their producers keyed them."""

import time
from collections.abc import Iterator

import msgspec

from stream_nb.errors import InvalidEvent
from stream_nb.events.codec import Codec
from stream_nb.events.parser import Fault, Parser
from stream_nb.events.paths import field_paths, place, project
from stream_nb.model.model import Model
from stream_nb.transport.base import Messages, Records
from stream_nb.worker.dead_letters import Original, dead_letters_for, record_size
from stream_nb.worker.feedback.ledger import Query, Stamp, Verdict, home_of
from stream_nb.worker.feedback.reading import id_of, read_feedback
from stream_nb.worker.relay import Relay
from stream_nb.worker.stage import Shared

# A record's row, its id, and what to pass on.
_Routed = tuple[int, str, Query | Verdict]


class Routing(Relay):
    pace = 0.1

    def __init__(self, shared: Shared, model: Model) -> None:
        self._settings = settings = shared.settings
        inputs = [settings.topics.queries, str(settings.topics.feedback)]
        super().__init__("routing", shared, f"{settings.kafka.group}.routing", inputs, transactional=True)
        self._codec = Codec(settings.serving.events.format, settings.model.limits)
        self._parser = Parser(model, settings.serving.events, labelled=False)
        self._paths = field_paths(settings.model)

    def transform(self, records: Records) -> list[Messages]:
        faults: list[Fault] = []
        rows: dict[str, list[int]] = {topic: [] for topic in self.inputs}
        for row, topic in enumerate(records["topic"]):
            rows[topic].append(row)
        queries, feedback = rows.values()
        keys, values = [], []
        for row, name, routed in (*self._queries(records, queries), *self._verdicts(records, feedback, faults)):
            key, value = name.encode(), msgspec.msgpack.encode(routed)
            if record_size(key, value) > self.record_limit:
                faults.append((row, InvalidEvent("too large to repartition by id", "too_large")))
            else:
                keys.append(key)
                values.append(value)
        partitions = [home_of(key, self._settings.feedback) for key in keys]
        routed_messages = Messages(self._settings.topics.by_id, keys, values, None, partitions)
        return [routed_messages, *dead_letters_for(self, records, faults)]

    def _queries(self, records: Records, rows: list[int]) -> Iterator[_Routed]:
        """A bad query is the answering stage's to report, and one with no id can get no feedback."""
        queries, id_path, now = records.take(rows), self._settings.serving.events.id, time.time()
        parsed = self._parser.parse(self._codec.decode_all(queries["value"]))
        partitions, timestamps = queries["partition"], queries["timestamp"]
        for at, event in zip(parsed.rows, parsed.events, strict=True):
            if name := id_of(event, id_path):
                content = project(event, self._paths)
                place(content, id_path, name)
                yield (rows[at], name, Query(Stamp(partitions[at], timestamps[at]), now, self._codec.encode(content)))

    def _verdicts(self, records: Records, rows: list[int], faults: list[Fault]) -> Iterator[_Routed]:
        for row in rows:
            try:
                yield row, *self._verdict(records, row)
            except InvalidEvent as fault:
                faults.append((row, fault))

    def _verdict(self, records: Records, row: int) -> tuple[str, Verdict]:
        said = read_feedback(self._codec.decode(records["value"][row]), self._settings)
        stamp = Stamp(records["partition"][row], records["timestamp"][row], said.revision)
        # Its own time counts, so that feedback which was in time is not expired by a backlog.
        at = min(time.time(), stamp.timestamp / 1000)
        return said.id, Verdict(stamp, at, said.label, Original.of(records, row))
