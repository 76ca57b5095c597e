"""Which impressions wait for their label, in a byte each, and which of those were shown by a given time."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from warmrank_core.arrays import Array, run_starts
from warmrank_core.clock import END_US
from warmrank_core.columns import to_numpy
from warmrank_core.examples.tapes import Tapes

_PAGE_ROWS = 4096


class Unlabelled:
    """Rows of the impressions tape, in pages. A page's times are read from the tape once any is due."""

    def __init__(self, tapes: Tapes) -> None:
        self._tapes = tapes
        self._masks: dict[int, Array] = {}
        # When each page's first waiting impression was shown. Absent where that has to be read again.
        self._earliest_us: dict[int, int] = {}

    def add(self, start: int, shown_us: Array) -> None:
        for page, places, run in _by_page(start + np.arange(len(shown_us))):
            if page not in self._masks:
                self._masks[page], self._earliest_us[page] = np.zeros(_PAGE_ROWS, bool), END_US
            self._masks[page][places] = True
            if page in self._earliest_us:
                self._earliest_us[page] = min(self._earliest_us[page], int(shown_us[run].min()))

    def remove(self, rows: Array) -> None:
        for page, places, _ in _by_page(rows):
            if page in self._masks:
                self._masks[page][places] = False
                self._earliest_us.pop(page, None)
                if not self._masks[page].any():
                    del self._masks[page]

    def holds(self, rows: Array) -> Array:
        held = np.zeros(len(rows), bool)
        for page, places, run in _by_page(rows):
            if page in self._masks:
                held[run] = self._masks[page][places]
        return held

    def first_row(self) -> int:
        return int(self._rows(min(self._masks))[0]) if self._masks else self._tapes["impressions"].end

    def earliest_us(self) -> int | None:
        return min(self._earliest_by_page().values(), default=None)

    def shown_by(self, time_us: int, limit: int) -> Array:
        """The first waiting rows that were shown no later than this."""
        found, count = [np.zeros(0, np.int64)], 0
        for page in sorted(
            page for page, first_us in self._earliest_by_page().items() if first_us <= time_us
        ):
            found.append(self._rows(page)[self._times_us(page) <= time_us])
            if (count := count + len(found[-1])) >= limit:
                break
        return np.concatenate(found)[:limit]

    def _earliest_by_page(self) -> dict[int, int]:
        for page in self._masks.keys() - self._earliest_us.keys():
            self._earliest_us[page] = int(self._times_us(page).min())
        return self._earliest_us

    def _rows(self, page: int) -> Array:
        return page * _PAGE_ROWS + np.flatnonzero(self._masks[page])

    def _times_us(self, page: int) -> Array:
        return to_numpy(self._tapes.take("impressions", self._rows(page), ["time_us"])["time_us"])


def _by_page(rows: Array) -> Iterator[tuple[int, Array, slice]]:
    """Each run of rows in one page: the page, their places in it, and where the run lies."""
    pages, places = np.divmod(rows, _PAGE_ROWS)
    for first, last in pairwise([*np.flatnonzero(run_starts(pages)), len(rows)]):
        yield int(pages[first]), places[first:last], slice(first, last)
