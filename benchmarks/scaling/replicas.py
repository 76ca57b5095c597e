"""1, 2 and 4 serving replicas behind HAProxy, each on a host of its own: their calls, bytes and promotions.

python -m benchmarks.scaling.replicas, as root.

The home is on SeaweedFS. The versions are the small ones of examples/events.jsonl, so a promotion's time is
that of noticing it, with little to fetch. Every call reads a profile, and logs its query.
"""

import re
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import print_table, spread
from tests import services
from tests.hosts import Host
from tests.system.deployment import BRISK, SAMPLE
from tests.system.fleet import Fleet
from warmrank_core.clock import SECOND_US, now_us

REPLICAS, CALLS, PROMOTIONS = (1, 2, 4), 2000, 12
_ITEMS = [f"app{number}" for number in range(200)]
_IDLE_S = 3
_HEADINGS = (
    "Replicas",
    "Calls, each",
    "kB in, each",
    "kB out, each",
    "Idle, kB a second each",
    "Promotion until all serve it, s",
)


def calls_taken(site: Fleet, host: Host) -> float:
    metrics = site.http.get(f"{site.url_of(host)}/metrics").text
    return sum(map(float, re.findall(r"(?m)^warmrank_rank_seconds_count\S* (\S+)$", metrics)))


def shares(site: Fleet, replicas: Sequence[Host]) -> list[str]:
    calls = {host: calls_taken(site, host) for host in replicas}
    before = {host: host.traffic() for host in replicas}
    for number in range(CALLS):
        site.rank(user_id=f"u{number % 600}", items=_ITEMS, log=True)
    time.sleep(0.5)  # for the last queries to be logged
    traffic = [host.traffic().since(before[host]) for host in replicas]
    return [
        spread(calls_taken(site, host) - calls[host] for host in replicas),
        spread(it.received / 1000 for it in traffic),
        spread(it.sent / 1000 for it in traffic),
    ]


def idle_kb_a_second(replicas: Sequence[Host]) -> str:
    """In and out: watching S3, reporting to Redis, and the balancer's checks."""
    before = {host: host.traffic() for host in replicas}
    time.sleep(_IDLE_S)
    return spread(sum(host.traffic().since(before[host])) / 1000 / _IDLE_S for host in replicas)


def promotion_s(site: Fleet, replicas: Sequence[Host], version: int) -> float:
    def serves_it(host: Host) -> bool:
        call = {"items": _ITEMS[:1], "log": False}
        return site.call("POST", f"{site.url_of(host)}/v1/rank", json=call)["version"] == version

    assert not any(map(serves_it, replicas))
    decided = site.call("POST", "/v1/promote", json={"version": version})
    services.wait_for(lambda: all(map(serves_it, replicas)), every_s=0.01)
    return (now_us() - decided["at_us"]) / SECOND_US


def run() -> None:
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        services.seaweedfs() as s3,
        Fleet(Path(folder), max(REPLICAS) + len(REPLICAS), s3, **BRISK) as site,
    ):
        preparing = site.up()
        site.run("push", SAMPLE)
        site.wait_for_version(1)
        site.run("train", "--from-scratch")
        site.run("promote", 2)
        preparing.stop()
        for place, (earlier, count) in enumerate(zip((0, *REPLICAS), REPLICAS, strict=False)):
            replicas = site.hosts[:count]
            site.serve_on(*replicas[earlier:])
            balancer = site.balance_on(site.hosts[max(REPLICAS) + place], replicas)
            idle = idle_kb_a_second(replicas)
            times_s = [promotion_s(site, replicas, 1 + turn % 2) for turn in range(PROMOTIONS)]
            rows.append((count, *shares(site, replicas), idle, spread(times_s, ".2f")))
            balancer.kill()
    print_table(f"Serving replicas, {CALLS:,} calls of {len(_ITEMS)} items", _HEADINGS, rows)


if __name__ == "__main__":
    run()
