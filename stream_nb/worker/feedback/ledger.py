"""What is remembered of one id, and what it teaches. No input or output.

An id teaches one labelled query: its standing feedback's label, on the query that this feedback is about.
Both are chosen from all that has arrived, by rules that look at the order within a partition and
at the records themselves. So however partitions are interleaved, what it teaches in the end is the same.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec

from stream_nb.errors import InvalidEvent
from stream_nb.events.formats.base import Format
from stream_nb.events.paths import Event, place
from stream_nb.events.settings import EventSettings
from stream_nb.worker.feedback.routed import Query, Revision, Stamp, Undo, Verdict
from stream_nb.worker.runtime.dead_letters import Original

MOST_QUERIES = MOST_WAITING = 32
# Verdicts that others overrule are kept, so that they can stand again if those are undone.
MOST_OVERRULED = 16
# The content of the one version that stands for all those that were let go.
FORGOTTEN = b""


class Version(NamedTuple):
    """What an id's query said, one time that it was asked."""

    stamp: Stamp
    content: bytes


class LabelledQuery(NamedTuple):
    content: bytes
    label: str
    weight: int
    kept: bytes | None = None

    def event(self, wire_format: Format, paths: EventSettings) -> Event:
        event = wire_format.decode(self.content)
        for path, text in msgspec.msgpack.decode(self.kept).items() if self.kept else ():
            place(event, path, text)
        place(event, paths.label, self.label)
        place(event, paths.weight_path, self.weight)
        return event

    def retracted(self) -> LabelledQuery:
        return self._replace(weight=-self.weight)


class Rules(NamedTuple):
    wait_seconds: float
    remember_seconds: float
    most_bytes: int
    # Whether it can be written as a labelled event, and retracted.
    fits: Callable[[LabelledQuery], bool]
    # The sources of feedback, each of which overrules those after it.
    precedence: Sequence[str] = ()


class Effects(NamedTuple):
    """What the model must learn and unlearn, how much feedback was joined, and what was refused."""

    changes: list[LabelledQuery]
    joined: int
    refused: list[tuple[Original, InvalidEvent]]


