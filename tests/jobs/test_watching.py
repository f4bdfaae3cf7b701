"""`status`, `tail`, and how far a worker says that it has got."""

import json
import os
import pty
import subprocess
import sys

import pytest

from stream_nb.demo.processes import Child, wait_for
from stream_nb.transport.base import MAX_POLL_RECORDS
from tests.rig import tickets

HOSTILE = "\x1b]0;title\x07\x1b[2J \x9b1m \u202e \x7f \u2028 \n"


@pytest.mark.simulated
def test_status_shows_lag_pauses_and_whether_replicas_agree(rig, cli):
    assert "No replica is reporting" in cli("status", rig.config(), status=1).out
    rig.send("labels", tickets(100))
    first, second = rig.start(), rig.start(replica="b")
    first.report(), second.report()
    assert "The replicas agree." in cli("status", rig.config()).out

    rig.send("labels", tickets(7, seed=2))
    rig.send("queries", [{"text": "hi"}] * 5)
    found = cli("status", rig.config(), "--json").json
    assert ([each["lag"] for each in found["replicas"]], found["lags"]) == ([7, 7], {rig.topic("queries"): 5})
    first.wait_for_labels(107)
    first.report()
    assert cli("status", rig.config(), "--json").json["agreement"] == "reading"

    second.kill()
    other = rig.start(replica="b", review={"threshold": 0.9})
    other.report(), first.report()
    assert "their settings" in cli("status", rig.config(), status=1).out
    other.kill()
    rig.broker.clock.sleep(60)
    first.report()
    assert "silent for 60 s" in cli("status", rig.config()).out

    full = rig.start(replica="b", model={"limits": {"classes": len({t["label"] for t in tickets(100)})}})
    rig.send("labels", [{"text": "new", "label": "one too many"}])
    full.wait_for_log("learning is paused")
    full.report()
    assert "has paused learning: " in (shown := cli("status", rig.config(), status=1).out)
    assert "limits.classes" in shown


@pytest.mark.simulated
def test_status_notices_replicas_that_counted_differently_and_answers_from_elsewhere(rig, cli):
    first, second = rig.start(), rig.start(replica="b", model={"limits": {"event_bytes": 10**7}})
    rig.send("labels", [*tickets(10), {"text": "x" * 1_000_001, "label": "bug"}])
    second.wait_for_labels(11), first.wait_for_labels(10)
    first.report(), second.report()
    assert "counted the same offsets differently" in cli("status", rig.config(), status=1).out
    first.stop(), second.stop()
    rig.start(replica="c", snapshots={"location": "elsewhere"}, model={"priors": "uniform"})
    settings = rig.ask()["model"].partition("@")[0]
    assert f"not listed: {settings}." in cli("status", rig.config(), status=1).out


@pytest.mark.simulated
def test_readyz_and_status_say_how_far_it_has_got(rig, cli):
    rig.send("labels", [{"text": "a", "label": "b"}] * 4 * MAX_POLL_RECORDS)
    worker = rig.launch()
    worker.take_a_round()
    worker.report()
    assert worker.replica.worker.why_not_ready().startswith(
        "catching up with the labels: 10,000 of 40,000 offsets (25%)"
    )
    assert "catching up: 10,000 of 40,000" in cli("status", rig.config(), status=1).out


@pytest.mark.one_client
def test_a_real_worker_reports_until_it_stops(rig, cli):
    worker = rig.start()
    notes = rig.folder / "state" / "replicas"
    wait_for(lambda: any(json.loads(note.read_text())["ready"] for note in notes.glob("*.json")), "a note")
    assert f"{rig.name}/a  ready" in cli("status", rig.config()).out
    assert (worker.stop(), list(notes.iterdir())) == (0, [])


@pytest.mark.any_transport
def test_tail_gives_the_last_records_in_order_as_json_lines(rig, cli):
    events = [{"id": n, "text": HOSTILE} for n in range(12)]
    for event in events:
        rig.send("queries", [event], keys=[b"k"], partition=min(event["id"] % 5, 2))
        rig.moment()
    printed = cli("tail", rig.config(), "queries", "--last", 7)
    assert (printed.rows, all(map(str.isprintable, printed.out.split("\n")))) == (events[5:], True)
    assert cli("tail", rig.config(), "queries", "--last", 99).rows == events
    whole = cli("tail", rig.config(), "queries", "--last", 1, "--records").json
    assert (whole["partition"], whole["offset"], whole["key"], whole["value"]) == (1, 2, "k", events[-1])
    assert "has no records" in cli("tail", rig.config(), "labels", "--last", 1).err
    assert "no topics.reviews" in cli("tail", rig.config(), "reviews", status=1).err


@pytest.mark.simulated
def test_tail_shows_a_dead_letter_once_with_its_reason(rig, cli):
    rig.start(), rig.start(replica="b")
    rig.send("labels", [{"text": "no label"}, b"\xff{"], partition=1)
    rig.records("dead_letters", 4)
    found = sorted(cli("tail", rig.config(), "dead-letters", "--last", 3).rows, key=lambda row: row["offset"])
    assert [(row["topic"], row["partition"], row["reason"], row["value"]) for row in found] == [
        (rig.topic("labels"), 1, "invalid_label", {"text": "no label"}),
        (rig.topic("labels"), 1, "undecodable", "\\xff{"),
    ]
    assert found[0]["error"] == "the label is missing or null"


@pytest.mark.one_client
def test_tail_follows_and_no_text_acts_on_a_terminal(rig):
    rig.send("labels", [{"text": "hi", "label": HOSTILE}])
    rig.start()
    command = [sys.executable, "-m", "stream_nb", "tail", rig.config()]
    with Child([*command, "predictions"], rig.folder / "tail.log") as following:
        for name in ("first", "second"):
            rig.send("queries", [{"id": name + HOSTILE, "text": "hi"}])
            following.wait_for_log(name)
    rig.send("queries", [{"id": HOSTILE}])
    rig.records("dead_letters", 1)
    for role, expected in (("predictions", "review: too_few_labels"), ("dead-letters", "no_fields"), ("labels", "hi")):
        ours, theirs = pty.openpty()
        subprocess.run([*command, role, "--last", "1"], stdout=theirs, check=True)
        shown = os.read(ours, 10_000).decode()
        os.close(ours), os.close(theirs)
        assert expected in shown
        assert not any(code in shown for code in ("\x1b]", "\x07", "\x1b[2J", "\x9b", "\u202e", "\x7f", "\u2028"))
