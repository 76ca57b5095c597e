import json

import pytest

from warmrank.logs.flat import read_flat
from warmrank.logs.inspect import inspect_logs
from warmrank.logs.read import read_files
from warmrank.push import read_logs
from warmrank_core.settings import FileSettings, Settings

CLICKS = "Item ID,email,zone,clicked\na,x@example.com,1005,1\n"
CATALOGUE = "sku,price\na,3\n"


@pytest.mark.parametrize(
    ("options", "named", "nearest"),
    [
        ({"ignore": ("emial",)}, "--ignore (files.ignore) did nothing for 'emial'", "email"),
        ({"rename": {"zome": "area"}}, "--rename (files.rename) did nothing for 'zome'", "zone"),
        ({"types": {"Zones": "category"}}, "--type (files.types) did nothing for 'Zones'", "zone"),
        ({"label": "click"}, "--label (files.label) did nothing for 'click'", "clicked"),
        ({"rename": {"zone": "area"}, "ignore": ("aera",)}, "--ignore (files.ignore) did nothing", "area"),
    ],
)
def test_a_misspelt_option_is_reported_with_the_nearest_column(write, caplog, options, named, nearest):
    files, options = [f"impression:{write(CLICKS)}"], FileSettings(**options)
    assert [chunk.events for chunk in read_logs(files, options, lambda *_: None)]
    (message,) = caplog.messages
    assert message.startswith(named) and message.endswith(f"the nearest is '{nearest}'.")
    assert inspect_logs(files, Settings(files=options)).notes[0] == message


def test_an_option_needs_its_column_in_only_one_file_under_either_name(write, caplog):
    files = [write(CLICKS), f"item:{write(CATALOGUE, 'items.csv')}"]
    options = FileSettings("Clicked", {"SKU": "item_id", "zone": "area"}, ("e-mail",), {"area": "category"})
    assert len(list(read_files(files, options))) == 2 and caplog.messages == []
    assert len(list(read_files(files[:1], options))) == 1 and len(caplog.messages) == 1


def test_keys_inside_features_and_items_count_as_columns(write, caplog):
    event = {"event": "impression", "request_id": "r", "features": {"mail": "x"}}
    path = write(json.dumps(event | {"items": [{"sku": "a", "features": {"zone": 1}}]}), "log.jsonl")
    options = FileSettings(None, {"sku": "item_id", "mail": "email"}, ("email",), {"zone": "category"})
    (chunk,) = read_files([path], options)
    assert json.loads(chunk.events[0]) == event | {
        "features": {},
        "items": [{"item_id": "a", "features": {"zone": "1"}}],
    }
    assert caplog.messages == []


def test_a_flat_table_is_checked_for_training_but_not_for_scoring(write, caplog):
    options = FileSettings("clicked", ignore=("emial",))
    table = read_flat(write(CLICKS), options)
    read_flat(write(CLICKS), options, like=table.types)
    (message,) = caplog.messages
    assert "'emial'" in message and "'email'" in message


def test_a_column_name_cannot_reach_the_terminal_as_a_command(write, caplog):
    list(read_files(["item:" + write("item_id,\x1b[2Jprice\na,1\n")], FileSettings(ignore=("price",))))
    assert "'\\x1b[2Jprice'" in caplog.messages[0]
