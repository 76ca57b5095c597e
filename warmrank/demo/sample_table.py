"""Writes examples/clicks.csv: the day in examples/events.jsonl, as a team's own export might have it.

python -m warmrank.demo.sample_table
"""

import csv
from collections.abc import Iterator
from pathlib import Path

from warmrank.demo.sample import PLAN, REQUESTS, START_US
from warmrank.demo.shop import Shop
from warmrank_core.clock import SECOND_US


def rows() -> Iterator[list[object]]:
    shop = Shop(PLAN)
    prices = {event["item_id"]: event["features"]["price"] for event in shop.catalogue()}
    traffic = list(shop.log(REQUESTS, START_US, span_s=23.5 * 3600))
    clicked = {(event["request_id"], event["item_id"]) for event in traffic if event["event"] == "action"}
    yield ["search", "timestamp", "user_id", "device", "sku", "price", "position", "clicked"]
    for event in traffic:
        for position, item in enumerate(event.get("items", ()), 1):
            search, device = event["request_id"], event["features"]["device"]
            query = [search, event["timestamp"] // SECOND_US, event["user_id"], device]
            yield [*query, item, f"{prices[item]:g}", position, int((search, item) in clicked)]


if __name__ == "__main__":
    with Path("examples/clicks.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows())
