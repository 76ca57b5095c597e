"""Keeping the profiles, and attaching to each impression what was known just before it.

An impression at time t sees events stamped before t - `join.settle_s`, which is as fresh as a server's view
can be, and never its own request's actions.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ingest import lateness
from ingest.actions import Acted, is_counted
from ingest.counting import ACTED, SHOWN, Counters, RecentTallies, Tallies
from ingest.impressions import Shown
from ingest.item_profiles import ItemProfiles
from ingest.tape_writer import TapeWriter, draft_part
from ingest.user_features import Asked, News, Rules, follow_users
from ingest.user_profiles import UserProfiles
from warmrank_core.arrays import Array, equal_pairs, ranges
from warmrank_core.clock import DAY_US, END_US, SECOND_US, to_us
from warmrank_core.columns import flatten, list_offsets, to_lists, to_numpy, whole
from warmrank_core.events.table import Kind
from warmrank_core.examples.manifest import Part
from warmrank_core.examples.schemas import IMPRESSIONS
from warmrank_core.examples.tapes import Tapes
from warmrank_core.features.affinities import ITEM_ID, Affinities
from warmrank_core.features.bags import Bags
from warmrank_core.features.counters import fading_rates
from warmrank_core.features.situation import Numbers, item_numbers, user_numbers
from warmrank_core.keys import NO_KEY, mix
from warmrank_core.settings import Settings

# Events may come this much later than `join.settle_s` allows, and features still be exact.
_GRACE_US = 60 * SECOND_US


class _Slots(NamedTuple):
    """For each item shown."""

    requests: Array
    times_us: Array
    cutoffs_us: Array
    items: Array
    item_rows: Array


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

    def enrich(self, shown: Shown, acted: Acted) -> int:
        """Count the new impressions and actions, and tape the impressions. Returns the row of the first."""
        requests, users, times_us = (to_numpy(shown.table[name]) for name in ("request", "user", "time_us"))
        cutoffs_us, items = times_us - self._lag_us, flatten(shown.table["item"])
        asked = Asked(requests, users, times_us, cutoffs_us, shown.offsets, items, shown.new_to_user)
        self.items.rows_of(whole(shown.catalogue["item_id"]), to_numpy(shown.catalogue["item"]))
        self.items.rows_of(acted.item_ids)
        each = (np.repeat(values, np.diff(shown.offsets)) for values in (requests, times_us, cutoffs_us))
        slots = _Slots._make((*each, items, self.items.catalogue.find(items)))
        horizon_us = self.horizon_us
        self._advance_frontier(slots, shown, acted)
        if not self._settings.profiles.enabled:
            np.maximum.at(self.items.catalogue.counted_us, slots.item_rows, slots.cutoffs_us)
            self.items.note_counted(slots.item_rows)
            states = self.items.states_at(slots.item_rows, slots.cutoffs_us)
            shown_item = to_lists(states.tape_rows[states.chosen], shown.offsets)
            return self._tapes.append("impressions", _with_columns(shown.table, shown_item=shown_item))

        new = self._tallies(slots, shown, acted)
        of_users = self._of_users(asked, acted, horizon_us)
        numbers = self._of_items(slots, new, horizon_us, flatten(of_users["times_shown"]))
        self._recent.extend(new, self.horizon_us)
        return self._tape(shown.table, asked, slots, of_users, numbers)

    def save(self, expire_idle: bool = False) -> None:
        idle_before_us = self._tapes.manifest.frontier_us - int(self._settings.profiles.idle_days * DAY_US)
        self.items.save(idle_before_us, expire_idle)
        self.users.save(idle_before_us, expire_idle)

    def _tape(
        self, table: pa.Table, asked: Asked, slots: _Slots, of_users: pa.Table, of_items: Numbers
    ) -> int:
        """Gather the features. For now, shown and remembered items point to their states by number."""
        history_rows, history_offsets = self._histories(of_users["history"])
        states = self.items.states_at(
            np.concatenate((slots.item_rows, history_rows)),
            np.concatenate((slots.cutoffs_us, np.repeat(asked.cutoffs_us, np.diff(history_offsets)))),
        )
        of_shown, of_history = np.split(states.chosen.astype(np.int32), [len(asked.items)])
        counts, last_seen_us = flatten(of_users["counts"]).reshape(-1, 4), to_numpy(of_users["last_seen_us"])
        numbers = user_numbers(counts, history_offsets, last_seen_us, asked.times_us)
        table = _with_columns(
            table,
            user_fields=of_users["fields"],
            history=to_lists(of_history, history_offsets),
            shown_item=to_lists(of_shown, asked.offsets),
            **{name: pa.array(values.astype(np.float32)) for name, values in numbers.items()},
            **{name: to_lists(values.astype(np.float32), asked.offsets) for name, values in of_items.items()},
        )
        tapes = self._tapes
        shards = [(table[cut], states.bags, states.tape_rows) for cut in tapes.shards.cut(len(table))]
        return tapes.adopt("impressions", list(tapes.shards.map(_draft, tapes, shards)) if len(table) else [])

    def _histories(self, lists: pa.ChunkedArray) -> tuple[Array, Array]:
        """The catalogue rows of the last items of each list that have not expired, and their offsets."""
        rows, offsets = self.items.catalogue.find(flatten(lists)), list_offsets(lists)
        known = np.flatnonzero(rows >= 0)
        edges = np.searchsorted(known, offsets)
        starts = np.maximum(edges[:-1], edges[1:] - self._settings.profiles.history_length)
        kept, kept_offsets = ranges(starts, edges[1:])
        return rows[known[kept]], kept_offsets

    def _tallies(self, slots: _Slots, shown: Shown, acted: Acted) -> Tallies:
        requests, users, items, times_us = (
            to_numpy(acted.table[column]) for column in ("request", "user", "item", "time_us")
        )
        counted = acted.new_to_item & is_counted(acted.table, self._settings.join.positive_actions)
        of_impressions = Tallies(
            slots.items * shown.new_to_item,
            np.repeat(to_numpy(shown.table["user"]), np.diff(shown.offsets)) * shown.new_to_user,
            np.zeros(len(slots.items), np.uint64),
            slots.times_us,
            np.full(len(slots.items), SHOWN, np.int8),
        )
        kinds = np.full(len(items), ACTED, np.int8)
        return of_impressions.plus(
            Tallies(items * counted, users * acted.new_to_user, mix(requests, items), times_us, kinds)
        )

    def _of_items(self, slots: _Slots, new: Tallies, horizon_us: int, times_shown: Array) -> Numbers:
        catalogue, tallies = self.items.catalogue, self._recent.tallies.plus(new)
        rows, known, cutoffs_us = (
            catalogue.find(tallies.item),
            len(self._recent.tallies.item),
            slots.cutoffs_us,
        )
        self.items.note_counted(rows[known:])
        counters = Counters(catalogue.counts, catalogue.counted_us, self._rates)
        readings = counters.replay(
            rows, tallies.time_us, tallies.kind, known, slots.item_rows, cutoffs_us, horizon_us
        )

        # With a fast clock, an item's own action can be stamped before its impression.
        actions = tallies.where((tallies.kind == ACTED) & (tallies.item != NO_KEY))
        own, action = equal_pairs(mix(slots.requests, slots.items), actions.pair)
        ages_us = cutoffs_us[own] - actions.time_us[action]
        counts = counters.without(readings, own[ages_us >= 0], ages_us[ages_us >= 0])

        first_seen_us = catalogue.first_seen_us[slots.item_rows]
        return item_numbers(
            counts, np.where(first_seen_us <= cutoffs_us, first_seen_us, END_US), times_shown, slots.times_us
        )

    def _of_users(self, asked: Asked, acted: Acted, horizon_us: int) -> pa.Table:
        news = News(asked, acted.table.filter(acted.new_to_user), self._recent.tallies)
        rules = Rules(self._rates, self._settings.profiles.history_length, horizon_us, self.horizon_us)
        table, first_shown = follow_users(self._tapes, self.users, news, rules)
        lateness.note(self._tapes.manifest.lateness, Kind.USER, first_shown)
        return table

    def _advance_frontier(self, slots: _Slots, shown: Shown, acted: Acted) -> None:
        manifest, horizon_us = self._tapes.manifest, self.horizon_us
        shown_us, acted_us = (
            to_numpy(shown.table["time_us"]),
            to_numpy(acted.table["time_us"])[acted.new_to_item],
        )
        manifest.frontier_us = int(np.concatenate((shown_us, acted_us)).max(initial=manifest.frontier_us))
        lateness.note(manifest.lateness, Kind.ITEM, self.items.note_shown(slots.item_rows, slots.times_us))
        if self._settings.profiles.enabled:
            lateness.note(
                manifest.lateness, Kind.IMPRESSION, len(shown_us), shown_us[shown.prompted_us < horizon_us]
            )
            lateness.note(manifest.lateness, Kind.ACTION, len(acted_us), acted_us[acted_us < horizon_us])


def _draft(tapes: Tapes, table: pa.Table, states: Bags, tape_rows: Array) -> Part:
    """Compare the shown items with the remembered ones, and point both to their rows on the tape."""
    history, shown = ((flatten(table[name]), list_offsets(table[name])) for name in ("history", "shown_item"))
    pool = (states.offsets[:-1], states.offsets[1:], states.entries)
    affinities = Affinities([f"overlap.{ITEM_ID}", *tapes.manifest.affinities]).compute(pool, history, shown)
    table = _with_columns(
        table,
        history=to_lists(tape_rows[history[0]], history[1]),
        shown_item=to_lists(tape_rows[shown[0]], shown[1]),
        **{name: to_lists(values, shown[1]) for name, values in affinities.items()},
    )
    return draft_part(tapes, "impressions", table)


def _with_columns(table: pa.Table, **added: pa.Array) -> pa.Table:
    columns = dict(zip(table.column_names, table.columns, strict=True)) | added
    absent = {
        field.name: pa.nulls(len(table), field.type) for field in IMPRESSIONS if field.name not in columns
    }
    return pa.table(dict.fromkeys(IMPRESSIONS.names) | absent | columns)
