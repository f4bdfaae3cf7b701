"""Send dead letters that now parse back to their topics, once, however often that is run or interrupted.

In the same transaction as each copy, a note goes to the dead-letter topic. It outlives the letters that it answers.
"""

import dataclasses
import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from stream_nb.errors import InvalidEvent
from stream_nb.events.reader import RecordReader
from stream_nb.snapshots.location import Location
from stream_nb.transport import client_for
from stream_nb.transport.base import Messages, persistently, require_topics
from stream_nb.transport.reading import bounds_of, read_between
from stream_nb.worker.feedback.reading import FeedbackEvent, FeedbackReader
from stream_nb.worker.runtime.dead_letters import REDRIVEN, Letter, Original, facts_about
from stream_nb.worker.settings import WorkerSettings

_LETTERS_A_TRANSACTION = 2000
STILL_BAD = "would be refused again"
IN_THE_TOPIC = "still in the labels topic, so a copy would count twice. `stream-nb replay` learns them"
MAYBE_LEARNED = "gone from the labels topic, but the newest snapshot may have learned them first"
OVERRULED = "later feedback has the same id, and a copy would overrule it"
GONE = "cut to fit the dead-letter topic, and the whole record is gone"
FOREIGN = "from a topic that the config does not read"


class Identity(NamedTuple):
    """`content` is a hash, since a topic that is recreated uses its offsets again."""

    topic: str
    partition: int
    offset: int
    content: bytes

    @classmethod
    def of(cls, letter: Letter) -> Identity:
        original = letter.original
        content = original.value or b""
        if letter.reason != REDRIVEN:
            content = hashlib.sha256(content).hexdigest()[:32].encode()
        return cls(original.topic, original.partition, original.offset, content)


@dataclasses.dataclass
class Plan:
    """Each record counts once. `left` is by topic and cause. `examples` has an error for each topic that has any."""

    to_send: dict[Identity, str] = dataclasses.field(default_factory=dict)
    left: Counter[tuple[str, str]] = dataclasses.field(default_factory=Counter)
    examples: dict[str, str] = dataclasses.field(default_factory=dict)
    sent_before: int = 0


