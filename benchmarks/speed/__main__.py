"""python -m benchmarks.speed [--cache FOLDER] [STAGE...]; with no stage, all but `join-50m`."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from benchmarks.speed import commands, join, rank, train

STAGES = {
    "rank": rank.over_http,
    "scoring": rank.scoring,
    "calls": rank.other_calls,
    "swap": rank.swap,
    "swap-busy": partial(rank.swap, calls_a_second=200),
    "memory": rank.memory,
    "train": train.run,
    "train-scale": train.scale,
    "join": join.run,
    "join-scale": join.scale,
    "push": commands.push,
    "freshness": commands.freshness,
    "commands": commands.others,
}
LONG_STAGES = {"join-50m": partial(join.scale, sizes=(50_000_000,))}

parser = argparse.ArgumentParser()
parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES | LONG_STAGES))
parser.add_argument("--cache", type=Path, help="Keeps the prepared data between runs; about 10 GB.")
arguments = parser.parse_args()
with tempfile.TemporaryDirectory() as scratch:
    cache = arguments.cache or Path(scratch)
    cache.mkdir(exist_ok=True)
    for stage in arguments.stages or STAGES:
        (STAGES | LONG_STAGES)[stage](cache.resolve())
