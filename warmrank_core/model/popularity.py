"""Which items are likeliest to be acted on next: by popularity, and by what else is known of a query."""

from typing import NamedTuple

import numpy as np

from warmrank_core.arrays import Array, position_in
from warmrank_core.features.catalogue import Catalogue
from warmrank_core.features.counters import fading_rates
from warmrank_core.features.user_profile import times_seen
from warmrank_core.settings import ProfileSettings

# An item's strength beside a history is about a share of users, and starts to count at one in so many.
_TOGETHER_SCALE = 100


class Partners(NamedTuple):
    """Items that were acted on together with a history."""

    keys: Array
    strengths: Array


class Weights(NamedTuple):
    """One for each line of `signals`. As they stand here, they order by popularity alone."""

    acted: float = 1.0
    shown: float = 0.0
    ranker: float = 0.0
    together: float = 0.0
    seen: float = 0.0


def shown_and_acted(catalogue: Catalogue, rows: Array, settings: ProfileSettings) -> tuple[Array, Array]:
    """The counts at the latest event among these items, so that they do not fade to nothing in a silence."""
    counts, counted_us = catalogue.counts[rows, :2], catalogue.counted_us[rows]
    counts *= np.exp((counted_us - counted_us.max(initial=0)) * fading_rates(settings)[0])[:, None]
    return counts[:, 0], counts[:, 1]


def popular_then_new(rows: Array, acted: Array) -> Array:
    """`rows` ascend, as items joined the catalogue."""
    active = acted > 0
    return np.concatenate((rows[active][np.argsort(acted[active], kind="stable")][::-1], rows[~active][::-1]))


def signals(
    catalogue: Catalogue,
    rows: Array,
    settings: ProfileSettings,
    logits: Array,
    partners: Partners,
    seen: Array,
) -> Array:
    """A column for each item. Weighted and summed, it is the log of the item's chance, up to a constant.

    `logits` are the ranker's for `rows`; `seen` is the profile's trail of what the user was shown.
    """
    shown, acted = shown_and_acted(catalogue, rows, settings)
    keys = catalogue.keys[rows]
    together = np.append(partners.strengths, 0)[position_in(keys, partners.keys)]
    trail, items = np.array([0, len(seen)]), np.array([0, len(rows)])
    times = times_seen(seen, trail[:1], trail[1:], keys, items)
    return np.stack(
        (np.log1p(acted), np.log1p(shown), logits, np.log1p(_TOGETHER_SCALE * together), np.log1p(times))
    )
