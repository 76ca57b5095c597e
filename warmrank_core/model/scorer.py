"""Scoring with an artefact, without TensorFlow.

The first layer is a sum of a query's share, an item's share and a pair's, so the first is computed once for
a request and the second can be cached. No step lets a score depend on the other candidates.
"""

from typing import NamedTuple

import numpy as np

from warmrank_core.arrays import Array, frozen, kernel
from warmrank_core.features.bags import Bags
from warmrank_core.features.encode import Encoded, unknown_keys
from warmrank_core.features.inputs import InputMaker, Inputs
from warmrank_core.features.situation import Situation
from warmrank_core.features.spec import SIDES, Side
from warmrank_core.instructions import prefetch
from warmrank_core.model.artefact import LAST_POSITION, Artefact
from warmrank_core.model.key_index import KeyIndex
from warmrank_core.model.layers import Layers, Shares
from warmrank_core.threads import ONE_THREAD, Threads

_KEYS_FETCHED_AHEAD = 16


class Logits(NamedTuple):
    bias: float
    wide: Array
    deep: Array

    @property
    def total(self) -> Array:
        total: Array = self.bias + self.wide.astype(np.float64) + self.deep
        return total


class Prepared(NamedTuple):
    """Some examples as far as the first layer's shares, which are the same in float and in int8."""

    wide: Array
    pairwise: Array
    query: Shares | None
    item: Shares
    pair_inputs: Array


def probability(logits: Array) -> Array:
    scores: Array = 1 / (1 + np.exp(-np.minimum(np.maximum(logits, -30), 30)))
    return scores


class Scorer:
    """A side's "part" is one float row: its share of the first layer, then its wide sum, then (for a
    factorisation machine) the sum of its embeddings' squares and the sum of its embeddings."""

    def __init__(self, artefact: Artefact, int8: bool = True) -> None:
        self.header = header = artefact.header
        self.arrays = arrays = {name: frozen(array) for name, array in artefact.arrays.items()}
        self.inputs = InputMaker(header.spec)
        self._crossed_inputs = InputMaker(header.spec, crossed_items_only=True)
        self._wide = KeyIndex(arrays["wide.keys"], arrays["wide.directory"])
        self._embedding = KeyIndex(arrays["embedding.keys"], arrays["embedding.directory"])
        self._embedded = {}
        for side in SIDES:
            embedded = [feature for feature in header.spec.on(side) if feature.embedding_dim]
            dims = np.array([feature.embedding_dim for feature in embedded], np.int64)
            self._embedded[side] = dims, self._embedding.find(unknown_keys(embedded))
        self._units = header.hidden[0] if header.hidden else 0
        self._factors = arrays["embedding.values"].shape[1] if header.factorisation_machine else 0
        self.part_width = self._units + 2 + self._factors
        self.bias = float(arrays["bias"]) + header.usual_position_weight
        self.int8 = int8 and "graph.int8" in arrays
        self._layers = Layers(arrays, self._units, self.int8) if header.hidden else None

    def logits(self, examples: Situation | Inputs) -> Logits:
        return self.finish(self.prepare(examples))

    def prepare(self, examples: Situation | Inputs) -> Prepared:
        """`Inputs` must have been made under a spec equal to this version's."""
        inputs = examples if isinstance(examples, Inputs) else self.inputs.make(examples)
        shares, rests = self._item_shares_and_rests(inputs.item)
        return self._prepare(inputs, Shares(shares, inputs.picks[1]), rests)

    def finish(self, prepared: Prepared, threads: Threads = ONE_THREAD) -> Logits:
        """What any scorer of the same weights has prepared."""
        wide, deep, query, item, pair_inputs = prepared
        if self._layers and query:
            deep = deep + self._layers.outputs(query, item, pair_inputs, threads)
        return Logits(self.bias, wide, deep)

    def item_parts(self, items: Bags) -> Array:
        return np.hstack(self._item_shares_and_rests(self.inputs.encoders["item"].encode(items, {})))

    def logits_from_parts(
        self, situation: Situation, parts: Array, part_of_row: Array, threads: Threads = ONE_THREAD
    ) -> Logits:
        """As `logits`, with `item_parts` already at hand."""
        inputs = self._crossed_inputs.make(situation)
        return self.finish(self._prepare(inputs, Shares(parts, part_of_row), parts), threads)

    def network_inputs(self, situation: Situation) -> dict[Side, Array]:
        """What each side feeds the first layer, for each example."""
        inputs = self.inputs.make(situation)
        sides = zip(SIDES, inputs[:3], inputs.picks, strict=True)
        return {side: self.read(side, encoded)[0][picks] for side, encoded, picks in sides}

    def position_effects(self, positions: Array) -> Array:
        """What to add to a logit for an item known to have been shown at a position."""
        effects: Array = self.arrays["position"][np.minimum(positions, LAST_POSITION)]
        return effects - self.header.usual_position_weight

    def wide_weights(self, keys: Array) -> Array:
        return _sum_rows(
            np.arange(len(keys) + 1), 1, len(keys), self._wide.find(keys), self.arrays["wide.values"]
        )

    def read(self, side: Side, encoded: Encoded) -> tuple[Array, Array]:
        """A side's inputs to the network, and the rest of its part."""
        dims, unknown_rows = self._embedded[side]
        inputs, rest = encoded.numbers, np.zeros((len(encoded.numbers), 2 + self._factors), np.float32)
        if len(dims):
            rows, table = self._embedding.find(encoded.keys), self.arrays["embedding.values"]
            inputs = _pool(encoded.offsets, encoded.features, rows, dims, unknown_rows, table, inputs, rest)
        rest[:, 0] = self.wide_sums(encoded)
        return inputs, rest

    def wide_sums(self, encoded: Encoded) -> Array:
        rows = self._wide.find(encoded.keys)
        return _sum_rows(
            encoded.offsets, encoded.features, len(encoded.numbers), rows, self.arrays["wide.values"]
        )

    def _item_shares_and_rests(self, items: Encoded) -> tuple[Array, Array]:
        inputs, rests = self.read("item", items)
        return self._layers.item_shares(inputs) if self._layers else rests[:, :0], rests

    def _prepare(self, inputs: Inputs, item: Shares, item_rests: Array) -> Prepared:
        """Each line of `item_rests` ends with the rest of an item's part."""
        query_inputs, query_rests = self.read("query", inputs.query)
        pair_inputs, rests = self.read("pair", inputs.pair)
        request_of_row = inputs.picks[0]
        _add_rests(rests, query_rests, request_of_row, item_rests, item.picks)
        wide = self.wide_sums(inputs.crossed)
        wide += rests[:, 0]
        pairwise, query = np.zeros(len(wide), np.float32), None
        if self._factors:
            pairwise = (np.square(rests[:, 2:]).sum(axis=1) - rests[:, 1]) / 2
        if self._layers and len(wide):
            query = Shares(self._layers.query_shares(query_inputs), request_of_row)
        return Prepared(wide, pairwise, query, item, pair_inputs)


