"""The workers that learn one run together, and what they tell each other. This module never imports TensorFlow."""

import numpy as np

from warmrank_core.arrays import Array


class Team:
    """A worker's view of its team. This one is a team of one, which has nobody to tell anything.

    Every worker must make the same calls in the same order.
    """

    size = 1
    rank = 0

    def gather(self, array: Array) -> list[Array]:
        """Every worker's array, by rank. They have one axis and the same numeric type, and any length."""
        return [np.asarray(array)]


ALONE = Team()
