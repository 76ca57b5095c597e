"""An experiment's result, kept up to date by reading only what the tapes have gained."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from registry.experiments import running
from registry.records import CONTROL, ArmResult, Experiment, Result, State
from warmrank_core.arrays import Array, factorise, last_of_each, position_in, with_room
from warmrank_core.columns import to_numpy
from warmrank_core.examples.manifest import Manifest, latest, manifests
from warmrank_core.examples.tapes import Tapes
from warmrank_core.keys import NO_KEY
from warmrank_core.measures.sequential import UserTotals, analyse
from warmrank_core.storage.parts import PartReader
from warmrank_core.storage.seams import Files

_CACHE_BYTES = 4 << 20
# What is remembered of each impression, so that a revised label can replace the one before.
_IMPRESSION = np.dtype(
    [("user", np.int32), ("examples", np.int16), ("positives", np.int16), ("arm", np.int16)]
)
_NO_ARM = -1


class Scoreboard:
    def __init__(self, files: Files) -> None:
        self._manifests, self._reader = manifests(files), PartReader(files, _CACHE_BYTES)
        self._tally: _Tally | None = None
        self._lock = threading.Lock()

    @property
    def is_rebuilding(self) -> bool:
        return latest(self._manifests).rebuilding

    def result(self, state: State) -> Result:
        """In mid-rebuild the tapes describe the past, so the result stays as it last was."""
        experiment = running(state)
        with self._lock:
            manifest, tally = latest(self._manifests), self._tally
            if tally is None or tally.experiment != experiment:
                tally = _Tally(experiment, manifest)
            if not manifest.rebuilding:
                if tally.generation != manifest.generation:
                    tally = _Tally(experiment, manifest)
                tally.catch_up(Tapes(self._reader, manifest))
            self._tally = tally
            shares = [(arm.name, arm.share) for arm in experiment.arms]
            found = analyse(dict(zip([None, *dict(shares)], tally.totals(), strict=True)), shares)

        served = [(CONTROL, state.live, round(1 - sum(dict(shares).values()), 12))]
        served += [(arm.name, state.version_of(arm), arm.share) for arm in experiment.arms]
        arms = tuple(
            ArmResult(
                *what, it.users, it.examples, it.positives, it.rate, it.lift, it.verdict if it.arm else None
            )
            for what, it in zip(served, [found.control, *found.arms], strict=True)
        )
        return Result(experiment.name, experiment.canary, experiment.started_us, arms, found.split_warning)


class _Tally:
    """Examples and positives by user and arm, in one generation of the tapes."""

    def __init__(self, experiment: Experiment, manifest: Manifest) -> None:
        self.experiment, self.generation = experiment, manifest.generation
        self._names = pa.array([CONTROL, *(arm.name for arm in experiment.arms)])
        # What was on the tapes before the experiment started is none of its business.
        earlier = [mark.ends for mark in manifest.marks if mark.at_us < experiment.started_us]
        self._read_to = {tape: earlier[-1][tape] if earlier else 0 for tape in ("impressions", "labels")}
        # From the tape's row `_first` on, which is the experiment's first.
        self._first, self._impressions = self._read_to["impressions"], np.zeros(0, _IMPRESSION)
        self._users = [np.zeros(0, np.uint64) for _ in self._names]
        self._sums = [np.zeros((0, 2), np.int64) for _ in self._names]

    def catch_up(self, tapes: Tapes) -> None:
        for tape, columns, take_in in (
            ("impressions", ["time_us", "arm", "user", "request"], self._enrol),
            ("labels", ["impression", "examples", "positives"], self._count),
        ):
            for start, table in tapes.scan(tape, columns, self._read_to[tape]):
                take_in(start, table)
                self._read_to[tape] = start + len(table)

    def totals(self) -> list[UserTotals]:
        """A user counts once an example of theirs has its label."""
        return [UserTotals(*sums[sums[:, 0] > 0].T) for sums in self._sums]

    def _enrol(self, start: int, shown: pa.Table) -> None:
        arms = to_numpy(pc.index_in(shown["arm"], self._names), fill=_NO_ARM)
        arms = np.where(to_numpy(shown["time_us"]) >= self.experiment.started_us, arms, _NO_ARM)
        if not len(self._impressions) and (arms == _NO_ARM).all():
            return
        self._first = self._first if len(self._impressions) else start
        self._impressions = with_room(self._impressions, start + len(shown) - self._first)
        entries = self._impressions[start - self._first :][: len(shown)]
        entries["arm"] = arms + 1  # so that a row which was never filled in is in no arm
        users = to_numpy(shown["user"])
        units = np.where(users == NO_KEY, to_numpy(shown["request"]), users)
        for arm in range(len(self._names)):
            entries["user"][arms == arm] = self._number(arm, units[arms == arm])

    def _number(self, arm: int, units: Array) -> Array:
        """Each unit's place among the arm's users. Only the few new keys are hashed, not the many known."""
        distinct, codes = factorise(units)
        known, places = self._users[arm], np.full(len(distinct), -1)
        found = position_in(known, distinct)
        places[found[found >= 0]] = np.flatnonzero(found >= 0)
        is_new = places < 0
        places[is_new] = len(known) + np.arange(is_new.sum())
        self._users[arm] = np.concatenate((known, distinct[is_new]))
        self._sums[arm] = with_room(self._sums[arm], len(self._users[arm]))
        return places[codes]

    def _count(self, _: int, labels: pa.Table) -> None:
        rows = to_numpy(labels["impression"]) - self._first
        newest = last_of_each(rows) & (rows >= 0) & (rows < len(self._impressions))
        rows, before = rows[newest], self._impressions[rows[newest]]
        for place, column in enumerate(("examples", "positives")):
            self._impressions[column][rows] = now = to_numpy(labels[column])[newest]
            for arm, sums in enumerate(self._sums):
                ours = before["arm"] == arm + 1
                np.add.at(sums[:, place], before["user"][ours], now[ours] - before[column][ours])
