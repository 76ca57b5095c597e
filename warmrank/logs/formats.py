"""Picks a file's reader by what the file starts with, since names often lie."""

import codecs
import re
from collections.abc import Iterator

from warmrank.logs.block import Block
from warmrank.logs.delimited import delimited_blocks
from warmrank.logs.json_rows import json_document_blocks, json_lines_blocks
from warmrank.logs.source import Source

_JSON_ARRAY = re.compile(rb"\s*\[\s*[{\]]")
_INDENTED_OBJECT = re.compile(rb"\s*\{\s*[\r\n]")
_JSON_LINES = re.compile(rb'(?:.*\n)?\s*\{\s*["\'}]')
_ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9")


def read_blocks(source: Source, pass_events: bool = False) -> Iterator[Block]:
    with source.open() as file:
        start = file.content.tell()
        head = file.content.read(4096)
        file.content.seek(start)
        if head.startswith(b"PAR1"):
            from warmrank.logs.parquet import parquet_blocks  # Arrow is slow to import.

            yield from parquet_blocks(source, file)
            return
        if head.startswith(_ARCHIVES):
            raise source.error("a workbook or an archive; give CSV, JSON or Parquet, plain or in gzip")
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in head[:4]:
            raise source.error("not UTF-8 text; save it as UTF-8 (in a spreadsheet: CSV UTF-8)")
        if (is_array := bool(_JSON_ARRAY.match(head))) or _INDENTED_OBJECT.match(head):
            yield from json_document_blocks(source, file, is_array, pass_events)
        elif _JSON_LINES.match(head) or source.name.lower().removesuffix(".gz").endswith(
            (".json", ".jsonl", ".ndjson")
        ):
            yield from json_lines_blocks(file, pass_events)
        else:
            yield from delimited_blocks(source, file)
