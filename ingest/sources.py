"""Turning the messages of a team's own topics into events."""

from typing import Any

import msgspec

from warmrank_core.events.contract import Event, Item, without_non_finite
from warmrank_core.events.times import parse_time
from warmrank_core.settings import KafkaSource

_EVENT_KEYS = set(Event.__struct_fields__)
# On a topic with names of its own, these mean something else: a schema's version, a nested user.
_BORROWED_KEYS = {"version", "arm", "id", "ranking", "user", "item", "type", "fields"}
_ABSENT: Any = object()
_AVRO_MAGIC = b"\x00"


def translate(value: bytes, source: KafkaSource) -> bytes | ValueError:
    """The message in the contract's names, or the reason for refusing it."""
    try:
        message = msgspec.json.decode(value, type=dict[str, Any])
    except (ValueError, RecursionError):
        if strict := without_non_finite(value):
            return translate(strict, source)
        encoding = "looks like Avro or Protobuf" if value[:1] == _AVRO_MAGIC else "is not a JSON object"
        return ValueError(f"a message on {source.topic} {encoding}; only JSON in UTF-8 is read", value)
    event = {key: found for key, found in message.items() if _keeps_its_name(key, source)}
    try:
        for theirs, ours in source.rename.items():
            _copy(message, theirs.split("."), event, ours.split("."))
        if source.time_format and event.get("timestamp") is not None:
            event["timestamp"] = parse_time(event["timestamp"], source.time_format)
    except ValueError as error:
        return ValueError(str(error), value)
    if source.event:
        event["event"] = source.event
    return msgspec.json.encode(event)


def _keeps_its_name(key: str, source: KafkaSource) -> bool:
    if key not in _EVENT_KEYS or key in source.rename or (source.rename and key in _BORROWED_KEYS):
        return False
    # An object that a rename reaches into is not the id or the action that its name suggests.
    return key in ("features", "items") or not any(theirs.startswith(f"{key}.") for theirs in source.rename)


def _copy(origin: Any, theirs: list[str], target: dict[str, Any], ours: list[str]) -> None:
    """Follow one dotted path and write to the other. A path through a list fills `items` entry by entry."""
    while theirs and isinstance(origin, dict):
        origin, theirs = origin.get(theirs[0], _ABSENT), theirs[1:]
    if isinstance(origin, list) and ours[0] == "items" and len(ours) > 1:
        entries = target.get("items")
        if not isinstance(entries, list) or [type(entry) for entry in entries] != [dict] * len(origin):
            entries = target["items"] = [{} for _ in origin]
        for element, entry in zip(origin, entries, strict=True):
            _copy(element, theirs, entry, ours[1:])
    elif isinstance(origin, list) and theirs:
        _place([_pluck(element, theirs) for element in origin], target, ours)
    elif origin is not _ABSENT and not theirs:
        _place(origin, target, ours)


def _pluck(element: Any, path: list[str]) -> Any:
    for step in path:
        element = element.get(step) if isinstance(element, dict) else None
    return element


def _place(value: Any, target: dict[str, Any], path: list[str]) -> None:
    for step in path[:-1]:
        inner = target.get(step)
        target[step] = dict(inner) if isinstance(inner, dict) else {}
        target = target[step]
    target[path[-1]] = value


def unknown_targets(source: KafkaSource) -> list[str]:
    """Renames that lead nowhere in the contract, and whose values would be dropped in silence."""
    paths = [ours.split(".") for ours in source.rename.values()]
    return [
        ".".join(path)
        for path in paths
        if path[0] not in _EVENT_KEYS
        or (path[0] == "items" and len(path) > 1 and path[1] not in Item.__struct_fields__)
    ]
