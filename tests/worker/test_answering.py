import json
import os
import time
from pathlib import Path

import msgpack
import pytest

from stream_nb.demo.processes import wait_for
from tests.brokers import needs_apache_kafka
from tests.commands import write
from tests.model.examples import learnable
from tests.rig import tickets

MIXED = {
    "text": None,
    "body": {"kind": "multinomial", "path": "message.text"},
    "numbers": {"kind": "gaussian", "path": "message.numbers"},
    "kinds": {"kind": "categorical", "path": "message.kinds"},
}


def test_the_worker_agrees_with_train_and_predict(rig, cli):
    events = [{"id": f"e{n}", "message": x, "label": y} for n, (x, y, _) in enumerate(learnable(3000))]
    rig.configure(model={"fields": MIXED}, output={"explain": 2, "carry": ["message.kinds"]})
    config, labels, queries = (
        rig.config(),
        write("labels.jsonl", events[:2500]),
        write("queries.jsonl", events[2500:]),
    )
    cli("send", config, "labels", labels)
    cli("send", config, "queries", queries)  # These wait until the worker has caught up.
    worker = rig.start()
    answers = rig.answers([event["id"] for event in events[2500:]])
    assert worker.stop() == 0

    cli("train", config, labels, "--out", "m.snb")
    assert rig.snapshot()["digest"] == cli("inspect", "m.snb", "--json").json["digest"]
    assert sum(rig.snapshot()["offsets"].values()) == 2500
    for answer, expected in zip(answers, cli("predict", "m.snb", queries).rows, strict=True):
        assert answer.pop("source").keys() == {"topic", "partition", "offset"}
        assert answer | {"source": expected["source"], "model": expected["model"]} == expected
        assert answer["model"][:8] == expected["model"][:8]
    assert answers[0]["calibrated"]
    assert (len(rig.read("predictions")), rig.uncommitted()) == (500, 0)


def test_from_an_empty_model_to_a_calibrated_one(rig):
    rig.create("reviews")
    worker = rig.launch("--log-format", "json", topics={"reviews": rig.topic("reviews")})
    worker.wait_until_ready()
    assert worker.get("/readyz") == worker.get("/healthz") == (200, "ok\n")
    rig.send(
        "queries",
        [{"id": 7, "text": "secret words"}],
        keys=[b"k"],
        headers=[[("trace", b"t1"), ("null", None)]],
        partition=2,
    )
    (record,) = rig.records("reviews", 1)
    assert (record["key"], record["headers"]["trace"]) == (b"k", b"t1")
    assert json.loads(record["value"]) == {
        "model": "e7007fe1@0.0.0",
        "id": 7, "label": None, "probability": None, "probabilities": {}, "calibrated": False,
        "decision": "review", "reason": "too_few_labels", "labels_learned": 0,
        "source": {"topic": rig.topic("queries"), "partition": 2, "offset": 0},
    }  # fmt: skip

    rig.send("labels", tickets(600))
    worker.wait_for_labels(600)
    wait_for(lambda: worker.metric("calibrated"), "a refit")
    rig.send("labels", tickets(1000, seed=2))  # Enough to fill the window of live quality.
    worker.wait_for_labels(1600)
    answer = rig.ask("Hello, my invoice was charged twice.")
    assert (answer["label"], answer["decision"], answer["calibrated"]) == ("billing", "accept", True)
    assert list(answer["probabilities"].values()) == sorted(answer["probabilities"].values(), reverse=True)
    wait_for(lambda: worker.metric("live_accuracy") > 0.8, "the labels to be told from corrections")
    assert (
        worker.metric("predictions_total", decision="review")
        == worker.metric("predictions_total", decision="accept")
        == 1
    )
    assert worker.stop() == 0
    assert all(json.loads(line)["level"] == "info" for line in worker.log.splitlines())


@pytest.mark.in_memory
def test_bad_input_goes_to_dead_letters_and_the_rest_goes_on(rig):
    rig.configure(model={"fields": {"n": {"kind": "gaussian"}}, "classes": ["a", "b"], "limits": {"event_bytes": 5000}})
    bad = {
        b"\xff\xfe secret": "undecodable",
        b'["secret"]': "undecodable",
        None: "undecodable",
        b'{"n": 1e999, "label": "a"}': "invalid_value",
        b'{"n": 1e200, "label": "a"}': "invalid_value",
        b'{"n": "secret", "label": "a"}': "invalid_value",
        b'{"text": {}, "label": "a"}': "invalid_value",
        b'{"txet": "secret", "label": "a"}': "no_fields",
        b'{"label": "a", "text": "' + b"x" * 5000 + b'"}': "too_large",
        b'{"label": "a", "text": "x", "deep": ' + b"[" * 2000 + b"]" * 2000 + b"}": "too_large",
    }
    bad_labels = bad | {
        b'{"text": "secret", "label": null}': "invalid_label",
        b'{"text": "secret", "label": "c"}': "unknown_class",
        b'{"text": "secret", "label": "a", "weight": 0.5}': "invalid_weight",
    }
    good = [{"id": n, "text": f"word{n}", "n": n, "label": "ab"[n % 2]} for n in range(4)]
    for role, values in (("labels", bad_labels), ("queries", bad)):
        events = [*good[:2], *values, *good[2:]]
        rig.send(role, events, keys=[b"key"] * len(events), partition=1)
    worker = rig.start()
    assert [answer["labels_learned"] for answer in rig.answers(range(4))] == [4] * 4

    letters = rig.records("dead_letters", len(bad) + len(bad_labels))
    for role, expected in (("labels", bad_labels), ("queries", bad)):
        ours = [letter for letter in letters if letter["headers"]["stream_nb.topic"] == rig.topic(role).encode()]
        assert [
            (letter["key"], letter["value"], letter["headers"]["stream_nb.reason"].decode()) for letter in ours
        ] == [(b"key", value, reason) for value, reason in expected.items()]
        assert [int(letter["headers"]["stream_nb.offset"]) for letter in ours] == list(range(2, 2 + len(expected)))
    assert worker.metric("dead_letters_total", reason="undecodable") == 6
    assert worker.stop() == 0
    assert "secret" not in worker.log
    assert rig.snapshot()["digest"] == rig.one_pass(good)

    again = rig.start()
    rig.ask()
    assert (again.stop(), len(rig.read("dead_letters"))) == (0, len(bad) + len(bad_labels))


