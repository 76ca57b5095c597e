"""The joiner in a process of its own, for use with Ray, which ends a process whose cluster goes away."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from typing import Any, ClassVar

from ingest.joiner import CACHE_BYTES, Joiner
from warmrank_core.collector import collect_rarely
from warmrank_core.errors import UnavailableError, WarmrankError
from warmrank_core.heartbeat import RoleReport
from warmrank_core.orphans import when_parent_ends
from warmrank_core.role_log import reporting_failure, start_logging
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files, open_store
from warmrank_core.storage.parts import PartReader
from warmrank_core.storage.seams import Store

REACHING_RAY = "reaching Ray"
_REACH_EVERY_S = 3.0
_ENVIRONMENT = {
    "PYTHONSAFEPATH": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_gcs_server_request_timeout_seconds": "10",
}


class JoinerProcess:
    """Stands in for a `Joiner`. While the cluster is out of reach, it says so and works alone."""

    def __init__(self, settings: Settings, report: RoleReport) -> None:
        if find_spec("ray") is None:
            raise WarmrankError("ray.address is set, but Ray is not installed: install Warmrank's ray extra")
        os.environ.update(_ENVIRONMENT)
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _Inside.begin, (settings,))
        self._settings, self._report, self._reach_at_s = settings, report, 0.0

    def step(self, now_us: int, read_until_us: int) -> bool:
        if time.monotonic() >= self._reach_at_s:
            with reporting_failure(self._report, REACHING_RAY):
                self._call(_Inside.reach)
            self._reach_at_s = time.monotonic() + _REACH_EVERY_S
        return bool(self._call(_Inside.step, now_us, read_until_us))

    def publish(self, _: Store) -> None:
        self._call(_Inside.publish)

    def close(self) -> None:
        # An orderly exit would wait for a cluster that may be gone.
        with suppress(BrokenProcessPool):
            self._pool.submit(os._exit, 0)
        self._pool.shutdown()

    def _call(self, method: Callable[..., Any], *arguments: int) -> Any:
        try:
            return self._pool.submit(_Inside.call, method, *arguments).result()
        except BrokenProcessPool:
            address = self._settings.ray.address
            raise UnavailableError(f"its process ended; the Ray cluster at {address} may be lost") from None


class _Inside:
    _only: ClassVar["_Inside"]

    def __init__(self, settings: Settings) -> None:
        from ingest.ray_shards import RayShards

        self._settings, self._shards, self._store = settings, RayShards(settings), open_store(settings)

    @classmethod
    def begin(cls, settings: Settings) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        when_parent_ends(lambda: os._exit(1))
        start_logging("ingest", settings.monitoring)
        cls._only = cls(settings)
        collect_rarely()

    @classmethod
    def call(cls, method: Callable[..., Any], *arguments: int) -> Any:
        return method(cls._only, *arguments)

    def reach(self) -> None:
        self._shards.reach()

    def step(self, now_us: int, read_until_us: int) -> bool:
        return self._joiner.step(now_us, read_until_us)

    def publish(self) -> None:
        self._joiner.publish(self._store)

    @cached_property
    def _joiner(self) -> Joiner:
        return Joiner(
            PartReader(open_files(self._settings), CACHE_BYTES), self._settings, shards=self._shards
        )
