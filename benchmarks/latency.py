"""From sending a query to reading its prediction, at 1,000 queries a second."""

import gc
import json
import time
from itertools import cycle

import numpy as np

import stream_nb
from benchmarks.arena import Arena, broker_for, processor_seconds
from benchmarks.datasets import shuffled
from benchmarks.growth import distinct_texts
from benchmarks.reporting import header, row
from stream_nb.demo.processes import wait_for
from stream_nb.transport.base import Messages

QUERIES_A_SECOND, QUERIES_A_LABEL, WARM_UP_SECONDS, SECONDS = 1000, 20, 4, 12


def measure(arena, process):
    """Milliseconds for each query, and the process's share of a core. Labels flow meanwhile."""
    events, sent, delays = cycle(shuffled("sms_spam")), [], {}
    arena.fill("queries", [{"text": "first"}], 1, ["text"], first=-1)
    wait_for(lambda: process.require_alive() or arena.size("predictions"), "the first answer")
    total, used = (WARM_UP_SECONDS + SECONDS) * QUERIES_A_SECOND, None
    gc.disable()
    with arena.client.consumer() as consumer:
        consumer.assign(dict.fromkeys(arena.partitions("predictions"), 0))
        began = time.perf_counter()
        while len(delays) <= total:
            while len(sent) < min(total, (time.perf_counter() - began) * QUERIES_A_SECOND):
                key, value = b"%d" % len(sent), json.dumps(next(events)).encode()
                roles = ["queries"] + ["labels"] * (len(sent) % QUERIES_A_LABEL == 0)
                sent.append(time.perf_counter())
                for role in roles:
                    arena.producer.send(Messages(f"{arena.name}.{role}", [key], [value]))
            for key in map(int, consumer.poll(0.001)["key"]):
                delays[key] = time.perf_counter() - sent[key]
            if used is None and len(sent) >= WARM_UP_SECONDS * QUERIES_A_SECOND:
                used = processor_seconds(process)
            process.require_alive()
    gc.enable()
    kept = [1000 * delay for key, delay in delays.items() if key >= WARM_UP_SECONDS * QUERIES_A_SECOND]
    return *np.percentile(kept, [50, 99]), (processor_seconds(process) - used) / SECONDS


def worker(arena, client, large):
    rows, arguments = shuffled("sms_spam"), []
    arena.fill("labels", rows, len(rows))
    if large:
        model, texts = (stream_nb.NaiveBayes({"text": stream_nb.Multinomial()}), distinct_texts(2_650_000))
        model.learn_many(texts, ["ham", "spam"] * (len(texts) // 2))
        model.save(arena.folder / "large.snb")
        arguments = ["--from", arena.folder / "large.snb", "--start", "beginning"]
    return arena.worker(*arguments, kafka={"client": client}, snapshots={"every_seconds": 4})


def run(options):
    header("At 1,000 queries/s", "p50", "p99", "Copying loop's p99", "Ratio", "CPU", "Idle CPU")
    with broker_for(options) as broker:
        for client in ("kafka-python", "confluent"):
            with Arena(broker) as arena:
                _, floor, _ = measure(arena, arena.peer(f"{client}, copying only", []))
            for large in (False, True):
                with Arena(broker) as arena:
                    process = worker(arena, client, large)
                    median, tail, busy = measure(arena, process)
                    if process.log.count("saved a snapshot") < 2:
                        raise AssertionError("no snapshot was taken meanwhile")
                    time.sleep(0 if large else 5)
                    before = processor_seconds(process)
                    time.sleep(0 if large else 4)
                    idle = "" if large else f"{(processor_seconds(process) - before) / 4:.1%}"
                title = client + ", 5 million n-grams" * large
                row(
                    title,
                    f"{median:.1f} ms",
                    f"{tail:.1f} ms",
                    f"{floor:.1f} ms",
                    f"{tail / floor:.1f}x",
                    f"{busy:.0%}",
                    idle,
                )
