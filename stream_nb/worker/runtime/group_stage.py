"""A stage that shares topics through a consumer group and publishes something for their records."""

import abc
import contextlib
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence

from stream_nb.errors import BrokerError, ProducerFenced
from stream_nb.transport.base import Consumer, Messages, Offsets, Partition, Records, Subscription, Topic
from stream_nb.worker.runtime.delivery import AtLeastOnce, ExactlyOnce
from stream_nb.worker.runtime.stage import IDLE_POLL_SECONDS, Context, Stage, Turns

Delivery = AtLeastOnce | ExactlyOnce

# kafka-python can miss a fetch that completes just as a poll starts to wait, until that poll ends.
_BUSY_POLL_SECONDS = 0.01
_BUSY_FOR_SECONDS = 0.2
_HOUSEKEEPING_EVERY_SECONDS = 1.0
# Long enough for a rival to join the group, and for a heartbeat to tell of it.
_RIVAL_SECONDS = 5.0
_JOIN_SECONDS = 30.0
# A stage whose batch has taken this long counts as behind for a while.
_LONG_BATCH_SECONDS, _BEHIND_FOR_SECONDS = 0.01, 1.0
# A stage that gives way rests for this many times as long as its turn took, up to a limit.
_REST_FACTOR, _LONGEST_REST_SECONDS = 6, 3.0


