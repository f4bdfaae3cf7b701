"""Tenants, `erase`, `undo`, precedence and aliases, through whole workers."""

import itertools
import json
import random

import pytest

from stream_nb.demo.processes import wait_for
from stream_nb.errors import BrokerError
from stream_nb.jobs import undo
from stream_nb.worker.feedback import store
from tests.commands import write
from tests.rig import tickets

in_memory, any_transport = pytest.mark.in_memory, pytest.mark.any_transport


def of(tenant, events, **changes):
    return [event | {"customer": tenant} | changes for event in events]


def with_feedback(rig, **feedback):
    rig.create("feedback")
    rig.configure(topics={"feedback": rig.topic("feedback")}, feedback=feedback)


def start(rig, replica="a", **changes):
    """Each replica has its own snapshots and store, so that each can be checked."""
    own = {
        "snapshots": {"location": str(rig.folder / f"state-{replica}")},
        "feedback": {"store": str(rig.folder / f"store-{replica}")},
    }
    return rig.start("--create-topics", replica=replica, **own, **changes)


def all_reach(rig, digest, replicas="a"):
    for replica in replicas:
        rig.wait_for_snapshot("digest", digest, f"state-{replica}")


@any_transport
def test_each_tenant_is_answered_with_its_own_classes_as_predict_would(rig, cli):
    rig.configure(tenants={"path": "customer"}, output={"top": "all", "explain": 2})
    theirs = [
        event | {"label": "money" if event["label"] == "billing" else event["label"]} for event in tickets(120, seed=2)
    ]
    events = tickets(300) + of("a", theirs) + of("b", tickets(5, seed=3))
    queries = [
        {"id": n, "text": "my invoice was charged twice", "customer": who}
        for n, who in enumerate(["a", "b", "c", None])
    ]
    rig.send("labels", [*events, {"text": "x", "label": "y", "customer": ["a"]}])
    worker = rig.start()
    rig.send("queries", queries)
    found = rig.answers(range(4))
    assert [(each["label"], each["labels_learned"]) for each in found] == [
        ("money", 420),
        ("billing", 305),
        *[("billing", 300)] * 2,
    ]
    assert ["money" in json.dumps(each) for each in found] == [True, False, False, False]
    assert worker.metric("tenants") == 2
    assert rig.records("dead_letters", 1)[0]["headers"]["stream_nb.reason"] == b"invalid_tenant"
    assert (
        "425 labels, 5 classes, 2 tenants"
        in cli("train", rig.config(), write("e.jsonl", events), "--out", rig.folder / "m.snb").out
    )
    printed = cli("predict", rig.folder / "m.snb", write("q.jsonl", queries)).rows
    elsewhere = {"source": None, "model": None}
    assert [each | elsewhere for each in printed] == [each | elsewhere for each in found]
    assert cli("inspect", rig.folder / "m.snb", "--tenant", "b", "--json").json["labels_learned"] == 5
    by_tenant = cli("evaluate", rig.config(), "e.jsonl", "--json", "--report", "r.html").json["tenants"]
    assert [(each["tenant"], each["events"]) for each in by_tenant] == [(None, 300), ("a", 120), ("b", 5)]


@any_transport
@pytest.mark.parametrize("pool", [False, True])
def test_erasing_through_a_kill_on_two_replicas_and_in_every_replay(rig, cli, pool):
    rig.configure(tenants={"path": "customer", "pool": pool})
    kept, gone = tickets(100) + of("a", tickets(40, seed=2)), of("gone", tickets(60, seed=3), label="secret")
    workers = [start(rig, replica) for replica in "ab"]
    rig.send("labels", gone[:40] + kept)
    workers[0].wait_for_labels(180)
    workers[1].kill()
    config = rig.config(snapshots={"location": str(rig.folder / "state-a")})
    assert "pass --yes" in cli("erase", config, "--tenant", "gone", status=1).err
    assert "kafka-delete-records" in cli("erase", config, "--tenant", "gone", "--yes").out
    rig.send("labels", gone[40:])
    start(rig, "b")
    all_reach(rig, expected := rig.one_pass(kept), "ab")
    rig.send("queries", of("gone", [{"id": "q", "text": gone[0]["text"]}]))
    assert "secret" not in json.dumps(rig.answers(["q"]))
    assert rig.read("dead_letters") == []
    cli("replay", config, "--out", rig.folder / "all.snb")
    assert cli("inspect", rig.folder / "all.snb", "--json").json["digest"] == expected
    cli("replay", config, "--to-offset", 20, "--out", rig.folder / "early.snb")
    assert "gone" not in cli("inspect", rig.folder / "early.snb", "--json").json["tenants"]


