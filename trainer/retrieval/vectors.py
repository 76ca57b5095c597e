"""Item vectors distilled from the ranker itself, by a CUR decomposition of its query x item logits.

Every item is scored for some recent queries, and the leading singular vectors of that matrix describe it.
"""

from collections.abc import Sequence

import numpy as np

from warmrank_core.arrays import Array, factorise
from warmrank_core.features.affinities import Affinities
from warmrank_core.features.catalogue import Catalogue
from warmrank_core.model.asker import Asker
from warmrank_core.model.key_index import index_keys
from warmrank_core.model.neighbours import build_graph
from warmrank_core.model.scorer import Scorer

_DIMENSIONS = 32
_ANCHORS = 96
_SCORED_AT_ONCE = 4096


def logit_matrix(scorer: Scorer, catalogue: Catalogue, rows: Array, askers: Sequence[Asker]) -> Array:
    """A line for each asker and a column for each item."""
    affinities = Affinities([feature.name for feature in scorer.header.spec.features])
    logits = np.empty((len(askers), len(rows)), np.float32)
    for start in range(0, len(rows), _SCORED_AT_ONCE):
        some = rows[start : start + _SCORED_AT_ONCE]
        parts = scorer.item_parts(catalogue.bags(some))
        for line, asker in zip(logits, askers, strict=True):
            situation = asker.situation(some, None, affinities)
            line[start : start + len(some)] = scorer.logits_from_parts(
                situation, parts, situation.item_of_row
            ).total
    return logits


def vector_arrays(keys: Array, logits: Array) -> dict[str, Array]:
    """`keys` are sorted, and name the columns of `logits`."""
    centred = logits - logits.mean(axis=1, keepdims=True)
    directions = np.linalg.eigh(centred @ centred.T)[1][:, ::-1][:, :_DIMENSIONS]
    vectors = np.ascontiguousarray(centred.T @ directions)
    return {
        "items.keys": keys,
        "items.directory": index_keys(keys).directory,
        "items.vectors": vectors,
        "graph": build_graph(keys, vectors),
        "anchors": _anchors(logits),
    }


def _anchors(logits: Array) -> Array:
    """Half are each query's best items, where the fit matters most; the rest are drawn at random."""
    best = factorise(np.argsort(-logits, axis=1)[:, :_ANCHORS].T.ravel())[0][: _ANCHORS // 2]
    drawn = np.random.default_rng(0).permutation(logits.shape[1])[:_ANCHORS]
    return factorise(np.concatenate((best, drawn)))[0][:_ANCHORS]
