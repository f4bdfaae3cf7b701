"""The stage that reads the labels topic into the live model, and decides when that refits and saves."""

import logging
from collections.abc import Mapping

from stream_nb.errors import LimitReached, SnapshotError
from stream_nb.events.parser import Parsed
from stream_nb.model.columns.times import UNREADABLE
from stream_nb.serving.continuity import require_continued
from stream_nb.serving.decisions import about_stray_thresholds
from stream_nb.serving.label_reader import SLICE
from stream_nb.serving.live_model import LiveModel
from stream_nb.transport.base import Consumer, Offsets, Producer, Records, Topic
from stream_nb.worker.resuming import require_unbroken
from stream_nb.worker.runtime.dead_letters import dead_letters_for
from stream_nb.worker.runtime.stage import IDLE_POLL_SECONDS, Context, Stage, Turns
from stream_nb.worker.stages.corrections import Corrections
from stream_nb.worker.stages.quality import LiveQuality
from stream_nb.worker.status import CatchingUp

log = logging.getLogger(__name__)

_QUIET_SECONDS = 0.4
_REFIT_EVERY_SECONDS = 30.0
# After a refit, the next waits this many times as long as it took, up to a limit.
_REST_FACTOR, _LONGEST_REST_SECONDS = 9, 10.0
# Under load, labels gather for this long, which leaves the processor to queries.
_PACE_SECONDS = 0.02
_CATCHING_UP_POLL_SECONDS = 0.05
# If catching up has had no label for this long, the topic may end sooner than it did.
_RECHECK_ENDS_SECONDS = 5.0
_MOST_UNDATED_IN_A_ROW = 1000
_LOG_PROGRESS_SECONDS = 10.0


