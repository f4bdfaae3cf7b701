"""The model of a running worker, with its offsets, its locks and its snapshots."""

import copy
import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

from stream_nb.errors import LimitReached
from stream_nb.events.parser import Parsed
from stream_nb.events.settings import Serving
from stream_nb.model.classes import Targets
from stream_nb.model.kernels import Ints
from stream_nb.model.scoring.measures import Outcomes, outcomes
from stream_nb.model.scoring.scorer import SharedScorer
from stream_nb.model.scoring.tailoring import tailor
from stream_nb.serving.continuity import require_same_topic
from stream_nb.serving.decisions import check_review, require_threshold_classes
from stream_nb.serving.label_reader import LabelReader
from stream_nb.serving.predictor import Predictor
from stream_nb.snapshots.coverage import Coverage
from stream_nb.snapshots.format import encode
from stream_nb.snapshots.location import Location
from stream_nb.snapshots.naming import lineage, short_hash
from stream_nb.transport.base import Offsets, Records, Topic

log = logging.getLogger(__name__)

# Between full refits, tenants with this many events are fitted at a time, so that learning never waits long.
_MOST_TENANTS_EVENTS = 5000


class Summary(NamedTuple):
    """`vocabularies` has each field's size. `unanswered_classes` are those to which given priors leave no share.

    `checksum` is of each class's labels, which is quick where the digest is not.
    """

    name: str
    offsets: dict[int, int]
    checksum: str
    labels_learned: int
    class_names: set[str]
    unanswered_classes: int
    bytes_held: int
    calibrated: bool
    vocabularies: dict[str, int]
    tenants: int
    full_tenants: frozenset[str]


class Learned(NamedTuple):
    """A hash of each event's content, and how well it had been predicted: None if the model could not yet answer."""

    hashes: Ints
    targets: Targets
    predicted: Outcomes | None


