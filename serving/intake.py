"""Taking in events: check each, keep the good ones, and answer once they are durable."""

import codecs

import msgspec

from serving.messages import Receipt, Refusal
from warmrank_core.errors import WarmrankError
from warmrank_core.events.contract import read_event, without_non_finite
from warmrank_core.storage.seams import Log

MAX_EVENTS_A_CALL = 200_000
# Some refused events go to the log as well, so that `warmrank unused` and the dashboard can show them.
_MAX_REFUSED_BYTES = 10_000
_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_one = msgspec.json.Decoder(msgspec.Raw).decode


def take_events(body: bytes, log: Log, as_lines: bool) -> Receipt:
    """`as_lines` leaves nothing to be told from the body, so that a broken line is only a refused line."""
    events = body.split(b"\n") if as_lines else split_events(body)
    if len(events) > MAX_EVENTS_A_CALL:
        raise WarmrankError(f"the body has {len(events):,} events; the limit is {MAX_EVENTS_A_CALL:,}")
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
    is_array = body.startswith(b"[")
    try:
        return list(map(bytes, _decode_array(body))) if is_array else [bytes(_decode_one(body))]
    except (ValueError, RecursionError) as error:
        if strict := without_non_finite(body) if is_array or b"\n{" not in body else None:
            return split_events(strict)
        if is_array:
            raise WarmrankError(f"the body starts as a JSON array but is not one: {error}") from None
    return [line for line in body.splitlines() if line and not line.isspace()]
