"""What a whole worker does when one part of it fails, shown on a broker in memory."""

import contextlib
import json
from collections import Counter

import pytest

from stream_nb.errors import Unavailable
from stream_nb.events.formats.json import Json
from stream_nb.model.calibration.sample import Sample
from stream_nb.model.model import Model
from tests.commands import write
from tests.memory.rig import MemoryRig
from tests.rig import tickets


@pytest.fixture
def rig(tmp_path, monkeypatch):
    with contextlib.closing(MemoryRig(tmp_path, monkeypatch)) as made:
        yield made


def test_a_refit_that_fails_blocks_no_snapshot(rig, monkeypatch):
    worker = rig.start()
    monkeypatch.setattr(Model, "_fit", lambda model: 1 / 0)
    rig.send("labels", tickets(100))
    rig.wait_for_snapshot("digest", rig.one_pass(tickets(100)))
    assert worker.metric("refit_failures_total") == 1
    assert rig.ask()["labels_learned"] == 100


def test_a_model_that_failed_halfway_through_a_batch_is_never_saved(rig, monkeypatch):
    rig.send("labels", tickets(10))
    worker = rig.start(snapshots={"every_seconds": 3600})
    rig.send("labels", tickets(10, seed=2))
    with monkeypatch.context() as patch:
        patch.setattr(Sample, "add", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            rig.let_workers_run()
    worker.stop()
    assert rig.snapshot()["labels_learned"] == 0
    assert rig.start().stop() == 0
    assert rig.snapshot()["digest"] == rig.one_pass(tickets(10) + tickets(10, seed=2))


def test_a_format_whose_service_is_down_makes_no_dead_letter(rig, monkeypatch):
    def unavailable(*_):
        raise Unavailable("the registry is down")

    worker = rig.start()
    rig.send("labels", tickets(10))
    rig.send("queries", tickets(1))
    with monkeypatch.context() as patch:
        patch.setattr(Json, "decode_all", unavailable)
        for stage in ("learning", "answering"):
            worker.wait_for_log(f"{stage}: the registry is down; reconnecting")
    worker.wait_for_labels(10)
    assert (len(rig.records("predictions", 1)), rig.read("dead_letters")) == (1, [])


@pytest.mark.parametrize("read_before", ["labels", "aborted records"])
def test_a_partition_that_is_cut_and_filled_again_to_the_same_end_stops_the_worker(rig, read_before):
    worker, log = rig.start(), rig.broker.log((rig.topic("labels"), 0))
    if read_before == "labels":
        rig.send("labels", tickets(4), partition=0)
    else:
        with rig.client.producer(rig.name) as producer:
            producer.begin()
            producer.send(rig.messages("labels", tickets(3), partition=0))
            producer.flush()
    rig.wait_for_snapshot("offsets", {0: 4, 1: 0, 2: 0})
    log.truncate(1)
    rig.send("labels", tickets(3, seed=2), partition=0)
    assert "no longer holds what the model read" in worker.refusal()
    assert "no longer holds what the model read" in rig.launch().refusal()


def test_a_worker_does_not_wait_for_labels_that_were_lost_before_it_read_them(rig):
    rig.send("labels", tickets(20), partition=0)
    worker = rig.launch()
    rig.broker.log((rig.topic("labels"), 0)).truncate(5)
    worker.wait_until_ready()
    assert rig.ask()["labels_learned"] == 5


def test_a_threshold_for_a_misspelt_class_is_never_ignored(rig, cli):
    rig.configure(review={"threshold": {"Billing": 1.0, "bug": 0.5}})
    rig.send("labels", tickets(300))
    worker = rig.start()
    assert "review.threshold names 'Billing'" in worker.log
    assert rig.ask("Hello, my invoice was charged twice. Please help.")["reason"] == "low_confidence"
    assert rig.ask("Hello, my dashboard crashes on start. Please help.")["reason"] is None
    assert "review.threshold names 'Billing'" in cli("check", rig.config()).out
    history = write("history.jsonl", tickets(300))
    assert "review.threshold names 'Billing'" in cli("train", rig.config(), history, "--out", "m.snb", status=1).err
    listed = rig.config(model={"classes": ["billing", "bug"]})
    assert "review.threshold names 'Billing'" in cli("check", listed, status=1).err


def test_a_weight_counts_only_if_the_config_or_the_stored_model_says_so(rig, cli):
    parcel, retraction = {"text": "a", "label": "a", "weight": 1400}, {"text": "b", "label": "b", "weight": -1}
    rig.send("labels", [parcel, retraction | {"weight": 1}, retraction])
    assert rig.start().stop() == 0
    (letter,) = rig.records("dead_letters", 1)
    assert b'set events.weight = "weight"' in letter["headers"]["stream_nb.error"]
    assert rig.snapshot()["classes"] == {}
    assert "events.weight is None, not 'weight'" in rig.launch(events={"weight": "weight"}).refusal()

    cli("replay", rig.config(events={"weight": "weight"}), "--out", "counted/")
    rig.send("labels", [parcel])
    rig.start(snapshots={"location": "counted"}).wait_for_labels(2800)


def test_a_worker_follows_the_rules_of_its_snapshot_unless_the_config_names_others(rig):
    rig.create("feedback")
    rig.configure(topics={"feedback": rig.topic("feedback")})
    assert rig.start("--create-topics", model={"rules": 1}).stop() == 0
    assert "model.rules is 1, not 2" in rig.launch(model={"rules": 2}).refusal()
    worker = rig.start()
    rig.send("queries", [{"id": 1, "text": "kazandınız"}])
    rig.send("feedback", [{"id": 1, "label": "cafe\u0301"}])
    worker.wait_for_labels(1)
    taught = [json.loads(record["value"]) for record in rig.read("labels")]
    assert taught[0]["label"] == "cafe\u0301"
    rig.wait_for_snapshot("digest", rig.one_pass(taught, model={"rules": 1}))
    assert rig.snapshot()["digest"] != rig.one_pass(taught)


def test_the_join_gives_way_while_answers_are_behind_and_then_catches_up(rig, monkeypatch):
    rig.create("feedback")
    worker = rig.start("--create-topics", topics={"feedback": rig.topic("feedback")})
    rig.ask()
    stages, turns = {stage.name: stage for stage in worker.replica.worker.stages}, Counter()

    def slowed(name, transform):
        def slow(records):
            turns[name] += 1
            rig.broker.clock.sleep(0.2)
            return transform(records)

        return slow

    for name in ("answering", "routing"):
        monkeypatch.setattr(stages[name], "transform", slowed(name, stages[name].transform))
    for number in range(40):
        rig.send("queries", [{"id": number, "text": "hi"}])
        for name in ("answering", "routing"):
            stages[name].turn()
    assert turns["answering"] > 35 > 4 * turns["routing"] > 0
    rig.send("feedback", [{"id": number, "label": "a"} for number in range(40)])
    worker.wait_for_labels(40)
