"""Checks that the data itself is sound. A model trained on broken logs wins on a holdout of broken logs."""

import numpy as np

from registry.checks import Check
from registry.evidence import Evidence

# Ratios, because real label rates wander far beyond binomial noise. Better ranking alone can double one.
LOWEST_RATE_RATIO = 0.5
HIGHEST_RATE_RATIO = 3.0
MAX_PRESENCE_FALL = 0.5


def shift_checks(evidence: Evidence) -> list[Check]:
    checks = []
    if evidence.usual_label_rate:
        usual, accepted = evidence.usual_label_rate, evidence.shift_accepted
        rows, trained_rows = len(evidence.labels), evidence.trained_examples
        held_out = int(np.count_nonzero(evidence.labels)) / rows
        checks += [
            _label_rate(
                "training", evidence.trained_label_rate, usual, accepted, trained_rows, if_shifted=False
            ),
            # A shifted holdout shows nothing against the candidate, but cannot vouch for it either.
            _label_rate("holdout", held_out, usual, accepted, rows, if_shifted=None),
        ]
    if evidence.feature_shifts:
        checks.append(_features(evidence))
    return checks


def label_rate_shifted(rate: float, usual: float) -> bool:
    return not LOWEST_RATE_RATIO * usual <= rate <= HIGHEST_RATE_RATIO * usual


def _label_rate(
    part: str, rate: float, usual: float, accepted: bool, rows: int, *, if_shifted: bool | None
) -> Check:
    shifted = label_rate_shifted(rate, usual)
    explanation = f"{rate:.2%} of the {part} examples are positive, against a usual {usual:.2%}"
    if shifted and accepted:
        explanation += "; this shift is accepted"
    elif shifted:
        cause = (
            "action logging may be broken" if rate < usual else "bots or lost impressions may be the cause"
        )
        explanation += f": {cause}. A real shift passes once it has lasted or is accepted"
    return Check(
        f"{part} label rate",
        if_shifted if shifted and not accepted else True,
        value=rate,
        baseline=usual,
        threshold=usual * (LOWEST_RATE_RATIO if rate < usual else HIGHEST_RATE_RATIO),
        sample_size=rows,
        explanation=explanation,
    )


def _features(evidence: Evidence) -> Check:
    """A feature that goes missing costs one more look: time for a glitch to pass, yet no lasting block."""
    name, change = min(evidence.feature_shifts.items(), key=lambda shift: shift[1])
    gone = change < -MAX_PRESENCE_FALL
    waits = gone and evidence.attempt == 0 and not evidence.shift_accepted
    explanation = f"none of {len(evidence.feature_shifts):,} features is present less often than usual"
    if change < 0:
        explanation = f'the share of examples with feature "{name}" fell by {-100 * change:.1f} points'
        if gone:
            explanation += "; waiting to see if that lasts" if waits else "; taken as lasting"
        else:
            explanation += ", the most of any feature"
    return Check(
        "features",
        None if waits else True,
        value=change,
        baseline=0,
        threshold=-MAX_PRESENCE_FALL,
        sample_size=len(evidence.labels),
        explanation=explanation,
    )
