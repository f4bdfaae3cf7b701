"""The data sets, as gzipped JSON Lines of {id, text, label} or {id, features, label}."""

import functools
import gzip
import json
import os
from pathlib import Path

import numpy as np

TEXT_SETS = ("sms_spam", "spamassassin", "banking77")


def path_of(name):
    return Path(os.environ["STREAM_NB_DATA"]) / f"{name}.jsonl.gz"


@functools.cache
def load(name):
    with gzip.open(path_of(name)) as lines:
        return [json.loads(line) for line in lines]


def shuffled(name, seed=0):
    rows = load(name)
    return [rows[at] for at in np.random.default_rng(seed).permutation(len(rows))]


def split(rows):
    """Three quarters to learn, and the last quarter to test."""
    return rows[: len(rows) * 3 // 4], rows[len(rows) * 3 // 4 :]


def column(rows, key):
    return [row[key] for row in rows]


def weather_columns():
    """The names of the numeric columns, and of the others."""
    first = load("weather_aus")[0]["features"]
    numeric = [name for name, value in first.items() if not isinstance(value, str)]
    return numeric, [name for name in first if name not in numeric]
