"""From one side's bags and numbers to a model's keys and normalised inputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from warmrank_core.arrays import Array, kernel
from warmrank_core.features.bags import WORD, Bags, field_key
from warmrank_core.features.situation import Numbers, number_column
from warmrank_core.features.spec import Feature
from warmrank_core.keys import keys_of, mix, mix_in_kernel

# A feature's key is mixed from its name and one of these, or a value's hash, or a bucket's number.
MISSING, UNKNOWN = np.uint64(1), np.uint64(2)
COARSE, FINE, EXACT = np.uint64(1 << 32), np.uint64(2 << 32), np.uint64(3 << 32)
COARSE_BUCKETS, FINE_BUCKETS = 8, 32
QUANTILES = 128

_COLUMN = np.dtype(
    [
        ("salt", "<u8"),
        ("hash_buckets", "<u8"),
        ("ranges", "<i8"),
        ("takes_words", "?"),
        ("linear", "?"),
        ("bucketed", "?"),
        ("discrete", "?"),
        ("fine", "?"),
    ],
    align=True,
)


class Encoded(NamedTuple):
    """Row r's keys for feature c start at `offsets[r * features + c]`; a number's, with its coarse bucket."""

    offsets: Array
    keys: Array
    numbers: Array
    features: int
    # The numbers as they came, a line for each feature.
    raw: Array


def salts(features: Sequence[Feature]) -> Array:
    return keys_of([feature.name for feature in features])


def unknown_keys(features: Sequence[Feature]) -> Array:
    """The key under which each feature keeps the embedding of values that have none of their own."""
    keys: Array = mix(salts(features), UNKNOWN)
    return keys


class Encoder:
    def __init__(self, features: Sequence[Feature], usual_rate: float) -> None:
        """`features` has the embedded ones first."""
        self.features, self._usual_rate = features, usual_rate
        self._numbers = [feature for feature in features if feature.kind == "number"]
        fields = np.array([field_key(feature.name) for feature in features], np.uint32)
        self._column_of_field = np.argsort(fields)
        self._fields = fields[self._column_of_field]
        self._columns = np.array(list(map(_column, features, salts(features))), _COLUMN)
        # Padded to a power of two, for a search without branches.
        longest = max((len(feature.edges) for feature in self._numbers), default=1)
        self._edges = np.full((len(self._numbers), 1 << longest.bit_length()), np.inf, np.float32)
        for row, feature in enumerate(self._numbers):
            self._edges[row, : len(feature.edges)] = feature.edges

    def encode(self, bags: Bags, numbers: Numbers) -> Encoded:
        raw = np.full((len(self._numbers), len(bags.offsets) - 1), np.nan, np.float32)
        for row, feature in enumerate(self._numbers if numbers else ()):
            if (column := number_column(numbers, feature.name, self._usual_rate)) is not None:
                raw[row] = column
        encoded = _encode(*bags, raw, self._fields, self._column_of_field, self._columns, self._edges)
        return Encoded(*encoded, len(self.features), raw)


def _column(feature: Feature, salt: int) -> tuple[Any, ...]:
    linear = feature.scale == "minmax"
    ranges = QUANTILES if linear else len(feature.edges) + 1
    words, bucketed = feature.kind == "text", feature.scale == "boundaries"
    fine = not bucketed and not feature.few_values
    return salt, feature.hash_buckets, ranges, words, linear, bucketed, feature.discrete, fine


@kernel
def _encode(
    bag_offsets: Array,
    entries: Array,
    raw: Array,
    fields: Array,
    column_of_field: Array,
    columns: Array,
    edges: Array,
) -> tuple[Array, Array, Array]:
    count, rows = raw.shape
    embedded = len(columns) - count
    offsets = np.zeros(rows * len(columns) + 1, np.int64)
    keys = np.empty(len(entries) + rows * (embedded + 3 * count), np.uint64)
    numbers = np.zeros((rows, 2 * count), np.float32)
    raw_bits = raw.view(np.uint32)
    column_of_entry, places, used = np.empty(len(entries), np.int32), np.zeros(embedded, np.int64), 0
    # 1. Find each entry's feature. Numbers go to `raw`.
    for row in range(rows):
        for position in range(bag_offsets[row], bag_offsets[row + 1]):
            entry, column = entries[position], -1
            found = np.searchsorted(fields, entry["field"])
            if found < len(fields) and fields[found] == entry["field"]:
                column = column_of_field[found]
            if column >= embedded:
                if np.isfinite(entry["number"]):
                    raw[column - embedded, row] = entry["number"]
                column = -1
            elif column >= 0 and entry["number"] == WORD and not columns[column]["takes_words"]:
                column = -1
            column_of_entry[position] = column
    edges_below = _edges_below(raw, edges)

    for row in range(rows):
        # 2. Count each feature's keys, make room for them, and write them.
        places[:] = 0
        for position in range(bag_offsets[row], bag_offsets[row + 1]):
            if column_of_entry[position] >= 0:
                places[column_of_entry[position]] += 1
        for column in range(embedded):
            keys[used] = mix_in_kernel(columns[column]["salt"], MISSING)
            places[column], used = used, used + max(places[column], 1)
            offsets[row * len(columns) + column + 1] = used
        for position in range(bag_offsets[row], bag_offsets[row + 1]):
            column, value = column_of_entry[position], entries[position]["value"]
            if column >= 0:
                if columns[column]["hash_buckets"]:
                    value = FINE + value % columns[column]["hash_buckets"]
                keys[places[column]] = mix_in_kernel(columns[column]["salt"], value)
                places[column] += 1

        # 3. Normalise and bucket the numbers.
        for number in range(count):
            how, x = columns[embedded + number], raw[number, row]
            if np.isnan(x):
                numbers[row, 2 * number + 1] = 1
                keys[used], used = mix_in_kernel(how["salt"], MISSING), used + 1
            else:
                if how["linear"]:
                    scaled = min(
                        max((x - edges[number, 0]) / (edges[number, 1] - edges[number, 0]), 0.0), 1.0
                    )
                    place = int(scaled * (how["ranges"] - 1))
                else:
                    place = edges_below[number, row]
                    scaled = place / (how["ranges"] - 1)
                numbers[row, 2 * number] = scaled
                coarse = place if how["bucketed"] else place * COARSE_BUCKETS // QUANTILES
                keys[used], used = mix_in_kernel(how["salt"], COARSE + np.uint64(coarse)), used + 1
                if how["discrete"]:
                    keys[used], used = (
                        mix_in_kernel(how["salt"], EXACT + np.uint64(raw_bits[number, row])),
                        used + 1,
                    )
                if how["fine"]:
                    fine = np.uint64(place * FINE_BUCKETS // QUANTILES)
                    keys[used], used = mix_in_kernel(how["salt"], FINE + fine), used + 1
            offsets[row * len(columns) + embedded + number + 1] = used
    return offsets, keys[:used], numbers


@kernel
def _edges_below(raw: Array, edges: Array) -> Array:
    """A search by halves, each step for a run of numbers at once, so that none waits for the one before."""
    counts = np.zeros(raw.shape, np.uint32)
    for number in range(len(raw)):
        its_edges = edges[number]
        for start in range(0, raw.shape[1], 1024):
            values, below = raw[number, start : start + 1024], counts[number, start : start + 1024]
            step = np.uint32(len(its_edges) // 2)
            while step:
                for row in range(len(values)):
                    below[row] += step * np.uint32(its_edges[below[row] + step - np.uint32(1)] < values[row])
                step >>= np.uint32(1)
    return counts
