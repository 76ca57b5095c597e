"""Counting a worker's calls. Workers share their counts through the store, so each can speak for all."""

import asyncio
import os
import socket
import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
import numpy as np
from msgspec import Struct

from serving.messages import Receipt
from serving.replica import Replica
from warmrank_core.errors import UnavailableError

BOUNDS_S = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.1, 0.25, 1.0)
_GROUP = "traffic"
_EVERY_S, _LAPSES_S = 1.0, 8.0
_RECENT_CALLS, _RECENT_S = 1000, 60


class Tally(Struct):
    """One worker's counts since it started."""

    server: str
    worker: int
    # Route, status and count.
    calls: list[tuple[str, int, int]]
    # Rank calls within each of `BOUNDS_S` and above the one before; then those above all.
    rank_buckets: list[int]
    rank_seconds: float
    recent_rank_seconds: list[float]
    accepted: int
    refused: int
    dropped_queries: int
    loaded_version: int | None


class Latency(Struct):
    """Of each worker's last 1,000 rank calls, those of the last minute. Null if there were none."""

    calls: int
    p50_ms: float | None
    p99_ms: float | None


class Traffic:
    """Runs on the event loop, so counting needs no lock."""

    def __init__(self, replica: Replica) -> None:
        self._replica, self._store = replica, replica.operations.store
        self.server = f"{socket.gethostname()}:{replica.settings.serving.port}"
        self._calls: Counter[tuple[str, int]] = Counter()
        self._rank_buckets, self._rank_seconds = [0] * (len(BOUNDS_S) + 1), 0.0
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_CALLS)
        self._accepted = self._refused = 0
        # Announcements go out in order, or a counter could seem to fall.
        self._announcing = asyncio.Lock()

    def note_call(self, route: str, status: int) -> None:
        self._calls[route, status] += 1

    def note_rank(self, started_s: float) -> None:
        """`started_s` is from `time.perf_counter`."""
        took_s = time.perf_counter() - started_s
        self._rank_buckets[bisect_left(BOUNDS_S, took_s)] += 1
        self._rank_seconds += took_s
        self._recent.append((started_s, took_s))

    def note_events(self, receipt: Receipt) -> None:
        self._accepted += receipt.accepted
        self._refused += len(receipt.refused)

    async def tallies(self) -> list[Tally]:
        """Of every worker of every server; while the store is down, of this worker alone."""
        try:
            await self._announce()
            found = await asyncio.to_thread(self._store.members, _GROUP)
        except UnavailableError:
            return [self._tally()]
        return [msgspec.json.decode(value, type=Tally) for value in found.values()]

    async def latency(self) -> Latency:
        seconds = [took_s for tally in await self.tallies() for took_s in tally.recent_rank_seconds]
        if not seconds:
            return Latency(0, None, None)
        return Latency(len(seconds), *(np.percentile(seconds, [50, 99]) * 1000).tolist())

    @asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        sharing = asyncio.create_task(self._share_on())
        try:
            yield
        finally:
            sharing.cancel()
            with suppress(UnavailableError):
                await self._announce(lapses_s=0)

    async def _share_on(self) -> None:
        while True:
            with suppress(UnavailableError):
                await self._announce()
            await asyncio.sleep(_EVERY_S)

    async def _announce(self, lapses_s: float = _LAPSES_S) -> None:
        async with self._announcing:
            name, value = f"{self.server}:{os.getpid()}", msgspec.json.encode(self._tally())
            await asyncio.to_thread(self._store.announce, _GROUP, name, value, lapses_s)

    def _tally(self) -> Tally:
        live, since_s = self._replica.versions.live, time.perf_counter() - _RECENT_S
        return Tally(
            server=self.server,
            worker=os.getpid(),
            calls=[(*key, count) for key, count in self._calls.items()],
            rank_buckets=self._rank_buckets.copy(),
            rank_seconds=self._rank_seconds,
            recent_rank_seconds=[took_s for started_s, took_s in self._recent if started_s > since_s],
            accepted=self._accepted,
            refused=self._refused,
            dropped_queries=self._replica.queries.dropped,
            loaded_version=live.version if live else None,
        )
