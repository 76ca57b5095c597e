"""A situation as one model's inputs."""

from typing import NamedTuple

import numpy as np

from warmrank_core.arrays import Array, owners_of
from warmrank_core.features.crosses import Crosser
from warmrank_core.features.encode import Encoded, Encoder
from warmrank_core.features.situation import Situation
from warmrank_core.features.spec import SIDES, Spec


class Inputs(NamedTuple):
    query: Encoded
    item: Encoded
    pair: Encoded
    crossed: Encoded
    # For each side a line, saying which of that side's rows each example uses.
    picks: Array


class InputMaker:
    def __init__(self, spec: Spec, crossed_items_only: bool = False) -> None:
        """A server that has an item's own part cached needs only those of its features that are crossed."""
        self.features = {side: spec.on(side) for side in SIDES}
        if crossed_items_only:
            crossed = {name for cross in spec.crosses for name in cross}
            self.features["item"] = [feature for feature in self.features["item"] if feature.name in crossed]
        self.encoders = {side: Encoder(self.features[side], spec.usual_rate) for side in SIDES}
        self._crosser = Crosser(spec.crosses, self.features)

    def make(self, situation: Situation) -> Inputs:
        sides = (
            self.encoders["query"].encode(situation.query, situation.query_numbers),
            self.encoders["item"].encode(situation.items, {}),
            self.encoders["pair"].encode(situation.pair, situation.pair_numbers),
        )
        rows = situation.item_of_row
        picks = np.array((owners_of(situation.offsets), rows, np.arange(len(rows))))
        return Inputs(*sides, self._crosser.cross(sides, picks), picks)