@pytest.mark.simulated
def test_the_store_is_scrubbed_after_a_stop_between_deleting_and_scrubbing(rig, cli, monkeypatch):
    rig.configure(tenants={"path": "customer"})
    with_feedback(rig)
    # Only some builds of SQLite overwrite deleted rows.
    monkeypatch.setattr(store, "_SCHEMA", f"PRAGMA secure_delete = OFF; {store._SCHEMA}")
    worker, reached = start(rig), []

    def on_disk():
        rig.read("labels")
        return b"".join(file.read_bytes() for file in rig.folder.rglob("*.sqlite*"))

    with monkeypatch.context() as patch:
        patch.setattr(store.Store, "scrub", lambda *_: reached.append(True))
        rig.send("queries", [{"id": "m1", "text": "mail of secret", "customer": "secret"}])
        wait_for(lambda: b"mail of secret" in on_disk(), "the query to be stored")
        cli("erase", rig.config(), "--tenant", "secret", "--yes")
        wait_for(lambda: on_disk() and reached, "the ids to be deleted")
        worker.kill()
    assert b"mail of secret" in on_disk()
    start(rig)
    wait_for(lambda: b"secret" not in on_disk(), "the store to be scrubbed")


@in_memory
def test_feedback_ids_are_each_tenants_own_and_erasing_empties_the_store(rig, cli):
    rig.configure(tenants={"path": "customer"})
    with_feedback(rig, keep=["user"])
    start(rig)
    queries = [{"id": "m1", "text": f"mail of {who}", "customer": who} for who in ("a", "secret")]
    rig.send("queries", queries)
    rig.send("feedback", [{"id": "m1", "label": "spam", "customer": "a"}], partition=0)
    all_reach(rig, expected := rig.one_pass([queries[0] | {"label": "spam"}]))
    assert rig.records("labels", 1)[0]["key"] == b"m1"

    def on_disk():
        rig.read("labels")  # In memory, workers take their turns when something is read.
        return b"".join(file.read_bytes() for file in (rig.folder / "store-a").iterdir())

    wait_for(lambda: b"mail of secret" in on_disk(), "the query to be stored")
    cli("erase", rig.config(), "--tenant", "secret", "--yes")
    wait_for(lambda: b"secret" not in on_disk(), "the store to be scrubbed")
    rig.send("queries", [queries[1] | {"id": "m2"}])
    rig.send("feedback", [{"id": "m1", "label": "spam", "customer": "secret"}])
    rig.send("feedback", [{"id": "m1", "label": "ham", "customer": "a", "user": "bad"}], partition=0)
    all_reach(rig, rig.one_pass([queries[0] | {"label": "ham"}]))
    assert b"secret" not in on_disk()
    assert b"mail of a" in on_disk()
    assert "1 verdict" in cli("undo", rig.config(), "--where", "user=bad", "--yes").out
    all_reach(rig, expected)


@any_transport
def test_undoing_an_account_once_through_an_interruption_and_a_kill(rig, cli, monkeypatch):
    good, bad = tickets(150), [event | {"label": "billing", "user": {"id": 17}} for event in tickets(90)]
    own_retraction = {"text": "only once", "label": "billing", "weight": -1}
    stolen = good[0] | {"user": {"id": 17}, "weight": -1, "text": "taken away"}
    good.append(good[0] | {"text": "taken away"})
    workers = [start(rig, replica) for replica in "ab"]
    rig.send("labels", [*good, *bad, bad[0] | {"text": "only once"}, own_retraction, stolen])
    workers[0].wait_for_labels(240)
    arguments = "undo", rig.config(), "--where", "user.id=17", "--yes"
    with monkeypatch.context() as patch:
        patch.setattr(undo, "_RECORDS_A_TRANSACTION", 25)
        calls, take = itertools.count(), undo.Messages.take

        def failing(*given):
            if next(calls) == 2:
                raise BrokerError("the broker went away")
            return take(*given)

        patch.setattr(undo.Messages, "take", failing)
        assert "Run the same command again" in cli(*arguments, status=1).err
    workers[1].kill()
    assert "This retracts 40 labels" in cli(*arguments).out
    assert "nothing to undo" in cli(*arguments).out
    start(rig, "b")
    all_reach(rig, rig.one_pass(good), "ab")


