"""A/B results that may be looked at as often as one likes.

The interval on an arm's lift is Robbins's normal-mixture confidence sequence around the delta-method
variance by user. With many users, the chance that any arm's interval ever misses is at most `alpha`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from warmrank_core.measures.estimates import Estimate

MIN_USERS = 100
MIN_EXPECTED_POSITIVES = 30
# The spread of lifts that the intervals are tightest for. They are valid for any.
TYPICAL_LIFT = 0.1
MISMATCH_ALPHA = 0.001
# The split test's prior, in users: enough to expect roughly the set shares, few enough to be overruled.
MISMATCH_PRIOR_USERS = 100


class UserTotals(NamedTuple):
    """One arm's examples and positives, one entry per user."""

    examples: ArrayLike
    positives: ArrayLike


class ArmResult(Struct, frozen=True, kw_only=True):
    arm: str | None  # None is control.
    users: int
    examples: int
    positives: int
    rate: float | None
    # Relative to control: 0.04 is 4% more actions per example. None until there are enough users.
    lift: Estimate | None = None
    verdict: Literal["better", "worse", "undecided"] = "undecided"


class Results(Struct, frozen=True):
    control: ArmResult
    arms: list[ArmResult]
    split_warning: str | None


def analyse(
    totals: Mapping[str | None, UserTotals], shares: Sequence[tuple[str, float]], alpha: float = 0.05
) -> Results:
    """`totals` is keyed by what `arm_of` returns for these shares. An arm with no users may be absent."""
    nobody = UserTotals([], [])
    control = _Rate(totals.get(None, nobody))
    arms = []
    for arm, _ in shares:
        rate = _Rate(totals.get(arm, nobody))
        arms.append(rate.result(arm, _lift(rate, control, alpha / len(shares))))
    users = {arm.arm: arm.users for arm in arms} | {None: control.users}
    return Results(control.result(None, None), arms, split_warning(users, shares))


def split_warning(users: Mapping[str | None, int], shares: Sequence[tuple[str, float]]) -> str | None:
    """Says so if users did not divide as set, which means that one arm loses or misreports traffic.

    The evidence is a Dirichlet-multinomial Bayes factor, so by Ville's inequality a fair split raises this
    with probability under `MISMATCH_ALPHA`, however often it is asked.
    """
    planned: list[tuple[str | None, float]] = [(None, 1 - sum(share for _, share in shares)), *shares]
    planned = [(arm, share) for arm, share in planned if share > 1e-9]
    total = sum(users.get(arm, 0) for arm, _ in planned)
    log_evidence = math.lgamma(MISMATCH_PRIOR_USERS) - math.lgamma(MISMATCH_PRIOR_USERS + total)
    for arm, share in planned:
        count, prior = users.get(arm, 0), MISMATCH_PRIOR_USERS * share
        log_evidence += math.lgamma(prior + count) - math.lgamma(prior) - count * math.log(share)
    if log_evidence < -math.log(MISMATCH_ALPHA):
        return None
    split = ", ".join(
        f"{arm or 'control'} has {users.get(arm, 0) / total:.1%} (set: {share:.1%})" for arm, share in planned
    )
    return f"the {total:,} users are not split as set, so the results may be biased: {split}"


class _Rate:
    """Positives per example, and that ratio's variance by user."""

    def __init__(self, totals: UserTotals) -> None:
        examples, positives = (np.asarray(column, np.float64) for column in totals)
        self.users, self.examples, self.positives = len(examples), int(examples.sum()), int(positives.sum())
        self.value = self.positives / max(1, self.examples)
        self.variance = float(np.square(positives - self.value * examples).sum()) / max(1, self.examples) ** 2

    def result(self, arm: str | None, lift: Estimate | None) -> ArmResult:
        return ArmResult(
            arm=arm,
            users=self.users,
            examples=self.examples,
            positives=self.positives,
            rate=self.value if self.examples else None,
            lift=lift,
            verdict="better" if lift and lift.low > 0 else "worse" if lift and lift.high < 0 else "undecided",
        )


def _lift(arm: _Rate, control: _Rate, alpha: float) -> Estimate | None:
    expected_positives = control.value * min(arm.examples, control.examples)
    if min(arm.users, control.users) < MIN_USERS or expected_positives < MIN_EXPECTED_POSITIVES:
        return None
    ratio = arm.value / control.value
    # A small arm that is unlucky also looks steadier than it is, so no spread is taken as below control's.
    arm_variance = max(arm.variance, control.variance * control.users / arm.users)
    variance = (arm_variance + max(1, ratio**2) * control.variance) / control.value**2
    if variance == 0:
        return None
    information = TYPICAL_LIFT**2 / variance
    margin = math.sqrt(variance * (1 + 1 / information) * math.log((1 + information) / alpha**2))
    return Estimate(ratio - 1, max(-1.0, ratio - 1 - margin), ratio - 1 + margin)
