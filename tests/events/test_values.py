"""Arrays, dotted keys, and JSON as programs really write it."""

import json
import random
import tomllib

import pandas as pd
import pytest

from stream_nb import Categorical, Gaussian, InvalidEvent, Multinomial, NaiveBayes
from stream_nb.events.formats import format_for
from stream_nb.events.paths import project, value_at, values_at
from stream_nb.model.limits import Limits
from tests.commands import write
from tests.rig import tickets

JSON = format_for("json", Limits())


def digest(field, events):
    model = NaiveBayes({"x": field})
    model.learn_many(events, ["a"] * len(events))
    return model.digest


@pytest.mark.parametrize(
    ("event", "path", "value"),
    [
        ({"mail.auth": {"spf": "fail"}}, "mail.auth.spf", "fail"),
        ({"mail": {"to": 1}, "mail.auth": {"spf": "fail"}}, "mail.auth.spf", "fail"),
        ({"a": {"b.c": {"d": 1}}}, "a.b.c.d", 1),
        ({"a": [{"b": "x"}, {}, {"b": "y"}]}, "a.*.b", ["x", "y"]),
        ({"a": [{"b": [1, 2]}, {"b": [3]}]}, "a.*.b.*", [1, 2, 3]),
        ({"a": {"b": "lone"}}, "a.*.b", ["lone"]),
        ({"a": {"*": 1, "b": 2}}, "a.*", 1),
        ({"a": []}, "a.*", None),
    ],
)
def test_where_a_path_leads(event, path, value):
    assert values_at([event], path) == [value]
    assert value_at(project(event, [path]), path) == value


def test_the_texts_of_an_array_are_one_text():
    event = {"subject": "no sound", "comments": [{"body": "<p>since<b"}, {"body": "monday"}]}
    field = Multinomial(path=["subject", "comments.*.body"], markup="html")
    assert digest(field, [event]) == digest(Multinomial(), [{"x": "no sound since monday"}])


def test_a_set_has_no_order_and_no_repeats():
    model = NaiveBayes({"tags": Categorical(path="tags.*")}, calibration="none")
    model.learn_many([{"tags": ["eu", "vip", "vip"]}, {"tags": ["us"]}, {"tags": "eu"}], ["a", "b", "b"])
    assert model.counts("tags") == {
        ("tags", "eu"): {"a": 1, "b": 1},
        ("tags", "vip"): {"a": 1},
        ("tags", "us"): {"b": 1},
    }
    odds = 1 / 2 * (2 / 5 * 2 / 5) / (2 / 5 * 1 / 5)
    assert model.predict_proba_one({"tags": ["vip", "eu"]})["a"] == pytest.approx(odds / (1 + odds))
    with pytest.raises(InvalidEvent, match="expected text, a finite number or a boolean"):
        model.learn_one({"tags": [{"name": "eu"}]}, "a")


@pytest.mark.parametrize(
    ("raw", "event"),
    [
        (b'\xef\xbb\xbf{"a": 1}', {"a": 1}),
        (b'{"a": Infinity, "b": -1e999}', {"a": float("inf"), "b": float("-inf")}),
        (rb'{"a": "hi \ud83d", "\udc00": "\ud83d\ude00 \\ud83d"}', {"a": "hi \ufffd", "\ufffd": "😀 \\ud83d"}),
    ],
)
def test_json_that_is_not_quite_standard(raw, event):
    assert JSON.decode_all([raw, b"{}"]) == [event, {}]


def test_json_encoded_twice_says_so():
    with pytest.raises(InvalidEvent, match="encoded twice"):
        JSON.decode(json.dumps(json.dumps({"a": 1})).encode())


def test_numbers_as_text_and_text_as_numbers():
    written = JSON.decode(b'{"x": {"a": "201.50", "b": NaN, "c": "NaN", "d": "-1e3", "e": ""}}')
    assert digest(Gaussian(), [written]) == digest(Gaussian(), [{"x": {"a": 201.5, "d": -1000}}])
    assert digest(Multinomial(), [{"x": 404}, {"x": 1.5}]) == digest(Multinomial(), [{"x": "404"}, {"x": "1.5"}])
    for text in ("1,000", "1_000", "12 kg", "1e999"):
        with pytest.raises(InvalidEvent, match="expected a number"):
            digest(Gaussian(), [{"x": text}])


def test_init_understands_arrays_and_every_kind_of_file_gives_one_model(cli):
    generator = random.Random(0)
    events = [
        {
            "comments": [
                {"body": ticket["text"], "at": f"2026-01-{n % 28 + 1:02}"},
                {"body": "thank you so much", "at": "2026-02-01"},
            ],
            "tags": generator.sample(["eu", "us", "vip", "new"], n % 3),
            "amount": f"{generator.random() * 90:.2f}",
            "label": ticket["label"],
        }
        for n, ticket in enumerate(tickets(200))
    ]
    config = cli("init", write("a.jsonl", events)).out
    assert {
        name: (field["kind"], field["path"]) for name, field in tomllib.loads(config)["model"]["fields"].items()
    } == {
        "body": ("multinomial", "comments.*.body"),
        "body_hashed": ("hashed", "comments.*.body"),
        "tags": ("categorical", "tags.*"),
        "numbers": ("binned", "amount"),
    }
    pd.DataFrame(events).to_csv("a.csv", index=False)
    pd.DataFrame(events).to_parquet("a.parquet")
    digests = set()
    for name in ("a.jsonl", "a.csv", "a.parquet"):
        assert tomllib.loads(cli("init", name).out)["model"] == tomllib.loads(config)["model"]
        assert "calibrated" in cli("train", write("c.toml", config), name, "--out", f"{name}.snb").out
        digests.add(cli("inspect", f"{name}.snb", "--json").json["digest"])
    assert len(digests) == 1
    ambiguous = write("b.csv", "comments,tags,amount,label\nhello,eu;vip,1,x\n")
    assert "'eu;vip' is not an array" in cli("train", "c.toml", ambiguous, "--out", "b.snb", status=1).err
