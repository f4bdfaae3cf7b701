"""The state of a Kafka cluster: logs, transactions and consumer groups, on a simulated clock."""

import dataclasses
import itertools
from collections import defaultdict
from typing import NamedTuple

from stream_nb.clock import Clock
from stream_nb.errors import BrokerError
from stream_nb.transport.base import SESSION_TIMEOUT_MS, TRANSACTION_TIMEOUT_MS


class SimulatedClock(Clock):
    """It moves only when someone sleeps."""

    def __init__(self):
        self.now = 1_800_000_000.0

    def time(self):
        return self.now

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@dataclasses.dataclass(eq=False)
class Transaction:
    began: float
    state: str = "open"
    logs: list = dataclasses.field(default_factory=list)
    group: Group | None = None
    commits: dict = dataclasses.field(default_factory=dict)


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    epoch: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list | None
    transaction: Transaction | None

    @property
    def committed(self):
        return self.transaction is None or self.transaction.state == "committed"


class Log:
    """One partition. `entries[offset]` is a record, or None for a transaction's marker."""

    def __init__(self):
        self.entries, self.first, self.epoch = [], 0, 0
        # Each open transaction's first offset.
        self.open = {}
        self.lost = []

    def end(self, uncommitted=False):
        return len(self.entries) if uncommitted or not self.open else min(self.open.values())

    def committed(self):
        return [record for record in self.entries[self.first :] if record and record.committed]

    def truncate(self, offset):
        """As when a replica that has only this much is elected leader."""
        self.lost += filter(None, self.entries[offset:])
        del self.entries[offset:]
        self.open = {transaction: first for transaction, first in self.open.items() if first < offset}
        self.epoch += 1


class StoredTopic(NamedTuple):
    id: str
    logs: list
    configuration: dict


class Group:
    """The eager protocol: on any change every member gives up its share, and all get new ones together."""

    def __init__(self):
        self.commits, self.generation = {}, 0
        # Consumers, by member id.
        self.members = {}
        self.shares = {}
        # The ids of those that have rejoined, or None if no rebalance is under way.
        self.rejoined = None

    def add(self, member_id, consumer):
        """A static member that comes back takes its own place, and causes no rebalance."""
        if member_id not in self.members and self.rejoined is None:
            self.rejoined = set()
        self.members[member_id] = consumer

    def remove(self, member_id):
        del self.members[member_id]
        self.rejoined = self.rejoined or set()

    def rejoin(self, member_id, partitions):
        self.rejoined.add(member_id)
        if self.rejoined >= self.members.keys():
            ids, self.rejoined = sorted(self.members), None
            self.generation += 1
            turn = self.generation  # So that partitions move.
            self.shares = {name: partitions[(at + turn) % len(ids) :: len(ids)] for at, name in enumerate(ids)}

    def require_current(self, proof):
        """A proof is a consumer and its generation. Without one, Kafka fences nothing."""
        if proof is not None:
            consumer, generation = proof
            if self.members.get(consumer.member_id) is not consumer or generation != self.generation:
                raise BrokerError("cannot commit: the member or its generation is no longer the group's")


class Broker:
    def __init__(self):
        self.clock, self.ids = SimulatedClock(), itertools.count()
        self.topics, self.groups = {}, defaultdict(Group)
        # By transactional id: the producer that holds it, and its open transaction.
        self.producers, self.transactions = {}, {}
        # It is given the client and the name of each request, and may raise or let time pass.
        self.on_request = lambda client, request: None
        self._checked_at = self.clock.now

    def create(self, name, partitions, configuration):
        logs = [Log() for _ in range(partitions)]
        self.topics.setdefault(name, StoredTopic(f"{next(self.ids):032x}", logs, dict(configuration)))

    def delete(self, name):
        del self.topics[name]
        for group in self.groups.values():
            group.commits = {partition: commit for partition, commit in group.commits.items() if partition[0] != name}

    def log(self, partition):
        try:
            return self.topics[partition[0]].logs[partition[1]]
        except LookupError:
            raise BrokerError(f"there is no partition {partition[1]} of {partition[0]}") from None

    def committed(self, name):
        return [record for log in self.topics[name].logs for record in log.committed()]

    def append(self, partition, key, value, headers=None, transaction=None):
        log, timestamp = self.log(partition), round(1000 * self.clock.now)
        if transaction and log not in transaction.logs:
            transaction.logs.append(log)
        if transaction:
            log.open.setdefault(transaction, len(log.entries))
        log.entries.append(Record(*partition, len(log.entries), log.epoch, timestamp, key, value, headers, transaction))

    def end_transaction(self, transactional_id, state):
        if transaction := self.transactions.pop(transactional_id, None):
            transaction.state = state
            for log in transaction.logs:
                log.open.pop(transaction, None)
                log.entries.append(None)
            if state == "committed" and transaction.group:
                transaction.group.commits |= transaction.commits

    def apply_timeouts(self):
        """Abort old transactions and fence their producers, and evict members that have gone silent."""
        if (now := self.clock.now) < self._checked_at + 1:
            return
        self._checked_at = now
        for transactional_id, transaction in list(self.transactions.items()):
            if now - transaction.began > TRANSACTION_TIMEOUT_MS / 1000:
                self.end_transaction(transactional_id, "aborted")
                del self.producers[transactional_id]
        for group in self.groups.values():
            for member_id, consumer in list(group.members.items()):
                if now - consumer.silent_since > SESSION_TIMEOUT_MS / 1000:
                    group.remove(member_id)
