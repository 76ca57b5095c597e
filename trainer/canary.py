"""Ending a canary: it is rolled back as soon as it is clearly worse, and else goes live in due course."""

from registry import decisions
from registry.experiments import findings, with_result
from registry.records import Decision, State
from registry.registry import Registry
from registry.results import Scoreboard
from warmrank_core.clock import duration, to_us
from warmrank_core.settings import Settings


def judge_canary(
    registry: Registry, scoreboard: Scoreboard, settings: Settings, now_us: int
) -> Decision | None:
    def ended(state: State) -> Decision | None:
        if not (state.experiment and state.experiment.canary) or scoreboard.is_rebuilding:
            return None
        result = scoreboard.result(state)
        canary, age_us = result.arms[1], now_us - result.started_us
        if canary.verdict == "worse":
            reason = f"version {canary.version} did harm: the {findings(result)}"
            decision = decisions.rolled_back(state, state.live, registry.version, settings, now_us, reason)
        elif canary.users >= settings.gate.canary_users:
            decision = decisions.canary_passed(state, settings, now_us, f"now live: the {findings(result)}")
        elif age_us >= _patience_us(settings):
            reason = f"now live, with no sign of harm in {duration(age_us)}: the {findings(result)}"
            decision = decisions.canary_passed(state, settings, now_us, reason)
        else:
            return None
        return with_result(decision, result)

    return registry.decide(ended)


def _patience_us(settings: Settings) -> int:
    """Learning waits for a canary, so one with little traffic must end before that counts as a stall."""
    return to_us(settings.join.window_s + settings.gate.stall_s / 2)
