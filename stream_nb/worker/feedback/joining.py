"""The stage that joins feedback to queries.

A retraction, its new label, the changelog entry and the input offsets are one transaction.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from stream_nb.errors import BrokerError, InvalidEvent
from stream_nb.events.codec import Codec
from stream_nb.events.paths import place
from stream_nb.transport.base import Consumer, Messages, Records
from stream_nb.worker.dead_letters import Original, dead_letters, record_size
from stream_nb.worker.feedback.changelog import Changelog
from stream_nb.worker.feedback.ledger import Change, Entry, Query, Verdict
from stream_nb.worker.feedback.routing import Routing
from stream_nb.worker.feedback.store import Store, StoreFailed
from stream_nb.worker.feedback.watermark import Watermark
from stream_nb.worker.relay import Delivery, Relay
from stream_nb.worker.stage import Shared

_decode = msgspec.msgpack.Decoder(Query | Verdict).decode
_EXPIRED_AT_ONCE = 50_000
_KEEP_OTHERS_SECONDS = 3600.0
_OUTCOMES = {(): "unchanged", (1,): "learned", (-1, 1): "corrected", (-1,): "retracted"}


class _Outbox:
    """What one transaction will write."""

    def __init__(self) -> None:
        self.entries: dict[bytes, tuple[int, Entry]] = {}
        self.labels: list[tuple[bytes, bytes]] = []
        self.refused: list[tuple[Original, InvalidEvent]] = []
        self.outcomes = Counter[str]()


class Joining(Relay):
    pace = 0.1

    def __init__(self, shared: Shared, routing: Routing) -> None:
        self._settings = settings = shared.settings
        group = f"{settings.kafka.group}.joining"
        super().__init__("joining", shared, group, [settings.topics.by_id], transactional=True)
        self._routing = routing
        self._codec = Codec(settings.serving.events.format, settings.model.limits)
        self._last_held = dict.fromkeys(range(settings.feedback.partitions), time.monotonic())

    @contextlib.contextmanager
    def resources(self) -> Iterator[None]:
        client, changelog = self.shared.client, self._settings.topics.changelog
        identity = f"{changelog} {self.shared.topics[changelog].id}"
        try:
            with (
                contextlib.closing(Store(Path(self._settings.feedback.store), identity)) as self._store,
                client.consumer() as reader,
                client.consumer(self._routing.group, uncommitted=True) as probe,
            ):
                self._changelog = Changelog(changelog, self._store, reader, probe)
                self._watermark = Watermark(probe)
                yield
        except StoreFailed as error:  # Answers go on, and this stage tries again.
            raise BrokerError(str(error)) from error

    def transform(self, records: Records) -> list[Messages]:
        self._changelog.catch_up(records["partition"], self.running)
        entries, outbox = self._store.entries(list(set(records["key"]))), _Outbox()
        feedback, now = self._settings.feedback, time.time()
        for key, partition, routed in zip(
            records["key"], records["partition"], map(_decode, records["value"]), strict=True
        ):
            entry = entries.setdefault(key, Entry())
            outbox.entries[key] = (partition, entry)
            verdict = entry.ask(routed, feedback) if isinstance(routed, Query) else routed
            if verdict is not None and entry.content is None:
                entry.wait(verdict, now, feedback)
            elif verdict is not None:
                self._judge(key, entry, verdict, outbox)
        return self._messages(outbox)

    def _judge(self, key: bytes, entry: Entry, verdict: Verdict, outbox: _Outbox) -> None:
        feedback = self._settings.feedback
        try:
            if verdict.at > entry.until:
                raise InvalidEvent(f"its query expired after {feedback.remember_seconds:g} seconds", "query_expired")
            if verdict.label is not None:
                # What is learned must be retractable, and the retraction is the longer event.
                self._require_fit(key, self._event(Change(entry.content_for(verdict), verdict.label, -1)))
        except InvalidEvent as fault:
            outbox.refused.append((verdict.original, fault))
            return
        changes = entry.judge(verdict, feedback)
        outbox.labels += [(key, self._event(change)) for change in changes]
        outbox.outcomes[_OUTCOMES[tuple(change.weight for change in changes)]] += 1

    def _event(self, change: Change) -> bytes:
        event, paths = self._codec.decode(change.content), self._settings.serving.events
        place(event, paths.label, change.label)
        place(event, paths.weight, change.weight)
        return self._codec.encode(event)

    def _require_fit(self, key: bytes, event: bytes) -> None:
        if len(event) > self._settings.model.limits.event_bytes or record_size(key, event) > self.record_limit:
            raise InvalidEvent("its query is too large to be written as a labelled event", "too_large")

    def _messages(self, outbox: _Outbox) -> list[Messages]:
        topics = self._settings.topics
        for outcome, count in outbox.outcomes.items():
            self.shared.metrics.feedback.labels(outcome).inc(count)
        partitions = [partition for partition, _ in outbox.entries.values()]
        entries = [msgspec.msgpack.encode(entry) for _, entry in outbox.entries.values()]
        return [
            Messages(topics.labels, [key for key, _ in outbox.labels], [event for _, event in outbox.labels]),
            Messages(topics.changelog, list(outbox.entries), entries, None, partitions),
            *dead_letters(self, outbox.refused),
        ]

    def chores(self, consumer: Consumer, delivery: Delivery) -> None:
        assigned = [key for key in consumer.assignment() if key[1] in self._last_held]
        held = [partition for _, partition in assigned]
        if not held:
            return
        self._release_others(held)
        self._changelog.catch_up(held, self.running)
        if not any(ids for partition in held for ids in self._due(partition, time.time(), 1)):
            return
        sizes = self.shared.topics
        inputs = [(topic, p) for topic in self._routing.inputs for p in range(sizes[topic].partitions)]
        # The offsets are committed again with the expiries, so that a stale replica is fenced.
        joined = dict.fromkeys(assigned, 0) | consumer.committed(assigned)
        if (complete_until := self._watermark.advance(inputs, joined)) is not None:
            outbox = _Outbox()
            for partition in held:
                self._expire(partition, complete_until, outbox)
            if outbox.entries:
                delivery.deliver(self._messages(outbox), joined)

    def _due(self, partition: int, moment: float, most: int) -> tuple[list[bytes], list[bytes]]:
        """Feedback that has waited long enough, and queries to forget.

        An expired query is kept a while, so that late feedback is told apart from feedback with none.
        """
        grace = self._settings.feedback.wait_seconds
        return (
            self._store.due(partition, waiting=True, before=moment, most=min(most, 1000)),
            self._store.due(partition, waiting=False, before=moment - grace, most=most),
        )

    def _expire(self, partition: int, moment: float, outbox: _Outbox) -> None:
        unanswered, forgotten = self._due(partition, moment, _EXPIRED_AT_ONCE)
        self._store.forget(forgotten)
        waited = self._settings.feedback.wait_seconds
        fault = InvalidEvent(f"no query with its id came within {waited:g} seconds, or it had expired", "no_query")
        for key, entry in self._store.entries(unanswered).items():
            outbox.entries[key] = (partition, Entry())
            outbox.refused += [(entry.waiting.original, fault)] if entry.waiting else []

    def _release_others(self, held: list[int]) -> None:
        """Partitions that have moved stay on disk for a while, since they often come back."""
        self._changelog.keep_only(held)
        now = time.monotonic()
        self._last_held |= dict.fromkeys(held, now)
        for partition in self._store.progress():
            if now - self._last_held.get(partition, 0) > _KEEP_OTHERS_SECONDS:
                self._store.clear(partition)
