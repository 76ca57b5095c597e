"""What the registry's journal holds: decisions, versions, and the state that each decision leaves."""

from typing import Literal

from msgspec import Struct, field

from registry.checks import Check
from warmrank_core.clock import BEGINNING_US
from warmrank_core.measures.estimates import Estimate, Quality

MAIN, CONTROL = "main", "control"
Span = tuple[int, int]


class SetAside(Struct, frozen=True):
    """A span of event time that is neither trained nor judged on."""

    from_us: int
    to_us: int
    reason: str


class Progress(Struct, frozen=True):
    """How far a lineage has read the labels tape of one generation of examples."""

    generation: int = 0
    position: int = 0
    # Positions before that which it has yet to learn from: mostly the last holdout.
    unseen: tuple[Span, ...] = ()
    # The latest event time learned from.
    until_us: int = BEGINNING_US
    examples: int = 0
    positives: int = 0
    # Labels that were revised after it had passed them.
    revised: int = 0
    # The label rate of recent holdouts, and the latest spans that were passed over for being far from it.
    usual_label_rate: float | None = None
    passed_over: tuple[SetAside, ...] = ()


class Counts(Struct, frozen=True):
    requests: int
    examples: int
    positives: int
    from_us: int
    to_us: int


class FeatureRows(Struct, frozen=True):
    """What a warm start did to one feature's or cross's rows, in both tables together."""

    name: str
    kind: str
    kept: int
    added: int
    expired: int
    presence: float = 1.0


class Rule(Struct, frozen=True):
    term: str
    weight: float


class Version(Struct, frozen=True, kw_only=True):
    version: int
    # What it was warm-started from; None if it was trained from scratch.
    parent: int | None
    status: Literal["promoted", "rejected"]
    reason: str
    created_us: int
    lineage: str = MAIN
    compared_with: int | None = None
    rolled_back: bool = False
    trained_on: Counts
    held_out: Counts
    set_aside: tuple[SetAside, ...] = ()
    shift_accepted: bool = False
    progress: Progress
    quality: Quality
    baseline_quality: Quality | None = None
    # The team's own ranker, where impressions carry its `baseline_score`.
    shadowed_quality: Quality | None = None
    checks: tuple[Check, ...] = ()
    features: tuple[FeatureRows, ...] = ()
    proposed_crosses: tuple[tuple[str, ...], ...] = ()
    kept_out: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    int8: bool = False
    seconds: float = 0.0


class Lineage(Struct, frozen=True):
    # The versions that passed the gate, were not rolled back and have their folder. The last is the parent.
    promoted: tuple[int, ...] = ()
    promoted_us: int | None = None
    progress: Progress = field(default_factory=Progress)
    # Since the last promotion: looks that ended in "wait", and rejections.
    waits: int = 0
    rejections: int = 0
    # The gate is not asked again before the labels tape is this long, in this generation.
    retry_at: tuple[int, int] = (0, 0)
    promotions_since_challenger: int = 0
    examples_at_challenger: int = 0

    @property
    def parent(self) -> int | None:
        return self.promoted[-1] if self.promoted else None


class Arm(Struct, frozen=True):
    name: str
    share: float
    # A fixed version; or None to follow the parent of the lineage called `name`.
    version: int | None


class Experiment(Struct, frozen=True):
    name: str
    arms: tuple[Arm, ...]
    started_us: int
    # A canary has one arm, which goes live or is rolled back by its result.
    canary: bool = False


class ArmResult(Struct, frozen=True):
    name: str
    version: int | None
    share: float
    users: int
    examples: int
    positives: int
    rate: float | None
    # Relative to the control: 0.04 is 4% more actions per example. None until there are enough users.
    lift: Estimate | None
    # None for the control.
    verdict: Literal["better", "worse", "undecided"] | None


class Result(Struct, frozen=True):
    """How an experiment stands, or stood when it stopped. The control is the first arm."""

    name: str
    canary: bool
    started_us: int
    arms: tuple[ArmResult, ...]
    split_warning: str | None
    stopped_us: int | None = None


class State(Struct, frozen=True):
    live: int | None = None
    live_since_us: int = 0
    pinned: bool = False
    last_version: int = 0
    lineages: dict[str, Lineage] = {}
    # The folder of each version that still has one.
    folders: dict[int, str] = {}
    set_aside: tuple[SetAside, ...] = ()
    # A shift that touches this span of event time has been accepted by an operator.
    accepted_us: Span = (BEGINNING_US, BEGINNING_US)
    experiment: Experiment | None = None

    def lineage(self, name: str = MAIN) -> Lineage:
        return self.lineages.get(name, Lineage())

    def version_of(self, arm: Arm) -> int | None:
        return arm.version or self.lineage(arm.name).parent


DecisionKind = Literal[
    "promoted",
    "rejected",
    "waited",
    "overridden",
    "rolled back",
    "pinned",
    "unpinned",
    "accepted",
    "experiment",
]


class Decision(Struct, frozen=True):
    kind: DecisionKind
    at_us: int
    reason: str
    state: State
    # The version that the decision is about; and its record, if the decision made it.
    version: int | None = None
    record: Version | None = None
    withdrawn: tuple[int, ...] = ()
    # Of the experiment that the decision stopped.
    result: Result | None = None
