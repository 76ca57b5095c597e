"""Keeping Python's search for reference cycles out of the way of work that makes none."""

import gc

_OBJECTS_BETWEEN_SEARCHES = 1_000_000


def collect_rarely() -> None:
    """By default the search takes a quarter of the time of parsing events, and revisits every import."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_SEARCHES)
