import pickle
import random
import sys

import pytest

from ingest import rebuild, segments, shards, unlabelled, user_features
from ingest.joiner import Joiner
from ingest.joiner_process import JoinerProcess
from tests.ingest.traffic import catalogue, messy, shopping
from tests.pipeline import DAY, Pipeline, seconds_of
from warmrank_core.errors import WarmrankError
from warmrank_core.examples.manifest import TAPES
from warmrank_core.examples.reader import open_tapes
from warmrank_core.examples.tapes import Tapes
from warmrank_core.heartbeat import RoleReport
from warmrank_core.keys import key_of
from warmrank_core.storage.parts import PartReader, write_part


def copied(value):
    return pickle.loads(pickle.dumps(value))


class Apart(shards.Shards):
    """As on a cluster, shards share only the files. They run in any order, and some run twice."""

    def __init__(self, count):
        self.count, self._rng, self.functions = count, random.Random(count), set()

    def map(self, function, tapes, each):
        each, results = list(each), {}
        if len(each) > 1:
            self.functions.add(function.__name__)
        numbers = [*range(len(each)), *(n for n in range(len(each)) if self._rng.random() < 0.1)]
        for number in self._rng.sample(numbers, len(numbers)):
            elsewhere = Tapes(PartReader(tapes.reader.files, 1 << 20), copied(tapes.manifest))
            results[number] = copied(function(elsewhere, *copied(each[number])))
        return (results[number] for number in range(len(each)))


def outcome(pipeline):
    """All that ingest has made, in the order in which readers get it."""
    manifest, tapes = pipeline.manifest, open_tapes(pipeline.files)
    names = ("events", "duplicates", "voided", "actions", "shown_items", "items", "item_counts", "tallies")
    users = tapes.read("users").to_pydict()
    return {
        "examples": repr(pipeline.table().to_pylist()),
        "users": dict(zip(users["user"], users["profile"], strict=True)),
        "counts": (manifest.ledger, manifest.totals, manifest.lateness, manifest.generation),
        **{name: tapes.read(name).to_pylist() for name in names},
    }


def history(home, seed, runner):
    """Late and repeated events, restarts and a forgotten user. Returns the outcome before and after that."""
    rng, pipeline = random.Random(seed), Pipeline(home)
    events = [*messy(seed), *shopping(seed + 100, requests=20, seconds=1500)]
    # Some share their time, so that their order is not told by it.
    events += [e | {"request_id": f"twin-{e['request_id']}"} for e in events[:30] if e.get("request_id")]
    events.sort(key=lambda e: rng.uniform(0, 600) + (seconds_of(e) if isinstance(e, dict) else 0))
    pipeline.land(catalogue())
    for start in range(0, len(events), 80):
        if not start or rng.random() < 0.5:
            pipeline.joiner = Joiner(PartReader(pipeline.files, 1 << 20), pipeline.settings, 300, runner)
        pipeline.land(events[start : start + 80], 1000 + 5 * start).drain()
    return outcome(pipeline.drain(DAY)), outcome(pipeline.order("forget", user_key=key_of("u1")).drain())


@pytest.mark.parametrize(("seed", "count"), [(0, 2), (1, 3), (2, 5)])
def test_any_number_of_shards_gives_the_output_of_one(tmp_path, monkeypatch, seed, count):
    monkeypatch.setattr(segments, "_STRETCH_WEIGHT", 8)
    monkeypatch.setattr(rebuild, "_SEGMENT_ROWS", 100)
    alone = history(tmp_path / "alone", seed, None)
    monkeypatch.setattr(shards, "_MIN_ROWS", 1)
    monkeypatch.setattr(user_features, "_USERS_AT_ONCE", 2)
    monkeypatch.setattr(unlabelled, "_PAGE_ROWS", 8)
    assert history(tmp_path / "sharded", seed, runner := Apart(count)) == alone
    stages = {"_join", "_follow", "_draft", "_draft_labels", "_their_requests", "_rewrite"}
    assert runner.functions == stages


def test_a_file_that_a_lost_worker_leaves_later_is_deleted_though_ingest_is_idle(pipeline):
    pipeline.land(shopping(0, requests=3), DAY).drain().drain(DAY + 601).drain(DAY + 1202)
    name, _ = write_part(pipeline.files, f"{TAPES}/events", pipeline.read("events"))
    assert not pipeline.drain(DAY + 1803).drain(DAY + 2404).files.exists(name)


def test_a_node_with_another_home_refuses_its_shard(tmp_path):
    cluster = pytest.importorskip("ingest.ray_shards")
    with pytest.raises(WarmrankError, match="does not share the home"):
        cluster._run._function(str(tmp_path), f"{TAPES}/witness", None, print)


def test_a_missing_ray_extra_is_named(pipeline, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(WarmrankError, match="install Warmrank's ray extra"):
        JoinerProcess(pipeline.settings, RoleReport("ingest"))
