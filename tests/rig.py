"""Real worker processes on topics of their own, and the means to talk to them."""

import contextlib
import datetime
import json
import random
import re
import urllib.error
import urllib.request
import uuid
from collections import defaultdict

import kafka
from prometheus_client.parser import text_string_to_metric_families

from stream_nb.config import Config
from stream_nb.demo.processes import WorkerProcess, wait_for
from stream_nb.demo.tickets import synthetic_tickets
from stream_nb.errors import SnapshotError
from stream_nb.events.parser import Parser
from stream_nb.model.model import Model
from stream_nb.snapshots.location import read_snapshot
from stream_nb.snapshots.summary import summarise
from stream_nb.transport import client_for
from stream_nb.transport.base import Messages
from stream_nb.transport.settings import KafkaSettings

PARTITIONS = 3
ROLES = ("labels", "queries", "predictions", "dead_letters")
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def tickets(count, seed=1):
    return synthetic_tickets(count + 1, seed)[:count]


def toml(table, name=""):
    lines = [f"[{name}]"] if name else []
    lines += [
        f'"{key}" = {json.dumps(value)}' for key, value in table.items() if not isinstance(value, dict | type(None))
    ]
    inner = (toml(value, f'{name}."{key}"'.lstrip(".")) for key, value in table.items() if isinstance(value, dict))
    return "\n".join([*lines, *inner])


