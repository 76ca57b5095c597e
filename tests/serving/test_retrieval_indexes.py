"""Indexes from the trainer's worker to a server, with a version trained on the demo store."""

import asyncio
import shutil
import subprocess
import sys

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from registry.registry import Registry
from registry.runs import Request
from serving.messages import RankRequest
from serving.operations import Operations
from serving.replica import Replica
from serving.retrieval.filters import Filter
from serving.retrieval.retriever import Learned
from tests.pipeline import DAY, HOUR, Pipeline, at, checkout, item
from trainer.retrieval.build import add_indexes
from trainer.retrieval.together import together_arrays
from trainer.worker import run_once
from warmrank.demo.shop import Plan, Shop
from warmrank_core.clock import HOUR_US
from warmrank_core.examples.reader import open_tapes
from warmrank_core.features.user_profile import seen_words
from warmrank_core.keys import key_of
from warmrank_core.model.bundle import DamagedError, write_bundle
from warmrank_core.model.indexes import Indexes, indexes_name, read_indexes
from warmrank_core.model.neighbours import Neighbours, build_graph
from warmrank_core.model.popularity import Weights
from warmrank_core.storage.backends import open_store

APPS = [f"app{number}" for number in range(2000)]


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    shop = Shop(Plan(apps=len(APPS), users=500, new_apps=0))
    pipeline = Pipeline(tmp_path_factory.mktemp("joined"))
    pipeline.land([*shop.catalogue(), *shop.users(), *shop.log(5000, at(0), HOUR)], 2 * HOUR).drain(DAY)
    pipeline.joiner.publish(open_store(pipeline.settings))
    return pipeline.home


@pytest.fixture(scope="module")
def trained(joined, tmp_path_factory):
    pipeline = copy_of(joined, tmp_path_factory.mktemp("trained"))
    assert run_once(pipeline.settings, Request()).outcome == "promoted"
    return pipeline.home


def copy_of(home, folder, **retrieval):
    return Pipeline(shutil.copytree(home, folder / "home"), retrieval={"explore_share": 0} | retrieval)


def replica_of(pipeline):
    replica = Replica(pipeline.settings)
    asyncio.run(replica.items.refresh())
    asyncio.run(replica.versions.refresh())
    return replica


def rank(replica, **request):
    asyncio.run(replica.ranker.prepare(RankRequest(**request)))
    return replica.ranker.rank(RankRequest(**request)).items


def share_found(replica):
    found = 0
    for user in range(20):
        best = {it.item_id for it in rank(replica, user_id=f"u{user}", items=APPS, limit=10)}
        found += len(best & {it.item_id for it in rank(replica, user_id=f"u{user}")})
    return found / 200


def second_version(pipeline):
    """The first one's weights in a folder of their own, as just after a promotion."""
    registry = Registry(pipeline.files)
    folder, last = registry.new_folder(), registry.last()[1]
    pipeline.files.create(f"{folder}/serve.bin", pipeline.files.read(f"{last.state.folders[1]}/serve.bin"))
    state = replace(last.state, live=2, last_version=2, folders=last.state.folders | {2: folder})
    registry.decide(lambda _: replace(last, state=state, record=replace(last.record, version=2)))
    return registry


def test_the_indexes_find_the_exhaustive_top_ten_where_popularity_does_not(trained, tmp_path):
    pipeline = copy_of(trained, tmp_path, candidates=100, exclude_history=False)
    assert share_found(replica_of(pipeline)) >= 0.9
    pipeline.files.delete(indexes_name(Registry(pipeline.files).state().folders[1]))
    assert share_found(replica_of(pipeline)) < 0.8


def test_the_weights_say_that_the_store_shows_apps_by_habit_and_users_install_by_taste(trained):
    files = Pipeline(trained).files
    weights = read_indexes(files, Registry(files).state().folders[1])[0].weights
    # Had the held-out actions stayed in the counts, `acted` would seem to foretell them.
    assert weights.shown > 0.8 and weights.acted < 0.15 and weights.ranker > 0.5


