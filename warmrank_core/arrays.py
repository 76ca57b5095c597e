"""The few array operations that NumPy lacks: compiled loops, ragged ranges, joins on keys, growth."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh32_hexdigest

Array = NDArray[Any]
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_Function = TypeVar("_Function", bound=Callable[..., Any])


@cache
def _kernels_digest() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return xxh32_hexdigest(b"".join(it for it in sources if b"kernel" in it))


def kernel(function: _Function) -> _Function:
    """Compile a loop over arrays on first use, and keep the machine code on disk."""
    # Numba notices a change only in a kernel's own file, though it builds in what that takes from others.
    function.__qualname__ += f"_{_kernels_digest()}"
    return cast(_Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def offsets_of(lengths: Array) -> Array:
    """Where each of consecutive lists starts, and where the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners_of(offsets: Array) -> Array:
    """For each element of consecutive lists, the number of its list."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def ranges(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Every position from each start to its end, and the offsets of those lists."""
    lengths = ends - starts
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1]), offsets


def distinct(values: Array) -> Array:
    """Sorted and without repeats. On 64-bit keys this is several times faster than `np.unique`."""
    ordered = np.sort(values)
    return ordered[run_starts(ordered)]


def run_starts(ordered: Array) -> Array:
    """True where a value differs from the one before."""
    starts = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
    return starts


def first_of_each(keys: Array, *preferences: Array) -> Array:
    """A mask of one row per key: the lowest by the first preference, then the next, then the earliest."""
    ordered = np.sort(keys)
    chosen = ~among(keys, ordered[~run_starts(ordered)])
    rivals = np.flatnonzero(~chosen)
    rivals = rivals[np.lexsort([column[rivals] for column in (*reversed(preferences), keys)])]
    chosen[rivals[run_starts(keys[rivals])]] = True
    return chosen


def last_of_each(keys: Array) -> Array:
    return first_of_each(keys, -np.arange(len(keys)))


def factorise(keys: Array) -> tuple[Array, Array]:
    """The distinct keys in order of first appearance, and where each key stands among them."""
    return factorise_with_firsts(keys)[:2]


def factorise_with_firsts(keys: Array) -> tuple[Array, Array, Array]:
    """As `factorise`, and where each distinct key first appears."""
    firsts, codes = _factorise(_as_words(keys))
    return keys[firsts], codes, firsts


def position_in(keys: Array, within: Array) -> Array:
    """Where each key first stands in `within`, or -1."""
    if not len(within):
        return np.full(len(keys), -1)
    return _position_in(_as_words(keys), _as_words(within))


def among(keys: Array, within: Array) -> Array:
    return position_in(keys, within) >= 0


def equal_pairs(left: Array, right: Array) -> tuple[Array, Array]:
    """The positions of every pair of equal keys. Quickest with the shorter array on the right."""
    order = np.argsort(right)
    starts = np.append(np.flatnonzero(run_starts(right[order])), len(right))
    run = position_in(left, right[order][starts[:-1]])
    matched = np.flatnonzero(run >= 0)
    positions, offsets = ranges(starts[run[matched]], starts[run[matched] + 1])
    return matched[owners_of(offsets)], order[positions]


def with_room(array: Array, rows: int, fill: Any = 0) -> Array:
    """The array, or a longer copy if it has fewer rows. It grows by half, so appending stays cheap."""
    if rows <= len(array):
        return array
    grown = np.zeros((max(rows, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    if fill:
        grown[len(array) :] = fill
    return grown


def frozen(array: Array) -> Array:
    """A read-only view, as memory-mapped arrays are: a loop that gets only such views is compiled once."""
    view = array.view()
    view.flags.writeable = False
    return view


def _as_words(keys: Array) -> Array:
    # One type for every caller means that each loop below is compiled once.
    return np.require(keys, np.uint64 if keys.dtype.kind == "u" else np.int64, ["C", "W"]).view(np.uint64)


@kernel
def _hash_table(size: int) -> Array:
    return np.full(1 << int(np.log2(3 * size + 16)), -1, np.int32)


@kernel
def first_slot(table: Array, key: int) -> int:
    return int((key * _SPREAD) >> np.uint64(33)) & (len(table) - 1)


@kernel
def slot_of(table: Array, keys: Array, key: int) -> int:
    """Where an open-addressed table of positions in `keys` holds that of this key, or would."""
    slot = first_slot(table, key)
    while table[slot] >= 0 and keys[table[slot]] != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _factorise(keys: Array) -> tuple[Array, Array]:
    table, firsts, codes, count = (
        _hash_table(len(keys)),
        np.empty(len(keys), np.int64),
        np.empty(len(keys), np.int64),
        0,
    )
    for position, key in enumerate(keys):
        slot = slot_of(table, keys, key)
        if table[slot] < 0:
            table[slot], firsts[count], codes[position] = position, position, count
            count += 1
        else:
            codes[position] = codes[table[slot]]
    return firsts[:count], codes


@kernel
def _position_in(keys: Array, within: Array) -> Array:
    table, positions = _hash_table(len(within)), np.empty(len(keys), np.int64)
    for position in range(len(within) - 1, -1, -1):
        table[slot_of(table, within, within[position])] = position
    for number, key in enumerate(keys):
        positions[number] = table[slot_of(table, within, key)]
    return positions
