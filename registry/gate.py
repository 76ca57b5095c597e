"""The gate: one failed check rejects a candidate, one unclear check makes it wait, and else it goes live."""

import numpy as np

from registry.artefact_checks import artefact_checks
from registry.checks import Check, Verdict
from registry.evidence import Evidence
from registry.quality_checks import quality_checks
from registry.shift_checks import shift_checks
from warmrank_core.measures.clusters import Clusters
from warmrank_core.settings import GateSettings

__all__ = ["Evidence", "decide", "shortfall"]


def shortfall(requests: int, positives: int, negatives: int, settings: GateSettings) -> str | None:
    """Why a holdout of this size cannot judge a candidate, or None if it can."""
    # The rarer class sets the precision, whichever it is; but where most rows are positive, as in a log of
    # purchases, a tenth as many negatives is accepted.
    needs = [
        ("requests", requests, settings.min_requests),
        ("positives", positives, settings.min_positives),
        ("negatives", negatives, max(1, settings.min_positives // 10)),
    ]
    lacking = [f"{have:,} of the {need:,} {name}" for name, have, need in needs if have < need]
    if not lacking:
        return None
    reason = f"the holdout has {' and '.join(lacking)} that the gate needs"
    if (positives == 0) != (negatives == 0):
        reason += f"; all {positives + negatives:,} examples are {'positive' if positives else 'negative'}"
    return reason


def decide(evidence: Evidence, settings: GateSettings) -> Verdict:
    clusters = Clusters(evidence.requests, evidence.users)
    size = _holdout_size(evidence, clusters, settings)
    if not size.passed:
        return Verdict("wait", size.explanation, [size])

    checks = [size, *artefact_checks(evidence, settings), *shift_checks(evidence)]
    quality = quality_checks(evidence, clusters, settings) if np.isfinite(evidence.candidate).all() else []
    checks += quality
    if failed := [check.explanation for check in checks if check.passed is False]:
        return Verdict("reject", failed[0], checks)
    if unclear := [check.explanation for check in checks if check.passed is None]:
        return Verdict("wait", unclear[0], checks)
    return Verdict("promote", quality[0].explanation, checks)


def _holdout_size(evidence: Evidence, clusters: Clusters, settings: GateSettings) -> Check:
    rows, positives = len(evidence.labels), int(np.count_nonzero(evidence.labels))
    lacking = shortfall(clusters.requests, positives, rows - positives, settings)
    return Check(
        "holdout size",
        None if lacking else True,
        value=positives,
        threshold=settings.min_positives,
        sample_size=rows,
        explanation=lacking
        or f"the holdout has {rows:,} examples, {positives:,} of them positive, "
        f"from {clusters.requests:,} requests by {clusters.users:,} users",
    )
