"""How time and memory grow with the vocabulary and the classes. Each case has a fresh process."""

import gc
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import stream_nb
from benchmarks.arena import resident_megabytes
from benchmarks.reporting import header, row, timed

WORDS_A_TEXT, STEP = 10, 200_000


def word(number):
    """Distinct words of 3 to 12 characters."""
    return f"{number:03x}" + "zyxwvu"[: number % 7]


def as_texts(numbers):
    words = list(map(word, numbers))
    return [" ".join(words[at : at + WORDS_A_TEXT]) for at in range(0, len(words), WORDS_A_TEXT)]


def distinct_texts(count, first=0):
    return as_texts(range(first, first + count))


def fresh_model(**field):
    """A model whose kernels are loaded, and the memory in use before it learns anything."""
    model = stream_nb.NaiveBayes({"text": stream_nb.Multinomial(mode="token", **field)})
    warm, texts = model.clone(), distinct_texts(STEP)
    warm.learn_many(texts, np.arange(len(texts)) % 2)
    warm.predict_many(texts)
    del warm
    gc.collect()
    return model, resident_megabytes("self")


def feed(model, first, count, classes):
    for start in range(first, first + count, STEP):
        texts = distinct_texts(min(STEP, first + count - start), start)
        model.learn_many(texts, np.arange(len(texts)) % classes)


def vocabulary_case(size, classes):
    model, before = fresh_model()
    feed(model, 0, size, classes)
    held = (resident_megabytes("self") - before) * 2**20 / size
    # Every word equally likely is the worst case for the cache.
    texts = as_texts(np.random.default_rng(0).integers(size, size=STEP).tolist())
    labels = np.arange(len(texts)) % 2
    model.calibrate()
    (scoring,) = timed(lambda: model.predict_many(texts), seconds=0.5)
    (learning,) = timed(lambda: model.learn_many(texts, labels), seconds=0.5)
    with tempfile.TemporaryDirectory() as folder:
        path, began = Path(folder) / "m.snb", time.perf_counter()
        model.save(path)
        saved = time.perf_counter()
        stream_nb.load(path)
        stored = (
            f"{path.stat().st_size / 1e6:.1f} MB",
            f"{saved - began:.2f} s",
            f"{time.perf_counter() - saved:.2f} s",
        )
    return (
        *(f"{size:,}", classes, f"{1e9 * learning / STEP:.0f} ns", f"{1e9 * scoring / STEP:.0f} ns"),
        *(f"{held:.0f} B" if size >= 10**6 else "", *stored),
    )


def buckets_case():
    (model, _), used = fresh_model(buckets=1_000_000), []
    for first in range(0, 20_000_000, 5_000_000):
        feed(model, first, 5_000_000, 2)
        used.append(f"{resident_megabytes('self'):.0f} MB")
    return used


def alone(case, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(case, *arguments).result()


def run(options):
    header("N-grams", "Classes", "Learn an n-gram", "Score one", "Memory for one", "Snapshot", "Save", "Load")
    for size, classes in ((10**4, 2), (10**5, 2), (10**6, 2), (10**7, 2), (10**6, 500)):
        row(*alone(vocabulary_case, size, classes))
    header("Distinct tokens, with 1,000,000 buckets", "5 million", "10 million", "15 million", "20 million")
    row("Resident memory", *alone(buckets_case))
