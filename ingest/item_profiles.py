"""The catalogue as ingest keeps it: with each item's past, so that an impression sees the item as it was."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ingest.tape_writer import TapeWriter
from ingest.timeline import AVAILABLE, Fields, Timeline, as_json, features_of, updates_by_id
from warmrank_core.arrays import Array, distinct, factorise, factorise_with_firsts, with_room
from warmrank_core.clock import END_US
from warmrank_core.columns import to_keys
from warmrank_core.examples.schemas import SCHEMAS
from warmrank_core.features import bags
from warmrank_core.features.affinities import ITEM_ID, MAX_AFFINITIES, affinity_name
from warmrank_core.features.bags import Bags
from warmrank_core.features.catalogue import Catalogue, item_bags
from warmrank_core.keys import keys_of, mix

_SNAPSHOT_PART_ROWS = 100_000
_UNREAD = END_US


class ItemStates(NamedTuple):
    """Distinct states of items, and which one each asked-for item was in."""

    bags: Bags
    tape_rows: Array
    chosen: Array


class ItemProfiles:
    def __init__(self, tapes: TapeWriter) -> None:
        self._tapes = tapes
        self._load()

    def _load(self) -> None:
        self.catalogue = Catalogue()
        self._timelines: dict[int, bytes] = {}
        for _, items in self._tapes.scan("items"):
            rows = self.catalogue.apply_items(items).tolist()
            self._timelines.update(
                pair for pair in zip(rows, items["timeline"].to_pylist(), strict=True) if pair[1]
            )
        for _, counts in self._tapes.scan("item_counts"):
            self.catalogue.apply_counts(counts)
        self._saved = len(self.catalogue)
        self._updated: list[int] = []
        self._counted = np.zeros(0, np.int64)
        self._changed_us = np.full(len(self.catalogue), _UNREAD)
        self._tape_rows = np.full(len(self.catalogue), -1)

    def rows_of(self, ids: pa.Array, keys: Array | None = None) -> Array:
        """The catalogue row of each id, new ones being added."""
        keys, inverse, firsts = factorise_with_firsts(to_keys(ids) if keys is None else keys)
        rows = self.catalogue.find(keys)
        new = np.flatnonzero(rows < 0)
        rows[new] = self.catalogue.enrol(ids.take(firsts[new]).to_pylist())
        self._changed_us = with_room(self._changed_us, len(self.catalogue), _UNREAD)
        self._tape_rows = with_room(self._tape_rows, len(self.catalogue), -1)
        return rows[inverse]

    def update(self, events: pa.Table, horizon_us: int) -> list[int | None]:
        """Apply item events. Returns, for each item already shown, since when they come too late, if so."""
        updates = updates_by_id(events, "item_id")
        rows = self.rows_of(pa.array(updates, pa.string()))
        states, late_us = [], []
        for row, its_updates in zip(rows.tolist(), updates.values(), strict=True):
            timeline = Timeline(self._timelines.get(row))
            shown_before = self.catalogue.first_seen_us[row] != END_US
            since_us = timeline.extend(its_updates, horizon_us if shown_before else None)
            if shown_before:
                late_us.append(since_us)
            self._timelines[row] = timeline.stored(horizon_us)
            self._changed_us[row], fields = timeline.states()[-1]
            states.append(fields)
        keys = self.catalogue.keys[rows]
        digests = mix(keys, keys_of([as_json(fields) or "" for fields in states]))
        self._tape_rows[rows[digests != self.catalogue.digest[rows]]] = -1
        self.catalogue.digest[rows] = digests
        self.catalogue.available[rows] = [fields.get(AVAILABLE, True) for fields in states]
        self.catalogue.set_bags(rows, item_bags(keys, [features_of(fields) for fields in states]))
        self._updated += rows.tolist()
        self._discover_affinities(states)
        return late_us

    def states_at(self, rows: Array, cutoffs_us: Array) -> ItemStates:
        """Each item as it stood at its cutoff, on the `shown_items` tape where examples can point to it."""
        items, chosen = factorise(rows)
        self._read_changed_us(items)
        untaped = items[self._tape_rows[items] < 0]
        current = [self._states(row)[-1][1] for row in untaped.tolist()]
        self._tape_rows[untaped] = self._tape(untaped, current, self.catalogue.bags(untaped))

        past: dict[tuple[int, int], int] = {}
        past_fields: list[Fields] = []
        outdated = np.flatnonzero(self._changed_us[rows] > cutoffs_us)
        outdated = outdated[np.argsort(rows[outdated], kind="stable")]
        for asked in np.split(outdated, np.flatnonzero(np.diff(rows[outdated])) + 1) if len(outdated) else ():
            row = int(rows[asked[0]])
            states = self._states(row)
            places = np.searchsorted([since_us for since_us, _ in states], cutoffs_us[asked], "right") - 1
            for place in distinct(places).tolist():
                past[row, place] = len(past)
                past_fields.append(states[place][1])
                chosen[asked[places == place]] = len(items) + past[row, place]
        past_rows = np.array([row for row, _ in past], np.int64)
        past_bags = item_bags(self.catalogue.keys[past_rows], [features_of(fields) for fields in past_fields])
        tape_rows = np.concatenate((self._tape_rows[items], self._tape(past_rows, past_fields, past_bags)))
        return ItemStates(bags.stacked(self.catalogue.bags(items), past_bags), tape_rows, chosen)

    def tape_afresh(self) -> None:
        """After a retention mark, new examples must not point to rows that will expire before them."""
        self._tape_rows[:] = -1

    def note_shown(self, rows: Array, times_us: Array) -> int:
        """Returns how many of the items had never been shown."""
        first_seen_us = self.catalogue.first_seen_us
        new = distinct(rows[first_seen_us[rows] == END_US])
        self.note_counted(rows[times_us < first_seen_us[rows]])
        np.minimum.at(first_seen_us, rows, times_us)
        return len(new)

    def note_counted(self, rows: Array) -> None:
        self._counted = distinct(np.concatenate((self._counted, rows[rows >= 0])))

    def save(self, idle_before_us: int, expire_idle: bool) -> None:
        size = len(self.catalogue)
        self._append_items(distinct(np.array([*self._updated, *range(self._saved, size)], np.int64)))
        self._append_counts(self._counted)
        self._updated, self._counted, self._saved = [], self._counted[:0], size
        outgrown = [name for name in ("items", "item_counts") if self._tapes.needs_snapshot(name, size)]
        if outgrown or expire_idle:
            self._snapshot(outgrown, idle_before_us)
        self._tapes.manifest.totals.items = len(self.catalogue)

    def timelines(self) -> dict[str, bytes]:
        return {self.catalogue.ids[row]: timeline for row, timeline in self._timelines.items()}

    def _snapshot(self, names: list[str], idle_before_us: int) -> None:
        """Idle items expire here, unless an item event describes them and leaves them available."""
        size = len(self.catalogue)
        described = np.zeros(size, bool)
        described[list(self._timelines)] = True
        self._read_changed_us(np.flatnonzero(~self.catalogue.available[:size]))
        withdrawn_long_ago = ~self.catalogue.available[:size] & (self._changed_us[:size] < idle_before_us)
        kept = (described & ~withdrawn_long_ago) | (self.catalogue.counted_us[:size] >= idle_before_us)
        shrinks = (~kept).sum() > size // 10
        rows = np.flatnonzero(kept | (not shrinks))
        for name, append in (("items", self._append_items), ("item_counts", self._append_counts)):
            if shrinks or name in names:
                self._tapes.cut(name, self._tapes[name].end)
                for start in range(0, len(rows), _SNAPSHOT_PART_ROWS):
                    append(rows[start : start + _SNAPSHOT_PART_ROWS])
        if shrinks:
            self._load()

    def _append_items(self, rows: Array) -> None:
        catalogue = self.catalogue
        columns = [
            [catalogue.ids[row] for row in rows.tolist()],
            catalogue.digest[rows],
            catalogue.bags(rows).to_arrow(),
            catalogue.available[rows],
            [as_json(self._states(row)[-1][1]) if row in self._timelines else None for row in rows.tolist()],
            [self._timelines.get(row) for row in rows.tolist()],
        ]
        self._tapes.append("items", pa.table(columns, schema=SCHEMAS["items"]))

    def _append_counts(self, rows: Array) -> None:
        catalogue = self.catalogue
        counts = pa.FixedSizeListArray.from_arrays(catalogue.counts[rows].ravel(), 4)
        columns = [catalogue.keys[rows], counts, catalogue.counted_us[rows], catalogue.first_seen_us[rows]]
        self._tapes.append("item_counts", pa.table(columns, schema=SCHEMAS["item_counts"]))

    def _tape(self, rows: Array, fields: list[Fields], their_bags: Bags) -> Array:
        ids = [self.catalogue.ids[row] for row in rows.tolist()]
        table = pa.table(
            [ids, list(map(as_json, fields)), their_bags.to_arrow()], schema=SCHEMAS["shown_items"]
        )
        return self._tapes.append("shown_items", table) + np.arange(len(rows))

    def _read_changed_us(self, rows: Array) -> None:
        for row in rows[self._changed_us[rows] == _UNREAD].tolist():
            self._changed_us[row] = self._states(row)[-1][0]

    def _states(self, row: int) -> list[tuple[int, Fields]]:
        return Timeline(self._timelines.get(row)).states()

    def _discover_affinities(self, states: list[Fields]) -> None:
        """The first fields to appear in the catalogue get one each."""
        names = self._tapes.manifest.affinities
        taken = {ITEM_ID, *(name.partition(".")[2] for name in names)}
        for fields in states:
            for field in [field for field in fields if field not in taken]:
                if (
                    field in features_of(fields)
                    and type(fields[field]) is not dict
                    and len(names) < MAX_AFFINITIES
                ):
                    names.append(affinity_name(field, fields[field]))
                    taken.add(field)
