"""What each Ray worker and the driver spend on a backfill and a rebuild, on separate hosts with an S3 home.

python -m benchmarks.scaling.shards, as root.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, environment, print_table
from benchmarks.speed.join import land_backlog, order_rebuild
from ingest.joiner import CACHE_BYTES, Joiner
from tests import hosts, services
from tests.ingest.ray_nodes import RAY_VARIABLES, RayNodes
from warmrank_core.clock import now_us
from warmrank_core.collector import collect_rarely
from warmrank_core.load_settings import with_overrides
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files
from warmrank_core.storage.parts import PartReader

EVENTS, WARM_UP_EVENTS, WORKERS = 500_000, 50_000, (0, 1, 2, 4)
_HEADINGS = (
    *("Job", "Workers", "Joiner's thread, CPU s", "Its whole host, CPU s", "Its host, MB"),
    *("Busiest worker, CPU s", "Busiest worker, MB", "Serial share"),
)


def run() -> None:
    rows, alone_s = [], {}
    with (
        tempfile.TemporaryDirectory() as folder,
        services.seaweedfs() as aws,
        hosts.network(1 + max(WORKERS), folder) as network,
    ):
        os.environ.update(aws)
        network.share(aws["AWS_ENDPOINT_URL"])
        head, *workers = network.hosts
        variables = environment() | RAY_VARIABLES | {"PYTHONPATH": str(ROOT)}
        nodes = RayNodes(head, variables)
        nodes.start(head)
        command = [sys.executable, "-m", "benchmarks.scaling.shards", "drive"]
        driver = head.start(command, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

        def drain(overrides: dict) -> tuple[float, np.ndarray]:
            """The CPU seconds of the joiner's thread; and of each host, with its megabytes."""
            before = np.array(list(map(_spent, network.hosts)))
            print(json.dumps(overrides), file=driver.stdin, flush=True)
            examples, thread_s = json.loads(driver.stdout.readline())
            assert examples in (4 * EVENTS, 4 * WARM_UP_EVENTS), examples
            return thread_s, np.array(list(map(_spent, network.hosts))) - before

        for count in WORKERS:
            nodes.start(*(host for host in workers[:count] if host not in nodes.processes))
            # A single shard would stay with the driver.
            ray = {"address": nodes.address, "shards": max(2, count)} if count else {}
            for size in (WARM_UP_EVENTS, EVENTS):
                overrides = {"home": f"s3://warmrank/{count}-{size}", "ray": ray, "retention": {"grace_s": 0}}
                land_backlog(settings := with_overrides(Settings(), overrides), size)
                spent = {"Backfill": drain(overrides)}
                order_rebuild(settings)
                spent["Rebuild"] = drain(overrides)
            for job, (thread_s, by_host) in spent.items():
                # The share of one machine's work that more workers cannot take over.
                share = thread_s / alone_s.setdefault(job, thread_s)
                figures = (thread_s, *by_host[0], *by_host[1 : count + 1].max(axis=0, initial=0))
                rows.append((job, count or "none", *(f"{each:.1f}" for each in figures), f"{share:.0%}"))
    print_table(f"{EVENTS:,} events in shards", _HEADINGS, sorted(rows, key=lambda row: row[0]))


def _spent(host: hosts.Host) -> tuple[float, float]:
    """By all that runs on the host, Ray's own processes too. Bytes are those sent and those received."""
    pids = subprocess.check_output([services.program("ip"), "netns", "pids", host.name], text=True).split()
    stats = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    ticks = sum(int(count) for stat in stats for count in stat[11:15])
    return ticks / os.sysconf("SC_CLK_TCK"), sum(host.traffic()) / 1e6


def _drive() -> None:
    """Join what has landed in each home that is named on standard input."""
    from ingest.ray_shards import RayShards

    collect_rarely()
    for line in sys.stdin:
        settings = with_overrides(Settings(), json.loads(line))
        cluster = RayShards(settings)
        if settings.ray.address:
            cluster.reach()
        started_s = time.thread_time()
        joiner = Joiner(PartReader(open_files(settings), CACHE_BYTES), settings, shards=cluster)
        joiner.drain(now_us())
        print(json.dumps([joiner.manifest.totals.examples, time.thread_time() - started_s]), flush=True)


if __name__ == "__main__":
    _drive() if sys.argv[1:] == ["drive"] else run()
