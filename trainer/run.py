"""One run: warm-start from the parent, learn what is new, measure, and let the gate decide."""

import time
from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from registry import decisions
from registry.checks import Verdict
from registry.evidence import Evidence
from registry.gate import decide
from registry.records import Decision, Lineage, SetAside, State, Version
from registry.registry import Registry
from trainer.evidence import Holdout, Served, latency_ms, prepare_to_serve
from trainer.export import export
from trainer.forget import drop_users
from trainer.model import Model, load_model
from trainer.plan import Plan, counts
from trainer.rules import strongest_rules
from trainer.train import rows_by_feature, train
from warmrank_core.arrays import Array
from warmrank_core.examples.tapes import Tapes
from warmrank_core.load_settings import with_overrides
from warmrank_core.measures.estimates import Quality
from warmrank_core.measures.quality import log_loss, measure
from warmrank_core.model.artefact import load_artefact
from warmrank_core.model.bundle import DamagedError
from warmrank_core.model.scorer import Scorer, probability
from warmrank_core.settings import Settings

# After this many looks without a clear answer the candidate is rejected, so that learning cannot wait for ever.
_MAX_WAITS = 5
# After this many rejections in a row, the data is taken to be at fault.
_MAX_REJECTIONS = 2


class Run:
    def __init__(
        self, plan: Plan, tapes: Tapes, registry: Registry, settings: Settings, clock: Callable[[], int]
    ) -> None:
        variant = settings.trainer.variants.get(plan.request.lineage, {})
        self._plan, self._tapes, self._registry, self._clock = plan, tapes, registry, clock
        self._settings = with_overrides(settings, variant)

    def execute(self) -> Decision | None:
        """Returns what was decided, or None if another decision has made this run's candidate obsolete."""
        started, plan, files = time.monotonic(), self._plan, self._registry.files
        folders = self._registry.state().folders
        if any(version and version not in folders for version in (plan.parent, plan.lineage.parent)):
            return None
        opening = plan.lineage.parent
        try:
            live = Scorer(load_artefact(files, folders[opening])) if opening else None
            opening = plan.parent
            model = load_model(files, folders[opening]) if opening else Model()
        except DamagedError as error:
            return self._discard(opening or 0, str(error))

        presence_before = {feature.name: feature.presence for feature in model.spec.features}
        drop_users(model, self._tapes.manifest.forgotten_users)
        trained = train(model, self._tapes, plan.train, self._settings)
        holdout = Holdout(self._tapes, plan.holdout)
        served = prepare_to_serve(model, export(model), trained, holdout, self._settings.serving.int8)
        evidence = self._evidence(model, served, live, holdout, presence_before)
        verdict = self._verdict(evidence)
        if verdict.outcome == "wait":
            return self._commit(lambda state: self._waited(state, verdict))

        folder = self._registry.new_folder()
        served.artefact.save(files, folder)
        model.save(files, folder)
        record = Version(
            version=0,
            parent=plan.parent,
            status="promoted" if verdict.outcome == "promote" else "rejected",
            reason=verdict.reason,
            created_us=self._clock(),
            lineage=plan.request.lineage,
            compared_with=plan.lineage.parent,
            trained_on=counts(plan.train),
            held_out=counts(plan.holdout),
            set_aside=plan.set_aside,
            shift_accepted=plan.shift_accepted,
            progress=plan.progress,
            quality=_quality(holdout, evidence.candidate),
            baseline_quality=None if evidence.live is None else _quality(holdout, evidence.live),
            shadowed_quality=_shadowed_quality(holdout),
            checks=tuple(verdict.checks),
            features=rows_by_feature(model, trained.changes),
            proposed_crosses=tuple(model.memory.proposed_crosses),
            kept_out=tuple(model.memory.kept_out),
            rules=tuple(strongest_rules(model)),
            int8=served.scorer.int8,
            seconds=round(time.monotonic() - started, 2),
        )
        decision = self._commit(lambda state: self._judged(state, record, folder))
        if decision is None:
            self._registry.delete_folder(folder)
        return decision

    def _evidence(
        self,
        model: Model,
        served: Served,
        live: Scorer | None,
        holdout: Holdout,
        presence_before: dict[str, float],
    ) -> Evidence:
        plan, learned = self._plan, counts(self._plan.train)
        return Evidence(
            labels=holdout.labels,
            requests=holdout.requests,
            users=holdout.users,
            candidate=probability(served.logits),
            live=probability(holdout.logits(live)) if live else None,
            slices=holdout.slices(model.spec),
            trained_label_rate=learned.positives / learned.examples,
            trained_examples=learned.examples,
            usual_label_rate=plan.lineage.usual_label_rate,
            # A feature's presence moves half way to each run's, so the shift itself is twice the move.
            feature_shifts={
                feature.name: 2 * (feature.presence - presence_before[feature.name])
                for feature in model.spec.features
                if feature.name in presence_before
            },
            shift_accepted=plan.shift_accepted,
            weights_finite=model.is_finite(),
            parity_error=served.parity_error,
            latency_ms=latency_ms(served.scorer, holdout.chunks[0]),
            live_latency_ms=latency_ms(live, holdout.chunks[0]) if live else None,
            attempt=plan.lineage.waits,
        )

    def _verdict(self, evidence: Evidence) -> Verdict:
        verdict = decide(evidence, self._settings.gate)
        if self._plan.is_challenger and evidence.live is not None:
            ours, theirs = (
                log_loss(evidence.labels, scores) or 0 for scores in (evidence.candidate, evidence.live)
            )
            if verdict.outcome == "promote" and ours < theirs:
                return replace(
                    verdict, reason=f"a challenger trained from scratch did better: {verdict.reason}"
                )
            return replace(
                verdict,
                outcome="reject",
                reason=f"a challenger trained from scratch did no better: {verdict.reason}",
            )
        if verdict.outcome == "wait" and evidence.attempt >= _MAX_WAITS:
            return replace(
                verdict,
                outcome="reject",
                reason=f"no clear answer in {_MAX_WAITS + 1} looks: {verdict.reason}",
            )
        return verdict

    def _commit(self, make: Callable[[State], Decision]) -> Decision | None:
        plan = self._plan
        return self._registry.decide(
            lambda state: make(state) if state.lineage(plan.request.lineage) == plan.lineage else None
        )

    def _waited(self, state: State, verdict: Verdict) -> Decision:
        """Looking again only once the data has grown by half keeps retries from wearing the gate down."""
        plan = self._plan
        lineage = plan.lineage
        if not plan.request.from_scratch:
            lineage = replace(
                self._retrying((len(plan.train) + len(plan.holdout)) // 2), waits=lineage.waits + 1
            )
        return decisions.waited(state, plan.request.lineage, lineage, verdict.reason, self._clock())

    def _judged(self, state: State, record: Version, folder: str) -> Decision:
        plan, settings, now_us = self._plan, self._settings, self._clock()
        record = replace(record, version=state.last_version + 1)
        if record.status == "promoted":
            return decisions.promoted(state, record, folder, settings, now_us)
        if plan.is_challenger or (plan.request.from_scratch and plan.lineage.promoted):
            learned = plan.lineage.progress.examples
            lineage = replace(plan.lineage, promotions_since_challenger=0, examples_at_challenger=learned)
        elif not plan.lineage.promoted:
            lineage = replace(self._retrying(len(plan.train) // 2), waits=0)
        else:
            lineage = replace(
                self._retrying(len(plan.holdout)), waits=0, rejections=plan.lineage.rejections + 1
            )
        if lineage.rejections >= _MAX_REJECTIONS:
            # The lineage steps over what these candidates learned, and goes on from their holdout.
            before = plan.lineage.progress
            reason = f"{lineage.rejections} candidates in a row that learned from it were rejected"
            span = SetAside(
                max(record.trained_on.from_us, before.until_us + 1), record.trained_on.to_us, reason
            )
            progress = replace(plan.progress, examples=before.examples, positives=before.positives, revised=0)
            state = decisions.with_set_aside(state, span, settings)
            lineage, record = (
                replace(lineage, progress=progress, rejections=0),
                replace(record, set_aside=(*record.set_aside, span)),
            )
        return decisions.rejected(state, record, folder, lineage, settings, now_us)

    def _retrying(self, more_requests: int) -> Lineage:
        progress = self._plan.progress
        return replace(self._plan.lineage, retry_at=(progress.generation, progress.position + more_requests))

    def _discard(self, version: int, cause: str) -> Decision | None:
        lookup = self._registry.version
        return self._commit(
            lambda state: decisions.without_damaged(state, version, cause, self._clock(), lookup)
        )


def _quality(holdout: Holdout, scores: Array) -> Quality:
    return measure(holdout.labels, np.nan_to_num(scores, nan=0.5), holdout.requests, holdout.users)


def _shadowed_quality(holdout: Holdout) -> Quality | None:
    scores = holdout.column("baseline_score")
    known = np.isfinite(scores)
    if not known.any():
        return None
    return measure(
        holdout.labels[known],
        scores[known],
        holdout.requests[known],
        holdout.users[known],
        probabilities=False,
    )