def test_the_weights_decide_whether_partners_and_items_seen_before_are_candidates(trained, tmp_path):
    pipeline = copy_of(trained, tmp_path, candidates=40)
    replica, folder = replica_of(pipeline), Registry(pipeline.files).state().folders[1]
    catalogue, (header, arrays) = replica.items.catalogue, read_indexes(pipeline.files, folder)
    history = catalogue.enrol(["app30"])
    partners = Indexes(header, arrays).together.partners(catalogue.keys[history], 30).keys

    def candidates(shown, **weights):
        indexes = Indexes(replace(header, weights=Weights(**weights)), arrays)
        learned = Learned(
            indexes, lambda rows: np.zeros(len(rows)), seen_words(shown, np.full(len(shown), at(0)))
        )
        return catalogue.keys[replica.ranker.retriever.retrieve(Filter(), 10, history, learned, True).rows]

    popular = candidates(partners[:0])
    assert not set(partners) <= set(popular) and set(partners) <= set(candidates(partners[:0], together=20))
    # The ranker's favourites keep their share whatever the weights.
    assert len(np.intersect1d(popular, candidates(popular, seen=-20))) <= 6
    assert set(candidates(popular[-5:])) == set(popular)


def test_an_item_added_since_the_indexes_were_built_is_a_candidate(trained, tmp_path):
    pipeline = copy_of(trained, tmp_path, candidates=100)
    pipeline.land([item("latest")], 2 * DAY).drain(3 * DAY)
    assert "latest" in {it.item_id for it in rank(replica_of(pipeline), limit=100)}


def test_indexes_that_were_written_without_weights_still_serve(trained, tmp_path):
    pipeline = copy_of(trained, tmp_path, candidates=100, exclude_history=False)
    folder = Registry(pipeline.files).state().folders[1]
    header, arrays = read_indexes(pipeline.files, folder)
    released = {name: value for name, value in msgspec.to_builtins(header).items() if name != "weights"}
    pipeline.files.delete(indexes_name(folder))
    write_bundle(pipeline.files, indexes_name(folder), released, arrays)
    assert share_found(replica_of(pipeline)) >= 0.9


def test_a_catalogue_no_larger_than_the_candidate_count_is_ranked_whole(trained, tmp_path):
    replica = replica_of(copy_of(trained, tmp_path, candidates=len(APPS), exclude_history=False))
    retrieved, given = (rank(replica, user_id="u1", items=items, limit=500) for items in (None, APPS))
    assert [it.score for it in retrieved] == pytest.approx([it.score for it in given])


def test_the_rules_hold_for_every_source_and_the_answer_stays_best_first(trained, tmp_path):
    pipeline = copy_of(trained, tmp_path, candidates=100, explore_share=0.3)
    replica = replica_of(pipeline)
    withdrawn = {it.item_id for it in rank(replica, user_id="u1", limit=30)}
    pipeline.land([item(item_id, available=False) for item_id in withdrawn], 2 * DAY).drain(3 * DAY)
    asyncio.run(replica.items.refresh())
    ranked = rank(replica, user_id="u1", limit=80, filter={"price": 0}, explain=True)
    ids, scores = [it.item_id for it in ranked], [it.score for it in ranked]
    assert len(set(ids) - withdrawn) == 80 and scores == sorted(scores, reverse=True)
    assert {it["price"] for it in replica.items.fields(replica.items.catalogue.enrol(ids))} == {0}
    assert any(it.explored for it in ranked) and all(it.explanation for it in ranked)


def test_a_server_that_gets_no_retrieval_calls_loads_no_indexes(trained, tmp_path):
    replica = replica_of(copy_of(trained, tmp_path))
    rank(replica, items=APPS[:5])
    asyncio.run(replica.versions.refresh_indexes())
    assert replica.versions.live.indexes is None


