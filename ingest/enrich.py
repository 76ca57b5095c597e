"""Step 2: keeping the profiles, and attaching to each impression what was known just before it.

An impression at time t sees events stamped before t - `join.settle_s`, which is as fresh as a server's view
can be, and never its own request's actions.
"""

import numpy as np
import pyarrow as pa

from ingest import lateness
from ingest.actions import Acted, is_counted
from ingest.counting import ACTED, SHOWN, Counters, RecentTallies, Tallies
from ingest.impressions import Shown
from ingest.item_profiles import ItemProfiles
from ingest.tape_writer import TapeWriter
from ingest.user_features import Asked, OfUsers, UserBatch
from ingest.user_profiles import UserProfiles
from warmrank_core.arrays import (
    Array,
    equal_pairs,
    factorise,
    owners_of,
)
from warmrank_core.clock import DAY_US, END_US, SECOND_US, to_us
from warmrank_core.columns import flatten, to_lists, to_numpy
from warmrank_core.events.table import Kind
from warmrank_core.examples.schemas import IMPRESSIONS
from warmrank_core.features.affinities import ITEM_ID, Affinities
from warmrank_core.features.counters import fading_rates
from warmrank_core.features.situation import Numbers, item_numbers
from warmrank_core.keys import NO_KEY, mix
from warmrank_core.settings import Settings

# Events may come this much later than `join.settle_s` allows, and features still be exact.
_GRACE_US = 60 * SECOND_US


