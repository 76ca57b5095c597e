"""A simulated app store that speaks in events. It is seeded, and reads no clock: time is passed in.

>>> shop = Shop()
>>> events = [*shop.catalogue(), *shop.users(), *shop.log(1000, start_us=1_796_000_000_000_000, span_s=3600)]
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from operator import itemgetter

import numpy as np
from msgspec import Struct

from warmrank.demo.tastes import Floats, Numbers, Tastes
from warmrank.demo.world import DEVICES, Apps, Json, Users
from warmrank_core.clock import to_us


class Plan(Struct, frozen=True, kw_only=True):
    seed: int = 0
    apps: int = 400
    users: int = 2000
    candidates: int = 30
    shown: int = 10
    # In random order, before histories build up. Good ranking about doubles it.
    install_rate: float = 0.1
    mean_delay_s: float = 0.8
    exceptions: int = 24
    drift_period_s: float = 30 * 24 * 3600
    new_apps: int = 100
    launch_every_s: float = 3600


def attention(shown: int) -> Floats:
    """Position bias: the chance that each place in a list is looked at."""
    return 1 / (1 + 0.1 * np.arange(shown, dtype=np.float64))


class Shop:
    def __init__(self, plan: Plan | None = None, traffic: np.random.Generator | None = None) -> None:
        """The plan fixes apps, users and tastes; `traffic`, if given, draws who comes and what they do."""
        self.plan = plan = plan or Plan()
        rng = np.random.default_rng(plan.seed)
        self._rng = traffic or np.random.default_rng([plan.seed, 1])
        self._apps = Apps(rng, plan.apps, plan.new_apps)
        self._users = Users(rng, plan.users)
        exceptions = min(plan.exceptions, plan.apps // 4)
        self._tastes = Tastes(rng, self._apps, self._users, exceptions, to_us(plan.drift_period_s))
        self._popularity_sums = np.cumsum(self._apps.popularity)
        self._activity_sums = np.cumsum(self._users.activity)
        self._on_sale = plan.apps
        self._opened_us: int | None = None
        self._logged = 0
        self._set_install_rate(rng)

    @property
    def exceptions(self) -> dict[tuple[str, str], float]:
        """For each planted (installed app, shown app) pair, what it adds to the logit."""
        return self._tastes.exceptions

    def catalogue(self) -> list[Json]:
        return [self._apps.event(app) for app in range(self._on_sale)]

    def users(self) -> list[Json]:
        return [self._users.event(user) for user in range(self.plan.users)]

    def launch_apps(self, time_us: int) -> list[Json]:
        """Puts the apps that are due on sale, and gives their events. The first call starts the schedule."""
        if self._opened_us is None:
            self._opened_us = time_us
        due = min((time_us - self._opened_us) // to_us(self.plan.launch_every_s), self.plan.new_apps)
        launched = range(self._on_sale, self.plan.apps + due)
        self._on_sale += len(launched)
        return [self._apps.event(app) | {"timestamp": time_us} for app in launched]

    def shift(self) -> None:
        """Tastes change at a stroke."""
        self._tastes.shift()

    def chances(self, user_id: str, item_ids: Sequence[str], time_us: int) -> Floats:
        """The true chance of an install for each app if it is shown first. `attention` scales it below."""
        user, apps = self._numbers(user_id, item_ids)
        return self._tastes.chances(user, apps, np.array([time_us])).ravel()

    def visit(self, time_us: int) -> Json:
        """The body of a rank call. Who comes and what is offered do not depend on the time."""
        (user,) = _draw(self._rng, self._activity_sums, 1)
        return self._query(user) | {
            "items": [self._apps.ids[app] for app in self._offer(self.plan.candidates)]
        }

    def respond(
        self, visit: Json, ranked: Sequence[str], request_id: str, time_us: int
    ) -> tuple[Json, list[Json]]:
        """The impression of the top of the ranking, and the installs that follow, dated when they happen."""
        user, apps = self._numbers(visit["user_id"], ranked[: self.plan.shown])
        impression, *actions = self._show(user, apps, [request_id], np.array([time_us]))
        return impression, actions

    def log(self, requests: int, start_us: int, span_s: float) -> Iterator[Json]:
        """Impressions in random order, their actions and new apps, all in time order."""
        times_us = start_us + np.arange(requests) * (to_us(span_s) // max(1, requests))
        # A round's visits are simulated together, so nobody may come twice in it.
        round_size = int(np.clip(self.plan.users // 10, 1, 256))
        waiting: list[Json] = []
        for first in range(0, requests, round_size):
            round_us = times_us[first : first + round_size]
            waiting += self.launch_apps(int(round_us[0]))
            users = np.array(_draw(self._rng, self._activity_sums, len(round_us)))
            apps = np.array([self._offer(self.plan.shown) for _ in users])
            request_ids = [f"r{self._logged + visit}" for visit in range(len(users))]
            self._logged += len(users)
            waiting += self._show(users, apps, request_ids, round_us)
            waiting.sort(key=itemgetter("timestamp"))
            past = bisect_right(waiting, int(round_us[-1]), key=itemgetter("timestamp"))
            yield from waiting[:past]
            del waiting[:past]
        yield from waiting

    def _show(self, users: Numbers, apps: Numbers, request_ids: list[str], times_us: Numbers) -> list[Json]:
        """Each visit's impression, then all their actions."""
        ids = self._apps.ids
        events = [
            {"event": "impression", "request_id": request_id, "timestamp": time_us}
            | self._query(user)
            | {"items": [ids[app] for app in shown]}
            for request_id, time_us, user, shown in zip(
                request_ids, times_us.tolist(), users.tolist(), apps.tolist(), strict=True
            )
        ]
        chances = self._tastes.chances(users, apps, times_us) * attention(apps.shape[1])
        for visit, place in np.argwhere(self._rng.random(apps.shape) < chances).tolist():
            time_us = int(times_us[visit]) + 1 + to_us(self._rng.exponential(self.plan.mean_delay_s))
            self._tastes.record_install(users[visit], apps[visit, place], time_us)
            events.append(
                {
                    "event": "action",
                    "request_id": request_ids[visit],
                    "timestamp": time_us,
                    "item_id": ids[apps[visit, place]],
                    "action": "install",
                }
            )
        return events

    def _query(self, user: int) -> Json:
        return {"user_id": self._users.ids[user], "features": {"device": DEVICES[self._users.device[user]]}}

    def _offer(self, count: int) -> list[int]:
        apps = _draw(self._rng, self._popularity_sums[: self._on_sale], count)
        self._rng.shuffle(apps)
        return apps

    def _numbers(self, user_id: str, item_ids: Sequence[str]) -> tuple[Numbers, Numbers]:
        apps = [self._apps.numbers[item_id] for item_id in item_ids]
        return np.array([self._users.numbers[user_id]]), np.array([apps], np.int64)

    def _set_install_rate(self, rng: np.random.Generator) -> None:
        visits, popularity = 300, self._apps.popularity[: self.plan.apps]
        users = rng.integers(self.plan.users, size=visits)
        apps = rng.choice(self.plan.apps, (visits, self.plan.shown), p=popularity / popularity.sum())
        times_us = rng.integers(to_us(self.plan.drift_period_s), size=visits)
        for _ in range(8):
            rate = (self._tastes.chances(users, apps, times_us) * attention(self.plan.shown)).mean()
            self._tastes.base_logit += float(np.log(self.plan.install_rate / rate))


def _draw(rng: np.random.Generator, weight_sums: Floats, count: int) -> list[int]:
    """Distinct numbers by weight. Unlike `Generator.choice`, its cost hardly grows with the catalogue."""
    count = min(count, len(weight_sums))
    drawn: dict[int, None] = {}
    while len(drawn) < count:
        drawn |= dict.fromkeys(weight_sums.searchsorted(rng.random(2 * count) * weight_sums[-1]).tolist())
    return list(drawn)[:count]
