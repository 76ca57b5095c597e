"""Checks that the candidate is fit to serve at all, however well it ranks."""

import numpy as np

from registry.checks import Check
from registry.evidence import Evidence
from warmrank_core.settings import GateSettings

MAX_PARITY_ERROR = 1e-3
# Two timings of one model on a busy machine differ by about this much.
TIMING_NOISE = 1.25
# No examples are to blame when one of these fails.
CHECKS_OF_SERVING = ("parity", "latency")


def artefact_checks(evidence: Evidence, settings: GateSettings) -> list[Check]:
    latency = _latency(evidence.latency_ms, evidence.live_latency_ms, settings.max_latency_ms)
    return [_finite_weights(evidence), _parity(evidence), latency]


def _finite_weights(evidence: Evidence) -> Check:
    rows = len(evidence.candidate)
    broken = rows - int(np.isfinite(evidence.candidate).sum())
    weights = "every weight is finite" if evidence.weights_finite else "some weights are NaN or infinite"
    return Check(
        "finite weights",
        evidence.weights_finite and not broken,
        value=broken,
        threshold=0,
        sample_size=rows,
        explanation=f"{weights}, and {broken:,} of {rows:,} scores are NaN or infinite",
    )


def _parity(evidence: Evidence) -> Check:
    return Check(
        "parity",
        evidence.parity_error <= MAX_PARITY_ERROR,
        value=evidence.parity_error,
        baseline=0,
        threshold=MAX_PARITY_ERROR,
        sample_size=len(evidence.candidate),
        explanation=f"served logits differ from the trainer's by up to {evidence.parity_error:.2g}; "
        f"the limit is {MAX_PARITY_ERROR:g}",
    )


def _latency(latency_ms: float, live_ms: float | None, max_ms: float) -> Check:
    limit_ms = max(max_ms, TIMING_NOISE * (live_ms or 0))
    live = "" if live_ms is None else f" (live: {live_ms:.1f} ms)"
    source = "gate.max_latency_ms" if limit_ms == max_ms else "as the live version is slow here too"
    return Check(
        "latency",
        latency_ms <= limit_ms,
        value=latency_ms,
        baseline=live_ms,
        threshold=limit_ms,
        sample_size=200,
        explanation=f"scoring 200 candidates takes {latency_ms:.1f} ms{live}; "
        f"the limit is {limit_ms:.1f} ms ({source})",
    )
