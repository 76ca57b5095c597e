"""How trainer replicas form a run's team, and notice that one is gone, through the store.

The leader calls, the replicas that stand by answer with an address, and the leader adds those it takes to its
call. Calls and answers lapse unless they are renewed, and none outlives its run.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from registry.runs import Outcome, Request
from trainer.process import LOST_TOUCH, Place, WorkerProcess
from warmrank_core.errors import UnavailableError
from warmrank_core.heartbeat import reports
from warmrank_core.settings import TrainerSettings
from warmrank_core.storage.seams import Store

_CALLS, _ANSWERS = "trainer-calls", "trainer-answers"
_LOOK_EVERY_S, _RENEW_EVERY_S, _LAPSES_S = 0.05, 0.5, 8.0
_ANSWER_WITHIN_S = 5
logger = logging.getLogger(__name__)


class _Answer(msgspec.Struct):
    call: str
    address: str
    outcome: Outcome | None = None


class Seat(NamedTuple):
    call: str
    place: Place


class Muster:
    def __init__(self, store: Store, settings: TrainerSettings, stop: threading.Event) -> None:
        self._store, self._settings, self._stop = store, settings, stop
        self._last_size = 0

    def lead(self, worker: WorkerProcess, request: Request) -> Outcome:
        """Do a run with as many of the wanted workers as there are."""
        if self._settings.workers == 1:
            return worker.run(request, self._stop)
        call, addresses = os.urandom(8).hex(), [self._own_address()]
        with suppress(UnavailableError):
            addresses = self._call_up(call, addresses[0])
        if len(addresses) != self._last_size:
            self._last_size, wanted = len(addresses), self._settings.workers
            level = logging.INFO if len(addresses) == wanted else logging.WARNING
            logger.log(level, "training on %d of %d workers (trainer.workers)", len(addresses), wanted)
        try:
            if len(addresses) == 1:
                return worker.run(request, self._stop)
            return self._lead(worker, request, Seat(call, Place(tuple(addresses), 0)))
        finally:
            with suppress(UnavailableError):
                self._call(call, addresses, 0)

    def volunteer(self) -> Seat | None:
        """Answer a leader who is calling, and hear whether it takes this replica."""
        call = next((call for call, taken in self._calls().items() if not taken), None)
        if call is None:
            return None
        address = self._own_address()
        self._answer(_Answer(call, address))
        while (taken := self._calls().get(call)) == () and not self._stop.wait(_LOOK_EVERY_S):
            pass
        return Seat(call, Place(taken, taken.index(address, 1))) if taken and address in taken[1:] else None

    def follow(self, worker: WorkerProcess, seat: Seat) -> None:
        answer = _Answer(seat.call, seat.place.addresses[seat.place.rank])

        def called_off() -> str | None:
            self._answer(answer)
            return None if seat.call in self._calls() else f"{LOST_TOUCH} the leader, whose run has ended"

        answer.outcome = worker.run(None, self._stop, seat.place, _now_and_then(called_off))
        if answer.outcome.outcome == "failed":
            logger.warning("left the run led by %s: %s", seat.place.addresses[0], answer.outcome.reason)
        self._answer(answer)

    def _call_up(self, call: str, own_address: str) -> list[str]:
        alive = sum(report.role == "trainer" for report in reports(self._store))
        wanted, deadline = min(self._settings.workers, alive) - 1, time.monotonic() + _ANSWER_WITHIN_S
        others: list[str] = []
        while len(others) < wanted and time.monotonic() < deadline and not self._stop.wait(_LOOK_EVERY_S):
            self._call(call, [])
            others = sorted(self._answers(call).keys() - {own_address})
        addresses = [own_address, *others[:wanted]]
        self._call(call, addresses)
        return addresses

    def _lead(self, worker: WorkerProcess, request: Request, seat: Seat) -> Outcome:
        # Those who have learned their portion are needed no more.
        needed = list(seat.place.addresses[1:])

        def losses() -> list[str]:
            self._call(seat.call, list(seat.place.addresses))
            answers, found = self._answers(seat.call), []
            for address in list(needed):
                if address not in answers:
                    found.append(f"{LOST_TOUCH} {address}")
                elif (outcome := answers[address].outcome) and outcome.outcome == "failed":
                    found.append(f"the worker at {address} failed: {outcome.reason}")
                elif outcome:
                    needed.remove(address)
            # One worker's failure makes the others fail too, and it is the first that is worth telling.
            return sorted(found, key=lambda loss: (LOST_TOUCH in loss, not loss.startswith(LOST_TOUCH)))

        outcome = worker.run(
            request, self._stop, seat.place, _now_and_then(lambda: next(iter(losses()), None))
        )
        if (
            outcome.outcome == "failed"
            and LOST_TOUCH in outcome.reason
            and not self._stop.wait(_RENEW_EVERY_S)
        ):
            with suppress(UnavailableError):
                return next((Outcome("failed", it) for it in losses() if LOST_TOUCH not in it), outcome)
        return outcome

    def _own_address(self) -> str:
        host, port = self._settings.host or socket.gethostname(), self._settings.port
        if not port:
            with socket.socket() as probe:
                probe.bind(("", 0))
                port = probe.getsockname()[1]
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def _call(self, call: str, taken: list[str], lapses_s: float = _LAPSES_S) -> None:
        self._store.announce(_CALLS, call, msgspec.json.encode(taken), lapses_s)

    def _calls(self) -> dict[str, tuple[str, ...]]:
        calls = self._store.members(_CALLS)
        return {call: msgspec.json.decode(taken, type=tuple[str, ...]) for call, taken in calls.items()}

    def _answer(self, answer: _Answer) -> None:
        name = f"{answer.call} {answer.address}"
        self._store.announce(_ANSWERS, name, msgspec.json.encode(answer), _LAPSES_S)

    def _answers(self, call: str) -> dict[str, _Answer]:
        answers = (msgspec.json.decode(it, type=_Answer) for it in self._store.members(_ANSWERS).values())
        return {answer.address: answer for answer in answers if answer.call == call}


def _now_and_then(check: Callable[[], str | None]) -> Callable[[], str | None]:
    """While the store is down nothing is checked, and TensorFlow's own heartbeats tell of a lost worker."""
    next_s = 0.0

    def checked() -> str | None:
        nonlocal next_s
        if time.monotonic() >= next_s:
            next_s = time.monotonic() + _RENEW_EVERY_S
            with suppress(UnavailableError):
                return check()
        return None

    return checked
