import json
import os
import random
import shutil
import signal
from pathlib import Path

import pytest

from scripts import chaos
from stream_nb.demo.processes import wait_for
from stream_nb.transport.base import Subscription
from tests import gate as requests
from tests.brokers import needs_apache_kafka
from tests.rig import tickets


def queries(prefix, count=50):
    return [{"id": f"{prefix}{n}", "text": "my parcel is late"} for n in range(count)]


def ids(events):
    return [event["id"] for event in events]


def test_kill_9_at_random_moments_loses_no_label_and_counts_none_twice(rig):
    generator, events = random.Random(3), tickets(12_000)
    rig.configure(snapshots={"every_seconds": 0.02})
    for start in range(0, len(events), 4000):
        worker = rig.launch()
        worker.wait_for_log("starting with")
        for at in range(start, start + 4000, 100):
            rig.send("labels", events[at : at + 100])
        moment = start + generator.randrange(1, 4000)
        wait_for(lambda: worker.metric("labels_learned") >= moment, "labels")  # noqa: B023
        worker.kill()
    assert rig.start().stop() == 0
    assert rig.snapshot()["classes"] == {c: sum(e["label"] == c for e in events) for c in {e["label"] for e in events}}
    assert rig.snapshot()["digest"] == rig.one_pass(events)
    assert len(list((rig.folder / "state").glob("*.snb"))) <= 4
    assert {file.stat().st_mode & 0o777 for file in (rig.folder / "state").rglob("*.*")} == {0o600}


def test_three_replicas_under_chaos(rig):
    arguments = ["--broker", rig.address, "--client", rig.client_name, "--rate", "500", "--kills", "3"]
    outcome = chaos.main(arguments)
    assert outcome.problems == []
    assert (outcome.answered, outcome.answered_twice, len(set(outcome.digests))) == (outcome.sent, 0, 1)


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_broker_that_goes_away_and_comes_back(rig, gate, delivery):
    events = tickets(200)
    worker = rig.start(kafka={"bootstrap_servers": gate.address, "timeout_seconds": 1, "delivery": delivery})
    rig.send("labels", events[:100])
    rig.ask()
    gate.cut()
    rig.send("labels", events[100:])
    rig.send("queries", waiting := queries("q"))
    wait_for(lambda: worker.metric("broker_errors_total") and not worker.metric("broker_up"), "the outage to show")
    assert worker.get("/healthz")[0] == 200
    gate.down = False
    rig.answers(ids(waiting))
    worker.wait_for_labels(200)
    assert worker.stop() == 0
    assert rig.snapshot()["digest"] == rig.one_pass(events)
    assert delivery == "at-least-once" or len(rig.read("predictions")) == 51


def test_sigterm_with_the_broker_down_still_snapshots_and_exits(rig, gate):
    worker = rig.start(kafka={"bootstrap_servers": gate.address}, snapshots={"every_seconds": 3600})
    rig.send("labels", tickets(70))
    worker.wait_for_labels(70)
    rig.ask()
    gate.cut()
    assert worker.stop() == 0
    assert rig.snapshot()["labels_learned"] == 70


def test_a_query_is_not_committed_until_its_prediction_is_acknowledged(rig, gate):
    worker = rig.start(kafka={"bootstrap_servers": gate.address, "timeout_seconds": 1})
    rig.ask()
    wait_for(lambda: rig.uncommitted() == 0, "a commit")
    gate.dropped = {requests.PRODUCE}
    rig.send("queries", lost := queries("p"))
    wait_for(lambda: worker.metric("broker_errors_total", stage="answering"), "the failed produce")
    assert rig.uncommitted() == 50
    gate.dropped = set()
    rig.answers(ids(lost))

    gate.dropped, gate.drops = {requests.OFFSET_COMMIT}, 0
    rig.send("queries", uncommitted := queries("c"))
    rig.answers(ids(uncommitted))
    wait_for(lambda: gate.drops, "the failed commit")
    assert rig.uncommitted() >= 50
    gate.dropped = set()
    wait_for(lambda: rig.uncommitted() == 0, "a later commit")


