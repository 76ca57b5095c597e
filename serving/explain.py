"""Why an item got its score: the wide and deep shares, and the strongest wide terms by name."""

from collections import defaultdict

import numpy as np

from serving.messages import Explanation, Term
from serving.versions import Loaded
from warmrank_core.arrays import Array
from warmrank_core.features.bags import Document
from warmrank_core.features.situation import Situation
from warmrank_core.model.scorer import Logits

# Naming terms is slow beside scoring, so only the first items get them.
ITEMS_WITH_TERMS = 20
_TERMS = 5


def explain(
    loaded: Loaded, situation: Situation, logits: Logits, order: Array, documents: list[Document]
) -> list[Explanation]:
    """One for each row in `order`. `documents` holds the fields of the first of them."""
    explanations = [
        Explanation(logits.bias, float(logits.wide[row]), float(logits.deep[row]), []) for row in order
    ]
    inputs = loaded.scorer.inputs.make(situation)
    for explanation, row, document in zip(explanations, order.tolist(), documents, strict=False):
        names = loaded.namer.name(inputs, row, document)
        summed: defaultdict[str, float] = defaultdict(float)
        for name, weight in zip(
            names.values(), loaded.scorer.wide_weights(np.array(list(names), np.uint64)).tolist(), strict=True
        ):
            summed[name] += weight
        strongest = sorted(summed.items(), key=lambda term: -abs(term[1]))[:_TERMS]
        explanation.terms = [Term(name, weight) for name, weight in strongest if weight]
    return explanations
