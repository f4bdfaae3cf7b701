"""The stage that keeps this replica's note in the snapshot location up to date."""

import contextlib
import logging
from collections.abc import Callable

import msgspec

from stream_nb.errors import SnapshotError
from stream_nb.worker.runtime.stage import Context, Stage, Turns
from stream_nb.worker.status import FORGET_SECONDS, RENEW_SECONDS, Notes, ReplicaStatus

log = logging.getLogger(__name__)

_EVERY_SECONDS = 2.0


class Reporting(Stage):
    def __init__(self, context: Context, status: Callable[[], ReplicaStatus]) -> None:
        super().__init__("reporting", context)
        self._status, self._notes = status, Notes(context.settings.snapshots)

    def session(self) -> Turns:
        written, written_at, failing = None, 0.0, False
        with contextlib.suppress(SnapshotError):
            for note in self._notes.read():
                if self.clock.time() - note.written_at > FORGET_SECONDS:
                    self._notes.remove(note.replica)
        while self.running():
            status, now = self._status(), self.clock.time()
            if status != written or now - written_at >= RENEW_SECONDS:
                try:
                    self._notes.write(msgspec.structs.replace(status, written_at=now))
                    written, written_at, failing = status, now, False
                except SnapshotError as error:
                    if not failing:
                        log.warning("%s, so `stream-nb status` will not show this replica", error)
                    failing = True
            yield _EVERY_SECONDS if status.ready else _EVERY_SECONDS / 4
        with contextlib.suppress(SnapshotError):
            self._notes.remove(self._status().replica)
