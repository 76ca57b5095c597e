import json
import random

import pytest

from tests.ingest.reference import assert_right
from tests.ingest.traffic import catalogue, shopping
from tests.pipeline import DAY, action, checkout, impression, item, seconds_of, user


def fields_of(example, whose="item"):
    return json.loads(example[f"{whose}_features"] or "{}")


@pytest.mark.parametrize("positive_actions", [(), ("buy",)])
def test_features_of_one_batch_equal_the_reference(pipeline, positive_actions):
    events = catalogue() + shopping(1)
    pipeline.restart(join={"positive_actions": positive_actions})
    assert_right(pipeline.land(events).drain(DAY).examples(), events, positive_actions=positive_actions)


@pytest.mark.parametrize("seed", range(4))
def test_batch_boundaries_and_restarts_do_not_show_in_features(small_batches, seed):
    pipeline, rng, events = small_batches, random.Random(seed), shopping(seed, seconds=[300, 3000][seed % 2])
    pipeline.land(catalogue())
    edges = sorted(rng.sample(range(1, len(events)), 14))
    for start, end in zip([0, *edges], [*edges, len(events)], strict=True):
        pipeline.land(events[start:end], seconds_of(events[end - 1]), on_time=True).step()
        if rng.random() < 0.4:
            pipeline.restart()
    assert_right(pipeline.drain(DAY).examples(), catalogue() + events)
    assert pipeline.manifest.generation == 0


def test_a_request_sees_neither_its_own_actions_nor_anything_within_settle_s(pipeline):
    own = action("r", 80, "a", user_id="u")
    others = [checkout("u", 94.999999, "known"), checkout("u", 95, "too fresh"), checkout("u", 101, "later")]
    example = (
        pipeline.land([impression("r", 100, "a", user_id="u"), own, *others]).drain(DAY).examples()["r", "a"]
    )
    assert (example["label"], example["history"], example["item_acted"]) == (1, ["known"], 0)
    assert example["user_acted"] == pytest.approx(1)


def test_history_keeps_the_latest_actions(pipeline):
    pipeline.restart(profiles={"history_length": 3})
    pipeline.deliver(
        [*(checkout("u", 100 * n, f"i{n}") for n in range(8)), impression("r", 900, "a", user_id="u")], 200
    )
    assert pipeline.drain(DAY).examples()["r", "a"]["history"] == ["i5", "i6", "i7"]


def test_the_length_of_a_full_history_does_not_give_away_an_own_action(pipeline):
    pipeline.restart(profiles={"history_length": 2})
    pipeline.deliver([checkout("u", 100 * n, f"i{n}") for n in range(4)], 50)
    pipeline.deliver([action("r", 880, "a", user_id="u"), impression("r", 900, "a", user_id="u")], 10)
    assert pipeline.drain(DAY).examples()["r", "a"]["history"] == ["i2", "i3"]


def test_only_the_first_undated_value_of_a_field_holds_from_the_beginning(pipeline):
    pipeline.land([item("a", price=1), user("u", tier="x")], 1000).drain()
    pipeline.land([item("a", price=2, colour="red"), user("u", tier="y")], 2000).drain()
    pipeline.land([impression("old", 0, "a", user_id="u"), impression("new", 3000, "a", user_id="u")])
    old, new = (pipeline.drain(DAY).examples()[request, "a"] for request in ("old", "new"))
    assert (fields_of(old), fields_of(old, "user")) == ({"price": 1, "colour": "red"}, {"tier": "x"})
    assert (fields_of(new), fields_of(new, "user")) == ({"price": 2, "colour": "red"}, {"tier": "y"})


def test_a_late_impression_is_not_enriched_from_todays_profile(pipeline, never_rebuild):
    prices = [item("a", 1000 * n, price=n) for n in range(1, 20)]
    today = [
        impression("today", DAY, "a", user_id="u"),
        action("today", DAY + 1, "a"),
        user("u", DAY, tier="x"),
    ]
    pipeline.land(prices + today).drain(2 * DAY).land([item("a", 2 * DAY, price=99)]).drain(3 * DAY)
    example = pipeline.land([impression("late", 1500, "a", user_id="u")]).drain().examples()["late", "a"]
    assert (example["history"], fields_of(example, "user")) == ([], {})
    assert fields_of(example) in ({}, {"price": 1})
    for name in ("item_shown", "item_acted", "user_acted", "item_age_s", "user_idle_s"):
        assert not example[name] > 0, name


def test_without_profiles_examples_have_labels_and_item_fields_only(pipeline):
    pipeline.restart(profiles={"enabled": False})
    events = [
        impression("r", 0, "ab", user_id="u"),
        action("r", 1, "a"),
        impression("s", 900, "a", user_id="u"),
    ]
    pipeline.deliver(events, 60).drain(DAY).restart()
    examples = pipeline.land([item("a", price=1), item("b", price=2)]).drain().examples()
    assert pipeline.labels() == {("r", "a"): 1, ("r", "b"): 0, ("s", "a"): 0}
    assert (fields_of(examples["r", "a"]), examples["s", "a"]["history"] or []) == ({"price": 1}, [])
    assert "item_shown" not in examples["s", "a"]
