"""Read a few records of a topic, outside any group."""

import time
from collections.abc import Iterator

from stream_nb.transport.base import Client, Records, Topic
from stream_nb.worker.resuming import bounds_of


def peek(client: Client, name: str, topic: Topic, each: int, *, newest: bool) -> Iterator[Records]:
    """About `each` of every partition's newest or oldest records, as far as they come in time.

    Each batch is of one partition.
    """
    first, ends = bounds_of(client, name, topic)
    starts = {p: max(offset, ends[p] - each) if newest else offset for p, offset in first.items()}
    ends = {p: min(end, starts[p] + each) for p, end in ends.items()}
    unread = {(name, p): start for p, start in starts.items() if start < ends[p]}
    deadline = time.monotonic() + client.settings.timeout_seconds
    with client.consumer() as consumer:
        consumer.assign(unread)
        while unread and time.monotonic() < deadline:
            records = consumer.poll(0.1)
            for _, partition in unread:
                if rows := [row for row, other in enumerate(records["partition"]) if other == partition]:
                    yield records.take(rows[:each])
            positions = consumer.positions()
            unread = {key: start for key, start in unread.items() if positions.get(key, start) < ends[key[1]]}
