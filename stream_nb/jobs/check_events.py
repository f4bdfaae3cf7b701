"""Try a topic's recent records as the worker would read them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from stream_nb.errors import InvalidEvent
from stream_nb.events.envelopes import usual_envelope
from stream_nb.events.paths import Event, counted_paths, values_at
from stream_nb.events.reader import RecordReader
from stream_nb.transport.base import Records
from stream_nb.worker.feedback.reading import FeedbackReader
from stream_nb.worker.settings import WorkerSettings


def check_events(settings: WorkerSettings, role: str, recent: Sequence[Records]) -> Iterator[tuple[str, str]]:
    """Levels and messages. There is one for each reason that would make dead letters."""
    name, count = getattr(settings.topics, role), sum(map(len, recent))
    if not count:
        yield "ok", f"{name} has no recent events to try"
        return
    reader = settings.query_reader()
    if role == "labels":
        reader = RecordReader(settings.model, settings.serving, settings.registry, "labels")
    events, faults, unreadable = list[Event](), list[Any](), list[str]()
    time = settings.serving.events.time
    if role == "feedback":
        feedback = FeedbackReader(settings)
        faults = [read for records in recent for _, read in feedback.read(records) if isinstance(read, InvalidEvent)]
    else:
        for parsed in map(reader.parse, recent):
            events += parsed.events
            faults += [fault for _, fault in parsed.faults]
            unreadable += [problem for _, problem in parsed.unreadable_times(time)] if time else []
    if unreadable:
        yield "warn", f"the recent memory would lack {len(unreadable):,} recent labels of {name}: {unreadable[0]}"
    # Labels that are made from feedback take their time from the query.
    needs_time = time and (role == "labels" or settings.topics.feedback)
    for path in [*counted_paths(settings.model), *([str(time)] if needs_time else [])]:
        if events and all(value is None for value in values_at(events, path)):
            yield "warn", f"no recent event has {path}: check that path"
    if role == "labels" and not events and not faults:
        yield "warn", f"none of the last {count:,} records of {name} teaches anything: check events.label"
    elif not faults:
        yield "ok", f"the last {count:,} events of {name} fit"
    level = "fail" if 2 * len(faults) >= count else "warn"
    for reason, times in Counter(fault.reason for fault in faults).most_common():
        example = next(fault for fault in faults if fault.reason == reason)
        yield level, f"{times:,} of the last {count:,} events of {name} would be dead letters, as {reason}: {example}"
    if faults:
        envelope = usual_envelope([event for records in recent for event in reader.format.decode_all(records["value"])])
        if envelope and settings.serving.events.envelope not in (envelope, "debezium"):
            yield level, f'the records of {name} are in an envelope: set events.envelope = "{envelope}"'