class LiveModel:
    """Any thread may call any method, in any order. No method talks to a broker.

    The statistics and the offsets change together, so a snapshot always holds one pass over what it has read.
    Answers wait only while a batch of labels is added to the tables: not for a refit or a snapshot.
    """

    def __init__(self, reader: LabelReader, location: Location, on_refit_failure: Callable[[], None]) -> None:
        self._reader, self._location, self._on_refit_failure = reader, location, on_refit_failure
        self._model, self._coverage = self._reader.model, self._reader.coverage
        self.topic = self._coverage.topic
        # None until `start_answering`, so that catching up builds no scorer.
        self.predictor: Predictor | None = None
        self._shared: SharedScorer | None = None
        # Held to read or change the model and its offsets. Answers take only the scorer's lock.
        self._lock = threading.RLock()
        # True if learning failed halfway, so that the statistics match no offsets.
        self._broken = False
        self._lineage = lineage(self._model.settings, reader.snapshot.serving, self._coverage)
        self._saved_offsets = {} if self._coverage.accepted_gaps else self._reader.offsets

    @property
    def offsets(self) -> Offsets:
        with self._lock:
            return self._reader.offsets

    def coverage(self) -> Coverage:
        """A copy."""
        with self._lock:
            return copy.deepcopy(self._coverage)

    def summary(self) -> Summary:
        with self._lock:
            model = self._model
            counts = zip(model.classes.names, model.classes.counts.tolist(), strict=False)
            return Summary(
                name=self._name(),
                offsets=self._coverage.next_offsets,
                checksum=short_hash([model.all_labels, {name: count for name, count in counts if count}], 8),
                labels_learned=model.all_labels,
                class_names=model.class_names(),
                unanswered_classes=len(model.unanswered_classes()),
                bytes_held=model.bytes_held,
                calibrated=model.calibrator is not None,
                vocabularies={field.name: field.size for field in model.fields},
                tenants=len(model.tenants.store.tenants) if model.tenants else 0,
                full_tenants=frozenset(model.tenants.store.full if model.tenants else ()),
            )

    @property
    def stale(self) -> bool:
        with self._lock:
            return self._model.stale

    @property
    def due(self) -> bool:
        with self._lock:
            return self._model.due

    def require_same_topic(self, topic: Topic) -> None:
        """Raises `SnapshotError` if the labels topic was recreated. It does not wait for a refit."""
        require_same_topic(self._coverage, self.topic, topic)

    def has_new_leader(self, records: Records) -> bool:
        with self._lock:
            return self._reader.has_new_leader(records)

    def parse(self, records: Records) -> Parsed:
        """Only for the thread that learns. It may wait for the schema registry, and holds no lock."""
        return self._reader.parse(records)

    def learn(self, records: Records, parsed: Parsed) -> Learned:
        """Learn the records and move past them. On `LimitReached` it stops before the label that did not fit."""
        with self._lock:
            predicted = self._test(parsed)
            try:
                hashes = self._reader.learn(records, parsed, self._shared)
            except BaseException as failure:
                self._broken |= not isinstance(failure, LimitReached)
                raise
            finally:
                self._rename()
            return Learned(hashes, parsed.targets, predicted)

    def _test(self, parsed: Parsed) -> Outcomes | None:
        if self._shared is None or not (parsed.targets.weights > 0).any():
            return None
        tailored = tailor(self._shared.scorer, parsed.batch, checked=False)
        if tailored.probabilities.shape[1] < 2:
            return None
        return outcomes(tailored.probabilities, tailored.true_columns(parsed.targets))

    def erased(self) -> frozenset[bytes]:
        """The keys of the tenants that have been erased. It does not wait for a refit."""
        return self._model.tenants.store.erased if self._model.tenants else frozenset()

    def advance(self, offsets: Offsets) -> None:
        """Move past offsets that hold no label, such as transaction markers."""
        with self._lock:
            self._reader.advance(offsets)
            self._rename()

    def _name(self) -> str:
        return f"{self._lineage}@{self._reader.position()}"

    def _rename(self) -> None:
        if self._shared and self._shared.name != self._name():
            self._shared.replace(self._shared.scorer)

    def serve_with(self, serving: Serving) -> None:
        """Take new `review` and `output` settings. Raises `InvalidSetting`, with no change."""
        with self._lock:
            model = self._model
            check_review(model, serving.review)
            if (classes := model.settings.named_classes) is not None:
                require_threshold_classes(serving.review, classes)
            self._reader.snapshot.serving = serving
            self._lineage = lineage(model.settings, serving, self._coverage)
            if self._shared and self.predictor:
                with self._shared.lock:
                    self._shared.install(self._shared.scorer)
                    self.predictor.serving = serving

    @property
    def serving(self) -> Serving:
        return self._reader.snapshot.serving

    def extend_to(self, partitions: int) -> None:
        with self._lock:
            self._coverage.extend_to(partitions)

    def start_answering(self) -> None:
        with self._lock:
            self.refit()
            if self._shared is None:
                self._shared = SharedScorer(self._model.build_scorer(), self._name)
                self.predictor = Predictor(self._shared, self._reader.snapshot.serving)

    def refit(self, *, only_what_is_due: bool = False) -> None:
        with self._lock:
            if self._broken or not self._model.stale:
                return
            try:
                if only_what_is_due:
                    self._model.refit_if_due(_MOST_TENANTS_EVENTS)
                else:
                    self._model.calibrate()
            except Exception:  # The statistics are untouched, and must still be saved.
                log.exception("the refit failed, so the last calibration stands")
                self._on_refit_failure()
            if self._shared:
                self._shared.replace(self._model.build_scorer())

    @property
    def has_unsaved_labels(self) -> bool:
        return self.offsets != self._saved_offsets

    def save(self) -> None:
        """Refit and take a snapshot, unless learning has failed halfway. Raises `SnapshotError`."""
        with self._lock:
            if self._broken:
                return
            self.refit()
            self._location.save(encode(self._reader.snapshot), self._coverage.next_offsets)
            self._saved_offsets = self._reader.offsets
            log.info("saved a snapshot of %d labels in %s", self._model.all_labels, self._location.name)
