"""Taking in events: check each, keep the good ones, and answer once they are durable."""

import codecs
import json
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from serving.messages import Receipt, Refusal
from warmrank_core.errors import WarmrankError
from warmrank_core.events.contract import read_event
from warmrank_core.storage.seams import Log

MAX_EVENTS_A_CALL = 200_000
# Some refused events go to the log as well, so that `warmrank unused` and the dashboard can show them.
_MAX_REFUSED_BYTES = 10_000
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_Event = TypeVar("_Event")


def take_events(body: bytes, log: Log, as_lines: bool) -> Receipt:
    """`as_lines` leaves nothing to be told from the body, so that a broken line is only a refused line."""
    events = _within_limit(body.split(b"\n")) if as_lines else split_events(body)
    refused = []
    for index, event in enumerate(events):
        try:
            read_event(event)
        except ValueError as error:
            refused.append(Refusal(index, str(error)))
    too_large = {refusal.index for refusal in refused if len(events[refusal.index]) > _MAX_REFUSED_BYTES}
    log.append(
        [event for index, event in enumerate(events) if index not in too_large] if too_large else events
    )
    return Receipt(len(events) - len(refused), refused)


def split_events(body: bytes) -> list[bytes]:
    """One event, an array of them, or JSON Lines, whose blank lines are not counted."""
    body = body.removeprefix(codecs.BOM_UTF8).strip()
    if not body:
        raise WarmrankError("the body is empty; send one event, a JSON array of events or JSON Lines")
    if body.startswith(b"["):
        return _split_array(body)
    try:
        _parse_leniently(body)
    except (ValueError, RecursionError):
        return _within_limit([line for line in body.splitlines() if line and not line.isspace()])
    return [body]


def _split_array(body: bytes) -> list[bytes]:
    with suppress(ValueError, RecursionError):
        return list(map(bytes, _within_limit(_decode_array(body))))
    try:
        return [json.dumps(event).encode() for event in _within_limit(_parse_leniently(body))]
    except (ValueError, RecursionError) as error:
        raise WarmrankError(f"the body starts as a JSON array but is not one: {error}") from None


def _parse_leniently(body: bytes) -> Any:
    """Passes NaN and broken text on, so that only the event that holds them is judged for it."""
    return json.loads(body.decode(errors="surrogateescape"))


def _within_limit(events: list[_Event]) -> list[_Event]:
    if len(events) > MAX_EVENTS_A_CALL:
        raise WarmrankError(f"the body has {len(events):,} events; the limit is {MAX_EVENTS_A_CALL:,}")
    return events
