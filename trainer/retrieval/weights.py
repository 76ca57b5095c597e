"""Weights for the signals of what is acted on next, by a conditional logit.

An item's chance among a query's shortlist is `softmax(weights @ signals)`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from warmrank_core.arrays import Array, offsets_of, owners_of
from warmrank_core.model.popularity import Weights

# Before any action is seen, each weight is thought to lie about this far from that of popularity alone.
_PRIOR_SPREAD = 0.5
_MOST_STEPS, _SETTLED = 30, 1e-3


class Choice(NamedTuple):
    """One query's shortlist: the signals for each item, and whether the user acted on it."""

    signals: Array
    acted: Array


def fit_weights(choices: Sequence[Choice]) -> Weights:
    if not choices:
        return Weights()
    signals, acted = (np.concatenate(parts, axis=-1) for parts in zip(*choices, strict=True))
    offsets = offsets_of(np.array([len(choice.acted) for choice in choices]))
    starts, owners = offsets[:-1], owners_of(offsets)
    actions = np.bincount(owners, acted)
    prior, firmness = np.array(Weights()), _PRIOR_SPREAD**-2
    weights = prior.copy()
    for _ in range(_MOST_STEPS):
        scores = weights @ signals
        chances = np.exp(scores - np.maximum.reduceat(scores, starts)[owners])
        chances /= np.add.reduceat(chances, starts)[owners]
        centred = signals - np.add.reduceat(signals * chances, starts, axis=1)[:, owners]
        curvature = (centred * chances * actions[owners]) @ centred.T + firmness * np.eye(len(prior))
        step = np.linalg.solve(curvature, centred @ acted - firmness * (weights - prior))
        # Far from the best weights, a whole step of Newton's method overshoots.
        weights += step / max(1, 2 * abs(step).max())
        if abs(step).max() < _SETTLED:
            break
    return Weights(*weights.tolist())
