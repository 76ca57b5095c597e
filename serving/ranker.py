"""Answering a rank call."""

import os
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

import msgspec
import numpy as np

from serving.catalogue_follower import CatalogueFollower
from serving.explain import ITEMS_WITH_TERMS
from serving.messages import Explanation, RankedItem, Ranking, RankRequest
from serving.query_log import QueryLog
from serving.retrieval.filters import Filter
from serving.retrieval.retriever import Learned, Retriever
from serving.sent_features import SentFeatures
from serving.versions import Loaded, Versions
from warmrank_core.arrays import Array
from warmrank_core.clock import now_us
from warmrank_core.errors import UnavailableError, WarmrankError
from warmrank_core.events.contract import Event, Item, Items, id_text
from warmrank_core.features.bags import Document
from warmrank_core.features.situation import Situation
from warmrank_core.model.asker import Asker, read_profile
from warmrank_core.model.scorer import Logits, probability
from warmrank_core.settings import Settings
from warmrank_core.storage.seams import Store
from warmrank_core.threads import ONE_THREAD, Threads

RETRIEVAL_LIMIT = 10
# Unless told otherwise, shorter lists leave the second core to ingest and training.
_LONG_LIST = 500
_ONLY_TEXT = {str}
# The features that a call gave to its items, by id.
OwnFields = dict[str, Document]


class _Candidates(NamedTuple):
    # In the catalogue.
    rows: Array
    # A list of ids, and where each candidate's stands in it. A call's own list is the quickest to read.
    ids: Sequence[str]
    id_places: Array
    own_fields: list[Document | None] | None = None


