"""What `evaluate`, `compare` and `inspect --top` find."""

import random
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics

import stream_nb
from stream_nb.evaluation.comparison import _difference
from stream_nb.events.erasures import VALUE, erasure_headers
from stream_nb.model.columns.tenants import tenant_key
from tests.commands import TEXT_CONFIG, write
from tests.rig import tickets


def two_classes(events):
    return [event | {"label": "spam" if event["label"] == "bug" else "ham"} for event in events]


def test_a_snapshot_is_scored_class_by_class_as_scikit_learn_does(cli):
    train, test = two_classes(tickets(80)), two_classes(tickets(600, seed=2))
    cli("train", write("c.toml", TEXT_CONFIG), write("a.jsonl", train), "--out", "model")
    found = cli("evaluate", "model", write("b.jsonl", test), "--json").json
    assert found == cli("evaluate", "c.toml", "a.jsonl", "--test", "b.jsonl", "--json").json
    model, truth = stream_nb.load("model"), [event["label"] for event in test]
    precision, recall, _, sizes = metrics.precision_recall_fscore_support(
        truth, model.predict_many(test).tolist(), average=None
    )
    by_class = [[row[key] for row in found["by_class"]] for key in ("precision", "recall", "events")]
    np.testing.assert_allclose(by_class, [precision, recall, sizes])
    assert (found["positive"], found["false_positive_rate"]) == ("spam", pytest.approx(1 - recall[0]))
    flipped = cli("evaluate", "model", "b.jsonl", "--json", "--positive", "ham").json
    assert flipped["false_positive_rate"] == pytest.approx(1 - recall[1])
    reviews = model.review_many(test)
    assert [row["events"] for row in found["reviews"]] == [reviews.count(row["reason"]) for row in found["reviews"]]
    assert cli("evaluate", "model", "b.jsonl").out.splitlines()[4].startswith("False-positive rate")
    assert "one file to score" in cli("evaluate", "model", status=2).err
    assert "give a FILE" in cli("evaluate", "c.toml", status=1).err


def test_settled_quality_leaves_out_the_cold_start(cli):
    events = [{"text": f"word{n % 300}", "label": f"c{n % 3}"} for n in range(800)]
    found = cli("evaluate", write("c.toml", TEXT_CONFIG), write("e.jsonl", events), "--json").json
    assert (found["accuracy"] < 0.8, found["settled"]["accuracy"], found["settled"]["events"]) == (True, 1, 200)


