"""Accuracy under default settings, beside two peers: python -m benchmarks.accuracy DATA_FOLDER"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from benchmarks.harness import WARMRANK, json_of, peer, print_table, spread
from trainer.tensorflow_setup import load_tensorflow
from warmrank_core.columns import to_keys, to_numpy
from warmrank_core.examples.export import export_examples
from warmrank_core.load_settings import with_overrides
from warmrank_core.measures.quality import auc, ndcg
from warmrank_core.settings import Settings

SEEDS = (0, 1, 2)
KINDS = ("joint", "wide", "deep")
TEST_FROM_MS = 1636994605000
ADULT_HEADER = (
    "age,workclass,fnlwgt,education,education_num,marital_status,occupation,relationship,race,sex,"
    "capital_gain,capital_loss,hours_per_week,native_country,income"
)


def models() -> list[tuple[str, Settings]]:
    return [
        (f"Warmrank, {kind}", with_overrides(Settings(), {"model": {"kind": kind, "seed": seed}}))
        for kind in KINDS
        for seed in SEEDS
    ]


def ranklens(data: Path, folder: Path) -> None:
    """The peers get every feature that Warmrank's ingest makes, and the items' own fields."""
    load_tensorflow(1)
    from warmrank.backtest.replay import Replay

    events, scores = data / "ranklens" / "events.jsonl.gz", folder / "scores.parquet"
    export_examples(
        Replay([str(events)], Settings(), str(folder / "home"), lambda *_: None).tapes, folder / "all.parquet"
    )
    found = defaultdict(list)

    def note(name: str) -> None:
        table = pq.read_table(scores)
        labels, theirs = to_numpy(table["label"]), to_numpy(table["score"])
        found[name].append((ndcg(labels, theirs, to_keys(table["request_id"])), auc(labels, theirs)))

    for name, settings in models():
        json_of(
            [*WARMRANK, "backtest", events, "--test-from", TEST_FROM_MS, "--scores", scores, "--json"],
            settings,
        )
        note(name)
    for name in ("LightGBM classifier", "LightGBM LambdaMART", "Vowpal Wabbit"):
        for seed in SEEDS:
            peer("accuracy_peers.py", "ranklens", name, seed, scores, folder / "all.parquet", TEST_FROM_MS)
            note(name)
    print_table("Ranklens", ("Model", "NDCG@10", "AUC"), rows(found))


def adult(data: Path, folder: Path) -> None:
    train, test, scores = folder / "train.csv", folder / "test.csv", folder / "scores.parquet"
    for source, target in (("adult.data", train), ("adult.test", test)):
        lines = [
            line.rstrip(".") for line in (data / "adult" / source).read_text().splitlines() if "," in line
        ]
        target.write_text("\n".join([ADULT_HEADER, *lines]))
    found = defaultdict(list)

    def note(name: str) -> None:
        labels, theirs = map(to_numpy, pq.read_table(scores, columns=["label", "score"]).columns)
        found[name].append((auc(labels, theirs), np.mean((theirs >= 0.5) == labels)))

    for name, settings in models():
        json_of(
            [*WARMRANK, "fit", train, "--label", "income", "--test", test, "--scores", scores, "--json"],
            settings,
        )
        note(name)
    for name in ("LightGBM classifier", "Vowpal Wabbit"):
        for seed in SEEDS:
            peer("accuracy_peers.py", "adult", name, seed, scores, train, test)
            note(name)
    print_table("Adult", ("Model", "AUC", "Accuracy"), rows(found))


def rows(found: dict[str, list[tuple[float, float]]]) -> list[list[str]]:
    return [
        [name, *(spread(column, ".4f") for column in zip(*runs, strict=True))] for name, runs in found.items()
    ]


if __name__ == "__main__":
    for benchmark in (ranklens, adult):
        with tempfile.TemporaryDirectory() as scratch:
            benchmark(Path(sys.argv[1]), Path(scratch))
