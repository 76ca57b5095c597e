"""Finding rows by key in a sorted array of hashes, through a directory of their leading bits."""

from typing import NamedTuple

import numpy as np

from warmrank_core.arrays import Array, frozen, kernel

_AT_ONCE = 512


class KeyIndex(NamedTuple):
    keys: Array
    directory: Array

    def find(self, wanted: Array) -> Array:
        """The row of each key, or -1."""
        return _find(frozen(self.keys), frozen(self.directory), wanted)


def index_keys(keys: Array) -> KeyIndex:
    bits = max(1, len(keys).bit_length())
    return KeyIndex(keys, _directory(frozen(keys), bits))


@kernel
def _directory(keys: Array, bits: int) -> Array:
    """For each value of the leading bits, how many keys have a lower one."""
    directory = np.zeros((1 << bits) + 1, np.int32)
    for key in keys:
        directory[np.int64(key >> np.uint64(64 - bits)) + 1] += 1
    for bucket in range(1, len(directory)):
        directory[bucket] += directory[bucket - 1]
    return directory


@kernel
def _find(keys: Array, directory: Array, wanted: Array) -> Array:
    shift = np.uint64(64 - int(np.log2(len(directory) - 1) + 0.5))
    if len(keys) == 0:
        return np.full(len(wanted), -1, np.int32)
    rows, last = np.empty(len(wanted), np.int32), np.uint64(len(keys) - 1)
    # Short loops without branches let the processor wait for many cache misses at once.
    for start in range(0, len(wanted), _AT_ONCE):
        batch, found = wanted[start : start + _AT_ONCE], rows[start : start + _AT_ONCE]
        for number in range(len(batch)):
            found[number] = min(np.uint64(directory[batch[number] >> shift]), last)
        for _ in range(2):  # few keys stand further into their bucket
            for number in range(len(batch)):
                row = np.uint64(found[number])
                found[number] = min(row + np.uint64(keys[row] < batch[number]), last)
        for number in range(len(batch)):
            row = np.uint64(found[number])
            while keys[row] < batch[number] and row < last:
                row += np.uint64(1)
            found[number] = (np.int32(row) + 1) * (keys[row] == batch[number]) - 1
    return rows
