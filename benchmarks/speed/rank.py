"""Rank and Swap: the paper's network, over HTTP and in scoring alone, beside the whole network."""

import asyncio
import json
import os
import signal
import socket
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import httptools
import numpy as np

from benchmarks.harness import WARMRANK, memory_mb, print_table, spread, started
from benchmarks.speed.versions import trained_home
from benchmarks.speed.whole_network import ENGINES, whole_network_of
from benchmarks.speed.workload import ITEMS, Workload
from registry.status import Status
from serving.operations import Decided
from serving.replica import Replica
from tests.services import wait_for
from warmrank.client import Client
from warmrank_core.clock import now_us
from warmrank_core.features.user_profile import decode_profile, store_key
from warmrank_core.keys import key_of
from warmrank_core.load_settings import with_overrides
from warmrank_core.model.asker import Asker
from warmrank_core.settings import Settings
from warmrank_core.threads import Threads

ROWS, ROUNDS = 1_000_000, 3
Call = Callable[[bytes], bytes]


class _Answer:
    def __init__(self) -> None:
        self.body, self.complete = b"", False

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        self.complete = True


@contextmanager
def keep_alive(client: Client) -> Iterator[Call]:
    """A client lean enough not to show in the timings."""
    with socket.create_connection(("127.0.0.1", client.settings.serving.port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def call(body: bytes) -> bytes:
            connection.sendall(
                b"POST /v1/rank HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
                % (len(body), body)
            )
            parser = httptools.HttpResponseParser(answer := _Answer())
            while not answer.complete:
                parser.feed_data(connection.recv(1 << 20) or b"closed")
            assert parser.get_status_code() == 200, answer.body
            return answer.body

        yield call


def bodies(candidates: int, count: int, **more: object) -> list[bytes]:
    workload = Workload(seed=candidates)
    return [json.dumps(workload.rank_call(candidates) | more).encode() for _ in range(count)]


def see_every_item(call: Call) -> None:
    for start in range(0, ITEMS, 1000):
        call(
            json.dumps({"items": [f"i{item}" for item in range(start, start + 1000)], "log": False}).encode()
        )


def timed_ms(call: Callable, arguments: list) -> np.ndarray:
    times = []
    for argument in arguments:
        start = time.perf_counter()
        call(argument)
        times.append(time.perf_counter() - start)
    return np.array(times) * 1000


def over_http(cache: Path) -> None:
    settings = trained_home(cache, "paper", ROWS)
    servers = {"Warmrank, default settings": (settings, *WARMRANK, "serve")}
    for threads, on in ((1, "one thread"), (2, "two threads")):
        for name, int8 in (("int8", True), ("float", False)):
            its_settings = with_overrides(settings, {"serving": {"int8": int8, "threads": threads}})
            servers[f"Warmrank, {name}, {on}"] = its_settings, *WARMRANK, "serve"
        for engine in ENGINES[:2]:
            command = sys.executable, "-m", "benchmarks.speed.whole_network", engine
            servers[f"Whole network, {engine}, {on}"] = its_settings, *command
    calls, rows = {200: bodies(200, 500), 1000: bodies(1000, 150)}, []
    for name, (its_settings, *command) in servers.items():
        with started(its_settings, *command) as (client, _), keep_alive(client) as call:
            see_every_item(call)
            for candidates, of_size in calls.items():
                rounds = [timed_ms(call, of_size) for _ in range(ROUNDS)]
                rows.append(
                    (
                        candidates,
                        name,
                        *(spread((np.percentile(r, p) for r in rounds), ".2f") for p in (50, 99)),
                    )
                )
    print_table(
        "Rank over HTTP", ("Candidates", "Server", "p50, ms", "p99, ms"), sorted(rows, key=lambda row: row[0])
    )


def other_calls(cache: Path) -> None:
    with_features = [json.loads(body) for body in bodies(200, 200)]
    for body in with_features:
        body["items"] = [
            {"item_id": item, "features": {"price": 2.5, "promo": True}} for item in body["items"]
        ]
    with (
        started(trained_home(cache, "paper", ROWS), *WARMRANK, "serve") as (client, _),
        keep_alive(client) as call,
    ):
        every = [
            {"items": [f"i{item}" for item in range(start, start + 200)]} for start in range(0, 40_000, 200)
        ]
        found = {"200 items, none cached": timed_ms(call, [json.dumps(body).encode() for body in every])}
        see_every_item(call)
        found["10 items"] = timed_ms(call, bodies(10, 500))
        found["5,000 items"] = timed_ms(call, bodies(5000, 50))
        found["200 items with features of their own"] = timed_ms(
            call, [json.dumps(it).encode() for it in with_features]
        )
        found["200 items, `explain`, top 10"] = timed_ms(call, bodies(200, 50, explain=True, limit=10))
    rows = [(name, *(f"{np.percentile(times, p):.2f}" for p in (50, 99))) for name, times in found.items()]
    print_table("Other rank calls", ("Call", "p50, ms", "p99, ms"), rows)


def scoring(cache: Path) -> None:
    """From a request's situation to its logits: encoding, both tables and the network, on one thread."""
    settings, rows = trained_home(cache, "paper", ROWS, serving={"threads": 1}), []
    scorers: dict[str, Callable] = {}
    for name, int8 in (("Warmrank", True), ("Warmrank, float", False)):
        replica = Replica(with_overrides(settings, {"serving": {"int8": int8}}))
        asyncio.run(replica.items.refresh())
        asyncio.run(replica.versions.refresh())
        live = replica.versions.live
        assert live.scorer.int8 == int8
        scorers[name] = partial(
            lambda ranker, live, asked: ranker.score(live, *asked).total, replica.ranker, live
        )
    for engine in ENGINES:
        scorers[f"Whole network, {engine}"] = partial(
            lambda net, asked: net.logits(live.scorer, asked[0]).total, whole_network_of(settings, engine)
        )
    for candidates, count in ((200, 200), (1000, 40)):
        asked = _situations(replica, settings, candidates, count)
        expected = scorers["Warmrank, float"](asked[0])
        for name, score in scorers.items():
            error = abs(score(asked[0]) - expected).max()
            times = [statistics.median(timed_ms(score, asked)) for _ in range(ROUNDS + 1)][1:]
            rows.append((candidates, name, spread(times, ".2f"), f"{error:.0e}"))
    print_table(
        "Scoring alone", ("Candidates", "Scorer", "Median, ms", "Largest logit difference from float"), rows
    )

    rows, asked = [], _situations(replica, settings, 200, 200)
    for threads in (1, 2, 4):
        parts = [(situation, *live.cache.parts(replica.items.catalogue, items)) for situation, items in asked]
        score = partial(lambda pool, it: live.scorer.logits_from_parts(*it, pool), Threads(threads))
        times = [statistics.median(timed_ms(score, parts)) for _ in range(ROUNDS)]
        rows.append((threads, 200 // threads, spread(times, ".2f")))
    print_table("The paper's split of 200 candidates, in float", ("Threads", "Batch", "Median, ms"), rows)


def _situations(replica: Replica, settings: Settings, candidates: int, count: int) -> list[tuple]:
    catalogue, found = replica.items.catalogue, []
    for body in map(json.loads, bodies(candidates, count)):
        profile = decode_profile(replica.operations.store.get(store_key(key_of(body["user_id"]))))
        asker = Asker(catalogue, settings.profiles, now_us(), "r", body["user_id"], body["features"], profile)
        items = catalogue.enrol(body["items"])
        found.append((asker.situation(items, None, replica.versions.live.affinities), items))
    return found


def swap(cache: Path, promotions: int = 20, calls_a_second: int = 100) -> None:
    """Calls come at a steady rate, each timed from when it was due."""
    settings, calls = (
        trained_home(cache, "paper", 5 * ROWS, 40_000, trainer={"interval_s": 10**6}),
        bodies(200, 1000),
    )
    log: list[tuple[float, float, int]] = []
    stop = threading.Event()

    def traffic(call: Call) -> None:
        due = time.perf_counter()
        while not stop.is_set():
            time.sleep(max(0, due - time.perf_counter()))
            answer = call(calls[len(log) % len(calls)])
            log.append(
                (
                    due,
                    (time.perf_counter() - due) * 1000,
                    int(answer.partition(b'"version":')[2].partition(b",")[0]),
                )
            )
            due += 1 / calls_a_second

    def during(action: Callable[[], object]) -> list[float]:
        first = len(log)
        action()
        return [latency for _, latency, _ in log[first:]]

    def train() -> None:
        """The trainer finds 200,000 new examples as it starts."""
        wait_for(lambda: log and log[-1][2] == 2, 120)

    def promote_in_turn() -> None:
        for _ in range(promotions):
            version = 3 - log[-1][2]
            client.call("promote", Decided, version=version)
            while log[-1][2] != version and not sender.done():
                time.sleep(0.02)
            time.sleep(0.2)

    with (
        started(settings, *WARMRANK, "up") as (client, _),
        keep_alive(client) as call,
        ThreadPoolExecutor(1) as pool,
    ):
        see_every_item(call)
        sender = pool.submit(traffic, call)
        try:
            found = {"While training runs": during(train)}
            time.sleep(8)
            found = {
                "Steady": during(lambda: time.sleep(10)),
                f"Through {promotions} promotions": during(promote_in_turn),
            } | found
        finally:
            stop.set()
        sender.result()
    rows = [
        (name, f"{len(times):,}", *(f"{np.percentile(times, p):.2f}" for p in (50, 99, 100)))
        for name, times in found.items()
    ]
    print_table(
        "Swap, in `up`, with no call failing", ("When", "Calls", "p50, ms", "p99, ms", "Slowest, ms"), rows
    )


def memory(cache: Path) -> None:
    """Every worker is asked for every item, which fills its cache."""
    settings, rows = trained_home(cache, "paper", 5 * ROWS, 40_000), []
    for workers in (1, 2, 4, 8):
        its_settings = with_overrides(settings, {"serving": {"workers": workers}})
        with started(its_settings, *WARMRANK, "serve") as (client, process):
            for call in _one_to_each_worker(client):
                see_every_item(call)
                timed_ms(call, bodies(200, 200))
            rows.append((workers, f"{memory_mb(process.pid):,.0f}"))
    print_table("A server with 5M rows", ("Workers", "PSS, MB"), rows)


def _one_to_each_worker(client: Client) -> Iterator[Call]:
    """The others are paused while a connection is made, as nothing else says which worker takes it."""

    def workers() -> list[int]:
        return [role.pid for role in client.call("status", Status).roles if role.role == "serving"]

    wait_for(lambda: len(workers()) == client.settings.serving.workers, 120)
    for chosen in (pids := workers()):
        others = [pid for pid in pids if pid != chosen]
        with ExitStack() as connected:
            with ExitStack() as paused:
                for pid in others:
                    os.kill(pid, signal.SIGSTOP)
                    paused.callback(os.kill, pid, signal.SIGCONT)
                call = connected.enter_context(keep_alive(client))
                call(b'{"items": [], "log": false}')
            yield call
