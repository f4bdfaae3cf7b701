"""One seeded schedule: replicas take turns in a random order while events flow and things break."""

import functools
import json
import math
import random
from collections import Counter

from stream_nb import Multinomial
from stream_nb.errors import BrokerError, SnapshotError
from stream_nb.events.parser import Parser
from stream_nb.events.settings import EventSettings, Serving
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings
from stream_nb.snapshots.location import Location
from stream_nb.snapshots.summary import summarise
from stream_nb.transport.settings import KafkaSettings
from stream_nb.worker.metrics import Metrics
from stream_nb.worker.settings import Feedback, Snapshots, Topics, WorkerSettings
from stream_nb.worker.topics import wanted_topics
from tests.memory.broker import Broker, SimulatedClock, Transaction
from tests.memory.replica import Replica
from tests.memory.storage import MemoryStorage

SERVING = Serving(events=EventSettings(weight="weight"))
MODEL = ModelSettings(fields={"text": Multinomial(mode="token")}, calibration="none")
PARTITIONS, STEPS, JUNK = 2, 24, b"junk"
# A round gives every stage a turn, and lets at least a second pass.
MOST_ROUNDS = 300
# The requests at which a fault does the most harm, and so is made more often.
WRITES = {"produce", "hear of produce", "commit", "hear of commit", "send offsets", "commit transaction"}


@functools.cache
def metrics_for(topics):
    """No schedule reads them, and making them takes longer than the rest of a start."""
    return Metrics(topics, SimulatedClock())


