"""What is remembered of one id, and what a query or feedback does to it. No input or output."""

import zlib
from typing import NamedTuple

import msgspec

from stream_nb.worker.dead_letters import Original
from stream_nb.worker.settings import Feedback


class Stamp(msgspec.Struct, array_like=True, gc=False):
    """Where a record stood in its topic, and its revision if it has one."""

    partition: int
    timestamp: int
    revision: int | float | str | None = None

    def superseded_by(self, seen: "Stamp | None") -> bool:
        """Whether something newer has already been applied."""
        if seen is None:
            return False
        if self.revision is not None and seen.revision is not None:
            ours, theirs = ((isinstance(r, str), r) for r in (self.revision, seen.revision))
            return ours <= theirs
        # One partition arrives in order. Between partitions, only the timestamps can tell.
        return self.partition != seen.partition and self.timestamp < seen.timestamp


class Query(msgspec.Struct, array_like=True, tag=0, gc=False):
    """`content` is the query's id and the model's fields, in the wire format."""

    stamp: Stamp
    at: float
    content: bytes


class Verdict(msgspec.Struct, array_like=True, tag=1, gc=False):
    """Feedback. A label of None retracts."""

    stamp: Stamp
    at: float
    label: str | None
    original: Original


class Change(NamedTuple):
    content: bytes
    label: str
    weight: int


class Entry(msgspec.Struct, array_like=True, gc=False):
    """`until` is when the query expires or, if there is none, when waiting feedback does."""

    until: float = 0.0
    content: bytes | None = None
    asked: Stamp | None = None
    judged: Stamp | None = None
    label: str | None = None
    # The content before the query changed, at `changed_at`. Any `label` was learned with it.
    earlier: bytes | None = None
    changed_at: int = 0
    waiting: Verdict | None = None

    def ask(self, query: Query, settings: Feedback) -> Verdict | None:
        """Remember a query. Returns the feedback that was waiting for it."""
        if query.stamp.superseded_by(self.asked):
            return None
        if query.content != self.content:
            earlier = self.content if self.label is None else self.earlier or self.content
            self.earlier = None if earlier == query.content else earlier
            self.changed_at = query.stamp.timestamp
        self.content, self.asked = query.content, query.stamp
        self.until = max(self.until if self.waiting is None else 0, query.at + settings.remember_seconds)
        waiting, self.waiting = self.waiting, None
        return waiting

    def wait(self, verdict: Verdict, now: float, settings: Feedback) -> None:
        """Hold feedback that has no query yet. Only the newest matters."""
        if self.waiting is None or not verdict.stamp.superseded_by(self.waiting.stamp):
            self.waiting, self.until = verdict, now + settings.wait_seconds

    def content_for(self, verdict: Verdict) -> bytes:
        """Feedback from before the query changed is about what it said then, however late it is read."""
        before = self.earlier if verdict.stamp.timestamp < self.changed_at else None
        return before or self.content or b""

    def judge(self, verdict: Verdict, settings: Feedback) -> list[Change]:
        """Apply feedback to the remembered query. Returns what the model must learn and unlearn."""
        if self.content is None or verdict.stamp.superseded_by(self.judged):
            return []
        taught, meant = self.earlier or self.content, self.content_for(verdict)
        self.judged, self.earlier = verdict.stamp, None if meant == self.content else meant
        if (taught, self.label) == (meant, verdict.label):
            return []
        changes = [] if self.label is None else [Change(taught, self.label, -1)]
        changes += [] if verdict.label is None else [Change(meant, verdict.label, 1)]
        self.label = verdict.label
        self.until = max(self.until, verdict.at + settings.remember_seconds)
        return changes


def home_of(key: bytes, settings: Feedback) -> int:
    """An id's partition. The number is a setting, not the topic's: an id must stay with its entry."""
    return zlib.crc32(key) % settings.partitions
