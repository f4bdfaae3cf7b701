"""Whole commands, start-up included, on each file format and at two sizes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.arena import Arena, broker_for
from benchmarks.datasets import shuffled
from benchmarks.reporting import header, row

SIZES = (50_000, 500_000)
# What a user would write instead of `train`.
PANDAS_AND_SCIKIT_LEARN = """
import pickle, sys, pandas
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
table = pandas.read_parquet(sys.argv[1])
words = CountVectorizer(token_pattern=r"[^\\W_]+|\\S", ngram_range=(1, 2), binary=True)
pickle.dumps(make_pipeline(words, MultinomialNB(alpha=0.1)).fit(table["text"], table["label"]))
"""
# The floor for `train` and `predict`: Arrow's reader, and the library on its batches. It writes no predictions.
ARROW_AND_THE_LIBRARY = """
import sys, pyarrow, stream_nb
from pyarrow import csv, json, parquet
work, snapshot, path = sys.argv[1:]
pyarrow.set_cpu_count(1)
if path.endswith("parquet"):
    batches = parquet.ParquetFile(path).iter_batches(use_threads=False)
elif path.endswith("csv"):
    options = csv.ConvertOptions(strings_can_be_null=True, null_values=[""])
    batches = csv.open_csv(path, csv.ReadOptions(block_size=2**23), csv.ParseOptions(newlines_in_values=True), options)
else:
    batches = json.open_json(path, json.ReadOptions(block_size=2**23))
model = stream_nb.load(snapshot)
model = model.clone() if work == "train" else model
for batch in batches:
    table = pyarrow.table(batch).flatten()
    model.learn_many(table, table["label"]) if work == "train" else model.predict_proba_many(table)
if work == "train":
    model.save(snapshot + ".floor")
"""
# A child's peak memory starts at its parent's, so a small process stands in between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


class Ran(NamedTuple):
    out: str
    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def python(*arguments, **environment):
    with tempfile.TemporaryFile("w+") as out:
        began = time.perf_counter()
        command = [sys.executable, "-S", "-c", MEASURE, sys.executable, *map(str, arguments)]
        done = subprocess.run(command, stdout=out, stderr=subprocess.PIPE, text=True, env=os.environ | environment)
        seconds = time.perf_counter() - began
        if done.returncode:
            raise AssertionError(done.stderr)
        out.seek(0)
        return Ran(out.read(1_000_000), seconds, int(done.stderr.split()[-1]) / 1024)


def stream_nb(*arguments, **environment):
    return python("-m", "stream_nb", *arguments, **environment)


def write_files(folder, name, size):
    rows = shuffled(name)
    rows = (rows * (1 + size // len(rows)))[:size]
    table, paths = (
        pd.json_normalize(rows),
        {form: folder / f"{name}-{size}.{form}" for form in ("jsonl", "csv", "parquet")},
    )
    paths["jsonl"].write_text("".join(json.dumps(event) + "\n" for event in rows))
    table.to_csv(paths["csv"], index=False)
    table.to_parquet(paths["parquet"])
    return paths


def one_text_field(folder, path, size):
    """`init` adds a hashed field, so this is the row that does the same work as scikit-learn."""
    (config := folder / "one.toml").write_text('[model.fields.text]\nkind = "multinomial"\n')
    training = stream_nb("train", config, path, "--out", folder / "one.snb")
    others = stream_nb("predict", folder / "one.snb", path), "", stream_nb("evaluate", config, path)
    row("sms_spam", f"{size:,}", "parquet, one text field", training, "", *others)
    peer = python("-c", PANDAS_AND_SCIKIT_LEARN, path)
    row("sms_spam", f"{size:,}", "parquet, by pandas and scikit-learn", peer, *[""] * 4)


def on_files(folder):
    header("Data", "Rows", "Format", "`train`", "Times the floor", "`predict`", "Times the floor", "`evaluate`")
    config, snapshot = folder / "c.toml", folder / "m.snb"
    for name in ("weather_aus", "sms_spam"):
        for size in SIZES:
            paths, digests = write_files(folder, name, size), set()
            if size == SIZES[0]:
                config.write_text(stream_nb("init", paths["jsonl"]).out)
            for form, path in paths.items():
                training, predicting = (
                    stream_nb("train", config, path, "--out", snapshot),
                    stream_nb("predict", snapshot, path),
                )
                digests.add(json.loads(stream_nb("inspect", snapshot, "--json").out)["digest"])
                floors = [python("-c", ARROW_AND_THE_LIBRARY, work, snapshot, path) for work in ("train", "predict")]
                ratios = [f"{ran.seconds / floor.seconds:.1f}" for ran, floor in zip((training, predicting), floors)]
                evaluating = stream_nb("evaluate", config, path) if form == "parquet" else ""
                row(name, f"{size:,}", form, training, ratios[0], predicting, ratios[1], evaluating)
            if len(digests) > 1:
                raise AssertionError("the formats gave different models")
            if name == "sms_spam":
                one_text_field(folder, paths["parquet"], size)
    return snapshot


def start_up(folder, snapshot):
    header("Start-up", "Cold", "Warm")
    (one := folder / "one.jsonl").write_text('{"text": "win cash", "label": "spam"}\n')
    for title, arguments in {
        "`--help`": ["--help"],
        "`predict`, one event": ["predict", snapshot, one],
        "`compile`": ["compile"],
    }.items():
        with tempfile.TemporaryDirectory() as cache:
            row(title, *(f"{stream_nb(*arguments, NUMBA_CACHE_DIR=cache).seconds:.2f} s" for _ in range(2)))


def run(options):
    with tempfile.TemporaryDirectory() as folder:
        start_up(Path(folder), on_files(Path(folder)))
    header("`replay` of sms_spam", *(f"{size:,} labels" for size in SIZES))
    with broker_for(options) as broker:
        for client in ("kafka-python", "confluent"):
            runs = []
            for size in SIZES:
                with Arena(broker) as arena:
                    arena.fill("labels", shuffled("sms_spam"), size)
                    runs.append(
                        stream_nb("replay", arena.config(kafka={"client": client}), "--out", arena.folder / "m.snb")
                    )
            row(client, *runs)
