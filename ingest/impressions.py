"""Joining queries to impressions. Of duplicates the earliest stands, in whatever order they come."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.row_index import RowIndex
from ingest.tape_writer import TapeWriter
from warmrank_core.arrays import (
    Array,
    among,
    distinct,
    factorise_with_firsts,
    first_of_each,
    offsets_of,
    owners_of,
    position_in,
    ranges,
    run_starts,
)
from warmrank_core.columns import flatten_like, list_offsets, take_or_null, to_keys, to_lists, to_numpy, whole
from warmrank_core.events.table import EVENTS, Kind
from warmrank_core.examples.tapes import Tapes
from warmrank_core.examples.unused import is_excluded
from warmrank_core.keys import mix

_EVENT_COLUMNS = [
    name for name in EVENTS.names if name not in ("arrived_us", "item_id", "action", "available")
]


class Shown(NamedTuple):
    """New impressions in time order, before enrichment."""

    table: pa.Table
    offsets: Array
    # The ids of the items shown, and their keys, in no order.
    catalogue: pa.Table
    # For each item: whether the item's and the user's counters have yet to hear of it.
    new_to_item: Array
    new_to_user: Array
    # Requests whose earlier impressions these replace.
    replaced: Array
    # For each impression: the time of the new event that brought it about, which may be a late query.
    prompted_us: Array
    # For each impression: what orders those of one time.
    sameness: Array


class _Joined(NamedTuple):
    shown: Shown
    # Rows of the events tape: the new ones that stand, with their requests, and all that no longer do.
    standing: Array
    requests: Array
    duplicates: Array
    more_unmatched: int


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
        shards = self._by_request(start + chosen, to_keys(batch["request_id"].take(chosen)))
        shown, *arrays, more_unmatched = zip(*self._tapes.shards.map(_join, self._tapes, shards), strict=True)
        standing, requests, duplicates = map(np.concatenate, arrays)
        self._index.add(requests, standing)
        self._tapes.append("duplicates", pa.table({"event": np.sort(duplicates)}))
        ledger = self._tapes.manifest.ledger
        ledger.duplicate += len(duplicates)
        ledger.unmatched += sum(more_unmatched)
        ledger.used += len(chosen) - len(duplicates) - sum(more_unmatched)
        return _interleaved(shown)

    def _by_request(self, rows: Array, requests: Array) -> Iterator[tuple[Array, Array, Array]]:
        """A request goes where its first new event lies, so that a shard reads few blocks but its own."""
        firsts = position_in(requests, requests)
        for cut in self._tapes.shards.cut(len(rows)):
            own = (cut.start <= firsts) & (firsts < cut.stop)
            yield self._index.find(requests[own], self._tapes["events"].start), rows[own], requests[own]


def _join(tapes: Tapes, old_rows: Array, new_rows: Array, new_requests: Array) -> _Joined:
    rows, old = np.concatenate((old_rows, new_rows)), len(old_rows)
    events = tapes.take("events", rows, _EVENT_COLUMNS)
    requests = np.concatenate((to_keys(events["request_id"][:old]), new_requests))

    slots = _list_slots(events, requests)
    before, after = (_standing(events, requests, slots, count) for count in (old, len(rows)))
    lost_a_slot = requests[slots.event[before.slots[~among(before.slots, after.slots)]]]
    has_new_query = requests[after.queries[after.queries >= old]]
    was_shown = requests[slots.event[before.slots]]
    replaced = distinct(np.concatenate((lost_a_slot, has_new_query[among(has_new_query, was_shown)])))

    owners = slots.event[after.slots]
    emitted = after.slots[(owners >= old) | among(requests[owners], replaced)]
    fresh = ~after.duplicate[old:]
    return _Joined(
        _impressions(events, requests, slots, before, after, emitted, replaced),
        new_rows[fresh],
        new_requests[fresh],
        np.concatenate((old_rows[after.duplicate[:old] & ~before.duplicate], new_rows[~fresh])),
        after.unshown_queries - before.unshown_queries,
    )


def _interleaved(shards: tuple[Shown, ...]) -> Shown:
    """The impressions of all shards, in the order that one shard would give."""
    if len(shards) == 1:
        return shards[0]
    tables, offsets, catalogues, *arrays = zip(*shards, strict=True)
    new_to_item, new_to_user, replaced, prompted_us, sameness = map(np.concatenate, arrays)
    table = pa.concat_tables(tables)
    order = np.lexsort((sameness, to_numpy(table["time_us"])))
    edges = offsets_of(np.concatenate(list(map(np.diff, offsets))))
    slots, in_order = ranges(edges[order], edges[order + 1])
    return Shown(
        table.take(order),
        in_order,
        pa.concat_tables(catalogues),
        new_to_item[slots],
        new_to_user[slots],
        replaced,
        prompted_us[order],
        sameness[order],
    )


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
    items, _, firsts = factorise_with_firsts(slots.item[emitted])
    catalogue = pa.table({"item_id": slots.ids.take(emitted[firsts]), "item": items})
    return Shown(table, offsets, catalogue, new_to_item, new_to_user, replaced, prompted_us, sameness[leads])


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
    shown = requests[to_numpy(events["kind"]) == Kind.IMPRESSION]
    rows = np.flatnonzero(among(requests, shown[~first_of_each(shown)]))
    keys = np.zeros(len(events), np.uint64)
    keys[rows] = to_keys(events["fields"].take(rows))
    return keys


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
