"""Finding the vectors with the largest inner product, through a USearch graph.

A graph that is built on inner products leads every search to the same few long vectors. So each vector gets
one more coordinate, which makes all equally long, and then the nearest has the largest product.
"""

import importlib
from typing import TYPE_CHECKING

import numpy as np

from warmrank_core.arrays import Array

if TYPE_CHECKING:
    from usearch.index import Index


def build_graph(keys: Array, vectors: Array) -> Array:
    squares = np.square(vectors).sum(axis=1)
    longest = max(float(squares.max()), 1e-12)
    graph = _empty_graph(vectors.shape[1])
    graph.add(keys, np.column_stack((vectors, np.sqrt(longest - squares))) / longest**0.5, threads=1)
    return np.frombuffer(graph.save() or b"", np.uint8)


class Neighbours:
    def __init__(self, graph: Array, dimensions: int) -> None:
        self._graph = _empty_graph(dimensions)
        self._graph.load(graph.tobytes())

    def nearest(self, vector: Array, count: int) -> Array:
        """Their keys, best first."""
        direction = np.append(vector / max(float(np.linalg.norm(vector)), 1e-12), np.float32(0))
        keys: Array = self._graph.search(direction, count, threads=1).keys
        return keys


def _empty_graph(dimensions: int) -> "Index":
    # USearch makes its symbols global, and importing ONNX Runtime after that crashes the process.
    importlib.import_module("warmrank_core.model.graphs")
    from usearch.index import Index

    return Index(ndim=dimensions + 1, metric="l2sq", dtype="f32", enable_key_lookups=False)
