"""Following the registry's decisions as they are made."""

import threading
import time
from collections.abc import Callable

from registry.status import Status
from serving.operations import Decided
from warmrank.client import Client
from warmrank_core.errors import UnavailableError

_EVERY_S = 0.5
_REMIND_AFTER_S = 15
_EARLIER_SHOWN = 5


def follow(
    client: Client,
    stop: threading.Event,
    on_decision: Callable[[Decided], None],
    on_silence: Callable[[str], None],
) -> None:
    """`on_silence` is told what is being waited for, when there has been no decision for a while."""
    after, last_word_s, last_reminder = None, time.monotonic(), ""
    while not stop.wait(_EVERY_S):
        is_silent, reminder = time.monotonic() - last_word_s > _REMIND_AFTER_S, ""
        try:
            decisions: list[Decided] = client.call("decisions", list[Decided], after=after)
            for decision in decisions[-_EARLIER_SHOWN if after is None else 0 :]:
                on_decision(decision)
                after, last_word_s, is_silent = decision.number, time.monotonic(), False
            after = after or 0
            if is_silent:
                status = client.call("status", Status)
                reminder = "; ".join(
                    [f"{status.examples:,} examples", *status.waiting[-1:], *status.problems]
                )
        except UnavailableError as error:
            reminder = str(error)
        if is_silent and reminder != last_reminder:
            on_silence(reminder)
            last_word_s, last_reminder = time.monotonic(), reminder
