"""Everything known about some requests and their items, before any model has read it.

Stored examples and rank calls both become a `Situation` through the functions here.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from warmrank_core.arrays import Array
from warmrank_core.clock import DAY_US, HOUR_US, SECOND_US
from warmrank_core.features import bags
from warmrank_core.features.affinities import ITEM_ID
from warmrank_core.features.bags import Bags, Document
from warmrank_core.features.counters import COUNTS
from warmrank_core.keys import NO_KEY, keys_of

Numbers = dict[str, Array]
USER_ID, HISTORY, HOUR, WEEKDAY = "user_id", "history", "hour", "weekday"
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
    known = user_keys != NO_KEY
    return (
        fields.beside(bags.from_keys(USER_ID, user_keys[known], np.concatenate(([0], known.cumsum()))))
        .beside(bags.from_keys(HISTORY, *history))
        .beside(bags.from_keys(HOUR, _SMALL_NUMBER_KEYS[times_us // HOUR_US % 24]))
        .beside(bags.from_keys(WEEKDAY, _SMALL_NUMBER_KEYS[(times_us // DAY_US + _EPOCH_WEEKDAY) % 7]))
    )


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
        "history_length": np.diff(history_offsets),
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
