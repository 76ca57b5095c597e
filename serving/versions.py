"""The versions that a server holds. Each is loaded, verified and warmed off the request path first."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from registry.records import CONTROL, State
from registry.registry import Registry
from serving.catalogue_follower import CatalogueFollower
from serving.explain import Explainer
from serving.item_cache import ItemCache, in_fills
from serving.memory import give_back_freed_memory
from serving.trial import try_out
from warmrank_core.errors import WarmrankError
from warmrank_core.features.affinities import Affinities
from warmrank_core.measures.assignment import arm_of
from warmrank_core.model.artefact import load_artefact
from warmrank_core.model.bundle import DamagedError
from warmrank_core.model.indexes import Indexes, latest_with_indexes, read_indexes
from warmrank_core.model.scorer import Scorer
from warmrank_core.settings import ServingSettings

logger = logging.getLogger(__name__)


@dataclass
class Loaded:
    version: int
    scorer: Scorer
    cache: ItemCache
    affinities: Affinities
    # Its own, or an earlier version's until those are built; and the folder that they came from.
    indexes: Indexes | None = None
    indexes_from: str | None = None

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.scorer)


class Versions:
    def __init__(self, registry: Registry, items: CatalogueFollower, settings: ServingSettings) -> None:
        self._registry, self._items, self._settings = registry, items, settings
        self._state = State()
        self._damaged: dict[int, DamagedError] = {}
        self._arms: dict[str, Loaded] = {}
        self._damaged_indexes: dict[str, DamagedError] = {}
        self.retrieving = False
        self.live: Loaded | None = None

    @property
    def loaded(self) -> dict[int, Loaded]:
        return {it.version: it for it in (self.live, *self._arms.values()) if it}

    def for_unit(self, unit: str) -> tuple[Loaded | None, str | None]:
        """The version for a user, or for a request without one; and its arm, if an experiment is running."""
        experiment = self._state.experiment
        if experiment is None:
            return self.live, None
        salt = f"{experiment.name}:{experiment.started_us}"
        arm = arm_of(unit, salt, [(arm.name, arm.share) for arm in experiment.arms])
        if arm is None:
            return self.live, CONTROL
        return (self._arms[arm], arm) if arm in self._arms else (self.live, None)

    async def refresh(self) -> None:
        """Raises, after doing what it can, if a version that should be served is damaged."""
        state = await asyncio.to_thread(self._registry.state)
        running = state.experiment.arms if state.experiment else ()
        if state != self._state:
            # With nothing loaded yet, an earlier version stands in for a damaged live one.
            fallbacks = () if self.live or state.live is None else reversed(state.lineage().promoted)
            live = self.live
            for version in (state.live, *fallbacks):
                if found := await self._get(state, version, 1.0):
                    live = found
                    break
            held, arms = {live.version: live} if live else {}, dict[str, Loaded]()
            for arm in running:
                version = state.version_of(arm)
                if found := held.get(version or 0) or await self._get(state, version, arm.share):
                    arms[arm.name] = held[found.version] = found
            if live is not self.live and live:
                logger.info("serving version %d", live.version, extra={"version": live.version})
            replaced = [self.loaded]
            self.live, self._arms, self._state = live, arms, state
            # Unmapping a large version takes too long for the event loop.
            await asyncio.to_thread(replaced.clear)
            await asyncio.to_thread(give_back_freed_memory)
        self._damaged = {
            version: error for version, error in self._damaged.items() if version in state.folders
        }
        for version in self._damaged.keys() & {state.live, *map(state.version_of, running)}:
            raise DamagedError(f"version {version} is refused: {self._damaged[version]}")

    async def want_indexes(self) -> None:
        """None are loaded before the first call that needs them."""
        if not self.retrieving:
            self.retrieving = True
            with suppress(WarmrankError):  # the next refresh reports it
                await self.refresh_indexes()

    async def refresh_indexes(self) -> None:
        """Raises, after doing what it can, if those of a served version are damaged."""
        files, folders = self._registry.files, self._state.folders
        damaged = {at: error for at, error in self._damaged_indexes.items() if at in folders.values()}
        self._damaged_indexes = damaged
        for version, loaded in self.loaded.items() if self.retrieving else ():
            if loaded.indexes_from == folders.get(version):
                continue
            sound = {number: folder for number, folder in folders.items() if folder not in damaged}
            folder = await asyncio.to_thread(latest_with_indexes, files, sound, version)
            if folder and folder != loaded.indexes_from:
                try:
                    loaded.indexes = await asyncio.to_thread(self._load_indexes, folder)
                    loaded.indexes_from = folder
                except DamagedError as error:
                    damaged[folder] = error
        for version in self.loaded:
            if cause := damaged.get(folders.get(version, "")):
                raise DamagedError(f"the indexes of version {version} are refused: {cause}")

    def _load_indexes(self, folder: str) -> Indexes:
        return Indexes(*read_indexes(self._registry.files, folder))

    async def _get(self, state: State, version: int | None, share: float) -> Loaded | None:
        if version is None or version in self._damaged:
            return None
        if version in self.loaded:
            return self.loaded[version]
        try:
            loaded = await asyncio.to_thread(self._load, version, state.folders[version], share)
        except DamagedError as error:
            self._damaged[version] = error
            return None
        await self._warm(loaded)
        if self.live:
            loaded.indexes, loaded.indexes_from = self.live.indexes, self.live.indexes_from
        return loaded

    def _load(self, version: int, folder: str, share: float) -> Loaded:
        scorer = Scorer(load_artefact(self._registry.files, folder), self._settings.int8)
        # During a swap two versions are held, so each gets half of the budget.
        budget = int((self._settings.cache_mb << 20) / self._settings.workers / 2 * max(share, 0.25))
        return Loaded(version, scorer, ItemCache(scorer, budget), try_out(scorer))

    async def _warm(self, loaded: Loaded) -> None:
        """With the items that the outgoing version had needed."""
        catalogue = self._items.catalogue
        wanted = (
            self.live.cache.rows(catalogue)[: loaded.cache.capacity] if self.live else np.zeros(0, np.int64)
        )
        for rows in in_fills(wanted):
            await asyncio.to_thread(loaded.cache.fill, rows, catalogue.digest[rows], catalogue.bags(rows))
