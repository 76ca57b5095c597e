"""Ids and values are known by 64-bit hashes. Stored data depends on these never changing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from warmrank_core.arrays import Array, kernel

NO_KEY = np.uint64(0)
_ODD_A, _ODD_B = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)


def key_of(text: str) -> int:
    return xxh3_64_intdigest(text.encode())


def keys_of(texts: Sequence[str]) -> Array:
    return keys_of_utf8(list(map(str.encode, texts)))


def keys_of_utf8(texts: Sequence[bytes]) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(texts))


def mix(first: Any, second: Any) -> Any:
    """One key for an ordered pair of keys, or for each pair of two arrays of them."""
    mixed = (first * _ODD_A + second) * _ODD_B
    mixed = (mixed ^ (mixed >> _HALF)) * _ODD_B
    return mixed ^ (mixed >> _HALF)


mix_in_kernel = kernel(mix)
