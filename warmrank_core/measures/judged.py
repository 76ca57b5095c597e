"""Each measure's one definition, as a statistic that knows every user's influence on it."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warmrank_core.measures.clusters import Clusters, Floats, Indices, Statistic

# Scores are served as 32-bit floats, which cannot come much closer to 1 than this.
EPSILON = 1e-7


class Judged:
    """Scores set against labels. Log loss needs a row, calibration and NDCG a positive, AUC both classes."""

    def __init__(self, labels: ArrayLike, scores: ArrayLike, clusters: Clusters) -> None:
        self.labels = np.asarray(labels) > 0
        self.scores = np.asarray(scores, np.float64)
        self.clusters = clusters
        if not self.labels.shape == self.scores.shape == clusters.of_row.shape:
            raise ValueError(
                f"each row needs a label and a score: got {len(clusters.of_row)} rows, "
                f"labels of shape {self.labels.shape} and scores of shape {self.scores.shape}"
            )
        if np.isnan(self.scores).any():
            raise ValueError("a score is NaN")
        self.positives = int(self.labels.sum())
        self.negatives = len(self.labels) - self.positives

    @cached_property
    def log_loss(self) -> Statistic:
        return self.clusters.mean(self._losses, self.clusters.of_row)

    def log_loss_of(self, rows: NDArray[np.bool_]) -> Statistic:
        return self.clusters.mean(self._losses[rows], self.clusters.of_row[rows])

    @cached_property
    def calibration(self) -> Statistic:
        """Predicted positives over observed positives."""
        predicted = self.clusters.mean(self.scores, self.clusters.of_row)
        return predicted / self.clusters.mean(self.labels.astype(np.float64), self.clusters.of_row)

    @cached_property
    def auc(self) -> Statistic:
        """The share of (positive, negative) pairs in the right order, ties as half; DeLong's influences."""
        positives_at = np.bincount(self._ranks, self.labels)
        negatives_at = np.bincount(self._ranks) - positives_at
        negatives_below = 1 - (np.cumsum(negatives_at) - negatives_at / 2) / self.negatives
        positives_above = (np.cumsum(positives_at) - positives_at / 2) / self.positives
        value = float((positives_at * negatives_below).sum()) / self.positives
        influence = np.where(
            self.labels,
            (negatives_below[self._ranks] - value) / self.positives,
            (positives_above[self._ranks] - value) / self.negatives,
        )
        return self.clusters.statistic(value, influence, self.clusters.of_row)

    def ndcg(self, k: int = 10) -> Statistic:
        """The mean over requests with a positive. Tied items share their places' discounts equally."""
        request_of_row, rows = self.clusters.request_of_row, len(self.labels)
        ties, tie_of_row, tie_sizes = np.unique(
            request_of_row * rows + self._ranks, return_inverse=True, return_counts=True
        )
        request_of_tie = ties // rows
        request_sizes = np.bincount(request_of_row)
        end = np.cumsum(tie_sizes) - (np.cumsum(request_sizes) - request_sizes)[request_of_tie]
        gain_of_top = np.concatenate([[0], np.cumsum(1 / np.log2(np.arange(k) + 2))])
        discount = (gain_of_top[np.minimum(end, k)] - gain_of_top[np.minimum(end - tie_sizes, k)]) / tie_sizes

        positive_requests = request_of_row[self.labels]
        positives = np.bincount(positive_requests)
        gain = np.bincount(positive_requests, discount[tie_of_row[self.labels]])
        counted = np.flatnonzero(positives)
        ideal = gain_of_top[np.minimum(positives[counted], k)]
        return self.clusters.mean(gain[counted] / ideal, self.clusters.of_request[counted])

    @cached_property
    def _losses(self) -> Floats:
        likelihoods = np.where(self.labels, self.scores, 1 - self.scores)
        losses: Floats = -np.log(likelihoods.clip(EPSILON, 1 - EPSILON))
        return losses

    @cached_property
    def _ranks(self) -> Indices:
        """Zero for the highest score; equal scores share a rank."""
        return np.unique(-self.scores, return_inverse=True)[1]
