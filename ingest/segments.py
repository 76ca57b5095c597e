"""Landed events that wait to be joined, and taking them in time order, a bounded batch at a time."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from warmrank_core.arrays import Array, run_starts
from warmrank_core.clock import BEGINNING_US, END_US, SECOND_US, to_us
from warmrank_core.columns import list_offsets, to_numpy
from warmrank_core.events.table import EVENTS, Kind
from warmrank_core.examples.manifest import INBOX, TAPES, Manifest, Segment
from warmrank_core.settings import JoinSettings
from warmrank_core.storage.parts import PartReader, write_part

# An event weighs one, and one more for each item. Memory follows the weight of a batch.
BATCH_WEIGHT = 500_000
_STRETCH_WEIGHT = 2048
_OLD_US = 60 * SECOND_US
_MAX_FUTURE_SEGMENTS = 32
_SMALL_SEGMENT_ROWS = 50_000
_GAPS_KEPT = 20


class _Notes(msgspec.Struct):
    """Kept in a segment's footer, so that batches can be planned without reading events."""

    # The first row and first time of each stretch of about equal weight.
    rows: list[int]
    times_us: list[int]
    # How long after it happened the middle impression or action arrived.
    delay_us: int
    gaps: list[str]


class Batch(NamedTuple):
    events: pa.Table
    # No event that could be joined now and is older than this has been left behind.
    complete_until_us: int


