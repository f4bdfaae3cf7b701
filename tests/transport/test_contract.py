"""What the worker relies on, from both clients and from the transport in memory."""

import contextlib
import gc
import socket
import socketserver
import ssl
import threading
from pathlib import Path

import kafka
import pytest
import trustme
from confluent_kafka import KafkaError

from stream_nb.demo.processes import free_port, wait_for
from stream_nb.errors import (
    BrokerError,
    BrokerRefusal,
    InvalidSetting,
    OffsetOutOfRange,
    ProducerFenced,
    RecordRejected,
    RecordTooLarge,
)
from stream_nb.transport import client_for, failures
from stream_nb.transport.base import Commit, Messages, Subscription, Topic
from stream_nb.transport.failures import broker_failure
from stream_nb.transport.settings import KafkaSettings, Tls
from tests.brokers import needs_apache_kafka, skip_on_noida
from tests.gate import TXN_OFFSET_COMMIT


def drain(consumer, count):
    values = []
    wait_for(lambda: values.extend(consumer.poll(0.1)["value"]) or len(values) >= count, "records")
    return values


@pytest.mark.any_transport
def test_records_keep_their_key_value_and_headers(rig):
    headers = [[("trace", b"1"), ("empty", None)], None]
    rig.send("labels", [b"one", None], keys=[b"k", b"gone"], headers=headers, partition=1)
    first, second = rig.records("labels", 2)
    assert (first["key"], first["value"], first["headers"]["trace"]) == (b"k", b"one", b"1")
    assert not first["headers"]["empty"]
    assert second == {"key": b"gone", "value": None, "headers": {}}


@pytest.mark.any_transport
def test_keys_choose_partitions_as_in_java(rig):
    from kafka.partitioner.default import murmur2  # noqa: PLC0415

    keys = [bytes(range(200, 200 + size)) for size in range(1, 40)]
    with rig.client.producer() as producer, rig.client.consumer() as consumer:
        producer.send(Messages(rig.topic("labels"), keys, keys))
        producer.flush()
        expected = [key for key in keys if (murmur2(key) & 0x7FFFFFFF) % 3 == 2]
        consumer.assign({(rig.topic("labels"), 2): 0})
        assert drain(consumer, len(expected)) == expected


@pytest.mark.any_transport
def test_only_committed_records_are_read_and_positions_pass_the_markers(rig):
    partition = (rig.topic("labels"), 0)
    with rig.client.producer(rig.name) as producer:
        producer.begin()
        producer.send(rig.messages("labels", [b"kept"], partition=0))
        producer.commit({}, None)
        producer.begin()
        producer.send(rig.messages("labels", [b"aborted"], partition=0))
        producer.flush()
        with rig.client.consumer() as stable, rig.client.consumer(uncommitted=True) as whole:
            assert (stable.latest([partition]), whole.latest([partition])) == ({partition: 2}, {partition: 3})
    with rig.client.consumer() as consumer:
        consumer.assign({partition: 0})
        assert drain(consumer, 1) == [b"kept"]
        wait_for(lambda: not consumer.poll(0.1) and consumer.positions() == {partition: 4}, "the last marker")


@pytest.mark.any_transport
def test_a_transaction_commits_the_groups_offsets(rig):
    rig.send("queries", [b"1", b"2"], partition=1)
    offsets = {(rig.topic("queries"), 1): 2}
    with rig.client.producer(rig.name) as producer, rig.client.consumer(rig.name, member=True) as consumer:
        consumer.subscribe(Subscription(rig.cluster.describe([rig.topic("queries")])))
        drain(consumer, 2)
        assert consumer.assignment() == rig.partitions("queries")
        producer.begin()
        producer.commit(offsets, consumer.membership())
        assert consumer.committed(rig.partitions("queries")) == offsets
        (commit,) = consumer.commits(rig.partitions("queries")).values()
    queries, labels = (rig.cluster.describe([rig.topic(role)])[rig.topic(role)] for role in ("queries", "labels"))
    assert (commit.offset, commit.is_of(queries), commit.is_of(labels)) == (2, True, labels.id is None)


@pytest.mark.any_transport
def test_a_new_producer_with_the_same_id_aborts_and_fences_the_old_one(rig, transport):
    skip_on_noida(transport, "does not fence a producer")
    with rig.client.producer(rig.name) as old:
        old.begin()
        old.send(rig.messages("labels", [b"old"], partition=0))
        old.flush()
        with rig.client.producer(rig.name) as new:
            new.begin()
            new.send(rig.messages("labels", [b"new"], partition=0))
            new.commit({}, None)
        with pytest.raises(ProducerFenced):
            old.commit({}, None)
    assert [record["value"] for record in rig.records("labels", 1)] == [b"new"]


