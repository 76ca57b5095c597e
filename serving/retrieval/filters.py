"""A rank call's `filter`: conditions on item fields, all of which must hold."""

from typing import Any, NamedTuple

import numpy as np

from warmrank_core.arrays import Array, kernel
from warmrank_core.errors import WarmrankError
from warmrank_core.events.contract import MAX_LIST_LENGTH
from warmrank_core.features.bags import WORD, as_text, field_key
from warmrank_core.features.catalogue import fetch_ahead
from warmrank_core.keys import key_of

MAX_CONDITIONS = 16
_CONDITION = np.dtype([("field", "<u4"), ("low", "<f4"), ("high", "<f4"), ("start", "<i4"), ("end", "<i4")])
_LARGEST = float(np.finfo(np.float32).max)
_SCALARS, _NUMBERS = (str, int, float, bool), (int, float)
_FORMS = 'give a value, a list of values, or a range such as {"min": 0, "max": 5}'

Pool = tuple[Array, Array, Array]


class Condition(NamedTuple):
    """The field has one of the values (keys, sorted), or a number in the range."""

    field: int
    values: tuple[int, ...] = ()
    low: float = np.inf
    high: float = -np.inf

    @property
    def is_range(self) -> bool:
        return self.low <= self.high


class Filter:
    def __init__(self, given: dict[str, Any] | None = None) -> None:
        if given and len(given) > MAX_CONDITIONS:
            raise WarmrankError(f"the filter names {len(given)} fields; the limit is {MAX_CONDITIONS}")
        self.conditions = tuple(sorted(_condition(name, wanted) for name, wanted in (given or {}).items()))
        self._table, values = np.zeros(len(self.conditions), _CONDITION), list[int]()
        for place, it in enumerate(self.conditions):
            self._table[place] = it.field, it.low, it.high, len(values), len(values) + len(it.values)
            values += it.values
        self._values = np.array(values, np.uint64)

    def passing(self, pool: Pool, rows: Array, most: int | None = None) -> Array:
        """The first so many of these items that pass."""
        if not self.conditions:
            return rows[:most]
        return _passing(*pool, rows, self._table, self._values, len(rows) if most is None else most)


def _condition(name: str, wanted: object) -> Condition:
    field = field_key(f"item.{name}")
    if isinstance(wanted, dict):
        if not wanted or wanted.keys() - {"min", "max"}:
            raise _refusal(name, f"a range has only min and max; {_FORMS}, and write a nested field as a.b")
        if any(type(bound) not in _NUMBERS for bound in wanted.values()):
            raise _refusal(name, "min and max must be numbers")
        low, high = wanted.get("min", -np.inf), wanted.get("max", np.inf)
        if low > high:
            raise _refusal(name, f"min {low} is above max {high}")
        return Condition(field, (), *(max(-_LARGEST, min(bound, _LARGEST)) for bound in (low, high)))
    values: list[Any] = wanted if isinstance(wanted, list) else [wanted]
    if len(values) > MAX_LIST_LENGTH:
        raise _refusal(name, f"it lists {len(values):,} values; the limit is {MAX_LIST_LENGTH:,}")
    if any(type(value) not in _SCALARS for value in values):
        raise _refusal(name, f"a value is a text, a number, true or false; {_FORMS}")
    return Condition(field, tuple(sorted({key_of(as_text(value)) for value in values})))


def _refusal(name: str, cause: str) -> WarmrankError:
    return WarmrankError(f'the filter on "{name[:80]}": {cause}')


@kernel
def _passing(
    starts: Array, ends: Array, entries: Array, rows: Array, conditions: Array, values: Array, most: int
) -> Array:
    passed, count = np.empty(min(most, len(rows)), np.int64), 0
    for number, row in enumerate(rows):
        if count == len(passed):
            break
        fetch_ahead(starts, ends, entries, rows, number)
        holds = True
        for condition in conditions:
            holds, first, last = False, condition["start"], condition["end"]
            for position in range(starts[row], ends[row]):
                entry = entries[position]
                if entry["field"] == condition["field"] and entry["number"] != WORD:
                    place = first + np.searchsorted(values[first:last], entry["value"])
                    holds |= place < last and values[place] == entry["value"]
                    holds |= condition["low"] <= entry["number"] <= condition["high"]
            if not holds:
                break
        if holds:
            passed[count], count = row, count + 1
    return passed[:count]
