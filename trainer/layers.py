"""Carrying the dense layers over to a changed set of features."""

from itertools import pairwise

import numpy as np

from trainer.model import BIASES, Model
from warmrank_core.arrays import Array
from warmrank_core.features.spec import SIDES, Feature
from warmrank_core.model.artefact import LAST_POSITION, Header

INITIAL_ACCUMULATOR = 0.1


def carry_layers(model: Model, header: Header, random: np.random.Generator) -> None:
    """Inputs that the parent lacked start at zero, so that the child scores as its parent did."""
    warm = header.hidden == model.header.hidden and "output" in model.dense
    dense = _fresh_layers(header, random)
    accumulators = {name: np.full_like(array, INITIAL_ACCUMULATOR) for name, array in dense.items()}
    for name in dense.keys() & model.dense.keys():
        side = next((side for side in SIDES if name == f"first.{side}"), None)
        if side and warm:
            ours, theirs = _matching_inputs(header.spec.on(side), model.spec.on(side))
            dense[name][:] = 0
            dense[name][ours], accumulators[name][ours] = (
                model.dense[name][theirs],
                model.dense_accumulators[name][theirs],
            )
        elif warm or name in BIASES:
            dense[name], accumulators[name] = model.dense[name], model.dense_accumulators[name]
    model.dense, model.dense_accumulators = dense, accumulators


def drop_layers(model: Model) -> None:
    """As in the paper, only embeddings and linear weights then reach the next version."""
    model.dense = {name: array for name, array in model.dense.items() if name in BIASES}


def _fresh_layers(header: Header, random: np.random.Generator) -> dict[str, Array]:
    def he_normal(inputs: int, units: int, fan_in: int) -> Array:
        return random.standard_normal((inputs, units), np.float32) * np.float32(np.sqrt(2 / max(fan_in, 1)))

    layers: dict[str, Array] = {
        "bias": np.zeros((), np.float32),
        "position": np.zeros(LAST_POSITION + 1, np.float32),
    }
    if not header.hidden:
        return layers
    fan_in = sum(feature.width for feature in header.spec.features)
    for side in SIDES:
        inputs = sum(feature.width for feature in header.spec.on(side))
        layers[f"first.{side}"] = he_normal(inputs, header.hidden[0], fan_in)
    layers["first.bias"] = np.zeros(header.hidden[0], np.float32)
    for number, (inputs, units) in enumerate(pairwise(header.hidden), 1):
        layers[f"layer{number}.weights"] = he_normal(inputs, units, inputs)
        layers[f"layer{number}.bias"] = np.zeros(units, np.float32)
    layers["output"] = he_normal(header.hidden[-1], 1, header.hidden[-1]) / 4
    return layers


def _matching_inputs(ours: list[Feature], theirs: list[Feature]) -> tuple[list[int], list[int]]:
    def inputs(features: list[Feature]) -> dict[tuple[object, ...], int]:
        units = ((f.name, f.kind, f.scale, f.hash_buckets, unit) for f in features for unit in range(f.width))
        return {unit: row for row, unit in enumerate(units)}

    our_rows, their_rows = inputs(ours), inputs(theirs)
    shared = [unit for unit in our_rows if unit in their_rows]
    return [our_rows[unit] for unit in shared], [their_rows[unit] for unit in shared]
