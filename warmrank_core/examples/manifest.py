"""The manifest: everything ingest has committed, as one journal entry that names the files of each tape."""

from typing import Literal, get_args

from msgspec import Struct, field

from warmrank_core.clock import BEGINNING_US, END_US
from warmrank_core.storage.journal import Journal
from warmrank_core.storage.seams import Files

INBOX = "inbox"
TAPES = "tapes"

# These only grow, and expire together by arrival.
HISTORY_TAPES = (
    "events",
    "duplicates",
    "refused",
    "impressions",
    "voided",
    "shown_items",
    "actions",
    "labels",
)
# In these the last row of a key holds, and a snapshot now and then replaces all before it.
PROFILE_TAPES = ("items", "item_counts", "users")
# `tallies` holds the last minutes only; `forgotten` outlives every rebuild.
_ALL_TAPES = (*HISTORY_TAPES, *PROFILE_TAPES, "tallies", "forgotten")


class Part(Struct, array_like=True):
    name: str
    start: int
    rows: int
    size_bytes: int
    # One shard of a large batch, which is not worth merging again.
    sharded: bool = False


class Tape(Struct):
    """An append-only table in Parquet parts. A row keeps its number for as long as it is kept."""

    start: int = 0
    end: int = 0
    parts: list[Part] = []


class Segment(Struct, array_like=True):
    """A landed file, sorted by time, of which the first `done` rows have been joined."""

    name: str
    rows: int
    done: int
    next_us: int
    landed_us: int
    old: bool


# Why an event made no example. Each is a count of the ledger.
Cause = Literal["duplicate", "outside_window", "unmatched", "refused", "excluded"]
CAUSES: tuple[Cause, ...] = get_args(Cause)


class Ledger(Struct):
    """What became of every event: `received` is the sum of the rest."""

    received: int = 0
    used: int = 0
    pending: int = 0
    duplicate: int = 0
    outside_window: int = 0
    unmatched: int = 0
    refused: int = 0
    excluded: int = 0


class Totals(Struct):
    requests: int = 0
    examples: int = 0
    positives: int = 0
    revised: int = 0
    # Shown, and waiting for their window to close.
    waiting: int = 0
    next_due_us: int | None = None
    items: int = 0
    users: int = 0


class Lateness(Struct):
    """Events that came too late for the features that they should have shaped, by kind, out of how many."""

    late: dict[str, int] = {}
    seen: dict[str, int] = {}
    earliest_us: int = END_US


class Mark(Struct, array_like=True):
    """How long each history tape was at one moment; retention cuts them all at the same mark."""

    at_us: int
    ends: dict[str, int]


class Manifest(Struct):
    # A rebuild starts a new generation, whose rows are numbered afresh. For each generation after the
    # first: the event time from which its examples may differ from those of the one before.
    changed_from_us: list[int] = []
    rebuilding: bool = False
    # A rebuild is not over before it has come as far as the generation that it replaces.
    rebuild_until_us: int = BEGINNING_US
    # Files that hold a forgotten user may still exist, and go without the usual grace.
    erasing: bool = False
    tapes: dict[str, Tape] = field(default_factory=lambda: {name: Tape() for name in _ALL_TAPES})
    segments: list[Segment] = []
    # Segments that are used up but may still lie in the inbox.
    finished: list[str] = []
    marks: list[Mark] = []
    # The time of the latest impression or action joined.
    frontier_us: int = BEGINNING_US
    affinities: list[str] = []
    ledger: Ledger = field(default_factory=Ledger)
    totals: Totals = field(default_factory=Totals)
    lateness: Lateness = field(default_factory=Lateness)
    orders_done: int = 0
    forgotten_users: list[int] = []
    excluded_spans: list[tuple[int, int]] = []
    gaps: list[str] = []
    committed_us: int = 0

    @property
    def generation(self) -> int:
        return len(self.changed_from_us)


class Order(Struct):
    """An operator's request to ingest. Each is carried out by a rebuild."""

    kind: Literal["rebuild", "forget", "exclude"]
    user_key: int | None = None
    span_us: tuple[int, int] | None = None


def manifests(files: Files) -> Journal[Manifest]:
    return Journal(files, "manifests", Manifest, keep=8)


def latest(journal: Journal[Manifest]) -> Manifest:
    return journal.head()[1] or Manifest()


def orders(files: Files) -> Journal[Order]:
    return Journal(files, "orders", Order)
