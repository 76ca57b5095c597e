"""One server process's parts, and the chores that keep them current."""

import asyncio
import gc
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing

from serving.catalogue_follower import CatalogueFollower, Copy
from serving.operations import Operations
from serving.query_log import QueryLog
from serving.ranker import Ranker
from serving.trial import trial_situation
from serving.versions import Versions
from warmrank_core.features.affinities import Affinities
from warmrank_core.heartbeat import Heartbeat
from warmrank_core.role_log import reporting_failure
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_log

_EVERY_S = 0.25
# A request waits this long for Python's lock each time that a background thread has it; the default is 5 ms.
_SWITCH_INTERVAL_S = 0.0001


class Replica:
    def __init__(self, settings: Settings, inherited: Copy | None = None) -> None:
        self.settings, self.log = settings, open_log(settings)
        self.operations = Operations(settings)
        self.items = CatalogueFollower(self.operations.files, inherited)
        self.versions = Versions(self.operations.registry, self.items, settings.serving)
        self.queries = QueryLog(self.log)
        self.ranker = Ranker(settings, self.operations.store, self.items, self.versions, self.queries)
        self._heartbeat = Heartbeat(self.operations.store, "serving")
        self.report = self._heartbeat.report

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Requests are taken only once the catalogue and the live version are loaded."""
        chores: dict[str, Callable[[], Awaitable[None]]] = {
            "following the catalogue": self.items.refresh,
            "loading versions": self.versions.refresh,
            "loading indexes": self.versions.refresh_indexes,
            "taking stock": self.ranker.retriever.shelves.refresh,
            "logging queries": self.queries.flush,
            "reporting": self._update_report,
        }
        trial_situation(Affinities([]))
        for part, chore in chores.items():
            await self._do(part, chore)
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        gc.freeze()  # or a full collection walks every object of every library, in the middle of a request
        stopping = asyncio.Event()
        with self._heartbeat, closing(self.log):
            async with asyncio.TaskGroup() as tasks:
                for part, chore in chores.items():
                    tasks.create_task(self._repeat(part, chore, stopping))
                try:
                    yield
                finally:
                    stopping.set()
            await self._do("logging queries", self.queries.flush)

    async def _repeat(self, part: str, chore: Callable[[], Awaitable[None]], stopping: asyncio.Event) -> None:
        while not stopping.is_set():
            await asyncio.sleep(_EVERY_S)
            await self._do(part, chore)

    async def _do(self, part: str, chore: Callable[[], Awaitable[None]]) -> None:
        with reporting_failure(self.report, part):
            await chore()

    async def _update_report(self) -> None:
        live = self.versions.live
        self.report.loaded_versions = list(self.versions.loaded)
        self.report.unsent_features = self.ranker.sent.unsent(live.scorer.header.spec) if live else []
