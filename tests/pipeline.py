"""Builders for events, and the real ingest pipeline on a folder in simulated time.

Times here are seconds after `START_US`.
"""

import json
from pathlib import Path

import msgspec
import pyarrow as pa

from ingest.joiner import Joiner
from ingest.segments import BATCH_WEIGHT, write_segment
from warmrank_core.clock import to_us
from warmrank_core.events.table import to_table
from warmrank_core.examples.manifest import INBOX, Order, manifests, orders
from warmrank_core.examples.reader import in_chunks, open_tapes, outline
from warmrank_core.examples.unused import unused_events
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files
from warmrank_core.storage.parts import PartReader

START_US = 1_700_000_000_000_000
HOUR, DAY = 3600, 86_400


def at(seconds):
    return START_US + to_us(seconds)


def query(request_id, time, **more):
    return _event("query", time, request_id=request_id, **more)


def impression(request_id, time, items, **more):
    return _event("impression", time, request_id=request_id, items=list(items), **more)


def action(request_id, time, item_id, name="click", **more):
    return _event("action", time, request_id=request_id, item_id=item_id, action=name, **more)


def checkout(user_id, time, item_id, name="buy"):
    return action(None, time, item_id, name, user_id=user_id)


def item(item_id, time=None, available=None, **features):
    return _event("item", time, item_id=item_id, available=available, features=features)


def user(user_id, time=None, **features):
    return _event("user", time, user_id=user_id, features=features)


def _event(kind, time, **keys):
    event = {"event": kind, "timestamp": None if time is None else at(time), **keys}
    return {key: value for key, value in event.items() if value is not None}


def seconds_of(event):
    return (event.get("timestamp", START_US) - START_US) / 1e6


def is_balanced(ledger):
    received, *causes = msgspec.structs.astuple(ledger)
    return received == sum(causes) and min(causes) >= 0


class Pipeline:
    """`sections` are settings, as in `join={"window_s": 60}`."""

    def __init__(self, home, batch_weight=BATCH_WEIGHT, **sections):
        self.home, self.now, self._batch_weight = Path(home), 0, batch_weight
        self._sections = {"home": str(home)}
        self.restart(**sections)

    def restart(self, **sections):
        """A new joiner with nothing in memory, and with these sections of the settings replaced."""
        self._sections |= sections
        self.settings = msgspec.convert(self._sections, Settings)
        self.files = open_files(self.settings)
        self.parts = PartReader(self.files, 16 << 20)
        self.joiner = Joiner(self.parts, self.settings, self._batch_weight)

    def land(self, events, now=None, on_time=False):
        """One segment of events, each a dictionary or bytes. They reach the log now, or as they happen."""
        self._move_to(now)
        values = [event if isinstance(event, bytes) else json.dumps(event).encode() for event in events]
        arrived_us = [at(seconds_of(event) if on_time else self.now) for event in events]
        write_segment(self.parts, INBOX, to_table(values, arrived_us))
        return self

    def step(self, now=None):
        self._move_to(now)
        more = self.joiner.step(self.now_us, self.now_us)
        assert is_balanced(self.manifest.ledger), self.manifest.ledger
        return more

    def drain(self, now=None):
        self._move_to(now)
        self.joiner.drain(self.now_us)
        assert is_balanced(self.manifest.ledger), self.manifest.ledger
        return self

    def deliver(self, events, every):
        """Events as they happen, in a segment for each stretch of `every` seconds that has any."""
        stretches = {}
        for event in events:
            stretches.setdefault(seconds_of(event) // every + 1, []).append(event)
        for number in sorted(stretches):
            self.land(stretches[number], number * every, on_time=True)
            while self.step():
                pass
        return self

    def order(self, kind, **details):
        journal = orders(self.files)
        assert journal.append(journal.last_number() + 1, Order(kind, **details))
        return self

    @property
    def now_us(self):
        return at(self.now)

    @property
    def manifest(self):
        """As last committed."""
        return manifests(self.files).head()[1]

    def read(self, tape):
        return open_tapes(self.files).read(tape)

    def table(self):
        """The examples, as `warmrank examples` writes them; None if there are none."""
        tapes = open_tapes(self.files)
        labels = outline(tapes, [(0, tapes["labels"].end)])
        tables = [examples.to_table() for examples in in_chunks(tapes, labels, 100_000)]
        return pa.concat_tables(tables, promote_options="default") if tables else None

    def examples(self):
        """Each example by (request_id, item_id)."""
        table = self.table()
        rows = [] if table is None else table.to_pylist()
        examples = {(row["request_id"], row["item_id"]): row for row in rows}
        assert len(examples) == len(rows), "an example is there twice"
        return examples

    def labels(self):
        return {key: example["label"] for key, example in self.examples().items()}

    def unused(self, cause=None, limit=None):
        return list(unused_events(open_tapes(self.files), cause, limit))

    def _move_to(self, now):
        self.now = self.now if now is None else max(self.now, now)
