"""Crediting each action to an impression, and again whenever a late event could change the answer."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.impression_index import LINK_COLUMNS, ImpressionIndex, Window
from ingest.row_index import RowIndex
from ingest.tape_writer import TapeWriter
from warmrank_core.arrays import (
    Array,
    distinct,
    equal_pairs,
    first_of_each,
    last_of_each,
    owners_of,
    position_in,
)
from warmrank_core.columns import flatten, list_offsets, to_keys, to_numpy, whole
from warmrank_core.events.table import Kind
from warmrank_core.examples.schemas import ACTIONS, OUTSIDE_WINDOW, UNMATCHED
from warmrank_core.examples.tapes import Tapes
from warmrank_core.keys import NO_KEY, mix

_UNNAMED_ACTION = "action"
_EVENT_COLUMNS = ["request_id", "user_id", "item_id", "action", "time_us"]


class Acted(NamedTuple):
    """Actions that the profiles have yet to hear of: for their item, for their user, or both."""

    table: pa.Table
    new_to_item: Array
    new_to_user: Array
    # Impressions that gained or lost an action.
    touched: Array
    item_ids: pa.Array


class ActionJoin:
    def __init__(self, tapes: TapeWriter, impressions: ImpressionIndex, window: Window) -> None:
        self._tapes, self._impressions, self._window = tapes, impressions, window
        self._index = RowIndex()
        for start, actions in tapes.scan("actions", LINK_COLUMNS):
            self._index.add(window.links_of_actions(actions), start + np.arange(len(actions)))

    def forget_expired(self) -> None:
        self._index.forget_before(self._tapes["actions"].start)

    def rows_under(self, links: Array) -> Array:
        return self._index.find(links, self._tapes["actions"].start)

    def join(self, batch: pa.Table, start: int, usable: Array, changed_impressions: pa.Table) -> Acted:
        """Credit the batch's actions, and the earlier ones that new or voided impressions may concern."""
        chosen = np.flatnonzero((to_numpy(batch["kind"]) == Kind.ACTION) & usable)
        events = batch.select(_EVENT_COLUMNS).take(chosen)
        new = _as_actions(events, start + chosen)
        links = (self._window.links_of_actions(new), self._window.links_of_impressions(changed_impressions))
        old = latest_actions(self._tapes, self.rows_under(np.concatenate(links)))
        rivals = pa.concat_tables([old, new]).combine_chunks()
        stands = first_of_each(to_numpy(rivals["identity"]), to_numpy(rivals["time_us"]))
        actions = self._credited(rivals.filter(stands))

        before = position_in(to_numpy(actions["identity"]), to_numpy(old["identity"]))

        def earlier(column: str, absent: int | np.uint64) -> Array:
            return np.append(to_numpy(old[column]), absent)[before]

        impressions, users = to_numpy(actions["impression"]), to_numpy(actions["user"])
        new_to_user = (users != NO_KEY) & (earlier("user", NO_KEY) != users)
        changed = (
            (earlier("event", -1) != to_numpy(actions["event"]))
            | (earlier("impression", UNMATCHED) != impressions)
            | new_to_user
        )
        written = actions.filter(changed)
        first_row = self._tapes.append("actions", written)
        self._index.add(self._window.links_of_actions(written), first_row + np.arange(len(written)))
        self._tapes.append("duplicates", rivals.select(["event"]).filter(~stands))
        self._record(to_numpy(old["impression"]), impressions, int((~stands).sum()))

        touched = distinct(np.concatenate((impressions[changed], earlier("impression", UNMATCHED)[changed])))
        touched = touched[touched >= self._tapes["impressions"].start]
        return Acted(written, (before < 0)[changed], new_to_user[changed], touched, whole(events["item_id"]))

    def _credited(self, actions: pa.Table) -> pa.Table:
        """The actions with their impression, and with its user where they name none."""
        requests, users, items, times_us = (
            to_numpy(actions[c]) for c in ("request", "user", "item", "time_us")
        )
        direct = requests != NO_KEY
        by_request = self._impressions.of_requests(requests[direct])
        by_user = self._impressions.of_users(users[~direct], times_us[~direct])
        rows = distinct(np.concatenate((by_request, by_user)))
        shown = self._impressions.take(rows, (*LINK_COLUMNS, "item"))
        shown_requests, shown_users, shown_us = (to_numpy(shown[column]) for column in LINK_COLUMNS)
        owners, shown_items = owners_of(list_offsets(shown["item"])), flatten(shown["item"])

        credited = np.full(len(actions), UNMATCHED)
        for chosen, theirs, ours in ((direct, shown_requests, requests), (~direct, shown_users, users)):
            if not chosen.any():
                continue
            slot, action = equal_pairs(mix(theirs[owners], shown_items), mix(ours, items)[chosen])
            impression, action = owners[slot], np.flatnonzero(chosen)[action]
            delay_us = times_us[action] - shown_us[impression]
            credited[action[direct[action]]] = OUTSIDE_WINDOW
            earliest_us = -np.where(direct[action], self._window.skew_us, self._window.unlinked_skew_us)
            inside = (earliest_us <= delay_us) & (delay_us <= self._window.length_us)
            impression, action, delay_us = impression[inside], action[inside], delay_us[inside]
            # The latest impression before the action; failing that, the nearest after it.
            best = first_of_each(action, delay_us < 0, abs(delay_us), shown_requests[impression])
            credited[action[best]] = rows[impression[best]]

        of_request = np.append(shown_users, NO_KEY)[position_in(requests, shown_requests)]
        columns = {"impression": credited, "user": np.where(users == NO_KEY, of_request, users)}
        return pa.table({name: columns.get(name, actions[name]) for name in ACTIONS.names})

    def _record(self, before: Array, after: Array, duplicates: int) -> None:
        ledger = self._tapes.manifest.ledger
        ledger.duplicate += duplicates
        ledger.used += int((after >= 0).sum() - (before >= 0).sum())
        ledger.outside_window += int((after == OUTSIDE_WINDOW).sum() - (before == OUTSIDE_WINDOW).sum())
        ledger.unmatched += int((after == UNMATCHED).sum() - (before == UNMATCHED).sum())


def latest_actions(tapes: Tapes, rows: Array) -> pa.Table:
    """Each action as the last of these rows has it."""
    actions = tapes.take("actions", rows, ACTIONS.names)
    return actions.filter(last_of_each(to_numpy(actions["identity"])))


def is_counted(actions: pa.Table, positive_actions: tuple[str, ...]) -> Array:
    if not positive_actions:
        return np.ones(len(actions), bool)
    return to_numpy(pc.is_in(actions["action"], pa.array(positive_actions)))


def _as_actions(events: pa.Table, rows: Array) -> pa.Table:
    requests, users, items = (to_keys(events[column]) for column in ("request_id", "user_id", "item_id"))
    names, times_us = events["action"].fill_null(_UNNAMED_ACTION), to_numpy(events["time_us"])
    # Without a request, only the time tells a second purchase from a repeated message.
    occasion = np.where(requests == NO_KEY, mix(users, times_us.view(np.uint64)), requests)
    identity = mix(mix(occasion, items), to_keys(names))
    unmatched = np.full(len(events), UNMATCHED)
    return pa.table([identity, requests, users, items, names, times_us, rows, unmatched], schema=ACTIONS)
