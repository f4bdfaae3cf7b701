"""Predictions in Avro, under a schema that is registered for each topic that they go to."""

import io
import json
from collections.abc import Sequence
from typing import Any

import fastavro
import msgspec

from stream_nb.events.registry.client import RegistryClient, RegistrySettings
from stream_nb.events.registry.schemas import header_for
from stream_nb.model.labels import scalar_text
from stream_nb.serving.predictor import Prediction


def _record(name: str, **fields: Any) -> dict[str, Any]:
    """A union is optional, so that a field can be added as one."""
    return {
        "type": "record",
        "name": f"stream_nb.{name}",
        "fields": [
            {"name": field, "type": kind} | ({"default": None} if isinstance(kind, list) else {})
            for field, kind in fields.items()
        ],
    }


_TEXT, _FLAG = ["null", "string"], ["null", "boolean"]
_TERM = _record(
    "Term",
    field="string",
    ngram=_TEXT,
    feature=_TEXT,
    value=[*_TEXT, "double"],
    log_odds="double",
    recent=_FLAG,
    tenant=_FLAG,
)
_EXPLANATION = _record(
    "Explanation",
    versus="string",
    log_odds="double",
    prior="double",
    remainder="double",
    terms={"type": "array", "items": _TERM},
)
SCHEMA = _record(
    "Prediction",
    id=_TEXT,
    label=_TEXT,
    probability=["null", "double"],
    probabilities={"type": "map", "values": "double"},
    calibrated="boolean",
    decision="string",
    reason=_TEXT,
    labels_learned="long",
    source=_record("Source", topic="string", partition="int", offset="long"),
    explanation=["null", _EXPLANATION],
    query=_TEXT,
    model=_TEXT,
)


class AvroPredictions:
    def __init__(self, registry: RegistrySettings) -> None:
        self._client, self._schema = RegistryClient(registry), fastavro.parse_schema(SCHEMA)
        self._headers: dict[str, bytes] = {}

    def encode_all(self, predictions: Sequence[Prediction], topics: Sequence[str]) -> list[bytes]:
        """Each is for the topic at its position. Raises `Unavailable` until the schema is registered."""
        for topic in set(topics) - self._headers.keys():
            self._headers[topic] = header_for(self._client.register(f"{topic}-value", json.dumps(SCHEMA)))
        return [self._headers[topic] + self._encode(made) for made, topic in zip(predictions, topics, strict=True)]

    def _encode(self, prediction: Prediction) -> bytes:
        """An id or a query may be of any shape, so they go as text: the query, and an id that is an object, as JSON."""
        record, stream = msgspec.structs.asdict(prediction), io.BytesIO()
        record["source"] = msgspec.structs.asdict(prediction.source)
        record["id"] = None if prediction.id is None else scalar_text(prediction.id) or _json(prediction.id)
        record["query"] = None if prediction.query is msgspec.UNSET else _json(prediction.query)
        record["explanation"] = prediction.explanation or None
        fastavro.schemaless_writer(stream, self._schema, record)
        return stream.getvalue()


def _json(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(msgspec.to_builtins(value, str_keys=True)).decode()
