"""Starting a new generation: every kept event is queued again, and all that was made of them is dropped."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from ingest.enrich import Enricher
from ingest.forgotten import Forgotten
from ingest.lateness import too_much_came_late
from ingest.segments import SegmentQueue, write_segment
from ingest.shards import Shards
from ingest.tape_writer import TapeWriter
from ingest.timeline import AVAILABLE, Timeline
from warmrank_core.arrays import Array
from warmrank_core.clock import BEGINNING_US, END_US
from warmrank_core.events.table import EVENTS, Kind
from warmrank_core.examples.manifest import INBOX, TAPES, Manifest, Order
from warmrank_core.examples.tapes import Extent, Tapes

_SEGMENT_ROWS = 65_536


def next_generation(manifest: Manifest, orders: list[Order]) -> Manifest:
    """Without orders, it is for the sake of late events."""
    changed_from_us = min(map(_changes_from_us, orders), default=END_US)
    if not orders or too_much_came_late(manifest.lateness):
        changed_from_us = min(changed_from_us, manifest.lateness.earliest_us)
    users = [order.user_key for order in orders if order.user_key is not None]
    landed = [segment.name for segment in manifest.segments if segment.name.startswith(INBOX)]
    new = Manifest(
        changed_from_us=[*manifest.changed_from_us, changed_from_us],
        rebuilding=True,
        rebuild_until_us=max(manifest.frontier_us, manifest.rebuild_until_us),
        erasing=manifest.erasing or bool(users),
        finished=[*manifest.finished, *landed],
        orders_done=manifest.orders_done + len(orders),
        forgotten_users=list(dict.fromkeys([*manifest.forgotten_users, *users])),
        excluded_spans=[*manifest.excluded_spans, *(order.span_us for order in orders if order.span_us)],
        gaps=manifest.gaps,
    )
    new.tapes["forgotten"] = manifest.tapes["forgotten"]
    return new


class KeptEvents(NamedTuple):
    """A generation's events, joined or waiting."""

    # The profiles stand in for item and user events that have expired.
    of_profiles: list[pa.Table]
    # What goes into each new segment.
    segments: list[list[Extent]]


def kept_events(tapes: Tapes, enricher: Enricher) -> KeptEvents:
    tape, holders = tapes["events"], ((Kind.ITEM, enricher.items), (Kind.USER, enricher.users))
    # Batches follow the segments, which therefore must not depend on how the tape was cut into parts.
    starts = range(tape.start, tape.end, _SEGMENT_ROWS)
    joined = [
        [extent for _, extent in tapes.locate("events", start, start + _SEGMENT_ROWS)] for start in starts
    ]
    waiting = [[(segment.name, segment.done, segment.rows)] for segment in tapes.manifest.segments]
    of_profiles = [_as_events(kind, holder.timelines()) for kind, holder in holders if tape.start]
    return KeptEvents(of_profiles, joined + waiting)


def requeue(
    kept: KeptEvents, tapes: TapeWriter, forgotten: Forgotten, queue: SegmentQueue, now_us: int
) -> None:
    """Fill the new generation's queue."""
    rows = sum(end - start for extents in kept.segments for _, start, end in extents)
    runner = tapes.shards if tapes.shards.number_for(rows) > 1 else Shards()
    shards = [(forgotten, extents) for extents in kept.segments]
    if forgotten and shards:
        forgotten.learn_requests(tapes, np.concatenate(list(runner.map(_their_requests, tapes, shards))))
    for events in kept.of_profiles:
        queue.put_back(_without(forgotten, events), now_us)
    for name in filter(None, runner.map(_rewrite, tapes, shards)):
        queue.adopt(name, now_us)


def _read(tapes: Tapes, extents: list[Extent], columns: Sequence[str]) -> pa.Table:
    return pa.concat_tables(tapes.reader.slice(*extent, columns) for extent in extents)


def _their_requests(tapes: Tapes, forgotten: Forgotten, extents: list[Extent]) -> Array:
    return forgotten.requests_in(_read(tapes, extents, ("request_id", "user_id")))


def _rewrite(tapes: Tapes, forgotten: Forgotten, extents: list[Extent]) -> str | None:
    events = _without(forgotten, _read(tapes, extents, EVENTS.names))
    return write_segment(tapes.reader, TAPES, events) if len(events) else None


def _without(forgotten: Forgotten, events: pa.Table) -> pa.Table:
    return events.filter(~forgotten.are_theirs(events)) if forgotten else events


def _changes_from_us(order: Order) -> int:
    if order.span_us:
        return order.span_us[0]
    return END_US if order.kind == "forget" else BEGINNING_US


def _as_events(kind: Kind, timelines: Mapping[str, bytes]) -> pa.Table:
    rows = [
        {
            "kind": kind,
            "time_us": BEGINNING_US if update.undated else update.time_us,
            "arrived_us": update.time_us,
            "item_id" if kind == Kind.ITEM else "user_id": subject,
            "fields": msgspec.json.encode({k: v for k, v in update.fields.items() if k != AVAILABLE}),
            "available": update.fields.get(AVAILABLE),
        }
        for subject, stored in timelines.items()
        for update in Timeline(stored).updates
    ]
    return pa.Table.from_pylist(rows, EVENTS)
