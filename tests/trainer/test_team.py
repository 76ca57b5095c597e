"""Three workers on hosts of their own, which this file starts as their program, against one worker."""

import pickle
import sys
from copy import deepcopy
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import hosts
from tests.pipeline import item
from tests.trainer.worlds import joined, settings_of, traffic
from trainer.export import export
from trainer.model import Model, load_model
from trainer.process import Place
from trainer.tensorflow_setup import load_tensorflow
from trainer.train import train
from warmrank_core.errors import WarmrankError
from warmrank_core.examples.reader import open_tapes
from warmrank_core.features.bags import field_key
from warmrank_core.measures.quality import auc
from warmrank_core.settings import Settings
from warmrank_core.storage.folder_files import FolderFiles

WORKERS, ERA = 3, 1500
SETTINGS = settings_of(model={"batch_size": 128})
SPARE_ROWS = 200_000
ARRAYS = [np.array([2**64 - 1, 3], np.uint64), np.array([True, False, True]), np.array([0.5], np.float32)]


class Task(NamedTuple):
    parent: Model
    start: int
    end: int
    settings: Settings = SETTINGS


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Each era brings new items and cities. A city's favourite shelf takes a cross to learn."""
    random, visits = np.random.default_rng(0), []
    for number in range(4 * ERA):
        era = min(number // ERA, 2)
        city, shown = random.integers(2 * era + 6), random.choice(10 * era + 20, random.integers(3, 9), False)
        chances = {f"i{n}": 0.05 + 0.08 * (n % 3) + 0.4 * (n % 4 == city % 4) for n in shown}
        visits.append(({"user_id": f"u{random.integers(300)}", "features": {"city": f"c{city}"}}, chances))
    catalogue = [item(f"i{n}", shelf=f"s{n % 4}", price=float(n % 10)) for n in range(40)]
    events = traffic(visits)
    for event in events:
        if event["event"] == "action" and int(event["item_id"][1:]) % 2:
            event["action"] = "buy"
    return joined(tmp_path_factory.mktemp("world"), [*catalogue, *events])


@pytest.fixture(scope="module")
def tasks(world):
    parent = world.learn(SETTINGS, end=ERA)
    large, keys = deepcopy(parent), np.random.default_rng(0).integers(2**64, size=SPARE_ROWS, dtype=np.uint64)
    for table in (large.embedding, large.wide):
        initial = {"accumulator": 1.0, "owner": field_key("item_id"), "used_at": parent.memory.examples}
        table.rebuild(np.ones(len(table.keys), bool), keys, initial)
    sampling = {"negative_share": 0.05, "batch_size": 2, "factorisation_machine": True}
    from_file = settings_of(features={"declare": {"item_id": {"embeddings": "items.parquet"}}})
    return {
        "new": Task(Model(), 0, ERA),
        "warm": Task(parent, ERA, 2 * ERA),
        "large table": Task(large, ERA, 2 * ERA),
        "an empty portion": Task(parent, ERA, ERA + WORKERS - 1),
        "weighted actions": Task(parent, ERA, ERA + 9, settings_of(model={"action_weights": {"buy": 9}})),
        "empty batches": Task(parent, ERA, ERA + 20, settings_of(model=sampling)),
        "wide": Task(Model(), 0, 50, settings_of(model={"kind": "wide"})),
        "deep": Task(Model(), 0, 50, settings_of(model={"kind": "deep"})),
        "large layers": Task(Model(), 0, 200, settings_of(model={"hidden": (512, 256), "batch_size": 600})),
        "different files": Task(parent, ERA, ERA + 20, from_file),
    }


@pytest.fixture(scope="module")
def results(world, tasks, tmp_path_factory):
    """For each task, every worker's model or error, and the bytes that it sent."""
    with hosts.network(WORKERS, tmp_path_factory.mktemp("hosts")) as network:
        addresses, workers = tuple(f"{host.name}:7000" for host in network.hosts), []
        for rank, host in enumerate(network.hosts):
            orders = (
                Place(addresses, rank),
                world.tapes.reader.files,
                world.labels,
                {name: tuple(it) for name, it in tasks.items()},
            )
            (host.folder / "orders").write_bytes(pickle.dumps(orders))
            embeddings = pa.table({"id": ["i1"], "embedding": [[0.1, float(rank)]]})
            pq.write_table(embeddings, host.folder / "items.parquet")
            program = ["env", f"PYTHONPATH={Path(__file__).parents[2]}", sys.executable, "-P", __file__]
            workers.append(host.start(program, stdout=PIPE, stderr=STDOUT, text=True))
        outputs = [worker.communicate(timeout=240)[0] for worker in workers]
        assert not any(worker.returncode for worker in workers), "\n".join(outputs)
        found = [pickle.loads((host.folder / "results").read_bytes()) for host in network.hosts]
    return {name: [own[name] for own in found] for name in found[0]}


def work():
    load_tensorflow(1)
    from trainer.cluster import joining

    def sent_bytes():
        return int(Path("/sys/class/net/eth0/statistics/tx_bytes").read_text())

    place, files, labels, tasks = pickle.loads(Path("orders").read_bytes())
    with joining(place) as team:
        found = {"gathered": [team.gather(array[: team.rank]) for array in ARRAYS]}
        for name, (parent, start, end, settings) in tasks.items():
            model, before = deepcopy(parent), sent_bytes()
            try:
                train(
                    model, open_tapes(files), labels[start:end] if team.leads else None, settings, team=team
                )
            except WarmrankError as error:
                model = str(error)
            found[name] = model, sent_bytes() - before
        team.part()
    Path("results").write_bytes(pickle.dumps(found))


def alone(world, task):
    return world.learn(task.settings, task.start, task.end, deepcopy(task.parent))


def weights(model):
    return (
        model.embedding.to_arrays("embedding")
        | model.wide.to_arrays("wide")
        | model.dense
        | {f"accumulator.{name}": array for name, array in model.dense_accumulators.items()}
    )


def auc_of(world, model):
    return auc(world.examples(3 * ERA).labels, world.scores(model, 3 * ERA))


def test_arrays_of_any_type_and_length_are_gathered_by_rank(results):
    for gathered in results["gathered"]:
        for array, parts in zip(ARRAYS, gathered, strict=True):
            for rank, part in zip(range(WORKERS), parts, strict=True):
                np.testing.assert_array_equal(part, array[:rank], strict=True)


@pytest.mark.parametrize(
    "name", ["new", "warm", "an empty portion", "empty batches", "wide", "deep", "large layers"]
)
def test_workers_end_with_identical_weights_and_with_the_rows_that_one_worker_has(
    world, tasks, results, name
):
    (leader, _), *others = results[name]
    for other, _ in others:
        np.testing.assert_equal(weights(other), weights(leader))
    single = alone(world, tasks[name])
    assert leader.is_finite() and leader.spec == single.spec
    assert leader.memory.examples == single.memory.examples
    for table in ("embedding", "wide"):
        for array in ("keys", "counted_keys", "counts", "used_at"):
            ours, theirs = (weights(model)[f"{table}.{array}"] for model in (leader, single))
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("name", ["an empty portion", "weighted actions"])
def test_a_step_of_several_workers_is_the_step_of_one_on_all_their_examples(world, tasks, results, name):
    task = tasks[name]
    shared, single = weights(results[name][0][0]), weights(alone(world, task))
    assert abs(single["output"] - task.parent.dense["output"]).max() > 1e-3
    for part, array in single.items():
        np.testing.assert_allclose(shared[part], array, rtol=1e-4, atol=1e-5, err_msg=part)


def test_several_workers_find_the_cross_and_reach_the_auc_of_one(world, tasks, results):
    shared, single = results["new"][0][0], alone(world, tasks["new"])
    assert {"query.city", "item.shelf"} in map(set, shared.memory.proposed_crosses)
    assert shared.memory.proposed_crosses[0] == single.memory.proposed_crosses[0]
    assert auc_of(world, shared) == pytest.approx(auc_of(world, single), abs=0.002)


def test_a_lineage_goes_from_one_worker_to_many_and_back(world, tasks, results, tmp_path):
    files, shared = FolderFiles(tmp_path), results["warm"][0][0]
    export(shared).save(files, "version")
    shared.save(files, "version")
    mixed, single = (
        world.learn(SETTINGS, 2 * ERA, 3 * ERA, parent)
        for parent in (load_model(files, "version"), alone(world, tasks["warm"]))
    )
    cold = world.learn(SETTINGS, 2 * ERA, 3 * ERA)
    assert auc_of(world, mixed) == pytest.approx(auc_of(world, single), abs=0.002)
    assert auc_of(world, mixed) > auc_of(world, cold) + 0.01


def test_the_bytes_sent_do_not_grow_with_the_tables(results):
    for (small, few_bytes), (large, bytes_sent) in zip(results["warm"], results["large table"], strict=True):
        assert len(large.embedding.keys) > 100 * len(small.embedding.keys)
        assert bytes_sent == pytest.approx(few_bytes, rel=0.05)


def test_workers_with_different_files_of_embeddings_refuse_to_train(results):
    assert all("the workers' tables differ" in error for error, _ in results["different files"])


if __name__ == "__main__":
    work()
