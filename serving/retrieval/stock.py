"""The available items at one moment, put in order once so that no call has to look through them all."""

import time
from typing import NamedTuple

import numpy as np

from serving.retrieval.filters import Condition, Filter
from serving.retrieval.postings import Postings
from warmrank_core.arrays import Array, factorise
from warmrank_core.features.catalogue import Catalogue
from warmrank_core.model.popularity import popular_then_new, shown_and_acted
from warmrank_core.settings import ProfileSettings

# A filter is tried on this many items at the head of each order before its postings are used.
_HEAD = 4096
_NEW_ITEMS = 256
_FIELDS_KEPT, _SHELVES_KEPT = 32, 512

FieldUse = tuple[int, bool]


class Depth(NamedTuple):
    """How many items a shelf must have, if there are so many, and how many if they are easily found."""

    least: int
    most: int


class Shelf(NamedTuple):
    """Items that pass one filter. If `popular` has fewer than the least asked for, it holds them all."""

    popular: Array
    new: Array
    little_shown: Array


class Stock:
    """It reads only its own copy of the catalogue's fields, so any thread may use it."""

    def __init__(self, catalogue: Catalogue, tape_rows: Array, settings: ProfileSettings) -> None:
        started = time.thread_time()
        (starts, ends, entries), listed = catalogue.pool, tape_rows >= 0
        # A changed bag moves to the end of the entries, so copied in this order it is either whole or empty.
        ends = ends[: len(listed)].copy()
        self.catalogue, self._pool = catalogue, (starts[: len(listed)].copy(), ends, entries)
        rows = np.flatnonzero(listed & catalogue.available[: len(listed)])
        shown, acted = shown_and_acted(catalogue, rows, settings)
        self._popular = popular_then_new(rows, acted)
        self._new = rows[::-1][:_HEAD].copy()
        times_shown = np.ceil(shown[::-1].clip(0, 255)).astype(np.uint8)
        self._little_shown = rows[::-1][np.argsort(times_shown, kind="stable")[:_HEAD]]
        self._postings: dict[FieldUse, Postings] = {}
        self._shelves: dict[tuple[tuple[Condition, ...], Depth], Shelf] = {}
        self.took_s = time.thread_time() - started

    @property
    def fields(self) -> list[FieldUse]:
        return list(self._postings)

    def has_shelf(self, wanted: Filter, depth: Depth) -> bool:
        return (wanted.conditions, depth) in self._shelves

    def shelf(self, wanted: Filter, depth: Depth) -> Shelf:
        shelf = self._shelves.get((wanted.conditions, depth))
        if shelf is None:
            head = self._popular[: max(_HEAD, depth.most)]
            popular = wanted.passing(self._pool, head, depth.most)
            if len(popular) < depth.most and len(head) < len(self._popular):
                popular = self._topped_up(popular, wanted, depth)
            new, little_shown = (
                wanted.passing(self._pool, rows, _NEW_ITEMS) for rows in (self._new, self._little_shown)
            )
            # Under a selective filter the heads hold little, and the least popular items stand in.
            shelf = Shelf(popular, new, np.concatenate((little_shown, popular[::-1]))[:_NEW_ITEMS])
            if len(self._shelves) >= _SHELVES_KEPT:
                self._shelves = {}
            self._shelves[wanted.conditions, depth] = shelf
        return shelf

    def postings(self, field: FieldUse) -> Postings:
        postings = self._postings.get(field)
        if postings is None:
            started = time.thread_time()
            postings = Postings(self._pool, self._popular, *field)
            self._postings = dict([*self._postings.items(), (field, postings)][-_FIELDS_KEPT:])
            self.took_s += time.thread_time() - started
        return postings

    def _topped_up(self, found: Array, wanted: Filter, depth: Depth) -> Array:
        """With the items of the narrowest condition. Each value that it allows first gets an equal share."""
        runs = min(
            (self.postings((it.field, it.is_range)).runs(it) for it in wanted.conditions),
            key=lambda runs: sum(map(len, runs)),
        )
        start = 0
        while runs := [run for run in runs if len(run) > start]:
            step = max(_HEAD, depth.most) // len(runs) + 1
            rows = np.concatenate([run[start : start + step] for run in runs])
            found = factorise(np.concatenate((found, wanted.passing(self._pool, rows))))[0]
            start += step
            if len(found) >= depth.least:
                break
        return found
