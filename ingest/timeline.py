"""The updates to one item's or user's fields, from which its fields at any moment can be told."""

from bisect import bisect_right
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from warmrank_core.clock import BEGINNING_US

Fields = dict[str, Any]
AVAILABLE = ""  # no feature can have this name
_OLD_UPDATES_KEPT = 8


class Update(NamedTuple):
    time_us: int
    # An undated update is stamped with its arrival, but a field's first such value holds from the beginning.
    undated: bool
    fields: Fields


_decode = msgspec.json.Decoder(list[Update]).decode


class Timeline:
    def __init__(self, stored: bytes | None) -> None:
        self.updates = _decode(stored) if stored else []

    def _add(self, update: Update) -> None:
        place = bisect_right(self.updates, update.time_us, key=lambda known: known.time_us)
        before = self.updates[max(0, place - 2) : place]
        if before and before[-1] == update:
            return
        if [known[1:] for known in before] == [update[1:]] * 2:
            self.updates[place - 1] = (
                update  # a catalogue sent again and again must not crowd out real changes
            )
        else:
            self.updates.insert(place, update)

    def states(self) -> list[tuple[int, Fields]]:
        """Each distinct state of the fields, and since when it held. The first is from the beginning."""
        states = [(BEGINNING_US, _first_undated(self.updates))]
        for update in self.updates:
            fields = states[-1][1] | update.fields
            if fields != states[-1][1]:
                states.append((update.time_us, fields))
        return states

    def at(self, time_us: int) -> Fields:
        (_, first), *later = self.states()
        return features_of(
            next((fields for since_us, fields in reversed(later) if since_us <= time_us), first)
        )

    def extend(self, updates: list[Update], settled_us: int | None) -> int | None:
        """Add updates. If they change the fields as they stood at `settled_us`, returns since when."""
        settled = None if settled_us is None else self.at(settled_us)
        for update in updates:
            self._add(update)
        if settled_us is None or self.at(settled_us) == settled:
            return None
        return min(BEGINNING_US if update.undated else update.time_us for update in updates)

    def stored(self, settled_us: int) -> bytes:
        """Of the updates before `settled_us`, all but the last few are folded together."""
        old = bisect_right(self.updates, settled_us, key=lambda known: known.time_us) - _OLD_UPDATES_KEPT
        if old > 2:
            folded = self.updates[:old]
            fields = {name: value for update in folded for name, value in update.fields.items()}
            self.updates[:old] = [
                Update(BEGINNING_US, True, _first_undated(folded)),
                Update(folded[-1].time_us, False, fields),
            ]
        return msgspec.json.encode(self.updates)


def updates_by_id(events: pa.Table, id_column: str) -> dict[str, list[Update]]:
    updates: dict[str, list[Update]] = {}
    columns = (
        events[name].to_pylist() for name in (id_column, "time_us", "arrived_us", "fields", "available")
    )
    for subject, time_us, arrived_us, text, available in zip(*columns, strict=True):
        fields = msgspec.json.decode(text) if text else {}
        if available is not None:
            fields[AVAILABLE] = available
        undated = time_us == BEGINNING_US
        updates.setdefault(subject, []).append(Update(arrived_us if undated else time_us, undated, fields))
    return updates


def features_of(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value is not None and name != AVAILABLE}


def as_json(fields: Fields) -> str | None:
    features = features_of(fields)
    return msgspec.json.encode(features, order="sorted").decode() if features else None


def _first_undated(updates: list[Update]) -> Fields:
    fields: Fields = {}
    for update in updates:
        if update.undated:
            fields = update.fields | fields
    return fields
