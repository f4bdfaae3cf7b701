"""Kill replicas at random while labels and queries flow, then check that nothing was lost.

    python -m scripts.chaos [--broker HOST:PORT] [--client confluent] [--events N] [--kills N]

Without --broker it starts a private one. On your own broker it creates four topics named chaos-*.
"""

import argparse
import contextlib
import json
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from stream_nb.config import Config
from stream_nb.demo.processes import LocalBroker, WorkerProcess, wait_for
from stream_nb.demo.tickets import synthetic_tickets
from stream_nb.snapshots.location import read_snapshot
from stream_nb.snapshots.summary import summarise
from stream_nb.transport import client_for
from stream_nb.transport.base import Messages
from stream_nb.worker.topics import create_topics

# Each replica has a location of its own, so that each one's digest is its own work.
CONFIG = """
[kafka]
bootstrap_servers = "{broker}"
group = "{name}"
instance_id = "{replica}"
client = "{client}"
delivery = "{delivery}"
[topics]
labels = "{name}.labels"
queries = "{name}.queries"
predictions = "{name}.predictions"
dead_letters = "{name}.dead-letters"
[snapshots]
location = "{replica}"
every_seconds = 0.5
[model.fields.text]
kind = "multinomial"
[model.fields.size]
kind = "gaussian"
"""
SLICES_A_KILL = 20


class Outcome(NamedTuple):
    digests: list
    answered: int
    answered_twice: int
    problems: list


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--broker")
    parser.add_argument("--client", choices=["kafka-python", "confluent"], default="kafka-python")
    parser.add_argument("--delivery", choices=["exactly-once", "at-least-once"], default="exactly-once")
    parser.add_argument("--events", type=int, default=200_000, help="labels, and as many queries")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args(arguments)


def unleash(options, workers, producer, topics, events):
    """Spread the events over the kills. Most kills hit a replica at work, and some hit one starting up."""
    generator, slices = random.Random(options.seed), SLICES_A_KILL * (options.kills + 1)
    for number in range(slices):
        part = events[number::slices]
        keys, values = ([event["id"].encode() for event in part], [json.dumps(event).encode() for event in part])
        for topic in (topics.labels, topics.queries):
            producer.send(Messages(topic, keys, values))
        producer.flush()
        time.sleep(generator.uniform(0, 0.15))
        if number % SLICES_A_KILL == 0 and number:
            victim = generator.choice(workers)
            victim.require_alive()
            if generator.random() < 0.8:
                victim.wait_until_ready()
            victim.kill()
            victim.start()
            print(f"kill {number // SLICES_A_KILL} of {options.kills}", flush=True)


def count_answers(client, settings, workers, expected):
    """Read until the group has committed every query and the predictions topic is exhausted."""
    topics, answers = settings.topics, Counter()
    with client.cluster() as cluster:
        found = cluster.describe([topics.queries, topics.predictions])
    queries, predictions = ([(t, p) for p in range(found[t].partitions)] for t in (topics.queries, topics.predictions))
    with client.consumer() as reader, client.consumer(settings.kafka.group, uncommitted=True) as probe:

        def all_committed():
            for worker in workers:
                worker.require_alive()
            return sum(probe.committed(queries).values()) == expected

        wait_for(all_committed, "every query to be committed", 600)
        ends = probe.latest(predictions)
        reader.assign(dict.fromkeys(predictions, 0))
        while any(reader.positions().get(partition, 0) < end for partition, end in ends.items()):
            answers.update(json.loads(value)["id"] for value in reader.poll(0.1)["value"])
    return answers


def main(arguments=None):
    options, name = parse(arguments), f"chaos-{uuid.uuid4().hex[:8]}"
    tickets = synthetic_tickets(options.events, options.seed)
    events = [ticket | {"size": len(ticket["text"]) / 7} for ticket in tickets]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="stream-nb-chaos-")))
        options.broker = options.broker or stack.enter_context(LocalBroker(folder)).address
        configs = [folder / f"replica-{number}.toml" for number in range(3)]
        for config in configs:
            config.write_text(CONFIG.format(name=name, replica=config.stem, **vars(options)))
        settings = Config(configs[0]).worker()
        client = client_for(settings.kafka)
        with client.cluster() as cluster:
            create_topics(cluster, settings)
        workers = [stack.enter_context(WorkerProcess(config)) for config in configs]
        for worker in workers:
            worker.wait_until_ready()
        with client.producer() as producer:
            unleash(options, workers, producer, settings.topics, events)
        answers = count_answers(client, settings, workers, len(events))

        problems = []
        for worker in workers:
            worker.wait_until_ready()
            wait_for(lambda w=worker: f" {len(events)} labels" in w.log, "a replica to learn every label")
            problems += [f"a replica exited with status {status}"] if (status := worker.stop()) else []
        (folder / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
        train = [sys.executable, "-m", "stream_nb", "train", configs[0], "events.jsonl", "--out", "train"]
        subprocess.run(train, cwd=folder, check=True)
        digests = {
            place: summarise(read_snapshot(str(folder / place)))["digest"]
            for place in ["train", *(c.stem for c in configs)]
        }

    twice = sum(count > 1 for count in answers.values())
    problems += [f"{place} differs from train" for place, digest in digests.items() if digest != digests["train"]]
    problems += ["some queries were not answered"] * (answers.keys() != {event["id"] for event in events})
    problems += ["some queries were answered twice"] * bool(twice and options.delivery == "exactly-once")
    for place, digest in digests.items():
        print(f"{place:10} {digest}")
    print(f"{len(answers):,} of {len(events):,} queries answered, {twice:,} more than once")
    print("FAILED: " + "; ".join(problems) if problems else "passed")
    return Outcome(list(digests.values()), len(answers), twice, problems)


if __name__ == "__main__":
    sys.exit(bool(main().problems))
