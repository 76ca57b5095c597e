"""Warm starts against retraining from scratch and a frozen model, over 100 versions on the drifting store.

python -m benchmarks.warm_starts [PLOT.svg]

Each model is scored on the next version's requests, which none has seen. The gate takes no part.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import peer, print_table
from trainer.tensorflow_setup import load_tensorflow

load_tensorflow(1)

from tests.pipeline import DAY, Pipeline, at  # noqa: E402
from trainer.export import export  # noqa: E402
from trainer.model import Model  # noqa: E402
from trainer.plan import in_time_order  # noqa: E402
from trainer.train import train  # noqa: E402
from warmrank.demo.shop import Plan, Shop  # noqa: E402
from warmrank_core.columns import to_numpy  # noqa: E402
from warmrank_core.examples.reader import in_chunks, open_tapes, outline  # noqa: E402
from warmrank_core.measures.quality import log_loss  # noqa: E402
from warmrank_core.model.scorer import Scorer, probability  # noqa: E402
from warmrank_core.settings import Settings  # noqa: E402

VERSIONS, REQUESTS, SECONDS = 100, 1500, 1800
SHIFTS, SCRATCH_EVERY, FROZEN_AT = (10, 90), 10, 5
SEEDS = (0, 1, 2)


def one_store(seed: int, home: str) -> dict[str, dict[int, float]]:
    shop, pipeline = Shop(Plan(seed=seed, users=20_000, drift_period_s=VERSIONS * SECONDS)), Pipeline(home)
    pipeline.land([*shop.catalogue(), *shop.users()])
    for version in range(VERSIONS + 1):
        if version in SHIFTS:
            shop.shift()
        pipeline.land(list(shop.log(REQUESTS, at(version * SECONDS), SECONDS)), on_time=True)
    tapes = open_tapes(pipeline.drain(30 * DAY).files)
    labels = in_time_order(outline(tapes, [(0, tapes["labels"].end)]))
    found: dict[str, dict[int, float]] = {
        name: {} for name in ("warm", "scratch", "frozen", "warm_s", "scratch_s")
    }

    def learn(name: str, model: Model, first: int, version: int) -> Scorer:
        started = time.process_time()
        train(model, tapes, labels[first * REQUESTS : version * REQUESTS], Settings())
        artefact = export(model)
        found[f"{name}_s"][version] = time.process_time() - started
        return Scorer(artefact._replace(arrays={key: array.copy() for key, array in artefact.arrays.items()}))

    warm, scorers = Model(), {}
    for version in range(1, VERSIONS + 1):
        scorers["warm"] = learn("warm", warm, version - 1, version)
        scorers.pop("scratch", None)
        if version % SCRATCH_EVERY == SCRATCH_EVERY - 1:
            scorers["scratch"] = learn("scratch", Model(), 0, version)
        if version == FROZEN_AT:
            scorers["frozen"] = scorers["warm"]
        following = next(in_chunks(tapes, labels[version * REQUESTS : (version + 1) * REQUESTS], 10**9))
        for name, scorer in scorers.items():
            logits = scorer.logits(following.situation).total + scorer.position_effects(
                to_numpy(following.each("position"))
            )
            constant = log_loss(following.labels, np.full(len(following), following.labels.mean()))
            found[name][version] = log_loss(following.labels, probability(logits)) / constant
    return found


def main() -> None:
    stores = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as home:
            stores.append(one_store(seed, home))
    mean = {
        name: {v: np.mean([store[name][v] for store in stores]) for v in stores[0][name]}
        for name in stores[0]
    }
    compared = list(mean["scratch"])
    rows = [
        (
            label,
            f"{np.mean([mean[name][v] for v in compared]):.4f}",
            f"{np.mean([mean[f'{name}_s'][v] for v in compared]):.2f}" if name != "frozen" else "0",
        )
        for name, label in (
            ("warm", "Warm start"),
            ("scratch", "From scratch"),
            ("frozen", f"Frozen at version {FROZEN_AT}"),
        )
    ]
    print_table(
        f"At every {SCRATCH_EVERY}th version",
        ("Model", "Log loss / a constant's", "CPU seconds a version"),
        rows,
    )
    after = (-1, 0, 1, 2, 3, 5, 9)
    rows = [
        (f"Version {shift}", *(f"{mean['warm'][shift + step]:.3f}" for step in after)) for shift in SHIFTS
    ]
    print_table(
        "The warm lineage's log loss / a constant's, by versions since a shift", ("Shift at", *after), rows
    )
    if len(sys.argv) > 1:
        peer("plot_warm_starts.py", Path(sys.argv[1]).resolve(), json.dumps(mean), json.dumps(SHIFTS))


if __name__ == "__main__":
    main()
