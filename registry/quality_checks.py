"""Checks on how well the candidate predicts the holdout, paired by user with what it would replace.

Log loss carries the burden of proof. The other measures are noisier or favour the model that chose the
logged order, so they object only to harm that is both clear and large.
"""

import math

import numpy as np
from numpy.typing import NDArray

from registry.checks import Check
from registry.evidence import Evidence
from warmrank_core.measures.clusters import Clusters
from warmrank_core.measures.estimates import Estimate
from warmrank_core.measures.judged import Judged
from warmrank_core.settings import GateSettings

# The chance that a one-sided bound is wrong: to promote, to rule out twice the tolerated rise, to object.
PROMOTION_TAIL = 0.05
WORST_CASE_TAIL = 0.005
OBJECTION_TAIL = 0.01

# A model of pure noise can line up with the truth by luck, and so beat a constant by a hair.
MIN_GAIN = 0.005
CHANCE_AUC = 0.55
MAX_AUC_FALL = 0.01
MAX_NDCG_FALL = 0.02
MAX_MISCALIBRATION = 2.0
MAX_SLICE_RISE = 0.05
MIN_SLICE_CLASS = 30
SIGNAL = "signal"


def quality_checks(evidence: Evidence, clusters: Clusters, settings: GateSettings) -> list[Check]:
    """The check that decides most comes first."""

    def constant(rate: float) -> Judged:
        return Judged(evidence.labels, np.full(len(evidence.labels), rate), clusters)

    # These shares have a finite sum, so endless retries add under two thirds to the first look's risk.
    share = 1 / (evidence.attempt + 1) ** 2
    candidate = Judged(evidence.labels, evidence.candidate, clusters)
    # A live version that gives NaN is no yardstick, and must not block its own replacement.
    if evidence.live is None or not np.isfinite(evidence.live).all():
        best_constant = constant(float(candidate.labels.mean()))
        return [_beats_constant(candidate, best_constant, share), _calibration(candidate, None)]

    live = Judged(evidence.labels, evidence.live, clusters)
    return [
        _log_loss(candidate, live, settings.max_loss_rise, share),
        _worst_case(candidate, live, 2 * settings.max_loss_rise, share),
        _floor(candidate, live, constant(evidence.trained_label_rate)),
        _signal(candidate, live, evidence.usual_auc, share),
        _auc(candidate, live),
        _ndcg(candidate, live),
        _calibration(candidate, live),
        *_slices(candidate, live, evidence.slices),
    ]


def _beats_constant(candidate: Judged, constant: Judged, share: float) -> Check:
    rise = _loss_rise(candidate, constant, PROMOTION_TAIL * share)
    passed: bool | None = True
    finding = "clearly better"
    if rise.value > -MIN_GAIN:
        passed, finding = False, f"a first version must be at least {MIN_GAIN:.1%} lower"
    elif rise.high >= 0:
        passed, finding = None, "that could be chance, so more data is needed"
    words = f"{_loss_words(candidate, constant, 'the best constant', rise)}: {finding}"
    return _loss_check("constant predictor", passed, candidate, constant, rise, -MIN_GAIN, words)


def _log_loss(candidate: Judged, live: Judged, tolerated: float, share: float) -> Check:
    rise = _loss_rise(candidate, live, PROMOTION_TAIL * share)
    passed: bool | None = None
    finding = f"more data is needed to rule out a rise of {tolerated:.2%}"
    if rise.high < tolerated:
        passed, finding = True, f"within the {tolerated:.2%} rise allowed"
    elif rise.value > tolerated and _loss_rise(candidate, live, OBJECTION_TAIL).low > 0:
        passed, finding = False, "clearly worse"
    words = f"{_loss_words(candidate, live, 'the live version', rise)}: {finding}"
    return _loss_check("log loss", passed, candidate, live, rise, tolerated, words)


