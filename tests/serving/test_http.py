"""The HTTP contract, on running systems."""

import gzip
import json
import math
import shutil
import socket
import time

import pytest

from serving.bodies import MAX_CALL_BYTES, MAX_EVENTS_BYTES
from serving.intake import MAX_EVENTS_A_CALL
from tests.services import HOST
from tests.system.deployment import BRISK, SAMPLE_EXAMPLES, Deployment
from tests.system.traffic import day
from warmrank_core.events.contract import MAX_FEATURES, MAX_ITEMS, MAX_LIST_LENGTH, MAX_NAME_LENGTH

APPS = [f"app{number}" for number in range(40)]
USER = {"event": "user", "user_id": "u1", "features": {"country": "PT"}}
ODD = [math.nan, math.inf, 1e308, -1e308, None, "many", 10**400, [1e308, 1e308]]


def odd_or(usual, number):
    return ODD[number % 100] if number % 100 < len(ODD) else usual


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Its first version has learned features of the query and of the shown item, some with odd values."""
    events = day(1)
    for number, event in enumerate(event for event in events if event["event"] == "impression"):
        event["features"] = {
            "device": ("phone", "tablet")[number % 2],
            "age": odd_or(18.5 + number % 50, number),
        }
        event["items"] = [
            {"item_id": item, "features": {"distance": odd_or((number + 7 * place) % 31 / 3, number + place)}}
            for place, item in enumerate(event["items"])
        ]
    events += [
        {"event": "item", "item_id": app, "features": {"price": odd_or(n, n)}} for n, app in enumerate(APPS)
    ]
    with Deployment(tmp_path_factory.mktemp("shop"), join__settle_s=0.5) as site:
        up = site.up()
        assert site.call("POST", "/v1/events", content=json.dumps(events))["refused"] == []
        site.wait_for_version(1)
        yield site
        assert "Traceback" not in up.log


@pytest.fixture(scope="module")
def quick_shop(tmp_path_factory, trained_home):
    """Its windows close after a second, and it trains no more."""
    with Deployment(tmp_path_factory.mktemp("quick"), join__window_s=1, **BRISK) as site:
        shutil.copytree(trained_home, site.home)
        site.start("ingest")
        site.up("serve")
        yield site


def test_a_new_shop_ranks_in_the_order_given_and_says_what_it_waits_for(site):
    site.up()
    assert site.rank(items=["b", 7, "a"], limit=2, request_id="mine") == {
        "request_id": "mine",
        "version": None,
        "items": [{"item_id": "b", "score": 0.0}, {"item_id": "7", "score": 0.0}],
    }
    assert site.call("POST", "/v1/rank", json={"log": False})["items"] == []
    assert site.call("GET", "/v1/versions") == []

    site.send([{"event": "impression", "request_id": number, "items": ["a", "b"]} for number in range(12)])
    status = site.wait_for_status(
        lambda status: status["pending_examples"] == 24 and len(status["waiting"]) > 1
    )
    assert (status["live_version"], status["examples"], status["ledger"]["received"]) == (None, 0, 12)
    assert status["next_due_us"] > status["now_us"]
    text = site.run("status")
    assert "24 examples are pending" in text and "the next is due in" in text
    assert "more requests" in text and "positives" in text


def test_a_ranking_is_best_first_and_limit_keeps_the_best(shop):
    ranking = shop.rank(user_id="u1", items=[*APPS, "app0", "unknown"])
    scores = [item["score"] for item in ranking["items"]]
    assert sorted(item["item_id"] for item in ranking["items"]) == sorted([*APPS, "unknown"])
    assert scores == sorted(scores, reverse=True) and 0 < scores[-1] < scores[0] < 1
    best = shop.rank(user_id="u1", items=[*APPS, "unknown"], limit=3)
    assert [item["item_id"] for item in best["items"]] == [item["item_id"] for item in ranking["items"][:3]]
    assert best["request_id"] != ranking["request_id"]


def test_status_names_trained_features_until_rank_calls_send_them(shop):
    for _ in range(200):
        shop.rank(features={"device": "phone"})
    shop.wait_for_status(lambda status: status["unsent_features"] == ["query.age", "shown.distance"])
    assert "query.age was trained on, but rank calls do not send it" in shop.run("status")
    shop.rank(features={"age": 30}, items=[{"item_id": "app1", "features": {"distance": 2}}])
    shop.wait_for_status(lambda status: status["unsent_features"] == [])


@pytest.mark.parametrize(
    "value",
    [
        "NaN",
        "-Infinity",
        "1e308",
        "-1e308",
        "5e-324",
        "null",
        '"many"',
        '"NaN"',
        '""',
        "true",
        "9" * 400,
        "[]",
        '[1e308, 1e308, null, "a"]',
        '{"a": {"b": 1}}',
        '"\\u0000"',
    ],
    ids=lambda value: value[:12],
)
def test_an_odd_feature_value_still_gives_a_finite_score(shop, value):
    items = f'["app1", {{"item_id": "app2", "features": {{"distance": {value}}}}}]'
    body = f'{{"features": {{"age": {value}, "device": {value}}}, "items": {items}, "explain": true}}'
    scores = [item["score"] for item in shop.call("POST", "/v1/rank", content=body)["items"]]
    assert len(scores) == 2 and all(math.isfinite(score) and 0 < score < 1 for score in scores)


def test_odd_feature_values_in_events_do_not_spoil_the_version(shop):
    record = shop.call("GET", "/v1/versions/1")
    assert {"query.age", "shown.distance", "item.price"} <= {
        feature["name"] for feature in record["features"]
    }
    assert record["quality"]["auc"]["value"] > 0.7
    assert all(0 < item["score"] < 1 for item in shop.rank(items=APPS)["items"])


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"items": list(range(MAX_ITEMS + 1))}, f"<= {MAX_ITEMS} - at `items`"),
        (
            {"features": dict.fromkeys(map(str, range(MAX_FEATURES + 1)), 1)},
            f"<= {MAX_FEATURES} - at `features`",
        ),
        ({"features": {"tags": [1] * (MAX_LIST_LENGTH + 1)}}, f"<= {MAX_LIST_LENGTH} - at `features"),
        ({"features": {"a": {"b": {"c": {"d": 1}}}}}, "got `object` - at `features"),
        ({"features": {"a": [[1]]}}, "got `array` - at `features"),
        ({"user_id": "u" * (MAX_NAME_LENGTH + 1)}, f"<= {MAX_NAME_LENGTH} - at `user_id`"),
        ({"items": [{"features": {}}]}, "needs item_id"),
        ({"items": [1.5]}, "at `items[0]`"),
    ],
    ids=["candidates", "features", "list", "nesting", "nested list", "id", "no id", "float id"],
)
def test_rank_calls_and_events_past_a_limit_are_refused_with_it(shop, request_, cause):
    response = shop.http.post("/v1/rank", json=request_)
    assert response.status_code == 400 and cause in response.json()["error"]
    receipt = shop.call("POST", "/v1/events", json=[{"event": "query", "request_id": "r", **request_}, USER])
    assert receipt["accepted"] == 1 and cause in receipt["refused"][0]["reason"]


def test_a_call_at_every_limit_is_answered(shop):
    features = {str(number): number for number in range(MAX_FEATURES - 1)} | {"tags": [1] * MAX_LIST_LENGTH}
    ranking = shop.rank(
        user_id="u" * MAX_NAME_LENGTH, features=features, items=list(range(MAX_ITEMS)), log=True
    )
    assert len(ranking["items"]) == MAX_ITEMS


def test_a_query_too_large_to_log_is_refused_rather_than_lost(shop):
    items = [{"item_id": number, "features": {"note": "x" * 500}} for number in range(2500)]
    response = shop.http.post("/v1/rank", json={"items": items})
    assert response.status_code == 400 and "lower `limit`" in response.json()["error"]
    assert len(shop.rank(items=items, limit=10, log=True)["items"]) == 10


@pytest.mark.parametrize(("path", "limit"), [("/v1/rank", MAX_CALL_BYTES), ("/v1/events", MAX_EVENTS_BYTES)])
@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, lambda body: iter([body])], ids=["plain", "gzip", "chunked"]
)
def test_a_body_past_the_limit_is_refused_however_it_is_sent(shop, path, limit, pack):
    response = shop.http.post(path, content=pack(b" " * (limit + 1)))
    assert response.status_code == 413 and f"{limit >> 20} MiB" in response.json()["error"]


@pytest.mark.parametrize("path", ["/v1/rank", "/v1/events", "/v1/rollback", "/rank/model", "/feedback"])
@pytest.mark.parametrize(
    "body",
    [
        b"{",
        b"[" * 100_000,
        b'{"a":' * 100_000,
        b"\xff\xfe{",
        b"null",
        b'{"user_id":"\\ud800"}',
        b"\x1f\x8b\x08",
        b'{"user_id":"\xff"}',
        b'{"limit":1e999}',
        b"[1,",
        b"1\n" * (MAX_EVENTS_A_CALL + 1),
        b"9" * 5000,
    ],
    ids=lambda body: repr(body[:14]),
)
def test_a_broken_body_gets_a_reason(shop, path, body):
    response = shop.http.post(path, content=body)
    answer = response.json()
    assert response.status_code in (200, 400)
    assert answer.get("error") or (answer["accepted"] == 0 and answer["refused"][0]["reason"])


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "/v1/rank", {"limit": 0}, 400, "limit"),
        ("POST", "/v1/rank", {"candidates": []}, 400, "candidates"),
        ("GET", "/v1/rank", None, 405, "Method Not Allowed"),
        ("GET", "/v1/nothing", None, 404, "Not Found"),
        ("GET", f"/v1/versions/{10**30}", None, 404, "there is no version"),
        ("GET", "/v1/versions?last=few", None, 400, "last"),
        ("POST", "/v1/promote", {}, 400, "version"),
        ("POST", "/v1/promote", {"version": 99}, 404, "there is no version 99"),
        ("POST", "/v1/exclude", {"start": "soon", "end": "later"}, 400, "soon"),
    ],
)
def test_a_wrong_call_is_told_why(shop, method, path, body, status, cause):
    response = shop.http.request(method, path, json=body)
    assert response.status_code == status and cause in response.json()["error"]


def test_a_caller_that_hangs_up_leaves_no_trace(shop):
    with socket.create_connection((HOST, shop.port)) as caller:
        caller.sendall(b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{")
    shop.status()
    assert "Traceback" not in shop.commands[0].log


def test_every_body_form_reaches_the_examples_with_the_logged_query(quick_shop):
    site, big, now = quick_shop, 2**70 + 1, time.time()
    items = [{"item_id": "app1", "features": {"promo": True}}, 7, "007", big]
    site.rank(request_id=123, user_id=big, features={"device": "phone"}, items=items, log=True)
    site.rank(request_id="unlogged", user_id="u1", features={"device": "phone"}, log=False)
    fields = [{"name": "device", "value": "tablet"}]
    theirs = {"event": "ranking", "id": "theirs", "user": "u2", "items": [{"id": "app2"}, {"id": "app3"}]}
    answer = site.call("POST", "/rank/xgboost", json=theirs | {"fields": fields})
    assert sorted(item["item"] for item in answer["items"]) == ["app2", "app3"] and answer["took"] >= 0

    def at_once(*events):
        return [event | {"timestamp": now + 2} for event in events]

    shown, unlogged, click, theirs, their_click = at_once(
        {"event": "impression", "request_id": "123", "items": ["app1", "7", "007", str(big)]},
        {"event": "impression", "request_id": "unlogged", "item_id": "app1"},
        {"event": "action", "request_id": 123, "item_id": 7},
        theirs,
        {"event": "interaction", "ranking": "theirs", "item": "app3", "type": "click"},
    )
    site.call("POST", "/v1/events", content=json.dumps(shown, indent=2))
    assert site.call("POST", "/v1/events", json=[{"event": "click"}, unlogged])["accepted"] == 1
    lines = gzip.compress(f"oops\n{json.dumps(click)}\n".encode())
    assert (
        site.call("POST", "/v1/events", content=lines, headers={"Content-Encoding": "gzip"})["accepted"] == 1
    )
    assert site.call("POST", "/feedback", json=[theirs, their_click])["accepted"] == 2

    assert site.wait_for_examples(SAMPLE_EXAMPLES + 7)["ledger"]["refused"] == 2
    columns = ("label", "user_id", "version", "query_features", "shown_features")
    found = {
        (example["request_id"], example["item_id"]): tuple(example[name] for name in columns)
        for example in site.examples()
        if not example["request_id"].startswith("r")
    }
    phone, tablet = '{"device":"phone"}', '{"device":"tablet"}'
    assert found == {
        ("123", "app1"): (0, str(big), 1, phone, '{"promo":true}'),
        ("123", "7"): (1, str(big), 1, phone, None),
        ("123", "007"): (0, str(big), 1, phone, None),
        ("123", str(big)): (0, str(big), 1, phone, None),
        ("unlogged", "app1"): (0, None, None, None, None),
        ("theirs", "app2"): (0, "u2", 1, tablet, None),
        ("theirs", "app3"): (1, "u2", 1, tablet, None),
    }
    assert "click" in site.run("unused", "--cause", "refused")


def test_push_names_the_line_of_a_bad_event_and_keeps_the_rest(shop):
    (shop.folder / "few.jsonl").write_text(
        f'{json.dumps(USER)}\n\n{{"event":"action"}}\n{json.dumps(USER)}\n'
    )
    assert shop.run("push", "few.jsonl", exits=1).splitlines() == [
        "few.jsonl line 3: an action needs item_id",
        "2 events accepted, 1 refused",
    ]
