"""Time is whole microseconds since the epoch, UTC, in names that end in `_us`."""

import time
from datetime import UTC, datetime, timedelta

SECOND_US = 1_000_000
HOUR_US = 3600 * SECOND_US
DAY_US = 24 * HOUR_US
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# Far outside every accepted timestamp, yet safe to add to and subtract from in 64 bits.
BEGINNING_US = -(2**61)
END_US = 2**61


def now_us() -> int:
    return time.time_ns() // 1000


def to_us(seconds: float) -> int:
    return round(seconds * SECOND_US)


def iso(time_us: int) -> str:
    return f"{EPOCH + timedelta(microseconds=time_us):%Y-%m-%dT%H:%M:%SZ}"


def duration(length_us: int) -> str:
    for unit, unit_us in (("days", DAY_US), ("h", HOUR_US), ("min", 60 * SECOND_US)):
        if length_us >= 2 * unit_us:
            return f"{length_us / unit_us:.0f} {unit}"
    return f"{length_us / SECOND_US:.0f} s"
