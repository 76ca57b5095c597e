"""Measured quality as it is stored and shown. Reading it needs no NumPy."""

from msgspec import Struct


class Estimate(Struct, frozen=True):
    """A value and its interval."""

    value: float
    low: float
    high: float


class Quality(Struct, frozen=True, kw_only=True):
    """How well one set of scores did, with 95% intervals by user. None where a measure is undefined."""

    log_loss: Estimate | None = None
    auc: Estimate | None = None
    ndcg: Estimate | None = None
    calibration: Estimate | None = None
    examples: int
    positives: int
    requests: int
    users: int


class Difference(Struct, frozen=True, kw_only=True):
    """One set of scores less another on the same rows, with 95% intervals paired by user."""

    loss_rise: Estimate | None = None  # Relative: 0.01 is a log loss 1% higher.
    auc: Estimate | None = None
    ndcg: Estimate | None = None
