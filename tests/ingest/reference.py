"""The contract in plain Python, sharing no code with ingest: what labels and features should be."""

import json
from collections import Counter

import pytest

SECOND = 1_000_000
WINDOW, SKEW, SETTLE, HALF_LIFE = 600 * SECOND, 30 * SECOND, 5 * SECOND, 7 * 86_400 * SECOND
_FIELDS = ("user_features", "item_features")


class Reference:
    def __init__(self, events, positive_actions=(), window=WINDOW):
        self._positive_actions, self._window = positive_actions, window
        self.ledger = Counter(received=len(events), refused=sum(isinstance(e, bytes) for e in events))
        self._events = sorted((e for e in events if isinstance(e, dict)), key=lambda e: e.get("timestamp", 0))
        self.ledger["used"] += len(self._of("item") + self._of("user"))
        self._join_impressions()
        self._join_actions()

    def _of(self, kind):
        return [event for event in self._events if event["event"] == kind]

    def _join_impressions(self):
        queries, self.shown = {}, {}
        for event in self._of("query"):
            self.ledger["duplicate"] += event["request_id"] in queries
            queries.setdefault(event["request_id"], event)
        for event in self._of("impression"):
            request = event["request_id"]
            user = queries.get(request, {}).get("user_id") or event.get("user_id")
            new = [item for item in event["items"] if (request, item) not in self.shown]
            self.shown |= {(request, item): {"time": event["timestamp"], "user": user} for item in new}
            self.ledger["used" if new else "duplicate"] += 1
        self._users = {request: shown["user"] for (request, _), shown in self.shown.items()}
        self.ledger.update("used" if request in self._users else "unmatched" for request in queries)

    def _join_actions(self):
        self.actions, self.acted = {}, {key: set() for key in self.shown}
        for event in self._of("action"):
            request, item, time = event.get("request_id"), event["item_id"], event["timestamp"]
            identity = (request or (event["user_id"], time), item, event["action"])
            if identity in self.actions:
                self.ledger["duplicate"] += 1
                continue
            user = event.get("user_id") or self._users.get(request)
            counted = not self._positive_actions or event["action"] in self._positive_actions
            self.actions[identity] = dict(request=request, item=item, time=time, user=user, counted=counted)  # noqa: C408
            delays = {
                key: time - shown["time"]
                for key, shown in self.shown.items()
                if key[1] == item and (key[0] == request if request else shown["user"] == user)
            }
            early = SKEW if request else SETTLE
            inside = [key for key, delay in delays.items() if -early <= delay <= self._window]
            self.ledger["used" if inside else "outside_window" if request and delays else "unmatched"] += 1
            if inside and counted:
                self.acted[min(inside, key=lambda key: (delays[key] < 0, abs(delays[key])))].add(
                    event["action"]
                )

    def labels(self):
        return {key: int(bool(names)) for key, names in self.acted.items()}

    def features(self, request, item, history_length=30):
        time, user = self.shown[request, item]["time"], self.shown[request, item]["user"]
        known = time - SETTLE - 1
        shown = [{"item": key[1], **each} for key, each in self.shown.items() if each["time"] <= known]
        actions = [
            each for each in self.actions.values() if each["time"] <= known and each["request"] != request
        ]
        item_shown = [each for each in shown if each["item"] == item]
        user_shown = [each for each in shown if user and each["user"] == user]
        user_actions = [each for each in actions if user and each["user"] == user]
        # What a user was shown is remembered to the second, rounded up.
        seen = [each for each in user_shown if -(-each["time"] // SECOND) * SECOND <= known]
        history = [each["item"] for each in user_actions[-history_length:]]
        fields = self._fields("item", item, known)
        past = [self._fields("item", each, known) for each in history]
        prices = [each["price"] for each in past if "price" in each]
        shared_tags = sum(each.get("tags", []).count(tag) for each in past for tag in fields.get("tags", []))
        return {
            "history": history,
            "history_length": len(history),
            "item_features": fields,
            "user_features": self._fields("user", user, known),
            **_counters(
                "item", item_shown, [a for a in actions if a["item"] == item and a["counted"]], known
            ),
            **_counters("user", user_shown, user_actions, known),
            "times_shown": sum(each["item"] == item for each in seen[-128:]),
            "item_age_s": (time - item_shown[0]["time"]) / SECOND if item_shown else None,
            "user_idle_s": time / SECOND + seen[-1]["time"] // -SECOND if seen else None,
            "overlap.item_id": history.count(item) / len(history) if history else None,
            "overlap.tags": shared_tags / len(past) if past and fields.get("tags") else None,
            "gap.price": fields["price"] - sum(prices) / len(prices)
            if prices and "price" in fields
            else None,
        }

    def _fields(self, kind, subject, time):
        """Undated events are taken to name each field once."""
        fields = {}
        for event in self._of(kind):
            if event[f"{kind}_id"] == subject and event.get("timestamp", 0) <= time:
                fields |= event["features"]
        return {name: value for name, value in fields.items() if value is not None}


def _counters(whose, shown, acted, time):
    return {
        f"{whose}_{pace}{name}": sum(0.5 ** ((time - each["time"]) / half_life) for each in events)
        for name, events in (("shown", shown), ("acted", acted))
        for pace, half_life in (("", HALF_LIFE), ("recently_", HALF_LIFE / 100))
    }


def assert_right(examples, events, **settings):
    """The examples have the reference's labels and features."""
    reference = Reference(events, **settings)
    assert {key: example["label"] for key, example in examples.items()} == reference.labels()
    for key, example in examples.items():
        for name, expected in reference.features(*key).items():
            found = json.loads(example[name] or "{}") if name in _FIELDS else example.get(name)
            if isinstance(expected, int | float):
                assert found == pytest.approx(expected, rel=1e-4, abs=1e-4), (key, name, found, expected)
            else:
                assert (None if found != found else found) == expected, (key, name, found, expected)
