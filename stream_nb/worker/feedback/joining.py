"""The stage that joins feedback to queries.

A retraction, its new label, the changelog entry and the input offsets are one transaction.
"""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from stream_nb.errors import InvalidEvent
from stream_nb.events.formats import format_for
from stream_nb.events.paths import value_at
from stream_nb.transport.base import Consumer, Messages, Offsets, Partition, Records, Topic
from stream_nb.worker.feedback.changelog import Changelog
from stream_nb.worker.feedback.entries import encode_entry
from stream_nb.worker.feedback.ledger import Entry, LabelledQuery, Rules
from stream_nb.worker.feedback.ownership import CLAIM_KEY
from stream_nb.worker.feedback.reading import MAX_ID_LENGTH
from stream_nb.worker.feedback.routed import decode_routed, prefix_for, split_key
from stream_nb.worker.feedback.routing import Routing
from stream_nb.worker.feedback.store import Store
from stream_nb.worker.feedback.watermark import Watermark
from stream_nb.worker.runtime.dead_letters import Original, dead_letters, record_size
from stream_nb.worker.runtime.group_stage import Delivery, GroupStage
from stream_nb.worker.runtime.stage import Context

_EXPIRED_AT_ONCE = 50_000
_KEEP_OTHERS_SECONDS = 3600.0
# By whether each event that is written adds to the model.
_OUTCOMES = {(): "unchanged", (True,): "learned", (False, True): "corrected", (False,): "retracted"}
# Far more than a key, a label and a weight add to a query's content.
_SURELY_ENOUGH_ROOM = 2**16


def _joined_so_far(assigned: list[Partition], consumer: Consumer) -> Offsets:
    """They are committed again with whatever housekeeping writes, so that a stale replica is fenced."""
    return dict.fromkeys(assigned, 0) | consumer.committed(assigned)


class _Outbox:
    """What one transaction will write."""

    def __init__(self) -> None:
        self.entries: dict[bytes, tuple[int, Entry]] = {}
        self.labels: list[tuple[bytes, bytes]] = []
        self.refused: list[tuple[Original, InvalidEvent]] = []
        self.outcomes = Counter[str]()


