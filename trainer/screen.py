"""Setting aside spans whose label rate is far from usual, before any model learns from them.

A model that learns an hour of broken action logging wins on that hour, so the gate alone cannot stop it.
"""

from typing import NamedTuple

import numpy as np

from registry.records import SetAside
from registry.shift_checks import label_rate_shifted
from warmrank_core.arrays import Array, run_starts
from warmrank_core.clock import iso

# A stretch would usually hold this many positives, so that chance alone does not halve its rate.
_POSITIVES_A_STRETCH = 100
_MIN_REQUESTS_A_STRETCH = 100


class Screened(NamedTuple):
    # Masks over the impressions. Those in neither are set aside for good.
    usable: Array
    undecided: Array
    set_aside: list[SetAside]
    shift_accepted: bool


def screen(
    times_us: Array,
    examples: Array,
    positives: Array,
    usual: float | None,
    lasts_us: int,
    accepted_until_us: int,
) -> Screened:
    """The impressions are in time order. A shift that is still going on stays undecided until it ends or has lasted."""
    usable, undecided = np.ones(len(times_us), bool), np.zeros(len(times_us), bool)
    stretches = min(
        int(examples.sum() * (usual or 0) / _POSITIVES_A_STRETCH), len(times_us) // _MIN_REQUESTS_A_STRETCH
    )
    if not usual or not stretches:
        return Screened(usable, undecided, [], False)
    edges = np.arange(stretches + 1) * len(times_us) // stretches
    rates = np.add.reduceat(positives, edges[:-1]) / np.add.reduceat(examples, edges[:-1])
    # A shift near the threshold would otherwise flicker, and never be seen to last.
    shifted = _with_neighbours(np.array([label_rate_shifted(rate, usual) for rate in rates]))

    set_aside, accepted = [], False
    starts = np.flatnonzero(run_starts(shifted))
    for first, last in zip(starts, [*starts[1:], stretches], strict=True):
        if not shifted[first]:
            continue
        rows = slice(edges[first], edges[last])
        from_us, to_us = int(times_us[rows][0]), int(times_us[rows][-1])
        # However long it lasts, a span without any action is an outage.
        has_lasted = to_us - from_us >= lasts_us and np.median(rates[first:last]) > 0
        if has_lasted or from_us <= accepted_until_us:
            accepted = True
            continue
        usable[rows], undecided[rows] = False, last == stretches
        rate = positives[rows].sum() / examples[rows].sum()
        reason = f"{rate:.2%} of the examples from {iso(from_us)} to {iso(to_us)} are positive, against a usual {usual:.2%}"
        set_aside.append(SetAside(from_us, to_us, reason))
    return Screened(usable, undecided, set_aside, accepted)


def _with_neighbours(flags: Array) -> Array:
    """The stretches in which a shift starts and ends are partly shifted too."""
    padded = np.pad(flags, 1)
    widened: Array = padded[:-2] | flags | padded[2:]
    return widened
