"""One run on 1, 2 and 4 workers, each on its own host: the work and bytes of each, and the holdout's AUC.

python -m benchmarks.scaling.workers [CACHE_FOLDER], as root.

The hosts share this machine's cores, so only CPU time tells. Importing TensorFlow is left out, since it is
done ahead of a run, and so are the retrieval indexes, which are built after it.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.harness import ROOT, environment, print_table
from benchmarks.speed.versions import trained_home
from benchmarks.speed.workload import settings_for
from tests import hosts
from tests.pipeline import DAY, Pipeline, at
from trainer.process import Place
from warmrank.demo.shop import Shop
from warmrank_core.load_settings import load_settings
from warmrank_core.settings import Settings

WORKERS = (1, 2, 4)
ROWS, REQUESTS, DEMO_REQUESTS = 1_000_000, 80_000, 190_000
_PORT = 7000
_HEADINGS = (
    "Workers",
    "Examples, each",
    "CPU s, leader",
    "CPU s, each other",
    "Of which steps",
    "MB sent, each",
    "Serial share",
    "AUC",
    "Against one",
)


def run(cache: Path | None = None) -> None:
    """The serial share is Karp and Flatt's, from the leader's CPU time, so it includes messages."""
    with tempfile.TemporaryDirectory() as scratch, hosts.network(max(WORKERS), scratch) as network:
        cache = cache or Path(scratch)
        cases: dict[str, Callable[[], Settings]] = {
            "a long run from scratch on the demo's shop": partial(_demo_home, cache),
            "a warm start with a million rows": partial(trained_home, cache, "default", ROWS, REQUESTS),
            "the same with the paper's network": partial(trained_home, cache, "paper", ROWS, REQUESTS),
        }
        _on_hosts(network.hosts[:1], _demo_home(cache, 3000))  # Numba compiles what it has not cached
        for name, fresh_home in cases.items():
            found = [_on_hosts(network.hosts[:count], fresh_home()) for count in WORKERS]
            print_table(f"Workers: {name}", _HEADINGS, [_row(it, found[0][0]) for it in found])


def _row(workers: list[dict[str, float]], alone: dict[str, float]) -> tuple[object, ...]:
    count, (leader, *others) = len(workers), workers

    def mean(measure: str, among: list[dict[str, float]] = workers) -> float:
        return statistics.mean(worker[measure] for worker in among)

    return (
        count,
        f"{mean('examples'):,.0f}",
        f"{leader['cpu_s']:.1f}",
        f"{mean('cpu_s', others):.1f}" if others else "",
        f"{mean('steps_s'):.1f}",
        f"{mean('sent') / 1e6:,.0f}",
        f"{(leader['cpu_s'] / alone['cpu_s'] - 1 / count) / (1 - 1 / count):.0%}" if others else "",
        f"{leader['auc']:.4f}",
        f"{leader['auc'] - alone['auc']:+.4f}" if others else "",
    )


def _demo_home(cache: Path, requests: int = DEMO_REQUESTS) -> Settings:
    original, copy = cache / f"demo-{requests}", cache / "home"
    shutil.rmtree(copy, ignore_errors=True)
    if not original.exists():
        shop = Shop()
        events = [*shop.catalogue(), *shop.users(), *shop.log(requests, at(0), 2 * requests)]
        Pipeline(copy).land(events, on_time=True).drain(30 * DAY)
        copy.rename(original)
    return settings_for(Path(shutil.copytree(original, copy)))


def _on_hosts(team: list[hosts.Host], settings: Settings) -> list[dict[str, float]]:
    addresses, before = tuple(f"{host.name}:{_PORT}" for host in team), [host.traffic() for host in team]
    processes = [
        host.start(
            [
                sys.executable,
                "-m",
                __spec__.name,
                "work",
                msgspec.json.encode(Place(addresses, rank)).decode(),
            ],
            env=environment(settings, as_worker=True) | {"PYTHONPATH": str(ROOT)},
            stdout=subprocess.PIPE,
        )
        for rank, host in enumerate(team)
    ]
    found = [json.loads(process.communicate()[0]) for process in processes]
    return [
        own | {"sent": host.traffic().since(earlier).sent}
        for own, host, earlier in zip(found, team, before, strict=True)
    ]


def _work(place: Place) -> dict[str, float]:
    from trainer.tensorflow_setup import load_tensorflow

    settings = load_settings()
    load_tensorflow(1, settings.model.hidden)
    from registry.registry import Registry
    from registry.runs import Request
    from trainer.cluster import joining
    from trainer.follow import follow
    from trainer.learn import Course
    from trainer.plan import plan_run
    from trainer.run import Run
    from trainer.team import ALONE
    from warmrank_core.clock import now_us
    from warmrank_core.examples.reader import open_tapes
    from warmrank_core.storage.backends import open_files

    found, study = {"examples": 0, "steps_s": 0.0}, Course.study

    def measured_study(course: Course, slows: bool) -> None:
        started = time.process_time()
        study(course, slows=slows)
        found["steps_s"] += time.process_time() - started
        found["examples"] += len(course._lesson.labels)

    Course.study = measured_study
    started = time.process_time()
    files = open_files(settings)
    with joining(place) if len(place.addresses) > 1 else nullcontext(ALONE) as team:
        if team.leads:
            tapes, registry = open_tapes(files), Registry(files)
            plan = plan_run(tapes, registry, settings, Request())
            decision = Run(plan, tapes, registry, settings, now_us, team).execute()
            assert decision.record, decision.reason
            found["auc"] = decision.record.quality.auc.value
        else:
            follow(team, files)
    return found | {"cpu_s": time.process_time() - started}


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        print(json.dumps(_work(msgspec.json.decode(sys.argv[2], type=Place))), flush=True)
        os._exit(0)  # as a worker does; TensorFlow would wait for those that have left
    run(*(Path(folder).resolve() for folder in sys.argv[1:]))
