"""Weights and their optimiser slots by key. Values enter at a count threshold and expire unused."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from warmrank_core.arrays import Array, among, frozen, kernel
from warmrank_core.settings import FeatureSettings

_MAX_COUNTED = 2_000_000


@dataclass
class Table:
    """Rows are sorted by key. `columns` has `values`, the slots, `owner` and `used_at`, in examples."""

    keys: Array
    columns: dict[str, Array]
    # Keys still below the threshold, sorted.
    counted_keys: Array
    counts: Array

    def find(self, keys: Array) -> Array:
        """The row of each key, or -1. For many keys, an index is quicker."""
        if not len(self.keys):
            return np.full(len(keys), -1, np.int32)
        rows = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[rows] == keys, rows, -1).astype(np.int32)

    def to_arrays(self, prefix: str) -> dict[str, Array]:
        arrays = {"keys": self.keys, "counted_keys": self.counted_keys, "counts": self.counts, **self.columns}
        return {f"{prefix}.{name}": array for name, array in arrays.items()}

    def count(self, keys: Array, threshold: int) -> Array:
        """Count keys that have no row, which are sorted in place. Returns those that have now earned one."""
        keys.sort()
        merging = keys, frozen(self.counted_keys), frozen(self.counts), threshold
        # As in Misra and Gries's summary, all counts fall until few enough are left; frequent keys stay.
        with_count = _count(*merging, 0, 0)[3]
        above = with_count.sum() - with_count.cumsum()
        fall = int(np.argmax(above <= _MAX_COUNTED))
        earned, self.counted_keys, self.counts, _ = _count(*merging, fall, above[fall])
        return earned

    def keepers(self, used: Array, added: int, owners: Array, now: int, settings: FeatureSettings) -> Array:
        """A mask of the rows to keep: of a current feature, used lately enough, and within the size limit."""
        used_at = self.columns["used_at"] = np.maximum(self.columns["used_at"], used * now)
        keep: Array = among(self.columns["owner"], owners) & (used_at > now - settings.expire_after_examples)
        excess = int(keep.sum()) + added - settings.max_rows
        if excess > 0:
            evictable = np.flatnonzero(keep & (used_at <= now) & ~used)
            keep[evictable[np.argsort(used_at[evictable], kind="stable")[:excess]]] = False
        return keep

    def rebuild(self, keep: Array, keys: Array, initial: Mapping[str, Array | float]) -> Array:
        """One sequential copy: the kept rows, with rows for new keys in their places.

        Returns the row that each old row and each new key has now.
        """
        order = np.argsort(keys)
        kept_keys = self.keys[keep]
        places = np.searchsorted(kept_keys, keys[order]) + np.arange(len(keys))
        source = np.zeros(len(kept_keys) + len(keys), np.int64)
        is_old = np.ones(len(source), bool)
        is_old[places] = False
        source[is_old] = np.flatnonzero(keep)

        # Sizes are rounded up, so that a column can take the memory that the last, a little shorter, freed.
        step = 1 << max(len(source).bit_length() - 4, 0)
        room = -(-len(source) // step) * step

        def merged(old: Array, new: Array | float) -> Array:
            column = np.empty((room, *old.shape[1:]), old.dtype)[: len(source)]
            if len(old):
                old.take(source, axis=0, out=column, mode="clip")
            column[places] = new[order] if isinstance(new, np.ndarray) else new
            return column

        for name in self.columns:  # one at a time, so that only one is held twice
            self.columns[name] = merged(self.columns[name], initial.get(name, 0))
        moved = np.full(len(self.keys) + len(keys), -1, np.int32)
        moved[source[is_old]], moved[len(self.keys) + order] = np.flatnonzero(is_old), places
        self.keys = merged(self.keys, keys)
        return moved


def empty_table(shape: tuple[int, ...], slots: tuple[str, ...]) -> Table:
    columns: dict[str, Array] = {name: np.zeros((0, *shape), np.float32) for name in ("values", *slots)}
    bookkeeping: dict[str, Array] = {"owner": np.zeros(0, np.uint32), "used_at": np.zeros(0, np.int64)}
    return Table(
        np.zeros(0, np.uint64), columns | bookkeeping, np.zeros(0, np.uint64), np.zeros(0, np.uint32)
    )


def table_from_arrays(arrays: dict[str, Array], prefix: str) -> Table:
    own = {
        name.removeprefix(f"{prefix}."): array
        for name, array in arrays.items()
        if name.startswith(f"{prefix}.")
    }
    own.pop("directory", None)
    keys, counted_keys, counts = own.pop("keys"), own.pop("counted_keys"), own.pop("counts")
    return Table(keys, own, counted_keys, counts)


@kernel
def _count(
    keys: Array, counted_keys: Array, counts: Array, threshold: int, fall: int, room: int
) -> tuple[Array, Array, Array, Array]:
    """Merge sorted keys into sorted counts.

    Returns the keys that reach the threshold; as many others as there is room for, with their counts less
    `fall`; and how many others have each count.
    """
    earned, found = np.empty(len(keys), np.uint64), 0
    rest, rest_counts = np.empty(room + 1, np.uint64), np.empty(room + 1, np.uint32)
    with_count = np.zeros(min(threshold, len(keys) + (counts.max() if len(counts) else 0)) + 1, np.int64)
    new = old = kept = 0
    while new < len(keys) or old < len(counts):
        is_new = old == len(counts) or (new < len(keys) and keys[new] <= counted_keys[old])
        key, total = keys[new] if is_new else counted_keys[old], 0
        while new < len(keys) and keys[new] == key:
            new, total = new + 1, total + 1
        if old < len(counts) and counted_keys[old] == key:
            old, total = old + 1, total + counts[old]
        if is_new and total >= threshold:
            earned[found], found = key, found + 1
        else:
            total = min(total, len(with_count) - 1)
            with_count[total] += 1
            rest[kept], rest_counts[kept] = key, total - fall
            kept += (total > fall) & (kept < room)
    return earned[:found].copy(), rest[:kept], rest_counts[:kept], with_count
