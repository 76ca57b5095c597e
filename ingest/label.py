"""Labelling impressions whose window has closed, and revising a label when its actions change."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ingest.actions import ActionJoin, is_counted, latest_actions
from ingest.impression_index import LINK_COLUMNS, ImpressionIndex, Window
from ingest.tape_writer import TapeWriter, draft_part
from ingest.unlabelled import Unlabelled
from warmrank_core.arrays import (
    Array,
    among,
    distinct,
    offsets_of,
    owners_of,
    position_in,
    run_starts,
)
from warmrank_core.columns import flatten, list_offsets, take_or_null, to_lists, to_numpy, whole
from warmrank_core.examples.manifest import Part
from warmrank_core.examples.schemas import ACTION_SEPARATOR, LABELS
from warmrank_core.examples.tapes import Tapes
from warmrank_core.keys import mix

_MAX_LABELLED_AT_ONCE = 100_000


class Labeller:
    def __init__(
        self,
        tapes: TapeWriter,
        impressions: ImpressionIndex,
        actions: ActionJoin,
        window: Window,
        positive_actions: tuple[str, ...],
    ) -> None:
        self._tapes, self._actions = tapes, actions
        self._window, self._positive_actions = window, positive_actions
        self._unlabelled = Unlabelled(tapes)
        for start, shown in tapes.scan("impressions", ["time_us"]):
            self._unlabelled.add(start, to_numpy(shown["time_us"]))
        for _, labels in tapes.scan("labels", ["impression"]):
            self._unlabelled.remove(to_numpy(labels["impression"]))
        self._unlabelled.remove(impressions.voided)

    @property
    def first_waiting(self) -> int:
        return self._unlabelled.first_row()

    def expect(self, start: int, impressions: pa.Table) -> None:
        self._unlabelled.add(start, to_numpy(impressions["time_us"]))
        self._tapes.manifest.totals.waiting += int(list_offsets(impressions["item"])[-1])

    def revise(self, touched: Array, voided: Array, actions_before: int) -> None:
        """`actions_before` is how long the actions tape was when the labels were last right."""
        tapes, totals = self._tapes, self._tapes.manifest.totals
        unlabelled = tapes.take("impressions", voided[self._unlabelled.holds(voided)], ["item"])
        totals.waiting -= int(list_offsets(unlabelled["item"])[-1])
        rows = distinct(np.concatenate((touched, voided)))
        rows = rows[~self._unlabelled.holds(rows)]
        self._unlabelled.remove(voided)
        if not len(rows):
            return
        actions, is_void = self._action_rows(rows), among(rows, voided)
        old = _labels(tapes, rows, actions[actions < actions_before], self._positive_actions)
        new = _labels(tapes, rows, actions, self._positive_actions, is_void)
        changes = zip(old["actions"].to_pylist(), new["actions"].to_pylist(), strict=True)
        differs = np.array([was != now for was, now in changes]) | is_void
        tapes.append("labels", new.filter(differs))
        self._count(_sums(new.filter(differs)) - _sums(old.filter(differs)))
        totals.revised += int(differs.sum())

    def label_due(self, complete_until_us: int) -> bool:
        """Label what has had its whole window by then. True if there was too much for one go."""
        tapes, totals = self._tapes, self._tapes.manifest.totals
        due = self._unlabelled.shown_by(complete_until_us - self._window.length_us, _MAX_LABELLED_AT_ONCE + 1)
        rows = due[:_MAX_LABELLED_AT_ONCE]
        if len(rows):
            cuts = tapes.shards.cut(len(rows))
            shards = ((rows[cut], self._action_rows(rows[cut]), self._positive_actions) for cut in cuts)
            drafts, sums = zip(*tapes.shards.map(_draft_labels, tapes, shards), strict=True)
            tapes.adopt("labels", drafts)
            self._unlabelled.remove(rows)
            totals.waiting -= self._count(np.sum(sums, axis=0))
        earliest_us = self._unlabelled.earliest_us()
        totals.next_due_us = None if earliest_us is None else earliest_us + self._window.length_us
        return len(due) > len(rows)

    def _action_rows(self, rows: Array) -> Array:
        shown = self._tapes.take("impressions", rows, LINK_COLUMNS)
        return self._actions.rows_under(self._window.links_of_impressions(shown))

    def _count(self, sums: Array) -> int:
        """Returns the number of examples."""
        totals, (requests, examples, positives) = self._tapes.manifest.totals, map(int, sums)
        totals.requests += requests
        totals.examples += examples
        totals.positives += positives
        return examples


def _draft_labels(
    tapes: Tapes, rows: Array, action_rows: Array, positive_actions: tuple[str, ...]
) -> tuple[Part, Array]:
    labels = _labels(tapes, rows, action_rows, positive_actions)
    return draft_part(tapes, "labels", labels), _sums(labels)


def _labels(
    tapes: Tapes,
    rows: Array,
    action_rows: Array,
    positive_actions: tuple[str, ...],
    voided: Array | None = None,
) -> pa.Table:
    """With `voided`, a mask over the rows, they are revisions."""
    shown = tapes.take("impressions", rows, ("request", "time_us", "item"))
    actions = latest_actions(tapes, action_rows)
    acted_on, names = _names_by_example(actions.filter(is_counted(actions, positive_actions)))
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
        np.full(len(rows), voided is not None),
        to_lists(take_or_null(names, found), offsets_of(examples)),
    ]
    return pa.table(columns, schema=LABELS)


def _sums(labels: pa.Table) -> Array:
    """Requests, examples and positives."""
    examples = to_numpy(labels["examples"])
    return np.array([np.count_nonzero(examples), examples.sum(), to_numpy(labels["positives"]).sum()])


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
