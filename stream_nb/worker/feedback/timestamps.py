"""Keep a timestamp that lies in the future from outranking all that comes after it."""

from collections.abc import Iterable, Sequence
from itertools import repeat

from stream_nb.transport.base import Offsets, Partition

# Clocks this close to the worker's are taken at their word.
_TOLERANCE_MS = 1000


class TimestampCheck:
    """`ends` are where the partitions ended at `now`. What lies before them was written at no known time."""

    def __init__(self, ends: Offsets, now: float) -> None:
        self._ends = ends
        self._last_believed: dict[Partition, int] = {}
        self._now = self._poll_before = round(1000 * now)

    def polled(self, now: float) -> None:
        self._poll_before, self._now = self._now, round(1000 * now)

    def corrections(
        self, topic: str, partitions: Sequence[int], offsets: Sequence[int], timestamps: Sequence[int]
    ) -> Iterable[int | None]:
        """For each of some records, in the order in which they were read."""
        if min(timestamps) < 0 or max(timestamps) > self._now + _TOLERANCE_MS:
            return list(map(self._correction, zip(repeat(topic), partitions), offsets, timestamps))
        for partition, timestamp in dict(zip(partitions, timestamps, strict=True)).items():
            self._last_believed[topic, partition] = timestamp
        return repeat(None)

    def _correction(self, partition: Partition, offset: int, timestamp: int) -> int | None:
        """None for a timestamp that can be true. For any other, the last time known to be before the record."""
        if 0 <= timestamp <= self._now + _TOLERANCE_MS:
            self._last_believed[partition] = timestamp
            return None
        if offset >= self._ends.get(partition, 0):
            return self._poll_before
        return self._last_believed.get(partition, 0)
