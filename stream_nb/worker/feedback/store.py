"""The changelog's entries in SQLite. It is only a cache: what it lacks is read again."""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from stream_nb.errors import Unavailable
from stream_nb.worker.feedback.entries import decode_stored, open_entry
from stream_nb.worker.feedback.ledger import Entry

_SCHEMA = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA cache_size = -32768;
    PRAGMA wal_autocheckpoint = 16384;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS entries (id BLOB UNIQUE, part INTEGER, waiting INTEGER, until REAL, entry BLOB);
    CREATE INDEX IF NOT EXISTS due ON entries (part, waiting, until);
    CREATE TABLE IF NOT EXISTS progress (part INTEGER PRIMARY KEY, changelog TEXT, next_offset INTEGER);
    CREATE TABLE IF NOT EXISTS scrubbed (tenant BLOB PRIMARY KEY);
    COMMIT;
"""
_MOST_AT_ONCE = 900  # Under the oldest SQLite's limit on parameters.


class StoreFailed(Unavailable):
    """Opening the store again may work. A damaged file has been removed, and will be rebuilt."""


class Store:
    """Each process takes the first file in the folder that no other has locked."""

    def __init__(self, folder: Path, changelog: str) -> None:
        self._changelog = changelog
        for number in itertools.count():
            self._path = folder / f"{number}.sqlite"
            with self._explained():
                folder.mkdir(0o700, parents=True, exist_ok=True)
                if self._try_to_open():
                    break
        with self._explained():
            others = self._db.execute("SELECT part FROM progress WHERE changelog != ?", [changelog]).fetchall()
        for (partition,) in others:
            self.clear(partition)

    def _try_to_open(self) -> bool:
        # Not by opening the file: closing any descriptor of it would drop this process's locks.
        if not self._path.exists():
            self._path.touch(0o600)
        self._db = sqlite3.connect(self._path, timeout=0)
        try:
            self._db.executescript(_SCHEMA)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            self._db.close()
            return False
        return True

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise StoreFailed(f"cannot use the feedback store {self._path}: {error}") from error
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            self._db.close()
            for file in self._path.parent.glob(f"{self._path.name}*"):
                file.unlink()
            raise StoreFailed(f"the feedback store {self._path} was damaged ({error}), and is being rebuilt") from error

    def close(self) -> None:
        self._db.close()

    def progress(self) -> dict[int, int]:
        """The next changelog offset of each partition that has one."""
        with self._explained():
            return dict(self._db.execute("SELECT part, next_offset FROM progress"))

    def apply(self, records: Iterable[tuple[bytes, int, bytes | None]], progress: dict[int, int]) -> None:
        """Store changelog records (id, partition, entry or None) and the offsets after them, as one."""
        last = {key: (partition, raw) for key, partition, raw in records}
        rows = [(key, partition, *decode_stored(raw).deadline, raw) for key, (partition, raw) in last.items() if raw]
        with self._explained(), self._db:
            if len(rows) < len(last):
                self._db.execute("DELETE FROM scrubbed")
                self._db.executemany(
                    "DELETE FROM entries WHERE id = ?", [[key] for key, (_, raw) in last.items() if not raw]
                )
            self._db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?)", rows)
            marks = [(partition, self._changelog, offset) for partition, offset in progress.items()]
            self._db.executemany("INSERT OR REPLACE INTO progress VALUES (?, ?, ?)", marks)

    def entries(self, ids: Sequence[bytes], now: float) -> dict[bytes, Entry]:
        found: dict[bytes, Entry] = {}
        with self._explained():
            for start in range(0, len(ids), _MOST_AT_ONCE):
                some = ids[start : start + _MOST_AT_ONCE]
                query = f"SELECT id, entry FROM entries WHERE id IN ({','.join('?' * len(some))})"
                found |= {key: open_entry(decode_stored(raw), now) for key, raw in self._db.execute(query, some)}
        return found

    def due(self, partition: int, *, waiting: bool, before: float, most: int) -> list[bytes]:
        """Ids whose waiting feedback, or else whose query, expires before a time."""
        with self._explained():
            query = "SELECT id FROM entries WHERE part = ? AND waiting = ? AND until < ? LIMIT ?"
            return [key for (key,) in self._db.execute(query, [partition, waiting, before, most])]

    def starting_with(self, prefix: bytes, most: int) -> list[tuple[bytes, int]]:
        """Ids, each with its partition. What follows the prefix must be UTF-8."""
        with self._explained():
            query = "SELECT id, part FROM entries WHERE id >= ? AND id < ? LIMIT ?"
            return self._db.execute(query, [prefix, prefix + b"\xff", most]).fetchall()

    def scrub(self, erased: frozenset[bytes]) -> None:
        """Leave nothing that was deleted in the file or its log. It rewrites the file, once an erasure."""
        with self._explained():
            if erased <= {tenant for (tenant,) in self._db.execute("SELECT tenant FROM scrubbed")}:
                return
            self._db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")
            with self._db:
                self._db.executemany("INSERT OR IGNORE INTO scrubbed VALUES (?)", zip(erased))

    def owe_scrub(self) -> None:
        with self._explained(), self._db:
            self._db.execute("DELETE FROM scrubbed")

    def forget(self, ids: Iterable[bytes]) -> None:
        with self._explained(), self._db:
            self._db.executemany("DELETE FROM entries WHERE id = ?", zip(ids))

    def clear(self, partition: int) -> None:
        with self._explained(), self._db:
            self._db.execute("DELETE FROM entries WHERE part = ?", [partition])
            self._db.execute("DELETE FROM progress WHERE part = ?", [partition])
