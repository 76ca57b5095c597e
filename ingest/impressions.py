"""Joining queries to impressions. Of duplicates the earliest stands, in whatever order they come."""

from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.row_index import RowIndex
from ingest.tape_writer import TapeWriter
from warmrank_core.arrays import Array, among, distinct, first_of_each, owners_of, position_in, run_starts
from warmrank_core.columns import flatten_like, list_offsets, take_or_null, to_keys, to_lists, to_numpy, whole
from warmrank_core.events.table import Kind
from warmrank_core.examples.unused import is_excluded
from warmrank_core.keys import mix


class Shown(NamedTuple):
    """New impressions in time order, before enrichment."""

    table: pa.Table
    offsets: Array
    item_ids: pa.Array
    # For each item: whether the item's and the user's counters have yet to hear of it.
    new_to_item: Array
    new_to_user: Array
    # Requests whose earlier impressions these replace.
    replaced: Array
    # For each impression: the time of the new event that brought it about, which may be a late query.
    prompted_us: Array


class _Slots(NamedTuple):
    """The items that some events list, one entry each."""

    offsets: Array
    event: Array
    ids: pa.Array
    item: Array
    pair: Array


class _Standing(NamedTuple):
    queries: Array
    slots: Array
    # A mask over the events: a query or impression that adds nothing.
    duplicate: Array
    unshown_queries: int


class ImpressionJoin:
    def __init__(self, tapes: TapeWriter) -> None:
        self._tapes = tapes
        self._index = RowIndex()
        duplicates = to_numpy(tapes.read("duplicates")["event"])
        for start, events in tapes.scan("events", ("kind", "time_us", "request_id")):
            rows = np.flatnonzero(_is_request_event(events) & ~is_excluded(events, tapes.manifest))
            rows = rows[~among(start + rows, duplicates)]
            self._index.add(to_keys(events["request_id"])[rows], start + rows)

    def forget_expired(self) -> None:
        self._index.forget_before(self._tapes["events"].start)

    def join(self, batch: pa.Table, start: int, usable: Array) -> Shown:
        """Work out anew, from all their events, the requests of a batch that is taped from row `start`."""
        chosen = np.flatnonzero(_is_request_event(batch) & usable)
        new = batch.take(chosen)
        new_requests = to_keys(new["request_id"])
        old_rows = self._index.find(new_requests, self._tapes["events"].start)
        old = self._tapes.take("events", old_rows, batch.column_names)
        events = pa.concat_tables([old, new]).combine_chunks()
        requests = np.concatenate((to_keys(old["request_id"]), new_requests))

        slots = _list_slots(events, requests)
        before = _standing(events, requests, slots, len(old))
        after = _standing(events, requests, slots, len(events))
        lost_a_slot = requests[slots.event[before.slots[~among(before.slots, after.slots)]]]
        has_new_query = requests[after.queries[after.queries >= len(old)]]
        was_shown = requests[slots.event[before.slots]]
        replaced = distinct(np.concatenate((lost_a_slot, has_new_query[among(has_new_query, was_shown)])))

        fresh = ~after.duplicate[len(old) :]
        self._index.add(new_requests[fresh], start + chosen[fresh])
        self._record(before, after, np.concatenate((old_rows, start + chosen)))
        owners = slots.event[after.slots]
        emitted = after.slots[(owners >= len(old)) | among(requests[owners], replaced)]
        return _impressions(events, requests, slots, before, after, emitted, replaced)

    def _record(self, before: _Standing, after: _Standing, rows: Array) -> None:
        newly_duplicate = after.duplicate.copy()
        newly_duplicate[: len(before.duplicate)] &= ~before.duplicate
        self._tapes.append("duplicates", pa.table({"event": rows[newly_duplicate]}))
        duplicates, unmatched = int(newly_duplicate.sum()), after.unshown_queries - before.unshown_queries
        ledger = self._tapes.manifest.ledger
        ledger.duplicate += duplicates
        ledger.unmatched += unmatched
        ledger.used += len(rows) - len(before.duplicate) - duplicates - unmatched


def _is_request_event(events: pa.Table) -> Array:
    return to_numpy(events["kind"]) <= Kind.IMPRESSION


def _list_slots(events: pa.Table, requests: Array) -> _Slots:
    offsets = list_offsets(events["items"])
    event, ids = owners_of(offsets), whole(events["items"]).flatten()
    item = to_keys(ids)
    return _Slots(offsets, event, ids, item, mix(requests[event], item))


def _standing(events: pa.Table, requests: Array, slots: _Slots, count: int) -> _Standing:
    """What stands if only the first `count` events are known."""
    kinds, times_us = to_numpy(events["kind"])[:count], to_numpy(events["time_us"])
    queries = np.flatnonzero(kinds == Kind.QUERY)
    queries = queries[first_of_each(requests[queries], times_us[queries])]
    shown = np.flatnonzero(kinds[slots.event[: slots.offsets[count]]] == Kind.IMPRESSION)
    shown = shown[first_of_each(slots.pair[shown], times_us[slots.event[shown]])]
    duplicate = np.ones(count, bool)
    duplicate[queries] = duplicate[slots.event[shown]] = False
    was_shown = among(requests[queries], requests[:count][kinds == Kind.IMPRESSION])
    return _Standing(queries, shown, duplicate, int((~was_shown).sum()))