def test_a_slow_broker_stops_the_reading_of_queries(rig, gate):
    worker = rig.start(kafka={"bootstrap_servers": gate.address, "timeout_seconds": 60})
    rig.ask()
    gate.hold(requests.PRODUCE)
    rig.send("queries", queries("first"))
    wait_for(lambda: worker.metric("predictions_total") > 1, "answers that cannot be sent")
    sent = 50

    def held_back():
        nonlocal sent
        rig.send("queries", queries(f"{sent}-"))
        sent += 50
        return (
            worker.metric("lag_records", topic=rig.topic("queries")) > 500
            and worker.metric("predictions_total") < sent - 500
        )

    wait_for(held_back, "back-pressure")
    gate.hold()
    assert len(rig.records("predictions", sent + 1)) == sent + 1


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_replicas_join_and_leave_in_mid_flow(rig, delivery):
    rig.configure(kafka={"delivery": delivery, "instance_id": None})
    events, sent = tickets(300), []

    def flow_until(condition):
        def step():
            sent.extend(batch := queries(f"{len(sent)}-", 20))
            rig.send("queries", batch)
            return condition()

        wait_for(step, "the rebalance")

    rig.send("labels", events[:150])
    first = rig.start(replica="a", kafka={"instance_id": None})
    second = rig.launch(replica="b", kafka={"instance_id": None})
    flow_until(lambda: first.metric("predictions_total") and second.metric("predictions_total"))
    rig.send("labels", events[150:])
    first.process.terminate()
    flow_until(lambda: first.process.poll() is not None)
    rig.answers(ids(sent))
    second.wait_for_labels(300)
    assert (first.process.returncode, second.stop()) == (0, 0)
    assert rig.snapshot()["digest"] == rig.one_pass(events)
    assert delivery == "at-least-once" or len(rig.read("predictions")) == len(sent)


@needs_apache_kafka("does not evict a killed member")
def test_a_dead_replicas_queries_go_to_another(rig):
    timeout = "session_timeout_ms" if rig.client_name == "kafka-python" else "session.timeout.ms"
    first, second = (rig.start(replica=name, kafka={"options": {timeout: 6000}}) for name in "ab")
    wait_for(lambda: rig.ask() and first.metric("predictions_total") and second.metric("predictions_total"), "sharing")
    first.kill()
    rig.send("queries", orphaned := queries("q"))
    rig.answers(ids(orphaned))


def test_partitions_added_while_running_are_picked_up(rig):
    worker = rig.start()
    rig.ask()
    with rig.admin() as admin:
        admin.create_partitions({rig.topic(role): 5 for role in ("labels", "queries")})
    wait_for(lambda: len(rig.partitions("labels")) == len(rig.partitions("queries")) == 5, "partitions")
    with rig.client.producer() as producer:
        producer.send(rig.messages("labels", tickets(10), partition=4))
        producer.send(rig.messages("queries", [{"id": "new", "text": "a"}], partition=4))
        producer.flush()
    rig.answers(["new"])
    worker.wait_for_labels(10)
    assert (worker.stop(), rig.snapshot()["offsets"][4]) == (0, 10)


def test_a_disk_that_cannot_be_written_is_loud_and_loses_nothing(rig):
    worker, state = rig.start(), rig.folder / "state"
    shutil.move(state, rig.folder / "aside")
    state.write_text("a file where the folder was")
    rig.send("labels", tickets(40))
    wait_for(lambda: worker.metric("snapshot_failures_total"), "a failed snapshot")
    worker.wait_for_labels(40)
    assert rig.ask()["labels_learned"] == 40
    worker.process.terminate()
    assert "cannot write" in worker.refusal()

    state.unlink()
    shutil.move(rig.folder / "aside", state)
    assert rig.start().stop() == 0
    assert rig.snapshot()["digest"] == rig.one_pass(tickets(40))


