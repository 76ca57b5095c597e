"""What every format is read into: columns of text, a few thousand rows at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import Any

import msgspec

BLOCK_ROWS = 5000
encode_json = msgspec.json.Encoder(decimal_format="number").encode


@dataclass
class Block:
    progress: float
    lines: Sequence[int] = ()
    columns: dict[str, Sequence[str]] = field(default_factory=dict)
    # Columns that the format itself marks as text, as JSON and Parquet can: "10115" is then no number.
    quoted: set[str] = field(default_factory=set)
    separator: str | None = None
    refused: list[tuple[int, str]] = field(default_factory=list)
    # JSON that follows the contract already goes round the table.
    events: list[bytes] = field(default_factory=list)
    event_lines: Sequence[int] = ()

    def line_of(self, column: str, cell: str) -> int:
        return self.lines[self.columns[column].index(cell)]

    def fill(self, records: Sequence[Mapping[str, Any]]) -> None:
        """Makes a column of each key, and of each dotted path into nested objects."""
        columns: dict[str, list[str]] = {}
        for row, record in enumerate(records):
            for name, value in flattened(record):
                if name not in columns:
                    columns[name] = [""] * len(records)
                columns[name][row] = cell_text(value)
                if isinstance(value, str) and value:
                    self.quoted.add(name)
        self.columns.update(columns)


def cell_text(value: Any) -> str:
    """A typed value as a careful CSV export would write it."""
    if isinstance(value, str):
        return value.strip()
    if value is None:
        return ""
    if isinstance(value, float | Decimal):
        if not math.isfinite(value):
            return ""
        if isinstance(value, float) and abs(value) > 2**53:
            return f"{value:.16e}"  # Its last digits are lost, so it must not pass for an exact id.
        return str(int(value)) if value == int(value) else repr(float(value))
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.hex()
    return encode_json(value).decode().strip('"')


def flattened(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        name = f"{prefix}{key}"
        if isinstance(value, dict) and name.strip().lower() != "features":
            yield from flattened(value, f"{name}.")
        else:
            yield name, value
