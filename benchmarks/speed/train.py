"""Train: from Parquet to a published version, beside Keras 3 and PyTorch, all on one thread."""

import json
import os
import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import json_of, peer, print_table, spread
from benchmarks.speed.versions import trained_home
from benchmarks.speed.workload import NETWORKS
from warmrank_core.load_settings import load_settings, with_overrides

REQUESTS, ROWS, REPEATS = 80_000, 1_000_000, 3
_PEER_EXAMPLES, _BATCH = 30_720, 1024


def run(cache: Path) -> None:
    rows = []
    for network in NETWORKS:
        ours = [
            json_of([sys.executable, "-m", __name__, "run"], trained_home(cache, network, ROWS, REQUESTS))
            for _ in range(REPEATS)
        ]
        ids = cache / "encoded.npz"
        json_of([sys.executable, "-m", __name__, "encode", ids], trained_home(cache, network, ROWS, REQUESTS))
        speeds = {
            "Warmrank, whole run": [run["examples"] / run["cpu_s"] for run in ours],
            "Warmrank, its steps only": [1e6 / run["step_us"] for run in ours],
            "Warmrank, whole run less the kernel's time": [
                run["examples"] / (run["cpu_s"] - run["kernel_s"]) for run in ours
            ],
            "Keras 3, steps only": peer("train_keras.py", ids, REPEATS, venv=None),
            "PyTorch, steps only": peer("train_torch.py", ids, REPEATS),
        }
        fastest_peer = max(map(statistics.median, list(speeds.values())[-2:]))
        rows += [
            (network, name, spread(found), f"{statistics.median(found) / fastest_peer:.2f}")
            for name, found in speeds.items()
        ]
    print_table("Train", ("Network", "Trainer", "Examples per CPU-second", "Times the faster peer"), rows)


def scale(cache: Path) -> None:
    rows = []
    for table_rows, requests in ((10_000, 35_000), (ROWS, 35_000), (10 * ROWS, 35_000), (ROWS, REQUESTS)):
        found = json_of(
            [sys.executable, "-m", __name__, "run"], trained_home(cache, "default", table_rows, requests)
        )
        rows.append(
            (
                f"{found['rows']:,}",
                f"{found['examples']:,}",
                f"{found['cpu_s']:.1f}",
                f"{found['step_us']:.2f}",
                f"{found['peak_mb']:,.0f}",
            )
        )
    print_table(
        "Train, by size", ("Table rows", "Examples", "CPU seconds", "Steps, µs an example", "Peak MB"), rows
    )


def _measure(mode: str, *arguments: str) -> dict[str, float]:
    from trainer.tensorflow_setup import load_tensorflow

    settings = load_settings()
    load_tensorflow(1, settings.model.hidden)
    from registry.registry import Registry
    from registry.runs import Request
    from trainer.learn import Course
    from trainer.lesson import from_examples
    from trainer.model import load_model
    from trainer.plan import plan_run
    from trainer.run import Run
    from warmrank_core.clock import now_us
    from warmrank_core.examples.reader import in_chunks, open_tapes
    from warmrank_core.storage.backends import open_files

    files = open_files(settings)
    started, kernel_before_s = time.process_time(), os.times().system
    tapes, registry = open_tapes(files), Registry(files)
    plan = plan_run(tapes, registry, settings, Request())
    if mode == "run":
        decision = Run(plan, tapes, registry, settings, now_us).execute()
        assert decision.record, decision.reason
    cpu_s, usage = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF)

    model, examples = (
        load_model(files, registry.state().folders[1]),
        next(in_chunks(tapes, plan.train, 150_000)),
    )
    sized = with_overrides(settings, {"model": {"batch_size": _BATCH}})
    table_rows = len(model.embedding.keys)
    course = Course(model, from_examples(examples, {}), sized)
    if mode == "encode":
        _save_ids(Path(arguments[0]), model, course)
        return {}
    course.study(np.arange(_BATCH))
    started = time.process_time()
    course.study()
    step_us = (time.process_time() - started) / len(examples) * 1e6
    return {
        "examples": decision.record.trained_on.examples,
        "cpu_s": cpu_s,
        "kernel_s": usage.ru_stime - kernel_before_s,
        "peak_mb": usage.ru_maxrss / 1024,
        "step_us": step_us,
        "rows": table_rows,
    }


def _save_ids(path: Path, model, course) -> None:
    """The same examples as table rows, a line each, padded with row 0, as the peers' layers take them."""
    chosen = np.arange(_PEER_EXAMPLES)
    batch = course.batcher.batch(chosen, np.ones(len(chosen), np.float32))
    course.finish()
    requests, owners = len(batch.query_numbers), batch.request_of_example

    def padded(lookup, in_use: np.ndarray, segments: int) -> np.ndarray:
        order = np.argsort(lookup.cells[:, 0], kind="stable")
        lengths = np.bincount(lookup.cells[:, 0], minlength=segments)
        lines = np.zeros((segments, lengths.max()), np.int32)
        lines[np.arange(lengths.max()) < lengths[:, None]] = in_use[lookup.rows[lookup.cells[order, 1]]]
        return lines

    names = [[f.name for f in model.spec.on(side) if f.embedding_dim] for side in ("query", "item")]
    of_queries, of_items = np.split(
        padded(
            batch.embedding,
            course.batcher.embedding.in_use,
            requests * len(names[0]) + len(chosen) * len(names[1]),
        ),
        [requests * len(names[0])],
    )
    of_queries = of_queries.reshape(requests, len(names[0]), -1)[owners]
    history = names[0].index("history")
    wide = padded(batch.wide, course.batcher.wide.in_use, requests + len(chosen))
    wide = np.hstack((wide[owners], wide[requests:]))
    np.savez(
        path,
        single=np.hstack(
            (np.delete(of_queries[:, :, 0], history, axis=1), of_items[:, 0].reshape(len(chosen), -1))
        ),
        history=of_queries[:, history],
        wide=wide[:, wide.any(axis=0)],
        numbers=np.hstack((batch.query_numbers[owners], batch.item_numbers, batch.pair_numbers)),
        labels=batch.labels,
        sizes=[*model.embedding.columns["values"].shape, len(model.wide.keys), _BATCH],
        hidden=model.header.hidden,
    )


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