def _query_of(requests: Array, standing: _Standing) -> Array:
    """For each event, the row of its request's query, or -1."""
    return np.append(standing.queries, -1)[position_in(requests, requests[standing.queries])]


def _user_ids(events: pa.Table, query_of: Array) -> pa.Array:
    return pc.coalesce(take_or_null(events["user_id"], query_of), whole(events["user_id"]))


def _impressions(
    events: pa.Table,
    requests: Array,
    slots: _Slots,
    before: _Standing,
    after: _Standing,
    emitted: Array,
    replaced: Array,
) -> Shown:
    query_of = _query_of(requests, after)
    user_ids = _user_ids(events, query_of)
    users, times_us = to_keys(user_ids), to_numpy(events["time_us"])

    # Lines that differ only in their item are one impression.
    sameness = mix(mix(requests, users), mix(times_us.view(np.uint64), _distinct_lines(events, requests)))
    rank = np.argsort(np.lexsort((sameness, times_us)))
    emitted = emitted[np.argsort(rank[slots.event[emitted]], kind="stable")]
    owners = slots.event[emitted]
    offsets = np.append(np.flatnonzero(run_starts(sameness[owners])), len(emitted))
    leads = owners[offsets[:-1]]
    queries = query_of[leads]

    details = _item_details(events, slots, emitted, query_of)
    table = pa.table(
        {
            "request_id": events["request_id"].take(leads),
            "user_id": user_ids.take(leads),
            "request": requests[leads],
            "user": users[leads],
            "time_us": times_us[leads],
            "version": take_or_null(events["version"], queries),
            "arm": take_or_null(events["arm"], queries),
            "query": _merged(whole(events["fields"]).take(leads), take_or_null(events["fields"], queries)),
            "item": to_lists(slots.item[emitted], offsets),
            **{name: to_lists(values, offsets) for name, values in details.items()},
        }
    )
    pairs, known_pairs = slots.pair[emitted], slots.pair[before.slots]
    old = events.slice(0, len(before.duplicate))
    known_users = to_keys(_user_ids(old, _query_of(requests[: len(old)], before)))[slots.event[before.slots]]
    new_to_user = ~among(mix(pairs, users[owners]), mix(known_pairs, known_users))
    new_to_item = ~among(pairs, known_pairs)
    first_new = len(old) + position_in(requests[leads], requests[len(old) :])
    prompted_us = np.maximum(times_us[leads], times_us[first_new])
    return Shown(table, offsets, slots.ids.take(emitted), new_to_item, new_to_user, replaced, prompted_us)


def _item_details(events: pa.Table, slots: _Slots, emitted: Array, query_of: Array) -> dict[str, pa.Array]:
    """A logged query repeats the items to which the rank call gave features, or which it explored."""
    in_queries = np.flatnonzero(query_of[slots.event] == slots.event)
    in_query = np.append(in_queries, -1)[position_in(slots.pair[emitted], slots.pair[in_queries])]

    def of_impression_and_query(column: str) -> tuple[pa.Array, pa.Array]:
        listed = flatten_like(events[column], slots.offsets)
        return listed.take(emitted), take_or_null(listed, in_query)

    stated = to_numpy(flatten_like(events["position"], slots.offsets), fill=-1)[emitted]
    in_list = emitted - slots.offsets[slots.event[emitted]] + 1
    return {
        "position": pa.array(np.where(stated < 0, in_list, stated).astype(np.int32)),
        "own_fields": _merged(*of_impression_and_query("own_fields")),
        "baseline_score": pc.coalesce(*of_impression_and_query("baseline_score")),
        "explored": pc.coalesce(*of_impression_and_query("explored")),
    }


def _distinct_lines(events: pa.Table, requests: Array) -> Array:
    """The key of each impression's features, needed only where a request has several impressions."""
    impressions = np.flatnonzero(to_numpy(events["kind"]) == Kind.IMPRESSION)
    if first_of_each(requests[impressions]).all():
        return np.zeros(len(events), np.uint64)
    return to_keys(events["fields"])


def _merged(of_impression: pa.Array, of_query: pa.Array) -> pa.Array:
    """The query's features win, since they are what the ranker saw."""
    differ = pc.not_equal(of_impression, of_query).fill_null(False)
    both = [
        msgspec.json.encode(msgspec.json.decode(first) | msgspec.json.decode(second))
        for first, second in zip(
            of_impression.filter(differ).to_pylist(), of_query.filter(differ).to_pylist(), strict=True
        )
    ]
    either = pc.coalesce(of_query, of_impression)
    return pc.replace_with_mask(either, differ, pa.array(both, pa.string())) if both else either
