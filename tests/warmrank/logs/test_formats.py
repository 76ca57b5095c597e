import gzip
import io
import json
import os
import threading
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from warmrank.logs.read import read_log
from warmrank_core.errors import WarmrankError
from warmrank_core.settings import FileSettings

CLEAN = "item_id,title,price\n007,Chess,1.5\n8,Go,20\n"
ITEMS = [
    {"event": "item", "item_id": "007", "features": {"title": "Chess", "price": 1.5}},
    {"event": "item", "item_id": "8", "features": {"title": "Go", "price": 20}},
]
ROWS = [{"item_id": item["item_id"], **item["features"]} for item in ITEMS]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet(table):
    pq.write_table(table, buffer := io.BytesIO())
    return buffer.getvalue()


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": "item_id;title;price\n007;Chess;1,5\n8;Go;20\n",
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "padding": CLEAN.replace(",", " , "),
    "header in words": CLEAN.replace("item_id", " Item ID"),
    "title": "Catalogue, January\n\n" + CLEAN,
    "padded title": "Catalogue,,\nExported:,2027-01-02,\n,,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "separator ends each line": CLEAN.replace("\n", ",\n"),
    "index": ",item_id,title,price\n0,007,Chess,1.5\n1,8,Go,20\n",
    "repeated header": CLEAN.replace("8,", "item_id,title,price\n8,"),
    "gzip": gzip.compress(CLEAN.encode()),
    "flat JSON Lines": lines(ROWS),
    "events as JSON Lines": "\ufeff" + lines(ITEMS).replace("\n", "\r\n\r\n"),
    "JSON array": json.dumps(ROWS, indent=2),
    "indented objects": "".join(json.dumps(item, indent=2) for item in ITEMS),
    "Parquet": parquet(pa.Table.from_pylist(ROWS)),
    "Parquet in gzip": gzip.compress(parquet(pa.Table.from_pylist(ROWS))),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(read, form):
    log = read(SAVED[form], "item", name="export")
    assert (log.events, log.refused) == (ITEMS, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("item_id,title\n1,Café\n".encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ((CLEAN + "9,Go,1\n" * 6000 + "9,é,1\n").encode("cp1252"), "not UTF-8"),
        (b"PK\x03\x04workbook", "workbook"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (b"PAR1 and no more", "Parquet"),
        ('[{"item_id": 1},', "not valid JSON"),
        ('item_id,title\n1,"Chess\n2,Go\n', "line 2: a quote is not closed"),
        ("item_id,title,title\n1,a,b\n", '"title" twice'),
        ("sku,title\n1,Go\n", "--rename THEIRS=item_id; its columns are sku, title"),
        ("item_id,features\n" + "1,wifi\n" * 60, "line 2: features: not a JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "file",
)
def test_a_fault_of_the_whole_file_comes_before_any_event(write, content, cause):
    with pytest.raises(WarmrankError, match=cause):
        next(read_log("item:" + write(content), FileSettings()))


@pytest.mark.parametrize(
    ("source", "cause"),
    [("items:{}", "is not one of"), ("{}.absent", "cannot be read"), ("{}", "name the kind of its rows")],
)
def test_a_source_that_cannot_be_used_says_why(write, source, cause):
    with pytest.raises(WarmrankError, match=cause):
        next(read_log(source.format(write(CLEAN)), FileSettings()))


def test_bad_rows_are_refused_by_line_and_their_neighbours_kept(read):
    log = read('Title\nitem_id,title,price\n1,"two\nlines",3\n\n2,short\n3,Go,4\nTotal,,7\n', "item")
    assert [event["item_id"] for event in log.events] == ["1", "3"]
    assert log.lines == [3, 7]
    assert [line for line, _ in log.refused] == [6, 8]


def test_an_empty_export_does_not_pass_unnoticed(read):
    assert read("item_id,title\n", "item").refused == [(1, "the file holds no rows")]


def test_contract_events_pass_byte_for_byte(write):
    events = [
        b'{"event": "action", "request_id": 12345678901234567890123, "item_id": "a"}',
        b'{"event":"interaction","id":"e","ranking":"r","item":"a","session":"s","type":"click","fields":[]}',
    ]
    (chunk,) = read_log(write(b"\n".join(events)), FileSettings(label="click"))
    assert (chunk.events, list(chunk.lines), chunk.progress) == (events, [1, 2], 1.0)


def test_a_broken_or_overlong_json_line_is_refused_alone(read):
    content = lines(ITEMS[:1]) + "{oops\n" + '{"a":"' + "x" * 4_000_000 + '"}\n' + lines(ITEMS[1:])
    log = read(content)
    assert (log.events, log.lines) == (ITEMS, [1, 4])
    assert [line for line, _ in log.refused] == [2, 3]


def test_json_keys_that_the_contract_would_drop_become_features(read):
    late = [
        {
            "event": "item",
            "item_id": 1,
            "type": "book",
            "size": {"cm": 20},
            "zip": "10115",
            "x": float("nan"),
        },
        {"event": "impression", "request_id": "r", "items": ["a", {"item_id": "b", "price": 3}]},
    ]
    item, impression = read(lines(ITEMS * 3000 + late)).events[-2:]
    assert item["features"] == {"type": "book", "size.cm": 20, "zip": "10115"}
    assert impression["items"] == ["a", {"item_id": "b", "features": {"price": 3}}]


def test_options_reach_into_json_events(read):
    fields = [{"name": "email", "value": "a@b.c"}, {"name": "tier", "value": 2}]
    content = lines(
        [
            {"event": "user", "user": "u", "fields": fields},
            {"event": "user", "who": {"id": 5}, "features": {"email": "d@e.f", "tier": 3}},
        ]
    )
    log = read(content, rename={"who.id": "user_id"}, ignore=("email",), types={"tier": "category"})
    assert log.events == [
        {"event": "user", "user_id": "u", "features": {"tier": "2"}},
        {"event": "user", "user_id": "5", "features": {"tier": "3"}},
    ]


def test_parquet_types_keep_their_meaning(read):
    table = pa.table(
        {
            "item_id": [123.0, 2.0**60],
            "timestamp": pa.array([datetime(2027, 1, 2, tzinfo=UTC)] * 2, pa.timestamp("ns", "Asia/Tokyo")),
            "maker": pa.array([Decimal(10**20 + 1)] * 2),
            "price": pa.array([1.99, 1.0], pa.float32()),
            "area": ["10115", None],
            "weight": [float("nan"), 1.0],
            "tags": [["a", "b"], []],
            "__index_level_0__": [0, 1],
        }
    )
    log = read(parquet(table), "item")
    features = {"maker": "100000000000000000001", "price": 1.99, "area": "10115", "tags": ["a", "b"]}
    assert log.events == [
        {"event": "item", "item_id": "123", "timestamp": 1_798_848_000_000_000, "features": features}
    ]
    assert [(line, "rounded" in cause) for line, cause in log.refused] == [(2, True)]


def test_chunks_are_bounded_and_progress_rises(read):
    log = read("item_id,text\n" + "".join(f"{n},{'x' * 1000}\n" for n in range(11_000)), "item")
    assert log.lines == list(range(2, 11_002))
    assert max(sum(map(len, chunk.events)) for chunk in log.chunks) <= 4_000_000
    progress = [chunk.progress for chunk in log.chunks]
    assert progress == sorted(progress)
    assert progress[0] < progress[-1] == 1


def test_a_table_can_come_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=(CLEAN,), daemon=True).start()
    (chunk,) = read_log(f"item:{pipe}", FileSettings())
    assert list(map(json.loads, chunk.events)) == ITEMS
