"""The feedback join: its throughput, its cost to answering, and its memory as queries pile up."""

import time

from benchmarks.arena import Arena, broker_for, resident_megabytes
from benchmarks.datasets import shuffled
from benchmarks.latency import measure
from benchmarks.reporting import header, rate, row
from stream_nb.demo.processes import wait_for

REMEMBERED, MARKS = 5_000_000, 5


def started(arena, client):
    worker = arena.worker(kafka={"client": client}, http={"listen": "127.0.0.1:0"})
    worker.wait_until_ready()
    return worker


def wait_until_remembered(arena, worker, count):
    wait_for(
        lambda: time.sleep(0.1) or worker.require_alive() or arena.size("feedback.changelog") >= count, "the join", 3600
    )


def throughput(broker, client, count):
    rows = shuffled("sms_spam")
    with Arena(broker) as arena:
        arena.fill("labels", rows, len(rows))
        arena.fill("queries", rows, 2 * count, ["text"])
        alone = arena.rate(started(arena, client), lambda: arena.size("predictions"), 2 * count)
    with Arena(broker, feedback={}) as arena:
        arena.fill("labels", rows, len(rows))
        arena.fill("queries", rows, 2 * count, ["text"])
        worker = started(arena, client)
        answering = arena.rate(worker, lambda: arena.size("predictions"), 2 * count)
        wait_for(lambda: arena.size("predictions") >= 2 * count, "the answers", 600)
        before, began = arena.size("feedback.changelog"), time.monotonic()
        wait_until_remembered(arena, worker, 2 * count)
        remembering, began = (2 * count - before) / (time.monotonic() - began), time.monotonic()
        arena.fill("feedback", rows, count // 2, ["label"])
        wait_for(
            lambda: time.sleep(0.2) or worker.metric("labels_learned") == len(rows) + count // 2, "the labels", 600
        )
        joining = count // 2 / (time.monotonic() - began)
    with Arena(broker, feedback={}) as arena:
        _, tail, busy = measure(arena, started(arena, client))
    row(
        client, rate(remembering), rate(joining), f"{rate(answering)}, from {rate(alone)}", f"{tail:.1f} ms, {busy:.0%}"
    )


def memory(broker):
    step, used = REMEMBERED // MARKS, []
    header("Queries remembered", *(f"{step * (mark + 1):,}" for mark in range(MARKS)))
    with Arena(broker, feedback={}) as arena:
        worker = started(arena, "confluent")
        for first in range(0, REMEMBERED, step):
            arena.fill("queries", shuffled("sms_spam"), step, ["text"], first)
            wait_until_remembered(arena, worker, first + step)
            disk = sum(file.stat().st_size for file in (arena.folder / "feedback-store").iterdir())
            used.append(f"{resident_megabytes(worker.process.pid):.0f} MB, {disk / 2**20:.0f} MB")
    row("Memory, disk", *used)


def run(options):
    with broker_for(options) as broker:
        header(
            "Client",
            "Queries remembered, once answered",
            "Feedback joined and learned",
            "Answering meanwhile",
            "p99 and CPU at 1,000 queries/s",
        )
        throughput(broker, "kafka-python", 60_000)
        throughput(broker, "confluent", 300_000)
        memory(broker)
