"""Each kind of decision, as a function from the state before it."""

from collections.abc import Callable

from msgspec.structs import replace

from registry.records import MAIN, Arm, Decision, Experiment, Lineage, Progress, SetAside, State, Version
from warmrank_core.clock import BEGINNING_US, DAY_US
from warmrank_core.errors import WarmrankError
from warmrank_core.settings import Settings

CANARY = "canary"
# So that an operator can still override the gate, or try a rejected version in an experiment.
_OTHER_FOLDERS_KEPT = 2

Lookup = Callable[[int], Version]


def promoted(state: State, record: Version, folder: str, settings: Settings, now_us: int) -> Decision:
    lineage = _with_parent(state.lineage(record.lineage), record, now_us)
    after = _with_lineage(_with_folder(state, record, folder), record.lineage, lineage)
    reason = record.reason
    if record.lineage == MAIN and state.pinned:
        reason += f"; not served, since version {state.live} is pinned"
    elif record.lineage == MAIN and settings.gate.canary_share and state.live and not state.experiment:
        arm = Arm(CANARY, settings.gate.canary_share, record.version)
        after = replace(
            after, experiment=Experiment(f"{CANARY}-{record.version}", (arm,), now_us, canary=True)
        )
        reason += f"; served to {100 * arm.share:g}% of users as a canary"
    elif record.lineage == MAIN:
        after = _with_live(after, record.version, now_us)
        if settings.gate.canary_share and state.experiment:
            reason += f"; no canary, since the experiment {state.experiment.name} is running"
    return Decision("promoted", now_us, reason, pruned(after, settings), record.version, record)


def rejected(
    state: State, record: Version, folder: str, lineage: Lineage, settings: Settings, now_us: int
) -> Decision:
    """`lineage` says when to try again, and from where."""
    after = _with_lineage(_with_folder(state, record, folder), record.lineage, lineage)
    return Decision("rejected", now_us, record.reason, pruned(after, settings), record.version, record)


def waited(state: State, name: str, lineage: Lineage, reason: str, now_us: int) -> Decision:
    return Decision("waited", now_us, reason, _with_lineage(state, name, lineage))


def overridden(state: State, record: Version, settings: Settings, now_us: int) -> Decision:
    """Make a version live, and the parent of the next, whatever the gate said."""
    require_folder(state, record.version)
    after = _with_lineage(_without_canary(state), MAIN, _with_parent(state.lineage(), record, now_us))
    after = pruned(_with_live(after, record.version, now_us), settings)
    return Decision("overridden", now_us, "promoted by an operator", after, record.version)


def rolled_back(
    state: State,
    target: int | None,
    lookup: Lookup,
    settings: Settings,
    now_us: int,
    reason: str = "",
    frontier_us: int = BEGINNING_US,
) -> Decision:
    """Withdraw the versions after `target`, by default the live one, and set aside what they learned from.

    Otherwise the next run would learn the same data, and promote the same fault. The span reaches to
    `frontier_us`, as the fault may have gone on until it was noticed.
    """
    lineage = state.lineage()
    target = target or _before_live(state)
    record = lookup(target)
    if target not in lineage.promoted[:-1]:
        choices = ", ".join(map(str, lineage.promoted[:-1])) or "none"
        raise WarmrankError(
            f"version {target} is not one to go back to (those are: {choices}); see `warmrank promote`"
        )
    place = lineage.promoted.index(target) + 1
    withdrawn = lineage.promoted[place:]
    reason = reason or f"rolled back from version {withdrawn[-1]} by an operator"
    until_us = max(frontier_us, *(lookup(version).held_out.to_us for version in withdrawn))
    # It reads on from where the withdrawn versions stopped, with what the target knew.
    reached = lineage.progress
    progress = replace(record.progress, generation=reached.generation, position=reached.position, unseen=())
    lineage = Lineage(lineage.promoted[:place], lineage.promoted_us, progress)
    after = _with_lineage(_without_canary(state), MAIN, lineage)
    after = with_set_aside(after, SetAside(record.progress.until_us + 1, until_us, reason), settings)
    after = pruned(_with_live(after, target, now_us), settings)
    return Decision("rolled back", now_us, reason + _arms_left(after), after, target, withdrawn=withdrawn)


def canary_passed(state: State, settings: Settings, now_us: int, reason: str) -> Decision:
    lineage = replace(state.lineage(), promoted_us=now_us)
    after = _with_live(_with_lineage(_without_canary(state), MAIN, lineage), lineage.parent, now_us)
    return Decision("promoted", now_us, reason, pruned(after, settings), lineage.parent)


