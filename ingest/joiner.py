"""One step of the join, from landed segments to a committed manifest."""

import logging

import numpy as np
import pyarrow as pa

from ingest import rebuild
from ingest.actions import ActionJoin
from ingest.commits import Committer
from ingest.enrich import Enricher
from ingest.forgotten import Forgotten
from ingest.impression_index import LINK_COLUMNS, ImpressionIndex, Window
from ingest.impressions import ImpressionJoin
from ingest.label import Labeller
from ingest.lateness import too_much_came_late
from ingest.segments import BATCH_WEIGHT, SegmentQueue
from ingest.shards import Shards
from ingest.tape_writer import TapeWriter
from warmrank_core.clock import DAY_US, to_us
from warmrank_core.columns import to_numpy
from warmrank_core.events.table import Kind
from warmrank_core.examples.manifest import Manifest, Order, orders
from warmrank_core.examples.unused import is_excluded
from warmrank_core.settings import Settings
from warmrank_core.storage.parts import PartReader
from warmrank_core.storage.seams import Store

CACHE_BYTES = 128 << 20
logger = logging.getLogger(__name__)


class Joiner:
    """Its memory runs ahead of what is committed, so after any error it must be replaced by a new one."""

    def __init__(
        self,
        parts: PartReader,
        settings: Settings,
        batch_weight: int = BATCH_WEIGHT,
        shards: Shards | None = None,
    ) -> None:
        self._parts, self._settings, self._batch_weight = parts, settings, batch_weight
        # Arrow's own pool would hold on to freed memory that NumPy's arrays cannot use.
        pa.set_memory_pool(pa.system_memory_pool())
        self._shards, self._orders = shards, orders(parts.files)
        self._committer = Committer(parts.files, to_us(settings.retention.grace_s))
        self._open(self._committer.found)

    def _open(self, manifest: Manifest) -> None:
        join = self._settings.join
        self.manifest, self._tapes = manifest, TapeWriter(self._parts, manifest, self._shards)
        self._queue = SegmentQueue(self._parts, manifest, join, self._batch_weight)
        self._forgotten = Forgotten(self._tapes)
        window = Window(join)
        self._requests = ImpressionJoin(self._tapes)
        self._impressions = ImpressionIndex(self._tapes, window)
        self._actions = ActionJoin(self._tapes, self._impressions, window)
        self._enricher = Enricher(self._tapes, self._settings)
        self._labeller = Labeller(
            self._tapes, self._impressions, self._actions, window, join.positive_actions
        )

    def step(self, now_us: int, read_until_us: int) -> bool:
        """All that reached the log before `read_until_us` has been landed. True if more is ready now."""
        manifest, until_us = self.manifest, read_until_us - to_us(self._settings.join.settle_s)
        self._queue.adopt_landed(now_us)
        if (new_orders := self._new_orders()) or self._should_rebuild(until_us):
            self._rebuild(new_orders, now_us)
            return True
        batch = self._queue.take(now_us, until_us)
        if len(batch.events):
            self._join(self._forgotten.refuse_theirs(self._tapes, batch.events))
        more_due = self._labeller.label_due(batch.complete_until_us)
        behind = more_due or batch.complete_until_us < until_us
        manifest.rebuilding &= behind or until_us < manifest.rebuild_until_us
        if not manifest.rebuilding:
            self._expire(now_us)
        manifest.ledger.pending = self._queue.pending()
        if self._committer.is_due(manifest, now_us):
            self._tapes.merge_small_parts()
            self._committer.commit(manifest, now_us)
        return behind or self._should_rebuild(until_us)

    def drain(self, now_us: int) -> None:
        """Join and label all that has landed, as if it were `now_us` and nothing more were coming."""
        self._queue.adopt_landed(now_us)
        self._queue.end_load(now_us)
        while self.step(now_us, now_us):
            pass

    def publish(self, store: Store) -> None:
        self._enricher.users.publish(store)

    def _join(self, events: pa.Table) -> None:
        start, actions_before = self._tapes.append("events", events), self._tapes["actions"].end
        refused = start + np.flatnonzero(to_numpy(events["kind"]) == Kind.REFUSED)
        self._tapes.append("refused", pa.table({"event": refused}))
        excluded = is_excluded(events, self.manifest)
        self.manifest.ledger.refused += len(refused)
        self.manifest.ledger.excluded += int(excluded.sum())

        shown = self._requests.join(events, start, ~excluded)
        voided = self._impressions.void(shown.replaced)
        self._impressions.stage(shown.table)
        changed = [self._impressions.take(voided, LINK_COLUMNS), shown.table.select(LINK_COLUMNS)]
        acted = self._actions.join(events, start, ~excluded, pa.concat_tables(changed))
        self._enricher.update_fields(events)
        self._labeller.expect(self._enricher.enrich(shown, acted), shown.table)
        self._labeller.revise(acted.touched, voided, actions_before)
        self._enricher.save()

    def _new_orders(self) -> list[Order]:
        numbers = range(self.manifest.orders_done + 1, self._orders.head()[0] + 1)
        return [self._orders.read(number) for number in numbers]

    def _should_rebuild(self, until_us: int) -> bool:
        return too_much_came_late(self.manifest.lateness) and not self._queue.is_loading(until_us)

    def _rebuild(self, new_orders: list[Order], now_us: int) -> None:
        cause = ", ".join(order.kind for order in new_orders) or "many events came late"
        logger.info("rebuilding examples and profiles: %s", cause)
        kept_events = rebuild.kept_events(self._tapes, self._enricher)
        earlier_users = self._enricher.users.known()
        self._open(rebuild.next_generation(self.manifest, new_orders))
        rebuild.requeue(kept_events, self._tapes, self._forgotten, self._queue, now_us)
        self._enricher.users.withdraw(earlier_users)
        self._enricher.save()
        self.manifest.ledger.received = self.manifest.ledger.pending = self._queue.pending()
        self._committer.commit(self.manifest, now_us)

    def _expire(self, now_us: int) -> None:
        keep_us = int(self._settings.retention.days * DAY_US) + to_us(self._settings.join.window_s)
        if self._tapes.expire(now_us, keep_us, self._labeller.first_waiting):
            self._enricher.items.tape_afresh()
            self._enricher.save(expire_idle=True)
            for holder in (self._requests, self._impressions, self._actions):
                holder.forget_expired()
