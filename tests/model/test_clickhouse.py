"""The real ClickHouse, embedded, is the oracle for n-grams, probabilities and count tables."""

import gzip
import json
import random
from collections import Counter

import pytest
from chdb import session

import stream_nb
from stream_nb import InvalidSetting, Multinomial, NaiveBayes, ngrams
from tests.commands import write
from tests.rig import toml

PIECES = [b"a", b"b", b"ab", b"Z!", b" ", b"  ", b"\t", b"\n", b"\x0b", b"\x0c", b"\r", b"\\", b"'", b"\0", b'"', b","]
PIECES += [text.encode() for text in ("é", "\u00a0", "日", "😀", "longer-than-eight")]
BROKEN = [b"\xff", b"\x80", b"\xc3", b"\xe2\x82", b"\xf0", b"\xf8", b"\xed\xa0\x80"]
PADDING = {"byte": ("0x01", "255"), "codepoint": ("1114110", "0X10ffff"), "token": ("<s>", "</s>")}


class ClickHouse:
    def __init__(self):
        self.session = session.Session()
        self.query = self.session.query

    def values(self, sql):
        printed = self.query(sql + " SETTINGS max_threads = 1", "JSONCompactEachRow").bytes()
        return [json.loads(line)[0] for line in printed.splitlines()]

    def over(self, expression, texts):
        listed = ", ".join(f"'{text.hex()}'" for text in texts)
        return self.values(f"SELECT {expression} FROM (SELECT unhex(arrayJoin([{listed}])) AS text)")

    def load(self, source, layout):
        self.query("DROP DICTIONARY IF EXISTS model")
        self.query("CREATE OR REPLACE TABLE counts (ngram String, class_id UInt32, count UInt64) ENGINE = Memory")
        self.query(f"INSERT INTO counts {source}")
        self.query(
            "CREATE DICTIONARY model (ngram String, class_id UInt32, count UInt64) PRIMARY KEY ngram "
            f"SOURCE(CLICKHOUSE(TABLE 'counts')) {layout} LIFETIME(0)"
        )

    def train(self, texts, labels, field, priors):
        """With ClickHouse's own splitter and GROUP BY."""
        rows = ", ".join(f"({label}, '{text.hex()}')" for text, label in zip(texts, labels, strict=True))
        self.query("CREATE OR REPLACE TABLE docs (class_id UInt32, text String) ENGINE = Memory")
        self.query(f"INSERT INTO docs VALUES {rows}")
        grams = f"naiveBayesNgrams(unhex(text), {splitting(field)})"
        self.load(
            f"SELECT arrayJoin({grams}) AS ngram, class_id, count() FROM docs GROUP BY ALL", layout(field, priors)
        )

    def assert_agrees(self, model, field, texts, ids=None):
        expression = "arrayMap(p -> [toFloat64(p.1), p.2], naiveBayesClassifierWithAllProbs('model', text))"
        ids = [int(label) if ids is None else ids[label] for label in model.classes]
        ours, best = model.predict_proba_many({"text": texts}), model.predict_many({"text": texts})
        for text, row, label, ranked in zip(texts, ours, best, self.over(expression, texts), strict=True):
            tolerance = 1e-6 * (1 + len(ngrams(text, *split_arguments(field))))
            assert dict(zip(ids, row, strict=True)) == pytest.approx(dict(ranked), abs=tolerance)
            close = len(ranked) > 1 and 0 < ranked[0][1] - ranked[1][1] <= 2 * tolerance
            assert close or dict(ranked)[ids[model.classes.index(label)]] == ranked[0][1]


def split_arguments(field):
    return field["n"], field["mode"], field.get("start_token", ""), field.get("end_token", "")


def splitting(field):
    return ", ".join(map(repr, split_arguments(field)))


def layout(field, priors):
    given = (
        f"'explicit' priors {[(int(c), p) for c, p in priors.items()]}" if isinstance(priors, dict) else repr(priors)
    )
    options = " ".join(f"{name} {value!r}" for name, value in field.items())
    return f"LAYOUT(NAIVE_BAYES(class_attribute 'class_id' {options} priors_mode {given}))"