def _worst_case(candidate: Judged, live: Judged, limit: float, share: float) -> Check:
    """When the two models differ widely the bounds are wide, and one in twenty would be too often wrong."""
    tail = WORST_CASE_TAIL * share
    rise = _loss_rise(candidate, live, tail)
    passed = True if rise.high < limit else None
    words = (
        f"with {100 * (1 - tail):.4g}% confidence log loss changes by {rise.high:+.2%} at worst: "
        f"{'under' if passed else 'more data is needed to bring that under'} {limit:+.2%}"
    )
    return _loss_check("worst case", passed, candidate, live, rise, limit, words)


def _floor(candidate: Judged, live: Judged, constant: Judged) -> Check:
    """When tastes turn, every model can trail a constant. One that is catching up must still go live."""
    rise = _loss_rise(candidate, constant, OBJECTION_TAIL)
    words = _loss_words(candidate, constant, "a constant", rise)
    passed: bool | None = True
    if rise.value > -MIN_GAIN and candidate.auc.value < min(CHANCE_AUC, live.auc.value - MAX_AUC_FALL):
        passed = False
        words += f", and AUC is {candidate.auc.value:.3f}: it has learned next to nothing"
    elif rise.low > 0 and _loss_rise(candidate, live, PROMOTION_TAIL).high >= 0:
        passed = None
        words += ": worse than no model, and not clearly better than the live version"
    return _loss_check("constant predictor", passed, candidate, constant, rise, 0, words)


def _signal(candidate: Judged, live: Judged, usual_auc: float | None, share: float) -> Check:
    """On wrong labels, a model that has learned to say nothing beats a good one in log loss.

    So where the live version has lost its skill, a candidate must rank better. It can only if tastes turned.
    """
    ours, theirs = candidate.auc.estimate(OBJECTION_TAIL), live.auc.estimate(OBJECTION_TAIL)
    half_usual = (0.5 + (usual_auc or 0.5)) / 2
    usual = f" (usually {usual_auc:.3f})" if usual_auc else ""
    words = f"on this holdout the live version's AUC is {theirs.value:.3f}{usual}"
    passed: bool | None = True
    has_some_skill = theirs.low > 0.5 and theirs.high >= half_usual
    # Where only part of the holdout is wrong, the live version keeps some skill and still loses in log loss.
    has_slipped = theirs.high < (usual_auc or 0.5) and ours.value < theirs.value
    if has_some_skill and not has_slipped:
        words += ": the labels make sense to it"
    elif _ranking_gain(candidate, live, OBJECTION_TAIL * share) > 0:
        words += ", and the candidate ranks clearly better"
    else:
        passed = None if ours.low > 0.5 else False
        words += f", and the candidate ranks no better (AUC {ours.value:.3f}): the labels may be wrong"
    return _check(SIGNAL, passed, usual_auc or 0.5, theirs, half_usual, len(live.labels), words)


def _ranking_gain(candidate: Judged, live: Judged, tail: float) -> float:
    """A lower bound. AUC also rewards knowing who acts, which outlives labels put on the wrong items."""
    has_lists = len(live.labels) >= 2 * live.clusters.requests
    return (candidate.ndcg() - live.ndcg() if has_lists else candidate.auc - live.auc).estimate(tail).low


def _auc(candidate: Judged, live: Judged) -> Check:
    change = (candidate.auc - live.auc).estimate(OBJECTION_TAIL)
    passed = change.high >= -MAX_AUC_FALL
    finding = f"{'not ' if passed else ''}clearly more than {MAX_AUC_FALL} lower"
    return _order_check("AUC", passed, candidate, live.auc.value, change, MAX_AUC_FALL, finding)


def _ndcg(candidate: Judged, live: Judged) -> Check:
    """Logged order flatters the live version's NDCG, so a fall counts only if AUC falls with it."""
    live_ndcg = live.ndcg()
    change = (candidate.ndcg() - live_ndcg).estimate(OBJECTION_TAIL)
    passed, finding = True, f"not clearly more than {MAX_NDCG_FALL} lower"
    if change.high < -MAX_NDCG_FALL:
        passed = (candidate.auc - live.auc).estimate(OBJECTION_TAIL).high >= 0
        finding = "lower, but AUC is not" if passed else "clearly lower, and so is AUC"
    return _order_check("NDCG@10", passed, candidate, live_ndcg.value, change, MAX_NDCG_FALL, finding)