@kernel
def _pool(
    offsets: Array,
    features: int,
    rows: Array,
    dims: Array,
    unknown_rows: Array,
    table: Array,
    numbers: Array,
    rest: Array,
) -> Array:
    """Each feature's mean embedding, then the numbers. A factorisation machine's sums go to `rest`."""
    inputs = np.zeros((len(numbers), dims.sum() + numbers.shape[1]), np.float32)
    for row in range(len(numbers)):
        at = 0
        for column in range(len(dims)):
            start, end = offsets[row * features + column], offsets[row * features + column + 1]
            share, mean = np.float32(1 / (end - start)), inputs[row, at : at + dims[column]]
            for position in range(start, end):
                coming = rows[min(position + _KEYS_FETCHED_AHEAD, len(rows) - 1)] * table.shape[1]
                prefetch(table, coming)
                prefetch(table, coming + table.shape[1] - 1)
                embedding = table[rows[position] if rows[position] >= 0 else unknown_rows[column]]
                for unit in range(len(mean)):
                    mean[unit] += share * embedding[unit]
            for unit in range(len(mean) if rest.shape[1] > 2 else 0):
                rest[row, 1] += mean[unit] ** 2
                rest[row, 2 + unit] += mean[unit]
            at += dims[column]
        for number in range(numbers.shape[1]):
            inputs[row, at + number] = numbers[row, number]
    return inputs


@kernel
def _sum_rows(offsets: Array, features: int, count: int, rows: Array, weights: Array) -> Array:
    sums = np.zeros(count, np.float32)
    for row in range(count):
        total = 0.0
        for position in range(offsets[row * features], offsets[(row + 1) * features]):
            if rows[position] >= 0:
                total += weights[rows[position]]
        sums[row] = total
    return sums


@kernel
def _add_rests(
    rests: Array, of_queries: Array, query_of_row: Array, of_items: Array, item_of_row: Array
) -> None:
    skipped = of_items.shape[1] - rests.shape[1]
    for place in range(rests.shape[1]):
        for row in range(len(rests)):
            rests[row, place] += (
                of_queries[query_of_row[row], place] + of_items[item_of_row[row], skipped + place]
            )
