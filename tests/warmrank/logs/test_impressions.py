import csv
import gzip
import io
import json
import random

import pytest

from warmrank.logs.read import read_log
from warmrank_core.errors import WarmrankError
from warmrank_core.events.contract import read_event
from warmrank_core.settings import FileSettings


def request_ids(log):
    return [event["request_id"] for event in log.events if event["event"] == "impression"]


def test_a_label_becomes_an_action_and_never_a_feature(read):
    log = read(
        "request_id,timestamp,user_id,item_id,position,device,price,Click\n"
        "r,1798848000,u,a,0,phone,1.5,no\nr,1798848000,u,b,1,phone,2,3\n",
        label="click",
    )
    request = {"request_id": "r", "timestamp": 1_798_848_000_000_000, "user_id": "u"}
    items = [
        {"item_id": "a", "position": 1, "features": {"price": 1.5}},
        {"item_id": "b", "position": 2, "features": {"price": 2}},
    ]
    assert log.events == [
        {"event": "impression", **request, "features": {"device": "phone"}, "items": items},
        {"event": "action", **request, "item_id": "b", "action": "click"},
    ]
    assert log.lines == [2, 3]


def test_rows_without_positions_are_not_given_any(read):
    log = read("request_id,item_id,baseline_score,click\nr,a,0.5,1\nr,b,0.25,0\n", label="click")
    assert [event for event in log.events if event["event"] == "impression"] == [
        {"event": "impression", "request_id": "r", "item_id": "a", "baseline_score": 0.5},
        {"event": "impression", "request_id": "r", "item_id": "b", "baseline_score": 0.25},
    ]


def test_wide_rows_are_not_merged_past_the_size_of_an_event(read):
    rows = "".join(f"r,{n},{n},{'x' * 20_000}{n}\n" for n in range(1, 61))
    log = read("request_id,item_id,position,text\n" + rows, "impression")
    assert [item["position"] for event in log.events for item in event["items"]] == list(range(1, 61))


@pytest.mark.parametrize("value", ["maybe", "0.3", "-1"])
def test_an_unclear_label_is_an_error(read, value):
    with pytest.raises(WarmrankError, match="line 3: the label click"):
        read(f"item_id,click\na,1\nb,{value}\n", label="click")


def test_an_empty_label_is_false_only_where_nothing_else_is(read):
    assert len(request_ids(read("item_id,click\na,1\nb,\n", label="click"))) == 2
    assert read("item_id,click\na,0\nb,\n", label="click").refused == [(3, "click: the label is missing")]


def test_an_unknown_label_column_lists_the_columns(read):
    with pytest.raises(
        WarmrankError, match='no column "clicked" for --label; its columns are item_id, click'
    ):
        read("item_id,click\na,1\n", label="clicked")


def test_a_label_leaves_files_of_other_kinds_alone(read):
    assert read("item_id,click\na,7\n", "item", label="click").events[0]["features"] == {"click": 7}
    assert read("event,item_id\nitem,a\n", label="click").events == [{"event": "item", "item_id": "a"}]


def test_a_column_that_varies_within_a_request_goes_with_the_item_in_the_whole_file(read):
    # Sorted by position, so that the two rows of a request are more than a block apart.
    rows = [f"r{n},i{place},d{n % 3},{int(n == 9 and place)}" for place in (0, 1) for n in range(6000)]
    first = read("\n".join(["request_id,item_id,device,promo", *rows]), "impression").events[0]
    assert first["features"] == {"device": "d0"}
    assert first["items"] == [{"item_id": "i0", "features": {"promo": 0}}]


def test_without_request_ids_a_column_goes_with_the_item_if_it_follows_it(read):
    draw = random.Random(0)
    items = [draw.randrange(20) for _ in range(500)]
    rows = [f"i{item},g{item % 4},d{draw.randrange(3)},day{n // 100},uk" for n, item in enumerate(items)]
    content = "\n".join(["item_id,genre,device,day,country", *rows])
    first = read(content, "impression").events[0]
    assert list(first["items"][0]["features"]) == ["genre"]
    assert list(first["features"]) == ["device", "day", "country"]

    first = read(content, "impression", rename={"genre": "query.genre", "day": "shown.day"}).events[0]
    assert list(first["items"][0]["features"]) == ["day"]
    assert list(first["features"]) == ["genre", "device", "country"]


def test_made_up_request_ids_are_distinct_and_stable(read):
    content = "item_id,shop,click\n" + "a,s,0\n" * 3
    ids = request_ids(read(content, label="click"))
    assert len(set(ids)) == 3
    repacked = gzip.compress(content.replace(",", ";").encode())
    assert request_ids(read(repacked, name="other.gz", label="click", ignore=("shop",))) == ids
    assert set(ids).isdisjoint(request_ids(read(content + "b,s,0\n", label="click")))


def test_a_log_that_has_grown_keeps_the_ids_of_its_old_rows(read):
    content = "item_id,click\n" + "a,0\n" * 1500
    ids = request_ids(read(content, label="click"))
    one, other = (request_ids(read(content + row, label="click")) for row in ("b,0\n", "c,0\n"))
    assert one[:-1] == other[:-1] == ids
    assert one[-1] != other[-1]


def shown_and_acted(source, options):
    shown, acted = set(), set()
    for chunk in read_log(source, options):
        assert chunk.refused == []
        for event, _ in map(read_event, chunk.events):
            if event.event == "impression":
                places = enumerate(event.items, 1)
                shown.update((event.request_id, item.item_id, item.position or n) for n, item in places)
            elif event.event == "action":
                acted.add((event.request_id, event.item_id, event.action, event.user_id))
    return shown, acted


def test_ranklens_as_one_csv_gives_the_impressions_and_actions_of_its_event_file(shared_data, write):
    path = shared_data / "ranklens" / "events.jsonl.gz"
    events = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    clicks = {(event["ranking"], event["item"]) for event in events if event["event"] == "interaction"}
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["request_id", "timestamp", "user_id", "item_id", "position", "click"])
    for ranking in (event for event in events if event["event"] == "ranking"):
        for place, item in enumerate(ranking["items"], 1):
            clicked = int((ranking["id"], item["id"]) in clicks)
            writer.writerow(
                [ranking["id"], ranking["timestamp"], ranking["user"], item["id"], place, clicked]
            )

    shown, acted = shown_and_acted(write(text.getvalue()), FileSettings(label="click"))
    assert (len(shown), len(acted)) == (235_200, len(clicks))
    assert (shown, acted) == shown_and_acted(str(path), FileSettings())
