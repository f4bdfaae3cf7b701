"""From a request's bytes to its predictions, by the reader and the predictor that answer Kafka."""

import itertools
import json
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from stream_nb.errors import InvalidEvent
from stream_nb.events.formats.output_columns import Each
from stream_nb.events.reader import RecordReader
from stream_nb.serving.predictor import Prediction, Predictor, QuerySource
from stream_nb.worker.feedback.remembering import Remembering, Routed
from stream_nb.worker.feedback.routed import HTTP_PARTITION
from stream_nb.worker.http.limits import MOST_EVENTS, Refusal
from stream_nb.worker.runtime.stage import Context

_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_ASKS_NOTHING = InvalidEvent("it is a change or an envelope that asks nothing", "no_fields")


class Answered(NamedTuple):
    """`routed` is what the feedback join must be given, if anything."""

    prediction: Prediction
    reason: int
    routed: Routed | None


def is_array(body: bytes) -> bool:
    return body[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")


def events_in(body: bytes) -> list[bytes]:
    """The JSON of each event. Raises `Refusal`."""
    if not body:
        raise Refusal(400, "undecodable", "the request has no body: send an event as JSON, or an array of them")
    if not is_array(body):
        return [body]
    try:
        try:
            items: list[Any] = _split_array(body)
        except msgspec.DecodeError:  # A topic may have NaN and a byte order mark too.
            items = [json.dumps(item).encode() for item in json.loads(body.decode("utf-8-sig"))[: MOST_EVENTS + 1]]
    except RecursionError:
        raise Refusal(413, "too_large", "the array is nested deeper than limits.event_depth") from None
    except ValueError as error:
        raise Refusal(400, "undecodable", f"not JSON in UTF-8: {error}") from None
    if len(items) > MOST_EVENTS:
        raise Refusal(413, "too_large", f"a request may have at most {MOST_EVENTS:,} events")
    return list(map(bytes, items))


def refusal_for(fault: InvalidEvent, index: int | None) -> Refusal:
    if fault.reason == "no_registry":
        return Refusal(400, "undecodable", "not JSON in UTF-8", index)
    return Refusal({"undecodable": 400, "too_large": 413}.get(fault.reason, 422), fault.reason, str(fault), index)


class Answerer:
    """Any thread may use it."""

    def __init__(self, context: Context, remembering: Remembering | None) -> None:
        self._settings, self._clock, self._remembering = context.settings, context.clock, remembering
        self._lock, self._next_offset = threading.Lock(), 0
        self._serving: object = None

    def answer(self, predictor: Predictor, raws: Sequence[bytes]) -> list[Answered | InvalidEvent]:
        serving, count = predictor.serving, len(raws)
        with self._lock:
            if serving is not self._serving:
                as_json = msgspec.structs.replace(
                    serving, events=msgspec.structs.replace(serving.events, format="json")
                )
                self._serving, self._reader = serving, RecordReader(self._settings.model, as_json, None, "queries")
            first = max(self._next_offset, round(1e6 * self._clock.time()))
            reader, self._next_offset = self._reader, first + count
        nothing = [None] * count
        records: dict[str, Any] = {"value": raws, "key": nothing, "headers": nothing}
        records |= {"partition": [HTTP_PARTITION] * count, "timestamp": [first // 1000] * count}
        parsed = reader.parse(records)
        ids = reader.ids(records, parsed.rows, parsed.events, serving.events.id)
        sources = [QuerySource(None, HTTP_PARTITION, first + row) for row in parsed.rows]
        predicted = predictor.predict(parsed, Each(sources), ids)
        predictions, reasons = predicted.predictions(), predicted.reasons
        routed = self._remembering.records_for(parsed, ids, sources) if self._remembering else {}
        results: list[Answered | InvalidEvent] = [_ASKS_NOTHING] * count
        for at, row, prediction, reason in zip(itertools.count(), parsed.rows, predictions, reasons.tolist()):
            record = routed.get(at)
            results[row] = record if isinstance(record, InvalidEvent) else Answered(prediction, reason, record)
        for row, fault in parsed.faults:
            results[row] = fault
        return results
