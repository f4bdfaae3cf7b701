"""Fresh topics on a broker, with a worker or a peer running between them."""

import contextlib
import io
import json
import os
import re
import sys
import tempfile
import time
import uuid
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import fastavro
import msgspec

from benchmarks.reporting import rate
from stream_nb.config import Config
from stream_nb.demo.processes import Child, LocalBroker, wait_for
from stream_nb.transport import client_for
from stream_nb.transport.base import Messages
from stream_nb.worker.topics import create_topics
from tests.gate import Gate
from tests.registry import message_class, record_of, serializer
from tests.rig import Worker, overlaid, toml

PLAIN = {"model": {"calibration": "none", "fields": {"text": {"mode": "token"}}}}
QUERY_PROTO = "message Query { int64 id = 1; string text = 2; }"
HERE = Path(__file__).parent.absolute()


@contextlib.contextmanager
def broker_for(options):
    if options.broker:
        yield options.broker
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalBroker(Path(folder)) as broker,
        contextlib.closing(Gate(broker.address, for_noida=True)) as gate,
    ):
        yield gate.address


class Pace(NamedTuple):
    """`microseconds` are of the processor, over all threads, for one record."""

    per_second: float
    microseconds: float

    def __str__(self):
        return f"{rate(self.per_second)}, {self.microseconds:.1f} µs"


class Arena(contextlib.ExitStack):
    def __init__(self, broker, **tables):
        super().__init__()
        self.broker, self.name = broker, f"bench-{uuid.uuid4().hex[:8]}"
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        roles = ["labels", "queries", "predictions", "dead_letters", *["feedback"] * ("feedback" in tables)]
        self._tables = overlaid(
            {
                "kafka": {"bootstrap_servers": broker, "group": self.name},
                "topics": {role: f"{self.name}.{role}" for role in roles},
                "model": {"fields": {"text": {"kind": "multinomial"}}},
                "snapshots": {"location": str(self.folder / "state")},
            },
            tables,
        )
        self.settings = Config(self.config(kafka={"client": "confluent"})).worker()
        self.client = client_for(self.settings.kafka)
        with self.client.cluster() as cluster:
            create_topics(cluster, self.settings)
            self._sizes = cluster.describe(self.settings.topics.names())
        self.producer = self.enter_context(self.client.producer())
        self._probe = self.enter_context(self.client.consumer())

    def config(self, **changes):
        path = self.folder / "worker.toml"
        path.write_text(toml(overlaid(self._tables, changes)))
        return path

    def partitions(self, role):
        topic = f"{self.name}.{role}"
        return [(topic, partition) for partition in range(self._sizes[topic].partitions)]

    def fill(self, role, events, count, keys=("text", "label"), first=0, kind=None):
        """Cycle through the events, each with an id of its own."""
        numbered = enumerate(islice(cycle(events), count), first)
        encode = self._framing(role, kind) if kind else msgspec.json.encode
        while part := list(islice(numbered, 20_000)):
            values = [encode({"id": n} | {key: event[key] for key in keys}) for n, event in part]
            self.producer.send(Messages(f"{self.name}.{role}", [b"%d" % n for n, _ in part], values))
            self.producer.flush()

    def _framing(self, role, kind):
        """For an id and a text. Confluent's serializer registers the schema, and is too slow to fill a topic."""
        schema = (
            message_class("Query", QUERY_PROTO) if kind == "protobuf" else record_of("Query", id="long", text="string")
        )
        first = serializer(self.settings.registry.url, f"{self.name}.{role}", schema, kind)({"id": 0, "text": ""})
        if kind == "protobuf":
            (self.folder / "query.descriptor").write_bytes(schema.DESCRIPTOR.file.serialized_pb)
            return lambda event: first + schema(**event).SerializeToString()
        parsed = fastavro.parse_schema(schema)

        def encode(event):
            fastavro.schemaless_writer(stream := io.BytesIO(), parsed, event)
            return first[:5] + stream.getvalue()

        return encode

    def size(self, role):
        return sum(self._probe.latest(self.partitions(role)).values())

    def worker(self, *arguments, **changes):
        return self.enter_context(Worker(self.config(**changes), *arguments))

    def peer(self, name, training, kind=None):
        file = self.folder / "training.jsonl"
        file.write_text("".join(json.dumps(event) + "\n" for event in training))
        command = [sys.executable, HERE / "peers.py", name, self.broker, self.name, file]
        command += [kind, self.settings.registry.url] if kind else []
        return self.enter_context(Child(command, self.folder / "peer.log"))

    def rate(self, process, progress, total, seconds=6):
        """Records a second, from the first tenth of the time or of the records until either runs out."""
        return self.pace(process, progress, total, seconds).per_second

    def pace(self, process, progress, total, seconds=6):
        wait_for(lambda: process.require_alive() or progress(), "the first record")
        began, samples = time.monotonic(), []
        while (not samples or samples[-1][1] < total) and (len(samples) < 3 or time.monotonic() < began + seconds):
            process.require_alive()
            if (done := progress()) != (samples[-1][1] if samples else 0):
                samples.append((time.monotonic(), done, processor_seconds(process)))
            time.sleep(0.03)
        first, last = samples[len(samples) // 10], samples[-1]
        elapsed, records, used = (after - before for before, after in zip(first, last))
        return Pace(records / elapsed, 1e6 * used / records)

    def answers(self, count):
        """Some predictions, as a label for each id."""
        with self.client.consumer() as consumer:
            consumer.assign(dict.fromkeys(self.partitions("predictions"), 0))
            found = {}
            wait_for(
                lambda: (
                    found.update((a["id"], a.get("label")) for a in map(json.loads, consumer.poll(0.2)["value"]))
                    or len(found) >= count
                ),
                "answers",
            )
        return found


def resident_megabytes(process, key="VmRSS"):
    return int(re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024


def processor_seconds(child):
    fields = Path(f"/proc/{child.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def paused(child):
    child.freeze()
    yield
    child.thaw()
