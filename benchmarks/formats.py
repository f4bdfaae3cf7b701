"""Topic to topic, with queries under a registered schema, beside Confluent's deserializer and scikit-learn."""

from benchmarks.arena import broker_for
from benchmarks.reporting import header, rate, row
from benchmarks.streaming import BACKLOGS, PLAIN, drain
from tests.registry import Registry

PEER = "confluent's deserializer with scikit-learn"


def run(options):
    with broker_for(options) as broker, Registry() as registry:
        header("Queries in", "Data", "stream_nb", "Confluent's deserializer with scikit-learn", "Ratio")
        for name in BACKLOGS:
            for kind in ("avro", "protobuf"):
                tables = {"registry": {"url": registry.url}}
                ours = drain(broker, name, "confluent", kind=kind, **PLAIN, **tables)
                theirs = drain(broker, name, peer=PEER, kind=kind, **tables)
                row(
                    kind.title(),
                    name,
                    rate(ours.per_second),
                    rate(theirs.per_second),
                    f"{ours.per_second / theirs.per_second:.2f}x",
                )
