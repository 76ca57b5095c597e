"""Finding rows by key in a sorted array of hashes, through a directory of their leading bits."""

from typing import NamedTuple

import numpy as np

from warmrank_core.arrays import Array, frozen, kernel, offsets_of


class KeyIndex(NamedTuple):
    keys: Array
    directory: Array

    def find(self, wanted: Array) -> Array:
        """The row of each key, or -1."""
        return _find(frozen(self.keys), frozen(self.directory), wanted)


def index_keys(keys: Array) -> KeyIndex:
    bits = max(1, len(keys).bit_length())
    sizes = np.bincount((keys >> np.uint64(64 - bits)).view(np.int64), minlength=1 << bits)
    return KeyIndex(keys, offsets_of(sizes).astype(np.int32))


@kernel
def _find(keys: Array, directory: Array, wanted: Array) -> Array:
    shift = np.uint64(64 - int(np.log2(len(directory) - 1) + 0.5))
    rows, ends = np.empty(len(wanted), np.int32), np.empty(512, np.int32)
    firsts = np.zeros(512, np.uint64)
    # Three short loops, the first two without branches, let the processor wait for many cache misses at once.
    for start in range(0, len(wanted) if len(keys) else 0, 512):
        batch, found = wanted[start : start + 512], rows[start : start + 512]
        for number in range(len(batch)):
            bucket = np.int64(batch[number] >> shift)
            found[number], ends[number] = directory[bucket], directory[bucket + 1]
        for number in range(len(batch)):
            firsts[number] = keys[min(found[number], len(keys) - 1)]
        for number in range(len(batch)):
            if firsts[number] != batch[number]:
                row = found[number] + 1
                while row < ends[number] and keys[row] != batch[number]:
                    row += 1
                found[number] = row if row < ends[number] else -1
            else:
                found[number] = min(found[number], len(keys) - 1)
    if len(keys) == 0:
        rows[:] = -1
    return rows
