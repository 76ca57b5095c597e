"""More days of the shop in examples/events.jsonl."""

import msgspec
import numpy as np
from msgspec.structs import replace

from warmrank.demo.sample import PLAN, START_US
from warmrank.demo.shop import Shop
from warmrank_core.clock import DAY_US, SECOND_US, now_us


def day(number, requests=4000):
    """Impressions and actions; the sample is day 0."""
    shop = Shop(PLAN, np.random.default_rng(number))
    events = shop.log(requests, START_US + number * DAY_US, span_s=23 * 3600)
    return [event | {"request_id": f"day{number}-{event['request_id']}"} for event in events]


def live_shop(log, sent, stop):
    """Logs 50 requests a second, and adds their events to `sent`.

    Each goes well before its time, so that a busy machine does not make it late.
    """
    shop, ahead_us = Shop(replace(PLAN, mean_delay_s=0.5)), 10 * SECOND_US
    due = []
    for event in shop.log(50 * 3600, now_us() + ahead_us, span_s=3600):
        while event["timestamp"] > now_us() + ahead_us:
            log.append(list(map(msgspec.json.encode, due)))
            sent.extend(due)
            due.clear()
            if stop.wait(0.1):
                return
        due.append(event)


def labels_of(events):
    """A plain join, for events whose actions all fall within the window."""
    acted = {(event["request_id"], event["item_id"]) for event in events if event["event"] == "action"}
    shown = [(event["request_id"], item) for event in events for item in event.get("items", ())]
    return sorted((*pair, int(pair in acted)) for pair in shown)


def labels_in(examples):
    return sorted((example["request_id"], example["item_id"], example["label"]) for example in examples)


def send_until_promotion(site, first_day):
    """The gate may want more than a day. Returns the new live version, and the events sent."""
    live, sent = site.status()["live_version"], []
    for number in range(first_day, first_day + 8):
        examples = site.status()["examples"]
        site.send(events := day(number))
        sent += events
        site.wait_for_examples(examples + len(labels_of(events)))
        site.run("train")
        if (new := site.status()["live_version"]) != live:
            return new, sent
    raise AssertionError(site.run("versions") + site.run("status"))
