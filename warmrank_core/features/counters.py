"""Counts of impressions and actions that fade with time, at a slow and a fast pace."""

import numpy as np

from warmrank_core.arrays import Array, kernel
from warmrank_core.clock import DAY_US
from warmrank_core.settings import ProfileSettings

COUNTS = ("shown", "acted", "recently_shown", "recently_acted")
_RECENT_PACE = 100


def fading_rates(settings: ProfileSettings) -> Array:
    """For each count, the share lost per microsecond."""
    slow = np.log(2) / (settings.half_life_days * DAY_US)
    return np.array([slow, slow, slow * _RECENT_PACE, slow * _RECENT_PACE])


def faded(counts: Array, counted_us: Array, at_us: Array | int, rates: Array) -> Array:
    """Counts made up to `counted_us`, as they stand at `at_us`."""
    result: Array = counts * np.exp(np.maximum(at_us - counted_us, 0)[:, None] * -rates)
    return result


@kernel
def add(
    counts: Array, counted_us: Array, row: int, time_us: int, kind: int, weight: float, rates: Array
) -> None:
    """Count `weight` impressions (kind 0) or actions (kind 1). Events may come in any order."""
    ahead_us = time_us - counted_us[row]
    for pace in (0, 2):
        fading = np.exp(-abs(ahead_us) * rates[pace])
        if ahead_us > 0:
            counts[row, pace] *= fading
            counts[row, pace + 1] *= fading
        counts[row, pace + kind] += weight if ahead_us > 0 else weight * fading
    counted_us[row] = max(counted_us[row], time_us)
