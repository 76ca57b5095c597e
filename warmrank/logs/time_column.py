"""How a file spells its timestamps, decided once from all of them."""

import re
from collections.abc import Callable
from contextlib import suppress

from warmrank.logs.block import Block
from warmrank.logs.cells import MISSING
from warmrank.logs.source import Source
from warmrank_core.clock import iso
from warmrank_core.events.times import DayOrMonthError, parse_time

# 2027010210 would pass for epoch seconds in 2034, and 202701021000 for milliseconds in 1976.
_COMPACT = re.compile(r"20\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])([01]\d|2[0-3])([0-5]\d)?")
# Below this, a number of microseconds would be read back as milliseconds.
_FIRST_EPOCH_US = 10**14


class TimeSurvey:
    def __init__(self, source: Source, time_format: str | None) -> None:
        self._source, self._format = source, time_format
        self._first: tuple[int, str] | None = None
        self._fits_format = self._fits_unaided = False
        self._all_compact = True
        self._day_or_month: tuple[int, str] | None = None
        self._day_first: set[bool] = set()

    def add(self, block: Block) -> None:
        times = [cell for cell in dict.fromkeys(block.columns.get("timestamp", ())) if cell not in MISSING]
        if not times:
            return
        self._first = self._first or (block.line_of("timestamp", times[0]), times[0])
        if self._format and not self._fits_format:
            self._fits_format = any(_fits(cell, self._format) for cell in times)
        if self._fits_format:
            return
        self._all_compact = self._all_compact and all(map(_COMPACT.fullmatch, times))
        for cell in times:
            try:
                parse_time(cell)
                self._fits_unaided = True
            except DayOrMonthError as error:
                self._day_or_month = self._day_or_month or (block.line_of("timestamp", cell), str(error))
                orders = [order for order in (True, False) if _fits(cell, day_first=order)]
                if len(orders) == 1:
                    self._day_first.update(orders)
            except ValueError:
                pass

    def reader(self, strict: bool) -> Callable[[str], int | str | None]:
        """With `strict`, a file none of whose times can be read is an error, not a flood of refusals."""
        # One format serves all the files of a command, and some of them may not need it.
        unaided = self._fits_unaided and not self._fits_format and not self._all_compact
        time_format = None if unaided else self._format
        day_first = next(iter(self._day_first)) if len(self._day_first) == 1 else None

        def read(cell: str) -> int | str | None:
            if cell in MISSING:
                return None
            time_us = parse_time(cell, time_format, day_first)
            return time_us if time_us >= _FIRST_EPOCH_US else iso(time_us)

        if self._first is None or self._fits_format or not strict:
            return read
        line, first = self._first
        if time_format is None and self._day_or_month:
            if day_first is None:
                raise self._source.error(self._day_or_month[1], self._day_or_month[0])
        elif time_format is None and self._all_compact:
            example = "%Y%m%d%H%M"[: len(first) - 2]
            cause = f'timestamp "{first}" looks like a date, not an epoch time; give --time-format {example}'
            raise self._source.error(cause, line)
        elif not unaided:
            try:
                read(first)
            except ValueError as error:
                raise self._source.error(str(error), line) from None
        return read


def _fits(cell: str, time_format: str | None = None, day_first: bool | None = None) -> bool:
    with suppress(ValueError):
        parse_time(cell, time_format, day_first)
        return True
    return False
