"""Learn records of the labels topic, moving the offsets in step with the statistics."""

from stream_nb.errors import LimitReached
from stream_nb.events.changes import SNAPSHOT_OVER
from stream_nb.events.parser import Parsed
from stream_nb.events.reader import RecordReader
from stream_nb.events.record_parts import Columns
from stream_nb.events.registry.client import RegistrySettings
from stream_nb.model.kernels import Ints
from stream_nb.model.model import Model
from stream_nb.model.scoring.scorer import SharedScorer
from stream_nb.serving.continuity import last_records
from stream_nb.snapshots.coverage import Coverage
from stream_nb.snapshots.format import Snapshot
from stream_nb.snapshots.naming import Position
from stream_nb.transport.base import Offsets, Records

# Labels are learned this many at a time, which bounds how long a query waits for the model.
SLICE = 1000


class LabelReader:
    def __init__(self, snapshot: Snapshot, registry: RegistrySettings | None) -> None:
        if snapshot.coverage is None:
            raise ValueError("the snapshot has no offsets")
        self.snapshot = snapshot
        self.model: Model = snapshot.model
        self.coverage: Coverage = snapshot.coverage
        self._reader = RecordReader(self.model.settings, snapshot.serving, registry, "labels")
        # The batch that is being learned, and the model's changes before it.
        self._in_hand: tuple[Records, Parsed, int] | None = None

    @property
    def offsets(self) -> Offsets:
        return {(self.coverage.topic, p): offset for p, offset in self.coverage.next_offsets.items()}

    def parse(self, records: Columns) -> Parsed:
        """They must follow what has been learned. Where reading began late, a table's first snapshot was missed."""
        late = {partition: SNAPSHOT_OVER for partition, spans in self.coverage.spans.items() if spans[0][0]}
        return self._reader.parse(records, late | self.coverage.marks)

    def has_new_leader(self, records: Records) -> bool:
        """Whether a partition's leader has changed since the last record learned. If so, its log may have too."""
        noted = self.coverage.last_records
        return any(p in noted and records.at(row, "epoch") != noted[p].epoch for p, row in records.last_rows().items())

    def learn(self, records: Records, parsed: Parsed, shared: SharedScorer | None = None) -> Ints:
        """As `Model.learn`. On `LimitReached` the offsets stop at the label that did not fit, and it names that."""
        if self.model.changes == self.model.changes_at_fit:
            self.coverage.calibrated_at = self.coverage.next_offsets
        self._in_hand = records, parsed, self.model.changes
        try:
            return self._learn(records, parsed, shared)
        finally:
            self._in_hand = None

    def position(self) -> Position:
        """How far the statistics have read. In the middle of a batch, that is further than the offsets say."""
        offsets, model = self.coverage.next_offsets, self.model
        if self._in_hand and (learned := model.changes - self._in_hand[2]) > 0:
            records, parsed, _ = self._in_hand
            if learned < len(parsed.rows) and not model.tenants:  # With tenants, not every label is a change.
                records = records.take(range(parsed.rows[learned]))
            offsets |= {partition: records.at(row, "offset") + 1 for partition, row in records.last_rows().items()}
        return Position(offsets, self.coverage.calibrated_at if model.stale else None)

    def _learn(self, records: Records, parsed: Parsed, shared: SharedScorer | None) -> Ints:
        if parsed.erasures:
            self.model.erase(parsed.erasures, shared)
        try:
            hashes = self.model.learn(parsed.batch, parsed.targets, shared)
        except LimitReached as full:
            row = parsed.rows[full.learned]
            if full.learned and parsed.rows[full.learned - 1] == row:  # Half of a change was learned.
                half = parsed.targets.part(full.learned - 1, full.learned)
                undoing = half._replace(weights=-half.weights)
                self.model.learn(parsed.batch.part(full.learned - 1, full.learned), undoing, shared)
            self._account(records.take(range(row)), parsed)
            where = f"partition {records['partition'][row]} offset {records['offset'][row]}"
            raise LimitReached(f"{full} at {where}") from None
        self._account(records, parsed)
        return hashes

    def _account(self, records: Records, parsed: Parsed) -> None:
        for row, fault in parsed.faults:
            if row < len(records):
                self.coverage.reject(fault.reason)
        self.coverage.marks |= {partition: mark for row, partition, mark in parsed.marks if row < len(records)}
        for partition, last in last_records(records).items():
            self.coverage.last_records[partition] = last
            self.coverage.advance(partition, last.offset + 1)

    def advance(self, offsets: Offsets) -> None:
        for (_, partition), offset in offsets.items():
            self.coverage.advance(partition, offset)
