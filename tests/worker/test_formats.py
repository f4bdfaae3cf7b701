"""Topics as other programs write them: under schemas, with ids in keys and headers, and in envelopes."""

import csv
import json
import tomllib

import msgpack
import pytest
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

from stream_nb.demo.processes import wait_for
from tests.commands import write
from tests.registry import FORMATS, confluent_client, record_of, serializer, text_serializer
from tests.rig import tickets

pytestmark = pytest.mark.in_memory


def with_feedback(rig):
    rig.create("feedback")
    rig.configure(topics={"feedback": rig.topic("feedback")}, feedback={"store": str(rig.folder / "store")})


@pytest.mark.parametrize("kind", FORMATS)
def test_labels_under_a_schema_that_changes_give_the_digest_of_one_pass(rig, registry_url, kind):
    rig.configure(registry={"url": registry_url})
    events, topic = tickets(120), rig.topic("labels")
    older = text_serializer(registry_url, topic, kind)
    rig.send("labels", list(map(older, events[:60])))
    newer = text_serializer(registry_url, topic, kind, ("id", "text", "label", "channel"))
    rig.send("labels", [newer(event | {"channel": "web"}) for event in events[60:]])
    rig.start()
    rig.wait_for_snapshot("digest", rig.one_pass(events))
    rig.send(
        "queries", [text_serializer(registry_url, rig.topic("queries"), kind)({"id": "q", "text": events[0]["text"]})]
    )
    assert rig.answers(["q"])[0]["label"] == events[0]["label"]


def test_confluents_deserializer_reads_predictions_in_avro(rig, registry_url):
    fields = {"size": {"kind": "gaussian"}, "channel": {"kind": "categorical"}}
    fields |= {"bytes": {"kind": "multinomial", "path": "text", "mode": "byte", "n": 4}}
    rig.create("reviews")
    rig.configure(registry={"url": registry_url}, model={"fields": fields}, topics={"reviews": rig.topic("reviews")})
    events = [
        event | {"size": len(event["label"]) + n % 3, "channel": "ab"[n % 2]} for n, event in enumerate(tickets(200))
    ]
    rig.send("labels", events)
    rig.start(output={"format": "avro", "carry": ["size"]})
    rig.send("queries", [events[0] | {"id": 7, "explain": 100}, {"text": "zzz qqq"}])
    read = AvroDeserializer(confluent_client(registry_url))
    accepted, reviewed = (
        read(rig.records(role, 1)[0]["value"], SerializationContext(rig.topic(role), "value"))
        for role in ("predictions", "reviews")
    )
    assert (accepted["id"], accepted["label"], accepted["labels_learned"]) == ("7", events[0]["label"], 200)
    assert json.loads(accepted["query"]) == {"size": events[0]["size"]}
    assert {term["value"] for term in accepted["explanation"]["terms"]} == {None, "a", events[0]["size"]}
    assert (reviewed["id"], reviewed["reason"], reviewed["explanation"]) == (None, "unknown_input", None)


def test_a_registry_that_goes_away_is_waited_for(rig, stand_in):
    rig.configure(registry={"url": stand_in.url})
    events, encode = tickets(60), text_serializer(stand_in.url, "tickets", "avro")
    raws, worker = list(map(encode, events)), rig.start()
    stand_in.broken = 503
    rig.send("labels", raws)
    rig.send("queries", raws[:1])
    wait_for(
        lambda: min(worker.metric("broker_errors_total", stage=s) for s in ("learning", "answering")) > 1, "retries"
    )
    assert "the schema registry at" in worker.log
    stand_in.broken = None
    rig.wait_for_snapshot("digest", rig.one_pass(events))
    assert (len(rig.answers([events[0]["id"]])), rig.read("dead_letters")) == (1, [])


def test_a_model_that_could_not_read_framed_labels_needs_a_replay(rig, stand_in, cli):
    rig.send("labels", [*map(text_serializer(stand_in.url, "t", "avro"), tickets(30)), b"{", {"text": "no label"}])
    found = cli("check", rig.config(), status=1).out
    assert "30 of the last 32" in found
    assert all(f"dead letters, as {reason}:" in found for reason in ("no_registry", "undecodable", "invalid_label"))
    assert rig.start().stop() == 0
    assert "built with no [registry]" in rig.launch(registry={"url": stand_in.url}).refusal()
    stand_in.broken = 401
    assert (
        "check the credentials in [registry]" in cli("check", rig.config(registry={"url": stand_in.url}), status=1).out
    )


@pytest.mark.parametrize("kind", FORMATS)
def test_send_writes_the_topics_own_format_or_says_why_not(rig, registry_url, cli, kind):
    rig.configure(registry={"url": registry_url})
    events, topic = tickets(40), rig.topic("labels")
    header = text_serializer(registry_url, topic, kind)(events[0])[:5]
    key = serializer(registry_url, topic, record_of("Key", id="string"), part="key")({"id": events[0]["id"]})
    with (rig.folder / "labels.csv").open("w") as file:
        csv.writer(file).writerows([events[0], *map(dict.values, events)])
    cli("send", rig.config(), "labels", rig.folder / "labels.csv")
    assert {record["value"][:5] for record in rig.records("labels", 40)} == {header}
    assert key in {record["key"] for record in rig.read("labels")}
    cli("replay", rig.config(), "--out", "m.snb")
    assert cli("inspect", "m.snb", "--json").json["digest"] == rig.one_pass(events)
    refused = cli("send", rig.config(), "labels", write("undo.jsonl", [events[0] | {"weight": -1}]), status=1)
    assert "weight" in refused.err


