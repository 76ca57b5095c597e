"""One run: warm-start from the parent, learn what is new, measure, and let the gate decide."""

import time
from collections.abc import Callable

import numpy as np

from registry import decisions
from registry.evidence import Evidence
from registry.records import Decision, State, Version
from registry.registry import Registry
from trainer import verdicts
from trainer.evidence import Holdout, Served, latency_ms, prepare_to_serve
from trainer.follow import brief
from trainer.forget import drop_users
from trainer.model import Model, load_model
from trainer.plan import Plan, counts, has_new_orders
from trainer.rules import strongest_rules
from trainer.team import ALONE, Team
from trainer.train import rows_by_feature, train
from warmrank_core.arrays import Array
from warmrank_core.clock import to_us
from warmrank_core.examples.tapes import Tapes
from warmrank_core.features.spec import Spec
from warmrank_core.load_settings import with_overrides
from warmrank_core.measures.estimates import Quality
from warmrank_core.measures.quality import measure
from warmrank_core.model.artefact import load_artefact
from warmrank_core.model.bundle import DamagedError
from warmrank_core.model.scorer import Scorer, probability
from warmrank_core.settings import Settings

# A fall in skill is real once it has outlasted this many looks, and gate.shift_lasts_s.
_LOOKS_TO_LAST = 2


class Run:
    def __init__(
        self,
        plan: Plan,
        tapes: Tapes,
        registry: Registry,
        settings: Settings,
        clock: Callable[[], int],
        team: Team = ALONE,
    ) -> None:
        variant = settings.trainer.variants.get(plan.request.lineage, {})
        self._plan, self._tapes, self._registry, self._clock = plan, tapes, registry, clock
        self._settings, self._team = with_overrides(settings, variant), team

    def execute(self) -> Decision | None:
        """Returns what was decided, or None if another decision has made this run's candidate obsolete."""
        started, plan, files = time.monotonic(), self._plan, self._registry.files
        folders = self._registry.state().folders
        if any(version and version not in folders for version in (plan.parent, plan.lineage.parent)):
            return None
        brief(self._team, self._tapes, folders[plan.parent] if plan.parent else None, self._settings)
        opening = plan.lineage.parent
        try:
            live = Scorer(load_artefact(files, folders[opening])) if opening else None
            opening = plan.parent
            model = load_model(files, folders[opening]) if opening else Model()
        except DamagedError as error:
            return self._discard(opening or 0, str(error))
        self._team.meet()

        before = model.spec
        drop_users(model, self._tapes.manifest.forgotten_users)
        trained = train(model, self._tapes, plan.train, self._settings, team=self._team)
        holdout = Holdout(self._tapes, plan.holdout)
        served = prepare_to_serve(model, trained, holdout, live, self._settings.serving.int8)
        evidence = self._evidence(
            model, served, live, holdout, _presence_shifts(before, model.spec, trained.chunks)
        )
        verdict = verdicts.reach(plan, evidence, self._settings)
        if verdict.outcome == "wait":
            return self._commit(
                lambda state: verdicts.waited(state, plan, verdict, self._settings, self._clock())
            )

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
        decision = self._commit(lambda state: verdicts.judged(state, plan, record, folder, self._settings))
        if decision is None:
            self._registry.delete_folder(folder)
        return decision

    def _evidence(
        self,
        model: Model,
        served: Served,
        live: Scorer | None,
        holdout: Holdout,
        feature_shifts: dict[str, float],
    ) -> Evidence:
        plan, learned = self._plan, counts(self._plan.train)
        return Evidence(
            labels=holdout.labels,
            requests=holdout.requests,
            users=holdout.users,
            candidate=probability(served.logits),
            live=None if served.live_logits is None else probability(served.live_logits),
            slices=holdout.slices(model.spec),
            trained_label_rate=learned.positives / learned.examples,
            trained_examples=learned.examples,
            usual_label_rate=plan.usual_label_rate,
            usual_auc=self._usual_auc(),
            feature_shifts=feature_shifts,
            shift_accepted=plan.shift_accepted,
            weights_finite=model.is_finite(),
            parity_error=served.parity_error,
            latency_ms=latency_ms(served.scorer, holdout.chunks[0]),
            live_latency_ms=latency_ms(live, holdout.chunks[0]) if live else None,
            attempt=plan.lineage.waits,
        )

    def _usual_auc(self) -> float | None:
        lineage, accepted_until_us = self._plan.lineage, self._registry.state().accepted_us[1]
        if lineage.parent is None or accepted_until_us > lineage.progress.until_us:
            return None
        stale_us = self._clock() - (lineage.promoted_us or 0)
        if lineage.waits >= _LOOKS_TO_LAST and stale_us >= to_us(self._settings.gate.shift_lasts_s):
            return None
        auc = self._registry.version(lineage.parent).quality.auc
        return auc.value if auc else None

    def _commit(self, make: Callable[[State], Decision]) -> Decision | None:
        def unless_obsolete(state: State) -> Decision | None:
            has_moved = state.lineage(self._plan.request.lineage) != self._plan.lineage
            return None if has_moved or has_new_orders(self._tapes) else make(state)

        return self._registry.decide(unless_obsolete)

    def _discard(self, version: int, cause: str) -> Decision | None:
        lookup = self._registry.version
        return self._commit(
            lambda state: decisions.without_damaged(state, version, cause, self._clock(), lookup)
        )


def _presence_shifts(before: Spec, after: Spec, chunks: int) -> dict[str, float]:
    """A feature's presence moves half way to each chunk's, so its move is only part of the shift."""
    usual = {feature.name: feature.presence for feature in before.features}
    return {
        f.name: (f.presence - usual[f.name]) / (1 - 0.5**chunks) for f in after.features if f.name in usual
    }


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
