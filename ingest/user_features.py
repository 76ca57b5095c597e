"""Moving a batch's users on by its events, and reading each as they stood before each impression."""

from typing import NamedTuple

import numpy as np

from ingest.actions import Acted
from ingest.counting import Counters, Tallies
from ingest.trails import Trails
from ingest.user_profiles import UserProfiles, fields_at
from warmrank_core.arrays import Array, distinct, factorise, offsets_of, owners_of, position_in, ranges
from warmrank_core.clock import END_US
from warmrank_core.columns import to_numpy
from warmrank_core.features.catalogue import Catalogue
from warmrank_core.features.situation import Numbers, user_numbers
from warmrank_core.features.user_profile import (
    HISTORY_ENTRY,
    SEEN_LENGTH,
    seen_times_us,
    seen_words,
    times_seen,
)
from warmrank_core.keys import NO_KEY

# A history that came up short for lack of the request's own actions would give them away.
_SPARE_HISTORY = 16


class Asked(NamedTuple):
    """The impressions to enrich."""

    # By impression. Each may know what happened up to its cutoff.
    requests: Array
    users: Array
    times_us: Array
    cutoffs_us: Array
    offsets: Array
    # By shown item.
    owners: Array
    items: Array
    item_rows: Array


class OfUsers(NamedTuple):
    fields: list[str | None]
    history_rows: Array
    history_offsets: Array
    numbers: Numbers
    times_shown: Array


class UserBatch:
    """The profiles of the users who were shown something or acted, with the new entries in their trails."""

    def __init__(
        self, users: UserProfiles, asked: Asked, new_to_user: Array, acted: Acted, rates: Array
    ) -> None:
        keys = distinct(np.concatenate((asked.users, to_numpy(acted.table["user"])[acted.new_to_user])))
        self._users, self._asked, self._keys = users, asked, keys[keys != NO_KEY]
        self._profiles = profiles = users.get(self._keys)
        self._who = who = position_in(asked.users, self._keys)
        self.first_shown = sum(not profiles[user].seen for user in distinct(who[who >= 0]).tolist())
        self._counters = Counters(
            np.array([profile.counts for profile in profiles]).reshape(-1, 4),
            np.array([profile.counted_us for profile in profiles], np.int64),
            rates,
        )
        histories = [profile.history for profile in profiles]
        self._histories = Trails(histories, *_history_entries(acted, self._keys), _entry_times_us)
        fresh = new_to_user & (who >= 0)[asked.owners]
        words = seen_words(asked.items[fresh], asked.times_us[asked.owners[fresh]])
        seen = [profile.seen for profile in profiles]
        self._seen = Trails(seen, words, who[asked.owners[fresh]], seen_times_us)

    def count(self, tallies: Tallies, known: int, horizon_us: int) -> Array:
        """Count the tallies after the first `known`. Returns the counts at each impression's cutoff."""
        rows = position_in(tallies.user, self._keys)
        return self._counters.replay(rows, tallies, known, self._who, self._asked.cutoffs_us, horizon_us)

    def features(self, readings: Array, catalogue: Catalogue, history_length: int) -> OfUsers:
        asked, who, cutoffs_us = self._asked, self._who, self._asked.cutoffs_us
        places, offsets = ranges(*self._histories.visible(who, cutoffs_us, history_length + _SPARE_HISTORY))
        owners, entries = owners_of(offsets), self._histories.entries.take(places)
        own = entries["request"] == asked.requests[owners]
        counts = self._counters.without(
            readings, owners[own], cutoffs_us[owners[own]] - entries["time_us"][own]
        )
        items, of_entry = factorise(entries["item"])
        history_rows = catalogue.find(items)[of_entry]
        kept = _last_of_each_list(~own & (history_rows >= 0), offsets, history_length)
        history_offsets = offsets_of(np.bincount(owners[kept], minlength=len(who)))

        starts, ends = self._seen.visible(who, cutoffs_us, SEEN_LENGTH)
        last_seen_us = np.where(ends > starts, np.append(self._seen.times_us, 0)[ends - 1], END_US)
        fields = [
            fields_at(self._profiles[user], cutoff_us) if user >= 0 else None
            for user, cutoff_us in zip(who.tolist(), cutoffs_us.tolist(), strict=True)
        ]
        numbers = user_numbers(counts, history_offsets, last_seen_us, asked.times_us)
        times_shown = times_seen(self._seen.entries, starts, ends, asked.items, asked.offsets)
        return OfUsers(fields, history_rows[kept], history_offsets, numbers, times_shown)

    def put_back(self, horizon_us: int, history_length: int) -> None:
        changes = zip(
            self._profiles,
            self._counters.counts.tolist(),
            self._counters.counted_us.tolist(),
            self._histories.stored(horizon_us, history_length),
            self._seen.stored(horizon_us, SEEN_LENGTH),
            strict=True,
        )
        for profile, counts, counted_us, history, seen in changes:
            profile.counts, profile.counted_us = counts, counted_us
            profile.history, profile.seen = history, seen
        self._users.put(self._keys, self._profiles)


def _history_entries(acted: Acted, users: Array) -> tuple[Array, Array]:
    """New history entries in time order, and whose each is."""
    actions = acted.table.filter(acted.new_to_user).sort_by(
        [("time_us", "ascending"), ("identity", "ascending")]
    )
    entries = np.empty(len(actions), HISTORY_ENTRY)
    for column in ("item", "request", "time_us"):
        entries[column] = to_numpy(actions[column])
    return entries, position_in(to_numpy(actions["user"]), users)


def _last_of_each_list(chosen: Array, offsets: Array, length: int) -> Array:
    """The mask, with no more than the last `length` chosen in each list."""
    before = offsets_of(chosen)
    kept: Array = chosen & (before[offsets[1:]][owners_of(offsets)] - before[:-1] <= length)
    return kept


def _entry_times_us(entries: Array) -> Array:
    return entries["time_us"]
