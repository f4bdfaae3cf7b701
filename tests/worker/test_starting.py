"""A worker never starts with a silently wrong model. `check` gives the same verdicts sooner."""

import importlib.util
import threading

import pytest

from stream_nb.config import Config
from stream_nb.demo.processes import free_port
from stream_nb.errors import InvalidSetting
from stream_nb.snapshots.location import Location
from stream_nb.transport import client_for
from stream_nb.transport.settings import KafkaSettings
from stream_nb.worker.resuming import Start, resume
from tests.commands import write
from tests.rig import tickets


def complaint(cli, config, *arguments):
    lines = cli("check", config, *arguments, status=1).out.splitlines()
    return " ".join(line for line in lines if line.startswith("fail"))


def replayed(rig, cli, events, **changes):
    """Leave a snapshot in the location as a worker would have."""
    rig.send("labels", events, partition=0)
    cli("replay", rig.config(**changes), "--out", "state/")


def test_one_clear_line_for_a_bad_config_a_missing_topic_or_no_broker(rig):
    workers = {
        "model.fields.text.alpha must be above 0, got 0": rig.launch(
            replica="a", model={"fields": {"text": {"alpha": 0}}}
        ),
        f"Kafka has no topic {rig.topic('absent')}": rig.launch(replica="b", topics={"labels": rig.topic("absent")}),
        "cannot connect to Kafka": rig.launch(
            replica="c", kafka={"bootstrap_servers": f"127.0.0.1:{free_port()}", "timeout_seconds": 1}, http=None
        ),
    }
    for message, worker in workers.items():
        assert message in worker.refusal()
    assert len(workers["cannot connect to Kafka"].log.splitlines()) == 1
    assert not rig.cluster.describe([rig.topic("absent")])


@pytest.mark.parametrize("start", ["beginning", "end"])
@pytest.mark.in_memory
def test_a_trained_snapshot_needs_to_be_told_where_to_start_once(rig, cli, start):
    history, in_topic, later = tickets(60), tickets(25, seed=2), tickets(10, seed=3)
    cli("train", rig.config(), write("history.jsonl", history), "--out", "state/")
    rig.send("labels", in_topic)
    assert "pass --start end if it does" in complaint(cli, rig.config())
    rig.start("--start", start).kill()
    rig.send("labels", later)
    assert rig.start(*["--start", "end"] * (start == "end")).stop() == 0
    assert rig.snapshot()["digest"] == rig.one_pass(history + in_topic * (start == "beginning") + later)


def test_replicas_that_start_together_agree_on_where(rig, cli):
    cli("train", rig.config(), write("history.jsonl", tickets(5)), "--out", "seed.snb")
    settings, starts = Config(rig.config()).worker(), []
    topic = rig.cluster.describe([rig.topic("labels")])[rig.topic("labels")]

    def begin():
        location = Location(settings.snapshots.location)
        starts.append(resume(settings, rig.client, location, topic, Start("seed.snb", "end")).coverage.next_offsets)

    threads = [threading.Thread(target=begin) for _ in range(5)]
    for thread in threads:
        thread.start()
        rig.send("labels", tickets(1))
    for thread in threads:
        thread.join()
    assert starts == [starts[0]] * 5


@pytest.mark.in_memory
def test_imported_counts_serve_uncalibrated_and_go_on_learning(rig, cli):
    rig.configure(model={"priors": "proportional", "fields": {"text": {"mode": "token"}}})
    cli("counts", "import", rig.config(), write("t.tsv", "good\t1\t10\nbad\t0\t10\n"), "--out", "seed.snb")
    assert "say nothing of events" in complaint(
        cli, rig.config(model={"priors": "events"}), "--from", "seed.snb", "--start", "end"
    )
    rig.send("labels", [{"text": "great great", "label": 1}] * 40 + [{"text": "awful", "label": 0}] * 40)
    rig.start("--from", rig.folder / "seed.snb", "--start", "beginning")
    answer = rig.ask("bad awful")
    assert (answer["label"], answer["calibrated"], answer["decision"]) == ("0", False, "accept")


@pytest.mark.in_memory
def test_labels_that_left_retention_are_named_and_skipped_only_when_asked(rig, cli):
    events = tickets(50)
    replayed(rig, cli, events[:20])
    rig.send("labels", events[20:], partition=0)
    rig.delete_before("labels", 0, 35)
    assert "offsets 20 to 34 of partition 0 left" in rig.launch().refusal()
    elsewhere = rig.config(snapshots={"location": "empty"})
    assert "no snapshot, and offsets 0 to 34 of partition 0 have left" in complaint(cli, elsewhere)
    assert "--from-offset earliest" in cli("replay", elsewhere, "--out", "r.snb", status=1).err

    assert rig.start("--accept-gap").stop() == 0
    assert rig.snapshot()["digest"] == rig.one_pass(events[:20] + events[35:])
    assert "would start with 35 labels" in cli("check", rig.config()).out


