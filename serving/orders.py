"""Giving ingest an order, and telling how far it has got."""

from registry.registry import Registry
from warmrank_core.clock import SECOND_US, iso
from warmrank_core.errors import WarmrankError
from warmrank_core.events.times import parse_time
from warmrank_core.examples.manifest import INBOX, Manifest, Order, orders
from warmrank_core.heartbeat import reports
from warmrank_core.settings import Settings
from warmrank_core.storage.seams import Files, Store

# A query reaches the log, and a polled event the inbox, well within this.
_UNDER_WAY_US = 2 * SECOND_US


class Orders:
    def __init__(self, files: Files, store: Store) -> None:
        self._files, self._store, self._journal = files, store, orders(files)

    def give(self, order: Order) -> int:
        """Returns its number."""
        while not self._journal.append(number := self._journal.head()[0] + 1, order):
            pass
        return number

    def share_done(self, order: int, since_us: int | None, manifest: Manifest, now_us: int) -> float:
        """With `since_us`, it is not done until the events under way at that time have been joined too."""
        if manifest.orders_done < order:
            return 0.0
        if not manifest.rebuilding and (since_us is None or self._has_joined(since_us, manifest, now_us)):
            return 1.0
        return min(1 - manifest.ledger.pending / max(manifest.ledger.received, 1), 0.99)

    def _has_joined(self, time_us: int, manifest: Manifest, now_us: int) -> bool:
        """Whether what was on its way through the log then has been landed, and has left the inbox."""
        landers = [report for report in reports(self._store) if report.role == "ingest"]
        if any((lander.read_until_us or 0) < time_us + _UNDER_WAY_US for lander in landers):
            return False
        not_due = {segment.name for segment in manifest.segments if segment.next_us > now_us}
        landed = [file for file in self._files.list(INBOX) if file.name not in not_due]
        return all(file.modified_us > time_us + 2 * _UNDER_WAY_US for file in landed)


def parse_span(start: str, end: str) -> tuple[int, int]:
    try:
        start_us, end_us = parse_time(start), parse_time(end)
    except ValueError as error:
        raise WarmrankError(str(error)) from None
    if start_us >= end_us:
        raise WarmrankError(f"the span ends at {iso(end_us)}, which is not after its start, {iso(start_us)}")
    return start_us, end_us


def remains_of_a_forgotten_user(registry: Registry, settings: Settings) -> list[str]:
    remains = ["a 64-bit hash of the id, by which events that name the user are dropped from now on"]
    if kept := ", ".join(map(str, sorted(registry.state().folders))):
        remains.append(
            f"weights under that hash in versions {kept}, which count whenever one of those is served"
        )
        remains.append("what the user's examples taught the weights that all users share")
    if settings.kafka.bootstrap_servers:
        remains.append("the user's messages in Kafka, until its retention removes them")
    if "://" not in settings.home:
        remains.append("for up to two hours, any file that a killed process was writing")
    return [*remains, "any back-ups and exported examples"]
