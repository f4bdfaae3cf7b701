"""The Python interface beside ClickHouse, scikit-learn and river. Every peer's output is checked."""

import time

import numpy as np
import pyarrow as pa
from chdb import session
from river import feature_extraction, naive_bayes
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import GaussianNB, MultinomialNB

from benchmarks.datasets import TEXT_SETS, column, load, shuffled, split, weather_columns
from benchmarks.reporting import header, rate, row, timed
from stream_nb import Bernoulli, Binned, Categorical, Complement, Gaussian, Multinomial, NaiveBayes

ARROW_BYTES = 12_000_000


def plain_model(**field):
    return NaiveBayes({"text": Multinomial(**{"mode": "token"} | field)}, calibration="none")


def learned(model, data, labels):
    model.learn_many(data, labels)
    return model


def tokens_vectoriser():
    """`str.split` is the quickest analyser that scikit-learn can be given."""
    return CountVectorizer(analyzer=str.split)


def same_features_vectoriser():
    return CountVectorizer(token_pattern=r"[^\W_]+|\S", ngram_range=(1, 2), binary=True)


def compare(work, data, peer, size, ours, theirs):
    our_time, their_time = timed(ours, theirs)
    row(work, data, rate(size / our_time), peer, rate(size / their_time), f"{their_time / our_time:.1f}x")


def require_agreement(ours, theirs, share=0.995):
    """Peers split on Unicode spaces too, or keep 32-bit floats, so a few answers may differ."""
    agreement = np.mean(np.asarray(ours, object) == np.asarray(theirs, object))
    if agreement < share:
        raise AssertionError(f"the peer agrees on only {agreement:.2%} of the answers")


