"""Reading the cells of the contract's own columns."""

import re
from typing import Any

from warmrank.logs import cells
from warmrank.logs.block import cell_text
from warmrank.logs.names import ITEM_KEYS, Namer
from warmrank.logs.source import KINDS


def read_kind(cell: str) -> str | None:
    if cell and cell.lower() not in KINDS:
        raise ValueError(f'"{cell[:40]}" is not one of {", ".join(KINDS)}')
    return cell.lower() or None


def read_label(cell: str, spells_false: bool) -> bool:
    """An empty cell means false only in a column that has no other way to say so."""
    truth = cells.read_truth(cell)
    if truth is None and spells_false:
        raise ValueError("the label is missing")
    return bool(truth)


def read_position(cell: str, first: int) -> int | None:
    number = _whole_number(cell, "a place in a list")
    return None if number is None else number - first + 1


def read_version(cell: str) -> int | None:
    return _whole_number(cell, "a model version")


def read_features(cell: str, namer: Namer) -> dict[str, Any] | None:
    if cell in cells.MISSING:
        return None
    if not isinstance(features := cells.read_structure(cell), dict):
        raise ValueError("not a JSON object; if it is one feature, --rename the column")
    return _with_options(features, namer)


def read_items(cell: str, namer: Namer) -> list[Any] | None:
    if cell.startswith("[") and cells.read_structure(cell) is None:
        raise ValueError('not a list; write ["a","b"] or a|b')
    entries = cells.read_list(cell, "|;,") or []
    return [_item(entry, namer) if isinstance(entry, dict) else cell_text(entry) for entry in entries] or None


def _item(entry: dict[str, Any], namer: Namer) -> dict[str, Any]:
    """Keys that the contract does not know become the item's own features."""
    item = {ours: value for theirs, value in entry.items() if (ours := namer.name(theirs)) in ITEM_KEYS}
    given = item.pop("features", None) or {}
    if not isinstance(given, dict):
        raise ValueError("an item's features are not a JSON object")
    others = {theirs: value for theirs, value in entry.items() if namer.name(theirs) not in ITEM_KEYS}
    features = _with_options(given | others, namer)
    return item | {"features": features} if features else item


def _with_options(features: dict[str, Any], namer: Namer) -> dict[str, Any]:
    return {
        ours: cells.as_type(value, namer.declared_type(theirs) or namer.declared_type(ours))
        for theirs, value in features.items()
        if (ours := namer.feature(theirs))
    }


def _whole_number(cell: str, meaning: str) -> int | None:
    if cell in cells.MISSING:
        return None
    if not (whole := re.fullmatch(r"(\d{1,6})(?:[.,]0*)?", cell)):
        raise ValueError(f'"{cell[:60]}" is not {meaning}; if it is a feature, --rename the column')
    return int(whole[1])
