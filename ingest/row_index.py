"""Which rows of a tape may hold a key, in eight bytes a row, without reading the tape."""

import numpy as np

from warmrank_core.arrays import Array, distinct, kernel, ranges

# A word is the top 40 bits of a key, then the row's place in its span of 2^24 rows.
_ROW_BITS = np.uint64(24)
_ROW_MASK = np.uint64((1 << 24) - 1)
_MAX_RUN = 4_000_000


class RowIndex:
    """Sorted runs that merge as they grow. A false match is rare but possible: callers check the row."""

    def __init__(self) -> None:
        self._runs: dict[int, list[Array]] = {}

    def add(self, keys: Array, rows: Array) -> None:
        spans = rows >> int(_ROW_BITS)
        for span in distinct(spans).tolist():
            inside = spans == span
            run = (keys[inside] & ~_ROW_MASK) | (rows[inside].astype(np.uint64) & _ROW_MASK)
            runs = self._runs.setdefault(span, [])
            while runs and len(runs[-1]) <= min(2 * len(run), _MAX_RUN - len(run)):
                run = np.concatenate((runs.pop(), run))
            run.sort()
            runs.append(run)

    def find(self, keys: Array, first_row: int) -> Array:
        """Sorted rows, none before `first_row`."""
        wanted = distinct(keys & ~_ROW_MASK)
        found = [np.zeros(0, np.int64)]
        for span, runs in self._runs.items():
            for run in runs:
                places = run[ranges(*_matches(run, wanted))[0]] & _ROW_MASK
                found.append(places.astype(np.int64) + (span << int(_ROW_BITS)))
        rows = distinct(np.concatenate(found))
        return rows[rows >= first_row]

    def forget_before(self, row: int) -> None:
        self._runs = {span: runs for span, runs in self._runs.items() if span >= row >> int(_ROW_BITS)}
        for span, runs in self._runs.items():
            if span == row >> int(_ROW_BITS):
                runs[:] = [run[(run & _ROW_MASK) >= (np.uint64(row) & _ROW_MASK)] for run in runs]


@kernel
def _matches(run: Array, wanted: Array) -> tuple[Array, Array]:
    """The stretches of a run that match. Hashes spread evenly, so a key says nearly where it is."""
    starts, ends, found = np.empty(len(wanted), np.int64), np.empty(len(wanted), np.int64), 0
    place, previous = 0, np.uint64(0)
    for key in wanted if len(run) else wanted[:0]:
        guess = min(place + int((key - previous) / 2.0**64 * len(run)), len(run) - 1)
        low, high, step = guess, guess, 8
        while low > place and run[low] >= key:
            low, step = max(place, low - step), step * 2
        while high < len(run) and run[high] < key:
            high, step = min(len(run), high + step), step * 2
        place = end = low + np.searchsorted(run[low:high], key)
        while end < len(run) and run[end] & ~_ROW_MASK == key:
            end += 1
        if end > place:
            starts[found], ends[found], found = place, end, found + 1
        previous = key
    return starts[:found], ends[:found]