class Ranker:
    """Runs on the event loop, between the followers' updates, so it needs no locks."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        items: CatalogueFollower,
        versions: Versions,
        queries: QueryLog,
        clock: Callable[[], int] = now_us,
    ) -> None:
        self._settings, self._store, self._clock = settings, store, clock
        self._items, self._versions, self._queries = items, versions, queries
        self._threads = Threads(settings.serving.threads or 2)
        self.sent, self.retriever = SentFeatures(), Retriever(items, settings)

    async def prepare(self, request: RankRequest) -> None:
        """Awaited before `rank`, it keeps any work that grows with the catalogue off the event loop."""
        if request.items is None:
            await self._versions.want_indexes()
            await self.retriever.prepare(Filter(request.filter), request.limit or RETRIEVAL_LIMIT)

    def rank(self, request: RankRequest) -> Ranking:
        if request.items is not None and request.filter:
            raise WarmrankError("a filter chooses among the catalogue's items, so it cannot go with `items`")
        time_us, user_id = self._clock(), id_text(request.user_id)
        request_id = id_text(request.request_id) or os.urandom(16).hex()
        loaded, arm = self._versions.for_unit(user_id or request_id)
        degraded = ["log"] if self._queries.is_failing else []
        profile = None
        try:
            profile = read_profile(self._store, user_id)
        except UnavailableError:
            degraded.append("profiles")
        asker = Asker(
            self._items.catalogue,
            self._settings.profiles,
            time_us,
            request_id,
            user_id,
            request.features,
            profile,
        )

        ids, own_fields = _named(request.items or [])
        self.sent.note(request.features, list(own_fields.values()))
        if request.items is None:
            ranked = self._retrieved(request, asker, loaded)
        elif loaded is None or not ids:
            ranked = [RankedItem(item_id, 0.0) for item_id in ids[: request.limit]]
        else:
            rows = self._items.catalogue.enrol(ids)
            fields = [own_fields.get(item_id) for item_id in ids] if own_fields else None
            candidates = _Candidates(rows, ids, np.arange(len(ids)), fields)
            ranked = self._ranked(request, asker, loaded, candidates, lambda order: order[: request.limit])

        version = loaded.version if loaded else None
        if request.log:
            detailed = _worth_logging(ranked, own_fields) if own_fields or request.items is None else None
            query = Event(
                "query", request_id, time_us, user_id, request.features, detailed, version=version, arm=arm
            )
            self._queries.add(msgspec.json.encode(query))
        return Ranking(request_id, version, ranked, arm, degraded)

    def score(self, loaded: Loaded, situation: Situation, rows: Array) -> Logits:
        parts, slots = loaded.cache.parts(self._items.catalogue, rows)
        is_spread = self._settings.serving.threads or len(rows) > _LONG_LIST
        return loaded.scorer.logits_from_parts(
            situation, parts, slots, self._threads if is_spread else ONE_THREAD
        )

    def _retrieved(self, request: RankRequest, asker: Asker, loaded: Loaded | None) -> list[RankedItem]:
        learned, limit, ids = None, request.limit or RETRIEVAL_LIMIT, self._items.catalogue.ids
        self._versions.retrieving = True
        if loaded and loaded.indexes:
            learned = Learned(
                loaded.indexes,
                lambda rows: self.score(loaded, asker.situation(rows, None, loaded.affinities), rows).total,
                asker.seen,
            )
        found = self.retriever.retrieve(Filter(request.filter), limit, asker.history, learned, bool(loaded))
        if loaded is None or not len(found.rows):
            rows = found.rows[found.choose(np.arange(len(found.rows)), limit)]
            ranked = [RankedItem(ids[row], 0.0) for row in rows.tolist()]
        else:
            candidates = _Candidates(found.rows, ids, found.rows)
            ranked = self._ranked(request, asker, loaded, candidates, lambda it: found.choose(it, limit))
        for item in ranked[len(ranked) - found.slots :]:
            item.explored = True
        return ranked

    def _ranked(
        self,
        request: RankRequest,
        asker: Asker,
        loaded: Loaded,
        candidates: _Candidates,
        choose: Callable[[Array], Array],
    ) -> list[RankedItem]:
        """`choose` is given the candidates' places, best first, and keeps those to answer with."""
        rows, ids, id_places, own_fields = candidates
        logits = self.score(loaded, asker.situation(rows, own_fields, loaded.affinities), rows)
        total = logits.total
        order = choose((-total).argsort(kind="stable"))
        chosen = [ids[place] for place in id_places[order].tolist()]
        ranked = list(map(RankedItem, chosen, probability(total[order]).tolist()))
        if request.explain:
            first = order[:ITEMS_WITH_TERMS]
            own = [own_fields[place] if own_fields else None for place in first.tolist()]
            terms = loaded.explainer.strongest_terms(
                asker.situation(rows[first], own, loaded.affinities),
                list(map(asker.document, chosen, own)),
                lambda number: self._items.fields(rows[first[number : number + 1]])[0],
            )
            shares = logits.wide[order].tolist(), logits.deep[order].tolist()
            for item, wide, deep, its_terms in zip_longest(ranked, *shares, terms):
                item.explanation = Explanation(logits.bias, wide, deep, its_terms or [])
        return ranked


def _named(items: Items) -> tuple[list[str], OwnFields]:
    """Each item once, and the features of those that have their own."""
    if set(map(type, items)) == _ONLY_TEXT:
        return list(dict.fromkeys(items)), {}  # type: ignore[arg-type]
    fields: dict[str, Document | None] = {}
    for item in items:
        if isinstance(item, Item):
            fields.setdefault(str(item.item_id), item.features)
        else:
            fields.setdefault(str(item), None)
    return list(fields), {item_id: own for item_id, own in fields.items() if own}


def _worth_logging(ranked: list[RankedItem], own_fields: OwnFields) -> Items | None:
    """The items that are explored or have features of their own. The impression lists the rest."""
    return [
        Item(item.item_id, own_fields.get(item.item_id), explored=item.explored)  # type: ignore[arg-type]
        for item in ranked
        if item.explored or item.item_id in own_fields
    ] or None
