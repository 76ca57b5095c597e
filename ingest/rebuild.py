"""Starting a new generation: every kept event is queued again, and all that was made of them is dropped."""

from collections.abc import Iterator, Mapping

import msgspec
import pyarrow as pa

from ingest.enrich import Enricher
from ingest.forgotten import Forgotten
from ingest.lateness import too_much_came_late
from ingest.segments import SegmentQueue
from ingest.tape_writer import TapeWriter
from ingest.timeline import AVAILABLE, Timeline
from warmrank_core.clock import BEGINNING_US, END_US
from warmrank_core.events.table import EVENTS, Kind
from warmrank_core.examples.manifest import INBOX, Manifest, Order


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


class KeptEvents:
    """A generation's events, joined or waiting, a table at a time. They can be gone through twice."""

    def __init__(self, tapes: TapeWriter, queue: SegmentQueue, enricher: Enricher) -> None:
        self._tapes, self._queue, self._enricher = tapes, queue, enricher

    def __iter__(self) -> Iterator[pa.Table]:
        if self._tapes["events"].start:
            # The profiles stand in for item and user events that have expired.
            yield _as_events(Kind.ITEM, self._enricher.items.timelines())
            yield _as_events(Kind.USER, self._enricher.users.timelines())
        yield from (events for _, events in self._tapes.scan("events", EVENTS.names))
        yield from map(self._queue.remainder, self._tapes.manifest.segments)


def requeue(kept: KeptEvents, forgotten: Forgotten, queue: SegmentQueue, now_us: int) -> None:
    """Fill the new generation's queue."""
    for events in kept if forgotten else ():
        forgotten.learn_requests(events)
    for events in kept:
        queue.put_back(events.filter(~forgotten.are_theirs(events)) if forgotten else events, now_us)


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
