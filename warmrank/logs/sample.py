"""A sample of a log that fits in memory and keeps each request whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec
from xxhash import xxh3_64_intdigest

from warmrank_core.events.contract import Event, Item

# Each sample holds about this many bytes of events.
SAMPLE_BYTES = 50_000_000
# What Python adds to an entry, so that a log of tiny events is bounded too.
_ENTRY_BYTES = 60

Entry = TypeVar("Entry")
Features = dict[str, Any]


class HashSample(Generic[Entry]):
    """Keeps the keys that hash below a bound, which falls as the sample fills. File order plays no part."""

    def __init__(self, new: Callable[[], Entry]) -> None:
        self.entries: dict[str, Entry] = {}
        self.share = 1.0
        self._new = new
        self._sizes: dict[str, int] = {}
        self._size = 0

    def covers(self, key: str) -> bool:
        return self.share == 1 or xxh3_64_intdigest(key.encode()) < self.share * 2**64

    def entry(self, key: str, size: int) -> Entry | None:
        while self._size > SAMPLE_BYTES:
            self.share *= 0.7
            self.entries = {key: entry for key, entry in self.entries.items() if self.covers(key)}
            self._sizes = {key: self._sizes[key] for key in self.entries}
            self._size = sum(self._sizes.values())
        if not self.covers(key):
            return None
        if key not in self.entries:
            self.entries[key], self._sizes[key] = self._new(), 0
        self._sizes[key] += size
        self._size += size
        return self.entries[key]


class Shown(msgspec.Struct, gc=False):
    time_us: int | None
    features: Features | None


@dataclass(slots=True)
class Request:
    user_id: str | None = None
    features: Features = field(default_factory=dict)
    shown: dict[str, Shown] = field(default_factory=dict)
    # The time of each action, by item and type.
    actions: dict[tuple[str, str], int | None] = field(default_factory=dict)


class LogSample:
    def __init__(self) -> None:
        self.requests = HashSample(Request)
        self.items: HashSample[Features] = HashSample(dict)
        self.users: HashSample[Features] = HashSample(dict)
        # Actions that name no request: by user, each one's item, type and time.
        self.user_actions: HashSample[set[tuple[str, str, int | None]]] = HashSample(set)

    def add(self, event: Event, time_us: int | None, size: int) -> None:
        size += _ENTRY_BYTES * (1 + len(event.items or ()))
        if event.event in ("item", "user"):
            sample, key = (
                (self.items, event.item_id) if event.event == "item" else (self.users, event.user_id)
            )
            if (features := sample.entry(str(key), size)) is not None:
                features.update(event.features or {})
        elif event.request_id is None:
            if (actions := self.user_actions.entry(str(event.user_id), size)) is not None:
                actions.add((str(event.item_id), action_name(event), time_us))
        elif request := self.requests.entry(str(event.request_id), size):
            _add_to_request(request, event, time_us)


def action_name(event: Event) -> str:
    return "" if event.action is None else str(event.action)


def _add_to_request(request: Request, event: Event, time_us: int | None) -> None:
    if event.event == "action":
        key = str(event.item_id), action_name(event)
        request.actions[key] = _earlier(request.actions.get(key), time_us)
        return
    request.user_id = request.user_id or (None if event.user_id is None else str(event.user_id))
    request.features = (event.features or {}) | request.features
    if event.event == "impression":
        for item_id, features in _items(event):
            shown = request.shown.setdefault(item_id, Shown(time_us, features))
            shown.time_us = _earlier(shown.time_us, time_us)


def _items(event: Event) -> Iterator[tuple[str, Features | None]]:
    for entry in event.items or [str(event.item_id)]:
        yield (str(entry.item_id), entry.features) if isinstance(entry, Item) else (str(entry), None)


def _earlier(one: int | None, other: int | None) -> int | None:
    return min((time_us for time_us in (one, other) if time_us is not None), default=None)