@pytest.mark.in_memory
def test_a_corrupt_snapshot_falls_back_to_the_one_before(rig):
    events, worker = tickets(90), rig.start()
    for count in (30, 60, 90):
        rig.send("labels", events[count - 30 : count])
        rig.wait_for_snapshot("labels_learned", count)
    assert worker.stop() == 0
    newest = max((rig.folder / "state").glob("0*.snb"))
    newest.write_bytes(newest.read_bytes()[:-10])
    worker = rig.start()
    assert f"{newest.name} is truncated or corrupt" in worker.log
    assert rig.ask()["labels_learned"] == 90
    assert (worker.stop(), rig.snapshot()["digest"]) == (0, rig.one_pass(events))


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads /proc")
def test_sigterm_is_heard_whichever_thread_it_lands_on(rig):
    worker = rig.start()
    rig.ask()
    threads = sorted(int(task.name) for task in Path(f"/proc/{worker.process.pid}/task").iterdir())
    # Linux gives a signal that is sent to a thread's id to that thread first.
    os.kill(next(thread for thread in threads if thread != worker.process.pid), signal.SIGTERM)
    assert worker.process.wait(30) == 0


def test_a_queries_topic_that_is_recreated_smaller_is_answered_from_its_start(rig):
    worker = rig.start()
    rig.send("queries", old := queries("old", 90))
    rig.answers(ids(old))
    rig.delete("queries")
    # A broker that creates topics on request may be quicker to make it again, with one partition.
    wait_for(lambda: "no longer has the topic" in worker.log or "was recreated" in worker.log, "the worker to notice")
    rig.create("queries", 1)
    with rig.admin() as admin:
        admin.create_partitions({rig.topic("labels"): 4})
    wait_for(lambda: len(rig.partitions("labels")) == 4, "the partition")
    with rig.client.producer() as producer:
        producer.send(rig.messages("queries", new := queries("new", 200), partition=0))
        producer.send(rig.messages("labels", tickets(10), partition=3))
        producer.flush()
    rig.answers(ids(new))
    worker.wait_for_labels(10)


@needs_apache_kafka("gives topics no id")
def test_an_offset_that_was_committed_for_an_earlier_topic_is_not_followed(rig):
    earlier = rig.cluster.describe([rig.topic("queries")])
    rig.recreate("queries")
    rig.send("queries", new := queries("q"), partition=0)
    with rig.client.consumer(rig.name, member=True) as late:
        late.subscribe(Subscription(earlier))
        wait_for(lambda: late.poll(0.1), "the group")
        late.commit({(rig.topic("queries"), 0): 30})
    rig.start()
    rig.answers(ids(new))


def test_a_group_that_starts_at_the_end_does_so_once(rig, monkeypatch):
    monkeypatch.setenv("RESET", "latest")
    spelled = {"auto_offset_reset": "${RESET}", "session_timeout_ms": "${UNSET:-30000}", "check_crcs": "${UNSET:-true}"}
    options = {key.replace("_", "." if rig.client_name == "confluent" else "_"): v for key, v in spelled.items()}
    rig.send("queries", queries("before"))
    assert rig.start(kafka={"options": options}).stop() == 0
    rig.send("queries", meanwhile := queries("meanwhile"))
    rig.start(kafka={"options": options})
    rig.answers(ids(meanwhile))
    wait_for(lambda: rig.uncommitted() == 0, "a commit")
    assert len(rig.read("predictions")) == len(meanwhile)


