"""Which items have each value of one field."""

import numpy as np

from serving.retrieval.filters import Condition, Pool
from warmrank_core.arrays import Array, kernel
from warmrank_core.features.bags import WORD
from warmrank_core.features.catalogue import fetch_ahead


class Postings:
    def __init__(self, pool: Pool, rows: Array, field: int, of_numbers: bool) -> None:
        """Items with equal values keep the order of `rows`."""
        owners, positions = _with_field(*pool, rows, field)
        values = pool[2]["number" if of_numbers else "value"][positions]
        order = np.argsort(values, kind="stable")
        self._values, self._rows = values[order], owners[order]

    def runs(self, condition: Condition) -> list[Array]:
        """Between them they hold every item that meets the condition."""
        lows, highs = ([condition.low], [condition.high]) if condition.is_range else (condition.values,) * 2
        starts = self._values.searchsorted(np.array(lows, self._values.dtype), "left")
        ends = self._values.searchsorted(np.array(highs, self._values.dtype), "right")
        return [self._rows[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


@kernel
def _with_field(starts: Array, ends: Array, entries: Array, rows: Array, field: int) -> tuple[Array, Array]:
    owners, positions = [], []
    for place, row in enumerate(rows):
        fetch_ahead(starts, ends, entries, rows, place)
        for position in range(starts[row], ends[row]):
            if entries[position]["field"] == field and entries[position]["number"] != WORD:
                owners.append(row)
                positions.append(position)
    return np.array(owners, np.int64), np.array(positions, np.int64)
