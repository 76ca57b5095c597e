"""Whether a column of an impression table describes the request or the item shown."""

import random
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from warmrank.logs.cells import MISSING

_REMEMBERED_REQUESTS = 5000
_SAMPLE_ROWS = 20_000
# A column follows the item if two rows of one item differ at most this often, relative to any two rows.
# That leaves room for a price that changes now and then.
_MAX_CHANGE = 0.25

Columns = dict[str, Sequence[str]]


class SideSurvey:
    def __init__(self) -> None:
        self._has_shared_request = False
        self._varies_in_request: set[str] = set()
        # The rows of a request may lie far apart, as in a file sorted by position.
        self._first_rows: dict[str, dict[str, str]] = {}
        self._sample: list[dict[str, str]] = []
        self._sample_share = 1.0
        self._random = random.Random(0)

    def add(self, columns: Columns) -> None:
        """Takes rows that each show one item."""
        if "request_id" in columns:
            self._compare_within_requests(columns)
        if not self._has_shared_request:
            rows = range(len(columns["item_id"]))
            self._sample += [_row(columns, row) for row in rows if self._random.random() < self._sample_share]
            if len(self._sample) > _SAMPLE_ROWS:
                self._sample, self._sample_share = self._sample[::2], self._sample_share / 2

    def item_columns(self, names: Sequence[str]) -> set[str]:
        if self._has_shared_request:
            return self._varies_in_request.intersection(names)
        # Shuffled, so that a column that follows time does not seem to follow the item.
        rows = sorted(self._random.sample(self._sample, len(self._sample)), key=lambda row: row["item_id"])
        pairs = [(one, other) for one, other in pairwise(rows) if one["item_id"] == other["item_id"]]
        return {name for name in names if _follows_item(name, rows, pairs)}

    def _compare_within_requests(self, columns: Columns) -> None:
        requests = columns["request_id"]
        first: dict[str, int] = {}
        rows = [row for row, request in enumerate(requests) if request not in MISSING]
        repeats = [(row, earlier) for row in rows if (earlier := first.setdefault(requests[row], row)) != row]
        met = [
            (row, self._first_rows[request]) for request, row in first.items() if request in self._first_rows
        ]
        self._has_shared_request |= bool(repeats or met)
        for name in columns.keys() - self._varies_in_request:
            cells = columns[name]
            if any(cells[row] != cells[earlier] for row, earlier in repeats) or any(
                cells[row] != earlier.get(name, "") for row, earlier in met
            ):
                self._varies_in_request.add(name)
        if len(self._first_rows) < _REMEMBERED_REQUESTS:
            self._first_rows.update({request: _row(columns, row) for request, row in first.items()})


def _row(columns: Columns, row: int) -> dict[str, str]:
    return {name: cells[row] for name, cells in columns.items()}


def _follows_item(
    name: str, rows: list[dict[str, str]], pairs: list[tuple[dict[str, str], dict[str, str]]]
) -> bool:
    counts = Counter(row.get(name, "") for row in rows)
    if len(counts) < 2:
        return False
    by_chance = 1 - sum((count / len(rows)) ** 2 for count in counts.values())
    changes = sum(one.get(name, "") != other.get(name, "") for one, other in pairs)
    return changes <= _MAX_CHANGE * by_chance * len(pairs)
