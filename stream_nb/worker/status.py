"""What a replica says of itself. It leaves that in the snapshot location, where `status` finds every replica's."""

import contextlib
import hashlib

import msgspec

from stream_nb.snapshots.storage import Storage
from stream_nb.worker.settings import Snapshots

# A note is written again this often even if nothing has changed, and so is known to be a dead replica's in the end.
RENEW_SECONDS, SILENT_SECONDS, FORGET_SECONDS = 10.0, 45.0, 3600.0


class CatchingUp(msgspec.Struct, frozen=True):
    """Of the offsets that lay between the snapshot and the end of the labels topic at the start."""

    done: int
    total: int
    seconds_left: int | None

    def __str__(self) -> str:
        left = f", about {self.seconds_left:,} s left" if self.seconds_left else ""
        return f"{self.done:,} of {self.total:,} offsets ({100 * self.done // max(self.total, 1)}%){left}"


class ReplicaStatus(msgspec.Struct, frozen=True, kw_only=True):
    """`paused` names the limit that has stopped learning. `checksum` is of each class's labels at those `offsets`."""

    replica: str
    model: str
    labels_learned: int
    offsets: dict[int, int]
    checksum: str
    ready: bool
    catching_up: CatchingUp | None
    paused: str | None
    written_at: float = 0.0


class Notes:
    """Its methods raise `SnapshotError`."""

    def __init__(self, snapshots: Snapshots) -> None:
        self._folder, self._storage = f"{snapshots.location.rstrip('/')}/replicas", Storage(snapshots.options)

    def write(self, status: ReplicaStatus) -> None:
        self._storage.write(self._url(status.replica), msgspec.json.encode(status))

    def remove(self, replica: str) -> None:
        self._storage.remove(self._url(replica))

    def read(self) -> list[ReplicaStatus]:
        found = []
        for name in self._storage.names(self._folder):
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):  # It has just stopped, or is no note.
                found.append(msgspec.json.decode(self._storage.read(f"{self._folder}/{name}"), type=ReplicaStatus))
        return sorted(found, key=lambda status: status.replica)

    def _url(self, replica: str) -> str:
        return f"{self._folder}/{hashlib.sha256(replica.encode()).hexdigest()[:16]}.json"
