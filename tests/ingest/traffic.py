"""Seeded traffic in time order. No two events share a time unless one is a copy of the other."""

import random

from tests.pipeline import START_US, action, checkout, impression, item, query, seconds_of, user

ITEMS = [f"i{number}" for number in range(12)]
USERS = [f"u{number}" for number in range(5)]


def shopping(seed, requests=60, start=0, seconds=3000):
    """Well-behaved clients: queries, scrolling, clicks early and late, checkouts, and changes of fields."""
    rng, events = random.Random(seed), []
    for number in range(requests):
        request, who = f"r{seed}-{number}", rng.choice([*USERS, None])
        time, items = start + rng.uniform(60, seconds), rng.sample(ITEMS, 5)
        asked = rng.random() < 0.5
        if asked:
            events.append(query(request, time - rng.uniform(0, 2), user_id=who))
        named = None if asked else who
        events.append(impression(request, time, items[:3], user_id=named))
        if rng.random() < 0.3:
            events.append(impression(request, time + rng.uniform(1, 90), items[2:], user_id=named))
        for clicked in rng.sample(items, rng.randrange(3)):
            delay = rng.choice([rng.uniform(0, 10), rng.uniform(0, 700), rng.uniform(-40, 0)])
            name, named = rng.choice(["click", "buy"]), who if delay < 0 else None
            events.append(action(request, time + delay, clicked, name, user_id=named))
        if who and rng.random() < 0.3:
            events.append(checkout(who, time + rng.uniform(-40, 700), rng.choice(items)))
        if rng.random() < 0.3:
            events.append(
                item(rng.choice(ITEMS), time + rng.uniform(-9, 9), price=rng.choice([None, 2, 3.5, 9]))
            )
            events.append(user(rng.choice(USERS), time + rng.uniform(-9, 9), tier=rng.choice("abc")))
    return sorted(events, key=seconds_of)


def catalogue(seed=0):
    rng = random.Random(seed)
    items = [item(each, price=rng.randrange(1, 20), tags=rng.sample("wxyz", 2)) for each in ITEMS[:-1]]
    return items + [user(each, country=rng.choice(["pt", "fi"])) for each in USERS[:-1]]


def messy(seed):
    """Also retries, late and unshown queries, actions on nothing, and text that is no event."""
    rng, events = random.Random(seed), shopping(seed, requests=30, seconds=1200)
    for event in rng.choices(events, k=25):
        shift = rng.choice([0, rng.uniform(-50, 50), rng.uniform(-900, 900)])
        events.append(event | {"timestamp": max(START_US, event["timestamp"] + round(shift * 1e6))})
    for number in rng.sample(range(36), 8):
        events.append(query(f"r{seed}-{number}", rng.uniform(0, 1500), user_id=rng.choice(USERS)))
        events.append(action(f"r{seed}-{number}", rng.uniform(0, 1500), rng.choice(ITEMS)))
    return [*events, b"not json", b'{"event":"action"}']
