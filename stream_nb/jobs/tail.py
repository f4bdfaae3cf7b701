"""Read the end of one of a config's topics, decoded, and follow it. It joins no group."""

import heapq
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

from stream_nb.errors import InvalidEvent, InvalidSetting
from stream_nb.events.erasures import erasures_in
from stream_nb.events.reader import topic_format
from stream_nb.events.record_parts import decode_headers, decode_keys
from stream_nb.events.values import as_text
from stream_nb.model.limits import Limits
from stream_nb.transport import client_for
from stream_nb.transport.base import Records, persistently, require_topics
from stream_nb.transport.reading import bounds_of, read_between
from stream_nb.worker.runtime.dead_letters import REDRIVEN, Letter
from stream_nb.worker.settings import WorkerSettings

_MOST_LETTERS_REMEMBERED = 100_000
_WIDEST = Limits(event_bytes=2**24, event_depth=200)


class Shown(NamedTuple):
    """A dead letter is shown as the record that it reports. A value that cannot be decoded is given as text."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: Any
    headers: dict[str, str]
    value: Any
    reason: str | None = None
    error: str | None = None

    @property
    def identity(self) -> object:
        """Every replica reports a bad label."""
        return self.topic, self.partition, self.offset, self.reason


class Tail:
    def __init__(self, settings: WorkerSettings, role: str) -> None:
        if (name := getattr(settings.topics, role)) is None:
            raise InvalidSetting(f"the config has no topics.{role}")
        self.name, self._has_letters, self._client = str(name), role == "dead_letters", client_for(settings.kafka)
        self._format = topic_format(settings.serving.events.format, _WIDEST, settings.registry, strict=False)
        with persistently(self._client, self._client.cluster) as cluster:
            topic = require_topics(cluster, [self.name])[self.name]
        self._bounds = bounds_of(self._client, self.name, topic)
        self._seen = OrderedDict[object, None]()

    def last(self, count: int) -> list[Shown]:
        """Oldest first. It looks further back where offsets went to transactions' markers, or to copies."""
        (first, ends), reach = self._bounds, 2 * count
        found: dict[int, list[Shown]] = {partition: [] for partition in ends}
        while count and (unread := [p for p in ends if ends[p] > first[p] and _distinct(found[p]) < count]):
            starts = {partition: max(first[partition], ends[partition] - reach) for partition in unread}
            earlier: dict[int, list[Shown]] = {partition: [] for partition in unread}
            for records, _ in read_between(self._client, self.name, starts, ends):
                for partition, shown in zip(records["partition"], self._decoded(records), strict=True):
                    earlier[partition].append(shown)
            found |= {partition: earlier[partition] + found[partition] for partition in unread}
            ends, reach = ends | starts, 4 * reach
        merged = heapq.merge(*found.values(), key=lambda shown: shown.timestamp)
        return list(filter(self._is_new, merged))[-count:] if count else []

    def follow(self) -> Iterator[list[Shown]]:
        """For ever, from where the topic ended when this was made. A batch may be empty."""
        with self._client.consumer() as consumer:
            consumer.assign({(self.name, partition): end for partition, end in self._bounds.end.items()})
            while True:
                yield list(filter(self._is_new, self._decoded(consumer.poll(0.2))))

    def _is_new(self, shown: Shown) -> bool:
        if not self._has_letters:
            return True
        is_new, self._seen[shown.identity] = shown.identity not in self._seen, None
        if len(self._seen) > _MOST_LETTERS_REMEMBERED:
            self._seen.popitem(last=False)
        return is_new

    def _decoded(self, records: Records) -> Iterator[Shown]:
        keys, erasures = decode_keys(records["key"], self._format), erasures_in(records)
        for row, value in enumerate(self._format.decode_all(records["value"])):
            place = (records[column][row] for column in ("partition", "offset", "timestamp"))
            shown = Shown(self.name, *place, keys[row], decode_headers(records["headers"][row]), value)  # type: ignore[call-arg]
            if isinstance(value, InvalidEvent):
                raw = records["value"][row]
                shown = shown._replace(value=raw and as_text(raw), reason=value.reason, error=str(value))
            if row in erasures:
                shown = shown._replace(reason="erase", error="`stream-nb erase` removed the tenant with this key")
            if self._has_letters and (letter := Letter.at(records, row)):
                original = letter.original
                shown = shown._replace(topic=original.topic, partition=original.partition, offset=original.offset)
                shown = shown._replace(
                    headers=decode_headers(original.headers), reason=letter.reason, error=letter.error
                )
                shown = shown._replace(key=None, value=None) if letter.reason == REDRIVEN else shown
            yield shown


def _distinct(records: list[Shown]) -> int:
    return len({shown.identity for shown in records})
