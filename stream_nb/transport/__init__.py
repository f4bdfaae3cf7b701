"""Kafka clients behind one small interface."""

from stream_nb.errors import InvalidSetting
from stream_nb.transport.base import Client
from stream_nb.transport.settings import KafkaSettings


def client_for(settings: KafkaSettings) -> Client:
    """Import the chosen client and check its options. Opens no connection."""
    if settings.client == "kafka-python":
        from stream_nb.transport.kafka_python import KafkaPythonClient  # noqa: PLC0415

        return KafkaPythonClient(settings)
    try:
        from stream_nb.transport.confluent import ConfluentClient  # noqa: PLC0415
    except ImportError:
        raise InvalidSetting('kafka.client = "confluent" needs the fast extra of stream_nb') from None
    return ConfluentClient(settings)
