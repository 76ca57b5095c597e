import json
import random
import tomllib

import msgspec
import pytest

from warmrank.logs import sample
from warmrank.logs.inspect import describe, inspect_logs, starting_settings
from warmrank_core.settings import FileSettings, Settings

START_S = 1_798_848_000


def action(delay_s, **ids):
    return {"event": "action", "timestamp": START_S + delay_s, "action": "buy", **ids}


@pytest.fixture
def small_log(write):
    shown = {"event": "impression", "timestamp": START_S}
    events = [
        {"event": "query", "request_id": "r1", "user_id": "u", "features": {"geo": {"city": "Porto\x1b[2J"}}},
        {**shown, "request_id": "r1", "items": ["a", {"item_id": "b", "features": {"promo": True}}]},
        {**shown, "request_id": "r2", "items": ["a", "c"]},
        action(10, request_id="r1", item_id="a"),
        action(20, user_id="u", item_id="b"),
        action(1000, request_id="r2", item_id="a"),
        action(5, request_id="elsewhere", item_id="a"),
        {"event": "item", "item_id": "a", "features": {"tags": ["x", "y"]}},
        {"event": "user", "user_id": "u", "features": {"age": 31}},
        {"event": "user"},
    ]
    return write("\n".join(map(json.dumps, events)), "log.jsonl")


def test_figures_of_a_log_small_enough_to_check_by_hand(small_log):
    found = inspect_logs([small_log], Settings())
    assert (found.requests, found.examples, found.positives, found.label_rate) == (2, 4, 2, 0.5)
    assert (found.unmatched_share, found.outside_window_share, found.catalogue_share) == (0.25, 0.25, 0.5)
    assert (found.delays.median_s, found.delays.max_s, found.suggested_window_s) == (20, 1000, 1800)
    assert {feature.name: feature.type for feature in found.features} == {
        "query.geo.city": "category",
        "user.age": "number",
        "item.tags": "list",
        "shown.promo": "category",
    }
    assert msgspec.json.decode(msgspec.json.encode(found), type=type(found)) == found


def test_the_description_names_refusals_and_keeps_text_as_text(small_log):
    text = describe(inspect_logs([small_log], Settings()))
    assert "line 10: a user event needs user_id" in text
    assert "50.00% (2 positives)" in text
    assert "\x1b" not in text


def test_starting_settings_load_and_keep_the_options(small_log):
    files = FileSettings(label="c", rename={'a "b".é😀': "x"}, ignore=("e\\",), types={"z": "category"})
    settings = Settings(files=files)
    text = starting_settings(inspect_logs([small_log], settings), settings)
    loaded = msgspec.convert(tomllib.loads(text), Settings)
    assert (loaded.files, loaded.join.window_s) == (files, 1800)


@pytest.fixture
def click_table(write):
    draw = random.Random(0)
    rows = ["request_id,item_id,price,dwell,click"]
    for number in range(4000):
        click = number % 4 == 0
        rows.append(f"r{number // 4},i{draw.randrange(50)},{draw.random()},{click * draw.random()},{click}")
    return write("\n".join(rows))


def test_a_column_that_gives_the_label_away_is_named(click_table):
    found = inspect_logs([click_table], Settings(files=FileSettings(label="click")))
    assert [feature.name for feature in found.features if feature.gives_label_away] == ["shown.dwell"]
    assert "shown.dwell alone nearly gives the label away" in describe(found)
    assert found.suggested_window_s == Settings().join.window_s


def test_a_large_log_is_sampled_by_whole_requests_and_says_so(click_table, monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_BYTES", 100_000)
    found = inspect_logs([click_table], Settings(files=FileSettings(label="click")))
    assert 20 < found.requests < 200
    assert found.positives == found.requests
    assert (found.unmatched_share, found.actions) == (0, {"click": 1000})
    assert "sample" in describe(found)


def test_a_catalogue_alone_can_be_inspected(write):
    found = inspect_logs(["item:" + write("item_id,price\na,1\n")], Settings())
    assert ([feature.name for feature in found.features], found.label_rate) == (["item.price"], None)
    assert "no impressions" in describe(found)