@pytest.mark.any_transport
def test_a_member_whose_share_has_moved_cannot_commit_a_transaction(rig, transport):
    skip_on_noida(transport, "does not fence a stale member's offsets")
    rig.send("queries", [b"1"], partition=1)
    subscription = Subscription(rig.cluster.describe([rig.topic("queries")]))
    with rig.client.consumer(rig.name, member=True) as first:
        first.subscribe(subscription)
        drain(first, 1)
        stale = first.membership()
    with rig.client.producer(rig.name) as producer, rig.client.consumer(rig.name, member=True) as second:
        second.subscribe(subscription)
        assert drain(second, 1) == [b"1"]
        producer.begin()
        with pytest.raises(BrokerError):
            producer.commit({(rig.topic("queries"), 1): 1}, stale)
        assert second.committed(rig.partitions("queries")) == {}


@pytest.mark.any_transport
def test_a_refused_record_fails_every_later_flush(rig, transport):
    skip_on_noida(transport, "does not enforce max.message.bytes")
    rig.create("small", max_message_bytes="2000")
    with rig.client.producer() as producer:
        producer.send(rig.messages("small", [b"x" * 5000]))
        for _ in range(2):
            with pytest.raises(RecordTooLarge):
                producer.flush()


@pytest.mark.any_transport
def test_an_offset_that_is_gone_is_never_skipped(rig):
    rig.send("labels", [b"1", b"2", b"3"], partition=0)
    rig.delete_before("labels", 0, 2)
    partition = (rig.topic("labels"), 0)
    with rig.client.consumer() as consumer:
        assert consumer.earliest([partition]) == {partition: 2}
        consumer.assign({partition: 1})
        with pytest.raises(OffsetOutOfRange):
            drain(consumer, 1)


@pytest.mark.any_transport
def test_asking_about_a_topic_does_not_create_it(rig):
    for _ in range(2):
        assert list(rig.cluster.describe([rig.topic("absent"), rig.topic("labels")])) == [rig.topic("labels")]


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_no_broker_is_one_line_with_the_cause(client):
    settings = KafkaSettings(bootstrap_servers=f"127.0.0.1:{free_port()}", group="g", client=client, timeout_seconds=1)
    with pytest.raises(BrokerError, match=r"(?i)cannot connect to Kafka at .*refused.*check kafka.bootstrap_servers"):
        client_for(settings).cluster()


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
@pytest.mark.parametrize("option", ["enable_auto_commit", "isolation.level", "acks", "no_such_option"])
def test_options_cannot_undo_the_guarantees(client, option):
    settings = KafkaSettings(bootstrap_servers="127.0.0.1:1", group="g", client=client, options={option: "hunter2"})
    with pytest.raises(InvalidSetting, match=option) as refused:
        client_for(settings).cluster()
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
@pytest.mark.parametrize("fault", ["another authority", "another host"])
def test_a_certificate_that_does_not_fit_is_refused(client, fault, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("kafka.example.com" if fault == "another host" else "127.0.0.1").configure_cert(context)
    (authority if fault == "another host" else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    requests = []

    def shake_hands(connection, *_):
        with contextlib.suppress(OSError), context.wrap_socket(connection, server_side=True) as secured:
            requests.append(secured.recv(1))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), shake_hands) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        address, tls = (f"127.0.0.1:{server.server_address[1]}", Tls(ca_file=str(tmp_path / "ca.pem")))
        settings = KafkaSettings(bootstrap_servers=address, group="g", client=client, tls=tls, timeout_seconds=2)
        with pytest.raises(BrokerError, match=r"certificate verify failed.*check the files in \[kafka.tls\]"):
            client_for(settings).cluster()
        server.shutdown()
    assert not any(requests)


@needs_apache_kafka("rewrites header names")
def test_a_header_name_that_is_not_utf8_costs_that_record_its_headers_and_nothing_else(rig):
    rig.send_with_a_garbled_header("queries", [b"before", b"garbled", b"after"])
    assert [(record["value"], record["headers"]) for record in rig.records("queries", 3)] == [
        (b"before", {"ab": b"x"}),
        (b"garbled", {}),
        (b"after", {"ab": b"x"}),
    ]


