"""The bodies of the HTTP contract."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from warmrank_core.events.contract import MAX_ITEMS, Features, Items, OptionalId


class RankRequest(Struct, forbid_unknown_fields=True, gc=False):
    user_id: OptionalId = None
    features: Features | None = None
    items: Items | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_ITEMS)] | None = None
    request_id: OptionalId = None
    log: bool = True
    explain: bool = False
    # For retrieval: for each item field, a value, a list of values or a range.
    filter: dict[str, Any] | None = None


class Term(Struct):
    term: str
    weight: float


class Explanation(Struct):
    """The score is the sigmoid of `bias + wide + deep`."""

    bias: float
    wide: float
    deep: float
    terms: list[Term]


class RankedItem(Struct, omit_defaults=True, gc=False):
    item_id: str
    score: float
    explored: bool = False
    explanation: Explanation | None = None


class Ranking(Struct, omit_defaults=True):
    request_id: str
    version: int | None
    items: list[RankedItem]
    arm: str | None = None
    # What was out of reach, if anything; the ranking was made without it.
    degraded: list[str] = []


class Refusal(Struct):
    index: int
    reason: str


class Receipt(Struct):
    accepted: int
    refused: list[Refusal]
