"""Everything known about some requests and their items, before any model has read it.

Stored examples and rank calls both become a `Situation` through the functions here.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from warmrank_core.arrays import Array, kernel
from warmrank_core.clock import DAY_US, HOUR_US, SECOND_US
from warmrank_core.features import bags
from warmrank_core.features.affinities import ITEM_ID
from warmrank_core.features.bags import ENTRY, Bags, Document
from warmrank_core.features.counters import COUNTS
from warmrank_core.keys import NO_KEY, keys_of

Numbers = dict[str, Array]
USER_ID, HISTORY, HOUR, WEEKDAY = "user_id", "history", "hour", "weekday"
_QUERY_FIELDS = bags.field_keys([USER_ID, HISTORY, HOUR, WEEKDAY])
_USER_COUNTS = [f"user_{count}" for count in COUNTS]
_ITEM_COUNTS = [f"item_{count}" for count in COUNTS]
_SMALL_NUMBER_KEYS = keys_of([str(number) for number in range(24)])
_EPOCH_WEEKDAY = 3

# Each rate is acted / shown, drawn toward the usual rate as if by this many further actions.
RATES = {
    "user_rate": ("user_acted", "user_shown"),
    "item_rate": ("item_acted", "item_shown"),
    "item_recent_rate": ("item_recently_acted", "item_recently_shown"),
}
_PRIOR_ACTIONS = 2.0


class Situation(NamedTuple):
    # One row for each request.
    query: Bags
    query_numbers: Numbers
    # One row for each distinct item.
    items: Bags
    # One row for each item of each request; `offsets` says which rows a request has.
    offsets: Array
    item_of_row: Array
    pair: Bags
    pair_numbers: Numbers


def query_bags(fields: Bags, user_keys: Array, history: tuple[Array, Array], times_us: Array) -> Bags:
    """`fields` holds the query's and the user's own; `history` is item keys with their offsets."""
    return Bags(*_query_bags(*fields, user_keys, *history, times_us, _QUERY_FIELDS, _SMALL_NUMBER_KEYS))


@kernel
def _query_bags(
    own_offsets: Array,
    own: Array,
    user_keys: Array,
    history: Array,
    history_offsets: Array,
    times_us: Array,
    fields: Array,
    small_number_keys: Array,
) -> tuple[Array, Array]:
    of_user, of_history, of_hour, of_weekday = fields
    offsets, entries = (
        np.zeros_like(own_offsets),
        np.empty(len(own) + len(history) + 3 * len(times_us), ENTRY),
    )
    for row, time_us in enumerate(times_us):
        used = offsets[row]
        for position in range(own_offsets[row], own_offsets[row + 1]):
            entries[used], used = own[position], used + 1
        if user_keys[row] != NO_KEY:
            used = _add_key(entries, used, of_user, user_keys[row])
        for position in range(history_offsets[row], history_offsets[row + 1]):
            used = _add_key(entries, used, of_history, history[position])
        hour, weekday = time_us // HOUR_US % 24, (time_us // DAY_US + _EPOCH_WEEKDAY) % 7
        used = _add_key(entries, used, of_hour, small_number_keys[hour])
        offsets[row + 1] = _add_key(entries, used, of_weekday, small_number_keys[weekday])
    return offsets, entries[: offsets[-1]]


@kernel
def _add_key(entries: Array, used: int, field: int, key: int) -> int:
    entries[used]["value"], entries[used]["field"], entries[used]["number"] = key, field, np.nan
    return used + 1


def as_document(
    fields: Document, user_id: str | None, item_id: str, history: list[str] | None, time: datetime
) -> Document:
    """One example in plain text, nested so that paths are feature names. `fields` is by prefix."""
    clock = {HOUR: str(time.hour), WEEKDAY: str(time.weekday())}
    return {**fields, USER_ID: user_id, ITEM_ID: item_id, HISTORY: history, **clock}


def flat_situation(rows: Sequence[Document]) -> Situation:
    """Each row of a flat table is a request of its own, with all its columns on the pair's side."""
    offsets, first = np.arange(len(rows) + 1), np.zeros(len(rows), np.int64)
    return Situation(
        bags.empty(len(rows)), {}, bags.empty(1), offsets, first, bags.from_documents(rows, ""), {}
    )


def user_numbers(counts: Array, history_offsets: Array, last_seen_us: Array, times_us: Array) -> Numbers:
    return {
        **dict(zip(_USER_COUNTS, counts.T, strict=True)),
        "history_length": history_offsets[1:] - history_offsets[:-1],
        "user_idle_s": _seconds_since(last_seen_us, times_us),
    }


def item_numbers(counts: Array, first_seen_us: Array, times_shown: Array, times_us: Array | int) -> Numbers:
    return {
        **dict(zip(_ITEM_COUNTS, counts.T, strict=True)),
        "item_age_s": _seconds_since(first_seen_us, times_us),
        "times_shown": times_shown,
    }


def number_column(numbers: Numbers, name: str, usual_rate: float) -> Array | None:
    """A stored number, or a rate made from two."""
    if name not in RATES or RATES[name][0] not in numbers:
        return numbers.get(name)
    acted, shown = (numbers[count] for count in RATES[name])
    rate: Array = (acted + _PRIOR_ACTIONS) / (shown + _PRIOR_ACTIONS / usual_rate)
    return rate


def _seconds_since(then_us: Array, now_us: Array | int) -> Array:
    """Missing where `then_us` lies ahead, which is how "never" is written."""
    return np.where(then_us <= now_us, (now_us - then_us) / SECOND_US, np.nan)