@in_memory
def test_undoing_a_time_range_with_fields_in_keys_and_headers(rig, cli):
    rig.configure(
        model={"fields": {"kind": {"kind": "categorical", "path": "$headers.kind"}}}, tenants={"path": "$key"}
    )
    start(rig)
    before, during, after = tickets(20), tickets(30, seed=2), tickets(20, seed=3)
    rig.send("labels", before, keys=[None] * 20)
    since = rig.moment()
    rig.send("labels", during, keys=[b"a", None] * 15, headers=[[("kind", b"x")], None, None] * 10)
    until = rig.moment()
    rig.send("labels", after, keys=[None] * 20)
    assert "give --where" in cli("undo", rig.config(), status=2).err
    assert "This retracts 30 labels" in cli("undo", rig.config(), "--since", since, "--until", until, "--yes").out
    all_reach(rig, rig.one_pass(before + after))


def said(label, source, user):
    return {"id": "m1", "label": label, "by": source, "user": user}


@pytest.mark.simulated
@pytest.mark.parametrize("order", list(itertools.permutations(range(4))), ids=str)
def test_a_rule_never_overturns_a_person_and_undoing_restores_the_verdict_before(rig, cli, order):
    with_feedback(rig, source="by", precedence=["admin", "user", "rule"], keep=["user"])
    start(rig)
    query = {"id": "m1", "text": "hello"}
    steps = [
        ("queries", [query]),
        ("feedback", [said("junk", "rule", "r")]),
        ("feedback", [said("ham", "user", "good"), *[said("spam", "user", "bad")] * 40]),
    ]
    steps.append(("feedback", [said("typo", "User", "good"), said("junk", "rule", "r")]))
    for at in order:
        rig.send(*steps[at], partition=0)
        rig.let_workers_run()
    for user, standing in (("bad", "spam"), ("good", "ham"), ("r", "junk")):
        all_reach(rig, rig.one_pass([query | {"label": standing}]))
        assert "verdict" in cli("undo", rig.config(), "--where", f"user={user}", "--yes").out
    all_reach(rig, rig.one_pass([]))
    assert "nothing to undo" in cli("undo", rig.config(), "--where", "by=user", "--yes").out
    assert [letter["headers"]["stream_nb.error"] for letter in rig.read("dead_letters")] == [
        b"feedback needs one of admin, user, rule at by, got 'User'"
    ]


@pytest.mark.simulated
def test_undoing_clicks_that_are_remembered_expired_or_sent_directly(rig, cli):
    with_feedback(rig, keep=["user"], remember_seconds=2000, wait_seconds=100)
    workers, generator, standing = [start(rig, replica) for replica in "ab"], random.Random(0), []
    for age, mail in enumerate((tickets(30), tickets(30, seed=2))):
        rig.broker.clock.sleep(3000 * age)
        queries = [{"id": f"{age}-{event['id']}", "text": event["text"]} for event in mail]
        rig.send("queries", queries)
        for query, event in zip(queries, mail, strict=True):
            users = generator.choice([["bad"], ["good"], ["bad", "good"], ["good", "bad"] if age else ["good"]])
            clicks = [
                {"id": query["id"], "label": event["label"] if user == "good" else "spam", "user": user}
                for user in users
            ]
            rig.send("feedback", clicks, partition=0)
            standing += [event] if "good" in users else []
        for _ in range(10):
            rig.let_workers_run()
    rig.send("labels", [event | {"label": "spam", "user": "bad"} for event in tickets(30, seed=2)])
    workers[0].kill()
    for _ in range(2):  # The second run comes before the join has heard of the first.
        cli("undo", rig.config(), "--where", "user=bad", "--yes")
    start(rig, "a")
    all_reach(rig, rig.one_pass(standing), "ab")


@in_memory
def test_aliases_need_only_a_restart_and_old_names_go_on_working(rig):
    with_feedback(rig)
    worker, events, query = start(rig), tickets(100), {"id": "q", "text": "a refund please"}
    rig.send("labels", events)
    rig.send("queries", [query])
    rig.send("feedback", [{"id": "q", "label": "billing"}])
    worker.wait_for_labels(101)
    assert worker.stop() == 0
    aliases = {"billing": "money", "bug": "login"}
    worker = start(rig, model={"aliases": aliases})
    rig.send("labels", [events[0] | {"weight": -1}, *tickets(9, seed=2)])
    rig.send("feedback", [{"id": "q", "label": "bug"}])
    final = [*events[1:], *tickets(9, seed=2), query | {"label": "bug"}]
    all_reach(rig, rig.one_pass([event | {"label": aliases.get(event["label"], event["label"])} for event in final]))
    assert worker.stop() == 0
    own = {"snapshots": {"location": str(rig.folder / "state-a")}}
    assert "model.aliases makes 'billing' one class with 'money'" in rig.launch(**own).refusal()
