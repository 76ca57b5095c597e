"""The dense layers. The first is a sum of a query's share, an item's share and a pair's."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from warmrank_core.arrays import Array, kernel
from warmrank_core.instructions import LANES, LINE_BYTES, prefetch
from warmrank_core.model.graphs import Graph, cut_after_first_layer
from warmrank_core.products import aligned, fill_strip, nonzeros
from warmrank_core.threads import Threads

# A batch's first layer stays in the processor's cache up to this many values.
_BATCH_VALUES = 256 << 10
# A smaller batch is not worth handing to a thread.
_LEAST_SPLIT_VALUES = 48 << 10
_ROWS_FETCHED_AHEAD = 8
_FLOATS_A_LINE = LINE_BYTES // 4


class Shares(NamedTuple):
    """A side's shares of the first layer, each at the start of a line; and which line each example has."""

    lines: Array
    picks: Array


class Layers:
    def __init__(self, arrays: Mapping[str, Array], units: int, int8: bool) -> None:
        self._units, self._of_query, self._bias = units, arrays["first.query"], arrays["first.bias"]
        self._of_item = Graph(arrays["graph.item"].tobytes()) if "graph.item" in arrays else None
        stored = arrays["graph.int8" if int8 else "graph.float"]
        self._of_pair, self._step, self._later_layers = cut_after_first_layer(stored, units)
        self._kind = np.dtype(np.uint8 if int8 else np.float32)

    def query_shares(self, inputs: Array) -> Array:
        shares: Array = inputs @ self._of_query
        shares += self._bias
        return shares

    def item_shares(self, inputs: Array) -> Array:
        if self._of_item and len(inputs):
            return self._of_item.run(inputs)
        return np.zeros((len(inputs), self._units), np.float32)

    def outputs(self, query: Shares, item: Shares, pair_inputs: Array, threads: Threads) -> Array:
        assert pair_inputs.shape[1] == len(self._of_pair), "the inputs were made under another spec"

        def run(rows: slice) -> Array:
            inputs = pair_inputs[rows]
            layer = np.empty((len(inputs), self._units), self._kind)
            shares = query.lines, query.picks[rows], item.lines, item.picks[rows]
            _first_layer(layer, *shares, inputs, self._of_pair, self._step)
            return self._later_layers.run(layer)[:, 0]

        count, values = len(pair_inputs), len(pair_inputs) * self._units
        batches = max(-(-values // _BATCH_VALUES), min(threads.count, values // _LEAST_SPLIT_VALUES))
        if batches == 1:
            return run(slice(None))
        size = -(-count // batches)
        return np.concatenate(list(threads.map(run, [slice(at, at + size) for at in range(0, count, size)])))


@kernel
def _first_layer(
    layer: Array,
    of_queries: Array,
    query_of_row: Array,
    of_items: Array,
    item_of_row: Array,
    pair_inputs: Array,
    weights: Array,
    step: np.float32 | None,
) -> None:
    """Fill the layer, ReLU included, in one pass. With a step it is rounded to bytes."""
    rows, units = layer.shape
    # Half of a pair's inputs say that a number is missing, which it seldom is; and most overlaps are nil.
    present, of_pairs = nonzeros(pair_inputs), aligned(rows, LANES)
    for first in range(0, units, LANES):
        fill_strip(of_pairs, present, weights, first)
        for row in range(rows):
            coming = item_of_row[min(row + _ROWS_FETCHED_AHEAD, rows - 1)] * of_items.shape[1] + first
            for unit in range(0, LANES + 1, _FLOATS_A_LINE):
                prefetch(of_items, coming + unit)
            of_query, of_item = of_queries[query_of_row[row], first:], of_items[item_of_row[row], first:]
            of_pair, filled = of_pairs[row], layer[row, first:]
            for unit in range(min(LANES, units - first)):
                total = of_query[unit] + of_item[unit] + of_pair[unit]
                if step is None:
                    filled[unit] = np.maximum(total, np.float32(0))
                else:
                    filled[unit] = np.int32(min(max(np.rint(total / step), np.float32(0)), np.float32(255)))
