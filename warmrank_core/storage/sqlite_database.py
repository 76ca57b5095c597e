"""One connection to an SQLite file that threads and processes share."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from warmrank_core.errors import UnavailableError

_BUSY_TIMEOUT_S = 10
_SCRUB_TIMEOUT_MS = 50
_WAL_BYTES = 16_000_000
_NEW_FILE = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"


class Database:
    """Connects on first use, so opening never fails and a disk that recovers is picked up again."""

    def __init__(self, path: Path, schema: str, synchronous: str) -> None:
        self._path = path.absolute()
        self._schema = schema
        self._synchronous = synchronous
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._must_scrub = False

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        with self._lock:
            try:
                return (self._connection or self._connect()).execute(sql, parameters).fetchall()
            except (sqlite3.Error, OSError) as error:
                raise self._unavailable(error) from error

    @contextmanager
    def connection(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                yield (connection := self._connection or self._connect())
                if self._must_scrub:
                    self._scrub(connection)
            except (sqlite3.Error, OSError) as error:
                raise self._unavailable(error) from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Holds the file's one write lock from the start."""
        with self.connection() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def scrub(self) -> None:
        """Empty the write-ahead file, where deleted rows linger; if it is busy, after a later use."""
        with self.connection():
            self._must_scrub = True

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
                self._connection = None

    def _scrub(self, connection: sqlite3.Connection) -> None:
        # Writers queue behind a checkpoint that waits for a reader.
        connection.execute(f"PRAGMA busy_timeout = {_SCRUB_TIMEOUT_MS}")
        with suppress(sqlite3.OperationalError):
            self._must_scrub = bool(connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
        connection.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_S * 1000}")

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # SQLite does not wait for a rival that is also switching a new file to WAL, so they take turns.
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            connection = sqlite3.connect(
                self._path, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
            )
            if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
                connection.executescript(_NEW_FILE)
        finally:
            os.close(folder)
        connection.execute(f"PRAGMA synchronous = {self._synchronous}")
        connection.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES}")
        # A forgotten user must not stay behind in free pages.
        connection.execute("PRAGMA secure_delete = ON")
        connection.executescript(self._schema)
        self._connection = connection
        return connection

    def _unavailable(self, error: Exception) -> UnavailableError:
        return UnavailableError(f"cannot use {self._path}: {error}")
