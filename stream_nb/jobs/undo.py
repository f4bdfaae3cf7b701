"""Retract the labels that match, once, however often that is run or interrupted.

Each retraction names its label in a header, so the labels topic is the record of what has been undone. A label that
the feedback join may still retract is left to it: it is told to take back the verdict.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_nb.errors import InvalidSetting, StreamNBError
from stream_nb.events.formats import format_for
from stream_nb.events.parser import Parsed, Parser
from stream_nb.events.paths import Event, content_of, counted_paths, place, value_at
from stream_nb.events.reader import RecordReader
from stream_nb.jobs.undo_verdicts import Remembered, search_changelog
from stream_nb.model.columns.tenants import tenant_key
from stream_nb.model.kernels import Ints
from stream_nb.model.labels import scalar_text
from stream_nb.model.model import Model
from stream_nb.serving.label_reader import SLICE
from stream_nb.snapshots.compatibility import serving_for
from stream_nb.snapshots.location import Location
from stream_nb.transport import client_for
from stream_nb.transport.base import Messages, Records, persistently, require_topics
from stream_nb.transport.reading import ByPartition, bounds_of, read_between
from stream_nb.worker.settings import WorkerSettings

_HEADER = "stream_nb.undoes"
_RECORDS_A_TRANSACTION = 2000


class Selection(NamedTuple):
    """Every condition must hold. Times are in milliseconds, and `until` is left out."""

    where: Sequence[tuple[str, str]]
    since: int | None
    until: int | None

    def matches(self, event: Event, timestamp: int) -> bool:
        in_time = (self.since is None or timestamp >= self.since) and (self.until is None or timestamp < self.until)
        return in_time and all(wanted in _texts(value_at(event, path)) for path, wanted in self.where)


def _texts(value: Any) -> list[str | None]:
    return list(map(scalar_text, value if isinstance(value, list) else [value]))


class _Matched(NamedTuple):
    """A label or a retraction. `place` is its partition and offset, as the header spells them."""

    place: bytes
    key: bytes | None
    partition: int
    content: Event
    label: str
    weight: int
    tenant: str | None


@dataclasses.dataclass
class Plan:
    """`classes` counts the labels to retract, and `restored` the retractions to reverse."""

    inverses: Messages
    classes: Counter[str]
    restored: int
    remembered: Remembered | None
    # Whether the topic has lost records that the model learned.
    incomplete: bool

    @property
    def verdicts(self) -> int:
        return self.remembered.verdicts if self.remembered else 0

    @property
    def is_empty(self) -> bool:
        return not self.inverses.values and not self.verdicts


class Undoing:
    """Until it is closed it holds a transactional id, so that an earlier run can no longer write."""

    def __init__(self, settings: WorkerSettings, selection: Selection) -> None:
        if settings.serving.events.envelope == "debezium":
            raise InvalidSetting("the labels follow a table, so change its rows instead")
        # The model may keep older rules than the config's, and may have begun partway through the topic.
        stored = Location(settings.snapshots.location, settings.snapshots.options).newest()
        self._starts: ByPartition = {}
        if stored:
            model, serving = settings.model.following(stored.settings), serving_for(stored, settings.serving)
            settings = replace(settings, model=model, serving=serving)
            self._starts = {p: spans[0][0] for p, spans in stored.coverage.spans.items()} if stored.coverage else {}
        self._settings, self._selection, self._client = settings, selection, client_for(settings.kafka)
        self._model, events = Model(settings.model), settings.serving.events
        chosen = [path for path, _ in selection.where]
        self._reader = RecordReader(self._model.settings, settings.serving, settings.registry, "labels", chosen)
        self._parser = Parser(self._model.settings, events, labelled=True)
        self._format = format_for(events.format, settings.model.limits)
        self._paths = [*counted_paths(settings.model), events.id, events.label, *filter(None, [events.time]), *chosen]
        topics = settings.topics
        with persistently(self._client, self._client.cluster) as cluster:
            self._found = require_topics(
                cluster, [topics.labels, *([topics.changelog, topics.by_id] if topics.feedback else [])]
            )
        self._producer = self._client.producer(f"{topics.labels}.undo")
        # What has been read: every label's identity and weight, those that match, and what was undone or erased.
        self._identities, self._weights = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        self._matched = defaultdict[int, list[_Matched]](list)
        self._undone, self._erased = set[bytes](), set[bytes]()

    def close(self) -> None:
        self._producer.close()

    def plan(self, on_progress: Callable[[float], None]) -> Plan:
        client, topics, found = self._client, self._settings.topics, self._found
        # Ends count open transactions, and reading waits for them: an earlier run's retractions may lie behind one.
        first, ends = bounds_of(client, topics.labels, found[topics.labels], uncommitted=True)
        starts = {partition: max(offset, self._starts.get(partition, 0)) for partition, offset in first.items()}
        self._read(starts, ends, on_progress, matching=True)
        remembered = None
        if topics.feedback:
            remembered = search_changelog(client, self._settings, found[topics.changelog], self._selection.matches)
            # What the join has let go of since, it has also retracted.
            later = bounds_of(client, topics.labels, found[topics.labels], uncommitted=True).end
            self._read(ends, later, lambda _: None, matching=False)
        chosen = list(self._choose(remembered))
        classes = Counter(matched.label for matched, weight in chosen if weight < 0)
        incomplete = any(offset > self._starts.get(partition, 0) for partition, offset in first.items())
        return Plan(self._inverses(chosen), classes, len(chosen) - classes.total(), remembered, incomplete)

    def _read(
        self, starts: ByPartition, ends: ByPartition, on_progress: Callable[[float], None], *, matching: bool
    ) -> None:
        total = max(sum(ends.values()) - sum(starts.values()), 1)
        for polled, reached in read_between(self._client, self._settings.topics.labels, starts, ends):
            on_progress(1 - (sum(ends.values()) - sum(reached.values())) / total)
            for records in polled.slices(SLICE):
                parsed = self._reader.parse(records)
                self._identities.append(self._model.identities(parsed.batch, parsed.targets))
                self._weights.append(parsed.targets.weights)
                self._erased.update(parsed.erasures)
                self._note(records, parsed, self._identities[-1], matching=matching)

    def _note(self, records: Records, parsed: Parsed, identities: Ints, *, matching: bool) -> None:
        targets, tenants = parsed.targets, parsed.batch.tenants
        for at, (row, event) in enumerate(zip(parsed.rows, parsed.events, strict=True)):
            if undoes := dict(records["headers"][row] or ()).get(_HEADER):
                self._undone.add(undoes)
            elif matching and targets.weights[at] and self._selection.matches(event, records["timestamp"][row]):
                partition, label = records["partition"][row], targets.names[targets.codes[at]]
                where, content = f"{partition} {records['offset'][row]}".encode(), content_of(event, self._paths)
                matched = _Matched(
                    where,
                    records["key"][row],
                    partition,
                    content,
                    label,
                    int(targets.weights[at]),
                    tenants[at] if tenants else None,
                )
                self._matched[int(identities[at])].append(matched)

    def _read_back(self, values: Sequence[bytes]) -> Iterator[Parsed]:
        for start in range(0, len(values), SLICE):
            yield self._parser.parse(self._format.decode_all(values[start : start + SLICE]))

    def _standing(self, remembered: Remembered | None) -> dict[int, int]:
        """The net weight of each identity that matched, without what the join answers for."""
        identities, weights = list(self._identities), list(self._weights)
        for parsed in self._read_back(remembered.taught if remembered else []):
            identities.append(self._model.identities(parsed.batch, parsed.targets))
            weights.append(-parsed.targets.weights)
        everything, wanted = np.concatenate(identities), np.array(sorted(self._matched), np.int64)
        rows, net = np.isin(everything, wanted), np.zeros(len(wanted), np.int64)
        np.add.at(net, np.searchsorted(wanted, everything[rows]), np.concatenate(weights)[rows])
        return dict(zip(wanted.tolist(), net.tolist(), strict=True))

    def _choose(self, remembered: Remembered | None) -> Iterator[tuple[_Matched, int]]:
        """Records with the weight that cancels each. A label that has been retracted already is left alone."""
        standing, joins_ids = self._standing(remembered), remembered.ids if remembered else set()
        for identity, found in self._matched.items():
            if self._erased and (tenant := found[0].tenant) and tenant_key(tenant) in self._erased:
                continue
            left = [matched for matched in found if matched.place not in self._undone]
            net = min(sum(matched.weight for matched in left), max(standing[identity], 0))
            for matched in reversed(left):
                if net * matched.weight > 0 and (net > 0 or matched.key not in joins_ids):
                    part = min(net, matched.weight, key=abs)
                    net -= part
                    yield matched, -part

    def _inverses(self, chosen: Sequence[tuple[_Matched, int]]) -> Messages:
        """In `events.format`, whatever schema their labels had. Each is read back, to be sure that it cancels."""
        values = []
        for matched, weight in chosen:
            place(matched.content, self._settings.serving.events.weight_path, weight)
            values.append(self._format.encode(matched.content))
        for parsed in self._read_back(values):
            if parsed.faults or not self._matched.keys() >= set(
                self._model.identities(parsed.batch, parsed.targets).tolist()
            ):
                cause = parsed.faults[0][1] if parsed.faults else "events.format would change its content"
                raise StreamNBError(f"a label cannot be retracted, so nothing was done: {cause}")
        keys, partitions = [matched.key for matched, _ in chosen], [matched.partition for matched, _ in chosen]
        return Messages(
            self._settings.topics.labels,
            keys,
            values,
            [[(_HEADER, matched.place)] for matched, _ in chosen],
            partitions,
        )

    def carry_out(self, plan: Plan) -> None:
        for messages in (plan.inverses, *([plan.remembered.undos] if plan.remembered else [])):
            for start in range(0, len(messages.values), _RECORDS_A_TRANSACTION):
                self._producer.begin()
                self._producer.send(
                    messages.take(
                        messages.topic, range(start, min(start + _RECORDS_A_TRANSACTION, len(messages.values)))
                    )
                )
                self._producer.commit({}, None)
