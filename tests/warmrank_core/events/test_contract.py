import json

import pytest

from warmrank_core.clock import BEGINNING_US
from warmrank_core.events.table import Kind, to_table

ARRIVED_US = 1_800_000_000_000_000
SHOWN = {"event": "impression", "request_id": "r", "items": ["a", "b"]}


def landed(event):
    value = event if isinstance(event, bytes) else json.dumps(event).encode()
    before, row, after = to_table(
        [b'{"event":"user","user_id":1}', value, b"{}"], [ARRIVED_US] * 3
    ).to_pylist()
    assert (before["user_id"], after["kind"]) == ("1", Kind.REFUSED)
    return row


@pytest.mark.parametrize(
    ("sent", "text"), [(123, "123"), ("007", "007"), (0, "0"), (10**30 + 1, str(10**30 + 1))]
)
def test_ids_are_text(sent, text):
    row = landed(SHOWN | {"request_id": sent, "user_id": sent, "items": [sent, {"item_id": sent}]})
    assert (row["request_id"], row["user_id"], row["items"]) == (text, text, [text, text])


def test_an_empty_user_id_is_nobody():
    assert landed(SHOWN | {"user_id": ""})["user_id"] is None


@pytest.mark.parametrize(
    ("shown", "positions"),
    [
        ({"items": ["a", "b"]}, None),
        ({"items": ["a", {"item_id": "b"}]}, [1, 2]),
        ({"items": ["a", "b"], "position": 11}, [11, 12]),
        ({"items": ["a"]}, [0]),
        ({"items": [{"item_id": "a"}]}, [0]),
        ({"items": [{"item_id": "a", "position": 4}]}, [4]),
        ({"items": ["a"], "position": 4}, [4]),
        ({"item_id": "a"}, [0]),
        ({"item_id": "a", "position": 4}, [4]),
    ],
)
def test_order_is_position_except_for_a_lone_item(shown, positions):
    assert landed({"event": "impression", "request_id": "r", **shown})["position"] == positions


def test_an_undated_event_happens_on_arrival_but_fields_come_first():
    assert landed(SHOWN)["time_us"] == ARRIVED_US
    assert landed({"event": "item", "item_id": "a"})["time_us"] == BEGINNING_US


def test_nan_and_infinity_become_null_and_the_event_is_kept():
    row = landed(SHOWN | {"features": {"a": float("nan"), "b": [float("-inf")], "c": 1e308}})
    assert json.loads(row["fields"]) == {"a": None, "b": [None], "c": 1e308}


def test_events_at_the_limits_are_accepted():
    features = {f"f{n}": n for n in range(254)} | {"list": [1] * 1000, "a": {"b": {"c": [1]}}}
    row = landed(SHOWN | {"request_id": "r" * 512, "items": list(range(5000)), "features": features})
    assert (row["kind"], len(row["items"])) == (Kind.IMPRESSION, 5000)


REFUSALS = [
    (b"", "not a JSON event"),
    (b"[]", "Expected `object`"),
    (b'{"event":"user","user_id":"\xff"}', "UTF-8"),
    (b'{"event":"user","user_id":"\\ud800","features":{"a":NaN}}', "not a JSON event"),
    (b'{"event":"user","user_id":1,"features":{"a":1e999}}', "out of range"),
    (b'{"event":"user","user_id":1,"extra":' + b"[" * 200_000, "not a JSON event"),
    (SHOWN | {"event": "click"}, '"click" is not one of'),
    (SHOWN | {"request_id": 1.5}, "request_id"),
    (SHOWN | {"request_id": "r" * 513}, "length <= 512"),
    (SHOWN | {"items": []}, "needs items or item_id"),
    (SHOWN | {"items": [{"position": 1}]}, "needs item_id"),
    (SHOWN | {"items": ["a"] * 5001}, "length <= 5000"),
    (SHOWN | {"position": 0}, "position"),
    (SHOWN | {"timestamp": "31/31/2027"}, "timestamp"),
    (SHOWN | {"timestamp": 1e308}, "timestamp"),
    (SHOWN | {"timestamp": "1" * 4000}, "timestamp"),
    (SHOWN | {"features": {f"f{n}": 1 for n in range(257)}}, "length <= 256"),
    (SHOWN | {"features": {"a": [1] * 1001}}, "length <= 1000"),
    (SHOWN | {"features": {"a": [[1]]}}, "features"),
    (SHOWN | {"features": {"a": {"b": {"c": {"d": 1}}}}}, "features"),
    (SHOWN | {"features": {"a": "x" * 1_000_000}}, "the limit is 1,000,000"),
    ({"event": "action", "item_id": "a"}, "needs request_id or user_id"),
]


@pytest.mark.parametrize(("event", "reason"), REFUSALS, ids=[reason for _, reason in REFUSALS])
def test_a_bad_event_is_refused_with_a_short_reason(event, reason):
    row = landed(event)
    assert row["kind"] == Kind.REFUSED
    assert reason in row["action"]
    assert len(row["action"]) <= 300 and len(row["fields"]) <= 2000


def test_metaranks_events_are_read_as_ours():
    fields, features = [{"name": "size", "value": [1, 2]}], {"size": [1, 2]}
    common, time = {"id": "r", "timestamp": "1700000000000", "session": "s"}, {"timestamp": 1700000000}
    pairs = [
        (
            {
                "event": "ranking",
                "user": "u",
                "fields": fields,
                "items": [{"id": "a", "fields": fields}, {"id": "b"}],
            },
            SHOWN
            | {"user_id": "u", "features": features, "items": [{"item_id": "a", "features": features}, "b"]},
        ),
        (
            {"event": "interaction", "id": "x", "ranking": "r", "item": "a", "type": "click"},
            {"event": "action", "request_id": "r", "item_id": "a", "action": "click"},
        ),
        (
            {"event": "item", "item": "a", "fields": fields},
            {"event": "item", "item_id": "a", "features": features},
        ),
        (
            {"event": "user", "user": "u", "fields": fields},
            {"event": "user", "user_id": "u", "features": features},
        ),
    ]
    for theirs, ours in pairs:
        assert landed(common | theirs) == landed(ours | time)
        assert landed(common | theirs)["kind"] != Kind.REFUSED
