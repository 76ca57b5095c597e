"""JSON Lines and JSON arrays. What follows the contract passes untouched; the rest become table rows."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import islice
from types import GenericAlias
from typing import Any

import ijson
import msgspec

from warmrank.logs.block import BLOCK_ROWS, Block, encode_json
from warmrank.logs.names import CONTRACT_COLUMNS, ITEM_KEYS
from warmrank.logs.source import OpenFile, Source
from warmrank_core.events.contract import MAX_EVENT_BYTES, read_event, without_non_finite

_READ_BYTES = 2_000_000
_METARANK_KEYS = {"id", "ranking", "user", "item", "type", "fields", "session", "tenant"}


def _shape(kind: str | None, keys: set[str], closed: bool = True) -> type:
    """An event of that kind, or with None an entry of `items`, that has only those keys."""
    fields: list[tuple[str, Any, Any]] = [
        (key, msgspec.Raw, msgspec.Raw()) for key in keys - {"event", "items"}
    ]
    if "items" in keys:
        fields.append(("items", GenericAlias(list, str | int | _shape(None, ITEM_KEYS)) | None, None))
    tagged: dict[str, Any] = {"tag": kind, "tag_field": "event"} if kind else {}
    return msgspec.defstruct("Shape", fields, forbid_unknown_fields=closed, gc=False, **tagged)


# Fails on an event with a key that the server would not read. It skips the values, which makes it fast.
_check_keys: Callable[[bytes], object] = msgspec.json.Decoder(
    reduce(
        operator.or_,
        [
            *(_shape(kind, CONTRACT_COLUMNS[kind] | {"id"}) for kind in ("query", "impression", "action")),
            *(_shape(kind, CONTRACT_COLUMNS[kind] | {"id", "fields", kind}) for kind in ("item", "user")),
            *(_shape(kind, set(), closed=False) for kind in ("ranking", "interaction")),
        ],
    )
).decode


def json_lines_blocks(file: OpenFile, pass_events: bool) -> Iterator[Block]:
    done = 0
    while data := file.content.read(_READ_BYTES):
        data += (rest := file.content.readline(MAX_EVENT_BYTES + 1))
        while rest and not rest.endswith(b"\n"):
            rest = file.content.readline(_READ_BYTES)  # An overlong line is refused; its end is not needed.
        lines = data.splitlines()
        for start in range(0, len(lines), BLOCK_ROWS):
            yield _block(lines[start : start + BLOCK_ROWS], done + start + 1, file.progress(), pass_events)
        done += len(lines)


def json_document_blocks(
    source: Source, file: OpenFile, is_array: bool, pass_events: bool
) -> Iterator[Block]:
    """An array's entries, or objects that span lines. They are numbered from 1, in place of lines."""
    entries = map(encode_json, ijson.items(file.content, "item" if is_array else "", multiple_values=True))
    done = 0
    try:
        while batch := list(islice(entries, BLOCK_ROWS)):
            yield _block(batch, done + 1, file.progress(), pass_events)
            done += len(batch)
    except (ijson.JSONError, UnicodeError, RecursionError, ArithmeticError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise source.error(f"not valid JSON in UTF-8: {' '.join(detail.split()[:30])}") from None


def _block(documents: list[bytes], first: int, progress: float, pass_events: bool) -> Block:
    numbers = range(first, first + len(documents))
    if pass_events and max(map(len, documents)) <= MAX_EVENT_BYTES and _follow_contract(documents):
        return Block(progress, events=documents, event_lines=numbers)
    block, records, lines, event_lines = Block(progress), [], [], []
    for line, document in zip(numbers, documents, strict=True):
        document = document.removeprefix(b"\xef\xbb\xbf").strip()
        if len(document) > MAX_EVENT_BYTES:
            block.refused.append((line, f"the event is longer than the limit of {MAX_EVENT_BYTES:,} bytes"))
        elif pass_events and _follow_contract([document]):
            block.events.append(document)
            event_lines.append(line)
        elif document:
            try:
                records.append(_record(document))
                lines.append(line)
            except (ValueError, RecursionError) as error:
                block.refused.append((line, str(error)))
    block.lines, block.event_lines = lines, event_lines
    block.fill(records)
    return block


def _follow_contract(documents: Sequence[bytes]) -> bool:
    try:
        for document in documents:
            _check_keys(document)
    except (ValueError, RecursionError):
        return False
    return True


def _record(document: bytes) -> dict[str, Any]:
    try:
        record = msgspec.json.decode(document)
    except ValueError as error:
        strict = without_non_finite(document)
        if strict is None:
            raise ValueError(f"not a JSON object in UTF-8: {error}") from None
        return _record(strict)
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    if record.get("event") in ("ranking", "interaction") or ("event" in record and "fields" in record):
        record |= msgspec.to_builtins(read_event(document)[0])
        return {key: value for key, value in record.items() if key not in _METARANK_KEYS}
    return record
