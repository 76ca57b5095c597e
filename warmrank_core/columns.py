"""Moving columns between Arrow and NumPy."""

from typing import Any

import numpy as np
import pyarrow as pa

from warmrank_core.arrays import Array, offsets_of, ranges
from warmrank_core.keys import NO_KEY, keys_of_utf8


def whole(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_numpy(column: pa.ChunkedArray | pa.Array, fill: Any = None) -> Array:
    array = whole(column)
    if fill is not None and array.null_count:
        array = array.fill_null(fill)
    result: Array = array.to_numpy(zero_copy_only=False)
    return result


def to_keys(texts: pa.ChunkedArray | pa.Array) -> Array:
    """The key of each text, and `NO_KEY` for each null."""
    coded = whole(texts).dictionary_encode()
    keys = np.append(keys_of_utf8(coded.dictionary.cast(pa.binary()).to_pylist()), NO_KEY)
    return keys[to_numpy(coded.indices, fill=-1)]


def list_offsets(lists: pa.ChunkedArray | pa.Array) -> Array:
    return offsets_of(to_numpy(whole(lists).value_lengths(), fill=0))


def flatten(lists: pa.ChunkedArray | pa.Array) -> Array:
    return to_numpy(whole(lists).flatten())


def flatten_like(lists: pa.ChunkedArray | pa.Array, offsets: Array) -> pa.Array:
    """Flatten an optional list column to run beside another: an absent list becomes that many nulls."""
    array = whole(lists)
    values = array.flatten()
    if len(values) == offsets[-1]:
        return values
    if not len(values):
        return pa.nulls(offsets[-1], values.type)
    present = to_numpy(array.is_valid())
    source = np.full(offsets[-1], -1)
    source[ranges(offsets[:-1][present], offsets[1:][present])[0]] = np.arange(len(values))
    return take_or_null(values, source)


def to_lists(values: Array | pa.Array, offsets: Array) -> pa.Array:
    array = values if isinstance(values, pa.Array) else pa.array(values)
    if len(array) and array.null_count == len(array):
        return pa.nulls(len(offsets) - 1, pa.list_(array.type))
    return pa.ListArray.from_arrays(offsets.astype(np.int32), array)


def take_or_null(column: pa.ChunkedArray | pa.Array, positions: Array) -> pa.Array:
    """Null where the position is negative."""
    return whole(column).take(pa.array(positions, mask=positions < 0))
