"""One step of the join, from landed segments to a committed manifest."""

import copy
import logging

import numpy as np
import pyarrow as pa

from ingest import rebuild
from ingest.actions import ActionJoin
from ingest.enrich import Enricher
from ingest.impression_index import LINK_COLUMNS, ImpressionIndex, Window
from ingest.impressions import ImpressionJoin
from ingest.label import Labeller
from ingest.segments import BATCH_WEIGHT, SegmentQueue
from ingest.tape_writer import TapeWriter
from warmrank_core.arrays import among
from warmrank_core.clock import DAY_US, to_us
from warmrank_core.columns import to_keys, to_numpy
from warmrank_core.events.table import Kind
from warmrank_core.examples.manifest import TAPES, Manifest, Order, manifests, orders
from warmrank_core.examples.unused import is_excluded
from warmrank_core.settings import Settings
from warmrank_core.storage.parts import PartReader
from warmrank_core.storage.seams import Store

logger = logging.getLogger(__name__)


class OvertakenError(Exception):
    """Another joiner committed first."""


class Joiner:
    """Its memory runs ahead of what is committed, so after any error it must be replaced by a new one."""

    def __init__(self, parts: PartReader, settings: Settings, batch_weight: int = BATCH_WEIGHT) -> None:
        self._parts, self._settings, self._batch_weight = parts, settings, batch_weight
        self._journal, self._orders = manifests(parts.files), orders(parts.files)
        self._number, head = self._journal.head()
        self._unused_since_us: dict[str, int] = {}
        self._swept_us = 0
        self._open(copy.deepcopy(head) or Manifest())

    def _open(self, manifest: Manifest) -> None:
        join = self._settings.join
        self.manifest, self._tapes = manifest, TapeWriter(self._parts, manifest)
        self._queue = SegmentQueue(self._parts, manifest, join, self._batch_weight)
        window = Window(join)
        self._requests = ImpressionJoin(self._tapes)
        self._impressions = ImpressionIndex(self._tapes, window)
        self._actions = ActionJoin(self._tapes, self._impressions, window)
        self._enricher = Enricher(self._tapes, self._settings)
        self._labeller = Labeller(
            self._tapes, self._impressions, self._actions, window, join.positive_actions
        )

    def step(self, now_us: int, read_until_us: int) -> bool:
        """Everything that reached the log before `read_until_us` has been landed. True if more may be ready."""
        adopted = self._queue.adopt_landed(now_us)
        if self._rebuild_if_needed(now_us):
            return True
        until_us = read_until_us - to_us(self._settings.join.settle_s)
        batch = self._queue.take(now_us, until_us)
        if len(batch.events):
            self._join(batch.events)
        labelled = self._labeller.label_due(batch.complete_until_us)
        backlog = batch.complete_until_us < until_us
        rebuilt = self.manifest.rebuilding and not backlog
        self.manifest.rebuilding &= backlog
        if (
            self._expire(now_us)
            or adopted
            or len(batch.events)
            or labelled
            or rebuilt
            or self._sweep_due(now_us)
        ):
            self._commit(now_us)
        return backlog or labelled

    def drain(self, now_us: int) -> None:
        """Join and label all that has landed, as if it were `now_us` and nothing more were coming."""
        self._queue.adopt_landed(now_us - to_us(self._settings.join.settle_s))
        while self.step(now_us, now_us) or rebuild.too_much_came_late(self.manifest.lateness):
            pass

    def publish(self, store: Store) -> None:
        # Profiles in mid-rebuild are those of the past; servers keep the ones they have.
        if not self.manifest.rebuilding:
            self._enricher.users.publish(store)

    def _join(self, events: pa.Table) -> None:
        ledger = self.manifest.ledger
        forgotten = np.array(self.manifest.forgotten_users, np.uint64)
        if len(forgotten):
            theirs = among(to_keys(events["user_id"]), forgotten)
            ledger.excluded += int(theirs.sum())
            events = events.filter(~theirs)
        excluded = is_excluded(events, self.manifest)
        ledger.excluded += int(excluded.sum())
        start, actions_before = self._tapes.append("events", events), self._tapes["actions"].end
        refused = start + np.flatnonzero(to_numpy(events["kind"]) == Kind.REFUSED)
        self._tapes.append("refused", pa.table({"event": refused}))
        ledger.refused += len(refused)

        shown = self._requests.join(events, start, ~excluded)
        voided = self._impressions.void(shown.replaced)
        self._impressions.stage(shown.table)
        changed = [self._impressions.take(voided, LINK_COLUMNS), shown.table.select(LINK_COLUMNS)]
        acted = self._actions.join(events, start, ~excluded, pa.concat_tables(changed))
        self._enricher.update_fields(events)
        impressions = self._enricher.enrich(shown, acted)
        self._labeller.expect(self._tapes.append("impressions", impressions), impressions)
        self._labeller.revise(acted.touched, voided, actions_before)
        self._enricher.save()

    def _rebuild_if_needed(self, now_us: int) -> bool:
        numbers = range(self.manifest.orders_done + 1, self._orders.head()[0] + 1)
        new_orders: list[Order] = [self._orders.read(number) for number in numbers]
        load_is_over = not any(segment.old for segment in self.manifest.segments)
        if not new_orders and not (load_is_over and rebuild.too_much_came_late(self.manifest.lateness)):
            return False
        cause = ", ".join(order.kind for order in new_orders) or "many events came late"
        logger.info("rebuilding examples and profiles: %s", cause)
        manifest = rebuild.next_generation(self.manifest, new_orders)
        timelines = {}
        if self._tapes["events"].start:
            timelines = {
                Kind.ITEM: self._enricher.items.timelines(),
                Kind.USER: self._enricher.users.timelines(),
            }
        queue = SegmentQueue(self._parts, manifest, self._settings.join, self._batch_weight)
        rebuild.requeue(self._tapes, self._queue, manifest, queue, timelines, now_us)
        earlier_users = self._enricher.users.keys()
        self._open(manifest)
        self._enricher.users.withdraw(earlier_users)
        self._commit(now_us, erase=any(order.kind == "forget" for order in new_orders))
        return True

    def _expire(self, now_us: int) -> bool:
        keep_us = int(self._settings.retention.days * DAY_US) + to_us(self._settings.join.window_s)
        if self.manifest.rebuilding or not self._tapes.expire(now_us, keep_us):
            return False
        self._enricher.items.tape_afresh()
        for holder in (self._requests, self._impressions, self._actions):
            holder.forget_expired()
        return True

    def _sweep_due(self, now_us: int) -> bool:
        return bool(self._unused_since_us) and now_us - self._swept_us >= to_us(
            self._settings.retention.grace_s
        )

    def _commit(self, now_us: int, erase: bool = False) -> None:
        files, manifest = self._parts.files, self.manifest
        self._tapes.merge_small_parts()
        manifest.committed_us = now_us
        manifest.ledger.pending = sum(segment.rows - segment.done for segment in manifest.segments)
        grace_us = 0 if erase else to_us(self._settings.retention.grace_s)
        # 1. List before committing: whoever wrote a listed file, and has not committed it by then, never can.
        listed = (
            [file.name for file in files.list(TAPES)] if now_us - self._swept_us >= grace_us // 4 else None
        )
        # 2. Commit.
        if not self._journal.append(self._number + 1, manifest):
            raise OvertakenError
        self._number += 1
        # 3. Delete what is no longer needed, once readers of older manifests have had time to finish.
        for name in manifest.finished:
            files.delete(name)
        if listed is not None:
            self._sweep(listed, now_us, grace_us)

    def _sweep(self, listed: list[str], now_us: int, grace_us: int) -> None:
        in_use = {part.name for tape in self.manifest.tapes.values() for part in tape.parts}
        in_use.update(segment.name for segment in self.manifest.segments)
        unused = {name: self._unused_since_us.get(name, now_us) for name in listed if name not in in_use}
        for name in [name for name, since_us in unused.items() if now_us - since_us >= grace_us]:
            self._parts.files.delete(name)
            del unused[name]
        self._unused_since_us, self._swept_us = unused, now_us
