"""Ranklens, by the Metarank authors (CC BY-SA 4.0), through the running system with default settings."""

import csv
import gzip
import json

import pytest

from tests.system.deployment import Deployment, on_services
from tests.system.traffic import labels_in

EXAMPLES, POSITIVES = 235_200, 46_125


@pytest.fixture(scope="module")
def events_file(shared_data):
    return shared_data / "ranklens" / "events.jsonl.gz"


@pytest.fixture(scope="module")
def events(events_file):
    with gzip.open(events_file) as lines:
        return list(map(json.loads, lines))


@pytest.fixture(scope="module")
def rows(events):
    """One for each shown film."""
    clicked = {(event["ranking"], event["item"]) for event in events if event["event"] == "interaction"}
    return [
        {
            "request_id": event["id"],
            "timestamp": event["timestamp"],
            "user_id": event["user"],
            "item_id": item["id"],
            "position": position,
            "label": int((event["id"], item["id"]) in clicked),
        }
        for event in events
        if event["event"] == "ranking"
        for position, item in enumerate(event["items"], 1)
    ]


@pytest.mark.parametrize("back_end", ["embedded", "kafka and redis"])
def test_a_push_and_then_silence_give_every_label_and_a_version(
    back_end, events_file, rows, tmp_path, request
):
    with Deployment(tmp_path) as site:
        if back_end != "embedded":
            site.set(**on_services(*map(request.getfixturevalue, ("kafka_settings", "redis_server"))))
        site.up()
        # The mock broker keeps little, so ingest must be reading before the push.
        site.wait_for_status(lambda status: any(role.get("read_until_us") for role in status["roles"]))
        site.run("push", events_file)
        site.wait_for_version(1)
        status = site.wait_for_examples(EXAMPLES)
        assert (status["examples"], status["positives"]) == (EXAMPLES, POSITIVES)
        site.wait_for_status(lambda status: not status["problems"])
        assert labels_in(site.examples()) == labels_in(rows)
        ranking = site.rank(user_id=rows[0]["user_id"], items=[row["item_id"] for row in rows[:24]])
        assert len({item["score"] for item in ranking["items"]}) > 20


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)


def test_one_csv_with_a_click_column_and_an_undated_catalogue_give_the_same_labels(site, events, rows):
    def cell(value):
        return "|".join(value) if isinstance(value, list) else value

    films = [
        {"item_id": event["item"]} | {field["name"]: cell(field["value"]) for field in event["fields"]}
        for event in events
        if event["event"] == "item"
    ]
    write_csv(site.folder / "clicks.csv", rows)
    write_csv(site.folder / "films.csv", films)
    site.start("ingest", join__settle_s=5)
    site.up("serve")
    accepted = site.json("push", "clicks.csv", "item:films.csv", "--label", "label")["accepted"]
    site.wait_for_status(lambda status: status["ledger"]["used"] == accepted and not status["rebuilding"])
    site.wait_for_examples(EXAMPLES)
    examples, known = site.examples(), {film["item_id"] for film in films}
    assert labels_in(examples) == labels_in(rows)
    assert all("title" in example["item_features"] for example in examples if example["item_id"] in known)
