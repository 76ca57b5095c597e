"""Rank calls without items, on real tapes and before any version."""

import asyncio

import msgspec
import numpy as np
import pytest

from registry.registry import Registry
from serving.catalogue_follower import CatalogueFollower
from serving.messages import RankRequest
from serving.query_log import QueryLog
from serving.ranker import Ranker
from serving.retrieval.filters import Filter
from serving.versions import Versions
from tests.pipeline import HOUR, Pipeline, action, impression, item
from warmrank_core.errors import WarmrankError
from warmrank_core.storage.backends import open_log, open_store


class Server:
    def __init__(self, home, events, **retrieval):
        self.pipeline = Pipeline(home, retrieval={"explore_share": 0} | retrieval)
        settings = self.pipeline.settings
        self.store, self.log = open_store(settings), open_log(settings)
        self.items, self.queries = CatalogueFollower(self.pipeline.files), QueryLog(self.log)
        versions = Versions(Registry(self.pipeline.files), self.items, settings.serving)
        self.ranker = Ranker(
            settings, self.store, self.items, versions, self.queries, lambda: self.pipeline.now_us
        )
        self.take(events)

    def take(self, events):
        if events:
            self.pipeline.land(events).drain(self.pipeline.now + HOUR).joiner.publish(self.store)
        asyncio.run(self.items.refresh())

    def ids(self, **request):
        return [found.item_id for found in self.ranker.rank(RankRequest(**request)).items]


def liked(item_id, times, user_id=None):
    for time in range(times):
        yield impression(f"{item_id}-{time}", time, [item_id], user_id=user_id)
        yield action(f"{item_id}-{time}", time + 1, item_id)


def small_shop():
    return [
        item("chess", category="games", tags=["board", "offline"], price=1.99, free=False),
        item("racer", category="games", tags=["fast"], price=0, free=True),
        item("radio", category="Music Apps", price=4.99, maker={"country": "PT"}),
        *liked("radio", 3),
        *liked("chess", 1, "ana"),
    ]


def test_without_a_version_popular_items_come_first_and_then_new_ones(tmp_path):
    server = Server(tmp_path, small_shop())
    server.take([item("latest")])
    assert server.ids(user_id="stranger") == ["radio", "chess", "latest", "racer"]


def test_an_empty_catalogue_or_an_empty_list_ranks_nothing(tmp_path):
    server = Server(tmp_path, [], explore_share=1)
    assert server.ids() == server.ids(filter={"category": "games"}) == []
    server.take(small_shop())
    assert server.ids(items=[]) == []
    assert len(server.ids()) == 3


def test_the_limit_is_ten_by_default_and_may_pass_the_candidate_count(tmp_path):
    server = Server(tmp_path, [item(f"app{number}") for number in range(100)], candidates=20)
    assert len(server.ids()) == 10
    assert len(set(server.ids(limit=90))) == 90


@pytest.mark.parametrize(("exclude", "expected"), [(True, False), (False, True)])
def test_history_is_left_out_unless_the_setting_says_otherwise(tmp_path, exclude, expected):
    assert ("chess" in Server(tmp_path, small_shop(), exclude_history=exclude).ids(user_id="ana")) is expected


def test_changes_to_items_count_before_stock_is_taken_again(tmp_path):
    server, games = Server(tmp_path, small_shop()), {"category": "games"}
    assert server.ids(filter=games) == ["chess", "racer"]
    server.take([item("chess", available=False), item("racer", category="sport"), item("go", **games)])
    assert server.ids(filter=games) == ["go"]
    assert "chess" not in server.ids()
    asyncio.run(server.ranker.retriever.shelves.refresh())
    server.take([item("chess", available=True)])
    assert set(server.ids(filter=games)) == {"go", "chess"}


def test_an_item_that_only_a_rank_call_named_is_never_retrieved(tmp_path):
    server = Server(tmp_path, small_shop(), explore_share=1)
    server.items.catalogue.enrol(["made up"])
    server.take([item("latest")])
    assert set(server.ids()) == {"chess", "racer", "radio", "latest"}


