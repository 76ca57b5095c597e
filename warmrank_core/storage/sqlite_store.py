"""The embedded store."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from warmrank_core.clock import now_us, to_us
from warmrank_core.errors import UnavailableError
from warmrank_core.storage.sqlite_database import Database

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB);
    CREATE TABLE IF NOT EXISTS members (
        team TEXT, member TEXT, value BLOB, until_us INTEGER, PRIMARY KEY (team, member)
    );
    CREATE TABLE IF NOT EXISTS leases (name TEXT PRIMARY KEY, holder TEXT, until_us INTEGER);
"""


class SqliteStore:
    def __init__(self, path: Path) -> None:
        # NORMAL may lose the last writes in a power cut, but never corrupts the file.
        self._writer = Database(path, _SCHEMA, "NORMAL")
        # Its own connection, so that ranking never queues behind a write.
        self._reader = Database(path, _SCHEMA, "NORMAL")
        self._cannot_announce: str | None = None

    def get(self, key: str) -> bytes | None:
        rows = self._reader.query("SELECT value FROM entries WHERE key = ?", (key,))
        return rows[0][0] if rows else None

    def put(self, values: Mapping[str, bytes]) -> None:
        with self._writer.transaction() as connection:
            connection.executemany(
                "INSERT INTO entries VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value",
                values.items(),
            )

    def delete(self, keys: Sequence[str]) -> None:
        with self._writer.transaction() as connection:
            deleted = connection.executemany("DELETE FROM entries WHERE key = ?", zip(keys)).rowcount
        if deleted > 0:
            self._writer.scrub()

    def announce(self, group: str, member: str, value: bytes, ttl_s: float) -> None:
        try:
            with self._writer.transaction() as connection:
                connection.execute("DELETE FROM members WHERE until_us <= ?", (now_us(),))
                row = group, member, value, now_us() + to_us(ttl_s)
                connection.execute("REPLACE INTO members VALUES (?, ?, ?, ?)", row)
        except UnavailableError as error:
            self._cannot_announce = str(error)
            raise
        self._cannot_announce = None

    def members(self, group: str) -> dict[str, bytes]:
        # A full disk can still be read, and would make every member look dead.
        if cause := self._cannot_announce:
            raise UnavailableError(cause)
        sql = "SELECT member, value FROM members WHERE team = ? AND until_us > ?"
        return dict(self._reader.query(sql, (group, now_us())))

    def lease(self, name: str, holder: str, ttl_s: float) -> bool:
        with self._writer.transaction() as connection:
            connection.execute("DELETE FROM leases WHERE until_us <= ?", (now_us(),))
            taken = connection.execute(
                "INSERT INTO leases VALUES (?, ?, ?) ON CONFLICT (name) "
                "DO UPDATE SET until_us = excluded.until_us WHERE holder = excluded.holder",
                (name, holder, now_us() + to_us(ttl_s)),
            )
            return taken.rowcount == 1
