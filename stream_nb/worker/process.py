"""Run a worker: a thread for each stage, the HTTP port, and a stop by a deadline."""

import concurrent.futures
import gc
import logging
import sys
import threading
import time
from collections.abc import Callable

from stream_nb.errors import SnapshotError, StreamNBError
from stream_nb.serving.warm_up import warm_up
from stream_nb.snapshots.location import Location
from stream_nb.transport import client_for, client_name
from stream_nb.transport.base import persistently
from stream_nb.transport.settings import KafkaSettings
from stream_nb.worker.feedback.remembering import Remembering
from stream_nb.worker.metrics import Metrics
from stream_nb.worker.resuming import Start
from stream_nb.worker.runtime.stage import Context, Stage
from stream_nb.worker.settings import WorkerSettings
from stream_nb.worker.stages.reporting import Reporting
from stream_nb.worker.worker import Worker

log = logging.getLogger(__name__)

# After a stop is asked for: the stages' time to finish, and the deadline for the snapshot.
_DRAIN_SECONDS, _EXIT_SECONDS = 8.0, 25.0


class Process:
    def __init__(
        self, settings: WorkerSettings, start: Start, *, create: bool, reread: Callable[[], KafkaSettings]
    ) -> None:
        """Blocks until the model is loaded and its kernels are compiled. The port answers meanwhile."""
        self._worker: Worker | None = None
        self._failures: list[BaseException] = []
        self._settings, self._starting, self._port = settings, "loading the model", None
        client, snapshots = client_for(settings.kafka, reread), settings.snapshots
        context = Context(settings, client, client.clock, Metrics(settings.topics, client.clock))
        context.metrics.ready.set_function(lambda: self._why_not_ready() is None)
        if settings.http:
            from stream_nb.worker.http.server import Port, Probes  # noqa: PLC0415 - slow to import

            self._port = Port(settings.http, context, Probes(self._why_unhealthy, self._why_not_ready))
            served = "health, metrics and predictions" if settings.http.predict else "health and metrics"
            log.info("serving %s on %s port %d", served, *self._port.address)
        location = Location(snapshots.location, snapshots.options, snapshots.keep)
        self._started = worker = persistently(client, lambda: Worker(context, location, start, create=create))
        log.info("the Kafka client is %s", client_name(settings.kafka))
        self._starting = "loading or compiling kernels"
        warm_up(settings.model, dated=bool(settings.serving.events.time))
        # These serve those who ask from outside Kafka. They too have something to finish when they stop.
        self._outer_stages: list[Stage] = [Reporting(worker.context, worker.status)]
        if self._port and settings.http and settings.http.predict:
            from stream_nb.worker.http.predicting import Predicting  # noqa: PLC0415

            remembering = None
            if settings.topics.feedback:
                remembering = Remembering(worker.context, worker.join_owner, worker.live.erased)
                self._outer_stages.append(remembering)
            self._port.answer_with(Predicting(worker.context, remembering), lambda: worker.live.predictor)
        self._worker = worker

    def _why_unhealthy(self) -> str | None:
        return self._worker.why_unhealthy() if self._worker else None

    def _why_not_ready(self) -> str | None:
        return self._worker.why_not_ready() if self._worker else f"catching up with the labels: {self._starting}"

    def reload(self, read: Callable[[], WorkerSettings]) -> None:
        """Take `[review]` and `[output]` from what is read. If that fails, say so and change nothing."""
        try:
            wanted = read()
            self._started.reload(wanted)
        except StreamNBError as error:
            self._started.context.metrics.reload_failures.inc()
            log.error("the config was not reloaded, and nothing has changed: %s", error)
            return
        log.info("reloaded [review] and [output]")
        running = self._settings
        changed = [name for name in running.__struct_fields__ if getattr(running, name) != getattr(wanted, name)]
        changed = [name for name in changed if name != "serving"]
        if running.serving.events != wanted.serving.events:
            changed.append("events")
        if changed:
            log.warning("what has changed in %s needs a restart", ", ".join(f"[{name}]" for name in changed))

    def run(self, stop: threading.Event, between_waits: Callable[[], None]) -> None:
        """Block until `stop` is set or a stage fails. Threads that a dead broker holds may outlive the call."""
        worker = self._started
        # A thread that wants the GIL waits out the switch interval, several times for each query.
        sys.setswitchinterval(0.0005)
        # A full collection would walk all that the libraries loaded, and stall answers meanwhile.
        gc.freeze()
        threads = {
            stage: threading.Thread(target=self._take_turns, args=(stage,), name=stage.name, daemon=True)
            for stage in (*worker.stages, *self._outer_stages)
        }
        for thread in threads.values():
            thread.start()
        # Not `stop.wait()`. A signal that lands on another thread would never wake this one to run its
        # handler, and a handler that ran inside `wait` could deadlock on the event's own lock.
        while not stop.is_set() and not self._failures:
            time.sleep(0.05)
            between_waits()
        worker.stop()
        began = time.monotonic()
        if self._port:
            self._port.drain(_DRAIN_SECONDS / 2)
        for stage in self._outer_stages:
            stage.stop()
        for stage in (*worker.working_stages, *self._outer_stages):
            threads[stage].join(max(0, began + _DRAIN_SECONDS - time.monotonic()))
            if threads[stage].is_alive():
                log.warning("%s did not finish in time; what it left uncommitted will be done again", stage.name)
        saving = concurrent.futures.ThreadPoolExecutor(1).submit(worker.save)
        concurrent.futures.wait([saving], began + _EXIT_SECONDS - time.monotonic())
        if self._failures:
            raise self._failures[0]
        if not saving.done():
            raise SnapshotError("the last snapshot was not saved in time; a restart resumes from the one before")
        saving.result()

    def _take_turns(self, stage: Stage) -> None:
        try:
            while not stage.finished:
                rest = stage.turn()
                if not stage.in_session:
                    gc.collect()  # A failure's traceback holds its clients, and with them their threads and sockets.
                if rest:
                    stage.stopping.wait(rest)
        except BaseException as failure:
            self._failures.append(failure)
            self._started.stop()
