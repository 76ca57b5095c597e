"""Matrix products that pass over the zeros of the left matrix.

About three in four of a ReLU layer's values are zero, and so are their gradients. Each sum is taken in the
order of the columns, so a row's result depends on no other row.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from warmrank_core.arrays import Array, frozen, kernel
from warmrank_core.instructions import LANES, LINE_BYTES, add_lines
from warmrank_core.threads import ONE_THREAD, Threads

# This many of the left's columns have a word of flags, and their lines of a strip fit the nearest cache.
_BLOCK = 64


class Nonzeros(NamedTuple):
    """Those of block b and row r start at `offsets[b * rows + r]`. A place is a column within its block."""

    offsets: Array
    places: Array
    values: Array


def sparse_product(left: Array, right: Array, threads: Threads = ONE_THREAD, order: str = "C") -> Array:
    """`left @ right`. Either may be a transposed view, and with order "F" so is the result."""
    rows, units = len(left), right.shape[1]
    product = aligned(rows, units) if order == "C" else aligned(units, rows).T
    found, right = nonzeros(frozen(left)), frozen(right)
    list(threads.map(lambda part: _fill(product, found, right, part, threads.count), range(threads.count)))
    return product


@kernel
def aligned(rows: int, columns: int) -> Array:
    """From the start of a cache line, floats load quickest and TensorFlow takes them without a copy."""
    room = np.empty(rows * columns + LINE_BYTES // 4, np.float32)
    start = -np.int64(room.ctypes.data) % LINE_BYTES // 4
    return room[start : start + rows * columns].reshape(rows, columns)


@kernel
def nonzeros(matrix: Array) -> Nonzeros:
    rows, columns = matrix.shape
    offsets, flags = np.zeros(-(-columns // _BLOCK) * rows + 1, np.int64), np.empty(rows, np.uint64)
    places, values, count = np.empty(matrix.size, np.uint8), np.empty(matrix.size, np.float32), np.uint64(0)
    for start in range(0, columns, _BLOCK):
        first, width = np.uint64(start), np.uint64(min(_BLOCK, columns - start))
        # Flags are set many at a time, in the order of memory. A branch for each value would be far slower.
        flags[:] = 0
        if matrix.flags.c_contiguous:
            for row in range(rows):
                word = np.uint64(0)
                for place in range(width):
                    word |= np.uint64(matrix[row, first + place] != 0) << place
                flags[row] = word
        else:
            for place in range(width):
                for row in range(rows):
                    flags[row] |= np.uint64(matrix[row, first + place] != 0) << place
        for row, word in enumerate(flags):
            while word:
                place = trailing_zeros(word)
                places[count], values[count] = place, matrix[row, first + place]
                count, word = count + np.uint64(1), word & (word - np.uint64(1))
            offsets[start // _BLOCK * rows + row + 1] = count
    return Nonzeros(offsets, places, values)


@kernel
def fill_strip(strip: Array, left: Nonzeros, right: Array, first: int) -> None:
    """A strip is `LANES` columns of the product, from `first`."""
    lines, rows, (offsets, places, values) = aligned(_BLOCK, LANES), len(strip), left
    strip[:], lines[:] = 0, 0
    for start in range(0, len(right), _BLOCK):
        _copy(lines, 0, right, start, first, min(_BLOCK, len(right) - start), right.shape[1] - first)
        cell = start // _BLOCK * rows
        for row in range(rows):
            add_lines(strip, row, lines, places, values, offsets[cell + row], offsets[cell + row + 1])


@kernel
def _fill(product: Array, left: Nonzeros, right: Array, part: int, parts: int) -> None:
    rows, units = product.shape
    strip = aligned(rows, LANES)
    for first in range(part * LANES, units, parts * LANES):
        fill_strip(strip, left, right, first)
        _copy(product, first, strip, 0, 0, rows, units - first)


@kernel
def _copy(to: Array, to_column: int, source: Array, row: int, column: int, rows: int, columns: int) -> None:
    """At most a strip's width. A transposed matrix is gone through in the order of its memory."""
    to_first, first, width = np.uint64(to_column), np.uint64(column), np.uint64(min(columns, LANES))
    if to.flags.c_contiguous and source.flags.c_contiguous:
        for line in range(np.uint64(rows)):
            for unit in range(width):
                to[line, to_first + unit] = source[np.uint64(row) + line, first + unit]
        return
    for start in range(0, rows, _BLOCK):
        for unit in range(width):
            for line in range(np.uint64(start), np.uint64(min(start + _BLOCK, rows))):
                to[line, to_first + unit] = source[np.uint64(row) + line, first + unit]