def test_messagepack_carries_any_bytes_and_compressed_topics_are_read(rig):
    import kafka  # noqa: PLC0415

    rig.configure(events={"format": "msgpack", "id": "meta.id"}, model={"fields": {"text": {"mode": "byte"}}})
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        with kafka.KafkaProducer(bootstrap_servers=rig.address, compression_type=codec) as producer:
            producer.send(rig.topic("labels"), msgpack.packb({"text": bytes([250 + number]) * 500, "label": number}))
    rig.start()
    rig.send(
        "queries", [msgpack.packb({"meta": {"id": b"\0"}, "text": b"\xfc"}), msgpack.packb({"text": float("inf")})]
    )
    answer = msgpack.unpackb(rig.records("predictions", 1)[0]["value"])
    assert (answer["id"], answer["label"], answer["labels_learned"]) == (b"\0", "2", 4)
    assert b"expected text" in rig.records("dead_letters", 1)[0]["headers"]["stream_nb.error"]


@needs_apache_kafka("does not enforce max.message.bytes")
@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_what_is_too_large_for_kafka_is_cut_short_and_says_so(rig, delivery):
    for role in ("small-letters", "small-answers"):
        rig.create(role, max_message_bytes="300000")
    topics = {"dead_letters": rig.topic("small-letters"), "predictions": rig.topic("small-answers")}
    rig.send("labels", [b"?" * 900_000])
    rig.send("queries", [{"id": "x" * 900_000, "text": "a"}, {"id": "after", "text": "a"}], partition=0)
    rig.start(topics=topics, kafka={"delivery": delivery})
    rig.answers(["after"], "small-answers")
    letters = {letter["headers"]["stream_nb.reason"]: letter for letter in rig.records("small-letters", 2)}
    assert letters[b"undecodable"]["headers"]["stream_nb.truncated"] == b"900000"
    assert letters[b"undecodable"]["value"].startswith(b"?" * 200_000)
    assert b"prediction is too large" in letters[b"too_large"]["headers"]["stream_nb.error"]


def test_aborted_input_is_ignored_and_a_marker_may_be_the_last_record(rig):
    kept = tickets(5)
    with rig.client.producer(rig.name) as producer:
        producer.begin()
        producer.send(rig.messages("labels", kept, partition=0))
        producer.send(rig.messages("queries", [{"id": "kept", "text": "a"}], partition=0))
        producer.commit({}, None)
        producer.begin()
        producer.send(rig.messages("labels", tickets(9), partition=0))
        producer.send(rig.messages("queries", [{"id": "aborted", "text": "a"}], partition=0))
        producer.flush()
    worker = rig.start()
    assert rig.answers(["kept"])[0]["labels_learned"] == 5
    wait_for(lambda: rig.uncommitted() == 0, "the markers to be committed")
    assert worker.stop() == 0
    assert (len(rig.read("predictions")), rig.snapshot()["digest"]) == (1, rig.one_pass(kept))


@pytest.mark.in_memory
def test_a_full_model_pauses_learning_and_resumes_with_nothing_lost(rig):
    events = [{"text": f"token{n}", "label": "ab"[n % 2]} for n in range(300)]
    rig.configure(model={"fields": {"text": {"n": 1}}})
    rig.send("labels", events, partition=1)
    worker = rig.launch(model={"limits": {"ngrams": 100}})
    worker.wait_for_log("answering with only 100 labels")
    assert worker.get("/readyz") == (
        503,
        "learning paused before it had caught up with the labels: 100 of 300 offsets (33%)\n",
    )
    assert worker.metric("ready") == 0
    assert (
        "learning is paused: field 'text' has reached model.limits.ngrams, 100 at partition 1 offset 100" in worker.log
    )
    assert (rig.ask()["labels_learned"], worker.metric("learning_paused")) == (100, 1)
    wait_for(lambda: worker.metric("lag_records", topic=rig.topic("labels")) == 200, "lag")
    assert worker.stop() == 0
    assert rig.snapshot()["offsets"] == {0: 0, 1: 100, 2: 0}
    assert rig.start().stop() == 0
    assert rig.snapshot()["digest"] == rig.one_pass(events)


@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="reads /proc")
def test_an_idle_worker_does_not_spin(rig):
    worker = rig.start()
    rig.send("labels", tickets(1))
    worker.wait_for_labels(1)
    rig.ask()

    def processor_share():
        def used():
            fields = Path(f"/proc/{worker.process.pid}/stat").read_text().rpartition(")")[2].split()
            return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

        before = used()
        time.sleep(1)
        return used() - before

    wait_for(lambda: processor_share() < 0.1, "a quiet second", 30)