@pytest.mark.any_transport
def test_large_records_come_a_bounded_number_of_bytes_at_a_time(rig, transport):
    values = [b"%03d" % n + b"x" * 950_000 for n in range(100)]
    if transport == "memory":
        rig.send("queries", values, partition=0)
    else:
        with kafka.KafkaProducer(bootstrap_servers=rig.address.split(","), compression_type="zstd") as producer:
            for value in values:
                producer.send(rig.topic("queries"), value, partition=0)
    polls = []
    with rig.client.consumer() as consumer:
        consumer.assign({(rig.topic("queries"), 0): 0})
        wait_for(lambda: polls.append(consumer.poll(0.1)) or sum(map(len, polls)) == len(values), "records")
    slices = [part["value"] for records in polls for part in records.slices(1000)]
    assert [value for part in slices for value in part] == values
    assert (max(map(len, polls)) <= 36, max(map(len, slices))) == (True, 4)


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="reads /proc")
def test_clients_that_fail_leave_no_thread_and_no_descriptor(rig, gate):
    settings = KafkaSettings(bootstrap_servers=gate.address, group=rig.name, client=rig.client_name, timeout_seconds=1)
    client, messages = client_for(settings), rig.messages("labels", [b"x"])

    def held():
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("task", "fd")]

    rig.send("labels", [b"x"])
    member = rig.client.consumer(rig.name, member=True)
    member.subscribe(Subscription(rig.cluster.describe([rig.topic("labels")])))
    offsets = wait_for(lambda: member.poll(0.1), "the group").next_offsets()
    gc.collect()
    before = held()
    with pytest.raises(BrokerError), client.producer(rig.name) as abandoned:
        abandoned.begin()
        gate.hold(TXN_OFFSET_COMMIT)
        abandoned.commit(offsets, member.membership())
    gate.hold()
    with client.producer() as plain, client.producer(rig.name) as transactional, client.consumer() as consumer:
        consumer.assign(dict.fromkeys(rig.partitions("labels"), 0))
        transactional.begin()
        transactional.send(messages)
        transactional.flush()
        plain.send(messages)
        gate.cut()
        plain.send(messages)
        with pytest.raises(BrokerError):
            transactional.commit({}, None)
    for connect in (client.cluster, lambda: client.producer(rig.name)):
        with pytest.raises(BrokerError):
            connect()
    with contextlib.suppress(BrokerError):
        client.consumer().close()

    def back_to_before():
        gc.collect()  # As a stage does when it reconnects.
        return all(map(int.__le__, held(), before))

    wait_for(back_to_before, f"{before} threads and descriptors", 60)
    member.close()


def test_every_error_of_the_protocol_is_retried_or_refused_as_its_cause_deserves():
    def kind(name):
        return type(broker_failure(getattr(KafkaError, name), "detail", "write to the topic t"))

    retried = ["NOT_ENOUGH_REPLICAS", "NOT_COORDINATOR", "ILLEGAL_GENERATION", "SASL_AUTHENTICATION_FAILED", "UNKNOWN"]
    refused = ["TOPIC_AUTHORIZATION_FAILED", "INVALID_TIMESTAMP", "POLICY_VIOLATION", "INVALID_TRANSACTION_TIMEOUT"]
    assert (set(map(kind, retried)), set(map(kind, refused))) == ({BrokerError}, {BrokerRefusal})
    assert (kind("INVALID_RECORD"), kind("RECORD_LIST_TOO_LARGE")) == (RecordRejected, RecordTooLarge)
    assert type(broker_failure(30_000, "from a later Kafka", "read")) is BrokerError
    named = failures._SPECIAL.keys() | failures._MENDED_BY_RECONNECTING
    assert named <= {error.__name__ for error in kafka.errors.kafka_errors.values()}


def test_text_that_is_no_number_is_refused_by_its_options_name():
    settings = KafkaSettings(
        bootstrap_servers="127.0.0.1:1", group="g", client="kafka-python", options={"session_timeout_ms": "soon"}
    )
    with pytest.raises(InvalidSetting, match=r"kafka\.options\.session_timeout_ms must be a number"):
        client_for(settings)


def test_a_server_that_is_frozen_does_not_keep_a_client_from_the_others(rig):
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        servers = f"127.0.0.1:{frozen.getsockname()[1]},127.0.0.1:{free_port()},{rig.address}"
        with client_for(
            KafkaSettings(bootstrap_servers=servers, group="g", client=rig.client_name)
        ).cluster() as cluster:
            assert cluster.describe([rig.topic("labels")])


def test_each_client_reads_the_commits_of_the_other(rig):
    name, topic = rig.topic("queries"), Topic(3, "0123456789abcdef" * 2)
    rig.send("queries", [b"x"], partition=0)
    with rig.client.consumer(rig.name, member=True) as consumer:
        consumer.subscribe(Subscription({name: topic}))
        wait_for(lambda: consumer.poll(0.1), "a record")
        consumer.commit({(name, 0): 1})
    for client in ("kafka-python", "confluent"):
        settings = KafkaSettings(bootstrap_servers=rig.address, group=rig.name, client=client)
        with client_for(settings).consumer(rig.name) as reader:
            assert list(reader.commits([(name, 0)]).values()) == [Commit(1, Commit.metadata_for(topic))]
