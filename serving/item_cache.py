"""Each item's part of one version's score, kept within a byte budget."""

import numpy as np

from warmrank_core.arrays import Array, distinct, with_room
from warmrank_core.features.bags import Bags
from warmrank_core.features.catalogue import Catalogue
from warmrank_core.model.scorer import Scorer

_FILLED_AT_ONCE = 256


def in_fills(rows: Array) -> list[Array]:
    """Few enough at a time that the working arrays stay small; an allocator keeps the largest for good."""
    return [rows[start : start + _FILLED_AT_ONCE] for start in range(0, len(rows), _FILLED_AT_ONCE)]


class ItemCache:
    """A part is valid while its item's digest is unchanged. When the cache is full, the oldest part goes."""

    def __init__(self, scorer: Scorer, budget_bytes: int) -> None:
        self._scorer = scorer
        self.capacity = max(1, budget_bytes // (4 * scorer.part_width + 16))
        # Pages are taken from the system only as they are filled.
        self._parts = np.empty((self.capacity, scorer.part_width), np.float32)
        self._digests = np.zeros(self.capacity, np.uint64)
        self._slot_of_row = np.zeros(0, np.int64)
        self._next = 0

    def parts(self, catalogue: Catalogue, rows: Array) -> tuple[Array, Array]:
        """An array of parts, and the place of each row's part in it."""
        slots, valid = self._look_up(catalogue, rows)
        if valid.all():
            return self._parts, slots
        for missing in in_fills(distinct(rows[~valid])[: self.capacity]):
            self.fill(missing, catalogue.digest[missing], catalogue.bags(missing))
        slots, valid = self._look_up(catalogue, rows)
        if valid.all():
            return self._parts, slots
        # The new parts displaced some that this request needs.
        parts = self._parts[slots]
        parts[~valid] = self._scorer.item_parts(catalogue.bags(rows[~valid]))
        return parts, np.arange(len(rows))

    def fill(self, rows: Array, digests: Array, items: Bags) -> None:
        parts = self._scorer.item_parts(items)
        slots = (self._next + np.arange(len(rows))) % self.capacity
        self._slot_of_row = with_room(self._slot_of_row, int(rows.max(initial=0)) + 1)
        self._parts[slots], self._digests[slots], self._slot_of_row[rows] = parts, digests, slots
        self._next += len(rows)

    def rows(self, catalogue: Catalogue) -> Array:
        """The items that are cached now."""
        every = np.arange(len(catalogue))
        return every[self._look_up(catalogue, every)[1]]

    def _look_up(self, catalogue: Catalogue, rows: Array) -> tuple[Array, Array]:
        self._slot_of_row = with_room(self._slot_of_row, len(catalogue))
        slots = self._slot_of_row[rows]
        return slots, self._digests[slots] == catalogue.digest[rows]
