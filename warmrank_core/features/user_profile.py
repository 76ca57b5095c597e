"""What is kept of a user, in the form that ingest publishes and the server reads."""

import msgspec
import numpy as np

from warmrank_core.arrays import Array, kernel
from warmrank_core.clock import BEGINNING_US, SECOND_US

HISTORY_ENTRY = np.dtype([("item", "<u8"), ("request", "<u8"), ("time_us", "<i8")])
# How many of the latest items shown are remembered. Each is one word: epoch seconds, then 30 bits of key.
SEEN_LENGTH = 128
_SEEN_BITS = 30
_SEEN_MASK = (1 << _SEEN_BITS) - 1


class UserProfile(msgspec.Struct, array_like=True, gc=False):
    counts: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)
    counted_us: int = BEGINNING_US
    history: bytes = b""
    seen: bytes = b""
    fields: str | None = None
    fields_changed_us: int = BEGINNING_US
    timeline: bytes | None = None
    user_id: str | None = None


encode_profile = msgspec.msgpack.Encoder().encode
decode_profile = msgspec.msgpack.Decoder(UserProfile).decode


def store_key(user_key: int) -> str:
    return f"user:{user_key:016x}"


def seen_words(items: Array, times_us: Array) -> Array:
    # Rounding up means that a word is never taken for older than it is.
    seconds = -(-times_us // SECOND_US)
    words: Array = (seconds.astype(np.uint64) << np.uint64(_SEEN_BITS)) | (items & np.uint64(_SEEN_MASK))
    return words


def seen_times_us(words: Array) -> Array:
    return (words >> np.uint64(_SEEN_BITS)).astype(np.int64) * SECOND_US


@kernel
def times_seen(seen: Array, starts: Array, ends: Array, items: Array, item_offsets: Array) -> Array:
    """How often each item of each request is among the last words of that request's stretch of `seen`."""
    times = np.zeros(len(items), np.float32)
    mask = np.uint64(_SEEN_MASK)
    for request in range(len(starts)):
        recent = seen[max(starts[request], ends[request] - SEEN_LENGTH) : ends[request]]
        for row in range(item_offsets[request], item_offsets[request + 1]):
            matches = 0
            for place in range(len(recent)):
                matches += (recent[place] ^ items[row]) & mask == 0
            times[row] = matches
    return times
