"""Cross-product keys: one for each way to pick a value from each of a cross's features."""

from collections.abc import Mapping, Sequence

import numpy as np

from warmrank_core.arrays import Array, kernel
from warmrank_core.features.encode import Encoded
from warmrank_core.features.spec import SIDES, Feature, Side
from warmrank_core.keys import mix_in_kernel

# Long lists multiply; a row keeps only this many keys of one cross.
MAX_KEYS = 256


class Crosser:
    def __init__(
        self, crosses: Sequence[tuple[str, ...]], features: Mapping[Side, Sequence[Feature]]
    ) -> None:
        """`features` gives each side's features in the order in which they are encoded."""
        places = {
            feature.name: (SIDES.index(side), column, feature.kind == "number")
            for side, of_side in features.items()
            for column, feature in enumerate(of_side)
        }
        self._parts = np.array([places[name] for cross in crosses for name in cross], np.int64).reshape(-1, 3)
        self._offsets = np.cumsum([0, *map(len, crosses)])

    def cross(self, sides: Sequence[Encoded], picks: Array) -> Encoded:
        """`picks` has a line for each side, saying which of that side's rows each example uses."""
        offsets, keys = (tuple(side.offsets for side in sides), tuple(side.keys for side in sides))
        widths = np.array([side.features for side in sides])
        crossed = _cross(offsets, keys, widths, picks, self._parts, self._offsets)
        no_numbers = np.zeros((picks.shape[1], 0), np.float32)
        return Encoded(*crossed, no_numbers, len(self._offsets) - 1, no_numbers.T)


@kernel
def _cross(
    side_offsets: tuple[Array, ...],
    side_keys: tuple[Array, ...],
    widths: Array,
    picks: Array,
    parts: Array,
    part_offsets: Array,
) -> tuple[Array, Array]:
    rows, crosses = picks.shape[1], len(part_offsets) - 1
    starts, lengths = np.empty((len(parts), rows), np.int64), np.ones((len(parts), rows), np.int64)
    for part in range(len(parts)):
        side, column, is_number = parts[part]
        of_side = side_offsets[side]
        for row in range(rows):
            cell = picks[side, row] * widths[side] + column
            starts[part, row] = of_side[cell]
            if not is_number:
                lengths[part, row] = of_side[cell + 1] - of_side[cell]

    offsets = np.zeros(rows * crosses + 1, np.int64)
    for row in range(rows):
        for cross in range(crosses):
            count = 1
            for part in range(part_offsets[cross], part_offsets[cross + 1]):
                count = min(count * lengths[part, row], MAX_KEYS)
            offsets[row * crosses + cross + 1] = offsets[row * crosses + cross] + count

    keys = np.zeros(offsets[-1], np.uint64)
    for cross in range(crosses):
        strides = np.ones(rows, np.int64)
        for part in range(part_offsets[cross], part_offsets[cross + 1]):
            values = side_keys[parts[part, 0]]
            for row in range(rows):
                start, length = starts[part, row], lengths[part, row]
                cell = keys[offsets[row * crosses + cross] : offsets[row * crosses + cross + 1]]
                # The usual cases are loops that the processor does several keys at a time.
                if length == 1:
                    for place in range(len(cell)):
                        cell[place] = mix_in_kernel(cell[place], values[start])
                elif length == len(cell) and strides[row] == 1:
                    own = values[start:]
                    for place in range(len(cell)):
                        cell[place] = mix_in_kernel(cell[place], own[place])
                else:
                    # Count through the combinations as an odometer does, the first feature turning fastest.
                    value, ticks = 0, 0
                    for place in range(len(cell)):
                        cell[place] = mix_in_kernel(cell[place], values[start + value])
                        ticks += 1
                        if ticks == strides[row]:
                            value, ticks = value + 1 if value + 1 < length else 0, 0
                strides[row] = min(strides[row] * length, MAX_KEYS)
    return offsets, keys
