"""Find the feedback that an undo matches, among all that the join still remembers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from stream_nb.events.formats import format_for
from stream_nb.events.paths import Event, place
from stream_nb.transport.base import Client, Messages, Topic
from stream_nb.transport.reading import bounds_of, read_between
from stream_nb.worker.feedback.entries import decode_stored, open_entry
from stream_nb.worker.feedback.ledger import FORGOTTEN, Entry, LabelledQuery
from stream_nb.worker.feedback.routed import Stamp, Undo, Verdict, home_of, split_key
from stream_nb.worker.settings import WorkerSettings

# From an event and its time in milliseconds.
Matcher = Callable[[Event, int], bool]


class Remembered(NamedTuple):
    """`taught` are the labels that the join would retract itself, and `ids` those that it has verdicts on."""

    undos: Messages
    verdicts: int
    taught: list[bytes]
    ids: set[bytes]


def search_changelog(client: Client, settings: WorkerSettings, topic: Topic, matches: Matcher) -> Remembered:
    wire_format, paths = format_for(settings.serving.events.format, settings.model.limits), settings.serving.events

    def as_event(entry: Entry, verdict: Verdict) -> Event:
        version = entry.version_for(verdict)
        content = version.content if version and version.content != FORGOTTEN else wire_format.encode({})
        event = LabelledQuery(content, "", verdict.weight, verdict.kept).event(wire_format, paths)
        place(event, paths.label, verdict.label)
        return event

    stamps, taught, ids = dict[bytes, list[Stamp]](), list[bytes](), set[bytes]()
    for key, entry in _entries_with_verdicts(client, settings, topic):
        ids.add(split_key(key)[1])
        if entry.taught:
            taught.append(wire_format.encode(entry.taught.event(wire_format, paths)))
        if found := [
            verdict.stamp for verdict in entry.verdicts if matches(as_event(entry, verdict), verdict.stamp.time)
        ]:
            stamps[key] = found
    values = [msgspec.msgpack.encode(Undo(found)) for found in stamps.values()]
    undos = Messages(
        settings.topics.by_id, list(stamps), values, None, [home_of(key, settings.feedback) for key in stamps]
    )
    return Remembered(undos, sum(map(len, stamps.values())), taught, ids)


def _entries_with_verdicts(client: Client, settings: WorkerSettings, topic: Topic) -> Iterator[tuple[bytes, Entry]]:
    """The join forgets an expired entry without a word to the changelog."""
    name, latest = settings.topics.changelog, dict[bytes, bytes]()
    for records, _ in read_between(client, name, *bounds_of(client, name, topic, uncommitted=True)):
        for key, value in zip(records["key"], records["value"], strict=True):
            if value and ((stored := decode_stored(value)).verdicts or stored.judged or stored.waiting):
                latest[key] = value
            else:
                latest.pop(key, None)
    now = client.clock.time()
    for key, value in latest.items():
        entry = open_entry(decode_stored(value), now)
        if entry.waiting or entry.until + settings.feedback.wait_seconds > now:
            yield key, entry
