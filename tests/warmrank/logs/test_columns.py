import pytest

from warmrank_core.errors import WarmrankError

DAY_US = 86_400 * 10**6
JANUARY_2_US = 1_798_848_000_000_000


def table(name, cells, separator=","):
    rows = [f'{number}{separator}"{cell}"' for number, cell in enumerate(cells)]
    return "\n".join([f"item_id{separator}{name}", *rows])


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("area", ["10115", "01234"], ["10115", "01234"]),
        ("site", ["12345678", "158e4944"], ["12345678", "158e4944"]),
        ("site", ["12345678", "15894e12"], ["12345678", "15894e12"]),
        ("serial", ["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        ("brandId", ["17", "18"], ["17", "18"]),
        ("store_code", ["17.0", "", "18.0"], ["17", None, "18"]),
        ("shop", ["10115", "20097", "80331"] * 10, ["10115", "20097", "80331"] * 10),
        ("cents", ["10999", "25000", "80331"] * 10, [10999, 25000, 80331] * 10),
        ("paid", ["17", "18"], [17, 18]),
        ("size", ["38", "40", "XL"], ["38", "40", "XL"]),
        ("price", ["1.5", "NaN", "inf", "n/a", "#DIV/0!", "1e-05"], [1.5, None, None, None, None, 1e-5]),
        ("price", ["$1,234.50", "(3.25)", "2.5-", "\uff11\uff0e\uff15"], [1234.5, -3.25, -2.5, 1.5]),
        ("price", ["1.234,5 €", "2,25", "1.000"], [1234.5, 2.25, 1000]),
        ("discount", ["15%", "2.5%"], [0.15, 0.025]),
        ("promo", ["TRUE", "false"], [True, False]),
        ("tags", ["a | b", "c", ""], [["a", "b"], ["c"], None]),
        ("tags", ["['a', 'b']", '[""c""]', "['d' 'e']"], [["a", "b"], ["c"], ["d", "e"]]),
        ("title", ["[REC]", "Up"], ["[REC]", "Up"]),
    ],
)
def test_a_column_is_typed_from_all_its_cells(read, name, cells, values):
    log = read(table(name, cells), "item")
    assert [event.get("features", {}).get(name) for event in log.events] == values


def test_a_late_leading_zero_types_the_whole_column(read):
    log = read(table("area", ["10115"] * 6000 + ["01234"]), "item")
    assert log.events[0]["features"] == {"area": "10115"}


def test_a_stray_word_among_numbers_is_refused_and_leaves_the_column_a_number(read):
    log = read(table("price", ["1.5", "about 2", "3"]), "item")
    assert [event["features"]["price"] for event in log.events] == [1.5, 3]
    assert log.refused[0][0] == 3
    assert 'price: "about 2" is not a number' in log.refused[0][1]


def test_a_comma_that_may_be_decimal_or_thousands_is_not_guessed(read):
    with pytest.raises(WarmrankError, match=r'line 2: in "1,234".*decimals or thousands'):
        read(table("price", ["1,234", "5"], ";"), "item")


def test_another_column_settles_the_decimal_mark(read):
    log = read("item_id;price;stock\n1;0,5;1.234\n", "item")
    assert log.events[0]["features"] == {"price": 0.5, "stock": 1234}


def test_options_rename_ignore_and_type_columns(read):
    log = read(
        "SKU,Email,tier,shop_id,tags\n1,a@b.c,2,3,a;b\n",
        "item",
        rename={"sku": "item_id"},
        ignore=("email",),
        types={"tier": "category", "shop_id": "number", "tags": "list"},
    )
    assert log.events[0]["features"] == {"tier": "2", "shop_id": 3, "tags": ["a", "b"]}


def test_two_columns_that_disagree_cannot_share_a_name(read):
    with pytest.raises(WarmrankError, match='"item_id" and "sku" would both be item_id'):
        read("item_id,sku\n1,2\n", "item", rename={"sku": "item_id"})


def test_ids_stay_as_written(read):
    ids = ["007", "158e4944", "12345678901234567890123", "NA", "1.50"]
    assert [event["item_id"] for event in read("\n".join(["item_id", *ids]), "item").events] == ids


def test_an_id_that_a_spreadsheet_rounded_is_refused(read):
    assert "rounded" in read("item_id,price\n1.23457E+15,1\n2,1\n", "item").refused[0][1]


def test_contract_names_are_features_on_rows_of_another_kind(read):
    assert read("user_id,position\nu,cook\n", "user").events[0]["features"] == {"position": "cook"}


def test_an_event_column_gives_each_row_its_kind(read):
    log = read(
        "Event,request_id,user_id,item_id,items,action,age\n"
        "Query,r,NULL,,,,31\nimpression,r,,,a|007,,\naction,r,,007,,buy,\nview,r,,a,,,\n"
    )
    assert log.events == [
        {"event": "query", "request_id": "r", "features": {"age": 31}},
        {"event": "impression", "request_id": "r", "items": ["a", "007"]},
        {"event": "action", "request_id": "r", "item_id": "007", "action": "buy"},
    ]
    assert [line for line, _ in log.refused] == [5]


def test_an_event_column_of_actions_gets_the_options_that_read_it(read):
    content = "user_id,event,item_id\nu,view,a\n"
    with pytest.raises(WarmrankError, match="--rename event=action"):
        read(content)
    assert read(content, "action", rename={"event": "action"}).events[0]["action"] == "view"


@pytest.mark.parametrize(
    ("cells", "time_format"),
    [
        (["02/01/2027", "15/01/2027"], None),
        (["1/2/2027", "1/15/2027"], None),
        (["27010200", "27011500"], "%y%m%d%H"),
        (["2027-01-02", "2027-01-15"], "%y%m%d%H"),
    ],
)
def test_times_are_read_one_way_for_the_whole_file(read, cells, time_format):
    log = read(table("timestamp", cells), "item", time_format=time_format)
    assert [event["timestamp"] for event in log.events] == [JANUARY_2_US, JANUARY_2_US + 13 * DAY_US]


@pytest.mark.parametrize(
    "cells", [["01/02/2027"], ["13/01/2027", "01/13/2027"], ["14102100"], ["2027010210"], ["202701021000"]]
)
def test_an_ambiguous_time_asks_for_its_format(read, cells):
    with pytest.raises(WarmrankError, match=r"line 2: timestamp .*--time-format"):
        read(table("timestamp", cells), "item")


def test_one_bad_time_costs_one_row(read):
    log = read(table("timestamp", ["2027-02-31", "1970-01-02"]), "item")
    assert [event["timestamp"] for event in log.events] == ["1970-01-02T00:00:00Z"]
    assert [line for line, _ in log.refused] == [2]


def test_a_time_under_another_name_is_not_taken_for_a_feature(read):
    with pytest.raises(WarmrankError, match="--rename event_time=timestamp"):
        read("event_time,item_id\n2027-01-02,a\n", "impression")
