"""Counting events too late for the features they should have shaped, and when to rebuild for them."""

from warmrank_core.arrays import Array
from warmrank_core.events.table import Kind
from warmrank_core.examples.manifest import Lateness

# Rebuilding only once this share is late keeps its cost a fixed multiple of joining each event once.
_LATE_SHARE = 0.2
# Fewer late events than this are only worth a rebuild if they are twice that share.
_FEW = 20


def note(lateness: Lateness, kind: Kind, seen: int, late_us: Array | None = None) -> None:
    """`late_us` has, for each late event among those seen, the time from which it would have mattered.

    An item or user is seen when first shown and at each update after that: the rest shape no example.
    """
    name = kind.name.lower()
    lateness.seen[name] = lateness.seen.get(name, 0) + seen
    if late_us is not None and len(late_us):
        lateness.late[name] = lateness.late.get(name, 0) + len(late_us)
        lateness.earliest_us = min(lateness.earliest_us, int(late_us.min()))


def too_much_came_late(lateness: Lateness) -> bool:
    return any(
        late >= lateness.seen[kind] * _LATE_SHARE * (2 if late < _FEW else 1)
        for kind, late in lateness.late.items()
    )
