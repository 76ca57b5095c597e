"""Counters as they stood just before each impression, though they have moved on since."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ingest.tape_writer import TapeWriter
from warmrank_core.arrays import Array, kernel
from warmrank_core.columns import to_numpy
from warmrank_core.examples.schemas import SCHEMAS
from warmrank_core.features.counters import add

SHOWN, ACTED = 0, 1


class Tallies(NamedTuple):
    """Things to count. `item` or `user` is `NO_KEY` where only the other is concerned."""

    item: Array
    user: Array
    pair: Array
    time_us: Array
    kind: Array

    def where(self, chosen: Array) -> "Tallies":
        return Tallies(*(column[chosen] for column in self))

    def plus(self, other: "Tallies") -> "Tallies":
        return Tallies(*map(np.concatenate, zip(self, other, strict=True)))


class RecentTallies:
    """What was counted after the horizon. It is taken back and replayed among each batch's own events."""

    def __init__(self, tapes: TapeWriter, horizon_us: int) -> None:
        self._tapes = tapes
        stored = Tallies(*map(to_numpy, tapes.read("tallies").columns))
        self.tallies = stored.where(stored.time_us > horizon_us)
        # For each append: the tape's end, and the time after which its rows are needed no more.
        self._appends = [(tapes["tallies"].end, int(stored.time_us.max(initial=horizon_us)))]

    def extend(self, new: Tallies, horizon_us: int) -> None:
        new = new.where(new.time_us > horizon_us)
        self.tallies = self.tallies.where(self.tallies.time_us > horizon_us).plus(new)
        if len(new.time_us):
            self._tapes.append("tallies", pa.table(list(new), schema=SCHEMAS["tallies"]))
            self._appends.append((self._tapes["tallies"].end, int(new.time_us.max())))
        while self._appends and self._appends[0][1] <= horizon_us:
            self._tapes.cut("tallies", self._appends.pop(0)[0])


class Counters(NamedTuple):
    counts: Array
    counted_us: Array
    rates: Array

    def replay(
        self,
        rows: Array,
        times_us: Array,
        kinds: Array,
        known: int,
        asked: Array,
        cutoffs_us: Array,
        horizon_us: int,
    ) -> Array:
        """Count the tallies, of which the first `known` were counted before, and read rows on the way.

        `rows` gives each tally's counter, or -1; `cutoffs_us` is sorted. A reading is missing where the
        counter holds events from after its cutoff that are too old to be taken back.
        """
        order = np.argsort(times_us, kind="stable")
        return _replay(*self, rows, times_us, kinds, known, order, asked, cutoffs_us, horizon_us)

    def without(self, readings: Array, which: Array, ages_us: Array) -> Array:
        """The readings less one action each at `which`: a request must not see its own."""
        for column in (ACTED, 2 + ACTED):
            np.subtract.at(readings[:, column], which, np.exp(-ages_us * self.rates[column]))
        # Rounding hides the traces that taking back leaves, so that batch boundaries do not show.
        cleaned: Array = np.maximum(readings, 0).round(5).astype(np.float32)
        return cleaned


@kernel
def _replay(
    counts: Array,
    counted_us: Array,
    rates: Array,
    rows: Array,
    times_us: Array,
    kinds: Array,
    known: int,
    order: Array,
    asked: Array,
    cutoffs_us: Array,
    horizon_us: int,
) -> Array:
    for tally in range(known):
        if rows[tally] >= 0:
            add(counts, counted_us, rows[tally], times_us[tally], kinds[tally], -1.0, rates)
    readings = np.zeros((len(asked), 4))
    done = 0
    for question in range(len(asked) + 1):
        while done < len(order) and (question == len(asked) or times_us[order[done]] <= cutoffs_us[question]):
            tally, done = order[done], done + 1
            if rows[tally] >= 0:
                add(counts, counted_us, rows[tally], times_us[tally], kinds[tally], 1.0, rates)
        if question == len(asked) or asked[question] < 0:
            continue
        row, cutoff_us = asked[question], cutoffs_us[question]
        knowable = cutoff_us >= min(horizon_us, counted_us[row])
        for pace in (0, 2):
            fading = np.exp((counted_us[row] - cutoff_us) * rates[pace]) if knowable else np.nan
            readings[question, pace] = counts[row, pace] * fading
            readings[question, pace + 1] = counts[row, pace + 1] * fading
    return readings
