"""One broker fixture with three sources, chosen by STREAM_NB_TEST_BROKER.

Unset: noida-db. "testcontainers": Apache Kafka in Docker. Anything else: a broker's address.
A test marked `in_memory` needs no real client or process, so it uses a real broker only if that is set.
One marked `any_transport` runs on both clients and in memory.
One marked `one_client` needs a real process, and any client will do.
"""

import contextlib
import os

import pytest

from stream_nb.demo.processes import LocalBroker
from tests.gate import Gate
from tests.memory.rig import MemoryRig
from tests.rig import Rig

SOURCE = os.environ.get("STREAM_NB_TEST_BROKER")


def needs_apache_kafka(reason):
    return pytest.mark.skipif(not SOURCE, reason=f"noida-db {reason}")


def skip_on_noida(transport, reason):
    if transport != "memory" and not SOURCE:
        pytest.skip(f"noida-db {reason}")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if SOURCE == "testcontainers":
        from testcontainers.kafka import KafkaContainer  # noqa: PLC0415

        container = KafkaContainer().with_kraft().with_env("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false")
        for setting in ("REPLICATION_FACTOR", "MIN_ISR"):
            container = container.with_env(f"KAFKA_TRANSACTION_STATE_LOG_{setting}", "1")
        with container:
            yield container.get_bootstrap_server()
    elif SOURCE:
        yield SOURCE
    else:
        with (
            LocalBroker(tmp_path_factory.mktemp("broker")) as local,
            contextlib.closing(Gate(local.address, for_noida=True)) as gate,
        ):
            yield gate.address


def pytest_generate_tests(metafunc):
    if "transport" not in metafunc.fixturenames:
        return
    clients = ["kafka-python", "confluent"]
    if metafunc.definition.get_closest_marker("simulated"):
        clients = ["memory"]
    elif metafunc.definition.get_closest_marker("one_client") and not SOURCE:
        clients = ["confluent"]
    elif metafunc.definition.get_closest_marker("any_transport"):
        clients.append("memory")
    elif metafunc.definition.get_closest_marker("in_memory") and not SOURCE:
        clients = ["memory"]
    metafunc.parametrize("transport", clients)


@pytest.fixture
def rig(request, transport, tmp_path, monkeypatch):
    if transport == "memory":
        made = MemoryRig(tmp_path, monkeypatch)
    else:
        made = Rig(request.getfixturevalue("broker"), transport, tmp_path)
    with contextlib.closing(made):
        yield made


@pytest.fixture
def gate(broker):
    if not broker.startswith(("127.0.0.1:", "localhost:")) or "," in broker:
        pytest.skip("faults are injected only in front of one broker on this machine")
    with contextlib.closing(Gate(broker)) as made:
        yield made
