"""Spotting a feature that alone nearly gives the label away, such as time spent on the clicked page."""

import numpy as np

from warmrank_core.arrays import Array
from warmrank_core.measures.quality import auc

_LEAK_AUC = 0.98
_MIN_OF_EACH_CLASS = 20
_BINS = 32


def gives_label_away(values: Array, labels: Array) -> bool:
    """`values` are floats, with NaN for missing, or integer codes of categories.

    The label rate of each value is learned on half of the rows and tried on the other half, so that a
    value which is merely rare does not look like a leak.
    """
    positive = np.asarray(labels) > 0
    if min(positive.sum(), (~positive).sum()) < _MIN_OF_EACH_CLASS:
        return False
    if values.dtype.kind == "f":
        known = values[np.isfinite(values)]
        if not len(known):
            return False
        # Quantiles of each class, so that a rare class still gets bins of its own.
        shares = np.linspace(0, 1, _BINS + 1)
        of_positives = values[positive & np.isfinite(values)]
        samples = [known, of_positives] if len(of_positives) else [known]
        edges = np.unique([np.quantile(sample, shares) for sample in samples])
        bins = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")
        values = np.where(np.isfinite(values), bins, -1)
    codes = np.unique(values, return_inverse=True)[1]
    learn = np.random.default_rng(0).random(len(codes)) < 0.5
    size = codes.max() + 1
    positives = np.bincount(codes[learn], positive[learn], size) + positive.mean()
    rates = positives / (np.bincount(codes[learn], minlength=size) + 1)
    return bool((auc(positive[~learn], rates[codes[~learn]]) or 0) >= _LEAK_AUC)
