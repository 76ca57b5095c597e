"""Writes examples/events.jsonl: one day of a very small shop, enough for a first version.

python -m warmrank.demo.sample
"""

from datetime import UTC, datetime
from pathlib import Path

import msgspec

from warmrank.demo.shop import Plan, Shop
from warmrank_core.clock import SECOND_US, to_us

PLAN = Plan(apps=40, users=600, shown=5, install_rate=0.14, mean_delay_s=20, exceptions=4, new_apps=0)
REQUESTS = 2900
START_US = to_us(datetime(2026, 12, 1, tzinfo=UTC).timestamp())


def sample() -> bytes:
    shop = Shop(PLAN)
    traffic = list(shop.log(REQUESTS, START_US, span_s=23.5 * 3600))
    # Whole seconds and no query features keep the file small.
    for event in traffic:
        event["timestamp"] //= SECOND_US
        event.pop("features", None)
    return msgspec.json.Encoder().encode_lines([*shop.catalogue(), *traffic])


if __name__ == "__main__":
    Path("examples/events.jsonl").write_bytes(sample())
