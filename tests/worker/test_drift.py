"""Times, vectors and corrections, through a whole worker."""

import json

import pytest

import stream_nb
from stream_nb.demo.processes import wait_for
from tests.commands import write
from tests.rig import tickets

pytestmark = pytest.mark.in_memory
SWAP = {"billing": "delivery", "delivery": "billing"}


def swapped(events):
    return [event | {"label": SWAP.get(event["label"], event["label"])} for event in events]


def dated(events):
    return [event | {"at": 1_600_000_000 + number} for number, event in enumerate(events)]


def times_held(rig):
    labels = stream_nb.load(rig.folder / "state")._model().recent.memory.standing()
    return [] if labels is None else (labels.times // 1000).tolist()


def test_a_worker_follows_a_swap_and_answers_as_train_does_through_a_kill(rig, cli):
    rig.configure(events={"time": "at"}, output={"explain": 3})
    events, text = dated(tickets(1500) + swapped(tickets(200, seed=2))), "my invoice was charged twice"
    events[7]["at"], events[8]["at"] = "2999-01-01", "last week"
    worker = rig.start()
    rig.send("labels", events[:1500])
    worker.wait_for_labels(1500)
    assert rig.ask(text)["label"] == "billing"
    worker.wait_for_log("the recent memory lacks them")
    worker.kill()
    rig.send("labels", events[:1499:-1])
    rig.start().wait_for_labels(1700)
    answer = rig.ask(text)
    assert answer["label"] == "delivery"
    assert answer["explanation"]["terms"][0]["recent"]
    assert rig.read("dead_letters") == []
    assert "line 9: the time 'last week'" in cli("train", rig.config(), write("e.jsonl", events), "--out", "m.snb").err
    assert cli("predict", "m.snb", write("q.jsonl", [{"text": text}])).json["probabilities"] == answer["probabilities"]
    rig.send("labels", [events[8]])
    assert "the time 'last week'" in cli("check", rig.config()).out


def test_a_time_can_be_turned_on_moved_and_off_with_a_restart(rig):
    events = [event | {"other": 1_500_000_000} for event in dated(tickets(40))]
    for number, (time, held) in enumerate([(None, 0), ("at", 10), ("other", 10), (None, 0)]):
        worker = rig.start(events={"time": time} if time else {})
        rig.send("labels", events[10 * number : 10 * number + 10])
        worker.wait_for_labels(10 * number + 10)
        assert worker.stop() == 0
        assert len(times_held(rig)) == held
    assert rig.snapshot()["digest"] == rig.one_pass(events)


@pytest.mark.simulated
@pytest.mark.parametrize("path", ["at", "$timestamp"])
def test_labels_and_retractions_made_from_feedback_carry_their_querys_time(rig, path):
    rig.create("feedback")
    rig.configure(topics={"feedback": rig.topic("feedback")}, events={"time": path})
    worker = rig.start("--create-topics")
    written = round(1000 * rig.broker.clock.time())
    rig.send("queries", [{"id": "q", "text": "my parcel", "at": 1_600_000_000_000}])
    asked = written if path == "$timestamp" else 1_600_000_000_000
    for count, label in ((1, "billing"), (3, "delivery")):
        rig.broker.clock.sleep(5)
        rig.send("feedback", [{"id": "q", "label": label}])
        labels = [json.loads(record["value"]) for record in rig.records("labels", count)]
    assert [label[path] for label in labels] == [asked] * 3
    rig.wait_for_snapshot("classes", {"delivery": 1})
    assert worker.stop() == 0
    assert times_held(rig) == [asked]


@pytest.mark.simulated
@pytest.mark.parametrize("order", ["in pairs", "label first", "all retractions first"])
def test_relabelling_raises_no_alert_and_the_same_change_in_new_events_does(rig, order):
    worker, history = rig.start(), [e | {"text": f"{e['text']} ref{n}"} for n, e in enumerate(tickets(2500))]

    def settle(events):
        expected = worker.metric("labels_total") + len(events)
        rig.send("labels", events)
        wait_for(lambda: worker.metric("labels_total") == expected, "the labels")
        for _ in range(5):
            rig.let_workers_run()

    settle(history[:500])
    settle(history[500:])
    before, old = worker.metric("live_accuracy"), [event for event in history if event["label"] in SWAP]
    retractions, labels = [event | {"weight": -1} for event in old], swapped(old)
    if order == "all retractions first":
        settle(retractions)
        settle(labels)
    else:
        pairs = zip(retractions, labels, strict=True) if order == "in pairs" else zip(labels, retractions, strict=True)
        settle([event for pair in pairs for event in pair])
    assert (worker.metric("live_accuracy"), worker.metric("drift_alerts_total")) == (before, 0)
    assert before > 0.8
    settle(tickets(600, seed=3))
    assert worker.metric("drift_alerts_total") == 1


def test_a_vector_of_the_wrong_length_is_a_dead_letter_and_its_length_must_be_given(rig, cli):
    events = [{"id": n, "e": [n % 2 + n % 5 / 9, n % 7], "label": n % 2} for n in range(60)]
    rig.tables["model"]["fields"] = {"e": {"kind": "vector"}}
    assert "model.fields.e.dimensions is required with Kafka" in cli("check", rig.config(), status=1).err
    rig.configure(model={"fields": {"e": {"dimensions": 2}}})
    expected = rig.one_pass(events)
    rig.start()
    rig.send("labels", [{"e": [1, 2, 3], "label": 0}, *events])
    rig.wait_for_snapshot("digest", expected)
    rig.send("queries", [{"id": "short", "e": [1]}, {"id": "good", "e": [1.2, 3]}])
    assert rig.answers(["good"])[0]["label"] == "1"
    assert [dict(letter["headers"])["stream_nb.reason"] for letter in rig.records("dead_letters", 2)] == [
        b"wrong_length"
    ] * 2