class Enricher:
    def __init__(self, tapes: TapeWriter, settings: Settings) -> None:
        self._tapes, self._settings = tapes, settings
        self._lag_us = to_us(settings.join.settle_s) + 1
        self._rates = fading_rates(settings.profiles)
        self.items, self.users = ItemProfiles(tapes), UserProfiles(tapes)
        self._recent = RecentTallies(tapes, self.horizon_us)

    @property
    def horizon_us(self) -> int:
        """Events from before then are late: what they should have shaped is settled."""
        join = self._settings.join
        return self._tapes.manifest.frontier_us - to_us(join.settle_s + join.skew_s) - _GRACE_US

    def update_fields(self, batch: pa.Table) -> None:
        kinds = to_numpy(batch["kind"])
        for kind, profiles in ((Kind.ITEM, self.items), (Kind.USER, self.users)):
            if count := int((kinds == kind).sum()):
                of_shown = profiles.update(batch.filter(kinds == kind), self.horizon_us)
                late_us = np.array([since_us for since_us in of_shown if since_us is not None])
                lateness.note(self._tapes.manifest.lateness, kind, len(of_shown), late_us)
                self._tapes.manifest.ledger.used += count

    def enrich(self, shown: Shown, acted: Acted) -> pa.Table:
        """Count the new impressions and actions, and return the impressions with their features."""
        table, items = shown.table, flatten(shown.table["item"])
        asked = Asked(
            to_numpy(table["request"]),
            to_numpy(table["user"]),
            to_numpy(table["time_us"]),
            to_numpy(table["time_us"]) - self._lag_us,
            shown.offsets,
            owners_of(shown.offsets),
            items,
            self.items.rows_of(shown.item_ids, items),
        )
        self.items.rows_of(acted.item_ids)
        horizon_us = self.horizon_us
        self._advance_frontier(asked, shown, acted)
        if not self._settings.profiles.enabled:
            np.maximum.at(self.items.catalogue.counted_us, asked.item_rows, asked.cutoffs_us[asked.owners])
            self.items.note_counted(asked.item_rows)
            states = self.items.states_at(asked.item_rows, asked.cutoffs_us[asked.owners])
            return _with_columns(table, shown_item=to_lists(states.tape_rows[states.chosen], asked.offsets))

        new = self._tallies(asked, shown, acted)
        of_users = self._of_users(asked, shown, acted, new, horizon_us)
        numbers = self._of_items(asked, new, horizon_us, of_users.times_shown)
        self._recent.extend(new, self.horizon_us)
        return self._with_features(table, asked, of_users, numbers)

    def save(self, expire_idle: bool = False) -> None:
        idle_before_us = self._tapes.manifest.frontier_us - int(self._settings.profiles.idle_days * DAY_US)
        self.items.save(idle_before_us, expire_idle)
        self.users.save(idle_before_us, expire_idle)

    def _with_features(self, table: pa.Table, asked: Asked, of_users: OfUsers, numbers: Numbers) -> pa.Table:
        """Point to the state of each shown and remembered item, and compare the two."""
        history_owners = owners_of(of_users.history_offsets)
        states = self.items.states_at(
            np.concatenate((asked.item_rows, of_users.history_rows)),
            asked.cutoffs_us[np.concatenate((asked.owners, history_owners))],
        )
        of_shown, of_history = np.split(states.chosen, [len(asked.items)])
        pool = (states.bags.offsets[:-1], states.bags.offsets[1:], states.bags.entries)
        affinities = Affinities([f"overlap.{ITEM_ID}", *self._tapes.manifest.affinities])
        numbers |= affinities.compute(pool, (of_history, of_users.history_offsets), (of_shown, asked.offsets))
        return _with_columns(
            table,
            user_fields=pa.array(of_users.fields, pa.string()),
            history=to_lists(states.tape_rows[of_history], of_users.history_offsets),
            shown_item=to_lists(states.tape_rows[of_shown], asked.offsets),
            **{name: pa.array(values.astype(np.float32)) for name, values in of_users.numbers.items()},
            **{name: to_lists(values.astype(np.float32), asked.offsets) for name, values in numbers.items()},
        )

    def _tallies(self, asked: Asked, shown: Shown, acted: Acted) -> Tallies:
        requests, users, items, times_us = (
            to_numpy(acted.table[column]) for column in ("request", "user", "item", "time_us")
        )
        counted = acted.new_to_item & is_counted(acted.table, self._settings.join.positive_actions)
        of_impressions = Tallies(
            asked.items * shown.new_to_item,
            asked.users[asked.owners] * shown.new_to_user,
            np.zeros(len(asked.items), np.uint64),
            asked.times_us[asked.owners],
            np.full(len(asked.items), SHOWN, np.int8),
        )
        kinds = np.full(len(items), ACTED, np.int8)
        return of_impressions.plus(
            Tallies(items * counted, users * acted.new_to_user, mix(requests, items), times_us, kinds)
        )

    def _of_items(self, asked: Asked, new: Tallies, horizon_us: int, times_shown: Array) -> Numbers:
        catalogue, tallies = self.items.catalogue, self._recent.tallies.plus(new)
        keys, of_tally = factorise(tallies.item)
        rows = catalogue.find(keys)[of_tally]
        known = len(self._recent.tallies.item)
        self.items.note_counted(rows[known:])
        cutoffs_us = asked.cutoffs_us[asked.owners]
        counters = Counters(catalogue.counts, catalogue.counted_us, self._rates)
        readings = counters.replay(rows, tallies, known, asked.item_rows, cutoffs_us, horizon_us)

        # With a fast clock, an item's own action can be stamped before its impression.
        actions = tallies.where((tallies.kind == ACTED) & (tallies.item != NO_KEY))
        own, action = equal_pairs(mix(asked.requests[asked.owners], asked.items), actions.pair)
        ages_us = cutoffs_us[own] - actions.time_us[action]
        counts = counters.without(readings, own[ages_us >= 0], ages_us[ages_us >= 0])

        times_us = asked.times_us[asked.owners]
        first_seen_us = catalogue.first_seen_us[asked.item_rows]
        return item_numbers(
            counts, np.where(first_seen_us <= cutoffs_us, first_seen_us, END_US), times_shown, times_us
        )

    def _of_users(self, asked: Asked, shown: Shown, acted: Acted, new: Tallies, horizon_us: int) -> OfUsers:
        users = UserBatch(self.users, asked, shown.new_to_user, acted, self._rates)
        lateness.note(self._tapes.manifest.lateness, Kind.USER, users.first_shown)
        recent, length = self._recent.tallies, self._settings.profiles.history_length
        readings = users.count(recent.plus(new), len(recent.user), horizon_us)
        users.put_back(self.horizon_us, length)
        return users.features(readings, self.items.catalogue, length)

    def _advance_frontier(self, asked: Asked, shown: Shown, acted: Acted) -> None:
        manifest, horizon_us = self._tapes.manifest, self.horizon_us
        shown_us, acted_us = (
            to_numpy(shown.table["time_us"]),
            to_numpy(acted.table["time_us"])[acted.new_to_item],
        )
        manifest.frontier_us = int(np.concatenate((shown_us, acted_us)).max(initial=manifest.frontier_us))
        lateness.note(
            manifest.lateness, Kind.ITEM, self.items.note_shown(asked.item_rows, shown_us[asked.owners])
        )
        if self._settings.profiles.enabled:
            lateness.note(
                manifest.lateness, Kind.IMPRESSION, len(shown_us), shown_us[shown.prompted_us < horizon_us]
            )
            lateness.note(manifest.lateness, Kind.ACTION, len(acted_us), acted_us[acted_us < horizon_us])


def _with_columns(table: pa.Table, **added: pa.Array) -> pa.Table:
    absent = {field.name: pa.nulls(len(table), field.type) for field in IMPRESSIONS}
    return pa.table(absent | dict(zip(table.column_names, table.columns, strict=True)) | added)