@pytest.mark.parametrize("id_path", ["id", "$key", "$key.ticket"])
def test_feedback_finds_a_query_by_its_key_across_formats(rig, stand_in, id_path):
    with_feedback(rig)
    fields = {
        "text": {"kind": "multinomial", "path": ["text", "notes.*.body"]},
        "from": {"kind": "categorical", "path": "$headers.from"},
    }
    rig.configure(registry={"url": stand_in.url}, events={"id": id_path}, model={"fields": fields})
    rig.start("--create-topics")
    topic, notes = rig.topic("queries"), {"type": "array", "items": record_of("Note", body="string")}
    value = serializer(stand_in.url, topic, record_of("Query", text="string", notes=notes))
    key = serializer(stand_in.url, topic, record_of("Key", ticket="string"), part="key")({"ticket": "T-1"})
    query = {"text": "no sound", "notes": [{"body": "since monday"}, {"body": "still"}]}
    rig.send("queries", [value(query)], keys=[key], headers=[[("from", b"web")]])
    assert len(rig.answers(["T-1"])) == 1
    verdict = text_serializer(stand_in.url, rig.topic("feedback"), "protobuf", ["label"])
    for label in ("video", "audio"):
        rig.send("feedback", [verdict({"label": label})], keys=[b'{"ticket": "T-1"}'], partition=0)
        rig.wait_for_snapshot("digest", rig.one_pass([query | {"label": label, "$headers": {"from": "web"}}]))


def test_ids_come_from_keys_and_headers(rig):
    rig.start(output={"carry": ["$timestamp"]})
    keys = [b"T-1", b'"T-2"', b'{"schema": {}, "payload": {"id": 3}}', b'{"b": 1, "a": 2}', b"\xff", b"unused"]
    rig.send("queries", [{"text": "hello"}] * 5 + [{"id": 0, "text": "hello"}], keys=keys)
    assert rig.answers(["T-1", "T-2", 3, '{"a":2,"b":1}', "\\xff", 0])[0]["query"]["$timestamp"] > 1e12


def test_no_key_stops_a_worker_that_writes_messagepack(rig):
    rig.start(events={"format": "msgpack"})
    keys = [b'{"id": %d}' % 10**30, rb'"\ud83d"', rb'{"id": "\ud83d"}', b"{" * 5000, b'{"id": NaN}', b'{"a":' * 2000]
    rig.send("queries", [msgpack.packb({"text": "hello"})] * len(keys), keys=keys, partition=0)
    ids = [msgpack.unpackb(record["value"])["id"] for record in rig.records("predictions", len(keys))]
    assert set(ids) > {str(10**30), r'"\ud83d"', "\ufffd"}


def cloud_events(events, *, binary):
    about = {"specversion": "1.0", "type": "ticket.closed", "source": "/desk"}
    data = [{"text": event["text"], "label": event["label"]} for event in events]
    if not binary:
        return [about | {"id": event["id"], "data": inner} for event, inner in zip(events, data, strict=True)], None
    return data, [
        [(f"ce_{key}", text.encode()) for key, text in (about | {"id": event["id"]}).items()] for event in events
    ]


WRITTEN = {
    "msgpack": (lambda events, _: (list(map(msgpack.packb, events)), None), {"format": "msgpack", "id": "id"}),
    "avro": (lambda events, url: (list(map(text_serializer(url, "t", "avro"), events)), None), {"id": "id"}),
    "keyed": (lambda events, _: (cloud_events(events, binary=True)[0], None), {"id": "$key"}),
    "binary": (lambda events, _: cloud_events(events, binary=True), {"id": "$headers.ce_id"}),
    "structured": (lambda events, _: cloud_events(events, binary=False), {"id": "id", "label": "data.label"}),
    "connect": (
        lambda events, _: ([{"schema": {"type": "struct"}, "payload": e} for e in events], None),
        {"envelope": "connect", "id": "id"},
    ),
}


@pytest.mark.parametrize(("written", "expected"), WRITTEN.values(), ids=WRITTEN)
def test_init_needs_only_a_topic(rig, stand_in, cli, written, expected):
    events = tickets(90)
    values, headers = written(events, stand_in.url)
    rig.send("labels", values, keys=[event["id"].encode() for event in events], headers=headers)
    where = ["--topic", rig.topic("labels"), "--bootstrap-servers", rig.address]
    if stand_in.schemas:
        assert "pass --registry" in cli("init", *where, status=1).err
        where += ["--registry", stand_in.url]
    config = cli("init", *where).out
    assert tomllib.loads(config)["events"] == {"label": "label"} | expected
    cli("replay", write("c.toml", config), "--out", "m.snb")
    fields = tomllib.loads(cli("init", write("plain.jsonl", events)).out)["model"]["fields"]
    assert cli("inspect", "m.snb", "--json").json["digest"] == rig.one_pass(events, model={"fields": fields})


def test_init_keeps_a_connections_secrets_as_references(rig, cli, monkeypatch):
    rig.send("labels", tickets(60))
    monkeypatch.setenv("SERVERS", rig.address)
    connection = '[kafka]\nbootstrap_servers = "${SERVERS}"\ngroup = "mine"\n'
    assert cli("init", "--topic", rig.topic("labels"), "--connection", write("k.toml", connection)).out.startswith(
        connection
    )
