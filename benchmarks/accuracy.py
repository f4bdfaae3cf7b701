"""The config from `init` beside the batch models that a user would train instead, each tuned on the training data."""

import json
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, StratifiedShuffleSplit
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from benchmarks.commands import stream_nb as command
from benchmarks.datasets import column, load, shuffled, split
from benchmarks.quality import judge
from benchmarks.reporting import header, row
from stream_nb import Multinomial, NaiveBayes
from stream_nb.config import Config

SEEDS = range(3)
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def embeddings(name):
    """By id. They are kept in the temporary folder, since making them takes a minute."""
    rows, kept = load(name), Path(tempfile.gettempdir()) / f"stream-nb-{name}-embeddings.npy"
    if not kept.exists():
        from sentence_transformers import SentenceTransformer  # noqa: PLC0415 - it imports PyTorch

        np.save(kept, SentenceTransformer(EMBEDDER).encode(column(rows, "text")))
    return dict(zip(column(rows, "id"), np.load(kept).astype(float).round(7).tolist()))


def a_few_a_class(rows, count):
    return pd.DataFrame(rows).groupby("label").head(count).to_dict("records")


def config_for(rows):
    """What `init` writes for these events, and how long it took."""
    with tempfile.TemporaryDirectory() as folder:
        sample, config = Path(folder) / "sample.jsonl", Path(folder) / "config.toml"
        sample.write_text("".join(json.dumps(event) + "\n" for event in rows))
        ran = command("init", sample)
        config.write_text(ran.out)
        return Config(config), ran.seconds


def measured(learn, score, test):
    """`learn` returns the classes."""
    began = time.perf_counter()
    classes = learn()
    learned = time.perf_counter()
    found = judge(classes, score(), test)
    times = {"learning": learned - began, "scoring": (time.perf_counter() - learned) / len(test)}
    return {"accuracy": found.correct.mean(), "loss": found.loss.mean(), **times}


def ours(fields, train, test):
    warm = NaiveBayes(fields)
    warm.learn_many(train[:300], column(train[:300], "label"))
    warm.predict_proba_many(test[:10])
    model = NaiveBayes(fields)

    def learn():
        model.learn_many(train, column(train, "label"))
        model.calibrate()
        return model.classes

    return measured(learn, lambda: model.predict_proba_many(test), test)


def tuned(estimator, values, inputs, labels, scoring):
    """With the best C on a held-out fifth of the labels or, if they are few, on five folds."""
    folds = StratifiedKFold(5) if len(labels) < 1000 else StratifiedShuffleSplit(1, test_size=0.2, random_state=0)
    search = GridSearchCV(estimator, {"C": values}, scoring=scoring, cv=folds, refit=False).fit(inputs, labels)
    return estimator.set_params(**search.best_params_)


def peer(pipeline, key, train, test):
    """Tuning is not timed."""
    return measured(
        lambda: pipeline.fit(column(train, key), column(train, "label")).classes_,
        lambda: pipeline.predict_proba(column(test, key)),
        test,
    )


def svm(train, test):
    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    )
    inputs, labels = features.fit_transform(column(train, "text")), column(train, "label")
    best = tuned(LinearSVC(), [0.1, 0.3, 1, 3], inputs, labels, "accuracy")
    scaled = CalibratedClassifierCV(best, method="temperature", cv=5 if len(train) < 1000 else 3, ensemble=False)
    return peer(make_pipeline(features, scaled), "text", train, test)


def regression(train, test):
    inputs, labels = np.array(column(train, "embedding")), column(train, "label")
    values = [10, 30, 100, 300, 1000, 3000, 10_000]
    return peer(
        tuned(LogisticRegression(max_iter=1000), values, inputs, labels, "neg_log_loss"), "embedding", train, test
    )


def compare(title, splits, rivals):
    found, fields = {name: [] for name in ["`init`", *rivals]}, set()
    for train, test in splits:
        config, seconds = config_for(train)
        fields.add(", ".join(config.model.fields))
        found["`init`"].append(ours(config.model.fields, train, test))
        for name, rival in rivals.items():
            found[name].append(rival(train, test))
    for name, results in found.items():
        mean = pd.DataFrame(results).mean()
        name += f" ({seconds:.0f} s): {' or '.join(sorted(fields))}" if name == "`init`" else ""
        row(title, name, f"{mean.accuracy:.1%}", mean.loss, f"{mean.learning:.2f} s", f"{1e6 * mean.scoring:.0f} µs")


def run(options):
    warnings.simplefilter("ignore")
    header("Data", "Model", "Accuracy", "Log loss", "Learning", "Scoring an event")
    words = {"One multinomial field": lambda train, test: ours({"text": Multinomial()}, train, test)}
    for name in ("banking77", "sms_spam"):
        splits = [split(shuffled(name, seed)) for seed in SEEDS]
        compare(name, splits, {"SVM": svm} | words)
        if name == "banking77":
            compare(f"{name}, 5 a class", [(a_few_a_class(train, 5), test) for train, test in splits], {"SVM": svm})
    compare("spamassassin", [split(shuffled("spamassassin", seed)) for seed in SEEDS], words)

    vectors, rival = embeddings("banking77"), {"Logistic regression": regression}
    splits = [split([event | {"embedding": vectors[event["id"]]} for event in shuffled("banking77", s)]) for s in SEEDS]
    few = [(a_few_a_class(train, 5), test) for train, test in splits]
    for title, parts in (("banking77 with embeddings", splits), ("The same, 5 a class", few)):
        compare(title, parts, rival)
        without_text = [[[event | {"text": None} for event in rows] for rows in pair] for pair in parts]
        compare(f"{title}, and no text", without_text, {})