class Joining(GroupStage):
    pace = 0.1

    def __init__(self, context: Context, topics: Mapping[str, Topic], routing: Routing) -> None:
        settings = context.settings
        super().__init__("joining", context, topics, [settings.topics.by_id], transactional=True, of_join=True)
        self.progress.outputs = [settings.topics.labels, settings.topics.changelog]
        feedback, most_bytes = settings.feedback, 2 * settings.model.limits.event_bytes + 2**19
        self._rules = Rules(
            feedback.wait_seconds, feedback.remember_seconds, most_bytes, self._fits, feedback.precedence
        )
        self._routing = routing
        # The erased tenants of whom the store was last found to hold nothing, and the partitions that it was for.
        self._clean_of, self._clean_in = frozenset[bytes](), list[int]()
        self._format = format_for(settings.serving.events.format, settings.model.limits)
        self._last_held = dict.fromkeys(range(settings.feedback.partitions), self.clock.monotonic())

    def prepare(self) -> None:
        """All that has been routed is joined, wherever a new group is set to start."""

    @contextlib.contextmanager
    def resources(self) -> Iterator[None]:
        client, changelog = self.client, self.settings.topics.changelog
        identity = f"{changelog} {self.topics[changelog].id}"
        with (
            contextlib.closing(Store(Path(self.settings.feedback.store), identity)) as self._store,
            client.consumer() as reader,
            client.consumer(self._routing.group, uncommitted=True) as probe,
        ):
            self._changelog = Changelog(changelog, self._store, reader, probe)
            self._watermark = Watermark(probe, self.clock)
            yield

    def _catch_up(self, partitions: Iterable[int]) -> None:
        self.progress.blocked_by = f"it is reading {self.settings.topics.changelog}"
        self._changelog.catch_up(partitions, self.running)
        self.progress.blocked_by = None

    def transform(self, records: Records) -> list[Messages]:
        self._catch_up(records["partition"])
        outbox, now, erased = _Outbox(), self.clock.time(), self._routing.erased()
        entries = self._store.entries(list(set(records["key"])), now)
        for key, partition, value in zip(records["key"], records["partition"], records["value"], strict=True):
            if key == CLAIM_KEY or (erased and split_key(key)[0] in erased):
                continue
            if (entry := entries.get(key)) is None:
                entry = entries[key] = Entry()
            outbox.entries[key] = (partition, entry)
            changes, joined, refused = entry.add(decode_routed(value), now, self._rules)
            outbox.refused += refused
            if changes or joined:
                outbox.labels += [(split_key(key)[1], self._event(labelled)) for labelled in changes]
                outbox.outcomes[_OUTCOMES[tuple(labelled.weight > 0 for labelled in changes)]] += 1
        return self._messages(outbox)

    def _event(self, labelled: LabelledQuery) -> bytes:
        return self._format.encode(labelled.event(self._format, self.settings.serving.events))

    def _fits(self, labelled: LabelledQuery) -> bool:
        """What is learned must be retractable, and the retraction is the longer event."""
        event_bytes = self.settings.model.limits.event_bytes
        if len(labelled.content) + 6 * len(labelled.kept or b"") + _SURELY_ENOUGH_ROOM <= min(
            event_bytes, self.record_limit
        ):
            return True
        try:
            event = self._event(labelled.retracted())
        except InvalidEvent:
            return False
        name = value_at(self._format.decode(labelled.content), self.settings.serving.events.id)
        key = name.encode() if isinstance(name, str) else bytes(4 * MAX_ID_LENGTH)  # It is not kept if it is a key.
        return len(event) <= event_bytes and record_size(key, event) <= self.record_limit

    def _messages(self, outbox: _Outbox) -> list[Messages]:
        topics = self.settings.topics
        for outcome, count in outbox.outcomes.items():
            self.metrics.feedback.labels(outcome).inc(count)
        partitions = [partition for partition, _ in outbox.entries.values()]
        entries = [encode_entry(entry) for _, entry in outbox.entries.values()]
        return [
            Messages(topics.labels, [key for key, _ in outbox.labels], [event for _, event in outbox.labels]),
            Messages(topics.changelog, list(outbox.entries), entries, None, partitions),
            *dead_letters(self, outbox.refused),
        ]

    def housekeeping(self, consumer: Consumer, delivery: Delivery) -> None:
        assigned = [key for key in consumer.assignment() if key[1] in self._last_held]
        held = [partition for _, partition in assigned]
        if held:
            self._release_others(held)
            self._catch_up(held)
        self._erase(assigned, consumer, delivery)
        if not any(ids for partition in held for ids in self._due(partition, self.clock.time(), 1)):
            return
        joined = _joined_so_far(assigned, consumer)
        if (complete_until := self._watermark.advance(self._routing.input_partitions(), joined)) is not None:
            outbox = _Outbox()
            for partition in held:
                self._expire(partition, complete_until, outbox)
            if outbox.entries:
                delivery.deliver(self._messages(outbox), joined)

    def _erase(self, assigned: list[Partition], consumer: Consumer, delivery: Delivery) -> None:
        """Delete erased tenants' ids from the changelog, some at a time, and then from the disk."""
        erased, held = self._routing.erased(), sorted(partition for _, partition in assigned)
        if not (unchecked := erased - self._clean_of if held == self._clean_in else erased):
            return
        found = [entry for key in unchecked for entry in self._store.starting_with(prefix_for(key), _EXPIRED_AT_ONCE)]
        if found:
            self._store.owe_scrub()
        for partition in {partition for _, partition in found}.difference(held):
            self._changelog.keep_only(held)
            self._store.clear(partition)
        if ours := [(key, partition) for key, partition in found if partition in held][:_EXPIRED_AT_ONCE]:
            keys, partitions = map(list, zip(*ours, strict=True))
            deletions = Messages(self.settings.topics.changelog, keys, [None] * len(keys), None, partitions)
            delivery.deliver([deletions], _joined_so_far(assigned, consumer))
        if not found:
            self._store.scrub(erased)
            self._clean_of, self._clean_in = erased, held

    def _due(self, partition: int, moment: float, most: int) -> tuple[list[bytes], list[bytes]]:
        """Feedback that has waited long enough, and queries to forget.

        An expired query is kept a while, so that late feedback is told apart from feedback with none.
        """
        grace = self.settings.feedback.wait_seconds
        return (
            self._store.due(partition, waiting=True, before=moment, most=min(most, 1000)),
            self._store.due(partition, waiting=False, before=moment - grace, most=most),
        )

    def _expire(self, partition: int, moment: float, outbox: _Outbox) -> None:
        unanswered, forgotten = self._due(partition, moment, _EXPIRED_AT_ONCE)
        self._store.forget(forgotten)
        waited = self.settings.feedback.wait_seconds
        fault = InvalidEvent(f"no query with its id came within {waited:g} seconds, or it had expired", "no_query")
        for key, entry in self._store.entries(unanswered, self.clock.time()).items():
            outbox.refused += [(original, fault) for original in entry.give_up_waiting()]
            outbox.entries[key] = (partition, entry)

    def _release_others(self, held: list[int]) -> None:
        """Partitions that have moved stay on disk for a while, since they often come back."""
        self._changelog.keep_only(held)
        now = self.clock.monotonic()
        self._last_held |= dict.fromkeys(held, now)
        for partition in self._store.progress():
            if now - self._last_held.get(partition, 0) > _KEEP_OTHERS_SECONDS:
                self._store.clear(partition)
