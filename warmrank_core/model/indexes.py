"""The indexes that retrieval searches. They lie in a version's folder, and know items by their keys.

A query's vector is fitted to the scores that the serving version gives a few anchor items. So the indexes
of one version also serve the next, and no second model has to be trained.
"""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from warmrank_core.arrays import Array, factorise, owners_of, ranges
from warmrank_core.model.bundle import read_bundle
from warmrank_core.model.key_index import KeyIndex
from warmrank_core.model.neighbours import Neighbours
from warmrank_core.model.popularity import Partners, Weights
from warmrank_core.storage.seams import Files

# Each step back in a history counts this much less.
_RECENCY = 0.95


class IndexHeader(Struct, frozen=True):
    # The version whose scores the vectors hold; when they were made, and how long that took.
    version: int
    built_us: int
    took_us: int
    # How strongly a query's vector is drawn toward zero.
    ridge: float
    # A file without them orders by popularity.
    weights: Weights = Weights()


class Together:
    """`together.keys`, `.directory` and `.offsets` give each item a run of `.partners` and `.strengths`."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._arrays = arrays
        self._items = KeyIndex(arrays["together.keys"], arrays["together.directory"])

    def partners(self, history: Array, most: int) -> Partners:
        """The items that others acted on together with these (oldest first), best first."""
        found = self._items.find(history)
        found, offsets = found[found >= 0][::-1], self._arrays["together.offsets"]
        positions, runs = ranges(offsets[found], offsets[found + 1])
        keys, codes = factorise(self._arrays["together.partners"][positions])
        strengths = np.bincount(
            codes, self._arrays["together.strengths"][positions] * _RECENCY ** owners_of(runs)
        )
        best = np.argsort(-strengths)[:most]
        return Partners(keys[best], strengths[best])


class Indexes:
    """The arrays are:

    - `items.keys`, `.directory`, `.vectors`: the indexed items
    - `graph`: a USearch index of the same vectors
    - `anchors`: places among those items
    - `together.*`: those of `Together`
    """

    def __init__(self, header: IndexHeader, arrays: Mapping[str, Array]) -> None:
        self.header, self.together = header, Together(arrays)
        self._items = KeyIndex(arrays["items.keys"], arrays["items.directory"])
        self._vectors = arrays["items.vectors"]
        self.neighbours = Neighbours(arrays["graph"], self._vectors.shape[1])
        self.anchors: Array = self._items.keys[arrays["anchors"]]
        self._anchor_vectors = self._vectors[arrays["anchors"]].astype(np.float64)

    def query_vector(self, present: Array, logits: Array) -> Array:
        """The one whose products with the `present` anchors best give their logits, up to a constant."""
        known = self._anchor_vectors[present]
        known = known - known.mean(axis=0)
        vector = np.linalg.solve(
            known.T @ known + self.header.ridge * np.eye(known.shape[1]), known.T @ logits
        )
        return vector.astype(np.float32)

    def has_vector(self, keys: Array) -> Array:
        return self._items.find(keys) >= 0

    def expected_logits(self, vector: Array, keys: Array) -> Array:
        """Less that of the average item, which also stands in for an item without a vector."""
        found = self._items.find(keys)
        return np.where(found >= 0, self._vectors.take(found, axis=0) @ vector, 0)


def indexes_name(folder: str) -> str:
    return f"{folder}/retrieve.bin"


def read_indexes(files: Files, folder: str) -> tuple[IndexHeader, dict[str, Array]]:
    return read_bundle(files, indexes_name(folder), IndexHeader)


def latest_with_indexes(files: Files, folders: Mapping[int, str], version: int) -> str | None:
    """The folder of that version if it has indexes, or else that of the latest before it that has."""
    earlier = (folders[number] for number in sorted(folders, reverse=True) if number <= version)
    return next((folder for folder in earlier if files.exists(indexes_name(folder))), None)