@dataclasses.dataclass(slots=True)
class Entry:
    """Both lists are in order of arrival. `verdicts` holds those that wait, stand or are overruled."""

    versions: list[Version] = dataclasses.field(default_factory=list)
    verdicts: list[Verdict] = dataclasses.field(default_factory=list)
    taught: LabelledQuery | None = None
    # When the queries expire, and when the feedback that waits for one does.
    until: float = 0.0
    wait_until: float = 0.0

    @property
    def waiting(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.original]

    def add(self, routed: Query | Verdict | Undo, now: float, rules: Rules) -> Effects:
        if isinstance(routed, Undo):
            return self._undo(routed.stamps, rules)
        if isinstance(routed, Query):
            self.versions.append(Version(routed.stamp, routed.content))
            self.until = max(self.until, routed.at + rules.remember_seconds)
        else:
            self.verdicts.append(msgspec.structs.replace(routed, owner=None))
            self.wait_until = now + rules.wait_seconds
        effects = self._teach(rules) if self.verdicts else Effects([], 0, [])
        if len(self.versions) > 1 or self.verdicts:
            self._trim(rules, effects.refused)
        return effects

    def give_up_waiting(self) -> list[Original]:
        originals = [verdict.original for verdict in _without_overruled(self.verdicts) if verdict.original]
        self.verdicts = [verdict for verdict in self.verdicts if not verdict.original]
        return originals

    def _undo(self, stamps: Sequence[Stamp], rules: Rules) -> Effects:
        before, kept = self.taught, [verdict for verdict in self.verdicts if verdict.stamp not in stamps]
        if len(kept) == len(self.verdicts):
            return Effects([], 0, [])
        standing, self.verdicts = self._standing(rules), kept
        if self._standing(rules) is standing:
            return Effects([], 0, [])
        self.taught = self._taught_by(verdict, rules, None) if (verdict := self._standing(rules)) else None
        return Effects(_changes(before, self.taught), 0, [])

    def _standing(self, rules: Rules) -> Verdict | None:
        """Of those that have been joined. A source that is no longer listed comes last."""
        if not (joined := [verdict for verdict in self.verdicts if not verdict.original]):
            return None
        for source in rules.precedence:
            if of_source := [verdict for verdict in joined if verdict.source == source]:
                joined = of_source
                break
        return _latest(_without_overruled(joined))

    def _teach(self, rules: Rules) -> Effects:
        kept, joined, refused = [], 0, []
        for verdict in self.verdicts:
            if verdict.original and (version := self.version_for(verdict)):
                if fault := self._fault(verdict, version, rules):
                    refused.append((verdict.original, fault))
                    continue
                verdict.original, joined = None, joined + 1
            kept.append(verdict)
        before, self.verdicts = self.taught, kept
        if standing := self._standing(rules):
            self.taught = self._taught_by(standing, rules, before)
            if self.taught != before:
                self.until = max(self.until, standing.at + rules.remember_seconds)
        return Effects(_changes(before, self.taught), joined, refused)

    def version_for(self, verdict: Verdict) -> Version | None:
        """The query that it names. Or else the latest one not after it, and failing that the first."""
        if verdict.query:
            named = [each for each in self.versions if (each.stamp.partition, each.stamp.offset) == verdict.query]
            return named[-1] if named else None
        if len(self.versions) <= 1:
            return self.versions[0] if self.versions else None
        if before := [version for version in self.versions if version.stamp.time <= round(1000 * verdict.at)]:
            return _latest(before)
        firsts = {version.stamp.partition: version for version in reversed(self.versions)}
        return min(firsts.values(), key=_clock_order)

    def _fault(self, verdict: Verdict, version: Version, rules: Rules) -> InvalidEvent | None:
        if verdict.at > self.until:
            return InvalidEvent(f"its query expired after {rules.remember_seconds:g} seconds", "query_expired")
        if verdict.label is None:
            return None
        if version.content == FORGOTTEN:
            return InvalidEvent("its query has been edited too often since to be remembered", "query_expired")
        if not rules.fits(LabelledQuery(version.content, verdict.label, verdict.weight, verdict.kept)):
            return InvalidEvent("its query is too large to be written as a labelled event", "too_large")
        return None

    def _taught_by(self, verdict: Verdict, rules: Rules, otherwise: LabelledQuery | None) -> LabelledQuery | None:
        """`otherwise` stands if the query has been let go since, or is one that cannot be taught."""
        if verdict.label is None:
            return None
        version = self.version_for(verdict)
        if version is None or version.content == FORGOTTEN:
            return otherwise
        labelled = LabelledQuery(version.content, verdict.label, verdict.weight, verdict.kept)
        return labelled if labelled == otherwise or rules.fits(labelled) else otherwise

    def _trim(self, rules: Rules, refused: list[tuple[Original, InvalidEvent]]) -> None:
        """Keep the entry small enough for one record."""
        if len(self.verdicts) > 1:
            self._drop_overruled(rules)
        if len(self.versions) > MOST_QUERIES:
            repeats = (
                at for at in range(1, MOST_QUERIES) if self.versions[at].content == self.versions[at - 1].content
            )
            if at := next(repeats, None):
                del self.versions[at]
        while len(self.versions) > MOST_QUERIES or self._size() > rules.most_bytes:
            if not self._forget_oldest():
                break
        while (waiting := self.waiting) and (
            len(waiting) > MOST_WAITING + MOST_OVERRULED or self._size() > rules.most_bytes
        ):
            self.verdicts.remove(waiting[0])
            if original := waiting[0].original:
                refused.append((original, InvalidEvent("too much feedback with its id waits for a query", "no_query")))

    def _drop_overruled(self, rules: Rules) -> None:
        """The oldest go first, but before them any whose sender has spoken again: no one can push another's out."""
        if len(self.verdicts) <= MOST_OVERRULED and self._size() <= rules.most_bytes:
            return
        sources = {verdict.source for verdict in self.verdicts} if rules.precedence else ()
        groups = [[v for v in self.verdicts if v.source == source] for source in sources] or [self.verdicts]
        in_force = {id(verdict) for group in groups for verdict in _without_overruled(group)}
        last_of = {verdict.kept: verdict for verdict in self.verdicts}
        overruled = [verdict for verdict in self.verdicts if id(verdict) not in in_force]
        overruled.sort(key=lambda verdict: last_of[verdict.kept] is verdict)
        while overruled and (len(overruled) > MOST_OVERRULED or self._size() > rules.most_bytes):
            gone = overruled.pop(0)
            self.verdicts = [verdict for verdict in self.verdicts if verdict is not gone]

    def _forget_oldest(self) -> bool:
        older = self.versions[:-1]
        if not (remembered := [version for version in older if version.content != FORGOTTEN]):
            return False
        gone = [min(remembered, key=_clock_order), *(version for version in older if version.content == FORGOTTEN)]
        marker = Version(min(gone, key=_clock_order).stamp, FORGOTTEN)
        self.versions = [marker, *(version for version in older if version not in gone), self.versions[-1]]
        return True

    def _size(self) -> int:
        """Content is stored again only where it differs from the last version's."""
        last = self.versions[-1].content if self.versions else b""
        contents = [version.content for version in self.versions] + [self.taught.content if self.taught else b""]
        originals = [verdict.original for verdict in self.verdicts if verdict.original]
        return (
            len(last)
            + sum(len(each) for each in contents if each != last)
            + sum(each.size for each in originals)
            + sum(len(verdict.kept or b"") for verdict in self.verdicts)
        )


