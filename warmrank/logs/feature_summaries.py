"""The features of a sampled log, named as the model will name them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from warmrank.logs.block import cell_text, flattened
from warmrank.logs.sample import Features, LogSample
from warmrank_core.features.leaks import gives_label_away

_COMMON_VALUES = 3


class FeatureSummary(Struct):
    name: str
    # "category", "number" or "list"; where events disagree, several joined by "and".
    type: str
    # Of the requests, users, items or examples that could have it.
    filled_share: float
    distinct: int
    common_values: list[str]
    gives_label_away: bool


def summarise_features(sample: LogSample, positives: set[tuple[str, str]]) -> list[FeatureSummary]:
    requests = list(sample.requests.entries.values())
    examples = [
        (index, request.user_id, item_id, (request_id, item_id) in positives)
        for index, (request_id, request) in enumerate(sample.requests.entries.items())
        for item_id in request.shown
    ]
    labels = np.array([example[3] for example in examples], dtype=np.int64)
    user_rows = {user_id: row for row, user_id in enumerate(sample.users.entries)}
    item_rows = {item_id: row for row, item_id in enumerate(sample.items.entries)}
    # For each side: its records, and the record of each example, or -1.
    sides: dict[str, tuple[list[Features], Sequence[int]]] = {
        "query": ([request.features for request in requests], [example[0] for example in examples]),
        "user": (list(sample.users.entries.values()), [user_rows.get(e[1] or "", -1) for e in examples]),
        "item": (list(sample.items.entries.values()), [item_rows.get(e[2], -1) for e in examples]),
        "shown": (
            [shown.features or {} for r in requests for shown in r.shown.values()],
            range(len(examples)),
        ),
    }
    summaries = []
    for side, (records, rows) in sides.items():
        example_rows = np.array(rows, dtype=np.int64)
        for name, values in _columns(records).items():
            leaks = gives_label_away(_encoded(values, len(records))[example_rows], labels)
            summaries.append(_summary(f"{side}.{name}", list(values.values()), len(records), leaks))
    return summaries


def _columns(records: list[Features]) -> dict[str, dict[int, Any]]:
    columns: defaultdict[str, dict[int, Any]] = defaultdict(dict)
    for row, record in enumerate(records):
        for name, value in flattened(record):
            if value is not None:
                columns[name][row] = value
    return columns


def _type(value: Any) -> str:
    return "list" if isinstance(value, list) else "category" if isinstance(value, str | bool) else "number"


def _encoded(values: dict[int, Any], count: int) -> Any:
    """Numbers or category codes by record, with a missing one at the end, where -1 points."""
    if set(map(_type, values.values())) == {"number"}:
        numbers = np.full(count + 1, np.nan)
        numbers[list(values)] = [max(-1e300, min(1e300, value)) for value in values.values()]
        return numbers
    known: dict[str, int] = {}
    codes = np.zeros(count + 1, dtype=np.int64)
    codes[list(values)] = [known.setdefault(str(value), len(known) + 1) for value in values.values()]
    return codes


def _summary(name: str, values: list[Any], count: int, leaks: bool) -> FeatureSummary:
    entries = Counter(entry for value in values for entry in (value if isinstance(value, list) else [value]))
    return FeatureSummary(
        name=name,
        type=" and ".join(sorted(set(map(_type, values)))),
        filled_share=len(values) / count,
        distinct=len(entries),
        common_values=[cell_text(entry)[:24] for entry, _ in entries.most_common(_COMMON_VALUES)],
        gives_label_away=leaks,
    )
