"""Take events out of Kafka Connect's and Debezium's envelopes. A record that is in neither is an event as it is."""

import base64
from collections import Counter
from collections.abc import Sequence
from typing import Any

from stream_nb.errors import InvalidEvent
from stream_nb.events.paths import Event
from stream_nb.events.values import from_unscaled

_DECIMAL = "org.apache.kafka.connect.data.Decimal"


def is_connect_envelope(value: Any) -> bool:
    return type(value) is dict and len(value) == 2 and "payload" in value and "schema" in value


def is_change(value: Any) -> bool:
    return type(value) is dict and type(value.get("op")) is str and ("after" in value or "before" in value)


def payload_of(value: Any) -> Any:
    """Or an `InvalidEvent`."""
    if not is_connect_envelope(value):
        return value
    try:
        return _with_decimals(value["payload"], value["schema"])
    except ValueError, TypeError, KeyError, AttributeError:
        return InvalidEvent("its payload does not fit the schema in its envelope", "undecodable")


def _with_decimals(value: Any, schema: Any) -> Any:
    """Connect's JSON has them in base64, which could pass for a text or for other digits."""
    if type(schema) is not dict:
        return value
    if type(value) is str and schema.get("name") == _DECIMAL:
        return from_unscaled(base64.b64decode(value), int(schema["parameters"]["scale"]))
    if type(value) is list:
        return [_with_decimals(item, schema.get("items")) for item in value]
    if type(value) is dict:
        if schema.get("name") == "io.debezium.data.VariableScaleDecimal":
            return from_unscaled(base64.b64decode(value["value"]), int(value["scale"]))
        for field in schema.get("fields", ()):
            if field.get("type") in ("bytes", "struct", "array") and field["field"] in value:
                value[field["field"]] = _with_decimals(value[field["field"]], field)
    return value


def usual_envelope(events: Sequence[Event | InvalidEvent]) -> str | None:
    """The value of `events.envelope` that most of these need."""
    kinds = Counter(
        "debezium" if is_change(payload_of(event)) else "connect" if is_connect_envelope(event) else None
        for event in events
        if isinstance(event, dict)
    )
    return kinds.most_common(1)[0][0] if kinds else None
