"""Weights and their optimiser slots by key. Values enter at a count threshold and expire unused."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from warmrank_core.arrays import Array, among, factorise
from warmrank_core.model.key_index import KeyIndex, index_keys
from warmrank_core.settings import FeatureSettings

_MAX_COUNTED = 2_000_000


class Sightings(NamedTuple):
    """Distinct keys of a lesson, the feature or cross that each belongs to, and how often each occurred."""

    keys: Array
    owners: Array
    counts: Array


@dataclass
class Table:
    """Rows are sorted by key. `columns` has `values`, the slots, `owner` and `used_at` (a count of examples)."""

    keys: Array
    columns: dict[str, Array]
    # Keys still below the threshold, the most recently seen first.
    counted_keys: Array
    counts: Array

    def index(self) -> KeyIndex:
        return index_keys(self.keys)

    def to_arrays(self, prefix: str) -> dict[str, Array]:
        arrays = {"keys": self.keys, "counted_keys": self.counted_keys, "counts": self.counts, **self.columns}
        return {f"{prefix}.{name}": array for name, array in arrays.items()}

    def admit(self, seen: Sightings, threshold: int) -> tuple[Array, Sightings]:
        """Count a lesson's keys. Returns the rows of those already in, and the keys that have earned a row."""
        rows = self.index().find(seen.keys)
        new = Sightings(*(column[rows < 0] for column in seen))
        keys, codes = factorise(np.concatenate((new.keys, self.counted_keys)))
        totals = np.bincount(codes, np.concatenate((new.counts, self.counts)), len(keys))
        earned = np.zeros(len(keys), bool)
        earned[: len(new.keys)] = totals[: len(new.keys)] >= threshold
        self.counted_keys, self.counts = (
            keys[~earned][:_MAX_COUNTED],
            totals[~earned][:_MAX_COUNTED].astype(np.uint32),
        )
        return rows[rows >= 0], Sightings(*(column[earned[: len(new.keys)]] for column in new))

    def keepers(self, used: Array, added: int, owners: Array, now: int, settings: FeatureSettings) -> Array:
        """A mask of the rows to keep: of a current feature, used lately enough, and within the size limit."""
        used_at = self.columns["used_at"] = self.columns["used_at"].copy()
        used_at[used] = np.maximum(used_at[used], now)
        keep = among(self.columns["owner"], owners) & (used_at > now - settings.expire_after_examples)
        excess = int(keep.sum()) + added - settings.max_rows
        if excess > 0:
            evictable = np.flatnonzero(keep & (used_at <= now))
            keep[evictable[np.argsort(used_at[evictable], kind="stable")[:excess]]] = False
        return keep

    def rebuild(self, keep: Array, keys: Array, initial: Mapping[str, Array | float]) -> None:
        """One sequential copy: the kept rows, with rows for new keys in their places."""
        order = np.argsort(keys)
        kept_keys = self.keys[keep]
        places = np.searchsorted(kept_keys, keys[order]) + np.arange(len(keys))
        source = np.zeros(len(kept_keys) + len(keys), np.int64)
        is_old = np.ones(len(source), bool)
        is_old[places] = False
        source[is_old] = np.flatnonzero(keep)

        def merged(old: Array, new: Array | float) -> Array:
            column = (
                old.take(source, axis=0) if len(old) else np.empty((len(source), *old.shape[1:]), old.dtype)
            )
            column[places] = new[order] if isinstance(new, np.ndarray) else new
            return column

        self.columns = {name: merged(old, initial.get(name, 0)) for name, old in self.columns.items()}
        self.keys = merged(self.keys, keys)


def empty_table(shape: tuple[int, ...], slots: tuple[str, ...]) -> Table:
    columns = {name: np.zeros((0, *shape), np.float32) for name in ("values", *slots)}
    bookkeeping = {"owner": np.zeros(0, np.uint32), "used_at": np.zeros(0, np.int64)}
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
