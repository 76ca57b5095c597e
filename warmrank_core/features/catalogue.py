"""Every known item as it stands now, in arrays. Ingest keeps one; each server follows it with another."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from warmrank_core.arrays import Array, first_slot, frozen, kernel, slot_of, with_room
from warmrank_core.clock import BEGINNING_US, END_US
from warmrank_core.columns import flatten, to_numpy
from warmrank_core.features import bags
from warmrank_core.features.affinities import ITEM_ID
from warmrank_core.features.bags import ENTRY, Bags, Document
from warmrank_core.instructions import LINE_BYTES, prefetch
from warmrank_core.keys import keys_of

ITEM_COLUMNS = ("item_id", "digest", "bag", "available")
_ITEMS_FETCHED_AHEAD = 8
_ENTRIES_A_LINE = LINE_BYTES // ENTRY.itemsize


def item_bags(keys: Array, documents: Sequence[Document | None]) -> Bags:
    return bags.from_keys(ITEM_ID, keys).beside(bags.from_documents(documents, "item."))


class Catalogue:
    """An item keeps its row. `digest` changes whenever its fields do."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        # An open-addressed table of rows, at most half full. A dict takes ten times the memory and time.
        self._table = np.full(1, -1, np.int32)
        self.keys = np.zeros(0, np.uint64)
        self.digest = np.zeros(0, np.uint64)
        self.available = np.zeros(0, bool)
        self.counts = np.zeros((0, 4))
        self.counted_us = np.zeros(0, np.int64)
        self.first_seen_us = np.zeros(0, np.int64)
        self._starts = np.zeros(0, np.int64)
        self._ends = np.zeros(0, np.int64)
        self._entries = np.zeros(0, ENTRY)
        self._used = 0

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def pool(self) -> tuple[Array, Array, Array]:
        """Where each item's bag starts and ends, and the entries."""
        return self._starts, self._ends, self._entries

    def find(self, keys: Array) -> Array:
        """The row of each key, or -1."""
        return _find(self._table, self.keys, frozen(np.ascontiguousarray(keys, np.uint64)))

    def bags(self, rows: Array) -> Bags:
        return Bags(*_gather(*self.pool, rows))

    def enrol(self, ids: Sequence[str]) -> Array:
        """The row of each id. A new item starts with its id as its only field."""
        keys = keys_of(ids)
        rows = self.find(keys)
        (new,) = (rows < 0).nonzero()
        if not len(new):
            return rows
        new_keys, firsts = np.unique(keys[new], return_index=True)
        added = np.arange(len(self), len(self) + len(new_keys))
        self._make_room(added[-1] + 1)
        self.keys[added] = self.digest[added] = new_keys
        self.set_bags(added, bags.from_keys(ITEM_ID, new_keys))
        self.ids.extend(ids[place] for place in new[firsts].tolist())
        self._index(added[0])
        rows[new] = added[np.searchsorted(new_keys, keys[new])]
        return rows

    def set_bags(self, rows: Array, new: Bags) -> None:
        if self._used + len(new.entries) > len(self._entries):
            kept = self.bags(np.arange(len(self)))  # replaced bags are dropped here
            self._entries = np.zeros(3 * (len(kept.entries) + len(new.entries)) // 2, ENTRY)
            self._used = 0
            self.set_bags(np.arange(len(self)), kept)
        place = slice(self._used, self._used + len(new.entries))
        self._entries[place].view(np.uint8)[:] = new.entries.view(np.uint8)
        self._starts[rows], self._ends[rows] = self._used + new.offsets[:-1], self._used + new.offsets[1:]
        self._used = place.stop

    def apply_items(self, table: pa.Table) -> Array:
        """Take in rows of the `items` tape. Returns the row of each."""
        rows = self.enrol(table["item_id"].to_pylist())
        self.available[rows] = to_numpy(table["available"])
        digests = to_numpy(table["digest"])
        if (digests != self.digest[rows]).any():
            self.digest[rows] = digests
            self.set_bags(rows, bags.from_arrow(table["bag"]))
        return rows

    def apply_counts(self, table: pa.Table) -> None:
        """Take in rows of the `item_counts` tape."""
        rows = self.find(to_numpy(table["item"]))
        known = rows >= 0
        self.counts[rows[known]] = flatten(table["counts"]).reshape(-1, 4)[known]
        self.counted_us[rows[known]] = to_numpy(table["counted_us"])[known]
        self.first_seen_us[rows[known]] = to_numpy(table["first_seen_us"])[known]

    def _index(self, first_new: int) -> None:
        if 2 * len(self) > len(self._table):
            self._table, first_new = np.full(2 << len(self).bit_length(), -1, np.int32), 0
        _enter(self._table, self.keys, first_new, len(self))

    def _make_room(self, rows: int) -> None:
        self.keys, self.digest = with_room(self.keys, rows), with_room(self.digest, rows)
        self._starts, self._ends = with_room(self._starts, rows), with_room(self._ends, rows)
        self.available = with_room(self.available, rows, True)
        self.counts = with_room(self.counts, rows)
        self.counted_us = with_room(self.counted_us, rows, BEGINNING_US)
        self.first_seen_us = with_room(self.first_seen_us, rows, END_US)


@kernel
def _enter(table: Array, keys: Array, start: int, end: int) -> None:
    for row in range(start, end):
        table[slot_of(table, keys, keys[row])] = row


@kernel
def _find(table: Array, keys: Array, wanted: Array) -> Array:
    rows = np.empty(len(wanted), np.int64)
    for start in range(0, len(wanted), 256):
        batch = wanted[start : start + 256]
        for key in batch:
            prefetch(keys, table[first_slot(table, key)])
        for place, key in enumerate(batch, start):
            rows[place] = table[slot_of(table, keys, key)]
    return rows


@kernel
def fetch_ahead(starts: Array, ends: Array, entries: Array, rows: Array, place: int) -> None:
    """For a loop over the bags of scattered `rows`, now at `place`, which would wait on memory for each."""
    later = rows[min(place + 2 * _ITEMS_FETCHED_AHEAD, len(rows) - 1)]
    prefetch(starts, later)
    prefetch(ends, later)
    coming = rows[min(place + _ITEMS_FETCHED_AHEAD, len(rows) - 1)]
    for position in range(starts[coming], ends[coming] + _ENTRIES_A_LINE - 1, _ENTRIES_A_LINE):
        prefetch(entries, position)


@kernel
def _gather(starts: Array, ends: Array, entries: Array, rows: Array) -> tuple[Array, Array]:
    offsets = np.zeros(len(rows) + 1, np.int64)
    for place, row in enumerate(rows):
        offsets[place + 1] = offsets[place] + ends[row] - starts[row]
    found = np.empty(offsets[-1], ENTRY)
    for place, row in enumerate(rows):
        fetch_ahead(starts, ends, entries, rows, place)
        for number in range(ends[row] - starts[row]):
            found[offsets[place] + number] = entries[starts[row] + number]
    return offsets, found
