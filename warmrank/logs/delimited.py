"""CSV and TSV as people save them: any usual separator, a title above the header, empty rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

from warmrank.logs.block import BLOCK_ROWS, Block
from warmrank.logs.source import OpenFile, Source
from warmrank_core.events.contract import MAX_EVENT_BYTES

if TYPE_CHECKING:
    from _csv import Reader

_SEPARATORS = ",\t;|"
_HEAD_LINES = 100
_VALUE = re.compile(r"[-+]?\d[\d.,:/TZ +-]*")


def delimited_blocks(source: Source, file: OpenFile) -> Iterator[Block]:
    csv.field_size_limit(MAX_EVENT_BYTES)
    text = io.TextIOWrapper(file.content, encoding="utf-8", newline="")
    head = list(islice(text, _HEAD_LINES))
    separator = max(_SEPARATORS, key=lambda separator: _regularity(_head_rows(head, separator)))
    head_rows = _head_rows(head, separator)
    if not head_rows:
        return
    header_line = _header_line(head_rows)
    header = head_rows[header_line]
    names = [name or f"Unnamed: {index}" for index, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise source.error(f'the header names "{repeated[0]}" twice; is this line the header?', header_line)

    reader = _reader(chain(head[header_line - 1 :], text), separator, strict=True)
    rows = _numbered(reader, source, header_line)
    next(rows)
    while batch := list(islice(rows, BLOCK_ROWS)):
        block = Block(file.progress(), separator=separator)
        kept = list(_whole_rows(batch, header, block.refused))
        if kept and len(batch) < BLOCK_ROWS and _is_total(kept[-1][1]):
            block.refused.append((kept.pop()[0], "a row of totals is not data; delete it"))
        block.lines = [line for line, _ in kept]
        columns = zip(*(row for _, row in kept), strict=True)
        block.columns = {
            name: list(map(str.strip, cells)) for name, cells in zip(names, columns, strict=False)
        }
        yield block


def _reader(lines: Iterable[str], separator: str, strict: bool) -> "Reader":
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _head_rows(head: list[str], separator: str) -> dict[int, list[str]]:
    """The rows that hold something, by the line that they start on."""
    reader, rows, line = _reader(head, separator, strict=False), {}, 1
    try:
        for row in reader:
            if "".join(row).strip():
                rows[line] = [cell.strip() for cell in row]
            line = reader.line_num + 1
    except csv.Error:
        pass  # The full reading reports it, if this turns out to be the separator.
    return rows


def _regularity(rows: dict[int, list[str]]) -> tuple[int, int]:
    widths = Counter(len(row) for row in rows.values() if len(row) > 1)
    if widths.total() * 3 < len(rows):
        return 0, 0
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _header_line(rows: dict[int, list[str]]) -> int:
    """The first row that names the columns in use. A title or a note fills fewer of them."""
    _, width = _regularity(rows)
    used = {index for row in rows.values() if len(row) == width for index, cell in enumerate(row) if cell}
    wide = [line for line, row in rows.items() if sum(map(bool, row)) * 2 >= len(used)]
    wide = [line for line in wide if not rows[line][0].startswith("# ")] or wide
    for line in wide:
        row = rows[line]
        # The first column may be an unnamed index.
        if all(index < len(row) and row[index] for index in used - {0}):
            return wide[0] if any(map(_VALUE.fullmatch, row)) else line
    return wide[0] if wide else min(rows)


def _numbered(reader: "Reader", source: Source, first_line: int) -> Iterator[tuple[int, list[str]]]:
    line = first_line
    try:
        for row in reader:
            yield line, row
            line = first_line + reader.line_num
    except csv.Error as error:
        cause = f"a quote is not closed, or is not doubled inside a quoted cell ({error})"
        raise source.error(cause, line) from None


def _whole_rows(
    rows: list[tuple[int, list[str]]], header: list[str], refused: list[tuple[int, str]]
) -> Iterator[tuple[int, list[str]]]:
    width = len(header)
    named = max(index for index, name in enumerate(header, 1) if name)
    for line, row in rows:
        text = "".join(row).strip()
        # Files that were joined end to end repeat their header.
        if not text or (header[named - 1] in text and _is_header(row, header)):
            continue
        if len(row) == width:
            yield line, row
        elif len(row) >= named and not "".join(row[width:]).strip():
            yield line, (row + [""] * width)[:width]
        else:
            refused.append((line, f"the row has {len(row)} cells, but the header has {width}"))


def _is_header(row: list[str], header: list[str]) -> bool:
    return [cell.strip().lstrip("\ufeff") for cell in row] == header


def _is_total(row: list[str]) -> bool:
    return "" in row and row[0].strip(" :").lower() in ("total", "totals", "grand total", "sum")
