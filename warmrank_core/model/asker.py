"""A query and today's profiles as a `Situation`, as ingest makes one of an impression and past profiles."""

from datetime import timedelta

import msgspec
import numpy as np

from warmrank_core.arrays import Array
from warmrank_core.clock import END_US, EPOCH
from warmrank_core.features import bags
from warmrank_core.features.affinities import Affinities
from warmrank_core.features.bags import Document
from warmrank_core.features.catalogue import Catalogue
from warmrank_core.features.counters import faded, fading_rates
from warmrank_core.features.situation import Situation, as_document, item_numbers, query_bags, user_numbers
from warmrank_core.features.user_profile import (
    HISTORY_ENTRY,
    UserProfile,
    decode_profile,
    seen_times_us,
    store_key,
    times_seen,
)
from warmrank_core.keys import NO_KEY, key_of
from warmrank_core.settings import ProfileSettings
from warmrank_core.storage.seams import Store


class Asker:
    """Who is asking and when: the query's side, which is the same for any candidates."""

    def __init__(
        self,
        catalogue: Catalogue,
        settings: ProfileSettings,
        now_us: int,
        request_id: str,
        user_id: str | None,
        features: Document | None,
        profile: UserProfile | None,
    ) -> None:
        self._catalogue, self._now_us, self._rates = catalogue, now_us, fading_rates(settings)
        self._user_id = user_id
        known = profile or UserProfile()
        self.fields = {"query": features, "user": msgspec.json.decode(known.fields) if known.fields else None}
        entries = np.frombuffer(known.history, HISTORY_ENTRY)[-settings.history_length :]
        rows = catalogue.find(entries["item"][entries["request"] != key_of(request_id)])
        self.history = rows[rows >= 0]
        self._history_offsets = np.array([0, len(self.history)])
        self.seen = np.frombuffer(known.seen, np.uint64)

        times_us, users = np.array([now_us]), np.array([key_of(user_id) if user_id else NO_KEY], np.uint64)
        history = catalogue.keys[self.history], self._history_offsets
        self._query = query_bags(bags.from_documents([self.fields], ""), users, history, times_us)
        counts = faded(np.array([known.counts]), np.array([known.counted_us]), now_us, self._rates)
        last_seen_us = seen_times_us(self.seen[-1:]) if len(self.seen) else np.array([END_US])
        self._numbers = user_numbers(counts, self._history_offsets, last_seen_us, times_us)

    def situation(
        self, rows: Array, own_fields: list[Document | None] | None, affinities: Affinities
    ) -> Situation:
        """With these items of the catalogue as the candidates."""
        catalogue, offsets = self._catalogue, np.array([0, len(rows)])
        # Gathered first, the bags are in the processor's cache when the affinities read them.
        items = catalogue.bags(rows)
        counts = faded(
            catalogue.counts.take(rows, axis=0), catalogue.counted_us[rows], self._now_us, self._rates
        )
        seen = times_seen(self.seen, offsets[:1], np.array([len(self.seen)]), catalogue.keys[rows], offsets)
        numbers = item_numbers(counts, catalogue.first_seen_us[rows], seen, self._now_us)
        numbers |= affinities.compute(catalogue.pool, (self.history, self._history_offsets), (rows, offsets))
        pair = bags.from_documents(own_fields, "shown.") if own_fields else bags.empty(len(rows))
        return Situation(self._query, self._numbers, items, offsets, np.arange(len(rows)), pair, numbers)

    def document(self, item_id: str, own_fields: Document | None) -> Document:
        """One candidate in plain text, but for its fields in the catalogue."""
        history = [self._catalogue.ids[row] for row in self.history.tolist()]
        time = EPOCH + timedelta(microseconds=self._now_us)
        return as_document({**self.fields, "shown": own_fields}, self._user_id, item_id, history, time)


def read_profile(store: Store, user_id: str | None) -> UserProfile | None:
    encoded = store.get(store_key(key_of(user_id))) if user_id else None
    return decode_profile(encoded) if encoded else None
