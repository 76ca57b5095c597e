"""What an operator can ask for. Each is a route of the server, and works on a data folder without one too."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

from msgspec import Struct

from registry import decisions, experiments, runs
from registry.describe import describe_decision
from registry.records import Decision, Result, State, Version
from registry.registry import Registry
from registry.runs import Outcome, Request
from registry.status import Status, read_status
from serving.orders import Orders, parse_span, remains_of_a_forgotten_user
from warmrank_core.clock import now_us
from warmrank_core.errors import NotFoundError, NotRunningError, UnavailableError
from warmrank_core.examples.manifest import Cause, Order, latest, manifests
from warmrank_core.heartbeat import reports
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files, open_store

if TYPE_CHECKING:
    from registry.results import Scoreboard

_Method = TypeVar("_Method", bound=Callable[..., Any])


class Operation(NamedTuple):
    method: Literal["GET", "POST"]
    level: Literal["client", "admin"]


OPERATIONS: dict[str, Operation] = {}


def _operation(
    method: Literal["GET", "POST"], level: Literal["client", "admin"]
) -> Callable[[_Method], _Method]:
    def register(function: _Method) -> _Method:
        OPERATIONS[function.__name__] = Operation(method, level)
        return function

    return register


_reads, _changes = _operation("GET", "client"), _operation("POST", "admin")


class Decided(Struct):
    number: int
    kind: str
    at_us: int
    version: int | None
    live_version: int | None
    summary: str


class Ordered(Struct):
    """An order that ingest has yet to carry out; `order_done` says when it has."""

    order: int
    notes: list[str] = []
    # The order is not done until the events that were under way at this time have been joined too.
    since_us: int | None = None


class Operations:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.files, self.store = settings, open_files(settings), open_store(settings)
        self.registry = Registry(self.files)
        self._manifests, self._orders = manifests(self.files), Orders(self.files, self.store)

    @_reads
    def status(self) -> Status:
        """Health, the ledger, and what is being waited for."""
        return read_status(latest(self._manifests), self.registry, self.store, self.settings, now_us())

    @_reads
    def versions(self, last: int | None = None) -> list[Version]:
        """Every version's record, oldest first; or only the last so many."""
        return self.registry.versions(last)

    @_reads
    def show(self, version: int) -> Version:
        """One version's record."""
        return self.registry.version(version)

    @_reads
    def decisions(self, after: int | None = None) -> list[Decided]:
        """The registry's decisions after a number; by default the last twenty."""
        after = max(0, self.registry.last()[0] - 20 if after is None else after)
        return [_decided(number, it) for number, it in enumerate(self.registry.decisions(after), after + 1)]

    @_reads
    def unused(self, cause: Cause | None = None, limit: int = 20) -> list[dict[str, Any]]:
        """The latest events that made no example, for each cause."""
        from warmrank_core.examples.reader import open_tapes
        from warmrank_core.examples.unused import unused_events

        return list(unused_events(open_tapes(self.files), cause, max(limit, 0)))

    @_changes
    def train(self, from_scratch: bool = False) -> str:
        """Ask the trainer for a run now. Answers with an id for `run`."""
        self._require_role("trainer")
        return runs.ask(self.store, Request(from_scratch=from_scratch, forced=True))

    @_reads
    def run(self, run: str) -> Outcome | None:
        """How a run that was asked for ended; null until it has."""
        is_waiting = run in runs.unanswered(self.store)
        outcome = runs.outcome_of(self.store, run)
        if outcome is None and not is_waiting:
            raise NotFoundError("the store does not know that run; if it was emptied meanwhile, ask again")
        if outcome is None:
            self._require_role("trainer")
        return outcome

    @_changes
    def promote(self, version: int) -> Decided:
        """Make a version live whatever the gate said."""
        record = self.registry.version(version)
        self._verify(version)
        return self.decide(lambda state: decisions.overridden(state, record, self.settings, now_us()))

    @_changes
    def rollback(self, version: int | None = None) -> Decided:
        """Go back to a version, by default the one before the live one."""

        def rolled_back(state: State) -> Decision:
            decision = decisions.rolled_back(
                state,
                version,
                self.registry.version,
                self.settings,
                now_us(),
                frontier_us=self._frontier_us(),
            )
            self._verify(decision.version)
            return decision

        return self.decide(rolled_back)

    @_changes
    def pin(self, version: int | None = None) -> Decided:
        """Serve one version, by default the live one, until `unpin`."""
        self._verify(version)
        return self.decide(lambda state: decisions.pinned(state, version, now_us()))

    @_changes
    def unpin(self) -> Decided:
        """Serve the latest version that passed the gate."""
        return self.decide(lambda state: decisions.unpinned(state, self.settings, now_us()))

    @_changes
    def accept(self) -> Decided:
        """Take the present shift in the labels as real, and learn from it."""
        return self.decide(lambda state: decisions.accepted(state, self._frontier_us(), now_us()))

    @_reads
    def experiment(self) -> Result | None:
        """How the running experiment or canary stands; null if there is none."""
        state = self.registry.state()
        return self._scoreboard.result(state) if state.experiment else None

    @_reads
    def experiments(self) -> list[Result]:
        """The final results of those that have stopped, oldest first."""
        return self.registry.results()

    @_changes
    def experiment_start(self, name: str, arms: dict[str, float]) -> Decided:
        """Serve each arm, a version's number or a variant's name, to its share of users."""

        def started(state: State) -> Decision:
            decision = experiments.started(state, name, arms, self.settings, now_us())
            assert decision.state.experiment
            for arm in decision.state.experiment.arms:
                self._verify(state.version_of(arm))
            return decision

        return self.decide(started)

    @_changes
    def experiment_stop(self) -> Result:
        """Record the result, and serve the live version to everyone. A canary is rolled back."""

        def stopped(state: State) -> Decision:
            if not experiments.running(state).canary and self._scoreboard.is_rebuilding:
                raise UnavailableError(
                    "the examples are being rebuilt, so the result would be incomplete; try again after that"
                )
            result = self._scoreboard.result(state)
            return experiments.stopped(state, result, self.registry.version, self.settings, now_us())

        decision = self.registry.decide(stopped)
        assert decision and decision.result
        return decision.result

    @_changes
    def rebuild(self) -> Ordered:
        """Make the examples and profiles anew from the kept events."""
        return Ordered(self._orders.give(Order("rebuild")))

    @_changes
    def exclude(self, start: str, end: str) -> Ordered:
        """Drop the queries, impressions and actions from `start` until `end` from training and counters."""
        note = "the next candidate starts from before that span; roll back to stop serving what it taught"
        return Ordered(self._orders.give(Order("exclude", span_us=parse_span(start, end))), [note])

    @_changes
    def forget(self, user_id: str) -> Ordered:
        """Erase a user from events, examples and profiles, and from the next version on."""
        from warmrank_core.keys import key_of

        order = self._orders.give(Order("forget", user_key=key_of(user_id)))
        notes = [f"remains: {what}" for what in remains_of_a_forgotten_user(self.registry, self.settings)]
        return Ordered(order, notes, now_us())

    @_reads
    def order_done(self, order: int, since_us: int | None = None) -> float:
        """The share of an order that ingest has carried out."""
        share = self._orders.share_done(order, since_us, latest(self._manifests), now_us())
        if share < 1:
            self._require_role("ingest")
        return share

    def decide(self, make: Callable[[State], Decision]) -> Decided:
        decision = self.registry.decide(make)
        assert decision is not None
        return _decided(self.registry.last()[0], decision)

    @cached_property
    def _scoreboard(self) -> "Scoreboard":
        from registry.results import Scoreboard

        return Scoreboard(self.files)

    def _frontier_us(self) -> int:
        manifest = latest(self._manifests)
        return max(manifest.frontier_us, manifest.rebuild_until_us)

    def _verify(self, version: int | None) -> None:
        from warmrank_core.model.artefact import load_artefact

        if folder := self.registry.state().folders.get(version or 0):
            load_artefact(self.files, folder)

    def _require_role(self, role: str) -> None:
        if all(report.role != role for report in reports(self.store)):
            raise NotRunningError(f"no {role} is running; start it with `warmrank up`")


def _decided(number: int, decision: Decision) -> Decided:
    summary = describe_decision(decision)
    return Decided(number, decision.kind, decision.at_us, decision.version, decision.state.live, summary)
