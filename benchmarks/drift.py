"""Following drift with labels that come late, beside river's learners; and what the memory costs without drift."""

import json
import random
import tempfile
import warnings
from pathlib import Path

import numpy as np
from river import drift, feature_extraction, forest, linear_model, multiclass, naive_bayes, optim, preprocessing, tree

from benchmarks.commands import stream_nb as command
from benchmarks.datasets import column, load, shuffled, split
from benchmarks.quality import judge
from benchmarks.reporting import header, row
from stream_nb import Binned, Multinomial, NaiveBayes

SEEDS = range(3)
TEXT, NUMBERS = {"text": Multinomial()}, {"numbers": Binned(path="features")}
FOR_TEXT = {
    "naive Bayes": lambda: naive_bayes.MultinomialNB(alpha=0.3),
    "naive Bayes, retrained on drift": lambda: drift.DriftRetrainingClassifier(naive_bayes.MultinomialNB(alpha=0.3)),
    **{
        f"softmax regression, rate {r}": lambda r=r: linear_model.SoftmaxRegression(optim.SGD(r))
        for r in (0.05, 0.2, 0.6)
    },
    **{
        f"passive-aggressive, C = {c}": lambda c=c: multiclass.OneVsRestClassifier(linear_model.PAClassifier(c))
        for c in (0.1, 1)
    },
}
FOR_NUMBERS = {
    "logistic regression": lambda: preprocessing.StandardScaler() | linear_model.SoftmaxRegression(),
    "adaptive Hoeffding tree": lambda: tree.HoeffdingAdaptiveTreeClassifier(seed=0),
    "adaptive random forest": lambda: forest.ARFClassifier(seed=0),
}


def dated(rows):
    return [event | {"time": 1_600_000_000 + 1800 * at} for at, event in enumerate(rows)]


def river_accuracy(learner, rows, delay, start):
    bag = feature_extraction.BagOfWords(ngram_range=(1, 2))
    inputs, right = [event.get("features") or bag.transform_one(event["text"]) for event in rows], []
    for at, event in enumerate(rows):
        if at >= start:
            right.append(learner.predict_one(inputs[at]) == event["label"])
        if at >= delay:
            learner.learn_one(inputs[at - delay], rows[at - delay]["label"])
    return np.mean(right)


def best_of_river(learners, streams, delay, start=0):
    """The best is chosen on the test stream itself, which favours river."""
    found = {
        name: np.mean([river_accuracy(new(), rows, delay, start) for rows in streams]) for name, new in learners.items()
    }
    return f"{max(found.values()):.1%} ({max(found, key=found.get)})"


def real_streams(folder):
    header("Test-then-train", "Late by", "`events.time`", "Accuracy", "Log loss", "Calibration error", "river's best")
    for name, delay, learners in (("elec2", 48, FOR_NUMBERS), ("spamassassin", 100, FOR_TEXT)):
        events, config = folder / f"{name}.jsonl", folder / f"{name}.toml"
        events.write_text("".join(json.dumps(event) + "\n" for event in dated(load(name))))
        plain = command("init", events, "--leave-out", "time").out
        for is_set in (False, True):
            config.write_text(plain.replace("[events]", '[events]\ntime = "time"') if is_set else plain)
            found = json.loads(command("evaluate", config, events, "--delay", delay, "--json").out)
            peer = best_of_river(learners, [load(name)], delay) if is_set else ""
            row(
                name,
                delay,
                "Set" if is_set else "Not set",
                f"{found['accuracy']:.1%}",
                found["log_loss"],
                found["calibration_error"],
                peer,
            )


def with_a_swap(name, seed):
    """Four classes, or two. Halfway through, the first two change places."""
    rows = shuffled(name, seed)
    labels = sorted(set(column(rows, "label"))) if name != "tatoeba_langid" else ["spa", "por", "ita", "fra"]
    random.Random(seed).shuffle(labels)
    classes = {label: at % 4 for at, label in enumerate(labels)}
    rows = [event | {"label": classes[event["label"]]} for event in rows if event["label"] in classes][:4000]
    return rows[:2000] + [event | {"label": {0: 1, 1: 0}.get(event["label"], event["label"])} for event in rows[2000:]]


def our_accuracy(rows, delay, start, time):
    """Ten events are scored at a time, so labels are up to nine events later than they are for river."""
    model, rows, right, learned = NaiveBayes(TEXT, time=time), dated(rows), [], 0
    for at in range(start, len(rows), 10):
        model.learn_many(rows[learned : at - delay], column(rows[learned : at - delay], "label"))
        right += list(model.predict_many(rows[at : at + 10]) == column(rows[at : at + 10], "label"))
        learned = at - delay
    return np.mean(right)


def swaps():
    header("Accuracy after a swap, 100 late", "Without `events.time`", "With it", "river's best")
    for title, name in (
        ("banking77 in four groups", "banking77"),
        ("Four Romance languages", "tatoeba_langid"),
        ("sms_spam", "sms_spam"),
    ):
        streams = [with_a_swap(name, seed) for seed in SEEDS]
        found = [np.mean([our_accuracy(rows, 100, 2000, time) for rows in streams]) for time in (None, "time")]
        row(title, *(f"{accuracy:.1%}" for accuracy in found), best_of_river(FOR_TEXT, streams, 100, 2000))


def points_gained(fields, train, test):
    accuracy = []
    for time in (None, "time"):
        model = NaiveBayes(fields, time=time)
        model.learn_many(dated(train), column(train, "label"))
        accuracy.append(judge(model.classes, model.predict_proba_many(test), test).correct.mean())
    return 100 * (accuracy[1] - accuracy[0])


def costs():
    header("Points of accuracy from the memory: mean, worst", "Shuffled", "Class by class")
    for name in ("sms_spam", "spamassassin", "banking77", "tatoeba_langid", "spambase", "elec2"):
        splits, fields = (
            [split(shuffled(name, seed)[:16_000]) for seed in SEEDS],
            NUMBERS if name in ("spambase", "elec2") else TEXT,
        )
        in_order = [
            (sorted(train, key=lambda e: e["label"], reverse=down), test)
            for train, test in splits
            for down in (False, True)
        ]
        gains = [[points_gained(fields, *pair) for pair in parts] for parts in (splits, in_order)]
        row(name, *(f"{np.mean(found):+.2f}, {min(found):+.2f}" for found in gains))


def run(options):
    warnings.simplefilter("ignore")
    swaps()
    costs()
    with tempfile.TemporaryDirectory() as folder:
        real_streams(Path(folder))