def overlaid(base, changes):
    return base | {
        key: overlaid(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in changes.items()
    }


class Observed:
    """A worker, as its metrics and its log show it."""

    def metric(self, name, **labels):
        self.require_alive()
        samples = (s for family in text_string_to_metric_families(self.get("/metrics")[1]) for s in family.samples)
        return sum(s.value for s in samples if s.name == f"stream_nb_{name}" and labels.items() <= s.labels.items())

    def wait_for_labels(self, count):
        wait_for(lambda: self.metric("labels_learned") == count, f"{count} labels:\n{self.log}")


class Worker(WorkerProcess, Observed):
    @property
    def address(self):
        self.wait_for_log("serving health")
        return "127.0.0.1:" + re.search(r"port (\d+)", self.log)[1]

    def get(self, path):
        """The status and the body."""
        try:
            with LOOPBACK.open(f"http://{self.address}{path}", timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def post(self, body, **headers):
        """The status and the JSON of a request to /predict."""
        raw = body if isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(f"http://{self.address}/predict", raw, headers)
        try:
            with LOOPBACK.open(request, timeout=30) as response:
                return response.status, json.load(response)
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)

    def refusal(self):
        """Wait for the worker to give up, and return its last line."""
        assert self.process.wait(120) == 1, self.log
        assert "Traceback" not in self.log
        return self.log.splitlines()[-1]


class Rig:
    def __init__(self, address, client, folder):
        self.address, self.client_name, self.folder = address, client, folder
        self.name = f"t{uuid.uuid4().hex[:12]}"
        self.client = client_for(KafkaSettings(bootstrap_servers=address, group=self.name, client=client))
        self._stack, self._readers, self._seen = contextlib.ExitStack(), {}, defaultdict(list)
        self.cluster = self._stack.enter_context(self.client.cluster())
        self._random, self._workers = random.Random(0), []
        for role in ROLES:
            self.create(role)
        self._producer = self._stack.enter_context(self.client.producer())
        self.tables = {
            "kafka": {"bootstrap_servers": address, "group": self.name, "client": client},
            "topics": {role: self.topic(role) for role in ROLES},
            "model": {"fields": {"text": {"kind": "multinomial"}}},
            "snapshots": {"location": str(folder / "state"), "every_seconds": 0.3},
            "http": {"listen": "127.0.0.1:0"},
        }

    def close(self):
        for worker in self._workers:
            print(worker.log)
        self._stack.close()

    def topic(self, role):
        return f"{self.name}.{role}"

    def create(self, role, partitions=PARTITIONS, **configuration):
        self.cluster.create(self.topic(role), partitions, {k.replace("_", "."): v for k, v in configuration.items()})

    def admin(self):
        return kafka.KafkaAdminClient(bootstrap_servers=self.address.split(","))

    def delete_before(self, role, partition, offset):
        """As retention would."""
        with self.admin() as admin:
            admin.delete_records({kafka.TopicPartition(self.topic(role), partition): offset})

    def configure(self, **changes):
        self.tables = overlaid(self.tables, changes)

    def config(self, replica="a", **changes):
        """noida-db never evicts a killed member, so every replica has an instance id."""
        tables = overlaid(overlaid(self.tables, {"kafka": {"instance_id": replica}}), changes)
        path = self.folder / f"{replica}.toml"
        path.write_text(toml(tables))
        return path

    def launch(self, *arguments, replica="a", **changes):
        worker = self._stack.enter_context(Worker(self.config(replica, **changes), *arguments))
        self._workers.append(worker)
        return worker

    def start(self, *arguments, **changes):
        worker = self.launch(*arguments, **changes)
        worker.wait_until_ready()
        return worker

    def messages(self, role, events, *, keys=None, headers=None, partition=None):
        values = [json.dumps(event).encode() if isinstance(event, dict) else event for event in events]
        partitions = [self._random.randrange(PARTITIONS) if partition is None else partition for _ in values]
        return Messages(self.topic(role), keys or [None] * len(values), values, headers, partitions)

    def send(self, role, events, **options):
        self._producer.send(self.messages(role, events, **options))
        self._producer.flush()

    def send_with_a_garbled_header(self, role, values):
        """In one batch. The second value's header has a name that is not UTF-8."""

        class Garbled(str):
            def encode(self, *_):
                return b"\xff\xfe"

        with kafka.KafkaProducer(bootstrap_servers=self.address.split(","), linger_ms=10_000) as producer:
            for number, value in enumerate(values):
                name = Garbled("ab") if number == 1 else "ab"
                producer.send(self.topic(role), value, headers=[(name, b"x")], partition=0)
            producer.flush()

    def delete(self, role):
        with self.admin() as admin:
            admin.delete_topics([self.topic(role)])

    def moment(self):
        """A time after all that was sent and before all that will be, in ISO 8601."""
        clock = self.client.clock
        moment = clock.time() + 0.005
        clock.sleep(0.01)
        return datetime.datetime.fromtimestamp(moment, datetime.UTC).isoformat()

    def recreate(self, role, partitions=PARTITIONS):
        self.delete(role)
        wait_for(lambda: not self.cluster.describe([self.topic(role)]), "the deletion")
        self.create(role, partitions)
        self._producer = self._stack.enter_context(self.client.producer())

    def partitions(self, role):
        count = self.cluster.describe([self.topic(role)])[self.topic(role)].partitions
        return [(self.topic(role), partition) for partition in range(count)]

    def read(self, role):
        """Every committed record so far: dicts of key, value and headers."""
        if role not in self._readers:
            self._readers[role] = self._stack.enter_context(self.client.consumer())
            self._readers[role].assign(dict.fromkeys(self.partitions(role), 0))
        while records := self._readers[role].poll(0.05):
            rows = zip(records["key"], records["value"], records["headers"], strict=True)
            self._seen[role] += [
                {"key": key, "value": value, "headers": dict(headers or ())} for key, value, headers in rows
            ]
        return self._seen[role]

    def records(self, role, count):
        wait_for(lambda: len(self.read(role)) >= count, f"{count} records in {role}")
        return self._seen[role]

    def answers(self, ids, role="predictions"):
        """Wait for a prediction for each id, and return the first of each."""
        found = {}

        def complete():
            found.update((p["id"], p) for p in (json.loads(record["value"]) for record in reversed(self.read(role))))
            return found.keys() >= set(ids)

        wait_for(complete, "predictions")
        return [found[name] for name in ids]

    def ask(self, text="my invoice is missing"):
        name = uuid.uuid4().hex
        self.send("queries", [{"id": name, "text": text}])
        return self.answers([name])[0]

    def uncommitted(self, role="queries"):
        """How many records of a topic the group has yet to commit."""
        with self.client.consumer(self.name) as consumer:
            partitions = self.partitions(role)
            return sum(consumer.latest(partitions).values()) - sum(consumer.committed(partitions).values())

    def snapshot(self, location="state"):
        return summarise(read_snapshot(str(self.folder / location)))

    def wait_for_snapshot(self, key, value, location="state"):
        def reached():
            with contextlib.suppress(SnapshotError):
                return self.snapshot(location)[key] == value

        wait_for(reached, f"a snapshot whose {key} is {value}")

    def one_pass(self, events, **changes):
        """The digest of these events, learned at once."""
        config = Config(self.config("one-pass", **changes))
        model = Model(config.model)
        parsed = Parser(model.settings, config.serving.events, labelled=True).parse(events)
        assert not parsed.faults
        model.learn(parsed.batch, parsed.targets)
        return model.digest()
