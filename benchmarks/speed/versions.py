"""Giving a benchmark's home a live version with a table of a chosen size.

python -m benchmarks.speed.versions ROWS REQUESTS, with the settings in the environment.
"""

import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness import json_of
from benchmarks.speed.workload import ITEMS, joined_home, settings_for
from warmrank_core.load_settings import load_settings
from warmrank_core.settings import Settings

FIRST_REQUESTS = 20_000


def trained_home(
    cache: Path,
    network: str,
    rows: int,
    requests: int = FIRST_REQUESTS,
    items: int = ITEMS,
    **sections: object,
) -> Settings:
    """A fresh copy of a home whose version 1 has learned the first requests and none of the others."""
    original, copy = cache / f"trained-{network}-{rows}-{requests}-{items}", cache / "home"
    # Nothing drifts in this shop, so the default gate would often wait; a looser one does the same work.
    sections = {"features": {"max_rows": 2 * max(rows, 10**7)}, "gate": {"max_loss_rise": 0.1}, **sections}
    if not original.exists():
        settings = settings_for(joined_home(cache, copy, requests, items), network, **sections)
        json_of([sys.executable, "-m", __name__, rows, FIRST_REQUESTS], settings)
        copy.rename(original)
    shutil.rmtree(copy, ignore_errors=True)
    return settings_for(Path(shutil.copytree(original, copy)), network, **sections)


def _train_first_version(rows: int, requests: int) -> None:
    """A real run makes it; then rows that no example uses fill the table up, as a long tail would."""
    from trainer.tensorflow_setup import load_tensorflow

    load_tensorflow(1)
    from registry.registry import Registry
    from registry.runs import Request
    from trainer.export import export
    from trainer.model import load_model
    from trainer.plan import plan_run
    from trainer.run import Run
    from warmrank_core.clock import now_us
    from warmrank_core.examples.reader import open_tapes
    from warmrank_core.features.bags import field_key
    from warmrank_core.model.artefact import load_artefact
    from warmrank_core.storage.backends import open_files

    settings = load_settings()
    files = open_files(settings)
    tapes, registry = open_tapes(files), Registry(files)
    decision = Run(
        plan_run(tapes, registry, settings, Request(), requests), tapes, registry, settings, now_us
    ).execute()
    assert decision.kind == "promoted", decision.reason
    folder = decision.state.folders[1]
    model, served = load_model(files, folder), load_artefact(files, folder)
    table, random = model.embedding, np.random.default_rng(0)
    extra = max(0, rows - len(table.keys))
    values = random.standard_normal((extra, table.columns["values"].shape[1]), np.float32)
    initial = {
        "values": values,
        "accumulator": 1.0,
        "owner": field_key("user_id"),
        "used_at": model.memory.examples,
    }
    table.rebuild(
        np.ones(len(table.keys), bool), random.integers(2**64, size=extra, dtype=np.uint64), initial
    )
    registry.delete_folder(folder)
    served._replace(arrays=served.arrays | export(model).arrays).save(files, folder)
    model.save(files, folder)
    print(len(table.keys))


if __name__ == "__main__":
    _train_first_version(*map(int, sys.argv[1:]))
