"""Storing a small home as this checkout writes it, with what it then answers.

Run it on the commit of each new format: python -m tests.releases.store tests/releases/format-N.tar.xz
"""

import asyncio
import json
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from serving.messages import RankRequest
from serving.ranker import Ranker
from serving.replica import Replica
from tests.loop import Loop
from tests.pipeline import seconds_of
from trainer.retrieval.build import add_indexes
from warmrank.demo.shop import Plan, Shop
from warmrank_core.examples.reader import open_tapes

SETTINGS = {
    "model": {"hidden": (16, 8), "embedding_dim": 4},
    "gate": {"min_requests": 200, "min_positives": 100, "max_loss_rise": 0.1},
    "retrieval": {"candidates": 20, "explore_share": 0},
}


def small_shop():
    return Shop(Plan(apps=60, users=100))


def rankings(loop, calls):
    replica = Replica(loop.settings)
    for refresh in (replica.items.refresh, replica.versions.refresh, replica.versions.want_indexes):
        asyncio.run(refresh())
    parts = replica.operations.store, replica.items, replica.versions, replica.queries
    ranker = Ranker(loop.settings, *parts, clock=lambda: loop.now_us)
    with closing(replica.log):
        answers = [ranker.rank(msgspec.convert(call | {"log": False}, RankRequest)) for call in calls]
    assert replica.versions.live.indexes
    return [{item.item_id: item.score for item in answer.items} for answer in answers]


def sample_of_examples(loop):
    return json.loads(json.dumps([row for _, row in sorted(loop.examples().items())[::500]], default=str))


def store(archive):
    with tempfile.TemporaryDirectory() as scratch:
        loop = Loop(Path(scratch, "home"), small_shop(), **SETTINGS).serve_log(1000)
        assert loop.tick().kind == "promoted"
        # Some of these are left labelled, some waiting for their windows and some not yet joined.
        events = loop.log(500)
        loop.land(events, max(map(seconds_of, events)) - 50, on_time=True).step()
        profiles = loop.operations.store
        loop.joiner.publish(profiles)
        add_indexes(1, loop.registry, open_tapes(loop.files), profiles, loop.settings, lambda: loop.now_us)
        calls = [loop.shop.visit(loop.now_us) for _ in range(5)]
        noted = {
            "now": loop.now,
            "calls": calls,
            "rankings": rankings(loop, calls),
            "examples": sample_of_examples(loop),
        }
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(loop.home, "home")
            noted |= {"examples_once_settled": sample_of_examples(loop.settle())}
            Path(scratch, "noted.json").write_text(json.dumps(noted))
            tar.add(Path(scratch, "noted.json"), "noted.json")


if __name__ == "__main__":
    store(sys.argv[1])
