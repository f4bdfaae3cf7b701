import tomllib

import pytest

import stream_nb
from tests.commands import write
from tests.rig import tickets


def inferred(cli, name, content, *arguments):
    printed = cli("init", write(name, content), *arguments).out
    assert "labels, " in cli("train", write("c.toml", printed), name, "--out", "m.snb").out
    return tomllib.loads(printed), printed


def test_nested_events(cli):
    events = [
        {
            "meta": {"ticketId": ticket["id"], "day": f"2026-01-{n % 28 + 1:02}", "hash": f"{n * 7919:x}z"},
            "body": {"text": ticket["text"], "channel": "web" if n % 3 else "mail", "vip": n % 2 == 0},
            "sensors": {"pressure": 1000 + n % 30 / 3, "wind": n % 17 or None},
            "weight": 60 + n % 40,
            "outcome": {"intent": ticket["label"]},
        }
        for n, ticket in enumerate(tickets(200))
    ]
    config, printed = inferred(cli, "Support Tickets.jsonl", events)
    assert config["topics"]["labels"] == "support-tickets.labels"
    assert config["events"] == {"id": "meta.ticketId", "label": "outcome.intent", "weight": "event_weight"}
    assert config["model"]["fields"] == {
        "text": {"kind": "multinomial", "path": "body.text"},
        "numbers": {"kind": "binned", "path": ["sensors.pressure", "sensors.wind", "weight"], "bits": 14},
        "categories": {"kind": "categorical", "path": ["body.channel", "body.vip"]},
    }
    assert '"meta.day" (a date)' in printed


@pytest.mark.parametrize(("header", "label", "text"), [("", "column1", "column2"), ("v1\tv2\n", "v1", "v2")])
def test_a_table_with_no_header_or_meaningless_names(cli, header, label, text):
    config, _ = inferred(cli, "messages", header + "".join(f"{t['label']}\t{t['text']}\n" for t in tickets(60)))
    assert (config["events"]["label"], config["model"]["fields"][text]["kind"]) == (label, "multinomial")
    assert cli("inspect", "m.snb", "--json").json["labels_learned"] == 60


def test_an_unclear_label_is_asked_for_and_odd_names_stay_text(cli):
    table = 'n,"a ""${HOME}""",b\n' + "".join(f"{n * n},{'xy'[n % 2]},{'pqr'[n % 3]}\n" for n in range(30))
    assert "pass --label with one of" in cli("init", write("t.csv", table), status=1).err
    config, _ = inferred(cli, "t.csv", table, "--label", "B")
    assert config["events"]["label"] == "b"
    assert cli("inspect", "m.snb", "--json").json["settings"]["fields"]["categories"]["path"] == 'a "${HOME}"'


def test_every_awkward_column_is_learned_as_a_feature(cli):
    rows = "".join(f"{n % 7},{n % 5},{n % 3},{60 + n % 9},{['True', '1.0'][n % 2]}\n" for n in range(40))
    inferred(cli, "t.csv", "Temp.,price.usd,price,Weight,label\n" + rows)
    model = stream_nb.load("m.snb")
    assert model.class_counts == {"true": 20, "1": 20}
    assert len({feature for feature, _ in model.counts()}) == 4
