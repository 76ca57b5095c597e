"""The whole system's health, from what the roles have stored."""

from msgspec import Struct

from registry.decisions import rollback_targets
from registry.records import Experiment, SetAside, State
from registry.registry import Registry
from warmrank_core.clock import duration, iso, to_us
from warmrank_core.errors import UnavailableError
from warmrank_core.examples.manifest import Ledger, Manifest
from warmrank_core.heartbeat import RoleReport, reports
from warmrank_core.settings import GateSettings, JoinSettings, Settings
from warmrank_core.storage.seams import Store


class Status(Struct, kw_only=True):
    now_us: int
    live_version: int | None
    live_since_us: int | None
    pinned: bool
    last_version: int
    rollback_targets: tuple[int, ...] = ()
    examples: int
    positives: int
    requests: int
    revised: int
    items: int
    users: int
    # Shown, and waiting for their window to close; and when the next label or waiting event is due.
    pending_examples: int
    next_due_us: int | None
    ledger: Ledger
    lag: int
    rebuilding: bool
    # What ingest and the trainer are waiting for, in words.
    waiting: list[str]
    set_aside: tuple[SetAside, ...]
    experiment: Experiment | None
    roles: list[RoleReport]
    # Features that the live version was trained on but that recent rank calls did not send.
    unsent_features: list[str]
    problems: list[str]
    stalled: bool


def read_status(
    manifest: Manifest, registry: Registry, store: Store, settings: Settings, now_us: int
) -> Status:
    state, totals = registry.state(), manifest.totals
    try:
        roles = reports(store)
        stalls = [
            f"no {role} is running" for role in ("ingest", "trainer") if role not in (r.role for r in roles)
        ]
    except UnavailableError as error:
        roles, stalls = [], [str(error)]
    window_us, settle_us = _join_times_us(roles, settings.join)
    stalls += _overdue(manifest, state, window_us, settings.gate, now_us)
    failures = [
        f"{r.role} on {r.host}: {part} failed: {error}" for r in roles for part, error in r.errors.items()
    ]
    due = [max(s.next_us, s.landed_us if s.old else s.next_us, now_us - settle_us) for s in manifest.segments]
    next_event_us = min(due) + settle_us if due else None
    next_label_us = None if totals.next_due_us is None else max(now_us, totals.next_due_us + settle_us)

    waiting = []
    if next_event_us is not None:
        waiting.append(
            f"{manifest.ledger.pending:,} events are pending; "
            f"the next is joined {_when(next_event_us, now_us)}"
        )
    if next_label_us is not None:
        waiting.append(
            f"{totals.waiting:,} examples are pending until their {duration(window_us)} "
            f"window closes; the next is due {_when(next_label_us, now_us)}"
        )
    waiting += [f"the trainer is {report.activity}" for report in roles if report.activity]
    return Status(
        now_us=now_us,
        live_version=state.live,
        live_since_us=state.live_since_us if state.live else None,
        pinned=state.pinned,
        last_version=state.last_version,
        rollback_targets=rollback_targets(state),
        examples=totals.examples,
        positives=totals.positives,
        requests=totals.requests,
        revised=totals.revised,
        items=totals.items,
        users=totals.users,
        pending_examples=totals.waiting,
        next_due_us=next_label_us or next_event_us,
        ledger=manifest.ledger,
        lag=sum(report.lag or 0 for report in roles),
        rebuilding=manifest.rebuilding,
        waiting=waiting,
        set_aside=(*state.set_aside, *state.lineage().progress.passed_over),
        experiment=state.experiment,
        roles=roles,
        unsent_features=sorted({name for report in roles for name in report.unsent_features}),
        problems=[*stalls, *failures, *(f"events were lost: {gap}" for gap in manifest.gaps)],
        stalled=bool(stalls) or any(report.errors for report in roles if report.role != "serving"),
    )


def _join_times_us(roles: list[RoleReport], own: JoinSettings) -> tuple[int, int]:
    """The window and the settling time that ingest uses, whose settings may differ from this process's."""
    for report in roles:
        if report.window_s is not None and report.settle_s is not None:
            return to_us(report.window_s), to_us(report.settle_s)
    return to_us(own.window_s), to_us(own.settle_s)


def _overdue(manifest: Manifest, state: State, window_us: int, gate: GateSettings, now_us: int) -> list[str]:
    since_us = state.lineage().promoted_us
    if since_us is None and manifest.ledger.received and manifest.marks:
        since_us = manifest.marks[0].at_us + window_us
    if since_us is None or now_us - since_us < to_us(gate.stall_s):
        return []
    return [f"no version has passed the gate for {duration(now_us - since_us)}"]


def _when(time_us: int, now_us: int) -> str:
    return f"in {duration(time_us - now_us)}, at {iso(time_us)}"
