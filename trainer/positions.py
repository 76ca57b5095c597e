"""A first estimate of how much each position helps, apart from the items that tend to be put there."""

import numpy as np

from warmrank_core.arrays import Array, factorise
from warmrank_core.model.artefact import LAST_POSITION

_ROUNDS = 200
_MAX_EXAMPLES = 50_000
# A prior of about one action's weight keeps rare items and positions near the average.
_PRIOR = 1.0


def estimate_position_weights(items: Array, positions: Array, labels: Array) -> Array:
    """Fits label ~ item + position to convergence.

    One pass of gradient steps would instead share the top slot's advantage with whatever usually sits there.
    """
    items, labels = items[:_MAX_EXAMPLES], labels[:_MAX_EXAMPLES]
    positions = np.minimum(positions[:_MAX_EXAMPLES], LAST_POSITION)
    cells, cell_of = factorise(items * (LAST_POSITION + 1) + positions)
    shown, acted = np.bincount(cell_of), np.bincount(cell_of, labels)
    groups = np.divmod(cells, LAST_POSITION + 1)
    weights = [np.zeros(items.max() + 1), np.zeros(LAST_POSITION + 1)]
    base = np.log((acted.sum() + 1) / (shown.sum() - acted.sum() + 1))
    for _ in range(_ROUNDS):
        before = weights[1].copy()
        for group, of_group in zip(groups, weights, strict=True):
            chance = 1 / (1 + np.exp(-(base + weights[0][groups[0]] + weights[1][groups[1]])))
            slope = np.bincount(group, acted - shown * chance, len(of_group)) - _PRIOR * of_group
            curvature = np.bincount(group, shown * chance * (1 - chance), len(of_group)) + _PRIOR
            of_group += np.clip(slope / curvature, -1, 1)
        if abs(weights[1] - before).max() < 1e-3:
            break
    centred: Array = weights[1] - weights[1][positions].mean()
    return centred.astype(np.float32)