def test_filters_match_values_lists_ranges_and_nested_fields(tmp_path):
    server = Server(tmp_path, small_shop())
    for wanted, expected in [
        ({}, {"chess", "racer", "radio"}),
        ({"category": "games"}, {"chess", "racer"}),
        ({"category": "music"}, set()),
        ({"category": ["Music Apps", "food"]}, {"radio"}),
        ({"category": []}, set()),
        ({"category": {"min": 0}}, set()),
        ({"tags": "offline"}, {"chess"}),
        ({"price": 0.0}, {"racer"}),
        ({"price": {"min": 1.99, "max": 4.99}}, {"chess", "radio"}),
        ({"price": {"max": 10**400}}, {"chess", "racer", "radio"}),
        ({"price": {"min": 1}, "category": "games"}, {"chess"}),
        ({"free": True}, {"racer"}),
        ({"maker.country": "PT"}, {"radio"}),
        ({"colour": "red"}, set()),
    ]:
        assert set(server.ids(filter=wanted)) == expected, wanted


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"price": {"below": 3}}, '"price": a range has only min and max'),
        ({"price": {}}, "a range has only min and max"),
        ({"price": {"min": "3"}}, "min and max must be numbers"),
        ({"price": {"min": 3, "max": 2}}, "min 3 is above max 2"),
        ({"tags": [["a"]]}, "a value is a text, a number"),
        ({"tags": None}, "a value is a text, a number"),
        ({"tags": list(range(1001))}, "the limit is 1,000"),
        (dict.fromkeys("abcdefghijklmnopq", 1), "the limit is 16"),
    ],
)
def test_a_bad_filter_is_refused_with_its_cause(wanted, message):
    with pytest.raises(WarmrankError, match=message):
        Filter(wanted)


def test_a_filter_cannot_go_with_items(tmp_path):
    with pytest.raises(WarmrankError, match="cannot go with `items`"):
        Server(tmp_path, small_shop()).ids(items=["chess"], filter={"category": "games"})


def test_selective_filters_find_all_that_a_full_pass_would(tmp_path):
    rng = np.random.default_rng(0)
    sellers, sizes = rng.integers(300, size=12_000), rng.integers(1000, size=12_000)
    events = [item(str(n), seller=f"s{sellers[n]}", size=int(sizes[n])) for n in range(12_000)]
    server = Server(tmp_path, events)
    for seller, low in rng.integers(290, size=(20, 2)).tolist():
        of_sellers = {"seller": [f"s{seller}", f"s{seller + 1}"]}
        for wanted, passes in [
            (of_sellers, np.isin(sellers, [seller, seller + 1])),
            ({"size": {"min": low, "max": low + 2}}, (sizes >= low) & (sizes <= low + 2)),
            (of_sellers | {"size": {"max": low}}, np.isin(sellers, [seller, seller + 1]) & (sizes <= low)),
        ]:
            asyncio.run(server.ranker.prepare(RankRequest(filter=wanted, limit=200)))
            assert sorted(map(int, server.ids(filter=wanted, limit=200))) == np.flatnonzero(passes).tolist()


def test_explored_items_pass_the_filter_and_are_marked_as_far_as_the_examples(tmp_path):
    events = [item(f"app{number}", even=number % 2 == 0) for number in range(200)]
    events += [event for number in range(40) for event in liked(f"app{number}", 30)]
    server = Server(tmp_path, events, explore_share=0.2)
    rankings = [server.ranker.rank(RankRequest(filter={"even": True})) for _ in range(300)]
    explored = {(it.request_id, found.item_id) for it in rankings for found in it.items if found.explored}
    numbers = np.array([int(item_id[3:]) for _, item_id in explored])
    assert all(len({found.item_id for found in it.items}) == 10 for it in rankings)
    assert 0.15 < len(explored) / 3000 < 0.25
    assert (numbers % 2 == 0).all() and (numbers >= 40).mean() > 0.95 and len(set(numbers)) > 60

    asyncio.run(server.queries.flush())
    queries = [value for batch in server.log.reader().poll(300, 5).messages for value in batch.values]
    shown = [
        impression(it.request_id, server.pipeline.now + 1, [found.item_id for found in it.items])
        for it in rankings
    ]
    server.take([*map(msgspec.json.decode, queries), *shown])
    assert {key for key, example in server.pipeline.examples().items() if example["explored"]} == explored


def test_a_call_that_gives_items_is_not_explored(tmp_path):
    ranking = Server(tmp_path, small_shop(), explore_share=1).ranker.rank(
        RankRequest(items=["chess", "radio"])
    )
    assert [(found.item_id, found.explored) for found in ranking.items] == [
        ("chess", False),
        ("radio", False),
    ]
