"""A bad record, passed on whole with where it came from and what was wrong."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from stream_nb.errors import InvalidEvent
from stream_nb.events.parser import Fault
from stream_nb.events.values import as_text
from stream_nb.transport.base import Headers, Messages, Records
from stream_nb.worker.runtime.stage import Stage

log = logging.getLogger(__name__)

_PREFIX = "stream_nb."
# The reason in the note that `redrive` leaves for each record that it has sent again.
REDRIVEN = "redriven"
_RECORD_OVERHEAD = 128


class Original(msgspec.Struct, array_like=True, gc=False):
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: Headers | None

    @classmethod
    def of(cls, records: Records, row: int) -> Original:
        return cls(*(records[column][row] for column in cls.__struct_fields__))

    @property
    def size(self) -> int:
        return record_size(self.key, self.value, self.headers)


def record_size(key: bytes | None, value: bytes | None, headers: Headers | None = None) -> int:
    """At least what the record takes in a batch of its own."""
    inside = sum(len(name.encode()) + len(text or b"") + 10 for name, text in headers or ())
    return _RECORD_OVERHEAD + len(key or b"") + len(value or b"") + inside


def dead_letters_for(stage: Stage, records: Records, faults: Sequence[Fault]) -> list[Messages]:
    return dead_letters(stage, [(Original.of(records, row), fault) for row, fault in faults])


def dead_letters(stage: Stage, refused: Sequence[tuple[Original, InvalidEvent]]) -> list[Messages]:
    """Count, log and build them. The log gets no message: a message may quote the event."""
    if not refused:
        return []
    examples = {(original.topic, fault.reason): original for original, fault in reversed(refused)}
    for (topic, reason), count in Counter((original.topic, fault.reason) for original, fault in refused).items():
        stage.metrics.dead_letters.labels(topic, reason).inc(count)
        first = examples[topic, reason]
        log.warning(
            "%d dead letter(s) from %s: %s, first at partition %d offset %d",
            count,
            topic,
            reason,
            first.partition,
            first.offset,
        )
    topic = stage.settings.topics.dead_letters
    originals = [original for original, _ in refused]
    if topic in stage.needing_keys:
        originals = list(map(_with_a_key, originals))
    letters = [
        _letter(original, fault, stage.record_limit) for original, (_, fault) in zip(originals, refused, strict=True)
    ]
    keys, values, headers = zip(*letters, strict=True)
    return [Messages(topic, keys, values, headers)]


def _stand_in_key(topic: str, partition: int, offset: int) -> bytes:
    return f"{topic}/{partition}/{offset}".encode()


def _with_a_key(original: Original) -> Original:
    if original.key is not None:
        return original
    return msgspec.structs.replace(original, key=_stand_in_key(original.topic, original.partition, original.offset))


def facts_about(original: Original, reason: str, error: str) -> Headers:
    facts = {"topic": original.topic, "partition": original.partition, "offset": original.offset}
    facts |= {"reason": reason, "error": error[:300]}
    return [(_PREFIX + name, str(fact).encode(errors="replace")) for name, fact in facts.items()]


def _users_headers(headers: Headers | None) -> Headers:
    return [header for header in headers or () if not header[0].startswith(_PREFIX)]


def _letter(original: Original, fault: InvalidEvent, limit: int) -> tuple[bytes | None, bytes | None, Headers]:
    ours, theirs = facts_about(original, fault.reason, str(fault)), _users_headers(original.headers)
    key, value = original.key, original.value
    if record_size(key, value, theirs + ours) <= limit:
        return key, value, theirs + ours
    # The whole record is still in its topic, at the offset that the headers give.
    ours.append((_PREFIX + "truncated", str(len(value or b"")).encode()))
    key = key and key[: limit // 8]
    return key, value and value[: max(0, limit - record_size(key, None, ours))], ours


class Letter(NamedTuple):
    """A dead letter as it is read back. `full_size` is that of the value, if the letter has only its start."""

    original: Original
    reason: str
    error: str
    full_size: int | None

    @classmethod
    def at(cls, records: Records, row: int) -> Letter | None:
        """None for a record that no worker wrote."""
        headers, key = records["headers"][row], records["key"][row]
        facts = {name: as_text(value or b"") for name, value in headers or ()}
        try:
            topic, partition, offset, reason, error = (
                facts[_PREFIX + name] for name in ("topic", "partition", "offset", "reason", "error")
            )
            place, full_size = (topic, int(partition), int(offset)), facts.get(_PREFIX + "truncated")
            key = None if key == _stand_in_key(*place) else key
            original = Original(*place, key, records["value"][row], _users_headers(headers))
            return cls(original, reason, error, None if full_size is None else int(full_size))
        except KeyError, ValueError:
            return None
