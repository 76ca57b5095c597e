"""The second pass over a table: its rows as events."""

from collections.abc import Iterator
from typing import Any

from warmrank.logs.block import Block, encode_json
from warmrank.logs.column_types import as_records, read_column
from warmrank.logs.layout import Layout
from warmrank.logs.names import CONTRACT_COLUMNS, feature_name
from warmrank.logs.row_ids import RowIds
from warmrank_core.events.contract import MAX_EVENT_BYTES

_MAX_MERGED_ITEMS = 100

Record = dict[str, Any]


class TableEvents:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._row_ids = RowIds()

    def of(self, raw: Block) -> tuple[list[tuple[int, bytes]], list[tuple[int, str]]]:
        """The events and the refusals, each with its line."""
        layout, block = self._layout, self._layout.namer.apply(raw)
        faults: dict[int, str] = {}
        kinds = [layout.kind] * len(block.lines)
        if "event" in block.columns and layout.label != "event":
            named = read_column("event", block.columns["event"], layout.contract["event"], faults)
            kinds = [kind or layout.kind for kind in named]
        ids = self._row_ids.of(raw) if layout.needs_row_ids else [""] * len(kinds)
        refused = [
            (block.lines[row], faults.get(row, "the row names no event")) for row in _rows(kinds, None)
        ]
        refused += [(block.lines[row], cause) for row, cause in faults.items() if kinds[row]]
        events: list[tuple[int, Record]] = []
        for kind in CONTRACT_COLUMNS:
            if rows := [row for row in _rows(kinds, kind) if row not in faults]:
                records = self._records(kind, block, rows, refused)
                if kind == "impression":
                    events += self._impressions(records, block, ids)
                else:
                    events += [(block.lines[row], event) for row, event, _ in records]
        return [(line, value) for line, event in events for value in _encoded(event)], refused

    def _records(
        self, kind: str, block: Block, rows: list[int], refused: list[tuple[int, str]]
    ) -> Iterator[tuple[int, Record, Record]]:
        """For each good row: its index, its event, and the features of the item that it shows."""
        layout = self._layout
        faults: dict[int, str] = {}
        contract: dict[str, list[Any]] = {"event": [kind] * len(rows)}
        common: dict[str, list[Any]] = {}
        shown: dict[str, list[Any]] = {}
        for name, cells in block.columns.items():
            column = cells if len(rows) == len(cells) else [cells[row] for row in rows]
            if name == layout.label:
                if kind == "impression":
                    contract["label"] = read_column(name, column, layout.contract[name], faults)
            elif name in CONTRACT_COLUMNS[kind]:
                if name != "event":
                    contract[name] = read_column(name, column, layout.contract[name], faults)
            elif name in layout.features:
                side = shown if kind == "impression" and name in layout.shown else common
                side[feature_name(name)] = read_column(name, column, layout.features[name].read, faults)
        parts = (as_records(part, len(rows)) for part in (contract, common, shown))
        for index, (row, event, features, own) in enumerate(zip(rows, *parts, strict=True)):
            if index in faults:
                refused.append((block.lines[row], faults[index]))
                continue
            if own and not _shows_one_item(event):
                features, own = features | own, {}
            if features:
                event["features"] = event["features"] | features if "features" in event else features
            yield row, event, own

    def _impressions(
        self, records: Iterator[tuple[int, Record, Record]], block: Block, ids: list[str]
    ) -> Iterator[tuple[int, Record]]:
        """Neighbouring rows of a request share an event, but only where each has a position of its own."""
        open_request: Record | None = None
        open_items: list[Record] = []
        for row, event, own in records:
            line, acted = block.lines[row], event.pop("label", False)
            event.setdefault("request_id", ids[row])
            if not _shows_one_item(event):
                yield line, event
                continue
            item: Record = {
                key: event.pop(key) for key in ("item_id", "position", "baseline_score") if key in event
            }
            if own:
                item["features"] = own
            if "position" not in item:
                yield line, event | ({"items": [item]} if own else item)
            elif event == open_request and len(open_items) < _MAX_MERGED_ITEMS:
                open_items.append(item)
            else:
                open_request, open_items = event, [item]
                yield line, event | {"items": open_items}
            if acted:
                action: Record = {
                    key: event[key] for key in ("request_id", "timestamp", "user_id") if key in event
                }
                yield (
                    line,
                    {"event": "action", **action, "item_id": item["item_id"], "action": self._layout.label},
                )


def _rows(kinds: list[str | None], kind: str | None) -> list[int]:
    return [row for row, other in enumerate(kinds) if other == kind] if kind in kinds else []


def _shows_one_item(event: Record) -> bool:
    return "item_id" in event and "items" not in event


def _encoded(event: Record) -> list[bytes]:
    """Rows that were merged into too large an event are parted again."""
    value = encode_json(event)
    items = event.get("items") if len(value) > MAX_EVENT_BYTES else None
    if items and all(isinstance(item, dict) and "position" in item for item in items):
        return [encode_json(event | {"items": [item]}) for item in items]
    return [value]