def beside_clickhouse(database, name, mode, n):
    rows = shuffled(name)
    ids = {label: number for number, label in enumerate(sorted(set(column(rows, "label"))))}
    train, texts = split(rows)[0], column(rows, "text")
    documents = pa.table({"text": column(train, "text"), "class_id": [ids[row["label"]] for row in train]})
    queries = pa.table({"text": texts * (1 + ARROW_BYTES // sum(map(len, texts)))})
    for statement in (
        "SET max_threads = 1",
        "DROP DICTIONARY IF EXISTS model",
        "CREATE OR REPLACE TABLE queries (text String) ENGINE = Memory AS SELECT text FROM Python(queries)",
        "CREATE OR REPLACE TABLE counts (ngram String, class_id UInt32, count UInt64) ENGINE = Memory AS "
        f"SELECT arrayJoin(naiveBayesNgrams(assumeNotNull(text), {n}, '{mode}')) AS ngram, class_id, count() AS count "
        "FROM Python(documents) GROUP BY ALL",
        "CREATE DICTIONARY model (ngram String, class_id UInt32, count UInt64) PRIMARY KEY ngram "
        "SOURCE(CLICKHOUSE(TABLE 'counts')) "
        f"LAYOUT(NAIVE_BAYES(class_attribute 'class_id' n {n} mode '{mode}')) LIFETIME(0)",
    ):
        database.query(statement)
    model = NaiveBayes({"text": Multinomial(mode=mode, n=n)}, priors="proportional", calibration="none")
    model.learn_many({"text": documents["text"]}, documents["class_id"])
    batch, label = {"text": queries["text"]}, name + " trigrams" * (n == 3)
    theirs = database.query(
        "SELECT text, naiveBayesClassifier('model', text) AS best FROM queries LIMIT 20000", "ArrowTable"
    )
    require_agreement(model.predict_many({"text": theirs["text"]}), theirs["best"].to_pylist())
    for work, ours, function in (
        ("Score an Arrow column: best class", model.predict_many, "naiveBayesClassifier"),
        ("Score an Arrow column: all probabilities", model.predict_proba_many, "naiveBayesClassifierWithAllProbs"),
    ):
        # ClickHouse has its texts in memory already, and need not hand its results over.
        sql = f"SELECT {function}('model', text) FROM queries"
        compare(
            work, label, "ClickHouse", len(queries), lambda o=ours: o(batch), lambda s=sql: database.query(s, "Null")
        )


def beside_scikit_learn(name, work, make_model, make_vectoriser, alpha, agreement):
    rows = shuffled(name)
    train, everything = split(rows)[0], column(rows, "text")
    texts, labels = column(train, "text"), column(train, "label")

    def their_fit():
        vectoriser = make_vectoriser()
        return vectoriser, MultinomialNB(alpha=alpha).fit(vectoriser.fit_transform(texts), labels)

    def our_fit():
        return learned(make_model(), {"text": texts}, labels)

    (vectoriser, peer), model = their_fit(), our_fit()
    require_agreement(
        model.predict_many({"text": everything}), peer.predict(vectoriser.transform(everything)), agreement
    )
    compare(f"Learn a list{work}", name, "scikit-learn", len(texts), our_fit, their_fit)
    if model.calibrated:
        compare(
            f"Learn a list{work}, and refit",
            name,
            "scikit-learn, uncalibrated",
            len(texts),
            lambda: our_fit().calibrate(),
            their_fit,
        )
    compare(
        f"Score a list{work}",
        name,
        "scikit-learn",
        len(everything),
        lambda: model.predict_proba_many({"text": everything}),
        lambda: peer.predict_proba(vectoriser.transform(everything)),
    )


def river_model():
    """River's own splitter with nothing else turned on, called without a pipeline's overhead."""
    bag = feature_extraction.BagOfWords(lowercase=False, strip_accents=False, tokenizer=str.split)
    return bag.transform_one, naive_bayes.MultinomialNB()


def beside_river(name):
    train, test = split(shuffled(name))
    test = test[:1000]

    def ours(rows, model=None, predicting=False):
        model = model or plain_model()
        for event in rows:
            if predicting:
                model.predict_proba_one({"text": event["text"]})
            model.learn_one({"text": event["text"]}, event["label"])
        return model if model.classes else None  # Reading the model learns what is still held.

    def theirs(rows, predicting=False):
        bag, peer = river_model()
        for event in rows:
            words = bag(event["text"])
            if predicting:
                peer.predict_proba_one(words)
            peer.learn_one(words, event["label"])
        return bag, peer

    model, (bag, peer) = ours(train), theirs(train)
    seen = column(train[:500], "text")  # River does not ignore unknown words, so these have none.
    require_agreement(model.predict_many(seen), [peer.predict_one(bag(text)) for text in seen], 0.99)
    compare("`learn_one`", name, "river", len(train), lambda: ours(train), lambda: theirs(train))
    compare(
        "`predict_proba_one`",
        name,
        "river",
        len(test),
        lambda: [model.predict_proba_one({"text": event["text"]}) for event in test],
        lambda: [peer.predict_proba_one(bag(event["text"])) for event in test],
    )
    compare(
        "Predict one, then learn it",
        name,
        "river",
        len(test),
        lambda: ours(test, None, True),
        lambda: theirs(test, True),
    )


def predict_then_learn(model, events):
    for x, y in events:
        model.predict_proba_one(x)
        model.learn_one(x, y)


def numbers_beside_river():
    events = [
        ({k: v for k, v in e["features"].items() if not isinstance(v, str)}, e["label"]) for e in load("elec2")[:3000]
    ]
    for work, settings in (("", {"calibration": "none"}), (", default settings", {})):
        compare(
            f"Predict one, then learn it{work}",
            f"{len(events[0][0])} numbers of elec2",
            "river",
            len(events),
            lambda: predict_then_learn(NaiveBayes(**settings), events),
            lambda: predict_then_learn(naive_bayes.GaussianNB(), events),
        )


def a_growing_grid():
    header("Cells in a binned field", "Predict one, then learn it")
    for rows in (3_000, 30_000, 300_000):
        values = (generator := np.random.default_rng(0)).normal(size=(rows + 500, 10))
        labels = generator.integers(0, 2, len(values))
        model = learned(NaiveBayes({"x": Binned(bits=20)}), values[:rows], labels[:rows])
        model.calibrate()
        events = [
            ({"x": dict(zip("0123456789", x))}, y) for x, y in zip(values[rows:].tolist(), labels[rows:].tolist())
        ]
        predict_then_learn(model, events[:50])
        began = time.perf_counter()
        predict_then_learn(model, events[50:])
        spent = time.perf_counter() - began
        row(f"{model._model().fields[0].size:,}", f"{1e6 * spent / 450:.0f} µs")


def weather_table():
    """74,145 complete rows of 15 numeric columns, gaps filled with the column's median."""
    rows, names = load("weather_aus")[:74_145], weather_columns()[0][:15]
    values = np.array([[row["features"].get(name) for name in names] for row in rows], float)
    return np.where(np.isnan(values), np.nanmedian(values, axis=0), values), (
        np.array(column(rows, "label")) == "Yes"
    ).astype(int)


def beside_gaussian_nb():
    values, labels = weather_table()

    def our_fit():
        model = learned(NaiveBayes({"x": Gaussian(smoothing="max")}, calibration="none"), values, labels)
        return model if model.classes else None  # Reading the model works out its means and variances.

    model, peer = our_fit(), GaussianNB().fit(values, labels)
    np.testing.assert_allclose(model.predict_proba_many(values), peer.predict_proba(values), atol=1e-9)
    compare("Gaussian fit", "74,145 x 15", "GaussianNB", len(values), our_fit, lambda: GaussianNB().fit(values, labels))
    compare(
        "Gaussian scoring",
        "74,145 x 15",
        "GaussianNB",
        len(values),
        lambda: model.predict_proba_many(values),
        lambda: peer.predict_proba(values),
    )


def every_kind():
    header("Field, default settings", "Data", "Learn", "Score", "Explain", "Refit", "At ten times the size")
    texts, (values, rain) = shuffled("sms_spam"), weather_table()
    inputs = {"sms_spam": (column(texts, "text"), column(texts, "label")), "74,145 x 15": (values, rain)}
    for field in (Multinomial(), Complement(), Bernoulli(), Gaussian(), Binned(), Categorical()):
        name = list(inputs)[field.kind in ("gaussian", "binned", "categorical")]
        data, labels = inputs[name]
        data = data.astype(int) if field.kind == "categorical" else data
        larger = (part * 10 if isinstance(part, list) else np.concatenate([part] * 10) for part in (data, labels))
        learning, scoring, *_ = field_rates(field, *larger)
        row(field.kind, name, *field_rates(field, data, labels), f"learn {learning}, score {scoring}")


def field_rates(field, data, labels):
    model = learned(NaiveBayes({"x": field}), data, labels)
    began = time.perf_counter()
    model.calibrate()
    refit = time.perf_counter() - began
    calls = (lambda: learned(model.clone(), data, labels), lambda: model.predict_proba_many(data))
    learning, scoring = timed(*calls, seconds=0.5)
    (explaining,) = timed(lambda: model.explain_many(data[:5000]), seconds=0.5)
    return rate(len(data) / learning), rate(len(data) / scoring), rate(5000 / explaining), f"{refit:.2f} s"


def run(options):
    header("Work", "Data", "stream_nb", "Peer", "Peer's rate", "Ratio")
    with session.Session() as database:
        for name in TEXT_SETS:
            beside_clickhouse(database, name, "token", 1)
        beside_clickhouse(database, "tatoeba_langid", "codepoint", 3)
    for name in TEXT_SETS:
        beside_scikit_learn(name, "", plain_model, tokens_vectoriser, 1.0, 0.995)
    for name in TEXT_SETS:  # Calibration changes some answers, as it is meant to.
        beside_scikit_learn(
            name, ", default settings", lambda: NaiveBayes({"text": Multinomial()}), same_features_vectoriser, 0.1, 0.95
        )
    for name in TEXT_SETS:
        beside_river(name)
    numbers_beside_river()
    beside_gaussian_nb()
    a_growing_grid()
    every_kind()
