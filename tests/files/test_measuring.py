"""What `init` adds because it measured a gain, and `evaluate --delay`."""

import datetime
import tomllib

import numpy as np
import pandas as pd
import pytest

from tests.commands import TEXT_CONFIG, write
from tests.model.test_vectors import correlated
from tests.rig import tickets


def config_for(cli, name):
    printed = cli("init", name).out
    return tomllib.loads(printed), printed


def kinds(config):
    return {name: field["kind"] for name, field in config["model"]["fields"].items()}


def test_short_text_gets_more_fields_only_where_they_pay(cli):
    generator = np.random.default_rng(0)
    misspelt = [
        event | {"text": " ".join(word + "".join(generator.choice(list("qxzj"), 3)) for word in event["text"].split())}
        for event in tickets(300)
    ]
    config, printed = config_for(cli, write("t.jsonl", misspelt))
    assert config["model"]["fields"]["text_characters"]["mode"] == "codepoint"
    assert "# On the sample this takes log loss from" in printed
    noise = [event | {"label": "ab"[generator.integers(2)]} for event in tickets(300)]
    config, printed = config_for(cli, write("t.jsonl", noise))
    assert kinds(config) == {"text": "multinomial"}
    assert "# Tried a field text_hashed of kind hashed. It does not clearly pay" in printed


def test_an_array_gets_a_vector_field_and_every_kind_of_file_gives_one_model(cli):
    values, labels = correlated(300)
    values, digests = values.round(4), set()
    frame = pd.DataFrame({"readings": values.tolist(), "label": labels})
    frame.to_json("a.jsonl", orient="records", lines=True)
    frame.to_parquet("a.parquet")
    frame.to_csv("a.csv", index=False)
    frame.assign(readings=list(values)).to_csv("numpy.csv", index=False, sep=";")
    for name in ("a.jsonl", "a.parquet", "a.csv", "numpy.csv"):
        config, printed = config_for(cli, name)
        assert kinds(config) == {"readings": "binned", "readings_vector": "vector"}
        cli("train", write("c.toml", printed), name, "--out", "m.snb")
        digests.add(cli("inspect", "m.snb", "--json").json["digest"])
    assert len(digests) == 1


def test_train_takes_the_usual_length_and_names_the_row_that_differs(cli):
    events = [{"e": [1, 2], "label": 0}] + [{"e": [n, n % 3, 1], "label": n % 2} for n in range(9)]
    config = write("c.toml", '[model.fields.e]\nkind = "vector"\n')
    printed = cli("train", config, write("e.jsonl", events), "--out", "m.snb", status=1)
    assert "line 1: field e: expected 3 numbers, got 2" in printed.err


def drifting(swap):
    start, other = datetime.datetime(2026, 1, 1), {"billing": "delivery", "delivery": "billing"}
    return [
        event
        | {"label": other.get(event["label"], event["label"]) if swap and n >= 900 else event["label"]}
        | {
            "closed": (start + datetime.timedelta(hours=n + 9)).isoformat(),
            "opened": (start + datetime.timedelta(hours=n)).isoformat(),
        }
        for n, event in enumerate(tickets(1500))
    ]


@pytest.mark.parametrize("swap", [True, False])
def test_the_earliest_time_is_set_if_following_it_helps(cli, swap):
    config, printed = config_for(cli, write("t.jsonl", drifting(swap)[::-1]))
    assert config["events"].get("time") == ("opened" if swap else None)
    assert ("# In time order, following drift takes" if swap else '# Tried events.time = "opened"') in printed


def test_a_time_that_no_label_has_stops_the_command(cli):
    config = write("c.toml", '[events]\ntime = "when"\n' + TEXT_CONFIG)
    assert (
        "no label has a time at when" in cli("train", config, write("t.jsonl", tickets(9)), "--out", "m", status=1).err
    )


@pytest.mark.parametrize("delay", [0, 3, 40])
def test_a_delay_holds_each_label_back_for_that_many_events(cli, delay):
    """Each class comes in a run, so its events are of an unknown class until its first label is learned."""
    events = [{"text": f"word{n // 50}", "label": n // 50} for n in range(150)]
    found = cli("evaluate", write("c.toml", TEXT_CONFIG), write("e.jsonl", events), "--delay", delay, "--json").json
    assert found["events_of_unknown_classes"] == 3 * (delay + 1)