class GroupStage(Stage):
    # A turn takes at least this long, so that under load records gather into batches.
    pace = 0.0

    def __init__(
        self,
        name: str,
        context: Context,
        topics: Mapping[str, Topic],
        inputs: Sequence[str],
        *,
        transactional: bool,
        of_join: bool = False,
    ) -> None:
        """`topics` is kept up to date by the monitoring stage.

        A stage `of_join` has a group of its own, named for the feedback join's and for the stage.
        """
        super().__init__(name, context)
        self.topics = topics
        kafka, join_group = self.settings.kafka, self.settings.join_group
        suffix = f".{name}" if of_join else ""
        self.group, self.inputs = (join_group if of_join else kafka.group) + suffix, inputs
        self.progress.group, self.progress.topics = self.group, inputs
        self._instance_id = kafka.instance_id
        if kafka.instance_id and of_join and join_group != kafka.group:  # That group may use the same ids.
            self._instance_id = f"{kafka.instance_id}.{zlib.crc32(kafka.group.encode()):x}"
        replica = kafka.instance_id or uuid.uuid4().hex
        self._transactional_id = f"{kafka.group}{suffix}.{replica}" if transactional else None
        # Where reading stands in each partition whose offset is known to be committed or pending.
        self._reached: Offsets = {}
        self.gives_way_to: GroupStage | None = None
        self._behind_until = 0.0

    @property
    def is_behind(self) -> bool:
        """Any thread may ask."""
        return self.clock.monotonic() < self._behind_until

    @abc.abstractmethod
    def transform(self, records: Records) -> list[Messages]: ...

    @contextlib.contextmanager
    def resources(self) -> Iterator[None]:
        """Hold whatever else a session needs."""
        yield

    def after_poll(self) -> None:
        """Runs whether or not there were records."""

    def housekeeping(self, consumer: Consumer, delivery: Delivery) -> None:
        """Runs between batches, about once a second."""

    def prepare(self) -> None:
        """If a new group is to skip what its topics hold, commit their ends before it joins.

        Left to the client, a partition with no commit would start at its end again after every restart.
        """
        client, topics = self.client, self.topics
        if not client.starts_at_end:
            return
        with client.consumer(self.group) as consumer:
            for name in self.inputs:
                partitions = [(name, partition) for partition in range(topics[name].partitions)]
                if not consumer.committed(partitions):
                    ends = consumer.latest(partitions)
                    with contextlib.suppress(BrokerError):  # A replica that has joined has done this already.
                        consumer.commit(ends)

    def session(self) -> Turns:
        # The producer comes first: it aborts any transaction that this replica left open.
        with (
            self.producer(self._transactional_id) as producer,
            self.resources(),
            self.client.consumer(self.group, member=True, instance_id=self._instance_id) as consumer,
        ):
            delivery: Delivery
            if self._transactional_id:
                delivery = ExactlyOnce(consumer, producer)
            else:
                delivery = AtLeastOnce(consumer, producer, self.clock)

            def before_revoke() -> Offsets:
                # This commit may fail unseen, so positions are compared with the group's afresh.
                self._reached = {}
                return delivery.before_revoke()

            self._subscribed, self._reached = {name: self.topics[name] for name in self.inputs}, {}
            self._subscribed_at = self.clock.monotonic()
            consumer.subscribe(
                Subscription(self._subscribed, before_revoke, lambda held: self._take_up(consumer, held))
            )
            try:
                yield from self._relay(consumer, delivery)
                delivery.commit()
            except ProducerFenced:
                yield from self._listen_for_rival(consumer)
                raise
            finally:
                # A member with an instance id that merely reconnects gets its old share back, however stale.
                leaving = not self.running() or self._must_rejoin()
                self.progress.held = None
                if leaving:
                    self.progress.reconnect.clear()
                    consumer.leave()

    def _must_rejoin(self) -> bool:
        """Once asked to, it waits a while to be in the group, since only a member can leave it."""
        if not self.progress.reconnect.is_set():
            return False
        return self.progress.held is not None or self.clock.monotonic() - self._subscribed_at > _JOIN_SECONDS

    def _take_up(self, consumer: Consumer, partitions: list[Partition]) -> Offsets:
        """Returns a fresh start for each partition whose committed offset is in an earlier topic of its name."""
        self.progress.held, self.progress.blocked_by = set(partitions), None
        if any(partition >= self._subscribed[name].partitions for name, partition in partitions):
            self._require_same_topics(partitions)
        commits = consumer.commits(partitions)
        stale = [partition for partition, commit in commits.items() if not commit.is_of(self._subscribed[partition[0]])]
        if stale:
            self._require_same_topics()
        if partitions and not self.progress.reconnect.is_set():
            stale += [partition for partition in partitions if partition[0] in self.progress.recreated]
            self.progress.recreated = frozenset()
        return dict.fromkeys(stale, 0)

    def _require_same_topics(self, partitions: Sequence[Partition] = ()) -> None:
        """And that they have these partitions."""
        with self.client.cluster() as cluster:
            found = cluster.describe(self.inputs)
        for name, topic in found.items():
            gone = any(partition >= topic.partitions for other, partition in partitions if other == name)
            if gone or topic.replaces(self._subscribed[name]):
                self.progress.reconnect.set()
                raise BrokerError(f"{name} was recreated")

    def _listen_for_rival(self, consumer: Consumer) -> Turns:
        """Raises `BrokerRefusal` if another replica has this one's instance id, and so its transactional id.

        A transaction that timed out looks the same. Reconnecting at once would fence a rival in turn, for ever.
        """
        deadline = self.clock.monotonic() + _RIVAL_SECONDS
        while self._instance_id and self.running() and self.clock.monotonic() < deadline:
            consumer.poll(0.1)
            yield 0.0

    def _relay(self, consumer: Consumer, delivery: Delivery) -> Turns:
        only_topic = self.inputs[0] if len(self.inputs) == 1 else None
        busy_until = housekeeping_due = 0.0
        while self.running() and not self._must_rejoin():
            began = self.clock.monotonic()  # With a backlog a poll does not wait, but a slow client works in it.
            records = consumer.poll(_BUSY_POLL_SECONDS if self.last_beat < busy_until else IDLE_POLL_SECONDS)
            polled = self.clock.monotonic()
            self.after_poll()
            offsets = records.next_offsets(only_topic)
            # The client moves to the start of a recreated topic by itself, before monitoring can notice.
            if 0 in records["offset"]:
                self._require_same_topics()
            batches = self.transform(records) if records else []
            if (transformed := self.clock.monotonic()) - polled > _LONG_BATCH_SECONDS:
                self._behind_until = transformed + _BEHIND_FOR_SECONDS
            delivery.deliver(batches, offsets)
            self._reached |= offsets
            if polled >= housekeeping_due:
                delivery.deliver([], self._unclaimed_positions(consumer))
                self.housekeeping(consumer, delivery)
                housekeeping_due = polled + _HOUSEKEEPING_EVERY_SECONDS
            if records:
                busy_until = polled + _BUSY_FOR_SECONDS
            rest = polled + self.pace - self.clock.monotonic() if records else 0.0
            worked = self.clock.monotonic() - began if records else 0.0
            yield max(rest, 0.0)
            yield from self._give_way(worked)

    def _give_way(self, worked: float) -> Turns:
        """Stages share one interpreter, and no one waits for this stage as they do for answers."""
        until = self.clock.monotonic() + min(_REST_FACTOR * worked, _LONGEST_REST_SECONDS)
        while self.gives_way_to and self.gives_way_to.is_behind and self.clock.monotonic() < until and self.running():
            yield _BUSY_FOR_SECONDS / 4

    def _unclaimed_positions(self, consumer: Consumer) -> Offsets:
        """Positions that no batch will commit: past transaction markers, or kept through a rebalance."""
        positions = consumer.positions()
        unmet = [partition for partition in positions if partition not in self._reached]
        known = (consumer.committed(unmet) if unmet else {}) | self._reached
        self._reached = positions
        return {p: offset for p, offset in positions.items() if offset > known.get(p, 0)}