def without_damaged(state: State, version: int, cause: str, now_us: int, lookup: Lookup) -> Decision:
    """Drop a version whose files cannot be read. Its lineage goes on from the one before, or from scratch."""
    after = replace(
        state, folders={kept: folder for kept, folder in state.folders.items() if kept != version}
    )
    for name, lineage in state.lineages.items():
        if version in lineage.promoted:
            rest = tuple(kept for kept in lineage.promoted if kept != version)
            progress = lookup(rest[-1]).progress if rest else Progress()
            after = _with_lineage(after, name, Lineage(rest, lineage.promoted_us, progress))
    if state.experiment and version in (arm.version for arm in state.experiment.arms):
        after = replace(after, experiment=None)
    if state.live == version:
        after = replace(_with_live(after, after.lineage().parent, now_us), pinned=False)
    return Decision("rolled back", now_us, cause, after, after.live, withdrawn=(version,))


def pinned(state: State, version: int | None, now_us: int) -> Decision:
    version = version or state.live
    if version is None:
        raise WarmrankError("there is no live version to pin")
    require_folder(state, version)
    after = replace(_with_live(_without_canary(state), version, now_us), pinned=True)
    reason = "training goes on, but no other version goes live until `unpin`" + _arms_left(after)
    return Decision("pinned", now_us, reason, after, version)


def unpinned(state: State, settings: Settings, now_us: int) -> Decision:
    if not state.pinned:
        raise WarmrankError("no version is pinned")
    after = replace(_with_live(state, state.lineage().parent or state.live, now_us), pinned=False)
    return Decision(
        "unpinned", now_us, "the latest version to pass the gate is live", pruned(after, settings), after.live
    )


def accepted(state: State, frontier_us: int, now_us: int) -> Decision:
    """It covers what has come in and is not yet learned: neither an earlier outage nor the next one."""
    lineages = {name: replace(lineage, retry_at=(0, 0)) for name, lineage in state.lineages.items()}
    after = replace(state, accepted_us=(state.lineage().progress.until_us, frontier_us), lineages=lineages)
    return Decision("accepted", now_us, "an operator accepted the present shift as real", after)


def with_set_aside(state: State, span: SetAside, settings: Settings) -> State:
    """Spans are forgotten once the examples that they cover have long expired."""
    expired_us = span.to_us - int(2 * settings.retention.days * DAY_US)
    return replace(state, set_aside=(*(kept for kept in state.set_aside if kept.to_us > expired_us), span))


def rollback_targets(state: State) -> tuple[int, ...]:
    """The versions that were promoted before the live one and are still kept, oldest first."""
    promoted = state.lineage().promoted
    return promoted[: promoted.index(state.live)] if state.live in promoted else ()


def require_folder(state: State, version: int) -> None:
    if version not in state.folders:
        kept = ", ".join(map(str, sorted(state.folders))) or "none"
        raise WarmrankError(f"version {version} has no files to serve; the versions that have are: {kept}")


def pruned(state: State, settings: Settings) -> State:
    keep = settings.retention.rollback_targets + 1
    lineages = {name: replace(it, promoted=it.promoted[-keep:]) for name, it in state.lineages.items()}
    needed = {state.live, *(version for lineage in lineages.values() for version in lineage.promoted)}
    needed.update(arm.version for arm in (state.experiment.arms if state.experiment else ()))
    oldest = min(lineages[MAIN].promoted, default=0) if MAIN in lineages else 0
    needed.update(
        sorted(version for version in state.folders.keys() - needed if version > oldest)[
            -_OTHER_FOLDERS_KEPT:
        ]
    )
    return replace(
        state, lineages=lineages, folders={v: folder for v, folder in state.folders.items() if v in needed}
    )


def _arms_left(state: State) -> str:
    return f"; the experiment {state.experiment.name} still serves its arms" if state.experiment else ""


def _before_live(state: State) -> int:
    if targets := rollback_targets(state):
        return targets[-1]
    hint = "; see `warmrank unpin` and `warmrank pin`" if state.pinned else ""
    raise WarmrankError(f"there is no earlier version to go back to{hint}")


def _with_parent(lineage: Lineage, record: Version, now_us: int) -> Lineage:
    if record.parent is None:
        lineage = replace(
            lineage, promotions_since_challenger=0, examples_at_challenger=record.progress.examples
        )
    else:
        lineage = replace(lineage, promotions_since_challenger=lineage.promotions_since_challenger + 1)
    return replace(
        lineage,
        promoted=(*(version for version in lineage.promoted if version != record.version), record.version),
        promoted_us=now_us,
        progress=record.progress,
        waits=0,
        rejections=0,
        retry_at=(0, 0),
    )


def _with_folder(state: State, record: Version, folder: str) -> State:
    return replace(state, last_version=record.version, folders={**state.folders, record.version: folder})


def _with_lineage(state: State, name: str, lineage: Lineage) -> State:
    return replace(state, lineages={**state.lineages, name: lineage})


def _with_live(state: State, version: int | None, now_us: int) -> State:
    return state if version == state.live else replace(state, live=version, live_since_us=now_us)


def _without_canary(state: State) -> State:
    return replace(state, experiment=None) if state.experiment and state.experiment.canary else state
