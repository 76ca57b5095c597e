"""Memory, disk and time over 200 cycles of retraining and swapping: python -m benchmarks.soak [CYCLES]

Time is simulated, a cycle to the hour, and retention is one day. One joiner and one server's parts live
through all cycles; each run has a process of its own, as in production. The gate is loosened, so that
nearly every cycle ends in a swap.
"""

import asyncio
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np

from benchmarks.harness import memory_mb, print_table
from registry.runs import Request
from serving.messages import RankRequest
from serving.replica import Replica
from tests.pipeline import HOUR, Pipeline, at
from trainer.tensorflow_setup import load_tensorflow
from trainer.worker import run_once
from warmrank.demo.shop import Shop
from warmrank_core.settings import Settings

_REQUESTS, _REPORTS = 1000, 5


def one_run(settings: Settings) -> None:
    load_tensorflow(1)
    run_once(settings, Request())


def main(cycles: int, home: Path) -> None:
    os.environ.update(TF_ENABLE_ONEDNN_OPTS="0", TF_CPP_MIN_LOG_LEVEL="3")
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["trainer.run", "trainer.worker"])
    shop, pipeline = Shop(), Pipeline(home, retention={"days": 1}, gate={"max_loss_rise": 0.05})
    pipeline.land([*shop.catalogue(), *shop.users()])
    replica, found, served = Replica(pipeline.settings), [], set()
    for cycle in range(cycles):
        events = list(shop.log(_REQUESTS, at(cycle * HOUR), HOUR))
        started = time.perf_counter()
        pipeline.land(events, on_time=True).drain((cycle + 1) * HOUR)
        pipeline.joiner.publish(replica.operations.store)
        run = processes.Process(target=one_run, args=(pipeline.settings,))
        run.start()
        run.join()
        assert run.exitcode == 0
        asyncio.run(replica.items.refresh())
        asyncio.run(replica.versions.refresh())
        for _ in range(20):
            served.add(
                replica.ranker.rank(msgspec.convert(shop.visit(0) | {"log": False}, RankRequest)).version
            )
        sizes = [path.stat().st_size for path in home.rglob("*") if path.is_file()]
        own_mb = memory_mb(os.getpid(), descendants=False)
        found.append((time.perf_counter() - started, own_mb, sum(sizes) / 2**20, len(sizes)))
    rows = [
        (
            f"{part[0] + 1}-{part[-1] + 1}",
            *(f"{value:.1f}" for value in np.median(np.array(found)[part], axis=0)),
        )
        for part in np.array_split(np.arange(cycles), _REPORTS)
    ]
    title = f"Medians, with {len(served - {None})} versions served"
    print_table(title, ("Cycles", "Seconds a cycle", "Joiner and server, MB", "Disk, MB", "Files"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 200, Path(folder))
