import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.pipeline import item
from tests.trainer.worlds import NO_PROFILES, feature, joined, settings_of, traffic
from trainer.export import export as export_model
from trainer.export import int8_graph
from trainer.learn import Course
from trainer.lesson import from_examples
from trainer.model import Model, load_model
from trainer.train import rows_by_feature, train
from warmrank_core.columns import to_numpy
from warmrank_core.features.bags import field_key
from warmrank_core.features.spec import SIDES
from warmrank_core.model.artefact import Artefact
from warmrank_core.model.scorer import Scorer
from warmrank_core.storage.folder_files import FolderFiles

CROSS = {"crosses": [["query.city", "item_id"]], "max_proposed_crosses": 0}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Each 600 requests bring new items and cities. Only the first 600 have Faro, which loves item 0."""
    random, visits = np.random.default_rng(0), []
    for number in range(1800):
        era = number // 600
        city = "faro" if era == 0 and number % 3 == 0 else f"city{random.integers(5 * era + 5)}"
        shown = random.choice(10 * era + 10, 6, replace=False)
        chances = {f"i{n}": 0.9 if (city, n) == ("faro", 0) else 0.1 + 0.1 * (n % 3) for n in shown}
        visits.append(
            ({"features": {"city": city, "age": number % 50, "tags": ["a", f"t{number % 7}"]}}, chances)
        )
    catalogue = [item(f"i{n}", shelf=f"s{n % 4}", price=float(n % 10)) for n in range(30)]
    return joined(tmp_path_factory.mktemp("world"), [*catalogue, *traffic(visits)], **NO_PROFILES)


def network_logits(world, model, settings, start, end):
    """What the trainer's network says before its first step on these requests, and what the artefact does."""
    examples = world.examples(start, end)
    scorer = Scorer(export_model(model))
    served = scorer.logits(examples.situation).total + scorer.position_effects(
        to_numpy(examples.each("position"))
    )
    course = Course(model, from_examples(examples, {}), settings)
    return course.logits(np.arange(len(examples))), served, course


@pytest.mark.parametrize(
    "model_settings",
    [{}, {"kind": "wide"}, {"kind": "deep"}, {"factorisation_machine": True, "embedding_rule": 3}],
    ids=str,
)
def test_child_scores_as_its_served_parent_before_its_first_step_though_the_vocabulary_grew(
    world, model_settings
):
    settings = settings_of(model=model_settings, features=CROSS)
    model = world.learn(settings, end=600)
    keys_before = np.union1d(model.wide.keys, model.embedding.keys)
    if "embedding_rule" in model_settings:
        dims = {f.name: {"embedding_dim": f.embedding_dim} for f in model.spec.features if f.embedding_dim}
        assert len({it["embedding_dim"] for it in dims.values()}) > 1
        settings = settings_of(model=model_settings, features=CROSS | {"declare": dims})

    child, parent, _ = network_logits(world, model, settings, 600, 1200)

    keys = np.union1d(model.wide.keys, model.embedding.keys)
    assert len(keys) > len(keys_before)
    assert (np.searchsorted(keys, keys_before) != np.arange(len(keys_before))).any(), "no row moved"
    assert parent.std() > 0.05
    np.testing.assert_allclose(child, parent, atol=1e-5)


def test_adding_a_feature_and_widening_embeddings_leave_the_scores_as_they_were(world):
    model = world.learn(settings_of(features=CROSS | {"ignore": ["query.tags", "item.price"]}), end=600)
    child, parent, _ = network_logits(
        world, model, settings_of(model={"embedding_dim": 12}, features=CROSS), 0, 600
    )
    assert feature(model, "query.tags").embedding_dim == 12 and feature(model, "item.price")
    np.testing.assert_allclose(child, parent, atol=1e-5)


def test_dropping_a_feature_frees_its_rows_and_keeps_the_rest_warm(world):
    model = world.learn(settings_of(features=CROSS), end=600)
    before = model.embedding.columns["values"][
        model.embedding.columns["owner"] == field_key("item_id")
    ].copy()
    *_, course = network_logits(
        world, model, settings_of(features=CROSS | {"ignore": ["query.tags"]}), 0, 600
    )
    course.finish()
    columns = model.embedding.columns
    assert field_key("query.tags") not in np.concatenate((columns["owner"], model.wide.columns["owner"]))
    np.testing.assert_array_equal(columns["values"][columns["owner"] == field_key("item_id")], before)


def test_learned_cross_survives_runs_that_never_see_it(world):
    settings = settings_of(features=CROSS)
    model = world.learn(settings, end=600)
    key = next(
        key for key, name in model.memory.term_names.items() if name == "AND(query.city=faro, item_id=i0)"
    )
    learned = Scorer(export_model(model)).wide_weights(np.array([key], np.uint64))[0]
    world.learn(settings, 1200, 1800, world.learn(settings, 600, 1200, model))
    assert learned > 0.5
    assert Scorer(export_model(model)).wide_weights(np.array([key], np.uint64))[0] == learned