def _changes(before: LabelledQuery | None, after: LabelledQuery | None) -> list[LabelledQuery]:
    return [] if before == after else list(filter(None, [before and before.retracted(), after]))


def _clock_order(item: Version | Verdict) -> tuple[int, int, int]:
    return item.stamp.time, item.stamp.timestamp, item.stamp.partition


def _latest[Stamped: (Version, Verdict)](items: Iterable[Stamped]) -> Stamped:
    """One partition arrives in order. Between partitions, only the timestamps can tell."""
    return max({item.stamp.partition: item for item in items}.values(), key=_clock_order)


def _without_overruled(verdicts: list[Verdict]) -> list[Verdict]:
    """Feedback that still waits may never be joined, so it overrules only what waits for the same query."""
    if len(verdicts) < 2:
        return verdicts
    return [
        verdict
        for at, verdict in enumerate(verdicts)
        if not any(
            _overrules(other.stamp, verdict.stamp, later=other_at > at)
            for other_at, other in enumerate(verdicts)
            if other_at != at and (not other.original or (verdict.original and verdict.query == other.query))
        )
    ]


def _overrules(stamp: Stamp, other: Stamp, *, later: bool) -> bool:
    """A number and a text have no order, so the best of each is kept and `_latest` chooses between them."""
    ours, theirs = _comparable(stamp.revision), _comparable(other.revision)
    if theirs is None:
        return later and stamp.partition == other.partition
    if ours is None or isinstance(ours, str) != isinstance(theirs, str):
        return False
    if ours != theirs:
        return ours > theirs  # type: ignore[operator]
    # The same revision again changes nothing: the first stands.
    first, second = ((each.timestamp, each.partition, each.offset) for each in (stamp, other))
    return first < second or (first == second and not later)


def _comparable(revision: Revision) -> Revision:
    digits = isinstance(revision, str) and revision.isascii() and revision.isdigit()
    return int(revision) if digits else revision  # type: ignore[arg-type]
