"""Read parts of a topic, outside any group."""

import contextlib
import heapq
from collections.abc import Generator, Iterator, Mapping
from itertools import accumulate, count, islice, repeat
from operator import itemgetter
from typing import NamedTuple

from stream_nb.errors import BrokerError
from stream_nb.transport.base import MAX_POLL_RECORDS, MAX_SLICE_BYTES, Client, Records, Topic

ByPartition = dict[int, int]


class Bounds(NamedTuple):
    """Each partition's first offset, and the end of what is committed."""

    first: ByPartition
    end: ByPartition


def bounds_of(client: Client, name: str, topic: Topic, *, uncommitted: bool = False) -> Bounds:
    partitions = [(name, partition) for partition in range(topic.partitions)]
    with client.consumer(uncommitted=uncommitted) as consumer:
        ends = (consumer.earliest(partitions), consumer.latest(partitions))
    return Bounds(*({partition: offset for (_, partition), offset in end.items()} for end in ends))


def read_between(
    client: Client, name: str, starts: Mapping[int, int], ends: Mapping[int, int], *, uncommitted: bool = False
) -> Iterator[tuple[Records, ByPartition]]:
    """The records from each start to its end, in batches that may be empty, with how far reading has got.

    Raises `BrokerError` if it gets no further for a long time.
    """
    reached = dict(starts)
    if all(start >= ends[partition] for partition, start in starts.items()):
        return
    with client.consumer(uncommitted=uncommitted) as consumer:
        assigned, moved = set[int](), client.clock.monotonic()
        while unread := {partition for partition, offset in reached.items() if offset < ends[partition]}:
            if client.clock.monotonic() - moved > 6 * client.settings.timeout_seconds:
                raise BrokerError(f"Kafka has stopped sending partition {min(unread)} of {name}")
            if unread != assigned:
                consumer.assign({(name, partition): reached[partition] for partition in unread})
                assigned = unread
            polled = consumer.poll(0.05)
            places = enumerate(zip(polled["partition"], polled["offset"], strict=True))
            records = polled.take([row for row, (partition, offset) in places if offset < ends[partition]])
            for (_, partition), position in consumer.positions().items():
                if position > reached[partition]:
                    reached[partition], moved = min(position, ends[partition]), client.clock.monotonic()
            paused = client.clock.monotonic()
            yield records, dict(reached)
            moved += client.clock.monotonic() - paused  # The caller's time is not Kafka's.


def peek(client: Client, name: str, topic: Topic, each: int, *, newest: bool) -> Iterator[Records]:
    """What lies in every partition's newest or oldest `each` offsets."""
    first, ends = bounds_of(client, name, topic)
    starts = {p: max(offset, ends[p] - each) if newest else offset for p, offset in first.items()}
    ends = {p: min(end, starts[p] + each) for p, end in ends.items()}
    return (records for records, _ in read_between(client, name, starts, ends) if records)


def read_in_time_order(client: Client, name: str, starts: ByPartition, ends: ByPartition) -> Iterator[Records]:
    """Each partition's records stay in their order. Between partitions, the earlier timestamp comes first.

    It holds a consumer and about one poll for each partition.
    """
    with contextlib.ExitStack() as stack:
        readers = [
            stack.enter_context(contextlib.closing(_timed(client, name, partition, start, ends[partition])))
            for partition, start in sorted(starts.items())
        ]
        merged = heapq.merge(*readers, key=itemgetter(0))
        while batch := list(_up_to_a_slice(merged)):
            yield Records.gathered(batch)


def _timed(client: Client, name: str, partition: int, start: int, end: int) -> Generator[tuple[int, int, Records, int]]:
    """For each record: the latest timestamp so far, its size, its batch and its row."""
    latest = 0
    for records, _ in read_between(client, name, {partition: start}, {partition: end}):
        times = list(accumulate(records["timestamp"], max, initial=latest))
        sizes, latest = (len(value or b"") for value in records["value"]), times[-1]
        yield from zip(times[1:], sizes, repeat(records), count())


def _up_to_a_slice(timed: Iterator[tuple[int, int, Records, int]]) -> Iterator[tuple[Records, int]]:
    total = 0
    for _, size, records, row in islice(timed, MAX_POLL_RECORDS // 2):
        yield records, row
        if (total := total + size) > MAX_SLICE_BYTES:
            return
