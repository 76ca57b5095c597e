"""Events as an Arrow table, one row each, the refused ones too."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import msgspec
import pyarrow as pa

from warmrank_core.clock import BEGINNING_US, iso
from warmrank_core.events.contract import Event, Item, read_event

_REFUSED_SAMPLE_BYTES = 2000
_MAX_REASON_LENGTH = 300
_encode = msgspec.json.Encoder().encode


class Kind(IntEnum):
    QUERY = 0
    IMPRESSION = 1
    ACTION = 2
    ITEM = 3
    USER = 4
    REFUSED = 5


_KINDS = {kind.name.lower(): int(kind) for kind in Kind}

EVENTS = pa.schema(
    {
        "kind": pa.int8(),
        # An undated item or user event stands at the beginning, so that it is joined before any impression.
        "time_us": pa.int64(),
        "arrived_us": pa.int64(),
        "request_id": pa.string(),
        "user_id": pa.string(),
        "item_id": pa.string(),
        "action": pa.string(),  # for a refused event, the reason
        "fields": pa.string(),  # JSON; for a refused event, the start of what was sent
        "available": pa.bool_(),
        "version": pa.int32(),
        "arm": pa.string(),
        "items": pa.list_(pa.string()),
        # Each of these is null or as long as `items`. Without `position`, order is position; 0 is unknown.
        "position": pa.list_(pa.int32()),
        "own_fields": pa.list_(pa.string()),
        "baseline_score": pa.list_(pa.float64()),
        "explored": pa.list_(pa.bool_()),
    }
)
_NO_DETAILS = (None, None, None, None)
_NO_ITEMS = (None, *_NO_DETAILS)
_ONLY_TEXT = {str}


def to_table(values: Sequence[bytes | ValueError], arrived_us: Sequence[int]) -> pa.Table:
    """A `ValueError(reason, message)` stands for a message that was refused before it got here."""
    rows = [_row(value, arrival) for value, arrival in zip(values, arrived_us, strict=True)]
    if not rows:
        return EVENTS.empty_table()
    columns = [
        pa.nulls(len(rows), field.type) if column.count(None) == len(rows) else pa.array(column, field.type)
        for column, field in zip(zip(*rows, strict=True), EVENTS, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=EVENTS)


def as_sent(row: dict[str, Any]) -> dict[str, Any]:
    """Enough of a landed event for a person to recognise it."""
    if row["kind"] == Kind.REFUSED:
        return {"arrived": iso(row["arrived_us"]), "reason": row["action"], "text": row["fields"]}
    named = {name: row[name] for name in ("request_id", "user_id", "item_id", "action", "items") if row[name]}
    return {"event": Kind(row["kind"]).name.lower(), "timestamp": iso(row["time_us"]), **named}


def _row(value: bytes | ValueError, arrived_us: int) -> tuple[Any, ...]:
    if isinstance(value, ValueError):
        reason, message = value.args
        return _refused(reason, message, arrived_us)
    try:
        event, time_us = read_event(value)
    except ValueError as error:
        return _refused(str(error), value, arrived_us)
    kind = _KINDS[event.event]
    if time_us is None:
        time_us = BEGINNING_US if event.event in ("item", "user") else arrived_us
    return (
        kind,
        time_us,
        arrived_us,
        event.request_id,
        event.user_id,
        event.item_id,
        None if event.action is None else str(event.action),
        _encode(event.features) if event.features else None,
        event.available,
        event.version,
        event.arm,
        *(_items(event) if event.items or event.event == "impression" else _NO_ITEMS),
    )


def _items(event: Event) -> tuple[Any, ...]:
    entries = event.items
    if not entries:
        baseline = None if event.baseline_score is None else [event.baseline_score]
        return [event.item_id], [event.position or 0], None, baseline, None
    if event.position is None and len(entries) > 1 and set(map(type, entries)) == _ONLY_TEXT:
        return entries, *_NO_DETAILS
    items = [entry if isinstance(entry, Item) else Item(entry) for entry in entries]
    # Logs with a line for each item say nothing of its place by listing it first.
    first_place = event.position or (1 if len(items) > 1 else 0)
    return (
        [str(item.item_id) for item in items],
        [item.position or place for place, item in enumerate(items, first_place)],
        [_encode(item.features) if item.features else None for item in items],
        [item.baseline_score for item in items],
        [item.explored or None for item in items],
    )


def _refused(reason: str, value: bytes, arrived_us: int) -> tuple[Any, ...]:
    sample = value[:_REFUSED_SAMPLE_BYTES].decode(errors="replace")
    reason = reason[:_MAX_REASON_LENGTH]
    return (
        Kind.REFUSED,
        arrived_us,
        arrived_us,
        None,
        None,
        None,
        reason,
        sample,
        None,
        None,
        None,
        *_NO_ITEMS,
    )
