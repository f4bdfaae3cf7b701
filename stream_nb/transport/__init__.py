"""Kafka clients behind one small interface."""

import importlib.util
from collections.abc import Callable

from stream_nb.errors import InvalidSetting
from stream_nb.transport.base import Client
from stream_nb.transport.settings import KafkaSettings


def client_name(settings: KafkaSettings) -> str:
    return settings.client or ("confluent" if importlib.util.find_spec("confluent_kafka") else "kafka-python")


def client_for(settings: KafkaSettings, reread: Callable[[], KafkaSettings] | None = None) -> Client:
    """Import the chosen client and check its options. Opens no connection.

    `reread` is called for each new connection, so that rotated secrets are used.
    """
    name = client_name(settings)
    _require_spelling(settings, name)
    if name == "kafka-python":
        from stream_nb.transport.kafka_python import KafkaPythonClient  # noqa: PLC0415

        return KafkaPythonClient(settings, reread)
    try:
        from stream_nb.transport.confluent import ConfluentClient  # noqa: PLC0415
    except ImportError:
        raise InvalidSetting('kafka.client = "confluent" needs the fast extra of stream_nb') from None
    return ConfluentClient(settings, reread)


def _require_spelling(settings: KafkaSettings, name: str) -> None:
    """Options are not translated: some that are named alike mean different things to the two clients."""
    for option in settings.options:
        if name == "confluent" and "_" in option and "." not in option:
            chosen = "" if settings.client else ", which is used because it is installed"
            raise InvalidSetting(
                f"kafka.options.{option} is in kafka-python's spelling, and the client is confluent{chosen}: set "
                f'kafka.client = "kafka-python", or use librdkafka\'s name, usually "{option.replace("_", ".")}"'
            )
        if name == "kafka-python" and "." in option:
            chosen = "" if settings.client else ", since the fast extra of stream_nb is not installed"
            raise InvalidSetting(
                f"kafka.options.{option} is in confluent's spelling, and the client is kafka-python{chosen}: use "
                f"confluent, or kafka-python's name, usually {option.replace('.', '_')}"
            )