def trained(texts, labels, field, priors):
    model = NaiveBayes({"text": Multinomial(**field)}, priors=priors, calibration="none")
    model.learn_many({"text": texts}, labels)
    return model


def config(field, priors="proportional"):
    return write("c.toml", toml({"model": {"priors": priors, "fields": {"text": {"kind": "multinomial", **field}}}}))


@pytest.fixture(scope="module")
def clickhouse():
    oracle = ClickHouse()
    yield oracle
    oracle.session.close()


def random_field(generator, mode):
    field = {"mode": mode, "n": generator.choice([1, 1, 2, 3, 5]), "alpha": generator.choice([1.0, 0.5, 0.01, 7.0])}
    sides = zip(("start_token", "end_token"), PADDING[mode], strict=True)
    return field | {side: token for side, token in sides if generator.random() < 0.5}


def random_texts(generator, count, pieces):
    return [b"".join(generator.choices(pieces, k=generator.randint(0, 30))) for _ in range(count)]


@pytest.mark.parametrize("mode", PADDING)
@pytest.mark.parametrize("seed", range(12))
def test_random_corpora(clickhouse, mode, seed):
    generator = random.Random(f"{mode} {seed}")
    field, classes = random_field(generator, mode), [0, 2, 10, 7][: 1 + seed % 4]
    shares = {label: (at + 1) / sum(range(len(classes) + 1)) for at, label in enumerate(classes)}
    priors = ["proportional", "uniform", shares][seed % 3]
    texts = random_texts(generator, 120, PIECES + BROKEN * (mode != "codepoint"))
    labels = [classes[at % len(classes)] for at in range(len(texts))]
    queries = [b"", b" ", *texts[:10], *random_texts(generator, 40, PIECES + BROKEN)]

    theirs = clickhouse.over(f"arrayMap(g -> lower(hex(g)), naiveBayesNgrams(text, {splitting(field)}))", queries)
    assert [[gram.hex() for gram in ngrams(text, *split_arguments(field))] for text in queries] == theirs
    clickhouse.train(texts, labels, field, priors)
    clickhouse.assert_agrees(trained(texts, labels, field, priors), field, queries)


def test_the_largest_n(clickhouse):
    field, generator = {"mode": "byte", "n": 1024, "start_token": "1"}, random.Random(0)
    texts = [generator.randbytes(1030) for _ in range(2)]
    clickhouse.train(texts, [0, 1], field, "uniform")
    clickhouse.assert_agrees(trained(texts, [0, 1], field, "uniform"), field, [texts[0][:1], texts[1][:3], texts[1]])


def test_ties_go_to_the_lowest_id(clickhouse):
    field = {"mode": "token", "n": 1}
    clickhouse.train([b"a", b"b"], [10, 2], field, "uniform")
    texts = [b"", b"a b", b"unknown"]
    best = clickhouse.over("naiveBayesClassifier('model', text)", texts)
    assert list(trained([b"a", b"b"], [10, 2], field, "uniform").predict_many(texts)) == best == [2, 2, 2]


@pytest.mark.parametrize(
    ("mode", "token"),
    [("byte", t) for t in ("256", "-1", "+1", " 1", "0x", "a", "1.0")]
    + [("codepoint", "0xD800"), ("codepoint", "0x110000"), ("token", "a b")],
)
def test_both_refuse_the_same_boundary_tokens(clickhouse, mode, token):
    with pytest.raises(Exception, match="start_token"):
        clickhouse.query(f"SELECT naiveBayesNgrams('a', 2, '{mode}', '{token}', '')")
    with pytest.raises(InvalidSetting, match="start_token"):
        ngrams("a", 2, mode, token)


def counted(class_id, words, counts):
    return [(word, class_id, count) for word, count in zip(words.split(), counts, strict=True)]