@needs_apache_kafka("takes records with no key in a compacted topic")
@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_a_query_with_no_key_for_a_compacted_topic_is_a_dead_letter(rig, delivery):
    for role in ("latest-answers", "latest-letters"):
        rig.create(role, cleanup_policy="compact")
    rig.send("queries", queries("q", 3), keys=[b"a", None, b"c"], partition=0)
    topics = {"predictions": rig.topic("latest-answers"), "dead_letters": rig.topic("latest-letters")}
    rig.start(topics=topics, kafka={"delivery": delivery})
    rig.answers(["q0", "q2"], "latest-answers")
    (letter,) = rig.records("latest-letters", 1)
    assert (letter["key"], letter["headers"]["stream_nb.reason"]) == (f"{rig.topic('queries')}/0/1".encode(), b"no_key")
    wait_for(lambda: rig.uncommitted() == 0, "a commit")


@needs_apache_kafka("rewrites header names")
def test_a_header_name_that_is_not_utf8_stops_neither_labels_nor_answers(rig):
    events = tickets(3)
    for role in ("labels", "queries"):
        rig.send_with_a_garbled_header(role, [json.dumps(event).encode() for event in events])
    rig.start()
    assert [answer["labels_learned"] for answer in rig.answers(ids(events))] == [3, 3, 3]


@needs_apache_kafka("does not fence a member")
@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
@pytest.mark.parametrize("busy", [False, True])
def test_of_two_replicas_with_one_instance_id_one_gives_up(rig, delivery, busy):
    rig.configure(kafka={"delivery": delivery})
    workers = [rig.start(replica="a")]
    rig.ask()
    workers.append(rig.start(replica="b", kafka={"instance_id": "a"}))

    def one_has_gone():
        rig.send("queries", queries("q", 5 * busy))
        return [worker for worker in workers if worker.process.poll() is not None]

    (gone,) = wait_for(one_has_gone, "a replica to give up")
    assert "another replica has taken this one's kafka.instance_id" in gone.refusal()
    rig.ask()


@needs_apache_kafka("does not know static members from others")
def test_a_replica_with_an_instance_id_hands_its_queries_over_when_it_stops(rig):
    timeout = "session_timeout_ms" if rig.client_name == "kafka-python" else "session.timeout.ms"
    first, second = (rig.start(replica=name, kafka={"options": {timeout: 280_000}}) for name in "ab")
    wait_for(lambda: rig.ask() and first.metric("predictions_total") and second.metric("predictions_total"), "sharing")
    assert first.stop() == 0
    rig.send("queries", orphaned := queries("q"))
    rig.answers(ids(orphaned))


def test_a_broker_that_cannot_describe_configs_will_do(rig, gate, cli):
    gate.hidden = requests.DESCRIBE_CONFIGS
    assert "Its settings cannot be read" in cli("check", rig.config(kafka={"bootstrap_servers": gate.address})).out


def test_lag_counts_what_is_not_committed_and_a_stall_names_its_cause(rig, gate):
    worker = rig.start(kafka={"bootstrap_servers": gate.address, "timeout_seconds": 1})
    rig.ask()
    wait_for(lambda: rig.uncommitted() == 0, "a commit")
    gate.dropped = {requests.PRODUCE}
    rig.send("queries", queries("q"))
    with rig.client.producer(rig.name) as producer:
        producer.begin()
        producer.send(rig.messages("labels", tickets(1), partition=0))
        producer.flush()
        rig.send("labels", tickets(40), partition=0)
        for role, lag in (("queries", 50), ("labels", 41)):
            wait_for(lambda role=role, lag=lag: worker.metric("lag_records", topic=rig.topic(role)) == lag, "lag")
            wait_for(lambda role=role: worker.metric("stalled_seconds", topic=rig.topic(role)), "a stall")
        worker.wait_for_log("41 records wait in all: a producer's transaction is still open at offset 0")
        worker.wait_for_log(f"cannot write to the topic {rig.topic('predictions')}")
    gate.dropped = set()
    wait_for(lambda: worker.metric("lag_records") == worker.metric("stalled_seconds") == 0, "no lag")
