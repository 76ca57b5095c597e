"""Every user's profile: kept in memory, saved on a tape, and published to the store for the servers."""

from collections.abc import Sequence
from itertools import islice

import numpy as np
import pyarrow as pa

from ingest.tape_writer import TapeWriter
from ingest.timeline import Timeline, as_json, updates_by_id
from warmrank_core.arrays import Array
from warmrank_core.examples.schemas import SCHEMAS
from warmrank_core.features.user_profile import UserProfile, decode_profile, encode_profile, store_key
from warmrank_core.keys import key_of
from warmrank_core.storage.seams import Store

_PUBLISHED = "published"
_AT_ONCE = 8192


class UserProfiles:
    def __init__(self, tapes: TapeWriter) -> None:
        self._tapes = tapes
        # A row without a profile says that the store may still hold one, which must go.
        saved: dict[int, bytes | None] = {}
        for _, users in tapes.scan("users"):
            saved.update(zip(users["user"].to_pylist(), users["profile"].to_pylist(), strict=True))
        self._encoded = {key: profile for key, profile in saved.items() if profile}
        self._unsaved: set[int] = set()
        self._unpublished = saved.keys() - self._encoded.keys()
        self._published = self._edition()

    def get(self, keys: Array) -> list[bytes | None]:
        return list(map(self._encoded.get, keys.tolist()))

    def put_taped(self, keys: Array, encoded: list[bytes]) -> None:
        """Take in profiles that the caller puts on the tape."""
        changed = keys.tolist()
        self._encoded.update(zip(changed, encoded, strict=True))
        self._unsaved.difference_update(changed)
        self._unpublished.update(changed)

    def update(self, events: pa.Table, horizon_us: int) -> list[int | None]:
        """Apply user events. Returns, for each user already served, since when they come too late, if so."""
        updates = updates_by_id(events, "user_id")
        keys = np.array([key_of(user_id) for user_id in updates], np.uint64)
        profiles, late_us = decoded(self.get(keys)), []
        for profile, (user_id, its_updates) in zip(profiles, updates.items(), strict=True):
            timeline = Timeline(profile.timeline)
            since_us = timeline.extend(its_updates, horizon_us if profile.seen else None)
            if profile.seen:
                late_us.append(since_us)
            profile.user_id, profile.timeline = user_id, timeline.stored(horizon_us)
            profile.fields_changed_us, fields = timeline.states()[-1]
            profile.fields = as_json(fields)
        self._encoded.update(zip(keys.tolist(), map(encode_profile, profiles), strict=True))
        self._unsaved.update(keys.tolist())
        return late_us

    def timelines(self) -> dict[str, bytes]:
        profiles = map(decode_profile, self._encoded.values())
        return {found.user_id: found.timeline for found in profiles if found.user_id and found.timeline}

    def save(self, idle_before_us: int, expire_idle: bool) -> None:
        self._unpublished |= self._unsaved
        outgrown = self._tapes.needs_snapshot("users", max(len(self._encoded), len(self._unpublished)))
        if outgrown or expire_idle:
            self._expire(idle_before_us)
        if outgrown:
            self._tapes.cut("users", self._tapes["users"].end)
            self._unsaved = self.known()
        unsaved = iter(self._unsaved)
        while keys := list(islice(unsaved, _AT_ONCE)):
            self._tapes.append("users", as_rows(keys, list(map(self._encoded.get, keys))))
        self._unsaved = set()
        self._tapes.manifest.totals.users = len(self._encoded)

    def withdraw(self, keys: set[int]) -> None:
        """Have the next publication remove these from the store, unless they have a profile by then."""
        self._unsaved |= keys
        self._unpublished |= keys

    def known(self) -> set[int]:
        """Every user of whom there is a profile, here or in the store."""
        return self._encoded.keys() | self._unpublished

    def publish(self, store: Store) -> None:
        """Send what changed; or everything, if the store does not hold what was last sent to it."""
        if self._tapes.manifest.rebuilding:
            # The profiles are those of the past for now, so servers keep the ones they have.
            store.delete([store_key(key) for key in self._tapes.manifest.forgotten_users])
            return
        if store.get(_PUBLISHED) != self._published:
            self._unpublished.update(self._encoded, self._tapes.manifest.forgotten_users)
        elif not self._unpublished:
            return
        unpublished = iter(self._unpublished)
        while keys := list(islice(unpublished, _AT_ONCE)):
            store.put({store_key(key): self._encoded[key] for key in keys if key in self._encoded})
            store.delete([store_key(key) for key in keys if key not in self._encoded])
        store.put({_PUBLISHED: self._edition()})
        self._published, self._unpublished = self._edition(), set()

    def _edition(self) -> bytes:
        return f"{self._tapes.manifest.generation}:{self._tapes['users'].end}".encode()

    def _expire(self, idle_before_us: int) -> None:
        """What a user event said is kept however idle the user, since it may never be sent again."""
        for key, encoded in list(self._encoded.items()):
            profile = decode_profile(encoded)
            if profile.counted_us < idle_before_us and profile.timeline is None:
                del self._encoded[key]
                self.withdraw({key})


def decoded(profiles: Sequence[bytes | None]) -> list[UserProfile]:
    return [decode_profile(found) if found else UserProfile() for found in profiles]


def as_rows(keys: Array | list[int], profiles: Sequence[bytes | None]) -> pa.Table:
    return pa.table([keys, profiles], schema=SCHEMAS["users"])


def fields_at(profile: UserProfile, time_us: int) -> str | None:
    return (
        profile.fields
        if profile.fields_changed_us <= time_us
        else as_json(Timeline(profile.timeline).at(time_us))
    )
