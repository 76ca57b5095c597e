"""Scoring with an artefact, without TensorFlow.

The first layer is a sum of a query's share, an item's share and a pair's, so the first is computed once for
a request and the second can be cached. No step lets a score depend on the other candidates.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import onnxruntime as ort

from warmrank_core.arrays import Array, frozen, kernel
from warmrank_core.features.bags import Bags
from warmrank_core.features.encode import Encoded, unknown_keys
from warmrank_core.features.inputs import InputMaker, Inputs
from warmrank_core.features.situation import Situation
from warmrank_core.features.spec import SIDES, Side
from warmrank_core.model.artefact import LAST_POSITION, Artefact
from warmrank_core.model.key_index import KeyIndex

# Batches of this many first-layer values stay in the processor's cache.
_BATCH_VALUES = 128 * 1024
Mapper = Callable[[Callable[[slice], Array], Iterable[slice]], Iterable[Array]]


class Logits(NamedTuple):
    bias: float
    wide: Array
    deep: Array

    @property
    def total(self) -> Array:
        total: Array = self.bias + self.wide.astype(np.float64) + self.deep
        return total


def probability(logits: Array) -> Array:
    scores: Array = 1 / (1 + np.exp(-np.clip(logits, -30, 30)))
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
        self._item_graph = _session(arrays["graph.item"]) if "graph.item" in arrays else None
        if header.hidden:
            self._graph = _session(arrays["graph.int8" if self.int8 else "graph.float"])

    def logits(self, examples: Situation | Inputs) -> Logits:
        """`Inputs` must have been made under a spec equal to this version's."""
        inputs = examples if isinstance(examples, Inputs) else self.inputs.make(examples)
        return self._combine(inputs, self._item_parts(inputs.item), inputs.picks[1], map)

    def item_parts(self, items: Bags) -> Array:
        return self._item_parts(self.inputs.encoders["item"].encode(items, {}))

    def logits_from_parts(
        self, situation: Situation, parts: Array, part_of_row: Array, mapper: Mapper = map
    ) -> Logits:
        """As `logits`, with `item_parts` already at hand. `mapper` may spread the batches over threads."""
        return self._combine(self._crossed_inputs.make(situation), parts, part_of_row, mapper)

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

    def _item_parts(self, items: Encoded) -> Array:
        inputs, rest = self.read("item", items)
        parts = np.empty((len(rest), self.part_width), np.float32)
        parts[:, : self._units] = (
            _run(self._item_graph, inputs=inputs) if self._item_graph and len(rest) else 0
        )
        parts[:, self._units :] = rest
        return parts

    def read(self, side: Side, encoded: Encoded) -> tuple[Array, Array]:
        """A side's inputs to the network, and the rest of its part."""
        dims, unknown_rows = self._embedded[side]
        rows = self._embedding.find(encoded.keys if len(dims) else encoded.keys[:0])
        inputs, rest = _pool(
            *encoded[:4], rows, dims, unknown_rows, self.arrays["embedding.values"], self._factors
        )
        rest[:, 0] = self.wide_sums(encoded)
        return inputs, rest

    def wide_sums(self, encoded: Encoded) -> Array:
        rows = self._wide.find(encoded.keys)
        return _sum_rows(
            encoded.offsets, encoded.features, len(encoded.numbers), rows, self.arrays["wide.values"]
        )

    def _combine(self, inputs: Inputs, item_parts: Array, part_of_row: Array, mapper: Mapper) -> Logits:
        query_inputs, query_rest = self.read("query", inputs.query)
        pair_inputs, rest = self.read("pair", inputs.pair)
        request_of_row, units = inputs.picks[0], self._units
        rest += query_rest[request_of_row] + item_parts[part_of_row, units:]
        wide = rest[:, 0] + self.wide_sums(inputs.crossed)
        deep = (np.square(rest[:, 2:]).sum(axis=1) - rest[:, 1]) / 2 if self._factors else np.zeros_like(wide)
        if units and len(wide):
            of_queries = query_inputs @ self.arrays["first.query"] + self.arrays["first.bias"]

            def run_batch(rows: slice) -> Array:
                shares = _add_shares(of_queries, request_of_row[rows], item_parts, part_of_row[rows])
                pair = {"pair": pair_inputs[rows]} if pair_inputs.shape[1] else {}
                return _run(self._graph, shares=shares, **pair)[:, 0]

            size = -(-len(wide) // -(-len(wide) * units // _BATCH_VALUES))
            batches = [slice(start, start + size) for start in range(0, len(wide), size)]
            deep += np.concatenate(list((mapper if len(batches) > 1 else map)(run_batch, batches)))
        return Logits(self.bias, wide, deep)


def _session(graph: Array) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it would keep a plan for every batch size
    return ort.InferenceSession(graph.tobytes(), options, providers=["CPUExecutionProvider"])


def _run(session: ort.InferenceSession, **inputs: Array) -> Array:
    rows = len(next(iter(inputs.values())))
    if rows == 1:  # a single row takes another matrix routine, which rounds differently
        inputs = {name: np.repeat(values, 2, axis=0) for name, values in inputs.items()}
    outputs: Array = session.run(None, inputs)[0][:rows]
    return outputs


@kernel
def _pool(
    offsets: Array,
    keys: Array,
    numbers: Array,
    features: int,
    rows: Array,
    dims: Array,
    unknown_rows: Array,
    table: Array,
    factors: int,
) -> tuple[Array, Array]:
    """Each feature's mean embedding, then the numbers."""
    inputs = np.zeros((len(numbers), dims.sum() + numbers.shape[1]), np.float32)
    rest = np.zeros((len(numbers), 2 + factors), np.float32)
    for row in range(len(numbers)):
        at = 0
        for column in range(len(dims)):
            start, end = offsets[row * features + column], offsets[row * features + column + 1]
            share = np.float32(1 / (end - start))
            for position in range(start, end):
                found = rows[position] if rows[position] >= 0 else unknown_rows[column]
                for unit in range(dims[column]):
                    inputs[row, at + unit] += share * table[found, unit]
            for unit in range(dims[column] if factors else 0):
                rest[row, 1] += inputs[row, at + unit] ** 2
                rest[row, 2 + unit] += inputs[row, at + unit]
            at += dims[column]
        for number in range(numbers.shape[1]):
            inputs[row, at + number] = numbers[row, number]
    return inputs, rest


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
def _add_shares(of_queries: Array, request_of_row: Array, parts: Array, part_of_row: Array) -> Array:
    shares = np.empty((len(part_of_row), of_queries.shape[1]), np.float32)
    for row in range(len(shares)):
        share, of_query, of_item = shares[row], of_queries[request_of_row[row]], parts[part_of_row[row]]
        for unit in range(len(share)):
            share[unit] = of_query[unit] + of_item[unit]
    return shares
