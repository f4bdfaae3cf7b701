"""Which records of the labels topic a model has read."""

import math
from collections import Counter
from itertools import pairwise

import msgspec

from stream_nb.errors import SnapshotError

Span = tuple[int, int]
_NO_RECORD = -2  # As an epoch. Kafka gives -1 for one that it does not know.


class LastRecord(msgspec.Struct, array_like=True, frozen=True):
    """Enough of a record to tell it from another at the same offset. `checksum` is the CRC-32 of its value."""

    offset: int
    epoch: int
    timestamp: int
    checksum: int

    @classmethod
    def none_from(cls, offset: int) -> LastRecord:
        """For a partition that has shown only transaction markers and aborted records, from this offset on."""
        return cls(offset, _NO_RECORD, 0, 0)

    @property
    def exists(self) -> bool:
        return self.epoch != _NO_RECORD


class Coverage(msgspec.Struct, kw_only=True):
    """Each partition has rising spans `[first, next)`. An empty span marks a position.

    `partitions` is how many the topic had, and `rejected` counts the bad labels by reason.
    `cuts` has the partitions that a replay began late: at a time in milliseconds, or at an offset (None).
    `marks` say how far a table's first snapshot has got in each partition, for a topic of changes.
    `seeds` are the digests of the parts of the model that came from no topic.
    `calibrated_at` is how far the model had read at its last fit, if it has learned labels since.
    """

    topic: str
    topic_id: str | None
    partitions: int
    spans: dict[int, list[Span]]
    rejected: dict[str, int] = {}
    accepted_gaps: list[str] = []
    last_records: dict[int, LastRecord] = {}
    cuts: dict[int, int | None] = {}
    marks: dict[int, str] = {}
    seeds: list[str] = []
    calibrated_at: dict[int, int] = {}

    @classmethod
    def starting_at(cls, topic: str, topic_id: str | None, partitions: int, starts: dict[int, int]) -> Coverage:
        spans = {partition: [(start, start)] for partition, start in starts.items()}
        return cls(topic=topic, topic_id=topic_id, partitions=partitions, spans=spans)

    @property
    def next_offsets(self) -> dict[int, int]:
        return {partition: spans[-1][1] for partition, spans in sorted(self.spans.items())}

    def advance(self, partition: int, next_offset: int) -> None:
        first, reached = self.spans[partition][-1]
        if next_offset > reached and partition not in self.last_records:
            self.last_records[partition] = LastRecord.none_from(reached)
        self.spans[partition][-1] = (first, max(reached, next_offset))

    def extend_to(self, partitions: int) -> None:
        """Take in partitions added to the topic, each from its first record."""
        since = self._since()
        for partition in range(self.partitions, partitions):
            self.spans[partition] = [(0, 0)]
            if since:
                self.cuts[partition] = since
        self.partitions = max(self.partitions, partitions)

    def reject(self, reason: str) -> None:
        self.rejected[reason] = self.rejected.get(reason, 0) + 1

    def _since(self) -> int:
        """The earliest time at which any partition begins, or 0."""
        cuts = (self.cuts.get(partition, 0) for partition in self.spans)
        return min((cut for cut in cuts if cut is not None), default=0)

    def absent_partitions(self) -> list[str]:
        return [f"all of partition {p}" for p in range(self.partitions) if p not in self.spans]

    def gaps(self) -> list[str]:
        """What was skipped without anyone asking: whole partitions, their first parts, and holes.

        To begin every partition at one time is to forget what came before, and leaves no gap.
        """
        gaps, since = self.absent_partitions(), self._since()
        for partition, spans in sorted(self.spans.items()):
            if self.cuts.get(partition, 0) != since and spans[0][0] > 0:
                gaps.append(f"what lies before offset {spans[0][0]} of partition {partition}")
            gaps += [describe(partition, before[1], after[0]) for before, after in pairwise(spans)]
        return [gap for gap in gaps if gap not in self.accepted_gaps]

    def merged(self, other: Coverage) -> Coverage:
        """Raises `SnapshotError` if a record would count twice."""
        recreated = self.topic_id and other.topic_id and self.topic_id != other.topic_id
        if self.topic != other.topic or recreated:
            raise SnapshotError(
                f"they were read from different topics: {self.topic} (id {self.topic_id}) "
                f"and {other.topic} (id {other.topic_id})"
            )
        spans = {
            partition: _join(partition, self.spans.get(partition, []) + other.spans.get(partition, []))
            for partition in sorted(self.spans.keys() | other.spans.keys())
        }
        cuts, last_records = {}, {}
        for partition in spans:
            parts = [part for part in (self, other) if partition in part.spans]
            first = min(parts, key=lambda part: (part.spans[partition][0][0], _lateness(part.cuts.get(partition, 0))))
            last = max(parts, key=lambda part: part.spans[partition][-1][1])
            if partition in first.cuts:
                cuts[partition] = first.cuts[partition]
            if partition in last.last_records:
                last_records[partition] = last.last_records[partition]
        return Coverage(
            topic=self.topic,
            topic_id=self.topic_id or other.topic_id,
            partitions=max(self.partitions, other.partitions),
            spans=spans,
            rejected=dict(Counter(self.rejected) + Counter(other.rejected)),
            accepted_gaps=self.accepted_gaps + other.accepted_gaps,
            last_records=last_records,
            cuts=cuts,
            marks=self.marks | other.marks,
            seeds=self.seeds + other.seeds,
        )


def describe(partition: int, first: int, stop: int) -> str:
    return f"offsets {first} to {stop - 1} of partition {partition}"


def _lateness(cut: int | None) -> float:
    return math.inf if cut is None else cut


def _join(partition: int, spans: list[Span]) -> list[Span]:
    joined: list[Span] = []
    for first, stop in sorted(spans):
        if not joined or first > joined[-1][1]:
            joined.append((first, stop))
            continue
        if first < min(stop, joined[-1][1]):
            overlap = describe(partition, first, min(stop, joined[-1][1]))
            raise SnapshotError(f"they overlap: {overlap} would count twice")
        joined[-1] = (joined[-1][0], max(stop, joined[-1][1]))
    return joined
