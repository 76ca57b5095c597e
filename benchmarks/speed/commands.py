"""Push, Freshness, and the time that the other commands take."""

import json
import subprocess
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from benchmarks.harness import WARMRANK, environment, print_table, spread, started
from benchmarks.speed.join import events
from benchmarks.speed.rank import keep_alive
from benchmarks.speed.versions import trained_home
from benchmarks.speed.workload import Workload, settings_for
from registry.status import Status
from tests.services import wait_for
from warmrank_core.clock import DAY_US, SECOND_US, now_us, to_us
from warmrank_core.settings import Settings

REPEATS = 3


def seconds(settings: Settings, *arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run(
        [*WARMRANK, *map(str, arguments)], env=environment(settings), check=True, capture_output=True
    )
    return time.perf_counter() - start


def write_events(path: Path, source: Iterable[dict]) -> Path:
    path.write_bytes(b"\n".join(map(msgspec.json.encode, source)))
    return path


def push(cache: Path) -> None:
    """Against `up`, so ingest competes for the two cores."""
    rows = []
    for size in (100_000, 1_000_000):
        path, found = (
            write_events(cache / "push.jsonl", events(size * 2 // 5, DAY_US)),
            {"`warmrank push`": [], "HTTP, 1,000 a call": []},
        )
        lines = iter(path.read_bytes().splitlines())
        batches = [b"\n".join(batch) for batch in iter(lambda: list(islice(lines, 1000)), [])]  # noqa: B023
        for _ in range(REPEATS):
            for name, speeds in found.items():
                with (
                    TemporaryDirectory() as home,
                    started(settings_for(Path(home)), *WARMRANK, "up") as (client, _),
                ):
                    time.sleep(4)
                    start = time.perf_counter()
                    if "push" in name:
                        seconds(client.settings, "push", path)
                    for batch in batches if "HTTP" in name else ():
                        client.request("POST", "/v1/events", batch).read()
                    speeds.append(size / (time.perf_counter() - start))
        rows += [(f"{size:,}", name, spread(speeds)) for name, speeds in found.items()]
    print_table("Push", ("Events", "Through", "Events a second, acknowledged"), rows)


def freshness(cache: Path) -> None:
    """Ten thousand examples fall due at once; the clock stops when a rank call names the next version."""
    rows = []
    for network in ("default", "paper"):
        settings, found = trained_home(cache, network, 1_000_000, trainer={"interval_s": 0}), []
        with started(settings, *WARMRANK, "up") as (client, _), keep_alive(client) as call:

            def version() -> int:
                return json.loads(call(b'{"items": ["i1"], "log": false}'))["version"]

            for repeat in range(REPEATS + 1):
                before, join = version(), settings.join
                due_us = now_us() + 10 * SECOND_US
                traffic = Workload(seed=repeat + 1).traffic(
                    1000, due_us - to_us(join.window_s + join.settle_s), 0
                )
                client.request("POST", "/v1/events", b"\n".join(map(msgspec.json.encode, traffic))).read()
                wait_for(lambda: version() != before, 40)  # noqa: B023
                found.append((now_us() - due_us) / SECOND_US)
        # The first run also learns the first version's large holdout.
        rows.append((network, spread(found[1:], ".1f")))
    print_table("Freshness", ("Network", "Seconds from labels due to the new version serving"), rows)


def others(cache: Path) -> None:
    found: dict[str, list[float]] = {}
    for requests in (4000, 40_000):
        workload = Workload(items=requests // 4)
        path = write_events(
            cache / "log.jsonl",
            [*workload.catalogue(), *workload.traffic(requests, now_us() - DAY_US, SECOND_US)],
        )
        table, random = cache / "table.csv", np.random.default_rng(0)
        numbers = random.normal(size=(requests, 10)).round(3)
        np.savetxt(
            table,
            np.column_stack((numbers, numbers[:, 0] + random.normal(size=requests) > 0)),
            "%g",
            ",",
            header=",".join("abcdefghijy"),
            comments="",
        )
        with TemporaryDirectory() as home:
            settings, times = settings_for(Path(home), trainer={"interval_s": 10**6}), {}
            with started(settings, *WARMRANK, "up") as (client, _):
                seconds(client.settings, "push", path)
                wait_for(lambda: client.call("status", Status).live_version, 300)
                time.sleep(5)
                for command in (
                    ["--help"],
                    ["status"],
                    ["versions"],
                    ["examples", cache / "out.parquet"],
                    ["rebuild"],
                ):
                    times[f"`{command[0]}`"] = seconds(client.settings, *command)
            start = time.perf_counter()
            with started(settings, *WARMRANK, "serve"):
                times["`serve`, until it answers"] = time.perf_counter() - start
            times["`backtest`"] = seconds(settings, "backtest", path)
            times["`fit`, a row for each request"] = seconds(settings, "fit", table, "--label", "y")
        for name, took in times.items():
            found.setdefault(name, []).append(took)
    print_table(
        "Commands, in seconds",
        ("Command", "4,000 requests", "40,000"),
        [(name, *(f"{it:.2f}" for it in took)) for name, took in found.items()],
    )
