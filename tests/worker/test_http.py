"""POST /predict, and what the port does under callers that are slow, heavy or wrong."""

import contextlib
import http.client
import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from stream_nb.config import Config
from stream_nb.demo.processes import wait_for
from stream_nb.errors import InvalidSetting
from stream_nb.worker.http import limits
from tests.rig import tickets

pytestmark = pytest.mark.one_client
PREDICT = {"predict": True}


def settled(rig, count=200, **changes):
    rig.send("labels", tickets(count))
    return rig.start(**{"http": PREDICT} | changes)


def without_source(prediction):
    return {key: value for key, value in prediction.items() if key != "source"}


def connect(worker):
    host, port = worker.address.split(":")
    return socket.create_connection((host, int(port)), 30)


def test_http_and_kafka_give_the_same_predictions_however_they_are_batched(rig):
    hashed = {"kind": "hashed", "path": "text", "dimensions": 64}
    worker = settled(rig, model={"fields": {"hashed": hashed}}, output={"carry": ["text"]})
    queries = [{"id": f"q{n}", "text": t["text"], "explain": n % 3} for n, t in enumerate(tickets(300, seed=2))]
    rig.send("queries", queries)
    expected = list(map(without_source, rig.answers([query["id"] for query in queries])))
    status, together = worker.post(queries)
    with ThreadPoolExecutor(8) as callers:
        alone = [answer for _, answer in callers.map(worker.post, queries)]
    assert status == 200
    assert list(map(without_source, together)) == list(map(without_source, alone)) == expected
    assert (worker.post([]), len(worker.post(queries[:1])[1])) == ((200, []), 1)
    assert len({answer["source"]["offset"] for answer in together + alone}) == 600
    assert worker.metric("predictions_total") == 901

    document = json.loads(worker.get("/openapi.json")[1])
    described = document["paths"]["/predict"]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(together, described | {"components": document["components"]})
    assert document["components"]["schemas"]["Prediction"]["properties"].keys() == together[1].keys()


def test_a_bad_request_is_refused_with_its_cause_and_the_connection_lives_on(rig):
    worker = settled(rig)
    deep = b'{"text": ' + b"[" * 150 + b"]" * 150 + b"}"
    cases = [
        (b"", 400, "no body"),
        (b"{nope", 400, "not a JSON object"),
        (b'"text"', 400, "not a JSON object"),
        (b"\0\0\0\0\1abc", 400, "not JSON"),
        (b"[{}, ", 400, "not JSON"),
        (b'{"txet": "hi"}', 422, "none of the model's fields: text"),
        (b'[{"text": "hi"}, {"text": {"a": 1}}]', 422, "field text"),
        (b'[{"text": "hi"}, 7]', 400, "not a JSON object"),
        (deep, 413, "event_depth"),
        (b"[" * 100_000, 413, "event_depth"),
        (json.dumps([{"text": "a"}] * 1001).encode(), 413, "1,000 events"),
        (json.dumps({"text": "a" * 1_000_001}).encode(), 413, "event_bytes"),
        (b" " * (limits.MOST_BODY_BYTES + 1), 413, "4,194,304 bytes"),
        (b'\xef\xbb\xbf[{"text": "hi \\ud83d", "n": NaN}]', 200, ""),
    ]
    with contextlib.closing(http.client.HTTPConnection(worker.address, timeout=30)) as connection:
        connection.connect()
        kept = connection.sock
        for body, status, message in cases:
            connection.request("POST", "/predict", body)
            response = connection.getresponse()
            found = json.load(response)
            assert (response.status, connection.sock) == (status, kept), (body[:40], found)
            assert status == 200 or message in found["error"]
    assert worker.post([{"text": "hi"}, {}])[1]["index"] == 1
    assert (worker.get("/predict")[0], worker.get("/nothing")[0]) == (405, 404)
    assert worker.post({"text": "hi"}, Origin="https://example.com")[0] == 403
    assert worker.post(b"x", **{"Content-Encoding": "gzip"})[0] == 415
    assert (worker.metric("predictions_total"), rig.read("dead_letters")) == (1, [])
    assert "Traceback" not in worker.log


@pytest.mark.simulated
def test_it_needs_a_token_beyond_loopback(rig):
    for listen in ("0.0.0.0:1", "[::]:1", "worker.example.com:1"):
        with pytest.raises(InvalidSetting, match=r"http\.token is required"):
            Config(rig.config(http=PREDICT | {"listen": listen})).worker()
        assert "s3cret" not in repr(Config(rig.config(http=PREDICT | {"listen": listen, "token": "s3cret"})).worker())
    with pytest.raises(InvalidSetting, match=r"http\.token must be"):
        Config(rig.config(http=PREDICT | {"token": ""})).worker()
    for listen in ("9464", "localhost:1", "[::1]:1"):
        assert Config(rig.config(http=PREDICT | {"listen": listen})).worker().http.predict