class Schedule:
    def __init__(self, seed, *, feedback, stores):
        self.random = generator = random.Random(seed)
        self.broker, self.storage, self._stores = Broker(), MemoryStorage(), stores
        self.exactly_once, self.feedback = generator.random() < 0.5, feedback
        self.truncates = generator.random() < 0.3
        self.faults = Counter()
        self._fault_rate, self._interrupted = generator.choice([0.03, 0.1, 0.2]), False
        static, own_locations, most_polled = (
            generator.random() < 0.5,
            generator.random() < 0.5,
            generator.choice([2, 50]),
        )
        self.replicas = []
        for name in "ab" if generator.random() < 0.8 else "a":
            settings = self._settings(name, static)
            location = Location(name if own_locations else "shared", storage=self.storage)
            self.replicas.append(Replica(self.broker, settings, location, metrics_for(settings.topics), most_polled))
        for topic, (_, configuration) in wanted_topics(settings).items():
            self.broker.create(topic, PARTITIONS, configuration)
        self._asked, self._verdicts, self._junk = [], {}, []
        stores.databases.clear()

    def _settings(self, name, static):
        delivery = "exactly-once" if self.exactly_once else "at-least-once"
        roles = ["labels", "queries", "predictions", "dead_letters", *(["feedback"] if self.feedback else [])]
        return WorkerSettings(
            model=MODEL,
            serving=SERVING,
            kafka=KafkaSettings(
                bootstrap_servers="memory", group="g", instance_id=name if static else None, delivery=delivery
            ),
            topics=Topics(**{role: role for role in roles}),
            snapshots=Snapshots(every_seconds=self.random.choice([2, 30, 1000])),
            feedback=Feedback(partitions=PARTITIONS, store=name, wait_seconds=1e6),
        )

    def run(self):
        for replica in self.replicas:
            replica.start()
            replica.take_a_round()
        self.broker.on_request = self._perhaps_fail
        for _ in range(STEPS):
            self._step()
        self.broker.on_request = lambda client, request: None
        if self.faults["truncation"]:  # A partition that was filled again to the same end is noticed within a minute.
            self.broker.clock.sleep(60)
            for replica in self.replicas:
                self._take_a_round(replica)
                self._take_a_round(replica)
        self._settle()
        self._check()

    def _step(self):
        replica, roll = self.random.choice(self.replicas), self.random.random()
        if self.random.random() < 0.5:
            self._send_something()
        if replica.worker is None:
            self._restart(replica)
        elif roll < 0.02:
            self.faults["kill"] += 1
            replica.kill()
        elif roll < 0.04:
            self.faults["stop"] += 1
            replica.stop()
        elif roll < 0.1 and self.truncates:
            self.faults["truncation"] += 1
            log = self.random.choice(self.broker.topics["labels"].logs)
            log.truncate(self.random.randint(0, len(log.entries)))
            for _ in range(self.random.randrange(4)):
                self._send_label()
        else:
            self._take_turns([replica], 3 if self.feedback else 1)

    def _restart(self, replica):
        replica.start()
        if isinstance(replica.refusal, SnapshotError) and self.faults["truncation"]:
            self.faults["refusal"] += 1
            self.storage.files.clear()  # As the refusal says to do: learn the topic again.
        elif not isinstance(replica.refusal, BrokerError | None):
            raise replica.refusal

    def _take_turns(self, replicas, count):
        for _ in range(count):
            if awake := [(replica, stage) for replica in replicas for stage in replica.awake()]:
                self._turn(*self.random.choice(awake))
            self.broker.clock.sleep(0.1)

    def _take_a_round(self, replica):
        for stage in replica.awake():
            if replica.worker:
                self._turn(replica, stage)

    def _turn(self, replica, stage):
        replica.turn(stage)
        if replica.refusal and not (isinstance(replica.refusal, SnapshotError) and self.faults["truncation"]):
            raise replica.refusal

    def _perhaps_fail(self, client, request):
        if self._interrupted or self.random.random() >= self._fault_rate / (1 if request in WRITES else 10):
            return
        fault = self.random.choice(["crash", "failed request", "failed request", "freeze", "other turns"])
        self.faults[fault] += 1
        others = [replica for replica in self.replicas if replica.client is not client]
        if fault == "crash":
            client.kill()
            if self.random.random() < 0.3:
                self._stores.databases.clear()  # The disk goes with it.
        elif fault == "failed request":
            raise BrokerError(f"cannot {request}")
        elif fault == "freeze":
            self._freeze(client, others)
        else:  # The threads of one process interleave too.
            self._interrupted = True
            self._take_turns(self.replicas, 4)
            self._interrupted = False

    def _freeze(self, client, others):
        """For long enough that the group moves on without it."""
        self._interrupted, client.silent_since = True, self.broker.clock.now
        self.broker.clock.sleep(16)
        for _ in range(self.random.randint(1, 3)):
            for replica in others:
                self._take_a_round(replica)
            self.broker.clock.sleep(0.2)
        self._interrupted, client.silent_since = False, math.inf

    def _send(self, topic, event, partition=None):
        place = (topic, self.random.randrange(PARTITIONS) if partition is None else partition)
        if event is JUNK:
            self._junk.append((*place, len(self.broker.log(place).entries)))
        self.broker.append(place, None, event if event is JUNK else json.dumps(event).encode())

    def _abort_a_label(self):
        transaction = self.broker.transactions["outsider"] = Transaction(self.broker.clock.now)
        label = json.dumps({"text": "aborted", "label": "a"}).encode()
        self.broker.append(("labels", self.random.randrange(PARTITIONS)), None, label, None, transaction)
        self.broker.end_transaction("outsider", "aborted")

    def _send_label(self):
        words, label = f"w{self.random.randrange(5)} w{next(self.broker.ids)}", self.random.choice("ab")
        self._send("labels", {"text": words, "label": label, "weight": self.random.choice([1, 1, 2, -1])})

    def _send_something(self):
        roll = self.random.random()
        if self.feedback and roll < 0.5 and self._asked:
            name, label = self.random.choice(self._asked), self.random.choice(["a", "b", "a", "b", None])
            self._verdicts[name] = label
            self._send("feedback", {"id": name, "label": label}, name % PARTITIONS)
        elif roll < 0.4 or (self.feedback and roll < 0.75):
            self._asked.append(len(self._asked))
            self._send("queries", {"id": self._asked[-1], "text": f"q{self._asked[-1]}"})
        elif roll < 0.85:
            self._send_label()
        else:
            self._abort_a_label()
        if self.random.random() < 0.25:
            self._send(self.random.choice(["labels", "labels", "queries"]), JUNK)

    def _settle(self):
        for _ in range(MOST_ROUNDS):
            for replica in self.replicas:
                if replica.worker is None:
                    self._restart(replica)
                self._take_a_round(replica)
            if self._all_is_done():
                return
            self.broker.clock.sleep(1 if self._all_groups_are_stable() else 5)
        raise AssertionError("the replicas never got to the end of their topics")

    def _all_groups_are_stable(self):
        return all(group.rejoined is None for group in self.broker.groups.values())

    def _all_is_done(self):
        if self.broker.transactions or any(not r.worker or r.worker.why_not_ready() for r in self.replicas):
            return False
        for stage in (stage for replica in self.replicas for stage in replica.worker.working_stages):
            progress = stage.progress
            commits = self.broker.groups[progress.group].commits
            done = {partition: commit.offset for partition, commit in commits.items()} or progress.reached
            for topic in progress.topics:
                for number, log in enumerate(self.broker.topics[topic].logs):
                    if done.get((topic, number), 0) != len(log.entries):
                        return False
        return True

    def _check(self):
        expected = one_pass([json.loads(r.value) for r in self.broker.committed("labels") if r.value != JUNK])
        for replica in self.replicas:
            assert replica.worker.live._model.digest() == expected, "a model differs from one pass over the labels"
            replica.stop()
        if not self.faults["truncation"]:  # After one, a snapshot that will be refused may have read further.
            for replica in self.replicas:
                assert summarise(replica.location.newest())["digest"] == expected, "a snapshot differs from one pass"
        self._check_answers()
        if self.feedback:
            self._check_feedback()

    def _check_answers(self):
        answered = Counter(json.loads(record.value)["id"] for record in self.broker.committed("predictions"))
        assert answered.keys() == set(self._asked), "a query was not answered"
        assert not self.exactly_once or set(answered.values()) <= {1}, "a query was answered twice"
        letters = [
            [value.decode() for _, value in record.headers[:3]] for record in self.broker.committed("dead_letters")
        ]
        junk = [list(map(str, place)) for place in self._junk if place[0] == "queries" or not self.faults["truncation"]]
        assert all(place in letters for place in junk), "a bad record has no dead letter"

    def _check_feedback(self):
        """Labels that a truncation took were still written."""
        lost = [record for log in self.broker.topics["labels"].logs for record in log.lost if record.committed]
        written = Counter()
        for record in self.broker.committed("labels") + lost:
            if record.transaction:  # Of those that are committed, only the join's are in one.
                event = json.loads(record.value)
                written[event["text"], event["label"]] += event["weight"]
        standing = {(f"q{name}", label): 1 for name, label in self._verdicts.items() if label}
        assert {key: net for key, net in written.items() if net} == standing, "feedback was lost or counted twice"


def one_pass(events):
    model, parsed = Model(MODEL), Parser(MODEL, SERVING.events, labelled=True).parse(events)
    model.learn(parsed.batch, parsed.targets)
    return model.digest()
