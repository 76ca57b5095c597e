"""Keeping a stock current, but only while calls ask for retrieval."""

import asyncio
import math
import time

import numpy as np

from serving.catalogue_follower import CatalogueFollower, Position
from serving.retrieval.filters import Filter
from serving.retrieval.stock import Depth, Shelf, Stock
from warmrank_core.settings import ProfileSettings

_IDLE_S = 3600
# Taking stock may use one part in so many of a core, or more while many items are changing.
_RESTS, _RESTS_WHEN_BEHIND = 50, 5


class Shelves:
    def __init__(self, items: CatalogueFollower, settings: ProfileSettings) -> None:
        self._items, self._settings = items, settings
        self._stock: Stock | None = None
        self._position = items.position
        self._asked_s = self._taken_s = -math.inf
        self._taking = asyncio.Lock()

    def shelf(self, wanted: Filter, depth: Depth) -> Shelf:
        """With the items that changed since stock was taken. Some may no longer pass, or be available."""
        self._asked_s, items = time.monotonic(), self._items
        stock = self._usable() or self._keep(
            Stock(items.catalogue, items.tape_rows, self._settings), items.position
        )
        popular, new, little_shown = stock.shelf(wanted, depth)
        changed = wanted.passing(stock.catalogue.pool, items.changed_since(self._position))
        return Shelf(np.concatenate((popular, changed)), new, little_shown)

    async def prepare(self, wanted: Filter, depth: Depth) -> None:
        """Do on a thread what `shelf` would have to do on the event loop."""
        self._asked_s = time.monotonic()
        while (stock := self._usable()) is None:
            async with self._taking:
                if self._usable() is None:
                    await self._retake()
        if not stock.has_shelf(wanted, depth):
            await asyncio.to_thread(stock.shelf, wanted, depth)

    async def refresh(self) -> None:
        if time.monotonic() > self._asked_s + _IDLE_S:
            self._stock = None
        if self._stock and self._position != self._items.position:
            rests = _RESTS if self._items.remembers(self._position) else _RESTS_WHEN_BEHIND
            if time.monotonic() > self._taken_s + rests * self._stock.took_s:
                async with self._taking:
                    await self._retake()

    def _usable(self) -> Stock | None:
        return self._stock if self._stock and self._stock.catalogue is self._items.catalogue else None

    async def _retake(self) -> None:
        catalogue, position = self._items.catalogue, self._items.position
        entries, fields = catalogue.pool[2], self._stock.fields if self._stock else []
        stock = await asyncio.to_thread(Stock, catalogue, self._items.tape_rows, self._settings)
        # A copy is spoiled if the catalogue moved its entries while it was being made.
        if catalogue.pool[2] is entries:
            for field in fields:
                await asyncio.to_thread(stock.postings, field)
            self._keep(stock, position)

    def _keep(self, stock: Stock, position: Position) -> Stock:
        self._stock, self._position, self._taken_s = stock, position, time.monotonic()
        return stock
