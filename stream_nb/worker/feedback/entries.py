"""An id's entry as the changelog topic holds it.

It is stored as an array. A field may be added at the end, with a default, and none may move.
"""

import msgspec

from stream_nb.worker.feedback.ledger import Entry, LabelledQuery, Version
from stream_nb.worker.feedback.routed import Stamp, Verdict


class StoredEntry(msgspec.Struct, array_like=True, gc=False):
    # When the query expires or, if there is none, when waiting feedback does.
    until: float = 0.0
    # The last version of the query.
    content: bytes | None = None
    asked: Stamp | None = None
    judged: Stamp | None = None
    label: str | None = None
    # The content that `label` was learned with, if it is not the last. In format 1, also the one before the last.
    earlier: bytes | None = None
    changed_at: int = 0
    waiting: Verdict | None = None
    # Format 1 ends here. It kept one verdict, in `judged` and `label` or in `waiting`.
    verdicts: list[Verdict] | None = None
    # None stands for the last version's content.
    older: list[tuple[Stamp, bytes | None]] = []
    weight: int = 1
    wait_until: float | None = None
    kept: bytes | None = None

    @property
    def deadline(self) -> tuple[bool, float]:
        """Whether feedback waits, and when it expires or else the query does."""
        if self.wait_until is not None:
            return True, self.wait_until
        return self.waiting is not None, self.until


decode_stored = msgspec.msgpack.Decoder(StoredEntry).decode


def encode_entry(entry: Entry) -> bytes:
    if not entry.versions and len(entry.verdicts) == 1:
        return msgspec.msgpack.encode(StoredEntry(entry.wait_until, waiting=entry.verdicts[0]))
    stored = StoredEntry(entry.until, verdicts=entry.verdicts)
    stored.judged = next((verdict.stamp for verdict in reversed(entry.verdicts) if not verdict.original), None)
    if entry.versions:
        stored.asked, stored.content = entry.versions[-1]
        stored.changed_at = stored.asked.time
        stored.older = [
            (stamp, None if content == stored.content else content) for stamp, content in entry.versions[:-1]
        ]
    if entry.taught:
        content, stored.label, stored.weight, stored.kept = entry.taught
        stored.earlier = None if content == stored.content else content
    if entry.verdicts and entry.waiting:
        stored.wait_until = entry.wait_until
    return msgspec.msgpack.encode(stored)


def open_entry(stored: StoredEntry, now: float) -> Entry:
    if stored.verdicts is None:
        stored = _from_format_1(stored, now)
    entry = Entry([], stored.verdicts or [], None, stored.until, stored.wait_until or 0.0)
    if stored.asked and stored.content is not None:
        older = [Version(stamp, stored.content if content is None else content) for stamp, content in stored.older]
        entry.versions = [*older, Version(stored.asked, stored.content)]
        if stored.label is not None:
            entry.taught = LabelledQuery(stored.earlier or stored.content, stored.label, stored.weight, stored.kept)
    return entry


def _from_format_1(stored: StoredEntry, now: float) -> StoredEntry:
    def believed(timestamp: int) -> int:
        return timestamp if timestamp <= 1000 * now else 1

    stored.verdicts = []
    if stored.waiting:
        stored.verdicts, stored.wait_until, stored.until = [stored.waiting], stored.until, 0.0
    if stored.asked:
        stored.asked.corrected = believed(stored.changed_at)
        if stored.earlier:
            stored.older = [(Stamp(stored.asked.partition, 0), stored.earlier)]
        if stored.judged:  # It is dated so that it is about the version that it taught.
            stored.judged.corrected = believed(stored.judged.timestamp)
            at = 0.0 if stored.earlier else stored.asked.time / 1000
            stored.verdicts = [Verdict(stored.judged, at, stored.label, None)]
    return stored
