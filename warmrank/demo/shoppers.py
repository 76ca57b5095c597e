"""Live traffic: the shop's users call `/v1/rank`, act on what they are shown, and the shop logs it."""

import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import urlsplit

import msgspec
import numpy as np

from warmrank.demo.shop import Plan, Shop
from warmrank.demo.world import Json
from warmrank_core.clock import END_US, now_us
from warmrank_core.errors import UnavailableError, WarmrankError

TICK_S = 0.2
RETRY_S = 0.25
TIMEOUT_S = 10
EVENTS_PER_POST = 1000


def go_shopping(
    url: str, token: str | None, stop: threading.Event, visits_per_s: float = 150, seed: int | None = None
) -> None:
    """Runs until `stop` is set, and waits whenever the server is away. Raises if it refuses a call.

    Without a seed it is always the same shop, but with new traffic.
    """
    plan = Plan(seed=seed or 0, drift_period_s=1200, new_apps=1000, launch_every_s=10)
    shop = Shop(plan, np.random.default_rng(None if seed is None else [seed, 1]))
    unsent = [*shop.catalogue(), *shop.users()]
    owed_visits = 0.0
    with closing(_Server(url, token)) as server:
        while not stop.is_set():
            tick_ends = time.monotonic() + TICK_S
            try:
                unsent += shop.launch_apps(now_us())
                _send_due(server, unsent, now_us())
                owed_visits += visits_per_s * TICK_S
                while owed_visits >= 1 and time.monotonic() < tick_ends:
                    owed_visits -= 1
                    unsent += _visit(server, shop)
            except UnavailableError:
                stop.wait(RETRY_S)
            # A slow or absent server gets fewer visits, not a burst afterwards.
            owed_visits %= 1
            stop.wait(tick_ends - time.monotonic())
        # Installs still to come go too, or their impressions would be labelled as ignored.
        with suppress(UnavailableError):
            _send_due(server, unsent, END_US)


class _Server:
    def __init__(self, url: str, token: str | None) -> None:
        address = urlsplit(url)
        connect = HTTPSConnection if address.scheme == "https" else HTTPConnection
        self._connection = connect(address.netloc, timeout=TIMEOUT_S)
        self._prefix = address.path.rstrip("/")
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    def post(self, path: str, body: object) -> Json:
        try:
            self._connection.request("POST", self._prefix + path, msgspec.json.encode(body), self._headers)
            response = self._connection.getresponse()
            answer = response.read()
        except (OSError, HTTPException) as error:
            self.close()
            raise UnavailableError(f"{path} did not answer: {error}") from error
        if response.status != 200:
            failure = UnavailableError if response.status >= 500 or response.status == 429 else WarmrankError
            raise failure(f"{path} answered {response.status}: {answer[:300].decode(errors='replace')}")
        return msgspec.json.decode(answer, type=Json)

    def close(self) -> None:
        self._connection.close()


def _visit(server: _Server, shop: Shop) -> list[Json]:
    visit = shop.visit(now_us())
    ranking = server.post("/v1/rank", visit | {"limit": shop.plan.shown})
    ranked = [item["item_id"] for item in ranking["items"]]
    impression, actions = shop.respond(visit, ranked, ranking["request_id"], now_us())
    return [impression, *actions]


def _send_due(server: _Server, unsent: list[Json], until_us: int) -> None:
    """An event leaves `unsent` only once it is accepted; sending one twice is harmless."""
    unsent.sort(key=_time_us)
    while due := [event for event in unsent[:EVENTS_PER_POST] if _time_us(event) <= until_us]:
        if refused := server.post("/v1/events", due)["refused"]:
            raise WarmrankError(f"the server refused an event of the demo's shop: {refused[0]['reason']}")
        del unsent[: len(due)]


def _time_us(event: Json) -> int:
    return int(event.get("timestamp", 0))
