"""One broker fixture with three sources, chosen by STREAM_NB_TEST_BROKER.

Unset: noida-db. "testcontainers": Apache Kafka in Docker. Anything else: a broker's address.
"""

import contextlib
import os

import pytest

from stream_nb.demo.processes import LocalBroker
from tests.gate import Gate
from tests.rig import Rig

SOURCE = os.environ.get("STREAM_NB_TEST_BROKER")


def needs_apache_kafka(reason):
    return pytest.mark.skipif(not SOURCE, reason=f"noida-db {reason}")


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


@pytest.fixture(params=["kafka-python", "confluent"])
def rig(request, broker, tmp_path):
    with contextlib.closing(Rig(broker, request.param, tmp_path)) as made:
        yield made


@pytest.fixture
def gate(broker):
    if not broker.startswith(("127.0.0.1:", "localhost:")) or "," in broker:
        pytest.skip("faults are injected only in front of one broker on this machine")
    with contextlib.closing(Gate(broker)) as made:
        yield made