def mislabelled(count=600):
    generator = random.Random(0)
    events = [
        {"id": n, "text": " ".join(f"{'abc'[n % 3]}{generator.randrange(30)}" for _ in range(5)) + f" only{n}" * 9}
        | {"x": n % 3 + generator.gauss(0, 0.1), "label": "abc"[n % 3]}
        for n in range(count)
    ]
    wrong = sorted(generator.sample(range(count // 2, count), 12))
    for n in wrong:
        events[n]["label"] = "abc"[(n + 1) % 3]
    return events, [str(n) for n in wrong]


@pytest.mark.parametrize(
    "config",
    [
        TEXT_CONFIG + "once = false",
        '[model.fields.x]\nkind = "gaussian"',
        '[model.fields.x]\nkind = "binned"\n[model.fields.text]\nkind = "hashed"\ndimensions = 256',
        TEXT_CONFIG + '[tenants]\npath = "customer"',
    ],
)
def test_the_most_suspect_labels_are_the_wrong_ones_that_still_stand(cli, config):
    events, wrong = mislabelled()
    events.append(events[int(wrong.pop())] | {"weight": -1})
    found = cli("evaluate", write("c.toml", config), write("e.jsonl", events), "--suspects", 11, "--json").json
    assert sorted(suspect["id"] for suspect in found["suspects"]) == wrong
    event = events[int((first := found["suspects"][0])["id"])]
    assert (first["place"], first["label"]) == (f"e.jsonl, line {event['id'] + 1}", event["label"])
    assert (first["answer"], event["text"] in first["text"]) == ("abc"[event["id"] % 3], "text" in config)


def test_a_report_can_be_made_from_a_pipe(cli, tmp_path):
    events, wrong = mislabelled()
    with (tmp_path / write("e.jsonl", events)).open() as file:
        command = [
            sys.executable,
            "-m",
            "stream_nb",
            "evaluate",
            write("c.toml", TEXT_CONFIG),
            "-",
            "--report",
            "r.html",
        ]
        subprocess.run(command, input=file.read(), text=True, check=True)
    assert f"standard input, line {int(wrong[0]) + 1}<" in (tmp_path / "r.html").read_text()


@pytest.mark.any_transport
def test_the_labels_topic_is_read_in_the_order_that_it_was_written(rig, cli):
    events, _ = mislabelled(120)
    for at in range(0, 120, 10):
        rig.send("labels", events[at : at + 10])
        rig.moment()
    rig.send("labels", [b"{"])
    rig.configure(http={"token": "s3cret"})
    printed = cli("evaluate", rig.config(), "--json", "--step", 10, "--report", "r.html")
    of_file = cli("evaluate", rig.config(), write("e.jsonl", events), "--json", "--step", 10, "--suspects", 100).json
    assert printed.json["log_loss"] == pytest.approx(of_file["log_loss"])
    assert [row["id"] for row in printed.json["suspects"]] == [row["id"] for row in of_file["suspects"]]
    assert "Left out 1 bad label: 1 undecodable." in printed.err
    page = (rig.folder / "r.html").read_text()
    assert ("[model.fields.text]" in page, "s3cret" in page, rig.address in page) == (True, False, False)
    assert cli("compare", rig.config(), rig.config("b"), "--json").json["disagreements"] == 0


@pytest.mark.simulated
def test_a_report_from_the_topic_has_nothing_of_an_erased_tenant(rig, cli):
    events, wrong = mislabelled()
    rig.configure(tenants={"path": "customer", "pool": True})
    rig.send("labels", [event | {"customer": "gone" if str(event["id"]) == wrong[0] else "stays"} for event in events])
    rig.moment()
    rig.send("labels", [VALUE], headers=[erasure_headers(tenant_key("gone"))])
    found = cli("evaluate", rig.config(), "--json", "--report", "r.html").json
    assert {suspect["id"] for suspect in found["suspects"]} & set(wrong) == set(wrong[1:])
    assert [row["tenant"] for row in found["tenants"]] == ["stays"]
    assert not any(text in (rig.folder / "r.html").read_text() for text in (f"only{wrong[0]}", "gone"))


def test_compare_finds_the_better_config_and_the_classes_that_moved(cli):
    generator = random.Random(0)
    labels = generator.choices("abcd", k=1200)
    events = [
        {"id": n, "text": f"is {max(label, 'b')}", "hint": label, "label": label} for n, label in enumerate(labels)
    ]
    better = write("b.toml", TEXT_CONFIG + '[model.fields.hint]\nkind = "categorical"')
    events.append({"hint": "a", "label": "a"})
    arguments = "compare", write("a.toml", TEXT_CONFIG), better, write("e.jsonl", events), "--skip-bad-rows"
    found = cli(*arguments, "--json").json
    assert (found["events"], found["only_in"]) == (1200, [0, 1])
    assert set() < {row["class"] for row in found["moved"]} <= {"a", "b"}  # The text alone tells c and d.
    accuracy = found["differences"]["accuracy"]
    assert accuracy["values"][0] == cli("evaluate", "a.toml", "e.jsonl", "--skip-bad-rows", "--json").json["accuracy"]
    assert accuracy["difference"] == pytest.approx((found["only_right"][1] - found["only_right"][0]) / 1200)
    assert 0.2 < accuracy["interval"][0] < 0.25 < accuracy["interval"][1] < 0.3
    for example in found["examples"]:
        first, second = (answer["answer"] for answer in example["answers"])
        assert first != second == example["label"] == labels[int(example["id"])]
    assert (len(found["examples"]), "B is better" in cli(*arguments).out) == (6, True)
    alike = cli("compare", "b.toml", "b.toml", "e.jsonl").out
    assert ("better" in alike or "worse" in alike, "No class's recall moved" in alike) == (False, True)


@pytest.mark.parametrize("run", [1, 20])
def test_an_interval_holds_the_truth_about_as_often_as_it_claims(run):
    generator, ones = np.random.default_rng(0), np.ones(4000)

    def holds():
        first, second = (np.repeat(generator.random(4000 // run) < rate, run) for rate in (0.8, 0.83))
        low, high = _difference((first, ones), (second, ones))["interval"]
        return low <= 0.03 <= high

    assert 0.92 < np.mean([holds() for _ in range(400)]) < 0.99


def test_every_class_has_its_telling_words(cli, tmp_path):
    events = [{"text": f"please help with topic{n % 40} ?", "label": f"about_topicNumber{n % 40}"} for n in range(400)]
    cli("train", write("c.toml", TEXT_CONFIG + "n = 1"), write("e.jsonl", events), "--out", "m.snb")
    telling = cli("inspect", "m.snb", "--top", "--json").json["telling"]
    assert telling == {f"about_topicNumber{n}": [f"topic{n}"] for n in range(40)}
    assert "topic39" in cli("inspect", "m.snb", "--top", 1).out
    for more in ("", "buckets = 1_000_000"):
        cli("evaluate", write("c.toml", f"{TEXT_CONFIG}n = 1\n{more}"), "e.jsonl", "--report", "r.html")
        page = (tmp_path / "r.html").read_text()
        assert all(f"<code>topic{n}</code>" in page and f"about_<wbr>topic<wbr>Number{n}<" in page for n in range(40))