def test_changing_the_learning_rate_does_not_make_wide_weights_jump(world):
    model = world.learn(settings_of(model={"kind": "wide"}, features=CROSS), end=600)
    before = world.logits(model, end=600).total
    slower = {"kind": "wide", "wide_learning_rate": 1e-5, "cross_learning_rate": 1e-5}
    after = world.logits(world.learn(settings_of(model=slower, features=CROSS), 0, 600, model), end=600)
    assert np.corrcoef(before, after.total)[0, 1] > 0.9999 and after.total.std() == pytest.approx(
        before.std(), rel=0.01
    )


_RESUME = """
import sys
from pathlib import Path
import tests.trainer.conftest
from tests.trainer.test_warm_start import *
from tests.trainer.worlds import *
tapes = open_tapes(FolderFiles(Path(sys.argv[1])))
world = World(tapes, in_time_order(outline(tapes, [(0, tapes["labels"].end)])))
files = FolderFiles(Path(sys.argv[2]))
model = world.learn(settings_of(features=CROSS), 600, 1200, load_model(files, "stopped"))
export_model(model).save(files, "resumed")
model.save(files, "resumed")
"""


def test_stopping_and_resuming_in_a_new_process_equals_never_stopping(world, tmp_path):
    settings, files = settings_of(features=CROSS), FolderFiles(tmp_path)
    model = world.learn(settings, end=600)
    export_model(model).save(files, "stopped")
    model.save(files, "stopped")
    home = world.tapes.reader.files.local_path(world.tapes["labels"].parts[0].name).parents[2]
    subprocess.run([sys.executable, "-c", _RESUME, home, tmp_path], check=True, cwd=Path(__file__).parents[2])

    world.learn(settings, 600, 1200, model)
    resumed = load_model(files, "resumed")
    for ours, theirs in (
        (model.embedding.to_arrays(""), resumed.embedding.to_arrays("")),
        (model.wide.to_arrays(""), resumed.wide.to_arrays("")),
        (model.dense, resumed.dense),
        (model.dense_accumulators, resumed.dense_accumulators),
    ):
        assert ours.keys() == theirs.keys()
        for name in ours:
            np.testing.assert_array_equal(ours[name], theirs[name], name)


def test_without_carried_layers_only_embeddings_and_linear_weights_stay_warm(world):
    model = world.learn(settings_of(features=CROSS), end=600)
    layer, rows = model.dense["layer1.weights"].copy(), len(model.embedding.keys)
    world.learn(settings_of(model={"carry_layers": False}, features=CROSS), 600, 610, model)
    assert abs(np.corrcoef(layer.ravel(), model.dense["layer1.weights"].ravel())[0, 1]) < 0.2
    assert (
        len(model.embedding.keys) >= rows
        and "AND(query.city=faro, item_id=i0)" in model.memory.term_names.values()
    )


def test_each_version_counts_rows_kept_added_and_expired(world):
    settings = settings_of(model={"kind": "wide"}, features=CROSS | {"expire_after_examples": 3000})
    model, counts = Model(), []
    for start in (0, 600):
        trained = train(model, world.tapes, world.labels[start : start + 600], settings)
        counts += [
            (it.kept, it.added, it.expired)
            for it in rows_by_feature(model, trained.changes)
            if it.name == "query.city"
        ]
    # Five cities and Faro; then five more, and Faro is gone.
    assert counts == [(0, 6, 0), (5, 5, 1)]


def test_int8_scores_are_close_to_float_and_never_depend_on_the_other_candidates(world):
    model = world.learn(settings_of(model={"hidden": (64, 32, 16)}, features=CROSS), end=600)
    artefact, situation = export_model(model), world.examples(600, 700).situation
    inputs = Scorer(artefact).network_inputs(situation)
    first_layer = model.dense["first.bias"] + sum(
        inputs[side] @ model.dense[f"first.{side}"] for side in SIDES
    )
    scorer = Scorer(
        Artefact(artefact.header, artefact.arrays | {"graph.int8": int8_graph(model, first_layer)})
    )
    assert scorer.int8
    assert 0 < abs(scorer.logits(situation).total - Scorer(artefact).logits(situation).total).max() < 0.05

    request = world.examples(600, 601).situation
    together = scorer.logits(request).total
    for row in range(len(together)):
        picked = np.array([row])
        alone = request._replace(
            items=request.items.take(request.item_of_row[picked]),
            offsets=np.array([0, 1]),
            item_of_row=np.array([0]),
            pair=request.pair.take(picked),
        )
        assert scorer.logits(alone).total[0] == together[row]
