"""The order of items for someone of whom nothing is known."""

import numpy as np

from warmrank_core.arrays import Array
from warmrank_core.features.catalogue import Catalogue
from warmrank_core.features.counters import fading_rates
from warmrank_core.settings import ProfileSettings


def shown_and_acted(catalogue: Catalogue, rows: Array, settings: ProfileSettings) -> tuple[Array, Array]:
    """The counts at the latest event among these items, so that they do not fade to nothing in a silence."""
    counts, counted_us = catalogue.counts[rows, :2], catalogue.counted_us[rows]
    counts *= np.exp((counted_us - counted_us.max(initial=0)) * fading_rates(settings)[0])[:, None]
    return counts[:, 0], counts[:, 1]


def popular_then_new(rows: Array, acted: Array) -> Array:
    """`rows` ascend, as items joined the catalogue."""
    active = acted > 0
    return np.concatenate((rows[active][np.argsort(acted[active], kind="stable")][::-1], rows[~active][::-1]))
