"""What a feedback event says."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from stream_nb.errors import InvalidEvent, brief
from stream_nb.events.paths import Event, value_at
from stream_nb.events.reader import RecordReader
from stream_nb.events.record_parts import Columns
from stream_nb.model.classes import require_allowed
from stream_nb.model.columns.tenants import tenant_name
from stream_nb.model.labels import label_text, scalar_text
from stream_nb.model.rules import NEWEST_RULES, class_name
from stream_nb.worker.feedback.routed import HTTP_PARTITION, Revision
from stream_nb.worker.settings import Feedback, WorkerSettings

MAX_ID_LENGTH = 1024
_ABSENT = object()


class FeedbackEvent(NamedTuple):
    """A label of None retracts."""

    id: str
    label: str | None
    revision: Revision
    weight: int
    query: tuple[int, int] | None
    tenant: str | None
    source: str | None
    # What is copied to its label, in MessagePack.
    kept: bytes | None


def feedback_paths(settings: WorkerSettings) -> tuple[str, str]:
    """Where the id and the label are."""
    events, feedback = settings.serving.events, settings.feedback
    return feedback.id or events.id, feedback.label or events.label


def feedback_tenant_path(settings: WorkerSettings) -> str | None:
    return (settings.feedback.tenant or settings.model.tenants.path) if settings.model.tenants else None


def other_feedback_paths(settings: WorkerSettings) -> list[str | None]:
    feedback = settings.feedback
    return [feedback.revision, feedback.query, feedback_tenant_path(settings), *feedback.kept_paths]


class FeedbackReader:
    def __init__(self, settings: WorkerSettings) -> None:
        self._settings = settings
        paths = [*feedback_paths(settings), *other_feedback_paths(settings), settings.serving.events.weight_path]
        self._reader = RecordReader(settings.model, settings.serving, settings.registry, "feedback", paths)

    def read(self, records: Columns) -> Iterator[tuple[int, FeedbackEvent | InvalidEvent]]:
        """Each with its row."""
        rows, events, _, _ = self._reader.open(records)
        objects = [event if isinstance(event, dict) else {} for event in events]
        ids = self._reader.ids(records, rows, objects, feedback_paths(self._settings)[0])
        return zip(rows, feedback_or_faults(events, ids, self._settings), strict=True)


def feedback_or_faults(
    events: Sequence[Event | InvalidEvent], ids: Sequence[Any], settings: WorkerSettings
) -> Iterator[FeedbackEvent | InvalidEvent]:
    for event, given_id in zip(events, ids, strict=True):
        try:
            yield event if isinstance(event, InvalidEvent) else _read(event, given_id, settings)
        except InvalidEvent as fault:
            yield fault


def _read(event: Event, given_id: Any, settings: WorkerSettings) -> FeedbackEvent:
    (id_path, label_path), revision_path = feedback_paths(settings), settings.feedback.revision
    if not (name := id_text(given_id)):
        raise InvalidEvent(f"feedback needs an id of at most {MAX_ID_LENGTH} characters at {id_path}, or as its key")
    if (label := value_at(event, label_path, _ABSENT)) is _ABSENT:
        raise InvalidEvent(f"feedback needs a label at {label_path}, or null to retract", "invalid_label")
    if label is not None:
        model = settings.model.or_rules(NEWEST_RULES)
        label = model.class_for(class_name(label_text(label), model.rules or NEWEST_RULES))
        require_allowed([label], model.classes)
    revision = value_at(event, revision_path) if revision_path else None
    if revision_path and not _is_revision(revision):
        raise InvalidEvent(f"feedback needs a number or a short text at {revision_path}")
    weight = value_at(event, settings.serving.events.weight_path)
    weight = 1 if weight is None or label is None else settings.serving.events.check_weight(weight)
    if weight < 1:
        raise InvalidEvent("feedback needs a weight above 0. To retract it, send a null label", "invalid_weight")
    tenant = tenant_name(value_at(event, path)) if (path := feedback_tenant_path(settings)) else None
    query, source = _named_query(event, settings.feedback.query), _source(event, settings.feedback)
    return FeedbackEvent(name, label, revision, weight, query, tenant, source, _kept(event, settings.feedback))


def _source(event: Event, feedback: Feedback) -> str | None:
    """One that is not listed is refused: it may be a person's, misspelt."""
    source = scalar_text(value_at(event, feedback.source)) if feedback.source else None
    if feedback.precedence and source not in feedback.precedence:
        raise InvalidEvent(
            f"feedback needs one of {', '.join(feedback.precedence)} at {feedback.source}, got {brief(source)}"
        )
    return source


def _kept(event: Event, feedback: Feedback) -> bytes | None:
    if not feedback.source and not feedback.keep:
        return None
    values = {path: value for path in feedback.kept_paths if (value := value_at(event, path)) is not None}
    texts = {path: id_text(value) for path, value in values.items()}
    if unfit := [path for path, text in texts.items() if text is None and values[path] != ""]:
        raise InvalidEvent(f"feedback needs a number or a short text at {unfit[0]}")
    return msgspec.msgpack.encode({path: text for path, text in texts.items() if text})


def _named_query(event: Event, path: str | None) -> tuple[int, int] | None:
    if path is None:
        return None
    partition, offset = (value_at(event, f"{path}.{key}") for key in ("partition", "offset"))
    if partition is None and offset is None and isinstance(value_at(event, path), dict | None):
        return None
    if not (_is_whole(partition, HTTP_PARTITION) and _is_whole(offset, 0)):
        raise InvalidEvent(f"{path} must be a prediction's source, with its partition and offset")
    return int(partition), int(offset)


def _is_whole(number: Any, least: int) -> bool:
    return type(number) in (int, float) and least <= number < 2**63 and number % 1 == 0


def id_text(given: Any) -> str | None:
    name = scalar_text(given)
    return name if name and len(name) <= MAX_ID_LENGTH else None


def _is_revision(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= MAX_ID_LENGTH
    return (type(value) is int and abs(value) < 2**63) or (type(value) is float and math.isfinite(value))
