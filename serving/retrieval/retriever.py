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
from warmrank_core.model.popularity import signals
from warmrank_core.settings import Settings

# The likeliest items follow what has been shown so far, so the ranker's own favourites have a share apart.
# Of few candidates it holds most of the best ten; of many, enough for a long list too.
_CANDIDATES, _NEAREST_SHARES = (100, 400), (0.15, 0.45)
_NEW_SHARE = 0.05
# A filter's shelf is this many times the candidates deep, for the vectors to choose from.
_FILTERED_DEPTH = 4
_SPARE_EXPLORERS = 8


class Learned(NamedTuple):
    """A version's indexes, its logits for any items under this call's query, and the user's `seen` trail."""

    indexes: Indexes
    logits: Callable[[Array], Array]
    seen: Array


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
        self._profiles = settings.profiles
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
            sources = {"likeliest": rows, "new": allowed(shelf.new)}
            if learned:
                sources |= self._learned_sources(learned, history, rows, count, allowed)
                # The vectors speak for the other new items.
                sources["new"] = sources["new"][~learned.indexes.has_vector(catalogue.keys[sources["new"]])]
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
        return Depth(count + self._profiles.history_length + 1, most + self._profiles.history_length)

    def _learned_sources(
        self, learned: Learned, history: Array, popular: Array, count: int, allowed: Callable[[Array], Array]
    ) -> dict[str, Array]:
        """Two orders of one shortlist: the popular items, the graph's answers and the history's partners."""
        catalogue, indexes = self._items.catalogue, learned.indexes
        anchors = catalogue.find(indexes.anchors)
        present = anchors >= 0
        if not present.any():
            return {}
        vector = indexes.query_vector(present, learned.logits(anchors[present]))
        partners = indexes.together.partners(catalogue.keys[history], count)
        found = catalogue.find(np.concatenate((indexes.neighbours.nearest(vector, count), partners.keys)))
        rows = factorise(np.concatenate((popular, allowed(found))))[0]
        logits = indexes.expected_logits(vector, catalogue.keys[rows])
        known = signals(catalogue, rows, self._profiles, logits, partners, learned.seen)
        chances = np.dot(indexes.header.weights, known)
        return {"likeliest": rows[np.argsort(-chances)], "nearest": rows[np.argsort(-logits)]}

    def _draw(self, rows: Array, count: int) -> Array:
        """At random and without repeats, with odds of 1 / (1 + times shown)^2."""
        rows = factorise(rows)[0]
        waits = self._rng.exponential(size=len(rows)) * np.square(1 + self._items.catalogue.counts[rows, 0])
        return rows[np.argsort(waits)[:count]]


def _blend(sources: dict[str, Array], count: int) -> Array:
    """The sources take turns, each as often as its share. What one cannot fill goes to the others."""
    nearest = np.interp(count, _CANDIDATES, _NEAREST_SHARES)
    shares = {"likeliest": 1 - nearest - _NEW_SHARE, "nearest": nearest, "new": _NEW_SHARE}
    lists = {name: rows[:count] for name, rows in sources.items()}
    turns = np.concatenate([np.arange(1, len(rows) + 1) / shares[name] for name, rows in lists.items()])
    rows = np.concatenate(list(lists.values()))[np.argsort(turns, kind="stable")]
    return factorise(rows)[0][:count]