class Redriving:
    """Until it is closed it holds a transactional id, so that an earlier run can no longer write."""

    def __init__(self, settings: WorkerSettings, reasons: Collection[str]) -> None:
        stored = Location(settings.snapshots.location, settings.snapshots.options).newest()
        self._coverage = stored and stored.coverage
        self._settings, self._reasons, self._client = settings, reasons, client_for(settings.kafka)
        self._names = names = settings.topics
        self._sources = [name for name in (names.labels, names.queries, names.feedback) if name]
        with persistently(self._client, self._client.cluster) as cluster:
            found = require_topics(cluster, [*self._sources, names.dead_letters])
        self._producer = self._client.producer(f"{names.dead_letters}.redrive")
        # Ends count open transactions, and reading waits for them: an earlier run's notes may lie behind one.
        self._bounds = {name: bounds_of(self._client, name, topic, uncommitted=True) for name, topic in found.items()}
        self._readers = {names.labels: RecordReader(settings.model, settings.serving, settings.registry, "labels")}
        self._readers.setdefault(names.queries or "", settings.query_reader())
        self._feedback_reader = FeedbackReader(settings)

    def close(self) -> None:
        self._producer.close()

    def plan(self, on_progress: Callable[[float], None]) -> Plan:
        sent, plan = set[Identity](), Plan()
        verdicts: dict[Identity, str | None] = {}
        feedback: dict[Identity, FeedbackEvent] = {}
        for batch in self._letters(on_progress):
            by_topic = defaultdict[str, dict[Identity, Letter]](dict)
            for _, letter in batch:
                if letter.reason == REDRIVEN:
                    sent.add(Identity.of(letter))
                elif (identity := Identity.of(letter)) not in verdicts:
                    by_topic[identity.topic][identity] = letter
            for topic, letters in by_topic.items():
                for (identity, letter), read in zip(letters.items(), self._try(topic, letters.values()), strict=True):
                    verdicts[identity] = self._objection(letter, read)
                    if verdicts[identity] is None:
                        plan.to_send[identity] = letter.reason
                        feedback |= {identity: read} if isinstance(read, FeedbackEvent) else {}
                    elif verdicts[identity] == STILL_BAD:
                        plan.examples.setdefault(topic, str(read))
        verdicts |= dict.fromkeys(self._overruled({i: f for i, f in feedback.items() if i not in sent}), OVERRULED)
        plan.sent_before = len(sent & verdicts.keys())
        plan.left.update((i.topic, verdict) for i, verdict in verdicts.items() if verdict and i not in sent)
        plan.to_send = {i: reason for i, reason in plan.to_send.items() if not verdicts[i] and i not in sent}
        return plan

    def _letters(self, on_progress: Callable[[float], None]) -> Iterator[list[tuple[int, Letter]]]:
        """Each with the partition that it is in, and made whole if it can be."""
        first, ends = self._bounds[self._names.dead_letters]
        total = max(sum(ends.values()) - sum(first.values()), 1)
        for polled, reached in read_between(self._client, self._names.dead_letters, first, ends):
            for records in polled.slices(_LETTERS_A_TRANSACTION):
                found = ((records["partition"][row], Letter.at(records, row)) for row in range(len(records)))
                yield [
                    (partition, self._whole(letter))
                    for partition, letter in found
                    if letter and (not self._reasons or letter.reason in (*self._reasons, REDRIVEN))
                ]
            on_progress(1 - (sum(ends.values()) - sum(reached.values())) / total)

    def _whole(self, letter: Letter) -> Letter:
        cut = letter.original
        if letter.full_size is None or not self._still_holds(cut):
            return letter
        span = {cut.partition: cut.offset}, {cut.partition: cut.offset + 1}
        for records, _ in read_between(self._client, cut.topic, *span):
            value = (records["value"][0] or b"") if records else None
            if value is not None and len(value) == letter.full_size and value.startswith(cut.value or b""):
                return letter._replace(original=Original.of(records, 0), full_size=None)
        return letter

    def _still_holds(self, original: Original) -> bool:
        if original.topic not in self._sources:
            return False
        first, ends = self._bounds[original.topic]
        return first.get(original.partition, 0) <= original.offset < ends.get(original.partition, 0)

    def _try(self, topic: str, letters: Collection[Letter]) -> list[FeedbackEvent | InvalidEvent | None]:
        """What the worker would make of each now: a fault, what feedback says, or None for any other event."""
        originals = [letter.original for letter in letters]
        columns: dict[str, Any] = {
            name: [getattr(each, name) for each in originals] for name in Original.__struct_fields__
        }
        columns["timestamp"] = [round(1000 * self._client.clock.time())] * len(originals)
        found: dict[int, Any] = {}
        if topic == self._names.feedback:
            found = dict(self._feedback_reader.read(columns))
        elif topic in self._readers:
            found = dict(self._readers[topic].parse(columns).faults)
        return [found.get(row) for row in range(len(originals))]

    def _objection(self, letter: Letter, read: object) -> str | None:
        original = letter.original
        if original.topic not in self._sources:
            return FOREIGN
        if letter.full_size is not None:
            return GONE
        if isinstance(read, InvalidEvent):
            return STILL_BAD
        if original.topic != self._names.labels:
            return None
        if self._still_holds(original):
            return IN_THE_TOPIC
        return None if self._is_outside_the_model(original) else MAYBE_LEARNED

    def _is_outside_the_model(self, label: Original) -> bool:
        """Only a model that has passed over its offset, and has no history from a file, is sure not to have it."""
        coverage = self._coverage
        if not coverage or coverage.seeds or self._settings.serving.events.envelope == "debezium":
            return False
        spans = coverage.spans.get(label.partition, [(0, 0)])
        return label.offset < spans[-1][0] and not any(first <= label.offset < stop for first, stop in spans)

    def _overruled(self, candidates: dict[Identity, FeedbackEvent]) -> list[Identity]:
        """A copy would be the newest word of its source on its id, unless revisions say which that is."""
        if not candidates or self._settings.feedback.revision:
            return []

        def subject(event: FeedbackEvent) -> object:
            return event.tenant, event.id, event.source if self._settings.feedback.precedence else None

        # By subject and partition, the last record. It starts with the candidates, which may have left the topic.
        lasts = defaultdict[object, dict[int, tuple[int, int, int]]](dict)
        for identity, event in sorted(candidates.items()):
            lasts[subject(event)][identity.partition] = (0, identity.partition, identity.offset)
        name = str(self._names.feedback)
        for records, _ in read_between(self._client, name, *self._bounds[name]):
            for row, read in self._feedback_reader.read(records):
                if isinstance(read, FeedbackEvent) and subject(read) in lasts:
                    timestamp, partition, offset = (records[key][row] for key in ("timestamp", "partition", "offset"))
                    lasts[subject(read)][partition] = (timestamp, partition, offset)
        return [i for i, event in candidates.items() if max(lasts[subject(event)].values())[1:] != i[1:3]]

    def carry_out(self, plan: Plan, on_progress: Callable[[float], None]) -> None:
        unsent = set(plan.to_send)
        for batch in self._letters(on_progress):
            chosen: dict[Identity, tuple[int, Original]] = {}
            for partition, letter in batch:
                if letter.reason != REDRIVEN and (identity := Identity.of(letter)) in unsent:
                    unsent.remove(identity)
                    chosen[identity] = partition, letter.original
            if chosen:
                self._producer.begin()
                for topic in {identity.topic for identity in chosen}:
                    self._producer.send(
                        self._copies(topic, [each for _, each in chosen.values() if each.topic == topic])
                    )
                self._producer.send(self._notes(chosen))
                self._producer.commit({}, None)

    def _copies(self, topic: str, originals: Sequence[Original]) -> Messages:
        keys, values, headers = ([getattr(each, name) for each in originals] for name in ("key", "value", "headers"))
        partitions = [original.partition % len(self._bounds[topic].end) for original in originals]
        return Messages(topic, keys, values, headers, partitions)

    def _notes(self, chosen: dict[Identity, tuple[int, Original]]) -> Messages:
        """Each has a key of its own, in case the topic is compacted."""
        return Messages(
            self._names.dead_letters,
            [f"{REDRIVEN}/{i.topic}/{i.partition}/{i.offset}/".encode() + i.content for i in chosen],
            [identity.content for identity in chosen],
            [facts_about(original, REDRIVEN, "`stream-nb redrive` sent it again") for _, original in chosen.values()],
            [partition for partition, _ in chosen.values()],
        )
