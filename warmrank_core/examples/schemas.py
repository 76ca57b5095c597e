"""The columns of each tape. `request`, `user` and `item` are the keys of the ids."""

import pyarrow as pa

from warmrank_core.events.table import EVENTS

_KEY, _ROW, _TIME = pa.uint64(), pa.int64(), pa.int64()

# One row for the items that a request showed at one moment, with the profiles as they were then. Beside
# these stand a float column for each number known of the user, and a list for each known of the items.
IMPRESSIONS = pa.schema(
    {
        "request_id": pa.string(),
        "user_id": pa.string(),
        "request": _KEY,
        "user": _KEY,
        "time_us": _TIME,
        "version": pa.int32(),
        "arm": pa.string(),
        "query": pa.string(),
        "user_fields": pa.string(),
        "history": pa.list_(_ROW),  # rows of shown_items
        "item": pa.list_(_KEY),
        "shown_item": pa.list_(_ROW),
        "position": pa.list_(pa.int32()),  # 0 where unknown
        "own_fields": pa.list_(pa.string()),
        "baseline_score": pa.list_(pa.float64()),
        "explored": pa.list_(pa.bool_()),
    }
)

# An action is written again whenever its credit changes; the last row of an identity holds.
ACTIONS = pa.schema(
    {
        "identity": _KEY,
        "request": _KEY,
        "user": _KEY,
        "item": _KEY,
        "action": pa.string(),
        "time_us": _TIME,
        "event": _ROW,
        "impression": _ROW,  # or OUTSIDE_WINDOW or UNMATCHED
    }
)
OUTSIDE_WINDOW, UNMATCHED = -1, -2

# The last row of an impression holds. `actions` has, for each item, its counted actions or null.
LABELS = pa.schema(
    {
        "impression": _ROW,
        "request": _KEY,
        "time_us": _TIME,
        "examples": pa.int32(),  # 0 once the impression has been voided
        "positives": pa.int32(),
        "revision": pa.bool_(),
        "actions": pa.list_(pa.string()),
    }
)
ACTION_SEPARATOR = "\x1f"

SCHEMAS = {
    "events": EVENTS,
    "duplicates": pa.schema({"event": _ROW}),
    "refused": pa.schema({"event": _ROW}),
    "forgotten": pa.schema({"request": _KEY}),
    "impressions": IMPRESSIONS,
    "voided": pa.schema({"impression": _ROW}),
    "shown_items": pa.schema({"item_id": pa.string(), "fields": pa.string(), "bag": pa.binary()}),
    "actions": ACTIONS,
    "labels": LABELS,
    "items": pa.schema(
        {
            "item_id": pa.string(),
            "digest": _KEY,
            "bag": pa.binary(),
            "available": pa.bool_(),
            "fields": pa.string(),  # JSON of the current features
            "timeline": pa.binary(),
        }
    ),
    "item_counts": pa.schema(
        {
            "item": _KEY,
            "counts": pa.list_(pa.float64(), 4),
            "counted_us": _TIME,
            "first_seen_us": _TIME,
        }
    ),
    # What the counters took in lately. `item` or `user` is 0 where only the other was counted.
    "tallies": pa.schema({"item": _KEY, "user": _KEY, "pair": _KEY, "time_us": _TIME, "kind": pa.int8()}),
    "users": pa.schema({"user": _KEY, "profile": pa.binary()}),  # null once withdrawn
}
