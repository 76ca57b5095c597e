"""The events behind the ledger's counts: those that taught nothing, and why."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from warmrank_core.arrays import Array, among, distinct, last_of_each
from warmrank_core.columns import to_keys, to_numpy
from warmrank_core.events.table import Kind, as_sent
from warmrank_core.examples.manifest import CAUSES, Cause, Manifest
from warmrank_core.examples.schemas import OUTSIDE_WINDOW, UNMATCHED
from warmrank_core.examples.tapes import Tapes
from warmrank_core.storage.parts import BLOCK_ROWS

_NO_ROWS = np.zeros(0, np.int64)


def unused_events(
    tapes: Tapes, cause: Cause | None = None, limit: int | None = None
) -> Iterator[dict[str, Any]]:
    """Newest first, and at most `limit` of each cause. Events past retention are counted but not listed."""
    causes = CAUSES if cause is None else (cause,)
    found = [distinct(_rows(tapes, each, limit))[::-1][:limit] for each in causes]
    rows, cause_of = np.concatenate(found), np.repeat(causes, list(map(len, found)))
    order = np.argsort(-rows)
    order = order[rows[order] >= tapes["events"].start]
    for start in range(0, len(order), BLOCK_ROWS):
        chosen = order[start : start + BLOCK_ROWS]
        events = tapes.take("events", rows[chosen]).to_pylist()
        for its_cause, event in zip(cause_of[chosen].tolist(), events, strict=True):
            yield {"cause": its_cause, **as_sent(event)}


def is_excluded(events: pa.Table, manifest: Manifest) -> Array:
    """Queries, impressions and actions in a span that the operator has ruled out."""
    times_us = to_numpy(events["time_us"])
    inside = np.zeros(len(events), bool)
    for from_us, to_us in manifest.excluded_spans:
        inside |= (from_us <= times_us) & (times_us < to_us)
    excluded: Array = inside & (to_numpy(events["kind"]) <= Kind.ACTION)
    return excluded


def _rows(tapes: Tapes, cause: str, limit: int | None) -> Array:
    """Rows of the events tape, among them the last `limit` with this cause."""
    if not getattr(tapes.manifest.ledger, cause):
        return _NO_ROWS
    match cause:
        case "refused":
            start = 0 if limit is None else tapes["refused"].end - limit
            return to_numpy(tapes.read("refused", start=start)["event"])
        case "duplicate":
            return to_numpy(tapes.read("duplicates")["event"])
        case "outside_window":
            return _uncredited_actions(tapes, OUTSIDE_WINDOW)
        case "unmatched":
            return np.concatenate((_uncredited_actions(tapes, UNMATCHED), _unshown_queries(tapes)))
        case _:
            return _events_where(tapes, lambda events: is_excluded(events, tapes.manifest))


def _uncredited_actions(tapes: Tapes, outcome: int) -> Array:
    identities, outcomes, rows = map(
        to_numpy, tapes.read("actions", ["identity", "impression", "event"]).columns
    )
    found: Array = rows[last_of_each(identities) & (outcomes == outcome)]
    return found


def _unshown_queries(tapes: Tapes) -> Array:
    rows = _events_where(
        tapes, lambda events: (to_numpy(events["kind"]) == Kind.QUERY) & ~is_excluded(events, tapes.manifest)
    )
    rows = rows[~among(rows, to_numpy(tapes.read("duplicates")["event"]))]
    requests = to_keys(tapes.take("events", rows, ["request_id"])["request_id"])
    return rows[~among(requests, to_numpy(tapes.read("impressions", ["request"])["request"]))]


def _events_where(tapes: Tapes, test: Callable[[pa.Table], Array]) -> Array:
    found = (
        start + np.flatnonzero(test(events)) for start, events in tapes.scan("events", ["kind", "time_us"])
    )
    return np.concatenate([_NO_ROWS, *found])
