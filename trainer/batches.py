"""A lesson as table rows, cut into the batches that the network steps on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trainer.lesson import Lesson
from trainer.vocabulary import Rows
from warmrank_core.arrays import Array, factorise, kernel, run_starts
from warmrank_core.features.inputs import Inputs
from warmrank_core.features.spec import SIDES, Spec
from warmrank_core.model.artefact import LAST_POSITION


class Lookup(NamedTuple):
    """Distinct rows of a table; and for each use, which of them it is and the sum or mean it goes into."""

    rows: Array
    places: Array
    segments: Array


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
    def __init__(
        self, spec: Spec, lesson: Lesson, inputs: Inputs, embedding: list[Rows], wide: list[Rows]
    ) -> None:
        self._lesson, self._inputs, self._embedding, self._wide = lesson, inputs, embedding, wide
        self._embedded = [sum(bool(feature.embedding_dim) for feature in spec.on(side)) for side in SIDES]
        self._positions = np.minimum(lesson.positions, LAST_POSITION).astype(np.int32)

    def batches(self, examples: Array, weights: Array, size: int) -> Iterator[Batch]:
        """These examples in this order, in batches of equal size but for rounding."""
        for chosen in np.array_split(examples, max(1, -(-len(examples) // size))):
            yield self._batch(chosen, weights[chosen])

    def _batch(self, examples: Array, weights: Array) -> Batch:
        requests, items = self._inputs.picks[0, examples], self._inputs.picks[1, examples]
        is_first = run_starts(requests)
        picks = (requests[is_first], items, examples, examples)
        embedding, wide, first = [], [], 0
        for number, (block, picked) in enumerate(zip(self._inputs[:4], picks, strict=True)):
            layout = block.offsets, block.features, picked
            columns = block.features if len(self._wide[number].codes) else 0
            wide.append(
                _uses(*layout, self._wide[number].codes, columns, False, len(picks[0]) if number else 0)
            )
            if number < len(SIDES):
                embedding.append(
                    _uses(*layout, self._embedding[number].codes, self._embedded[number], True, first)
                )
                first += len(picked) * self._embedded[number]
        return Batch(
            _lookup(embedding, self._embedding[0].rows),
            _lookup(wide, self._wide[0].rows),
            self._inputs.query.numbers.take(picks[0], axis=0),
            self._inputs.item.numbers.take(items, axis=0),
            self._inputs.pair.numbers.take(examples, axis=0),
            np.cumsum(is_first, dtype=np.int32) - 1,
            self._positions[examples],
            self._lesson.labels[examples],
            weights,
        )


def _lookup(uses: list[tuple[Array, Array]], rows: Array) -> Lookup:
    codes, segments = map(np.concatenate, zip(*uses, strict=True))
    distinct_codes, places = factorise(codes)
    return Lookup(rows[distinct_codes], places.astype(np.int32), segments)


@kernel
def _uses(
    offsets: Array, features: int, picked: Array, codes: Array, columns: int, by_column: bool, first: int
) -> tuple[Array, Array]:
    """The codes in the first `columns` features of the picked rows, with a segment per row or per feature."""
    size = 0
    for row in picked:
        size += offsets[row * features + columns] - offsets[row * features]
    used, segments, count = np.empty(size, np.int64), np.empty(size, np.int32), 0
    per_row, step = (columns, 1) if by_column else (min(columns, 1), columns)
    for number, row in enumerate(picked):
        for part in range(per_row):
            cell = row * features + part
            for code in codes[offsets[cell] : offsets[cell + step]]:
                used[count], segments[count] = code, first + number * per_row + part
                count += code >= 0
    return used[:count], segments[:count]