class Learning(Stage):
    """`ends` are where the labels topic ended at the start. Answers begin once the model has got there."""

    def __init__(self, context: Context, topics: Mapping[str, Topic], live: LiveModel, ends: Offsets) -> None:
        super().__init__("learning", context)
        self._topics, self._live, self._ends = topics, live, ends
        self._corrections, self._quality = Corrections(), LiveQuality(self.metrics)
        self.progress.topics, self.progress.outputs = [live.topic], [self.settings.topics.dead_letters]
        # The limit that has stopped learning, if one has.
        self.paused: str | None = None
        self._has_connected = self._warned_of_thresholds = self._warned_of_times = False
        # It stays False if learning pauses before it reaches `ends`.
        self.caught_up = False
        self._unanswered_classes = self._undated = 0
        self._full_tenants = frozenset[str]()
        self._last_label = self._last_fit = self._last_save = self._rested_at = self.clock.monotonic()
        self._began, self._first_offsets = self.clock.monotonic(), sum(live.offsets.values())
        self._logged_progress_at = self._began
        self._report()

    def catching_up(self) -> CatchingUp | None:
        """None once it has. Any thread may call it."""
        if self.caught_up:
            return None
        reached = self.progress.reached
        done = sum(reached.values()) - self._first_offsets
        left = sum(max(end - reached.get(partition, 0), 0) for partition, end in self._ends.items())
        rate = done / max(self.clock.monotonic() - self._began, 1e-3)
        return CatchingUp(done, done + left, round(left / rate) if done and not self.paused else None)

    def session(self) -> Turns:
        if not self.paused:
            try:
                yield from self._follow_labels()
            except LimitReached as full:
                self.paused, self.progress.blocked_by = str(full), "learning is paused"
                self.metrics.learning_paused.set(1)
                log.error("learning is paused: %s. Answers go on. Change that setting and restart", full)
                self._report()
        while self.paused and self.running():
            self._housekeeping()
            yield IDLE_POLL_SECONDS

    def _follow_labels(self) -> Turns:
        self.progress.reconnect.clear()
        live, topic = self._live, self._topics[self._live.topic]
        self._save_if_due()  # Snapshots go on while Kafka is away.
        if self._has_connected:
            require_unbroken(self.client, live.coverage(), live.topic, topic)
        self._has_connected = True
        live.extend_to(topic.partitions)
        with self.client.consumer() as consumer, self.producer() as producer:
            consumer.assign(live.offsets)
            while self.running() and not self.progress.reconnect.is_set():
                self._housekeeping()
                yield self._learn_next_poll(consumer, producer)

    def _learn_next_poll(self, consumer: Consumer, producer: Producer) -> float:
        """Returns how many seconds to rest."""
        live, answering = self._live, self._live.predictor is not None
        records = consumer.poll(IDLE_POLL_SECONDS if answering else _CATCHING_UP_POLL_SECONDS)
        polled = self.clock.monotonic()
        if live.has_new_leader(records):
            require_continued(self.client, live.coverage(), self._topics[live.topic])
        for part in records.slices(SLICE):
            self._learn(part, producer)
        live.advance(consumer.positions())  # A partition's last record may be a transaction marker.
        self.progress.reached, self.progress.blocked_by = live.offsets, None
        if not records:
            if self.summary.offsets != {partition: offset for (_, partition), offset in self.progress.reached.items()}:
                self._report()
            if not answering and polled - self._last_label > _RECHECK_ENDS_SECONDS:
                self._lower_ends(consumer)
            return 0.0
        self._last_label = self.clock.monotonic()
        self._report()
        return max(0.0, polled + _PACE_SECONDS - self._last_label) if answering else 0.0

    def _lower_ends(self, consumer: Consumer) -> None:
        """An unclean election may have taken labels that were still to be read."""
        latest = consumer.latest(list(self._ends))
        self._ends = {partition: min(end, latest[partition]) for partition, end in self._ends.items()}

    def _learn(self, records: Records, producer: Producer) -> None:
        parsed = self._live.parse(records)
        # A bad label is on record as a dead letter before any snapshot can pass over it.
        for letters in dead_letters_for(self, records, parsed.faults):
            producer.send(letters)
            producer.flush()
        self._corrections.note(self._live.learn(records, parsed), self.clock.monotonic())
        if (path := self.settings.serving.events.time) and not self._warned_of_times:
            self._check_times(parsed, path)
        self.metrics.labels.inc(len(parsed.rows))

    def _check_times(self, parsed: Parsed, path: str) -> None:
        dated = (parsed.targets.times > UNREADABLE).any()
        self._undated = 0 if dated else self._undated + len(parsed.rows)
        if parsed.unreadable_times(path) or self._undated >= _MOST_UNDATED_IN_A_ROW:
            self._warned_of_times = True
            log.error(
                "labels have no time at %s, or one that is neither ISO 8601 nor a number, or one far in the future. "
                "They are learned, but the recent memory lacks them",
                path,
            )

    def _housekeeping(self) -> None:
        now, live = self.clock.monotonic(), self._live
        for predicted in self._corrections.new_labels(now):
            self._quality.observe(predicted)
        if live.predictor is None:
            self.caught_up = all(self.progress.reached.get(p, 0) >= end for p, end in self._ends.items())
            if self.caught_up or self.paused:
                self._start_answering()
            elif now - self._logged_progress_at >= _LOG_PROGRESS_SECONDS:
                self._logged_progress_at = now
                log.info("catching up with %s: %s", live.topic, self.catching_up())
        elif live.stale and now >= self._rested_at:
            quiet = now - self._last_label >= _QUIET_SECONDS
            if quiet or now - self._last_fit >= _REFIT_EVERY_SECONDS:
                self._refit()
            elif live.due:
                self._refit(only_what_is_due=True)
        self._save_if_due()

    def _start_answering(self) -> None:
        self._refit()
        self._live.start_answering()
        learned = self._live.summary().labels_learned
        if self.caught_up:
            log.info("caught up with %s: %d labels learned", self._live.topic, learned)
        else:
            log.error("answering with only %d labels, and not ready", learned)

    def _refit(self, *, only_what_is_due: bool = False) -> None:
        began = self.clock.monotonic()
        self._live.refit(only_what_is_due=only_what_is_due)
        ended = self.clock.monotonic()
        self._rested_at = ended + min(_REST_FACTOR * (ended - began), _LONGEST_REST_SECONDS)
        if not self._live.stale:
            self._last_fit = ended
        self._report()

    def _save_if_due(self) -> None:
        if self.clock.monotonic() - self._last_save >= self.settings.snapshots.every_seconds:
            try:
                self.save()
            except SnapshotError as error:
                log.error("%s; learning goes on, and the last snapshot still stands", error)

    def save(self) -> None:
        """Take a snapshot if anything was read since the last. Any thread may call it."""
        try:
            if self._live.has_unsaved_labels:
                self._refit()
                with self.metrics.snapshot_failures.count_exceptions(), self.metrics.snapshot_seconds.time():
                    self._live.save()
            self.metrics.snapshot_is_current()
        finally:
            self._last_save = self.clock.monotonic()

    def _report(self) -> None:
        self.progress.reached, summary = self._live.offsets, self._live.summary()
        self.summary = summary  # For other threads, which must not wait for a refit.
        self.metrics.describe_model(summary)
        if not self._warned_of_thresholds and summary.labels_learned >= self.settings.serving.review.min_labels:
            warning = about_stray_thresholds(self.settings.serving.review, summary.class_names)
            if warning:
                log.error("%s", warning)
                self._warned_of_thresholds = True
        for name in summary.full_tenants - self._full_tenants:
            log.error(
                "the tenant %r has reached model.limits.tenant_bytes, and keeps only a sample of its labels", name
            )
        self._full_tenants = summary.full_tenants
        if summary.unanswered_classes > self._unanswered_classes:
            self._unanswered_classes = summary.unanswered_classes
            log.error(
                "%d learned class(es) have no share in model.priors, so are never answered: see `inspect`",
                summary.unanswered_classes,
            )
