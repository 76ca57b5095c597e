"""Step 3: labelling impressions whose window has closed, and revising a label when its actions change."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.actions import ActionJoin, is_counted
from ingest.impression_index import LINK_COLUMNS, ImpressionIndex, Window
from ingest.tape_writer import TapeWriter
from warmrank_core.arrays import (
    Array,
    among,
    distinct,
    offsets_of,
    owners_of,
    position_in,
    run_starts,
    with_room,
)
from warmrank_core.clock import END_US
from warmrank_core.columns import flatten, list_offsets, take_or_null, to_lists, to_numpy, whole
from warmrank_core.examples.schemas import ACTION_SEPARATOR, LABELS
from warmrank_core.keys import mix

_MAX_LABELLED_AT_ONCE = 200_000


class Labeller:
    def __init__(
        self,
        tapes: TapeWriter,
        impressions: ImpressionIndex,
        actions: ActionJoin,
        window: Window,
        positive_actions: tuple[str, ...],
    ) -> None:
        self._tapes, self._impressions, self._actions = tapes, impressions, actions
        self._window, self._positive_actions = window, positive_actions
        # When each impression from row `_first` on was shown; END_US once it waits no longer.
        self._first = tapes["impressions"].start
        self._shown_us = np.zeros(0, np.int64)
        for start, shown in tapes.scan("impressions", ["time_us"]):
            self._start_waiting(start, to_numpy(shown["time_us"]))
        for _, labels in tapes.scan("labels", ["impression"]):
            self._stop_waiting(to_numpy(labels["impression"]))
        self._stop_waiting(impressions.voided)

    @property
    def first_waiting(self) -> int:
        return self._first

    def expect(self, start: int, impressions: pa.Table) -> None:
        self._start_waiting(start, to_numpy(impressions["time_us"]))
        self._tapes.manifest.totals.waiting += int(list_offsets(impressions["item"])[-1])

    def revise(self, touched: Array, voided: Array, actions_before: int) -> None:
        """`actions_before` is how long the actions tape was when the labels were last right."""
        totals = self._tapes.manifest.totals
        unlabelled = self._tapes.take("impressions", voided[self._is_waiting(voided)], ["item"])
        totals.waiting -= int(list_offsets(unlabelled["item"])[-1])
        rows = distinct(np.concatenate((touched, voided)))
        rows = rows[~self._is_waiting(rows)]
        self._stop_waiting(voided)
        if not len(rows):
            return
        old, new = self._labels(rows, actions_before), self._labels(rows, voided=among(rows, voided))
        changes = zip(old["actions"].to_pylist(), new["actions"].to_pylist(), strict=True)
        differs = np.array([was != now for was, now in changes]) | among(rows, voided)
        self._count(old.filter(differs), -1)
        self._write(new.filter(differs), revision=True)
        totals.revised += int(differs.sum())

    def label_due(self, complete_until_us: int) -> bool:
        """Label what has had its whole window by then. True if there was too much for one go."""
        due = np.flatnonzero(self._waiting() <= complete_until_us - self._window.length_us)
        rows = self._first + due[:_MAX_LABELLED_AT_ONCE]
        totals = self._tapes.manifest.totals
        if len(rows):
            labels = self._labels(rows)
            self._write(labels, revision=False)
            self._stop_waiting(rows)
            totals.waiting -= int(to_numpy(labels["examples"]).sum())
        waiting = np.flatnonzero(self._waiting() != END_US)
        totals.next_due_us = int(self._waiting().min()) + self._window.length_us if len(waiting) else None
        done = int(waiting[0]) if len(waiting) else len(self._waiting())
        self._first, self._shown_us = self._first + done, self._shown_us[done:]
        return len(due) > len(rows)

    def _labels(
        self, rows: Array, actions_before: int | None = None, voided: Array | None = None
    ) -> pa.Table:
        shown = self._tapes.take("impressions", rows, (*LINK_COLUMNS, "item"))
        actions = self._actions.filed_under(self._window.links_of_impressions(shown), actions_before)
        actions = actions.filter(is_counted(actions, self._positive_actions))
        acted_on, names = _names_by_example(actions)
        offsets = list_offsets(shown["item"])
        owners = owners_of(offsets)
        found = position_in(mix(rows[owners].view(np.uint64), flatten(shown["item"])), acted_on)
        examples = np.diff(offsets)
        if voided is not None:
            found, owners, examples = found[~voided[owners]], owners[~voided[owners]], examples * ~voided
        columns = [
            rows,
            shown["request"],
            shown["time_us"],
            examples.astype(np.int32),
            np.bincount(owners[found >= 0], minlength=len(rows)).astype(np.int32),
            np.zeros(len(rows), bool),
            to_lists(take_or_null(names, found), offsets_of(examples)),
        ]
        return pa.table(columns, schema=LABELS)

    def _write(self, labels: pa.Table, revision: bool) -> None:
        flags = pa.array(np.full(len(labels), revision))
        self._tapes.append("labels", labels.set_column(LABELS.get_field_index("revision"), "revision", flags))
        self._count(labels, 1)

    def _count(self, labels: pa.Table, sign: int) -> None:
        totals, examples = self._tapes.manifest.totals, to_numpy(labels["examples"])
        totals.requests += sign * int(np.count_nonzero(examples))
        totals.examples += sign * int(examples.sum())
        totals.positives += sign * int(to_numpy(labels["positives"]).sum())

    def _waiting(self) -> Array:
        return self._shown_us[: self._tapes["impressions"].end - self._first]

    def _is_waiting(self, rows: Array) -> Array:
        waiting = rows >= self._first
        waiting[waiting] = self._shown_us[rows[waiting] - self._first] != END_US
        return waiting

    def _start_waiting(self, start: int, shown_us: Array) -> None:
        end = start - self._first + len(shown_us)
        self._shown_us = with_room(self._shown_us, end)
        self._shown_us[start - self._first : end] = shown_us

    def _stop_waiting(self, rows: Array) -> None:
        self._shown_us[rows[rows >= self._first] - self._first] = END_US


def _names_by_example(actions: pa.Table) -> tuple[Array, pa.Array]:
    """The key of each (impression, item) with actions, and their distinct names as one text."""
    examples = mix(to_numpy(actions["impression"]).view(np.uint64), to_numpy(actions["item"]))
    names = whole(actions["action"])
    ranks = to_numpy(pc.rank(names, tiebreaker="dense"))
    order = np.lexsort((ranks, examples))
    order = order[run_starts(examples[order]) | run_starts(ranks[order])]
    starts = np.flatnonzero(run_starts(examples[order]))
    lists = to_lists(names.take(order), np.append(starts, len(order)))
    return examples[order][starts], pc.binary_join(lists, ACTION_SEPARATOR)
