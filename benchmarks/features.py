"""Each optional feature through each interface, at two sizes, on data that no default was chosen on for speed."""

import json
import time

import numpy as np

import stream_nb
from benchmarks.arena import Arena, broker_for
from benchmarks.commands import stream_nb as command
from benchmarks.datasets import shuffled
from benchmarks.http_port import HTTP, load
from benchmarks.reporting import header, rate, row, timed

SIZES = (8_000, 80_000)
# Each with the keys that its events need, and its tables.
FEATURES = {
    "One text field": (["text"], {}),
    "Explanations": (["text"], {"output": {"explain": 5}}),
    "HTML": (["page"], {"model": {"fields": {"text": {"path": "page", "markup": "html"}}}}),
    "A set of tags": (["text", "tags"], {"model": {"fields": {"tags": {"kind": "categorical", "path": "tags.*"}}}}),
    "A hashed field": (["text"], {"model": {"fields": {"hashed": {"kind": "hashed", "path": "text"}}}}),
    "A vector of 64": (
        ["text", "embedding"],
        {"model": {"fields": {"embedding": {"kind": "vector", "dimensions": 64}}}},
    ),
    "The recent memory": (["text", "at"], {"events": {"time": "at"}}),
    "100 tenants": (["text", "customer"], {"tenants": {"path": "customer"}}),
}


def events():
    """The sentences of tatoeba_langid, which has 113 classes. All their other values are made up."""
    rows, generator = shuffled("tatoeba_langid")[: max(SIZES)], np.random.default_rng(0)
    centres = {label: generator.normal(size=64) for label in sorted({event["label"] for event in rows})}
    return [
        event
        | {"page": f'<div class="m"><p>{event["text"]}</p><a href="https://example.com/{n}">more</a></div>'}
        | {"tags": [f"tag{tag}" for tag in generator.integers(0, 50, 3)], "at": 1.7e9 + n}
        | {"embedding": (centres[event["label"]] + 3 * generator.normal(size=64)).round(4).tolist()}
        | {"customer": f"c{n % 100}" if n % 2 else None}
        for n, event in enumerate(rows)
    ]


def measure(broker, rows, keys, tables):
    queries = [{key: event[key] for key in keys} for event in rows]
    with Arena(broker, **tables) as arena:
        file, snapshot = arena.folder / "events.jsonl", arena.folder / "m.snb"
        file.write_text("".join(json.dumps(q | {"label": e["label"]}) + "\n" for q, e in zip(queries, rows)))
        commands = [command("train", arena.config(), file, "--out", snapshot), command("predict", snapshot, file)]
        model = stream_nb.load(snapshot)
        many = model.explain_many if "output" in tables else model.predict_many
        (scoring,) = timed(lambda: many(queries[:8000]), seconds=0.5)
        began = time.perf_counter()
        for query, event in zip(queries[:300], rows):
            model.predict_proba_one(query)
            model.learn_one(query, event["label"])
        one = (time.perf_counter() - began) / 300
        count = min(400_000, round(4 * 8000 / scoring))
        arena.fill("queries", rows, count, keys)
        worker = arena.worker("--from", snapshot, "--start", "beginning", http=HTTP)
        answering = arena.rate(worker, lambda: arena.size("predictions"), count)
        while arena.size("predictions") < count:
            time.sleep(0.1)
        requests, _ = load(arena, worker.address, queries[:2000], 32, seconds=2)
    times = [f"{ran.seconds:.1f} s" for ran in commands]
    return rate(answering), rate(requests), *times, rate(8000 / scoring), f"{1e6 * one:,.0f} µs"


def run(options):
    rows = events()
    header("Feature", "Labels", "Worker", "HTTP", "`train`", "`predict`", "Python, many", "Predict one, then learn it")
    with broker_for(options) as broker:
        for title, (keys, tables) in FEATURES.items():
            for size in SIZES:
                row(title, f"{size:,}", *measure(broker, rows[:size], keys, tables))
