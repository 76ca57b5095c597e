"""Proposing crosses: pairs of features that explain, on held-out rows, what the model still gets wrong."""

from itertools import combinations

import numpy as np

from warmrank_core.arrays import Array, factorise, kernel
from warmrank_core.features.crosses import Crosser
from warmrank_core.features.encode import Encoded
from warmrank_core.features.inputs import Inputs
from warmrank_core.features.situation import USER_ID
from warmrank_core.features.spec import SIDES, Feature, Spec

_MAX_ROWS = 40_000
_MIN_ROWS = 2000
# The search costs by keys made, and stops at this many.
_KEY_BUDGET = 8_000_000
_MAX_KEYS_A_ROW = 32
_SHRINKAGE = 10.0
_MIN_Z = 3.0
# Crosses two features whose keys have been taken out, which is quicker than finding them anew for each pair.
_OF_TWO = Crosser([SIDES[:2]], {side: [Feature(side, side, "category")] for side in SIDES})


def propose_crosses(
    spec: Spec,
    inputs: Inputs,
    rows: Array,
    errors: Array,
    curvatures: Array,
    limit: int,
    random: np.random.Generator,
) -> list[tuple[str, ...]]:
    """`errors` and `curvatures` are the loss's derivatives on `rows`, from before the model learned them."""
    rows = rows[-_MAX_ROWS:]
    errors, curvatures = (values[-_MAX_ROWS:].astype(np.float64) for values in (errors, curvatures))
    if len(rows) < _MIN_ROWS or limit <= 0:
        return []
    picks, features = np.ascontiguousarray(inputs.picks[:, rows]), {side: spec.on(side) for side in SIDES}
    first_half = picks[0] % 2 == 0

    def steps(crossed: Encoded, errors: Array) -> Array:
        """The change in each row's logit that the cross's weights make, when fitted on the other half."""
        values, codes = factorise(crossed.keys)
        return _cross_fitted(crossed.offsets, codes, len(values), first_half, errors, curvatures)

    # What single features can still explain is taken out first, so that no cross gets the credit.
    alone = {f.name: Crosser([(f.name,)], features).cross(inputs[:3], picks) for f in spec.features}
    for crossed in alone.values():
        step = steps(crossed, errors)
        errors = errors + curvatures * step * _best_scale(step, errors, curvatures)
    keys_a_row = {name: len(crossed.keys) / len(rows) for name, crossed in alone.items()}

    own_rows = np.tile(np.arange(len(rows)), (len(SIDES), 1))
    found, spent = [], 0
    for pair in _candidates(spec, keys_a_row, random):
        if spent > _KEY_BUDGET:
            break
        crossed = _OF_TWO.cross([alone[name] for name in (*pair, pair[0])], own_rows)
        step, spent = steps(crossed, errors), spent + len(crossed.keys)
        by_request = np.bincount(picks[0], -errors * step)
        # The halves vouch for each other, which doubles the variance.
        z = by_request.sum() / np.sqrt(2 * np.square(by_request).sum() + 1e-12)
        if z >= _MIN_Z:
            found.append((z, pair))
    return [pair for _, pair in sorted(found, reverse=True)[:limit]]


@kernel
def _cross_fitted(
    offsets: Array, codes: Array, values: int, first_half: Array, errors: Array, curvatures: Array
) -> Array:
    """Each row's mean of its values' weights, each one Newton step on the other half of the rows."""
    sums, steps = np.zeros((values, 2, 2)), np.zeros(len(errors))
    for row in range(len(steps)):
        half = int(first_half[row])
        for position in range(offsets[row], offsets[row + 1]):
            sums[codes[position], half, 0] += errors[row]
            sums[codes[position], half, 1] += curvatures[row]
    for row in range(len(steps)):
        other = 1 - int(first_half[row])
        for position in range(offsets[row], offsets[row + 1]):
            steps[row] -= sums[codes[position], other, 0] / (sums[codes[position], other, 1] + _SHRINKAGE)
        steps[row] /= offsets[row + 1] - offsets[row]
    return steps


def _best_scale(step: Array, errors: Array, curvatures: Array) -> float:
    return float(np.clip(-(errors * step).sum() / ((curvatures * step**2).sum() + 1e-12), 0, 1))


def _candidates(
    spec: Spec, keys_a_row: dict[str, float], random: np.random.Generator
) -> list[tuple[str, ...]]:
    """Pairs of categories across sides come first; within a rank, each search has its own order."""

    def rank(pair: tuple[Feature, Feature]) -> tuple[int, float]:
        numbers = sum(feature.kind == "number" for feature in pair)
        return numbers + (pair[0].side == pair[1].side != "pair") * 3, random.random()

    known = set(map(frozenset, spec.crosses))
    # A user's id stays out of crosses, so that forgetting a user can find all that was learned of them.
    features = [feature for feature in spec.features if feature.name != USER_ID]
    return [
        (first.name, second.name)
        for first, second in sorted(combinations(features, 2), key=rank)
        if frozenset((first.name, second.name)) not in known
        and keys_a_row[first.name] * keys_a_row[second.name] <= _MAX_KEYS_A_ROW
    ]
