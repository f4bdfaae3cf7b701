"""Topic to topic: the worker beside the loops that users write, each draining a backlog of queries."""

import time
from functools import partial

from benchmarks.arena import PLAIN, Arena, broker_for, paused
from benchmarks.datasets import shuffled, split
from benchmarks.library import plain_model, require_agreement
from benchmarks.reporting import header, rate, row

PEERS = {
    "confluent": ("ClickHouse", "confluent with scikit-learn", "confluent, copying only"),
    "kafka-python": ("kafka-python with river", "kafka-python, copying only"),
}
BACKLOGS = {"sms_spam": 1_000_000, "banking77": 700_000, "spamassassin": 70_000}


def drain(broker, name, client=None, peer=None, kind=None, **tables):
    """With a `kind`, queries are in that format of the registry's."""
    rows = shuffled(name)
    training = split(rows)[0]
    count = BACKLOGS[name] // (4 if "kafka-python" in (client or peer) else 1)
    with Arena(broker, **tables) as arena:
        arena.fill("labels", training, len(training))
        # River does not ignore unknown words, so its answers are compared on texts with none.
        arena.fill("queries", rows, count, ["text"], kind=kind)
        process = arena.peer(peer, training, kind) if peer else arena.worker(kafka={"client": client})
        measured = arena.pace(process, lambda: arena.size("predictions"), count)
        process.kill()
        if "copying" not in (peer or ""):
            # ClickHouse's priors are in proportion to each class's tokens.
            model = plain_model().clone({"priors": "proportional" if peer == "ClickHouse" else "events"})
            model.learn_many(training, [event["label"] for event in training])
            answers = {n: label for n, label in arena.answers(2000).items() if n % len(rows) < len(training)}
            expected = model.predict_many([rows[n % len(rows)] for n in answers])
            require_agreement(expected, list(answers.values()), 0.99 if peer or "model" in tables else 0.7)
    return measured


def in_turn(runs, rounds):
    """For each, the round with its median processor time."""
    paces = zip(*([run() for run in runs] for _ in range(rounds)))
    return [sorted(each, key=lambda pace: pace.microseconds)[rounds // 2] for each in paces]


def mixed(broker, client):
    """A flood of labels and a flood of queries at once."""
    rows, count = shuffled("sms_spam"), 300_000
    with Arena(broker) as arena:
        worker = arena.worker(kafka={"client": client}, http={"listen": "127.0.0.1:0"})
        worker.wait_until_ready()
        with paused(worker):
            arena.fill("labels", rows, count)
            arena.fill("queries", rows, count, ["text"])
        samples = []
        while not samples or max(samples[-1][1:]) < 0.9 * count:
            samples.append((time.monotonic(), worker.metric("labels_total"), worker.metric("predictions_total")))
            time.sleep(0.2)
    first = next((sample for sample in samples[:-1] if min(sample[1:])), samples[0])
    seconds, *done = (after - before for before, after in zip(first, samples[-1], strict=True))
    return [count / seconds for count in done]


def run(options):
    with broker_for(options) as broker:
        header("Data", "Topic to topic", "Rate and processor time", "Token unigrams are", "Default settings are")
        for name in BACKLOGS:
            for client, peers in PEERS.items():
                runs = [partial(drain, broker, name, client, **tables) for tables in (PLAIN, {})]
                runs += [partial(drain, broker, name, peer=peer) for peer in peers]
                plain, usual, *theirs = in_turn(runs, 3 if client == "confluent" else 1)
                row(name, f"stream_nb on {client}, token unigrams", plain, "", "")
                row(name, f"stream_nb on {client}, default settings", usual, "", "")
                for peer, pace in zip(peers, theirs):
                    row(name, peer, pace, *(f"{pace.microseconds / ours.microseconds:.2f}x" for ours in (plain, usual)))
        header(
            "Client, on sms_spam with default settings",
            "At least once",
            "Exactly once",
            "Explained",
            "Labels and queries at once",
        )
        for client in PEERS:
            variants = ({}, {"kafka": {"delivery": "exactly-once"}}, {"output": {"explain": 5}})
            rates = [rate(drain(broker, "sms_spam", client, **tables).per_second) for tables in variants]
            row(client, *rates, " and ".join(map(rate, mixed(broker, client))))
