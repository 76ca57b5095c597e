"""Intervals that allow for one user's examples being alike.

A statistic carries each user's influence on it: its first-order change due to that user's rows. The sum
of their squares estimates its variance, and differences and ratios follow by the chain rule.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from warmrank_core.measures.estimates import Estimate

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# An id with more of the rows than this is shared ("guest") or one of a handful. As one cluster it would
# leave no spread to measure, so each of its requests counts as a user.
MAX_USER_SHARE = 0.1


@dataclass(frozen=True)
class Statistic:
    value: float
    influence: Floats
    degrees_of_freedom: float

    def __sub__(self, other: Self) -> "Statistic":
        return Statistic(self.value - other.value, self.influence - other.influence, self.degrees_of_freedom)

    def __truediv__(self, other: Self) -> "Statistic":
        ratio = self.value / other.value
        influence = (self.influence - ratio * other.influence) / other.value
        return Statistic(ratio, influence, self.degrees_of_freedom)

    def rise_over(self, other: Self) -> "Statistic":
        return (self - other) / other

    def estimate(self, tail: float = 0.025) -> Estimate:
        """The value between two bounds, each of which is wrong with probability `tail`."""
        variance = float(np.square(self.influence).sum()) * (1 + 1 / self.degrees_of_freedom)
        margin = _student_quantile(tail, self.degrees_of_freedom) * variance**0.5
        return Estimate(self.value, self.value - margin, self.value + margin)


class Clusters:
    """The request and the user of each row, numbered from zero."""

    def __init__(self, requests: NDArray[Any], users: NDArray[Any]) -> None:
        self.request_of_row, self.requests = _numbered(requests)
        user_of_row, self.users = _numbered(users)
        is_shared = np.bincount(user_of_row) > MAX_USER_SHARE * len(users)
        self.of_row = np.where(is_shared[user_of_row], self.users + self.request_of_row, user_of_row)
        self.of_request = np.zeros(self.requests, np.intp)
        self.of_request[self.request_of_row] = self.of_row
        self._sizes = np.bincount(self.of_row)
        # Kish's effective count: a few heavy users tell less than as many equal ones.
        effective = len(users) ** 2 / max(1, int(np.square(self._sizes).sum()))
        self._degrees_of_freedom = max(1.0, effective - 1)

    def statistic(self, value: float, influence: Floats, cluster: Indices) -> Statistic:
        totals = np.bincount(cluster, influence, len(self._sizes)).astype(np.float64, copy=False)
        return Statistic(value, totals, self._degrees_of_freedom)

    def mean(self, values: Floats, cluster: Indices) -> Statistic:
        mean = float(values.mean())
        return self.statistic(mean, (values - mean) / len(values), cluster)


def _numbered(keys: NDArray[Any]) -> tuple[Indices, int]:
    distinct, numbers = np.unique(keys, return_inverse=True)
    return numbers, len(distinct)


def _student_quantile(tail: float, degrees: float) -> float:
    """The Cornish-Fisher expansion of Student's t about the normal quantile."""
    z = -NormalDist().inv_cdf(tail)
    return z + (z**3 + z) / (4 * degrees) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * degrees**2)
