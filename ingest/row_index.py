"""Which rows of a tape may hold a key, in six bytes a row, without reading the tape."""

from typing import NamedTuple

import numpy as np

from warmrank_core.arrays import Array, distinct, kernel, offsets_of, ranges

# A word is the top 40 bits of a key, then the row's place in its span of 2^24 rows.
_ROW_BITS = 24
_ROW_MASK = np.uint64((1 << _ROW_BITS) - 1)
_MAX_RUN = 2_000_000


class _Run(NamedTuple):
    """Sorted words. Their top 16 bits are not stored, but told by where each value of those starts."""

    offsets: Array
    middle: Array
    low: Array

    @staticmethod
    def of(words: Array) -> "_Run":
        words.sort()
        sizes = np.bincount((words >> 48).view(np.int64))
        return _Run(
            offsets_of(sizes).astype(np.int32), (words >> 16).astype(np.uint32), words.astype(np.uint16)
        )

    def words(self) -> Array:
        tops = np.repeat(np.arange(len(self.offsets) - 1, dtype=np.uint64), np.diff(self.offsets))
        words: Array = tops << 48 | self.middle.astype(np.uint64) << 16 | self.low
        return words

    def places(self, wanted: Array) -> Array:
        found = ranges(*_matches(self.offsets, self.middle, wanted))[0]
        places: Array = (self.middle[found].astype(np.int64) & 0xFF) << 16 | self.low[found]
        return places


class RowIndex:
    """Sorted runs that merge as they grow. A false match is rare but possible: callers check the row."""

    def __init__(self) -> None:
        self._runs: dict[int, list[_Run]] = {}

    def add(self, keys: Array, rows: Array) -> None:
        spans = rows >> _ROW_BITS
        for span in distinct(spans).tolist():
            inside = spans == span
            words = (keys[inside] & ~_ROW_MASK) | (rows[inside].astype(np.uint64) & _ROW_MASK)
            runs = self._runs.setdefault(span, [])
            while runs and len(runs[-1].low) <= min(2 * len(words), _MAX_RUN - len(words)):
                words = np.concatenate((runs.pop().words(), words))
            runs.append(_Run.of(words))

    def find(self, keys: Array, first_row: int) -> Array:
        """Sorted rows, none before `first_row`."""
        wanted = distinct(keys & ~_ROW_MASK)
        found = [
            run.places(wanted) + (span << _ROW_BITS) for span, runs in self._runs.items() for run in runs
        ]
        rows = distinct(np.concatenate([np.zeros(0, np.int64), *found]))
        return rows[rows >= first_row]

    def forget_before(self, row: int) -> None:
        self._runs = {span: runs for span, runs in self._runs.items() if span >= row >> _ROW_BITS}
        runs = self._runs.get(row >> _ROW_BITS, [])
        for number, words in enumerate(map(_Run.words, runs)):
            runs[number] = _Run.of(words[(words & _ROW_MASK) >= (np.uint64(row) & _ROW_MASK)])


@kernel
def _matches(offsets: Array, middle: Array, wanted: Array) -> tuple[Array, Array]:
    """The stretches of a run that match."""
    starts, ends, found = np.empty(len(wanted), np.int64), np.empty(len(wanted), np.int64), 0
    for key in wanted:
        top, rest = np.int64(key >> np.uint64(48)), np.uint32(key >> np.uint64(16))
        if top + 1 < len(offsets):
            first, last = offsets[top], offsets[top + 1]
            start = end = first + np.searchsorted(middle[first:last], rest)
            while end < last and middle[end] >> 8 == rest >> 8:
                end += 1
            if end > start:
                starts[found], ends[found], found = start, end, found + 1
    return starts[:found], ends[:found]
