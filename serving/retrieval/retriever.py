"""Blending the sources into one list of candidates, and giving some of the answer's slots to exploration."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from serving.catalogue_follower import CatalogueFollower
from serving.retrieval.filters import Filter
from serving.retrieval.shelves import Shelves
from serving.retrieval.stock import Depth
from warmrank_core.arrays import Array, among, factorise
from warmrank_core.model.indexes import Indexes
from warmrank_core.settings import Settings

# Each source's share of the candidates. What one cannot fill goes to the others.
_SHARES = {"nearest": 0.45, "together": 0.1, "popular": 0.4, "new": 0.05}
# A filter's shelf is this many times the candidates deep, for the vectors to choose from.
_FILTERED_DEPTH = 4
_SPARE_EXPLORERS = 8


class Learned(NamedTuple):
    """What a version adds: its indexes, and its logits for any items under this call's query."""

    indexes: Indexes
    logits: Callable[[Array], Array]


@dataclass
class Retrieved:
    """Rows of the catalogue. Up to `slots` of the answer go to the first `explorers` not in it on merit."""

    rows: Array
    explorers: Array
    slots: int

    def choose(self, order: Array, limit: int) -> Array:
        """The places to answer with, still in `order`. The last `slots` of them are explored."""
        ranked = self.rows[order]
        explorers = self.explorers[~among(self.explorers, ranked[:limit])][: self.slots]
        self.slots = len(explorers)
        return np.concatenate((order[: limit - self.slots], order[among(ranked, explorers)]))


class Retriever:
    def __init__(self, items: CatalogueFollower, settings: Settings) -> None:
        self._items, self._settings = items, settings.retrieval
        self._history_length = settings.profiles.history_length
        self.shelves = Shelves(items, settings.profiles)
        self._rng = np.random.default_rng()

    async def prepare(self, wanted: Filter, limit: int) -> None:
        await self.shelves.prepare(wanted, self._depth(wanted, limit))

    def retrieve(
        self, wanted: Filter, limit: int, history: Array, learned: Learned | None, will_be_scored: bool
    ) -> Retrieved:
        """Rows that will not be scored are in the order to answer with: the popular items, then the new."""
        catalogue, count = self._items.catalogue, max(self._settings.candidates, limit)
        left_out = history if self._settings.exclude_history else history[:0]

        def allowed(rows: Array) -> Array:
            rows = rows[rows >= 0]
            rows = rows[catalogue.available[rows] & self._items.is_listed(rows) & ~among(rows, left_out)]
            return wanted.passing(catalogue.pool, rows)

        shelf = self.shelves.shelf(wanted, self._depth(wanted, limit))
        rows = factorise(allowed(shelf.popular))[0]
        if will_be_scored and len(rows) > count:
            sources = {"popular": rows, "new": allowed(shelf.new)}
            if learned:
                sources["together"] = allowed(
                    catalogue.find(learned.indexes.acted_on_with(catalogue.keys[history])[: 2 * count])
                )
                sources["nearest"] = self._nearest(learned, rows, count, allowed)
            rows = _blend(sources, count)

        slots = int(self._rng.binomial(limit, self._settings.explore_share))
        explorers = (
            self._draw(allowed(shelf.little_shown), 2 * slots + _SPARE_EXPLORERS) if slots else rows[:0]
        )
        return Retrieved(factorise(np.concatenate((rows, explorers)))[0], explorers, slots)

    def _depth(self, wanted: Filter, limit: int) -> Depth:
        """Deep enough that a history, or items withdrawn a moment ago, leave no gap."""
        count = self._settings.candidates * -(-limit // self._settings.candidates)
        most = count * (_FILTERED_DEPTH if wanted.conditions else 2)
        return Depth(count + self._history_length + 1, most + self._history_length)

    def _nearest(
        self, learned: Learned, popular: Array, count: int, allowed: Callable[[Array], Array]
    ) -> Array:
        catalogue, indexes = self._items.catalogue, learned.indexes
        anchors = catalogue.find(indexes.anchors)
        present = anchors >= 0
        if not present.any():
            return popular[:0]
        vector = indexes.query_vector(present, learned.logits(anchors[present]))
        # A selective filter leaves few of the graph's answers, so the shelf's items compete too.
        found = allowed(catalogue.find(indexes.neighbours.nearest(vector, count)))
        rows = factorise(np.concatenate((found, popular)))[0]
        best: Array = rows[indexes.by_promise(vector, catalogue.keys[rows])]
        return best

    def _draw(self, rows: Array, count: int) -> Array:
        """At random and without repeats, with odds of 1 / (1 + times shown)^2."""
        rows = factorise(rows)[0]
        waits = self._rng.exponential(size=len(rows)) * np.square(1 + self._items.catalogue.counts[rows, 0])
        return rows[np.argsort(waits)[:count]]


def _blend(sources: dict[str, Array], count: int) -> Array:
    """The sources take turns, each as often as its share."""
    lists = {name: rows[:count] for name, rows in sources.items()}
    turns = np.concatenate([np.arange(1, len(rows) + 1) / _SHARES[name] for name, rows in lists.items()])
    rows = np.concatenate(list(lists.values()))[np.argsort(turns, kind="stable")]
    return factorise(rows)[0][:count]