def test_an_arm_of_the_live_version_shares_it_and_its_indexes_with_the_control(trained, tmp_path):
    pipeline = copy_of(trained, tmp_path)
    Operations(pipeline.settings).experiment_start("same", {"1": 0.5})
    rank(replica := replica_of(pipeline))
    served = [replica.versions.for_unit(f"u{user}") for user in range(30)]
    assert {arm for loaded, arm in served if loaded.indexes} == {"control", "1"}


def test_a_new_version_uses_the_previous_indexes_until_its_own_appear(trained, tmp_path):
    pipeline = copy_of(trained, tmp_path)
    registry, replica = second_version(pipeline), replica_of(pipeline)
    rank(replica)
    assert (replica.versions.live.version, replica.versions.live.indexes.header.version) == (2, 1)
    later_us = replica.versions.live.indexes.header.built_us + HOUR_US
    store = open_store(pipeline.settings)
    add_indexes(2, registry, open_tapes(pipeline.files), store, pipeline.settings, lambda: later_us)
    asyncio.run(replica.versions.refresh_indexes())
    assert replica.versions.live.indexes.header.version == 2


def test_indexes_that_were_slow_to_build_are_copied_for_a_while(trained, tmp_path):
    pipeline = copy_of(trained, tmp_path)
    registry, files, store = second_version(pipeline), pipeline.files, open_store(pipeline.settings)
    first, second = registry.state().folders.values()
    header, arrays = read_indexes(files, first)
    files.delete(indexes_name(first))
    write_bundle(files, indexes_name(first), slow := replace(header, took_us=HOUR_US), arrays)
    add_indexes(2, registry, open_tapes(files), store, pipeline.settings, lambda: slow.built_us + HOUR_US)
    assert read_indexes(files, second)[0] == slow


def test_damaged_indexes_are_reported_and_earlier_ones_stand_in(trained, tmp_path):
    pipeline = copy_of(trained, tmp_path)
    pipeline.files.create(indexes_name(second_version(pipeline).state().folders[2]), b"not a bundle at all")
    replica = replica_of(pipeline)
    assert len(rank(replica)) == 10
    with pytest.raises(DamagedError, match="indexes of version 2"):
        asyncio.run(replica.versions.refresh_indexes())
    assert replica.versions.live.indexes.header.version == 1


def test_a_failure_to_build_indexes_does_not_fail_the_promotion(joined, tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.retrieval.build.vector_arrays", lambda *_: 1 / 0)
    pipeline = copy_of(joined, tmp_path)
    outcome = run_once(pipeline.settings, Request())
    assert outcome.outcome == "promoted" and "indexes could not be built" in outcome.reason
    assert len(rank(replica_of(pipeline))) == 10


def test_items_are_together_once_two_users_acted_on_both(tmp_path):
    baskets = {"ana": "abc", "ben": "ab", "cai": "abc", "dev": "ad"}
    events = [checkout(who, time, it) for who, basket in baskets.items() for time, it in enumerate(basket)]
    arrays = together_arrays(open_tapes(Pipeline(tmp_path).land(events, 10).drain(DAY).files))
    place = arrays["together.keys"].tolist().index(key_of("a"))
    run = slice(*arrays["together.offsets"][place : place + 2])
    assert arrays["together.partners"][run].tolist() == [key_of("b"), key_of("c")]
    assert arrays["together.strengths"][run] == pytest.approx([3 / 14, 2 / 14])


def test_neighbours_are_those_with_the_largest_product_not_the_closest():
    vectors = np.array([[1, 0], [5, 3], [0, 9], [-9, 0]], np.float32)
    neighbours = Neighbours(build_graph(np.arange(4, dtype=np.uint64), vectors), 2)
    assert neighbours.nearest(vectors[0], 3).tolist() == [1, 0, 2]


def test_onnx_runtime_can_be_imported_after_a_graph_is_built():
    build = "import numpy, warmrank_core.model.neighbours as n; n.build_graph([1], numpy.ones((1, 2)))"
    assert subprocess.run([sys.executable, "-c", f"{build}; import onnxruntime"], check=False).returncode == 0