def _calibration(candidate: Judged, live: Judged | None) -> Check:
    """When the label rate jumps, both models are off; that counts against neither."""
    ratio = candidate.calibration.estimate(OBJECTION_TAIL)
    live_ratio = None if live is None else live.calibration.value
    factor = MAX_MISCALIBRATION
    if live_ratio is not None:
        factor = max(factor, live_ratio, 1 / live_ratio if live_ratio else math.inf)
    passed = ratio.low <= factor and ratio.high >= 1 / factor
    beside = "" if live_ratio is None else f" (live: {live_ratio:.2f})"
    return Check(
        "calibration",
        passed,
        value=ratio.value,
        baseline=1 if live_ratio is None else live_ratio,
        threshold=factor if ratio.value > 1 else 1 / factor,
        sample_size=len(candidate.labels),
        low=ratio.low,
        high=ratio.high,
        explanation=f"it predicts {ratio.value:.2f} positives for each one observed{beside}: "
        f"{'not ' if passed else ''}clearly outside {1 / factor:.2f} to {factor:.2f}",
    )


def _slices(candidate: Judged, live: Judged, slices: dict[str, NDArray[np.bool_]]) -> list[Check]:
    checks = []
    for name, rows in slices.items():
        size, positives = int(rows.sum()), int(candidate.labels[rows].sum())
        if min(positives, size - positives) < MIN_SLICE_CLASS:
            continue
        ours, theirs = candidate.log_loss_of(rows), live.log_loss_of(rows)
        rise = ours.rise_over(theirs).estimate(OBJECTION_TAIL / len(slices))
        passed = rise.value <= MAX_SLICE_RISE or rise.low <= MAX_SLICE_RISE / 2
        words = (
            f"on {name} ({size:,} examples), log loss is {ours.value:.4f} against {theirs.value:.4f} for the "
            f"live version, {_span(rise)}: {'no clear harm' if passed else 'clearly worse'}"
        )
        checks.append(
            _check(
                f"slice: {name}",
                passed,
                theirs.value,
                _scaled(rise, theirs.value),
                theirs.value * (1 + MAX_SLICE_RISE),
                size,
                words,
            )
        )
    return checks


def _loss_rise(candidate: Judged, baseline: Judged, tail: float) -> Estimate:
    return candidate.log_loss.rise_over(baseline.log_loss).estimate(tail)


def _span(rise: Estimate) -> str:
    return f"a change of {rise.value:+.2%} ({rise.low:+.2%} to {rise.high:+.2%})"


def _loss_words(candidate: Judged, baseline: Judged, name: str, rise: Estimate) -> str:
    ours, theirs = candidate.log_loss.value, baseline.log_loss.value
    return f"log loss is {ours:.4f} against {theirs:.4f} for {name}, {_span(rise)}"


def _loss_check(
    name: str, passed: bool | None, candidate: Judged, other: Judged, rise: Estimate, limit: float, words: str
) -> Check:
    baseline = other.log_loss.value
    loss = _scaled(rise, baseline)
    return _check(name, passed, baseline, loss, baseline * (1 + limit), len(candidate.labels), words)


def _order_check(
    name: str, passed: bool, candidate: Judged, live: float, change: Estimate, max_fall: float, finding: str
) -> Check:
    ours = Estimate(live + change.value, live + change.low, live + change.high)
    words = (
        f"{name} is {ours.value:.4f} against {live:.4f} for the live version, a change of "
        f"{change.value:+.4f} ({change.low:+.4f} to {change.high:+.4f}): {finding}"
    )
    return _check(name, passed, live, ours, live - max_fall, len(candidate.labels), words)


def _scaled(rise: Estimate, baseline: float) -> Estimate:
    """A record keeps value, bounds, baseline and threshold in one unit, so that they compare at a glance."""
    return Estimate(baseline * (1 + rise.value), baseline * (1 + rise.low), baseline * (1 + rise.high))


def _check(
    name: str, passed: bool | None, baseline: float, ours: Estimate, threshold: float, size: int, words: str
) -> Check:
    return Check(name, passed, ours.value, baseline, threshold, size, ours.low, ours.high, words)
