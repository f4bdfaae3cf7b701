import contextlib
import json

import pytest

from stream_nb.config import Config
from stream_nb.errors import BrokerError
from stream_nb.jobs import redrive
from tests.rig import tickets

BODY = {"model": {"fields": {"text": {"path": ["text", "body"]}}}, "snapshots": {"location": "state-2"}}


def values(rig, role):
    return [json.loads(record["value"]) for record in rig.read(role)]


@pytest.mark.any_transport
def test_a_query_that_now_parses_is_sent_once_with_its_key_and_headers(rig, cli):
    worker = rig.start()
    rig.send(
        "queries", [{"id": "q", "body": "hi"}, {"id": "bad"}], keys=[b"k", None], headers=[[("trace", b"7")], None]
    )
    letters = rig.records("dead_letters", 2)
    copies = [list(letter["headers"].items()) for letter in letters]
    rig.send(
        "dead_letters",
        [letter["value"] for letter in letters],
        keys=[letter["key"] for letter in letters],
        headers=copies,
    )
    assert "Leaving 2 records of" in cli("redrive", rig.config()).out
    worker.stop()

    rig.start(**BODY)
    assert "pass --yes" in cli("redrive", rig.config(**BODY), status=1).err
    assert "nothing to send" in cli("redrive", rig.config(**BODY), "--reason", "too_large", "--yes").out
    assert "Sent 1 record." in cli("redrive", rig.config(**BODY), "--yes").out
    again = cli("redrive", rig.config(**BODY), "--yes").out
    assert ("Leaving 1 record: sent again before" in again, "nothing to send" in again) == (True, True)
    (prediction,) = rig.records("predictions", 1)
    assert (prediction["key"], prediction["headers"], len(rig.records("queries", 3))) == (b"k", {"trace": b"7"}, 3)


@pytest.mark.simulated
def test_a_label_is_sent_only_if_neither_a_replay_nor_the_model_has_it(rig, cli):
    good, refused = tickets(20), [{"body": "gone", "label": "x"}, {"body": "kept", "label": "y"}]
    replicas = [rig.start(), rig.start(replica="b")]
    rig.send("labels", [*refused, *good], partition=0)
    rig.records("dead_letters", 4)
    for replica in replicas:
        replica.stop()
    worker = rig.start(**BODY)
    worker.wait_for_labels(22)
    assert "Leaving 2 records" in (said := cli("redrive", rig.config(**BODY), "--yes").out)
    assert "would count twice" in said

    rig.delete_before("labels", 0, 1)
    assert "may have learned them first" in cli("redrive", rig.config(**BODY), "--yes").out
    worker.stop()

    late = BODY | {"snapshots": {"location": "state-3"}}
    worker = rig.start("--start", "beginning", **late)
    assert "Sent 1 record." in cli("redrive", rig.config(**late), "--yes").out
    assert "nothing to send" in cli("redrive", rig.config(**late), "--yes").out
    digest = rig.one_pass([*refused, *good], **BODY)
    rig.wait_for_snapshot("digest", digest, "state-3")
    cli("replay", rig.config(**late), "--from-offset", "earliest", "--out", "replayed.snb")
    assert cli("inspect", "replayed.snb", "--json").json["digest"] == digest


@pytest.mark.simulated
def test_old_feedback_does_not_overrule_what_came_after_it(rig, cli):
    rig.create("feedback")
    rig.configure(topics={"feedback": rig.topic("feedback")}, feedback={"wait_seconds": 1})
    worker = rig.start("--create-topics")
    early = [{"id": "a", "label": "old"}, {"id": "b", "label": "first"}, {"id": "b", "label": "second"}]
    for count, event in enumerate(early, 1):
        rig.send("feedback", [event])
        rig.records("dead_letters", count)
    rig.send("queries", [{"id": "a", "text": "one"}, {"id": "b", "text": "two"}])
    rig.send("feedback", [{"id": "a", "label": "new"}])
    worker.wait_for_labels(1)
    said = cli("redrive", rig.config(), "--yes").out
    assert ("Leaving 2 records" in said, "would overrule" in said, "Sent 1 record." in said) == (True, True, True)
    assert "nothing to send" in cli("redrive", rig.config(), "--yes").out
    rig.wait_for_snapshot("digest", rig.one_pass([{"text": "one", "label": "new"}, {"text": "two", "label": "second"}]))


@pytest.mark.simulated
def test_a_letter_that_was_cut_is_sent_whole(rig, cli):
    rig.delete("dead_letters")
    rig.create("dead_letters", max_message_bytes="5000")
    worker = rig.start()
    rig.send("queries", [query := {"id": "q", "body": "long " * 2000}])
    assert "stream_nb.truncated" in rig.records("dead_letters", 1)[0]["headers"]
    worker.stop()
    cli("redrive", rig.config(**BODY), "--yes")
    assert values(rig, "queries") == [query, query]


@pytest.mark.simulated
def test_an_interrupted_redrive_is_finished_by_the_same_command(rig, cli, monkeypatch):
    worker = rig.start()
    rig.send("queries", queries := [{"id": n, "body": "hi"} for n in range(10)])
    rig.records("dead_letters", 10)
    worker.stop()
    monkeypatch.setattr(redrive, "_LETTERS_A_TRANSACTION", 3)
    job = redrive.Redriving(Config(rig.config(**BODY)).worker(), ())
    commit, commits = job._producer.commit, []

    def failing(*arguments):
        commits.append(arguments)
        if len(commits) == 2:
            raise BrokerError("lost")
        commit(*arguments)

    monkeypatch.setattr(job._producer, "commit", failing)
    with contextlib.suppress(BrokerError):  # It is not closed, so its transaction stays open.
        job.carry_out(job.plan(lambda _: None), lambda _: None)
    assert "Sent 7 records." in cli("redrive", rig.config(**BODY), "--yes").out
    assert sorted(values(rig, "queries"), key=lambda query: query["id"]) == [q for q in queries for _ in "ab"]
