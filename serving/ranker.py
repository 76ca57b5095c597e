"""Answering a rank call."""

import os
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np

from serving.catalogue_follower import CatalogueFollower
from serving.explain import ITEMS_WITH_TERMS, explain
from serving.messages import RankedItem, Ranking, RankRequest
from serving.query_log import QueryLog
from serving.sent_features import SentFeatures
from serving.situations import Asker
from serving.versions import Loaded, Versions
from warmrank_core.arrays import Array
from warmrank_core.clock import now_us
from warmrank_core.errors import UnavailableError
from warmrank_core.events.contract import Event, Item, Items, id_text
from warmrank_core.features.bags import Document
from warmrank_core.features.situation import Situation
from warmrank_core.features.user_profile import UserProfile, decode_profile, store_key
from warmrank_core.keys import key_of
from warmrank_core.model.scorer import Logits, probability
from warmrank_core.settings import Settings
from warmrank_core.storage.seams import Store

_ONLY_TEXT = {str}


class Ranker:
    """Runs on the event loop, between the followers' updates, so it needs no locks."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        items: CatalogueFollower,
        versions: Versions,
        queries: QueryLog,
    ) -> None:
        self._settings, self._store = settings, store
        self._items, self._versions, self._queries = items, versions, queries
        threads = settings.serving.threads
        self._mapper = ThreadPoolExecutor(threads, "scoring").map if threads > 1 else map
        self.sent = SentFeatures()

    def rank(self, request: RankRequest) -> Ranking:
        time_us, user_id = now_us(), id_text(request.user_id)
        request_id = id_text(request.request_id) or os.urandom(16).hex()
        loaded, arm = self._versions.for_unit(user_id or request_id)
        degraded = ["log"] if self._queries.is_failing else []
        profile = None
        try:
            profile = self._profile(user_id)
        except UnavailableError:
            degraded.append("profiles")
        catalogue = self._items.catalogue
        asker = Asker(
            catalogue, self._settings.profiles, time_us, request_id, user_id, request.features, profile
        )

        ids, own_fields = _candidates(request.items or [])
        self.sent.note(request.features, own_fields)
        if loaded is None or not ids:
            order = np.arange(len(ids))[: request.limit]
            ranked = [RankedItem(ids[place], 0.0) for place in order.tolist()]
        else:
            rows = catalogue.enrol(ids)
            situation = asker.situation(rows, own_fields, loaded.affinities)
            logits = self.score(loaded, situation, rows)
            total = logits.total
            order = np.argsort(-total, kind="stable")[: request.limit]
            ranked = list(
                map(RankedItem, [ids[place] for place in order.tolist()], probability(total[order]).tolist())
            )
            if request.explain:
                first = order[:ITEMS_WITH_TERMS]
                documents = [
                    asker.document(ids[place], fields, own_fields[place] if own_fields else None)
                    for place, fields in zip(first.tolist(), self._items.fields(rows[first]), strict=True)
                ]
                for item, explanation in zip(
                    ranked, explain(loaded, situation, logits, order, documents), strict=True
                ):
                    item.explanation = explanation

        version = loaded.version if loaded else None
        if request.log:
            # Only items with features of their own need repeating; the impression lists the rest.
            detailed = (
                [Item(ids[p], own_fields[p]) for p in order.tolist() if own_fields[p]] if own_fields else []
            )
            query = Event(
                "query",
                request_id,
                time_us,
                user_id,
                request.features,
                detailed or None,
                version=version,
                arm=arm,
            )
            self._queries.add(msgspec.json.encode(query))
        return Ranking(request_id, version, ranked, arm, degraded)

    def score(self, loaded: Loaded, situation: Situation, rows: Array) -> Logits:
        parts, slots = loaded.cache.parts(self._items.catalogue, rows)
        return loaded.scorer.logits_from_parts(situation, parts, slots, self._mapper)

    def _profile(self, user_id: str | None) -> UserProfile | None:
        encoded = self._store.get(store_key(key_of(user_id))) if user_id else None
        return decode_profile(encoded) if encoded else None


def _candidates(items: Items) -> tuple[list[str], list[Document | None] | None]:
    """Each item once, and its own features if any item has some."""
    if set(map(type, items)) == _ONLY_TEXT:
        return list(dict.fromkeys(items)), None  # type: ignore[arg-type]
    fields: dict[str, Document | None] = {}
    for item in items:
        if isinstance(item, Item):
            fields.setdefault(str(item.item_id), item.features)
        else:
            fields.setdefault(str(item), None)
    return list(fields), list(fields.values()) if any(fields.values()) else None
