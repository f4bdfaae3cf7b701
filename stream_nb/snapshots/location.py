"""A folder of snapshots that any number of replicas share.

A snapshot is named for the sum of its offsets, so the newest is the one that has read the most,
whatever any clock says. `start.snb` records where the model began. It is written once, by
whichever replica is first, and never removed.
"""

import logging
import re
from collections.abc import Mapping
from typing import Any

from stream_nb.errors import CorruptSnapshot, SnapshotError
from stream_nb.snapshots.format import HEAD_BYTES, Snapshot, Stored, decode, encode, is_snapshot
from stream_nb.snapshots.storage import Storage, local_path, shown

log = logging.getLogger(__name__)

START = "start.snb"
_NUMBERED = re.compile(r"[0-9]{20}\.snb")


class Location:
    def __init__(
        self, url: str, options: Mapping[str, Any] | None = None, keep: int = 3, storage: Storage | None = None
    ) -> None:
        self.name = shown(url)
        self._url, self._keep = url.rstrip("/"), keep
        self._storage = storage or Storage(options)

    def newest(self) -> Stored | None:
        """The newest whole snapshot, or None if there are none. Raises if none of them is whole."""
        tried, names = None, self._candidates()
        while names != tried:
            try:
                return self._first_whole(names)
            except FileNotFoundError:  # Another replica pruned it, so there is a newer one.
                tried, names = names, self._candidates()
        raise SnapshotError(f"{self.name} lists {names[0]}, which cannot be read")

    def _candidates(self) -> list[str]:
        names = self._storage.names(self._url)
        if own := _own(names):
            return own
        placed = [
            name
            for name in names
            if name.endswith(".snb") or is_snapshot(self._storage.read(self._at(name), HEAD_BYTES))
        ]
        if len(placed) > 1:
            raise SnapshotError(f"{self.name} holds {' and '.join(placed)}: leave one to start from")
        return placed

    def has_begun(self) -> bool:
        """Whether a worker has written here. Until then, a snapshot put here is the one to start from."""
        return bool(_own(self._storage.names(self._url)))

    def _first_whole(self, names: list[str]) -> Stored | None:
        for name in names:
            try:
                return decode(self._storage.read(self._at(name)), shown(self._at(name)))
            except CorruptSnapshot as error:
                log.error("%s; trying the snapshot before it", error)
        if names:
            raise CorruptSnapshot(
                f"no snapshot in {self.name} is whole: restore one, or empty it to learn the topic again"
            )
        return None

    def start(self) -> Stored | None:
        """The snapshot that the model began with."""
        return self._first_whole([START]) if START in self._storage.names(self._url) else None

    def begin(self, snapshot: Snapshot) -> bool:
        """Record where the model starts. False if another replica has already done so."""
        try:
            self._storage.write(self._at(START), encode(snapshot), exclusive=True)
        except FileExistsError:
            if not self.has_begun():
                raise SnapshotError(f"cannot write {START} in {self.name}: something else has that name") from None
            return False
        return True

    def save(self, data: bytes, offsets: Mapping[int, int]) -> None:
        newest = f"{sum(offsets.values()):020d}.snb"
        self._storage.write(self._at(newest), data)
        numbered = sorted(filter(_NUMBERED.fullmatch, self._storage.names(self._url)))
        for name in numbered[: -self._keep]:
            if name != newest:
                self._storage.remove(self._at(name))

    def _at(self, name: str) -> str:
        return f"{self._url}/{name}"


def _own(names: list[str]) -> list[str]:
    """Those that workers wrote, newest first."""
    numbered = sorted(filter(_NUMBERED.fullmatch, names), reverse=True)
    return [*numbered, START] if START in names else numbered


def holds_a_snapshot(url: str) -> bool:
    """Whether it is for `read_snapshot`, where a config might have been given instead."""
    if (path := local_path(url)) is None or path.is_dir() or path.suffix == ".snb":
        return True
    return path.is_file() and is_snapshot(Storage().read(url, HEAD_BYTES))


def read_snapshot(url: str, options: Mapping[str, Any] | None = None) -> Stored:
    """Read a file, or the newest snapshot of a location."""
    storage = Storage(options)
    try:
        if not storage.is_folder(url):
            return decode(storage.read(url), shown(url))
    except FileNotFoundError:
        raise SnapshotError(f"{shown(url)} does not exist") from None
    if (stored := Location(url, options).newest()) is None:
        raise SnapshotError(f"{shown(url)} holds no snapshot")
    return stored


def snapshot_target(url: str, options: Mapping[str, Any] | None = None) -> str:
    """The file to write for `url`: itself, or one in it if it is an empty location."""
    storage = Storage(options)
    if not storage.is_folder(url):
        return url
    if any(name.endswith(".snb") for name in storage.names(url)):
        raise SnapshotError(f"{shown(url)} already holds snapshots: give a file or an empty folder")
    return url.rstrip("/") + "/model.snb"


def write_snapshot(snapshot: Snapshot, url: str, options: Mapping[str, Any] | None = None) -> None:
    """Refit the calibrator and write the snapshot."""
    snapshot.model.calibrate()
    Storage(options).write(snapshot_target(url, options), encode(snapshot))