# The tables and expected answers of the examples in ClickHouse's manual for the dictionary.
SENTIMENT = counted(
    1, "good great excellent love happy amazing wonderful best fantastic nice", [10, 8, 6, 7, 5, 4, 3, 3, 2, 4]
)
SENTIMENT += counted(
    0, "bad terrible awful hate worst horrible poor disappointing ugly sad", [10, 8, 6, 7, 5, 4, 3, 3, 2, 4]
)
TABLES = {
    "sentiment": (
        SENTIMENT,
        {"mode": "token", "n": 1},
        {"this is great": 1, "this is terrible": 0, "amazing food but terrible service": 0},
    ),
    "updated": ([*SENTIMENT, ("awesome", 1, 5)], {"mode": "token", "n": 1}, {"awesome": 1}),
    "bytes": (
        counted(0, "ab bc cd", [5] * 3) + counted(1, "xy yz zw", [5] * 3),
        {"mode": "byte", "n": 2},
        {"abcd": 0, "xyzw": 1},
    ),
    "scripts": (
        counted(0, "a b c d", [5] * 4) + counted(1, "а б в г", [5] * 4),
        {"mode": "codepoint", "n": 1},
        {"abcd": 0, "абвг": 1},
    ),
    "stored": (counted(0, "alpha beta", [3, 2]) + counted(1, "gamma", [4]), {"mode": "token", "n": 1}, {"gamma": 1}),
    "odd whitespace, duplicates and zeros": (
        [("a  b", 0, 3), (" a\tb\n", 0, 1), ("a b", 0, 1), ("c d", 1, 9), ("<s> c", 1, 1), ("x y", 2, 0)],
        {"mode": "token", "n": 2, "alpha": 0.5, "start_token": "<s>", "end_token": "</s>"},
        {"a b": 0, "c   d": 1, "x y": 1},
    ),
}
DOCUMENTS = {
    "reviews": (
        {
            1: [
                "The food was amazing and the service was great",
                "I loved this cozy little place and the friendly staff",
                "Best dinner we have had here, everything was delicious",
            ],
            0: ["The service was terrible and the food was awful", "I hated the bad weather and the long wait"],
        },
        ({"mode": "token", "n": 1}, {0: 0.4, 1: 0.6}),
        {"amazing food and friendly staff": 1, "awful service and a terrible meal": 0},
    ),
    "languages": (
        {
            0: "dog cat fish bird book hand tree milk duck frog lamp desk".split(),  # noqa: SIM905
            1: "gato casa perro libro mano leche arbol agua queso fuego mesa silla".split(),  # noqa: SIM905
        },
        ({"mode": "codepoint", "n": 2, "start_token": "0x10FFFE", "end_token": "0x10FFFF"}, "proportional"),
        {"window": 0, "fiesta": 1},
    ),
}


@pytest.mark.parametrize(
    ("form", "name"), [("TSV", "t.tsv"), ("TSVWithNames", "t.tsv"), ("CSVWithNames", "t.csv"), ("Parquet", "t.parquet")]
)
@pytest.mark.parametrize(("rows", "field", "expected"), TABLES.values(), ids=TABLES)
def test_tables_that_clickhouse_writes_are_imported(clickhouse, cli, rows, field, expected, form, name):
    values = ", ".join(f"(unhex('{gram.encode().hex()}'), {class_id}, {count})" for gram, class_id, count in rows)
    clickhouse.load(f"VALUES {values}", layout(field, "proportional"))
    cli(
        "counts",
        "import",
        config(field),
        write(name, clickhouse.query("SELECT * FROM counts", form).bytes()),
        "--out",
        "m.snb",
    )
    model = stream_nb.load("m.snb")
    assert not model.calibrated
    assert list(map(int, model.predict_many(list(expected)))) == list(expected.values())
    clickhouse.assert_agrees(model, field, [b"", *map(str.encode, expected)])
    if rows is SENTIMENT:
        assert model.predict_proba_one({"text": "amazing food but terrible service"})["0"] == pytest.approx(
            0.642857145, abs=1e-8
        )


