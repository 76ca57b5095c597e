"""A lesson as table rows, cut into the batches that the network steps on."""

from typing import NamedTuple

import numpy as np

from trainer.lesson import Lesson
from trainer.vocabulary import Rows
from warmrank_core.arrays import Array, kernel, run_starts
from warmrank_core.features.inputs import Inputs
from warmrank_core.features.spec import SIDES, Spec
from warmrank_core.model.artefact import LAST_POSITION


class Lookup(NamedTuple):
    """A sparse matrix from some of the lesson's rows of a table to the segments that sum or average them."""

    rows: Array
    # For each use of a row: its segment and its place in `rows`; and what it is multiplied by.
    cells: Array
    shares: Array


class Batch(NamedTuple):
    # Segments: each request's features, then each example's item features, then its pair features.
    embedding: Lookup
    # Segments: each request, then each example.
    wide: Lookup
    query_numbers: Array
    item_numbers: Array
    pair_numbers: Array
    request_of_example: Array
    positions: Array
    labels: Array
    weights: Array


class Batcher:
    def __init__(self, spec: Spec, lesson: Lesson, inputs: Inputs, embedding: Rows, wide: Rows) -> None:
        self._lesson, self._inputs, self.embedding, self.wide = lesson, inputs, embedding, wide
        self._embedded = [sum(bool(feature.embedding_dim) for feature in spec.on(side)) for side in SIDES]
        self._positions = np.minimum(lesson.positions, LAST_POSITION).astype(np.int32)
        self._places = np.full(max(len(embedding.in_use), len(wide.in_use)), -1, np.int32)

    def batch(self, examples: Array, weights: Array) -> Batch:
        requests, items = self._inputs.picks[0, examples], self._inputs.picks[1, examples]
        is_first = run_starts(requests)
        picks = (requests[is_first], items, examples, examples)
        embedding, wide, first = [], [], 0
        for number, (block, picked) in enumerate(zip(self._inputs[:4], picks, strict=True)):
            layout, codes = (block.offsets, block.features, picked), self.wide.codes[number]
            columns = block.features if len(codes) else 0
            wide.append(_uses(*layout, codes, columns, False, len(picks[0]) if number else 0))
            if number < len(SIDES):
                embedding.append(
                    _uses(*layout, self.embedding.codes[number], self._embedded[number], True, first)
                )
                first += len(picked) * self._embedded[number]
        return Batch(
            self._lookup(embedding),
            self._lookup(wide),
            self._inputs.query.numbers.take(picks[0], axis=0),
            self._inputs.item.numbers.take(items, axis=0),
            self._inputs.pair.numbers.take(examples, axis=0),
            np.cumsum(is_first, dtype=np.int32) - 1,
            self._positions[examples],
            self._lesson.labels[examples],
            weights,
        )

    def _lookup(self, uses: list[tuple[Array, Array]]) -> Lookup:
        cells, shares = map(np.concatenate, zip(*uses, strict=True))
        rows = _distinct_codes(cells, self._places)
        rows.sort()  # so that the table is read front to back
        _codes_to_places(cells, rows, self._places)
        return Lookup(rows, cells, shares)


@kernel
def _uses(
    offsets: Array, features: int, picked: Array, codes: Array, columns: int, by_column: bool, first: int
) -> tuple[Array, Array]:
    """The codes in the picked rows' first `columns` features: a mean for each feature, or a sum for each row.

    Returns each one's segment and code, and its share.
    """
    size = 0
    for row in picked:
        size += offsets[row * features + columns] - offsets[row * features]
    cells, shares, count = np.empty((size, 2), np.int32), np.empty(size, np.float32), np.uint64(0)
    per_row, step = (columns, 1) if by_column else (min(columns, 1), columns)
    for number, row in enumerate(picked):
        for part in range(per_row):
            start, end = offsets[row * features + part], offsets[row * features + part + step]
            segment, share = first + number * per_row + part, 1 / (end - start) if by_column else 1
            for position in range(np.uint64(start), np.uint64(end)):
                cells[count, 0], cells[count, 1], shares[count] = segment, codes[position], share
                count += np.uint64(codes[position] >= 0)
    return cells[:count], shares[:count]


@kernel
def _distinct_codes(cells: Array, places: Array) -> Array:
    """`places` is -1 for every code, until `_codes_to_places` makes it so again."""
    found, count = np.empty(len(cells), np.int32), np.uint64(0)
    for use in range(len(cells)):
        code = np.uint32(cells[use, 1])
        found[count] = code
        count += np.uint64(places[code] < 0)
        places[code] = 0
    return found[:count]


@kernel
def _codes_to_places(cells: Array, codes: Array, places: Array) -> None:
    for place, code in enumerate(codes):
        places[code] = place
    for use in range(len(cells)):
        cells[use, 1] = places[np.uint32(cells[use, 1])]
    for code in codes:
        places[code] = -1
