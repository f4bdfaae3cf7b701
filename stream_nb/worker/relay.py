"""A stage that shares topics through a consumer group and publishes something for their records."""

import abc
import contextlib
import time
import uuid
from collections.abc import Iterator, Sequence

from stream_nb.transport.base import Consumer, Messages, Offsets, Records
from stream_nb.worker.delivery import AtLeastOnce, ExactlyOnce
from stream_nb.worker.stage import IDLE_POLL_SECONDS, Shared, Stage

Delivery = AtLeastOnce | ExactlyOnce

# kafka-python can miss a fetch that completes just as a poll starts to wait, until that poll ends.
_BUSY_POLL_SECONDS = 0.01
_BUSY_FOR_SECONDS = 0.2
_CHORES_EVERY_SECONDS = 1.0


class Relay(Stage):
    # A turn takes at least this long, so that under load records gather into batches.
    pace = 0.0

    def __init__(self, name: str, shared: Shared, group: str, topics: Sequence[str], *, transactional: bool) -> None:
        super().__init__(name, shared)
        self.group, self.inputs = group, topics
        replica = shared.settings.kafka.instance_id or uuid.uuid4().hex
        self._transactional_id = f"{group}.{replica}" if transactional else None

    @abc.abstractmethod
    def transform(self, records: Records) -> list[Messages]: ...

    @contextlib.contextmanager
    def resources(self) -> Iterator[None]:
        """Hold whatever else a session needs."""
        yield

    def chores(self, consumer: Consumer, delivery: Delivery) -> None:
        """Runs between batches, about once a second."""

    def session(self) -> None:
        # The producer comes first: it aborts any transaction that this replica left open.
        with (
            self.producer(self._transactional_id) as producer,
            self.resources(),
            self.shared.client.consumer(self.group, member=True) as consumer,
        ):
            delivery = (ExactlyOnce if self._transactional_id else AtLeastOnce)(consumer, producer)

            def before_revoke() -> Offsets:
                # This commit may fail unseen, so positions are compared with the group's afresh.
                self.reached = {}
                return delivery.before_revoke()

            consumer.subscribe(self.inputs, before_revoke)
            self.reached = {}
            self._relay(consumer, delivery)
            delivery.settle()

    def _relay(self, consumer: Consumer, delivery: Delivery) -> None:
        only_topic = self.inputs[0] if len(self.inputs) == 1 else None
        busy_until = chores_due = 0.0
        while self.running():
            records = consumer.poll(_BUSY_POLL_SECONDS if self.last_beat < busy_until else IDLE_POLL_SECONDS)
            polled = time.monotonic()
            offsets = records.next_offsets(only_topic)
            delivery.deliver(self.transform(records) if records else [], offsets)
            self.reached = self.reached | offsets
            if polled >= chores_due:
                delivery.deliver([], self._unclaimed_positions(consumer))
                self.chores(consumer, delivery)
                chores_due = polled + _CHORES_EVERY_SECONDS
            if records:
                busy_until = polled + _BUSY_FOR_SECONDS
                if (rest := polled + self.pace - time.monotonic()) > 0:
                    time.sleep(rest)

    def _unclaimed_positions(self, consumer: Consumer) -> Offsets:
        """Positions that no batch will commit: past transaction markers, or kept through a rebalance."""
        positions = consumer.positions()
        unmet = [partition for partition in positions if partition not in self.reached]
        known = (consumer.committed(unmet) if unmet else {}) | self.reached
        self.reached = positions
        return {p: offset for p, offset in positions.items() if offset > known.get(p, 0)}
