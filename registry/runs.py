"""Asking the trainer for a run, and hearing how it ended. Both pass through the store."""

import os

import msgspec

from registry.records import MAIN
from warmrank_core.storage.seams import Store

_REQUESTS, _OUTCOMES = "run-requests", "run-outcomes"
_REQUEST_LAPSES_S, _OUTCOME_LAPSES_S = 3600, 7200


class Request(msgspec.Struct, frozen=True):
    lineage: str = MAIN
    from_scratch: bool = False
    # Asked for by an operator, who will not have it put off.
    forced: bool = False


class Outcome(msgspec.Struct, frozen=True):
    # A decision's kind, or "failed".
    outcome: str
    reason: str
    version: int | None = None
    # Why the version's retrieval indexes could not be built.
    index_error: str | None = None


def ask(store: Store, request: Request) -> str:
    run = os.urandom(8).hex()
    store.announce(_REQUESTS, run, msgspec.json.encode(request), _REQUEST_LAPSES_S)
    return run


def unanswered(store: Store) -> dict[str, Request]:
    asked = store.members(_REQUESTS)
    answered = store.members(_OUTCOMES) if asked else {}
    return {
        run: msgspec.json.decode(value, type=Request) for run, value in asked.items() if run not in answered
    }


def answer(store: Store, run: str, outcome: Outcome) -> None:
    store.announce(_OUTCOMES, run, msgspec.json.encode(outcome), _OUTCOME_LAPSES_S)


def outcome_of(store: Store, run: str) -> Outcome | None:
    value = store.members(_OUTCOMES).get(run)
    return msgspec.json.decode(value, type=Outcome) if value else None
