"""A lesson as table rows, cut into the batches that the network steps on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trainer.lesson import Lesson
from trainer.vocabulary import Block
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
        self,
        spec: Spec,
        lesson: Lesson,
        inputs: Inputs,
        blocks: list[Block],
        embedding_rows: list[Array],
        wide_rows: list[Array],
    ) -> None:
        self._lesson, self._inputs, self._blocks = lesson, inputs, blocks
        self._embedding_rows = [rows.astype(np.int32) for rows in embedding_rows]
        self._wide_rows = wide_rows
        self._embedded = [sum(bool(feature.embedding_dim) for feature in spec.on(side)) for side in SIDES]
        self._positions = np.minimum(lesson.positions, LAST_POSITION).astype(np.int32)

    def batches(self, examples: Array, weights: Array, size: int) -> Iterator[tuple[Array, Batch]]:
        """These examples in this order, in batches of equal size but for rounding."""
        for chosen in np.array_split(examples, max(1, -(-len(examples) // size))):
            yield chosen, self._batch(chosen, weights[chosen])

    def _batch(self, examples: Array, weights: Array) -> Batch:
        requests, items, _ = self._inputs.picks[:, examples]
        is_first = run_starts(requests)
        picks = (requests[is_first], np.ascontiguousarray(items), examples, examples)

        embedding, first_segment = [], 0
        for block, rows, picked, count in zip(
            self._blocks, self._embedding_rows, picks, self._embedded, strict=False
        ):
            embedding.append(
                _uses(
                    block.encoded.offsets,
                    block.encoded.features,
                    block.codes,
                    rows,
                    picked,
                    count,
                    1,
                    first_segment,
                )
            )
            first_segment += len(picked) * count
        wide = [
            _uses(
                block.encoded.offsets,
                block.encoded.features,
                block.codes,
                rows,
                picked,
                block.encoded.features,
                0,
                first,
            )
            for block, rows, picked, first in zip(
                self._blocks, self._wide_rows, picks, (0, *[len(picks[0])] * 3), strict=True
            )
        ]
        return Batch(
            _lookup(embedding),
            _lookup(wide),
            self._inputs.query.numbers[picks[0]],
            self._inputs.item.numbers[items],
            self._inputs.pair.numbers[examples],
            np.cumsum(is_first, dtype=np.int32) - 1,
            self._positions[examples],
            self._lesson.labels[examples],
            weights,
        )


def _lookup(uses: list[tuple[Array, Array]]) -> Lookup:
    rows, segments = map(np.concatenate, zip(*uses, strict=True))
    distinct_rows, places = factorise(rows)
    return Lookup(distinct_rows, places.astype(np.int32), segments)


@kernel
def _uses(
    offsets: Array,
    features: int,
    codes: Array,
    rows: Array,
    picked: Array,
    columns: int,
    by_column: int,
    first: int,
) -> tuple[Array, Array]:
    """The table rows in the first `columns` features of the picked rows, with a segment per row or per feature."""
    size = 0
    for row in picked:
        size += offsets[row * features + columns] - offsets[row * features]
    used, segments, count = np.empty(size, np.int32), np.empty(size, np.int32), 0
    for number, row in enumerate(picked):
        for column in range(columns):
            segment = first + (number * columns + column if by_column else number)
            for position in range(offsets[row * features + column], offsets[row * features + column + 1]):
                used[count], segments[count] = rows[codes[position]], segment
                count += used[count] >= 0
    return used[:count], segments[:count]