def test_a_recreated_topic_stops_a_running_worker_and_the_next(rig, cli):
    rig.send("labels", tickets(20), partition=0)
    worker = rig.start()
    rig.wait_for_snapshot("labels_learned", 20)
    rig.recreate("labels")
    assert "recreated" in worker.refusal()
    assert "recreated" in complaint(cli, rig.config())


@pytest.mark.in_memory
def test_a_recreated_topic_is_noticed_even_when_it_has_grown_past_the_offsets(rig, cli):
    replayed(rig, cli, tickets(20))
    rig.recreate("labels")
    rig.send("labels", tickets(50, seed=2), partition=0)
    assert "recreated" in complaint(cli, rig.config())


@pytest.mark.in_memory
def test_only_settings_that_leave_the_statistics_alone_may_change(rig, cli):
    classes = ["billing", "delivery", "login"]
    rig.configure(model={"classes": classes})
    replayed(rig, cli, tickets(200))
    for changes, message in [
        ({"model": {"fields": {"text": {"n": 1}}}}, "model.fields.text.n is (1, 2), not 1"),
        ({"model": {"fields": {"text": {"path": "id"}}}}, "model.fields.text.path is"),
        ({"model": {"fields": {"id": {"kind": "categorical"}}}}, "the fields are"),
        ({"model": {"classes": [*classes, "bug"]}}, "model.classes is"),
        ({"model": {"classes": classes[:2]}}, "it has the class 'login'"),
        ({"model": {"limits": {"event_bytes": 999}}}, "event_bytes"),
        ({"events": {"weight": "copies"}}, "events.weight is"),
        ({"topics": {"labels": rig.topic("dead_letters"), "dead_letters": rig.topic("labels")}}, "was learned from"),
    ]:
        assert message in complaint(cli, rig.config(**changes))

    rig.configure(
        model={"priors": "uniform", "calibration": "isotonic", "fields": {"text": {"alpha": 2}}}, output={"top": 1}
    )
    rig.start()
    cli("train", rig.config(), write("all.jsonl", tickets(200)), "--out", "m.snb", "--skip-bad-rows")
    (expected,) = cli("predict", "m.snb", write("q.jsonl", [{"text": "my driver"}])).rows
    assert rig.ask("my driver")["probabilities"] == expected["probabilities"]


def test_check_reports_and_changes_nothing(rig, cli):
    rig.send("labels", [*tickets(20), b"junk"])
    rig.send("queries", [{"body": "wrong path"}])
    report = cli("check", rig.config(), status=1).out
    assert "a replay reaches back to 20" in report
    assert "warn  labels     1 of the last 21 events" in report
    assert "fail  queries    1 of the last 1 events" in report
    assert "none of the model's fields: text" in report
    assert not (rig.folder / "state").exists()
    assert (rig.uncommitted(), rig.read("dead_letters")) == (1, [])


def test_a_compacted_labels_topic_is_refused(rig, cli):
    rig.create("compacted", cleanup_policy="compact")
    config = rig.config(topics={"labels": rig.topic("compacted")})
    assert "is compacted" in complaint(cli, config)
    assert "is compacted" in cli("replay", config, "--out", "m.snb", status=1).err


def test_with_no_client_named_confluent_is_used_if_it_is_installed(monkeypatch):
    def client(**options):
        return client_for(KafkaSettings(bootstrap_servers="127.0.0.1:1", group="g", options=options))

    assert type(client(**{"linger.ms": 5})).__name__ == "ConfluentClient"
    with pytest.raises(InvalidSetting, match=r'kafka-python.s spelling.*set kafka.client = "kafka-python"'):
        client(session_timeout_ms=30_000)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert type(client(session_timeout_ms=30_000)).__name__ == "KafkaPythonClient"
    with pytest.raises(InvalidSetting, match=r"confluent's spelling.*fast extra"):
        client(**{"linger.ms": 5})


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_replicas_change_their_client_one_by_one(rig, delivery):
    rig.create("feedback")
    rig.configure(kafka={"delivery": delivery}, topics={"feedback": rig.topic("feedback")})
    other, asked = {"confluent": "kafka-python", "kafka-python": "confluent"}[rig.client_name], []
    replicas = {name: rig.start("--create-topics", replica=name) for name in "ab"}
    for name in ("a", "b", None):
        asked += (queries := [ticket | {"id": f"{name}{n}"} for n, ticket in enumerate(tickets(60))])
        rig.send("queries", queries)
        rig.send("feedback", [{"id": query["id"], "label": query["label"]} for query in queries])
        if name:
            assert replicas[name].stop() == 0
            replicas[name] = rig.start(replica=name, kafka={"client": other})
            assert f"the Kafka client is {other}" in replicas[name].log
        rig.answers([query["id"] for query in asked])
    rig.wait_for_snapshot("digest", rig.one_pass(asked))
    assert len(rig.read("predictions")) == len(asked) or delivery == "at-least-once"
