"""Starting a new generation: every kept event goes back in the queue, and all that was made of them is dropped."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.segments import SegmentQueue, write_segment
from ingest.tape_writer import TapeWriter
from ingest.timeline import AVAILABLE, Timeline
from warmrank_core.arrays import Array, among, distinct
from warmrank_core.clock import BEGINNING_US, END_US
from warmrank_core.columns import to_keys, to_numpy
from warmrank_core.events.table import EVENTS, Kind
from warmrank_core.examples.manifest import TAPES, Lateness, Manifest, Order

# Rebuilding only once this share is late keeps its cost a fixed multiple of joining each event once.
_LATE_SHARE = 0.2
_MIN_LATE = 20


def too_much_came_late(lateness: Lateness) -> bool:
    return any(late >= max(_MIN_LATE, _LATE_SHARE * lateness.seen[kind]) for kind, late in lateness.late.items())


def next_generation(manifest: Manifest, orders: list[Order]) -> Manifest:
    """Without orders, it is for the sake of late events."""
    changes_us = [
        order.span_us[0] if order.span_us else END_US if order.kind == "forget" else BEGINNING_US for order in orders
    ]
    return Manifest(
        changed_from_us=[*manifest.changed_from_us, min(changes_us, default=manifest.lateness.earliest_us)],
        rebuilding=True,
        finished=manifest.finished,
        orders_done=manifest.orders_done + len(orders),
        forgotten_users=[*manifest.forgotten_users, *(o.user_key for o in orders if o.user_key is not None)],
        excluded_spans=[*manifest.excluded_spans, *(order.span_us for order in orders if order.span_us)],
        gaps=manifest.gaps,
    )


def requeue(
    old: TapeWriter,
    waiting: SegmentQueue,
    new: Manifest,
    queue: SegmentQueue,
    timelines: Mapping[Kind, Mapping[str, bytes]],
    now_us: int,
) -> None:
    """Fill the new generation's queue. `timelines` stand in for item and user events that have expired."""

    def kept_events() -> Iterator[pa.Table]:
        yield from (_as_events(kind, of_kind) for kind, of_kind in timelines.items())
        yield from (events for _, events in old.scan("events", EVENTS.names))
        yield from map(waiting.remainder, old.manifest.segments)

    users = np.array(new.forgotten_users[len(old.manifest.forgotten_users) :], np.uint64)
    requests, user_ids = _traces(kept_events(), users) if len(users) else (users, set())
    for events in kept_events():
        if len(users):
            theirs = among(to_keys(events["user_id"]), users) | among(to_keys(events["request_id"]), requests)
            for user_id in user_ids:
                mentions = pc.match_substring(events["fields"], user_id).fill_null(False)
                theirs |= to_numpy(mentions) & (to_numpy(events["kind"]) == Kind.REFUSED)
            events = events.filter(~theirs)
        if len(events):
            queue.enqueue(write_segment(old.reader, TAPES, events), now_us)
            new.ledger.received += len(events)
    waiting.drop(old.manifest.segments)
    new.finished = old.manifest.finished


def _traces(tables: Iterator[pa.Table], users: Array) -> tuple[Array, set[str]]:
    """The requests of these users, whose other events may not name them, and their ids."""
    requests, user_ids = [np.zeros(0, np.uint64)], set()
    for events in tables:
        theirs = events.filter(among(to_keys(events["user_id"]), users))
        requests.append(to_keys(theirs["request_id"].drop_null()))
        user_ids.update(theirs["user_id"].unique().to_pylist())
    return distinct(np.concatenate(requests)), user_ids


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
