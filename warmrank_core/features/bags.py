"""Fields as bags of hashed entries: the one form in which any model reads any document."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from warmrank_core.arrays import Array, kernel, offsets_of, owners_of, ranges
from warmrank_core.columns import to_numpy, whole
from warmrank_core.keys import key_of, keys_of

# `number` is finite for a number, NaN for a text, and WORD for one word of a text.
ENTRY = np.dtype([("value", "<u8"), ("field", "<u4"), ("number", "<f4")])
WORD = np.inf
_LARGEST_NUMBER = 1e30
_MAX_WORDS = 32
_PARSED_AT_ONCE = 256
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


def field_keys(names: Sequence[str]) -> Array:
    return np.fromiter(map(field_key, names), np.uint32, len(names))


def concatenate(*entries: Array) -> Array:
    # NumPy copies records field by field, and is far slower at it than at plain bytes.
    return np.concatenate([part.view(np.uint8) for part in entries]).view(ENTRY)


def from_documents(documents: Iterable[Document | None], prefix: str) -> Bags:
    """Numbers that no model could use (1e308, say) and nulls are left out, and so count as missing."""
    found: list[tuple[str, Any, bool]] = []
    ends = [0]
    for document in documents:
        if document:
            _collect(document, prefix, found)
        ends.append(len(found))
    entries, offsets = np.empty(len(found), ENTRY), np.array(ends)
    if not found:
        return Bags(offsets, entries)
    names, values, is_word = zip(*found, strict=True)
    entries["field"] = field_keys(names)
    entries["number"] = np.where(np.fromiter(is_word, bool, len(found)), WORD, np.nan)
    texts = list(values)
    if places := [place for place, value in enumerate(values) if type(value) is not str]:
        entries["number"][places] = [values[place] for place in places]
        for place in places:
            texts[place] = number_text(values[place])
    entries["value"] = keys_of(texts)
    return Bags(offsets, entries)


def scalars(document: Document, prefix: str) -> list[tuple[str, Any, bool]]:
    """The feature name and value of each text or number, and whether it is one word cut from a text."""
    found: list[tuple[str, Any, bool]] = []
    _collect(document, prefix, found)
    return found


def _collect(document: Document, prefix: str, found: list[tuple[str, Any, bool]]) -> None:
    for name, value in document.items():
        if type(value) is str:
            if value:
                found.append((prefix + name, value, False))
                if " " in value or value != value.lower():
                    found += [(prefix + name, word, True) for word in _words(value.lower())[:_MAX_WORDS]]
        elif type(value) is dict:
            _collect(value, f"{prefix}{name}.", found)
        else:
            for element in value if type(value) is list else (value,):
                if type(element) is str or (element is not None and abs(element) <= _LARGEST_NUMBER):
                    found.append((prefix + name, element, False))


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
    texts = coded.dictionary.cast(pa.binary())
    # A slice at a time, so that the Python objects are few enough to stay in the processor's cache.
    parts = [
        from_documents(map(msgspec.json.decode, texts.slice(start, _PARSED_AT_ONCE).to_pylist()), prefix)
        for start in range(0, len(texts), _PARSED_AT_ONCE)
    ]
    return stacked(*parts, empty(1)).take(to_numpy(coded.indices, fill=len(texts)))


def from_keys(name: str, keys: Array) -> Bags:
    """One field of ready-made keys, one to a row."""
    entries = np.empty(len(keys), ENTRY)
    entries["value"], entries["field"], entries["number"] = keys, field_key(name), np.nan
    return Bags(np.arange(len(keys) + 1), entries)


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
