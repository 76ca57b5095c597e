"""How good scores are: log loss, AUC, NDCG and calibration, bare or with intervals by user.

Every argument has one entry per row. `requests` and `users` are integer keys, in any order. A measure
that the rows do not define, such as AUC on one class, is None.
"""

import numpy as np
from numpy.typing import ArrayLike

from warmrank_core.measures.clusters import Clusters, Statistic
from warmrank_core.measures.estimates import Difference, Estimate, Quality
from warmrank_core.measures.judged import Judged


def log_loss(labels: ArrayLike, scores: ArrayLike) -> float | None:
    return _value(_log_loss(_ungrouped(labels, scores)))


def auc(labels: ArrayLike, scores: ArrayLike) -> float | None:
    """
    >>> auc([1, 0, 1, 0], [0.9, 0.5, 0.5, 0.1])
    0.875
    """
    return _value(_auc(_ungrouped(labels, scores)))


def ndcg(labels: ArrayLike, scores: ArrayLike, requests: ArrayLike, k: int = 10) -> float | None:
    return _value(_ndcg(Judged(labels, scores, _clusters(requests, requests)), k))


def calibration(labels: ArrayLike, scores: ArrayLike) -> float | None:
    """Predicted positives over observed positives."""
    return _value(_calibration(_ungrouped(labels, scores)))


def measure(
    labels: ArrayLike, scores: ArrayLike, requests: ArrayLike, users: ArrayLike, *, probabilities: bool = True
) -> Quality:
    """Scores that only give an order (`probabilities=False`) get AUC and NDCG@10 alone."""
    clusters = _clusters(requests, users)
    judged = Judged(labels, scores, clusters)
    return Quality(
        log_loss=_within(_log_loss(judged), np.inf) if probabilities else None,
        auc=_within(_auc(judged), 1),
        ndcg=_within(_ndcg(judged), 1),
        calibration=_within(_calibration(judged), np.inf) if probabilities else None,
        examples=len(judged.labels),
        positives=judged.positives,
        requests=clusters.requests,
        users=clusters.users,
    )


def compare(
    labels: ArrayLike,
    scores: ArrayLike,
    baseline: ArrayLike,
    requests: ArrayLike,
    users: ArrayLike,
    *,
    probabilities: bool = True,
) -> Difference:
    """`scores` less `baseline`. Pairing makes these intervals far tighter than those of `measure`."""
    clusters = _clusters(requests, users)
    ours, theirs = Judged(labels, scores, clusters), Judged(labels, baseline, clusters)
    if clusters.requests < 2:
        return Difference()
    return Difference(
        loss_rise=ours.log_loss.rise_over(theirs.log_loss).estimate() if probabilities else None,
        auc=(ours.auc - theirs.auc).estimate() if ours.positives and ours.negatives else None,
        ndcg=(ours.ndcg() - theirs.ndcg()).estimate() if ours.positives else None,
    )


def _log_loss(judged: Judged) -> Statistic | None:
    return judged.log_loss if len(judged.labels) else None


def _auc(judged: Judged) -> Statistic | None:
    return judged.auc if judged.positives and judged.negatives else None


def _ndcg(judged: Judged, k: int = 10) -> Statistic | None:
    return judged.ndcg(k) if judged.positives else None


def _calibration(judged: Judged) -> Statistic | None:
    return judged.calibration if judged.positives else None


def _clusters(requests: ArrayLike, users: ArrayLike) -> Clusters:
    return Clusters(np.asarray(requests), np.asarray(users))


def _ungrouped(labels: ArrayLike, scores: ArrayLike) -> Judged:
    rows = np.arange(np.size(labels))
    return Judged(labels, scores, Clusters(rows, rows))


def _value(statistic: Statistic | None) -> float | None:
    return None if statistic is None else statistic.value


def _within(statistic: Statistic | None, most: float) -> Estimate | None:
    """The 95% interval, cut to the values that the measure can take."""
    if statistic is None:
        return None
    estimate = statistic.estimate()
    return Estimate(estimate.value, max(0.0, estimate.low), float(min(most, estimate.high)))
