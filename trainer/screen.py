"""Setting aside spans whose label rate is far from usual, before any model learns from them.

A model that learns an hour of broken action logging wins on that hour, so the gate alone cannot stop it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from registry.records import SetAside, Span
from registry.shift_checks import label_rate_shifted
from warmrank_core.arrays import Array, run_starts
from warmrank_core.clock import iso
from warmrank_core.columns import to_numpy

# A stretch would usually hold this many positives, so that chance alone does not halve its rate.
_POSITIVES_A_STRETCH = 100
_MIN_REQUESTS_A_STRETCH = 100


class Screened(NamedTuple):
    # Masks over the impressions. Those in neither are set aside for good.
    usable: Array
    undecided: Array
    set_aside: list[SetAside]
    shift_accepted: bool


def screen(labels: pa.Table, usual: float | None, lasts_us: int, accepted_us: Span) -> Screened:
    """The outline is in time order. A shift that is still going on is undecided until it ends or has lasted.

    Without a usual rate, the examples are held to their own typical one.
    """
    times_us, examples, positives = (
        to_numpy(labels[column]).astype(np.int64) for column in ("time_us", "examples", "positives")
    )
    usable, undecided = np.ones(len(labels), bool), np.zeros(len(labels), bool)
    expected = examples.sum() * usual if usual else positives.sum()
    stretches = min(int(expected / _POSITIVES_A_STRETCH), len(labels) // _MIN_REQUESTS_A_STRETCH)
    if not stretches:
        return Screened(usable, undecided, [], False)
    edges = np.arange(stretches + 1) * len(labels) // stretches
    rates = np.add.reduceat(positives, edges[:-1]) / np.add.reduceat(examples, edges[:-1])
    usual = usual or float(np.median(rates[rates > 0]))
    far = np.array([label_rate_shifted(rate, usual) for rate in rates])
    # A shift near the threshold would otherwise flicker, and never be seen to last.
    shifted = _with_neighbours(far)

    set_aside, accepted = [], False
    starts = np.flatnonzero(run_starts(shifted))
    for first, last in zip(starts, [*starts[1:], stretches], strict=True):
        if not shifted[first]:
            continue
        rows, core = slice(edges[first], edges[last]), first + np.flatnonzero(far[first:last])
        from_us, to_us = int(times_us[rows][0]), int(times_us[rows][-1])
        length_us = _busy_us(times_us[edges[core[0]] : edges[core[-1] + 1]])
        # However long it lasts, a span without any action is an outage.
        has_lasted = length_us >= lasts_us and np.median(rates[core]) > 0
        if has_lasted or (from_us <= accepted_us[1] and to_us > accepted_us[0]):
            accepted = True
            continue
        usable[rows], undecided[rows] = False, last == stretches
        reason = (
            f"{np.median(rates[core]):.2%} of the examples from {iso(from_us)} to {iso(to_us)} are positive, "
            f"against a usual {usual:.2%}"
        )
        set_aside.append(SetAside(from_us, to_us, reason))
    return Screened(usable, undecided, set_aside, accepted)


def within(labels: pa.Table, spans: Iterable[SetAside]) -> Array:
    times_us, inside = to_numpy(labels["time_us"]), np.zeros(len(labels), bool)
    for span in spans:
        inside |= (times_us >= span.from_us) & (times_us <= span.to_us)
    return inside


def _busy_us(times_us: Array) -> int:
    """Without the longest silence: a night with no traffic does not make a glitch last."""
    gaps_us = np.diff(times_us)
    return int(gaps_us.sum() - gaps_us.max(initial=0))


def _with_neighbours(flags: Array) -> Array:
    """The stretches in which a shift starts and ends are partly shifted too."""
    padded = np.pad(flags, 1)
    widened: Array = padded[:-2] | flags | padded[2:]
    return widened
