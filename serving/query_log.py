"""Logging queries off the request path. While the log is down they wait in memory, up to a limit."""

import asyncio
import logging

from warmrank_core.errors import UnavailableError, WarmrankError
from warmrank_core.events.contract import MAX_EVENT_BYTES
from warmrank_core.storage.seams import Log

_MAX_WAITING_BYTES = 64 << 20
_SENT_AT_ONCE = 5000
logger = logging.getLogger(__name__)


class QueryLog:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self.is_failing = False
        self.dropped = 0

    def add(self, query: bytes) -> None:
        if len(query) > MAX_EVENT_BYTES:
            raise WarmrankError(
                f"with its features the query has {len(query):,} bytes, and the limit for an event is "
                f'{MAX_EVENT_BYTES:,}; lower `limit`, or send "log": false'
            )
        if self._waiting_bytes < _MAX_WAITING_BYTES:
            self._waiting.append(query)
            self._waiting_bytes += len(query)
            return
        self.dropped += 1
        if self.dropped.bit_count() == 1:
            logger.error("too many queries are waiting for the log; %d dropped so far", self.dropped)

    async def flush(self) -> None:
        for _ in range(0, len(self._waiting), _SENT_AT_ONCE):
            queries = self._waiting[:_SENT_AT_ONCE]
            try:
                await asyncio.to_thread(self._log.append, queries)
            except UnavailableError:
                self.is_failing = True
                raise
            del self._waiting[: len(queries)]
            self._waiting_bytes -= sum(map(len, queries))
            self.is_failing = False
