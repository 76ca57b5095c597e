"""Moving a batch's users on by its events, and reading each as they stood before each impression."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ingest.counting import ACTED, SHOWN, Counters, Tallies
from ingest.tape_writer import TapeWriter, draft_part
from ingest.trails import Trails
from ingest.user_profiles import UserProfiles, as_rows, decoded, fields_at
from warmrank_core.arrays import Array, distinct, offsets_of, owners_of, position_in, ranges
from warmrank_core.clock import END_US
from warmrank_core.columns import to_lists, to_numpy
from warmrank_core.examples.manifest import Part
from warmrank_core.examples.tapes import Tapes
from warmrank_core.features.user_profile import (
    HISTORY_ENTRY,
    SEEN_LENGTH,
    encode_profile,
    seen_times_us,
    seen_words,
    times_seen,
)
from warmrank_core.keys import NO_KEY

# A history that came up short for lack of the request's own actions would give them away.
_SPARE_HISTORY = 16
# Memory follows the profiles in hand, of which there are several copies.
_USERS_AT_ONCE = 8192


class Asked(NamedTuple):
    """The impressions to enrich."""

    # By impression. Each may know what happened up to its cutoff.
    requests: Array
    users: Array
    times_us: Array
    cutoffs_us: Array
    offsets: Array
    # By shown item.
    items: Array
    new_to_user: Array

    def take(self, rows: Array) -> "Asked":
        slots, offsets = ranges(self.offsets[rows], self.offsets[rows + 1])
        by_impression = (self.requests[rows], self.users[rows], self.times_us[rows], self.cutoffs_us[rows])
        return Asked(*by_impression, offsets, self.items[slots], self.new_to_user[slots])


class News(NamedTuple):
    """What a batch brings to some users."""

    asked: Asked
    actions: pa.Table
    recent: Tallies

    def of_shard(self, shard: int, count: int) -> "News":
        return News(
            self.asked.take(np.flatnonzero(self.asked.users % count == shard)),
            self.actions.filter(to_numpy(self.actions["user"]) % count == shard),
            self.recent.where(self.recent.user % count == shard),
        )


class Rules(NamedTuple):
    rates: Array
    history_length: int
    # Before the batch, and after it.
    horizon_us: int
    next_horizon_us: int


class OfUsers(NamedTuple):
    # A row for each impression. Its `history` has the keys of items, with some to spare.
    table: pa.Table
    # How many of the users had never been shown anything.
    first_shown: int


def follow_users(tapes: TapeWriter, users: UserProfiles, news: News, rules: Rules) -> OfUsers:
    """Update and tape the profiles, in shards by user."""
    keys = distinct(np.concatenate((news.asked.users, to_numpy(news.actions["user"]))))
    keys = keys[keys != NO_KEY]
    count = tapes.shards.number_for(len(keys))
    count *= 1 + len(keys) // (count * _USERS_AT_ONCE)
    groups = [keys[keys % count == shard] for shard in range(count)]
    shards = (
        (group, users.get(group), news.of_shard(shard, count), rules) for shard, group in enumerate(groups)
    )
    found, drafts = [], []
    for group, (of_users, profiles, draft) in zip(
        groups, tapes.shards.map(_follow, tapes, shards), strict=True
    ):
        users.put_taped(group, profiles.to_pylist())
        found.append(of_users)
        drafts += [draft] if draft else []
    tapes.adopt("users", drafts)
    tables, first_shown = zip(*found, strict=True)
    places = np.argsort(np.argsort((news.asked.users % count).astype(np.int16), kind="stable"))
    return OfUsers(pa.concat_tables(tables).take(places), sum(first_shown))


def _follow(
    tapes: Tapes, keys: Array, stored: list[bytes | None], news: News, rules: Rules
) -> tuple[OfUsers, pa.ChunkedArray, Part | None]:
    users = _Users(keys, stored, news, rules)
    of_users = users.features()
    rows = as_rows(keys, users.encoded())
    return of_users, rows["profile"], draft_part(tapes, "users", rows) if len(keys) else None


class _Users:
    """The profiles of users who were shown something or acted, with the news counted and in their trails."""

    def __init__(self, keys: Array, stored: list[bytes | None], news: News, rules: Rules) -> None:
        self._asked = asked = news.asked
        self._rules = rules
        self._profiles = profiles = decoded(stored)
        self._who = who = position_in(asked.users, keys)
        owners = owners_of(asked.offsets)
        fresh = asked.new_to_user & (who >= 0)[owners]
        shown_to, shown_us = who[owners[fresh]], asked.times_us[owners[fresh]]
        words = seen_words(asked.items[fresh], shown_us)
        self._seen = Trails([profile.seen for profile in profiles], words, shown_to, seen_times_us)
        entries, actors = _history_entries(news.actions, keys)
        self._histories = Trails([profile.history for profile in profiles], entries, actors, _entry_times_us)

        self._counters = Counters(
            np.array([profile.counts for profile in profiles]).reshape(-1, 4),
            np.array([profile.counted_us for profile in profiles], np.int64),
            rules.rates,
        )
        recent = news.recent
        kinds = np.repeat(np.array([SHOWN, ACTED], np.int8), [len(shown_to), len(actors)])
        self._readings = self._counters.replay(
            np.concatenate((position_in(recent.user, keys), shown_to, actors)),
            np.concatenate((recent.time_us, shown_us, entries["time_us"])),
            np.concatenate((recent.kind, kinds)),
            len(recent.user),
            who,
            asked.cutoffs_us,
            rules.horizon_us,
        )

    def features(self) -> OfUsers:
        asked, who, cutoffs_us = self._asked, self._who, self._asked.cutoffs_us
        length = self._rules.history_length + _SPARE_HISTORY
        places, offsets = ranges(*self._histories.visible(who, cutoffs_us, length))
        owners, entries = owners_of(offsets), self._histories.entries.take(places)
        own = entries["request"] == asked.requests[owners]
        ages_us = cutoffs_us[owners[own]] - entries["time_us"][own]
        counts = self._counters.without(self._readings, owners[own], ages_us)

        starts, ends = self._seen.visible(who, cutoffs_us, SEEN_LENGTH)
        times_shown = times_seen(self._seen.entries, starts, ends, asked.items, asked.offsets)
        fields = [
            fields_at(self._profiles[user], cutoff_us) if user >= 0 else None
            for user, cutoff_us in zip(who.tolist(), cutoffs_us.tolist(), strict=True)
        ]
        columns = {
            "fields": pa.array(fields, pa.string()),
            "counts": pa.FixedSizeListArray.from_arrays(counts.ravel(), 4),
            "history": to_lists(entries["item"][~own], offsets_of(~own)[offsets]),
            "last_seen_us": np.where(ends > starts, np.append(self._seen.times_us, 0)[ends - 1], END_US),
            "times_shown": to_lists(times_shown, asked.offsets),
        }
        first_shown = sum(not self._profiles[user].seen for user in distinct(who[who >= 0]).tolist())
        return OfUsers(pa.table(columns), first_shown)

    def encoded(self) -> list[bytes]:
        changes = zip(
            self._profiles,
            zip(*self._counters.counts.T.tolist(), strict=True),
            self._counters.counted_us.tolist(),
            self._histories.stored(self._rules.next_horizon_us, self._rules.history_length),
            self._seen.stored(self._rules.next_horizon_us, SEEN_LENGTH),
            strict=True,
        )
        for profile, counts, counted_us, history, seen in changes:
            profile.counts, profile.counted_us = counts, counted_us
            profile.history, profile.seen = history, seen
        return list(map(encode_profile, self._profiles))


def _history_entries(actions: pa.Table, users: Array) -> tuple[Array, Array]:
    """New history entries in time order, and whose each is."""
    actions = actions.sort_by([("time_us", "ascending"), ("identity", "ascending")])
    entries = np.empty(len(actions), HISTORY_ENTRY)
    for column in ("item", "request", "time_us"):
        entries[column] = to_numpy(actions[column])
    return entries, position_in(to_numpy(actions["user"]), users)


def _entry_times_us(entries: Array) -> Array:
    return entries["time_us"]