@pytest.mark.parametrize(("documents", "settings", "expected"), DOCUMENTS.values(), ids=DOCUMENTS)
def test_examples_from_raw_text(clickhouse, documents, settings, expected):
    texts, labels = zip(*((text.encode(), label) for label in documents for text in documents[label]), strict=True)
    model = trained(texts, labels, *settings)
    assert list(model.predict_many(list(expected))) == list(expected.values())
    clickhouse.train(texts, labels, *settings)
    clickhouse.assert_agrees(model, settings[0], list(map(str.encode, expected)))


@pytest.mark.parametrize("suffix", ["tsv", "parquet"])
@pytest.mark.parametrize("mode", PADDING)
def test_exported_counts_load_there_and_come_back(clickhouse, cli, tmp_path, mode, suffix):
    generator = random.Random(mode)
    field = {"mode": mode, "n": 2, "alpha": 0.5, "start_token": "it's\\" if mode == "token" else "1"}
    texts = random_texts(generator, 90, PIECES + BROKEN * (mode != "codepoint"))
    model = trained(texts, ["spam", "h\tam", "spam"] * 30, field, "events")
    model.save("m.snb")
    clause = cli("counts", "export", "m.snb", "--out", f"counts.{suffix}").out
    clickhouse.load(f"SELECT * FROM file('{tmp_path}/counts.{suffix}')", clause)
    ids = dict(clickhouse.values(f"SELECT [label, toString(class_id)] FROM file('{tmp_path}/counts.labels.tsv')"))
    assert ids == {"h\tam": "0", "spam": "1"}
    clickhouse.assert_agrees(model, field, texts, {label: int(number) for label, number in ids.items()})
    cli("counts", "import", config(field), f"counts.{suffix}", "--out", "back.snb")
    assert stream_nb.load("back.snb").counts() == model.counts()


@pytest.mark.parametrize(
    ("table", "field", "priors", "message"),
    [
        (b"a b\t0\t1\n", {"mode": "token", "n": 1}, "uniform", "'a b' is not one n-gram in token mode with n = 1"),
        (b"\xc3a\t0\t1\n", {"mode": "codepoint", "n": 1}, "uniform", "is not one n-gram"),
        (b"", {"mode": "token"}, "uniform", "no count above zero"),
        (b"a\t0\t0\n", {"mode": "token"}, "uniform", "no count above zero"),
        (b"a\t4294967296\t1\n", {"mode": "token"}, "uniform", "line 1: expected a whole number from 0 to 4294967295"),
        (b"a\t0\t-1\n", {"mode": "token"}, "uniform", "line 1: expected a whole number"),
        (b"a\t0\t1\n", {"mode": "token"}, "events", "imported counts say nothing of events"),
        (b"a\t0\t1\n", {"mode": "token"}, {"0": 0.5, "1": 0.5}, "must name exactly the classes"),
        (b"a\t0\t1\n", {}, "uniform", "no word mode; it takes one n, not a range; it counts every occurrence"),
    ],
)
def test_import_refuses(cli, table, field, priors, message):
    assert (
        message in cli("counts", "import", config(field, priors), write("t.tsv", table), "--out", "m.snb", status=1).err
    )


def test_export_refuses_negative_counts(cli):
    model = trained(["a", "a"], ["x", "x"], {"mode": "token"}, "uniform")
    model.learn_one({"text": "b"}, "x", -1)
    model.save("m.snb")
    assert "more retracted than learned" in cli("counts", "export", "m.snb", "--out", "t.tsv", status=1).err


def test_language_identification(clickhouse, data_folder):
    with gzip.open(data_folder / "tatoeba_langid.jsonl.gz") as lines:
        rows = [json.loads(line) for line in lines]
    ids = {label: number for number, label in enumerate(Counter(row["label"] for row in rows))}
    texts, labels = [row["text"].encode() for row in rows], [ids[row["label"]] for row in rows]
    field = {"mode": "codepoint", "n": 3, "start_token": "0x10FFFE", "end_token": "0x10FFFF"}
    clickhouse.train(texts[::2], labels[::2], field, "proportional")
    model = trained(texts[::2], labels[::2], field, "proportional")
    for start in range(1, len(texts), 1000):
        clickhouse.assert_agrees(model, field, texts[start : start + 1000 : 2])
