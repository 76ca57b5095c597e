"""What the gate's verdict means for a lineage: when it tries again, and when it steps over its data."""

from msgspec.structs import replace

from registry import decisions
from registry.artefact_checks import CHECKS_OF_SERVING
from registry.checks import Verdict
from registry.evidence import Evidence
from registry.gate import decide
from registry.quality_checks import SIGNAL
from registry.records import MAIN, Decision, Lineage, SetAside, State, Version
from trainer.plan import Plan
from warmrank_core.measures.quality import log_loss
from warmrank_core.settings import Settings

# After this many looks without a clear answer the candidate is rejected, or learning could wait for ever.
_MAX_WAITS = 5
# After this many rejections in a row, the data is taken to be at fault.
_MAX_REJECTIONS = 2


def reach(plan: Plan, evidence: Evidence, settings: Settings) -> Verdict:
    verdict = decide(evidence, settings.gate)
    if plan.is_challenger and evidence.live is not None:
        ours, theirs = (log_loss(evidence.labels, it) or 0 for it in (evidence.candidate, evidence.live))
        if verdict.outcome == "promote" and ours < theirs:
            return replace(verdict, reason=f"a challenger trained from scratch did better: {verdict.reason}")
        reason = f"a challenger trained from scratch did not prove better: {verdict.reason}"
        return replace(verdict, outcome="reject", reason=reason)
    if verdict.outcome == "wait" and evidence.attempt >= _MAX_WAITS and _is_new_look(plan):
        reason = f"no clear answer in {evidence.attempt + 1} looks: {verdict.reason}"
        return replace(verdict, outcome="reject", reason=reason)
    return verdict


def waited(state: State, plan: Plan, verdict: Verdict, settings: Settings, now_us: int) -> Decision:
    lineage = _looking_again(plan, settings) if _is_new_look(plan) else plan.lineage
    return decisions.waited(state, plan.request.lineage, lineage, verdict.reason, now_us)


def judged(state: State, plan: Plan, record: Version, folder: str, settings: Settings) -> Decision:
    record = replace(record, version=state.last_version + 1)
    if record.status == "promoted":
        return decisions.promoted(state, record, folder, settings, record.created_us)
    lineage = _after_rejection(plan, record, settings)
    if lineage.rejections >= _MAX_REJECTIONS:
        # The lineage steps over what these candidates learned, and goes on from their holdout.
        before, learned = lineage.progress, record.trained_on
        progress = replace(
            plan.progress,
            examples=before.examples,
            positives=before.positives,
            revised=0,
            usual_label_rate=plan.usual_label_rate or plan.progress.usual_label_rate,
        )
        lineage = replace(lineage, progress=progress, rejections=0)
        reason = f"{_MAX_REJECTIONS} candidates in a row that learned from it were rejected"
        from_us = (
            max(learned.from_us, before.until_us + 1) if learned.to_us > before.until_us else learned.from_us
        )
        span = SetAside(from_us, learned.to_us, reason)
        record = replace(record, set_aside=(*record.set_aside, span))
        # A variant's failure may be its own, and a restart's span holds what the parent learned well.
        if record.lineage == MAIN and (record.parent == lineage.parent or from_us > before.until_us):
            state = decisions.with_set_aside(state, span, settings)
    return decisions.rejected(state, record, folder, lineage, settings, record.created_us)


def _after_rejection(plan: Plan, record: Version, settings: Settings) -> Lineage:
    lineage = plan.lineage
    if plan.is_challenger or (plan.request.from_scratch and lineage.promoted):
        return replace(
            lineage, promotions_since_challenger=0, examples_at_challenger=lineage.progress.examples
        )
    if not _is_new_look(plan):
        return lineage
    failed = {check.name for check in record.checks if check.passed is False}
    if not lineage.promoted or failed.intersection(CHECKS_OF_SERVING):
        return replace(_looking_again(plan, settings), waits=0)
    # A holdout that makes sense to neither model says nothing about the examples before it.
    if SIGNAL in failed:
        return _looking_again(plan, settings)
    return replace(_retrying(plan, len(plan.holdout)), waits=0, rejections=lineage.rejections + 1)


def _is_new_look(plan: Plan) -> bool:
    """An operator who asks again on much the same data uses up no looks, and gets no data set aside."""
    is_aside = plan.request.from_scratch and bool(plan.lineage.promoted)
    return not is_aside and (plan.progress.generation, plan.progress.position) >= plan.lineage.retry_at


def _looking_again(plan: Plan, settings: Settings) -> Lineage:
    """Looking only once the evidence has grown by half keeps retries from wearing the gate down."""
    more = min(max(plan.fresh, len(plan.holdout)) // 2, settings.gate.max_holdout_requests)
    return replace(_retrying(plan, more), waits=plan.lineage.waits + 1)


def _retrying(plan: Plan, more_requests: int) -> Lineage:
    return replace(plan.lineage, retry_at=(plan.progress.generation, plan.progress.position + more_requests))
