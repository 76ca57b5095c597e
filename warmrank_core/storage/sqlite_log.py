"""The embedded log: a row for each appended batch, deleted once it is committed."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from warmrank_core.clock import now_us
from warmrank_core.storage.seams import Messages, Poll
from warmrank_core.storage.sqlite_database import Database

# `last` numbers a batch's last message. AUTOINCREMENT remembers the highest after every row has gone.
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS batches (
        last INTEGER PRIMARY KEY AUTOINCREMENT, count INTEGER, arrived_us INTEGER, body BLOB
    )
"""
_END = "coalesce((SELECT seq FROM sqlite_sequence), 0)"
_IDLE_S = 0.05
_decode = msgspec.msgpack.Decoder(list[bytes]).decode


class SqliteLog:
    def __init__(self, path: Path, topic: str) -> None:
        self._path = path
        self._topic = topic
        self._database = Database(path, _SCHEMA, "FULL")

    def append(self, values: Sequence[bytes]) -> None:
        if not values:
            return
        body = msgspec.msgpack.encode(values)
        with self._database.transaction() as connection:
            # Stamped under the write lock, which is what lets a reader vouch for `read_until_us`.
            connection.execute(
                f"INSERT INTO batches VALUES ({_END} + :count, :count, :now, :body)",
                {"count": len(values), "now": now_us(), "body": body},
            )

    def reader(self) -> "SqliteLogReader":
        return SqliteLogReader(Database(self._path, _SCHEMA, "FULL"), self._topic)

    def close(self) -> None:
        self._database.close()


class SqliteLogReader:
    """The log has one partition: readers that run at once each get whatever none has committed."""

    def __init__(self, database: Database, topic: str) -> None:
        self._database = database
        self._topic = topic
        self._returned = 0
        self._committed = 0

    def poll(self, max_messages: int, timeout_s: float) -> Poll:
        deadline = time.monotonic() + timeout_s
        messages = Messages(self._topic, [], [])
        position = self._returned
        while True:
            position = self._gather(messages, position, max_messages)
            left_s = deadline - time.monotonic()
            if len(messages.values) >= max_messages or left_s <= 0:
                break
            time.sleep(min(_IDLE_S, left_s))
        read_until_us, lag = self._waiting_after(position)
        # Only now, so that a poll that fails leaves its messages for the next.
        self._returned = position
        return Poll([messages] if messages.values else [], read_until_us, lag)

    def commit(self) -> None:
        if self._committed == self._returned:
            return
        with self._database.connection() as connection:
            connection.execute("DELETE FROM batches WHERE last <= ?", (self._returned,))
            self._committed = self._returned
            # Shrinking under a backlog would move the very pages that are about to be deleted.
            if not connection.execute("SELECT 1 FROM batches LIMIT 1").fetchall():
                connection.executescript("PRAGMA incremental_vacuum")
        self._database.scrub()

    def close(self) -> None:
        self._database.close()

    def _gather(self, messages: Messages, position: int, max_messages: int) -> int:
        sql = "SELECT last, arrived_us, body FROM batches WHERE last > ? ORDER BY last"
        with self._database.connection() as connection, closing(connection.execute(sql, (position,))) as rows:
            for last, arrived_us, body in rows:
                values = _decode(body)
                messages.values += values
                messages.arrived_us += [arrived_us] * len(values)
                position = last
                if len(messages.values) >= max_messages:
                    break
        return position

    def _waiting_after(self, position: int) -> tuple[int, int]:
        """When the first unread message arrived (now, if there is none), and how many are unread."""
        sql = f"SELECT arrived_us, {_END} - last + count FROM batches WHERE last > ? ORDER BY last LIMIT 1"
        with self._database.transaction() as connection:
            arrived_us, lag = connection.execute(sql, (position,)).fetchone() or (now_us(), 0)
        return arrived_us, lag
