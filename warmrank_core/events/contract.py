"""What an event may hold, Metarank's spelling included, and the check that each one passes."""

import json
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from warmrank_core.errors import in_plain_words
from warmrank_core.events.times import parse_time

MAX_EVENT_BYTES = 1_000_000
MAX_ITEMS = 5000
MAX_FEATURES = 256
MAX_LIST_LENGTH = 1000
MAX_NAME_LENGTH = 512

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Id = Name | int
# Logs often spell "nobody" or "no request" as an empty string.
OptionalId = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)] | int | None
Position = Annotated[int, Meta(ge=1, le=1_000_000)]

_Scalar = str | int | float | bool | None
_Flat = _Scalar | Annotated[list[_Scalar], Meta(max_length=MAX_LIST_LENGTH)]
_Limit = Meta(max_length=MAX_FEATURES)
_Nested = _Flat | Annotated[dict[Name, _Flat | Annotated[dict[Name, _Flat], _Limit]], _Limit]
Features = Annotated[dict[Name, _Nested], _Limit]


class MetarankField(Struct, gc=False):
    name: Name
    value: _Flat = None


MetarankFields = Annotated[list[MetarankField], _Limit]


class Item(Struct, omit_defaults=True, gc=False):
    """One entry of `items`, where it is more than an id."""

    item_id: Id | None = None
    features: Features | None = None
    position: Position | None = None
    baseline_score: float | None = None
    explored: bool = False
    # Metarank's names
    id: Id | None = None
    fields: MetarankFields | None = None

    def __post_init__(self) -> None:
        if self.item_id is None:
            if self.id is None:
                raise ValueError("an entry of items needs item_id")
            self.item_id, self.id = self.id, None
        if self.fields:
            self.features, self.fields = as_features(self.fields), None


Items = Annotated[list[Id | Item], Meta(max_length=MAX_ITEMS)]


class Event(Struct, omit_defaults=True, gc=False):
    event: str
    request_id: OptionalId = None
    timestamp: str | int | float | None = None
    user_id: OptionalId = None
    features: Features | None = None
    items: Items | None = None
    item_id: OptionalId = None
    position: Position | None = None
    baseline_score: float | None = None
    action: Id | None = None
    available: bool | None = None
    # The server adds these to the queries that it logs.
    version: Annotated[int, Meta(ge=0, lt=2**31)] | None = None
    arm: Name | None = None
    # Metarank's names
    id: OptionalId = None
    ranking: OptionalId = None
    user: OptionalId = None
    item: OptionalId = None
    type: Id | None = None
    fields: MetarankFields | None = None


_decode = msgspec.json.Decoder(Event).decode
_METARANK_KINDS = {"ranking": "impression", "interaction": "action"}


def read_event(value: bytes) -> tuple[Event, int | None]:
    """The event in Warmrank's spelling, its ids as text, and its time if it has one.

    Raises `ValueError` with the reason for refusing it.
    """
    if len(value) > MAX_EVENT_BYTES:
        raise ValueError(f"the event has {len(value):,} bytes; the limit is {MAX_EVENT_BYTES:,}")
    try:
        event = _decode(value)
    except msgspec.ValidationError as error:
        raise ValueError(in_plain_words(error)) from None
    except (ValueError, RecursionError) as error:
        strict = without_non_finite(value)
        if strict is None:
            raise ValueError(f"not a JSON event in UTF-8: {error}") from None
        return read_event(strict)
    if event.event in _METARANK_KINDS or event.item is not None or event.user is not None or event.fields:
        _from_metarank(event)
    event.request_id = id_text(event.request_id)
    event.user_id = id_text(event.user_id)
    event.item_id = id_text(event.item_id)
    _require_ids(event)
    return event, None if event.timestamp is None else parse_time(event.timestamp)


def id_text(value: str | int | None) -> str | None:
    return None if value is None else str(value) or None


def without_non_finite(document: bytes) -> bytes | None:
    """The document with null for NaN and Infinity, which Python writes; None if it has neither."""
    constants: list[str] = []
    try:
        parsed = json.loads(document, parse_constant=constants.append)
        return msgspec.json.encode(parsed) if constants else None
    except (ValueError, RecursionError):
        return None


def as_features(fields: list[MetarankField]) -> Features:
    return {field.name: field.value for field in fields}


def _from_metarank(event: Event) -> None:
    if event.request_id is None:
        event.request_id = event.id if event.event == "ranking" else event.ranking
    if event.user_id is None:
        event.user_id = event.user
    if event.item_id is None:
        event.item_id = event.item
    if event.action is None:
        event.action = event.type
    if event.fields and event.features is None:
        event.features = as_features(event.fields)
    event.event = _METARANK_KINDS.get(event.event, event.event)


def _require_ids(event: Event) -> None:
    match event.event:
        case "query":
            missing = "a query needs request_id" if event.request_id is None else None
        case "impression" if event.request_id is None:
            missing = "an impression needs request_id"
        case "impression":
            missing = None if event.items or event.item_id else "an impression needs items or item_id"
        case "action" if event.item_id is None:
            missing = "an action needs item_id"
        case "action":
            missing = None if event.request_id or event.user_id else "an action needs request_id or user_id"
        case "item":
            missing = "an item event needs item_id" if event.item_id is None else None
        case "user":
            missing = "a user event needs user_id" if event.user_id is None else None
        case other:
            missing = f'event "{other[:40]}" is not one of query, impression, action, item and user'
    if missing:
        raise ValueError(missing)
