"""How an item's fields compare with those of the items in the user's history.

`overlap.F` is the number of values of field F that the item shares with a history item, on average.
`gap.F` is the item's number F less the history's mean. Both are missing without a history.
"""

from collections.abc import Sequence

import numpy as np

from warmrank_core.arrays import Array, kernel
from warmrank_core.features.bags import WORD, field_key
from warmrank_core.keys import mix_in_kernel

ITEM_ID = "item_id"
MAX_AFFINITIES = 16


def affinity_name(field: str, value: object) -> str:
    """The affinity that suits an item field, given one of its values."""
    return f"{'gap' if type(value) in (int, float) else 'overlap'}.{field}"


class Affinities:
    def __init__(self, names: Sequence[str]) -> None:
        self.names = [name for name in names if name.startswith(("overlap.", "gap."))]
        kinds_and_fields = [name.split(".", 1) for name in self.names]
        self._is_gap = np.array([kind == "gap" for kind, _ in kinds_and_fields], bool)
        self._fields = np.array(
            [field_key(field if field == ITEM_ID else f"item.{field}") for _, field in kinds_and_fields],
            np.uint32,
        )

    def compute(
        self, pool: tuple[Array, Array, Array], history: tuple[Array, Array], shown: tuple[Array, Array]
    ) -> dict[str, Array]:
        """`pool` is the starts, ends and entries of bags. The others are its rows, with offsets."""
        values = _affinities(*pool, *history, *shown, self._fields, self._is_gap)
        return dict(zip(self.names, values, strict=True))


@kernel
def _affinities(
    starts: Array,
    ends: Array,
    entries: Array,
    history: Array,
    history_offsets: Array,
    shown: Array,
    shown_offsets: Array,
    fields: Array,
    is_gap: Array,
) -> Array:
    result = np.full((len(fields), len(shown)), np.nan, np.float32)
    for request in range(len(history_offsets) - 1):
        past = history[history_offsets[request] : history_offsets[request + 1]]
        if len(past) == 0:
            continue
        size = 64
        for item in past:
            size += 3 * (ends[item] - starts[item])
        mask = (1 << int(np.log2(size))) - 1
        keys, counts = np.zeros(mask + 1, np.uint64), np.zeros(mask + 1, np.float32)
        sums, numbers = np.zeros(len(fields)), np.zeros(len(fields))

        for item in past:
            for position in range(starts[item], ends[item]):
                entry = entries[position]
                column = _column(fields, entry)
                if column >= 0 and not is_gap[column]:
                    counts[_slot(keys, entry, True)] += 1
                elif column >= 0 and np.isfinite(entry["number"]):
                    sums[column] += entry["number"]
                    numbers[column] += 1

        for row in range(shown_offsets[request], shown_offsets[request + 1]):
            for position in range(starts[shown[row]], ends[shown[row]]):
                entry = entries[position]
                column = _column(fields, entry)
                if column >= 0 and not is_gap[column]:
                    share = counts[_slot(keys, entry, False)] / len(past)
                    result[column, row] = (
                        share if np.isnan(result[column, row]) else result[column, row] + share
                    )
                elif column >= 0:
                    result[column, row] = entry["number"] - sums[column] / numbers[column]
    return result


@kernel
def _column(fields: Array, entry: Array) -> int:
    if entry["number"] != WORD:
        for column in range(len(fields)):
            if fields[column] == entry["field"]:
                return column
    return -1


@kernel
def _slot(keys: Array, entry: Array, claim: bool) -> int:
    """The entry's place in a small open-addressed table, or the empty place where it would go."""
    key = mix_in_kernel(np.uint64(entry["field"]), entry["value"])
    slot = int(key >> np.uint64(33)) & (len(keys) - 1)
    while keys[slot] != key and keys[slot] != 0:
        slot = (slot + 1) & (len(keys) - 1)
    if claim:
        keys[slot] = key
    return slot
