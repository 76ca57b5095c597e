"""A rank call sees the features that its impression is later trained on, whatever has been cached."""

import asyncio

import msgspec
import numpy as np
import pytest

import tests.trainer.conftest  # noqa: F401
from serving.item_cache import ItemCache
from serving.messages import RankRequest
from serving.ranker import Ranker
from serving.replica import Replica
from tests.loop import Loop
from tests.pipeline import impression, item
from warmrank_core.examples.reader import in_chunks, open_tapes, outline
from warmrank_core.model.scorer import probability


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    loop = Loop(tmp_path_factory.mktemp("home"), model={"hidden": (32, 16)}).serve_log(3000)
    assert loop.tick().kind == "promoted"
    return loop


@pytest.fixture
def replica(loop):
    replica = Replica(loop.settings)
    parts = replica.operations.store, replica.items, replica.versions, replica.queries
    replica.ranker = Ranker(loop.settings, *parts, clock=lambda: loop.now_us)
    return replica


def rank(loop, replica, call):
    loop.joiner.publish(replica.operations.store)
    asyncio.run(replica.items.refresh())
    asyncio.run(replica.versions.refresh())
    return replica.ranker.rank(msgspec.convert(call | {"log": False}, RankRequest)).items


def scores(ranked):
    return {item.item_id: item.score for item in ranked}


def test_served_scores_equal_those_of_the_examples_that_the_same_requests_become(loop, replica):
    visits = [loop.shop.visit(loop.now_us) for _ in range(40)]
    visits += [visits[0] | {"user_id": "a stranger", "items": ["never seen", *visits[0]["items"]]}]
    served = {
        (f"call{number}", item_id): score
        for number, visit in enumerate(visits)
        for item_id, score in scores(rank(loop, replica, visit)).items()
    }
    first = open_tapes(loop.files)["labels"].end
    loop.happen([impression(f"call{number}", loop.now, **visit) for number, visit in enumerate(visits)])

    tapes = open_tapes(loop.files)
    (examples,) = in_chunks(tapes, outline(tapes, [(first, tapes["labels"].end)]), 10**6)
    table, scorer = examples.to_table().to_pydict(), replica.versions.live.scorer
    assert max(table["history_length"]) > 0 and max(table["times_shown"]) > 0
    offline = dict(
        zip(
            zip(table["request_id"], table["item_id"], strict=True),
            probability(scorer.logits(examples.situation).total),
            strict=True,
        )
    )
    differences = np.array([abs(offline[key] - score) for key, score in served.items()])
    # Training reads the counters `join.settle_s` earlier, which now and then tips one over a quantile's edge.
    assert len(offline) == len(served) and np.median(differences) < 1e-6 and differences.max() < 0.02


def test_a_score_depends_neither_on_the_other_candidates_nor_on_the_cache(loop, replica):
    visit = loop.shop.visit(loop.now_us)
    together = scores(rank(loop, replica, visit))
    live = replica.versions.live
    live.cache = ItemCache(live.scorer, budget_bytes=7 * 4 * live.scorer.part_width)
    assert scores(rank(loop, replica, visit | {"items": visit["items"][::-1]})) == together
    assert {
        name: scores(rank(loop, replica, visit | {"items": [name]}))[name] for name in together
    } == together


def test_a_cached_item_is_scored_anew_once_an_event_changes_it(loop, replica):
    visit = loop.shop.visit(loop.now_us)
    changed, before = visit["items"][0], scores(rank(loop, replica, visit))
    loop.happen([item(changed, loop.now, category="unheard of", price=999.0)])
    after = scores(rank(loop, replica, visit))
    replica.versions.live.cache = ItemCache(replica.versions.live.scorer, 1 << 20)
    assert after == scores(rank(loop, replica, visit)) and abs(after[changed] - before[changed]) > 1e-3


def test_an_explanation_adds_up_to_its_score_and_names_the_items_own_values(loop, replica):
    ranked = rank(loop, replica, loop.shop.visit(loop.now_us) | {"explain": True, "limit": 20})
    for found in ranked:
        shares = found.explanation
        assert probability(np.array(shares.bias + shares.wide + shares.deep)) == pytest.approx(
            found.score, abs=1e-6
        )
        assert 0 < len(shares.terms) <= 5
        assert all(
            f"item_id={found.item_id}" in term.term for term in shares.terms if "item_id=" in term.term
        )
    terms = " ".join(term.term for found in ranked for term in found.explanation.terms)
    assert "item.category=" in terms and "=nan" not in terms