def write_segment(parts: PartReader, folder: str, events: pa.Table, gaps: Sequence[str] = ()) -> str:
    events = _in_time_order(events)
    times_us, kinds = to_numpy(events["time_us"]), to_numpy(events["kind"])
    weight_before = list_offsets(events["items"])[:-1] + np.arange(len(events))
    rows = np.flatnonzero(run_starts(weight_before // _STRETCH_WEIGHT))
    delays = (to_numpy(events["arrived_us"]) - times_us)[(kinds == Kind.IMPRESSION) | (kinds == Kind.ACTION)]
    delay_us = int(np.median(delays)) if len(delays) else 0
    notes = _Notes(rows.tolist(), times_us[rows].tolist(), delay_us, list(gaps))
    name, _ = write_part(parts.files, folder, events, {"notes": msgspec.json.encode(notes).decode()})
    parts.remember(name, events)
    return name


def _in_time_order(events: pa.Table) -> pa.Table:
    order = np.lexsort((to_numpy(events["arrived_us"]), to_numpy(events["time_us"])))
    return events.combine_chunks() if (np.diff(order) == 1).all() else events.take(order)


class SegmentQueue:
    def __init__(self, parts: PartReader, manifest: Manifest, join: JoinSettings, weight: int) -> None:
        self._parts, self._manifest, self._join, self._weight = parts, manifest, join, weight
        self._stretches: dict[str, tuple[Array, Array]] = {}

    def adopt_landed(self, now_us: int) -> None:
        """Queue the inbox's new segments."""
        manifest = self._manifest
        listed = [file.name for file in self._parts.files.list(INBOX)]
        manifest.finished = sorted(set(manifest.finished).intersection(listed))
        known = {*manifest.finished, *(segment.name for segment in manifest.segments)}
        for name in listed:
            if name not in known:
                notes = self._notes(name)
                self.adopt(name, now_us, old=notes.delay_us > min(_OLD_US, to_us(self._join.window_s)))
                manifest.ledger.received += self._parts.rows(name)
                manifest.gaps = [*manifest.gaps, *notes.gaps][-_GAPS_KEPT:]

    def adopt(self, name: str, now_us: int, old: bool = False) -> None:
        if rows := self._parts.rows(name):
            self._manifest.segments.append(Segment(name, rows, 0, self._notes(name).times_us[0], now_us, old))
        else:
            self._manifest.finished.append(name)

    def put_back(self, events: pa.Table, now_us: int) -> None:
        """Queue events that were landed before."""
        if len(events):
            self.adopt(write_segment(self._parts, TAPES, events), now_us)

    def pending(self) -> int:
        return sum(segment.rows - segment.done for segment in self._manifest.segments)

    def is_loading(self, until_us: int) -> bool:
        """Whether old events are still waiting to be joined."""
        return any(segment.old and segment.next_us <= until_us for segment in self._manifest.segments)

    def end_load(self, now_us: int) -> None:
        """Treat the load of old events as having gone quiet."""
        for segment in self._manifest.segments:
            segment.landed_us = min(segment.landed_us, now_us - to_us(self._join.settle_s))

    def take(self, now_us: int, until_us: int) -> Batch:
        """The earliest waiting events, none later than `until_us`."""
        held = {segment.name for segment in self._held(now_us)}
        ready = [s for s in self._manifest.segments if s.name not in held and s.next_us <= until_us]
        ends, cutoff_us = self._plan(ready, until_us)
        taken = [
            self._advance(segment, end, cutoff_us)
            for segment, end in zip(ready, ends, strict=True)
            if end > segment.done and segment.next_us <= cutoff_us
        ]
        self._drop([segment for segment in ready if segment.done == segment.rows])
        self._set_aside_future(now_us)
        left_us = min((segment.next_us for segment in ready), default=END_US)
        events = _in_time_order(pa.concat_tables([EVENTS.empty_table(), *taken]))
        return Batch(events, max(BEGINNING_US, min(until_us, left_us - 1)))

    def _drop(self, segments: Sequence[Segment]) -> None:
        names = {segment.name for segment in segments}
        self._manifest.segments = [kept for kept in self._manifest.segments if kept.name not in names]
        self._manifest.finished += sorted(name for name in names if name.startswith(INBOX))
        for name in names:
            self._stretches.pop(name, None)

    def _held(self, now_us: int) -> list[Segment]:
        """Old events wait for their load to go quiet, since the rest of it may belong before them."""
        old = [segment for segment in self._manifest.segments if segment.old]
        if not old or now_us - max(segment.landed_us for segment in old) >= to_us(self._join.settle_s):
            return []
        return [segment for segment in old if now_us - segment.landed_us < to_us(self._join.max_load_wait_s)]

    def _plan(self, ready: list[Segment], until_us: int) -> tuple[list[int], int]:
        """A row not to pass in each segment, and a time not to pass in any: together they bound weight."""
        ahead = [self._stretches_ahead(segment) for segment in ready]
        starts_us = np.concatenate([*(times_us for _, times_us in ahead), [END_US]])
        owners = np.repeat(np.arange(len(ready)), [len(times_us) for _, times_us in ahead])
        order = np.argsort(starts_us, kind="stable")
        budget = min(max(1, self._weight // _STRETCH_WEIGHT), len(owners))
        picked = np.bincount(owners[order[:budget]], minlength=len(ready))
        ends = [int(edges[count]) for (edges, _), count in zip(ahead, picked, strict=True)]
        return ends, min(until_us, int(starts_us[order[budget]]))

    def _stretches_ahead(self, segment: Segment) -> tuple[Array, Array]:
        """The rows between which its waiting stretches lie, and the time at which each starts."""
        if segment.name not in self._stretches:
            notes = self._notes(segment.name)
            self._stretches[segment.name] = np.array(notes.rows), np.array(notes.times_us)
        rows, times_us = self._stretches[segment.name]
        ahead = rows > segment.done
        edges = np.concatenate(([segment.done], rows[ahead], [segment.rows]))
        return edges, np.append(segment.next_us, times_us[ahead])

    def _advance(self, segment: Segment, end: int, cutoff_us: int) -> pa.Table:
        events = self._parts.slice(segment.name, segment.done, min(end + 1, segment.rows), EVENTS.names)
        times_us = to_numpy(events["time_us"])
        count = min(end - segment.done, int(np.searchsorted(times_us, cutoff_us, "right")))
        segment.done += count
        segment.next_us = int(times_us[count]) if segment.done < segment.rows else END_US
        return events.slice(0, count)

    def _set_aside_future(self, now_us: int) -> None:
        """A wrong clock must neither keep its neighbours' file alive, nor leave a file for each segment."""
        future = [
            segment
            for segment in self._manifest.segments
            if segment.next_us > now_us + _OLD_US and segment.rows - segment.done < _SMALL_SEGMENT_ROWS
        ]
        moved = future if len(future) > _MAX_FUTURE_SEGMENTS else [each for each in future if each.done]
        if moved:
            rest = [self._parts.slice(each.name, each.done, each.rows, EVENTS.names) for each in moved]
            self.put_back(pa.concat_tables(rest), now_us)
            self._drop(moved)

    def _notes(self, name: str) -> _Notes:
        return msgspec.json.decode(self._parts.notes(name)["notes"], type=_Notes)
