"""The OpenAPI document of a worker's port. It needs no token, so it says nothing of the model."""

from importlib import metadata
from typing import Any

from stream_nb.serving.decisions import REASONS
from stream_nb.worker.http import limits
from stream_nb.worker.settings import Http

_REFUSALS = {
    400: "The body is not a JSON object, or an array of them",
    401: "The token is missing or wrong",
    403: "The request is from a web page, and the worker has no token",
    408: "The body came too slowly",
    413: "The request is past a limit on its bytes, its events or their nesting",
    415: "The body is compressed",
    422: "An event does not fit the model. Nothing was answered",
    503: "The worker is catching up, stopping or busy, or Kafka cannot take a query that feedback may follow",
}


def _of(kind: str | list[str], description: str, **more: Any) -> dict[str, Any]:
    return {"type": kind, "description": description, **more}


def _object(optional: tuple[str, ...] = (), **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": [key for key in properties if key not in optional]}


def _ref(name: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{name}"}


def _one_or_many(name: str) -> dict[str, Any]:
    array = {"type": "array", "items": _ref(name), "maxItems": limits.MOST_EVENTS}
    return {"application/json": {"schema": {"oneOf": [_ref(name), array]}}}


_TERM = _object(
    ("ngram", "feature", "value", "recent", "tenant"),
    field={"type": "string"},
    ngram={"type": "string"},
    feature={"type": "string"},
    value={"type": ["string", "number"]},
    recent=_of("boolean", "Whether it is from the recent memory"),
    tenant=_of("boolean", "Whether it is from the tenant's own labels"),
    log_odds={"type": "number"},
)
_EXPLANATION = _object(
    versus=_of("string", "The runner-up"),
    log_odds=_of("number", "The sum of the prior, the terms and the remainder"),
    prior={"type": "number"},
    terms={"type": "array", "items": _TERM},
    remainder={"type": "number"},
)
_SCHEMAS = {
    "Event": _of("object", "A query as on the queries topic, with values at the paths that the config names"),
    "Prediction": _object(
        ("explanation", "query"),
        id={"description": "The query's id, or null"},
        label=_of(["string", "null"], "The likeliest class. Null from an empty model"),
        probability=_of(["number", "null"], "That class's probability"),
        probabilities=_of("object", "The `output.top` likeliest classes", additionalProperties={"type": "number"}),
        calibrated={"type": "boolean"},
        decision={"enum": ["accept", "review"]},
        reason={"enum": list(REASONS), "description": "Why it needs review"},
        labels_learned={"type": "integer"},
        model=_of("string", "Names the settings, and how far the labels had been read"),
        source=_object(
            topic={"type": "null"}, partition={"const": -1}, offset=_of("integer", "Microseconds since 1970")
        ),
        explanation={"oneOf": [_EXPLANATION, {"type": "null"}]},
        query=_of("object", "The paths in `output.carry`"),
    ),
    "Error": _object(
        ("index",),
        error=_of("string", "A sentence, which may quote the event"),
        reason=_of("string", "One of a few fixed words"),
        index=_of("integer", "In an array, the place of the first event that is at fault, from 0"),
    ),
}


def _text(summary: str, responses: dict[int, str]) -> dict[str, Any]:
    plain = {"text/plain": {"schema": {"type": "string"}}}
    described = {str(status): {"description": text, "content": plain} for status, text in responses.items()}
    return {"get": {"summary": summary, "responses": described}}


def document(settings: Http) -> dict[str, Any]:
    paths = {
        "/healthz": _text("Whether every stage is turning", {200: "They are", 503: "One is stuck"}),
        "/readyz": _text("Whether it has caught up with the labels", {200: "It has", 503: "How far it has got"}),
        "/metrics": _text("Prometheus metrics", {200: "The metrics"}),
    }
    components: dict[str, Any] = {"schemas": _SCHEMAS}
    if settings.predict:
        error = {"application/json": {"schema": _ref("Error")}}
        responses = {str(status): {"description": text, "content": error} for status, text in _REFUSALS.items()}
        responses["200"] = {
            "description": "In the shape and order of the request",
            "content": _one_or_many("Prediction"),
        }
        operation: dict[str, Any] = {"operationId": "predict", "summary": "Answer an event, or an array of them"}
        operation |= {"requestBody": {"required": True, "content": _one_or_many("Event")}, "responses": responses}
        if settings.token:
            operation["security"] = [{"token": []}]
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        paths["/predict"] = {"post": operation}
    info = {"title": "stream_nb", "version": metadata.version("stream_nb")}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": components}
