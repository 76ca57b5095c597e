"""Starting and stopping an experiment."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from registry import decisions
from registry.records import CONTROL, MAIN, Arm, ArmResult, Decision, Experiment, Result, State
from warmrank_core.errors import WarmrankError
from warmrank_core.settings import Settings

_NAME = re.compile(r"[\w.-]{1,64}")
_NUMBER = re.compile(r"[1-9][0-9]{0,8}")


def started(
    state: State, name: str, shares: Mapping[str, float], settings: Settings, now_us: int
) -> Decision:
    if state.experiment:
        raise WarmrankError(f"{state.experiment.name} is still running; see `warmrank experiment stop`")
    if state.live is None:
        raise WarmrankError("there is no live version to be the control; see `warmrank status`")
    if not _NAME.fullmatch(name):
        raise WarmrankError("an experiment's name is up to 64 letters, digits, dots, hyphens and underscores")
    if not shares:
        raise WarmrankError("an experiment needs an arm, such as 7=5% for version 7")
    arms = tuple(_arm(state, arm, share, settings) for arm, share in shares.items())
    if (total := sum(shares.values())) > 1 - 1e-9:
        raise WarmrankError(f"the arms take {100 * total:g}% of users, which leaves none for the control")
    split = ", ".join(f"{100 * arm.share:g}% of users get {_served(state, arm)}" for arm in arms)
    after = replace(state, experiment=Experiment(name, arms, now_us))
    return Decision("experiment", now_us, f"{name} started: {split}", after)


def running(state: State) -> Experiment:
    if state.experiment is None:
        raise WarmrankError("no experiment is running")
    return state.experiment


def stopped(
    state: State, result: Result, lookup: decisions.Lookup, settings: Settings, now_us: int
) -> Decision:
    """A canary that is stopped has not passed, and must not stay the parent of the next version."""
    if result.canary:
        reason = f"an operator stopped {result.name}: {findings(result)}"
        decision = decisions.rolled_back(state, state.live, lookup, settings, now_us, reason)
    else:
        after = decisions.pruned(replace(state, experiment=None), settings)
        decision = Decision("experiment", now_us, f"{result.name} stopped: {findings(result)}", after)
    return with_result(decision, result)


def with_result(decision: Decision, result: Result) -> Decision:
    return replace(decision, result=replace(result, stopped_us=decision.at_us))


def findings(result: Result) -> str:
    return "; ".join(map(_finding, result.arms[1:]))


def _finding(arm: ArmResult) -> str:
    subject = f"{'version ' if arm.name.isdecimal() else ''}{arm.name} has had {arm.users:,} users"
    if arm.lift is None:
        return f"{subject}, too few to compare"
    lift = f"{arm.lift.value:+.1%} ({arm.lift.low:+.1%} to {arm.lift.high:+.1%})"
    return f"{subject}, with a lift of {lift}: {arm.verdict}"


def _arm(state: State, name: str, share: float, settings: Settings) -> Arm:
    if not 0 < share < 1:
        raise WarmrankError(f"the share of {name} is {share:g}; give one between 0 and 1, as in 0.05 or 5%")
    if _NUMBER.fullmatch(name):
        decisions.require_folder(state, int(name))
        return Arm(name, share, int(name))
    variants = sorted({*settings.trainer.variants, *state.lineages} - {MAIN, CONTROL})
    if name not in variants:
        raise WarmrankError(
            f'"{name}" is neither the number of a version nor a variant '
            f"(trainer.variants has: {', '.join(variants) or 'none'})"
        )
    if state.lineage(name).parent is None:
        raise WarmrankError(f"no version of the variant {name} has passed the gate yet")
    return Arm(name, share, None)


def _served(state: State, arm: Arm) -> str:
    return f"version {arm.version}" if arm.version else f"{arm.name} (now version {state.version_of(arm)})"