def test_it_is_off_unless_asked_for(rig):
    status, refusal = rig.start().post({"text": "hi"})
    assert (status, refusal["error"]) == (404, "/predict is off: set http.predict = true")


def test_a_worker_with_no_queries_topic_answers_once_caught_up_and_takes_feedback(rig, cli):
    rig.create("feedback")
    topics = {"queries": None, "predictions": None, "feedback": rig.topic("feedback")}
    rig.configure(topics=topics, http=PREDICT | {"token": "s3cret"}, feedback={"query": "source", "partitions": 2})
    rig.send("labels", events := tickets(100))
    worker, token = rig.launch("--create-topics"), {"Authorization": "Bearer s3cret"}
    status, first = wait_for(lambda: worker.post({"text": "hi"}, **token), "a reply")
    assert (status, first.get("reason")) == (503, "not_ready") or first["labels_learned"] == 100
    worker.wait_until_ready()
    assert [worker.post({"text": "hi"}, **given)[0] for given in ({}, {"Authorization": "Bearer s3cre"})] == [401, 401]

    asked = worker.post(
        [{"id": "a", "text": "one"}, {"id": "b", "text": "two"}, {"id": "b", "text": "edited"}], **token
    )[1]
    rig.send(
        "feedback", [{"id": "a", "label": "x"}, {"id": "b", "label": "y", "source": asked[1]["source"]}], partition=0
    )
    worker.wait_for_labels(102)
    rig.send("feedback", [{"id": "a", "label": "z"}], partition=0)
    rig.wait_for_snapshot(
        "digest", rig.one_pass([*events, {"text": "one", "label": "z"}, {"text": "two", "label": "y"}])
    )
    assert "fail" not in cli("check", rig.config()).out
    assert worker.stop() == 0
    assert "s3cret" not in worker.log


def test_idle_and_slow_connections_keep_out_neither_probes_nor_queries(rig):
    worker = settled(rig)
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(connect(worker)) for _ in range(limits.MOST_CONNECTIONS + 50)]
        for connection in slow[100:300]:
            connection.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Le")
        for connection in slow[300:]:
            connection.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\n{")
        assert (worker.get("/readyz"), worker.post({"text": "hi"})[0]) == ((200, "ok\n"), 200)
        assert rig.ask()["labels_learned"] == 200
        with contextlib.suppress(ConnectionResetError):
            assert slow[0].recv(1) == b""
        assert slow[-1].recv(100).startswith(b"HTTP/1.1 408")
    assert "Traceback" not in worker.log


def test_a_body_may_follow_a_hundred_continue_or_come_in_chunks(rig):
    worker, body = settled(rig), b'{"text": "my invoice"}'
    with connect(worker) as connection:
        connection.sendall(
            b"POST /predict HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))
        assert connection.recv(100).startswith(b"HTTP/1.1 200")


def test_sighup_reloads_review_and_output_and_a_bad_file_changes_nothing(rig):
    worker, query = settled(rig), {"id": "k", "text": tickets(1)[0]["text"]}

    def reload(expected, **changes):
        before = worker.log.count(expected)
        rig.config(http=PREDICT, **changes)
        worker.process.send_signal(signal.SIGHUP)
        wait_for(lambda: worker.require_alive() or worker.log.count(expected) > before, expected)
        return worker.post(query)[1]

    first = worker.post(query)[1]
    strict = {"review": {"min_labels": 1000}, "output": {"top": 1, "carry": ["$key"]}}
    second = reload("[model] needs a restart", **strict, model={"priors": "uniform"})
    assert (first["decision"], second["reason"], len(second["probabilities"])) == ("accept", "too_few_labels", 1)
    assert (first["probability"], first["model"] != second["model"]) == (second["probability"], True)
    rig.send("queries", [query], keys=[b"its key"])
    assert without_source(rig.answers(["k"])[0]) == without_source(second) | {"query": {"$key": "its key"}}

    for bad in ({"review": {"threshold": 2}}, {"output": {"tpo": 1}}, {"output": {"format": "avro"}}):
        assert without_source(reload("nothing has changed", **bad)) == without_source(second)
    assert worker.metric("reload_failures_total") == 3
    assert without_source(reload("reloaded [review]")) == without_source(first)
