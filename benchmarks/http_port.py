"""POST /predict under wrk, which must be on the PATH, beside FastAPI with scikit-learn."""

import contextlib
import json
import subprocess
import sys
import threading

from benchmarks.arena import HERE, Arena, broker_for, paused
from benchmarks.datasets import shuffled, split
from benchmarks.reporting import header, rate, row
from stream_nb.demo.processes import Child, free_port

LABELS_A_SECOND, SECONDS = 200, 5
HTTP = {"listen": "127.0.0.1:0", "predict": True}
SCRIPT = """
local requests, at = {}, 0
init = function()
  for body in io.lines("%s") do
    requests[#requests + 1] = wrk.format("POST", "/predict", {["Content-Type"] = "application/json"}, body)
  end
end
request = function() at = at %% #requests + 1; return requests[at] end
done = function(summary, latency)
  local failed = 0
  for _, count in pairs(summary.errors) do failed = failed + count end
  local rate = 1e6 * summary.requests / summary.duration
  print(string.format("[%%f, %%f, %%d]", rate, latency:percentile(99) / 1000, failed))
end
"""


def load(arena, address, bodies, connections, seconds=SECONDS):
    """Requests a second, and their p99 in milliseconds."""
    (file := arena.folder / "bodies.jsonl").write_text("".join(json.dumps(body) + "\n" for body in bodies))
    (script := arena.folder / "load.lua").write_text(SCRIPT % file)
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", script, f"http://{address}"]
    requests, p99, failed = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    if failed:
        raise RuntimeError(f"{failed} requests failed")
    return requests, p99


@contextlib.contextmanager
def labels_flowing(arena, events):
    stop = threading.Event()

    def send():
        sent, step = 0, LABELS_A_SECOND // 20
        while not stop.wait(0.05):
            arena.fill("labels", events[sent % len(events) :], step)
            sent += step

    thread = threading.Thread(target=send)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def queries_in(rows):
    return [{"id": number, "text": event["text"]} for number, event in enumerate(rows)]


def beside_the_peer(broker, name):
    training, held_out = split(shuffled(name))
    with Arena(broker) as arena:
        arena.fill("labels", training, len(training))
        (file := arena.folder / "training.jsonl").write_text("".join(json.dumps(event) + "\n" for event in training))
        port, worker = free_port(), arena.worker(http=HTTP)
        peer = arena.enter_context(
            Child([sys.executable, HERE / "http_peer.py", port, file], arena.folder / "peer.log")
        )
        peer.wait_for_log("Uvicorn running")
        worker.wait_until_ready()
        for connections in (1, 4, 32):
            with labels_flowing(arena, training):
                ours = load(arena, worker.address, queries_in(held_out), connections)
            with paused(worker):
                theirs = load(arena, f"127.0.0.1:{port}", queries_in(held_out), connections)
            both = (f"{rate(requests)}, {p99:.1f} ms" for requests, p99 in (ours, theirs))
            row(name, connections, *both, f"{ours[0] / theirs[0]:.1f}x")


def under_a_heavy_caller(broker, title, bodies):
    """A backlog of queries is drained, and the readiness probe is timed, while 32 connections ask without a pause."""
    rows, count = shuffled("sms_spam"), 2_000_000
    with Arena(broker) as arena:
        arena.fill("labels", rows, len(rows))
        arena.fill("queries", rows, count, ["text"])
        worker, waits, served = arena.worker(http=HTTP), [], []
        worker.wait_until_ready()
        caller = threading.Thread(target=lambda: served.append(bodies and load(arena, worker.address, bodies, 32, 6)))
        caller.start()

        def progress():
            began = arena.client.clock.monotonic()
            worker.get("/readyz")
            waits.append(arena.client.clock.monotonic() - began)
            return arena.size("predictions")

        drained = arena.rate(worker, progress, count, seconds=5)
        caller.join()
    events = served[0][0] * (len(bodies[0]) if isinstance(bodies[0], list) else 1) if bodies else 0
    row(title, rate(events) if events else "", rate(drained), f"{1000 * max(waits):.0f} ms")


def with_feedback(broker):
    training, held_out = split(shuffled("sms_spam"))
    with Arena(broker, feedback={"store": "store"}) as arena:
        arena.fill("labels", training, len(training))
        worker = arena.worker(http=HTTP)
        worker.wait_until_ready()
        for connections in (1, 32):
            requests, p99 = load(arena, worker.address, queries_in(held_out), connections)
            row("sms_spam, with feedback on", connections, f"{rate(requests)}, {p99:.1f} ms", "", "")


def run(options):
    with broker_for(options) as broker:
        header("One query a request", "Connections", "stream_nb, and its p99", "FastAPI with scikit-learn", "Ratio")
        for name in ("sms_spam", "banking77", "spamassassin"):
            beside_the_peer(broker, name)
        with_feedback(broker)
        header("32 callers that send", "Events over HTTP", "Queries from Kafka", "The slowest /readyz")
        queries = queries_in(shuffled("sms_spam"))
        for title, bodies in (("Nothing", []), ("One event", queries), ("1,000 events", [queries[:1000]])):
            under_a_heavy_caller(broker, title, bodies)
