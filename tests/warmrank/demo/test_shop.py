from collections import Counter, defaultdict
from pathlib import Path

import msgspec
import numpy as np
import pytest

from warmrank.demo.sample import sample
from warmrank.demo.shop import Plan, Shop, attention
from warmrank.demo.tastes import HISTORY_LENGTH
from warmrank_core.clock import DAY_US, SECOND_US, iso
from warmrank_core.events.contract import read_event
from warmrank_core.measures.quality import compare

START_US = 1_796_000_000 * SECOND_US


def of_kind(events, kind):
    return [event for event in events if event["event"] == kind]


def labelled(events):
    installs = {(action["request_id"], action["item_id"]) for action in of_kind(events, "action")}
    impressions = of_kind(events, "impression")
    labels = [[(shown["request_id"], item) in installs for item in shown["items"]] for shown in impressions]
    return np.array(labels), np.array([shown["items"] for shown in impressions])


def rise_over_a_constant(events, trained_requests):
    """For each app's smoothed install rate: about the least that a model could learn."""
    labels, items = labelled(events)
    apps = np.unique(items, return_inverse=True)[1].reshape(items.shape)
    past, past_apps = labels[:trained_requests].ravel(), apps[:trained_requests].ravel()
    installs, shown = (np.bincount(past_apps, weights, apps.max() + 1) for weights in (past, None))
    scores = ((installs + 10 * past.mean()) / (shown + 10))[apps[trained_requests:].ravel()]
    later = labels[trained_requests:].ravel()
    requests = np.arange(len(later)) // items.shape[1]
    return compare(later, scores, np.full(len(later), later.mean()), requests, requests).loss_rise


def test_a_seed_fixes_the_log():
    first, again, other = (list(Shop(Plan(seed=seed)).log(300, START_US, 60)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("apps", [5, 400, 20_000])
def test_events_keep_the_contract_and_come_in_order(apps):
    shop = Shop(Plan(apps=apps, users=50, launch_every_s=60))
    known = {item["item_id"] for item in shop.catalogue()}
    log = list(shop.log(500, START_US, 600))
    for event in [*shop.catalogue()[:50], *shop.users(), *log]:
        assert read_event(msgspec.json.encode(event))[1] == event.get("timestamp")
        if event["event"] == "item":
            known.add(event["item_id"])
        elif event["event"] == "impression":
            assert len(known & set(event["items"])) == len(event["items"]) >= 5
    assert len(known) == apps + 9
    assert log == sorted(log, key=lambda event: event["timestamp"])


@pytest.mark.parametrize("seed", range(4))
def test_a_tenth_is_installed_mostly_from_the_top_and_a_little_data_shows_why(seed):
    log = list(Shop(Plan(seed=seed)).log(2200, START_US, 3600))
    labels, _ = labelled(log)
    assert 0.08 < labels.mean() < 0.13
    assert labels[:, :3].mean() > 1.3 * labels[:, -3:].mean()
    assert rise_over_a_constant(log, 1500).high < -0.02


def test_true_chances_predict_installs_and_ranking_by_them_pays():
    shop, expected, installs, delays_s = Shop(), Counter(), Counter(), []
    for number in range(3000):
        time_us, ranked = START_US + number * SECOND_US, number % 2
        visit = shop.visit(time_us)
        chances = shop.chances(visit["user_id"], visit["items"], time_us)
        order = np.argsort(-chances) if ranked else np.arange(30)
        impression, actions = shop.respond(visit, [visit["items"][at] for at in order], "r", time_us)
        assert impression["items"] == [visit["items"][at] for at in order[:10]]
        expected[ranked] += chances[order[:10]] @ attention(10)
        installs[ranked] += len(actions)
        delays_s += [(action["timestamp"] - time_us) / SECOND_US for action in actions]
    assert dict(installs) == pytest.approx(dict(expected), rel=0.07)
    assert 1.7 < installs[1] / installs[0] < 2.7
    assert 0 < min(delays_s) < np.quantile(delays_s, 0.95) < 3


def test_owning_one_app_of_a_planted_pair_changes_the_other():
    shop = Shop(Plan(users=300))
    log = list(shop.log(3000, START_US, 3600))
    users = {shown["request_id"]: shown["user_id"] for shown in of_kind(log, "impression")}
    owners = defaultdict(set)
    installs = [(users[action["request_id"]], action["item_id"]) for action in of_kind(log, "action")]
    counts = Counter(user for user, _ in installs)
    for user, app in installs:
        if counts[user] <= HISTORY_LENGTH:
            owners[app].add(user)

    def change(user, app):
        before, after = (shop.chances(user, [app], START_US + days * DAY_US)[0] for days in (0, 30))
        return np.log(after / (1 - after) * (1 - before) / before)

    for (owned, shown), logit in shop.exceptions.items():
        changes = [change(user, shown) for user in owners[owned] - owners[shown]]
        assert changes == pytest.approx([logit] * len(changes), abs=1.3)
    assert sum(len(owners[owned] - owners[shown]) for owned, shown in shop.exceptions) > 200


def test_tastes_drift_slowly_and_shift_at_once():
    shop = Shop()
    apps = [item["item_id"] for item in shop.catalogue()]

    def chances(time_us):
        return np.log([shop.chances(f"u{user}", apps, time_us) for user in range(20)])

    now = chances(START_US)
    assert np.abs(chances(START_US + 600 * SECOND_US) - now).max() < 0.01
    assert np.abs(chances(START_US + 7 * DAY_US) - now).mean() > 0.3
    shop.shift()
    assert np.abs(chances(START_US) - now).mean() > 0.3


@pytest.mark.parametrize("source", ["shipped", "regenerated"])
def test_the_sample_is_small_and_enough_for_a_first_version(source):
    shipped = Path(__file__).parents[3] / "examples/events.jsonl"
    lines = shipped.read_bytes() if source == "shipped" else sample()
    events = msgspec.json.Decoder().decode_lines(lines)
    times_us = [read_event(line)[1] for line in lines.splitlines()]
    assert len(lines) < 600_000
    assert {iso(time_us)[:10] for time_us in times_us if time_us} == {"2026-12-01"}
    assert labelled(events)[0][-700:].sum() >= 400
    assert rise_over_a_constant(events, 2000).high < -0.03
