"""Fields as bags of hashed entries: the one form in which any model reads any document."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from warmrank_core.arrays import Array, kernel, offsets_of, owners_of, ranges
from warmrank_core.columns import to_numpy, whole
from warmrank_core.keys import key_of

# `number` is finite for a number, NaN for a text, and WORD for one word of a text.
ENTRY = np.dtype([("value", "<u8"), ("field", "<u4"), ("number", "<f4")])
WORD = np.inf
_LARGEST_NUMBER = 1e30
_MAX_WORDS = 32
_words = re.compile(r"\w+").findall

Document = Mapping[str, Any]


class Bags(NamedTuple):
    offsets: Array
    entries: Array

    def take(self, rows: Array) -> "Bags":
        positions, offsets = ranges(self.offsets[rows], self.offsets[rows + 1])
        return Bags(offsets, self.entries.take(positions))

    def beside(self, other: "Bags") -> "Bags":
        """Each row's entries from both."""
        if len(self.offsets) == 2:
            return Bags(self.offsets + other.offsets, concatenate(self.entries, other.entries))
        return Bags(self.offsets + other.offsets, _interleave(*self, *other))

    def to_arrow(self) -> pa.Array:
        offsets = (self.offsets * ENTRY.itemsize).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.entries.tobytes())]
        return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


@lru_cache(maxsize=65536)
def field_key(name: str) -> int:
    return key_of(name) >> 32


def concatenate(*entries: Array) -> Array:
    # NumPy copies records field by field, and is far slower at it than at plain bytes.
    return np.concatenate([part.view(np.uint8) for part in entries]).view(ENTRY)


def from_documents(documents: Iterable[Document | None], prefix: str) -> Bags:
    """Numbers that no model could use (1e308, say) and nulls are left out, and so count as missing."""
    values: list[int] = []
    fields: list[int] = []
    numbers: list[float] = []
    offsets = [0]
    for document in documents:
        for name, value, is_word in scalars(document, prefix) if document else ():
            if type(value) is str:
                numbers.append(WORD if is_word else np.nan)
            elif abs(value) <= _LARGEST_NUMBER:
                numbers.append(value)
                value = number_text(value)
            else:
                continue
            values.append(xxh3_64_intdigest(value.encode()))
            fields.append(field_key(name))
        offsets.append(len(values))
    entries = np.empty(len(values), ENTRY)
    entries["value"], entries["field"], entries["number"] = values, fields, numbers
    return Bags(np.array(offsets), entries)


def scalars(document: Document, prefix: str) -> Iterator[tuple[str, Any, bool]]:
    """The feature name and value of each text or number, and whether it is one word cut from a text."""
    for name, value in document.items():
        kind = type(value)
        if kind is str:
            if value:
                yield prefix + name, value, False
                if " " in value or value != value.lower():
                    for word in _words(value.lower())[:_MAX_WORDS]:
                        yield prefix + name, word, True
        elif kind is list:
            for element in value:
                if element is not None:
                    yield prefix + name, element, False
        elif kind is dict:
            yield from scalars(value, f"{prefix}{name}.")
        elif value is not None:
            yield prefix + name, value, False


def one_entry_each(bags: Bags, name: str) -> Array:
    """For each row, one of its entries for a field; where it has none, value 0 and number NaN."""
    own = (bags.entries["field"] == field_key(name)) & (bags.entries["number"] != WORD)
    chosen = np.zeros(len(bags.offsets) - 1, ENTRY)
    chosen["number"] = np.nan
    chosen[owners_of(bags.offsets)[own]] = bags.entries[own]
    return chosen


def as_text(value: str | float) -> str:
    return value if isinstance(value, str) else number_text(value)


def number_text(number: float) -> str:
    """A number as a category: 3, 3.0 and "3" are one value, and so are true and "true"."""
    if type(number) is bool:
        return "true" if number else "false"
    return str(int(number)) if number % 1 == 0 else repr(number)


def from_json(column: pa.ChunkedArray | pa.Array, prefix: str) -> Bags:
    """Each distinct document is parsed once."""
    coded = whole(column).dictionary_encode()
    documents = [*map(msgspec.json.decode, coded.dictionary.cast(pa.binary()).to_pylist()), None]
    return from_documents(documents, prefix).take(to_numpy(coded.indices, fill=len(documents) - 1))


def from_keys(name: str, keys: Array, offsets: Array | None = None) -> Bags:
    """One field of ready-made keys: one to a row, or as many as `offsets` says."""
    entries = np.empty(len(keys), ENTRY)
    entries["value"], entries["field"], entries["number"] = keys, field_key(name), np.nan
    return Bags(np.arange(len(keys) + 1) if offsets is None else offsets, entries)


def from_arrow(column: pa.ChunkedArray | pa.Array) -> Bags:
    array = whole(column)
    if not len(array):
        return empty(0)
    _, offset_buffer, data = array.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32)[array.offset :][: len(array) + 1].astype(np.int64)
    entries = np.frombuffer(data, np.uint8)[offsets[0] : offsets[-1]].copy().view(ENTRY)
    return Bags((offsets - offsets[0]) // ENTRY.itemsize, entries)


def empty(rows: int) -> Bags:
    return Bags(np.zeros(rows + 1, np.int64), np.empty(0, ENTRY))


def stacked(*parts: Bags) -> Bags:
    lengths = np.concatenate([np.diff(part.offsets) for part in parts])
    return Bags(offsets_of(lengths), concatenate(*(part.entries for part in parts)))


@kernel
def _interleave(left_offsets: Array, left: Array, right_offsets: Array, right: Array) -> Array:
    merged = np.empty(len(left) + len(right), ENTRY)
    for row in range(len(left_offsets) - 1):
        for position in range(left_offsets[row], left_offsets[row + 1]):
            merged[position + right_offsets[row]] = left[position]
        for position in range(right_offsets[row], right_offsets[row + 1]):
            merged[position + left_offsets[row + 1]] = right[position]
    return merged
