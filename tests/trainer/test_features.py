import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.pipeline import item
from tests.trainer.worlds import NO_PROFILES, feature, joined, settings_of, traffic
from trainer.learn import Course
from trainer.lesson import from_examples
from trainer.model import Model
from trainer.run import _presence_shifts
from trainer.train import train
from warmrank_core.errors import WarmrankError
from warmrank_core.features import bags
from warmrank_core.features.encode import Encoder, salts
from warmrank_core.features.spec import Feature
from warmrank_core.keys import keys_of, mix

WORDS = ["red", "blue", "shoes", "hat", "cheap", "large", "wool", "rain"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    random, visits = np.random.default_rng(0), []
    for number in range(1500):
        features = {
            "search": " ".join(random.choice(WORDS, 3)),
            "age": [1e308, None, "n/a"][number % 3] if number % 20 == 0 else int(random.integers(18, 80)),
            "clock": number,
            "trace": f"unique-{number}",
            "rare": "seldom" if number % 250 == 0 else "often",
            "place": {"zip": int(random.integers(3))},
        }
        chances = {f"i{n}": float(random.random() < 0.2) for n in random.choice(12, 4, replace=False)}
        own = [
            {"item_id": name, "features": {"dwell": clicked * 30 + random.random(), "promo": number % 2 == 0}}
            for name, clicked in chances.items()
        ]
        visits.append(({"features": features, "items": own}, chances))
    catalogue = [item(f"i{n}", tags=[f"t{n % 3}", "all"], price=float(n)) for n in range(12)]
    return joined(tmp_path_factory.mktemp("world"), [*catalogue, *traffic(visits)], **NO_PROFILES)


def rows_of(table, name):
    return int((table.columns["owner"] == bags.field_key(name)).sum())


def test_features_are_discovered_with_their_kinds_and_bad_numbers_never_reach_the_weights(world):
    model = world.learn(settings_of())
    assert {f.name: (f.side, f.kind) for f in model.spec.features} == {
        "query.search": ("query", "text"),
        "query.age": ("query", "number"),
        "query.clock": ("query", "number"),
        "query.trace": ("query", "category"),
        "query.rare": ("query", "category"),
        "query.place.zip": ("query", "number"),
        "item_id": ("item", "category"),
        "item.tags": ("item", "category"),
        "item.price": ("item", "number"),
        "shown.promo": ("pair", "category"),
    }
    assert max(feature(model, "query.age").edges) < 80
    assert model.is_finite() and np.isfinite(world.scores(model)).all()
    assert model.memory.kept_out == ["shown.dwell"]
    # A value that is unique to its request gets no row; the one row is for unknown values.
    assert (rows_of(model.embedding, "query.trace"), rows_of(model.wide, "query.trace")) == (1, 0)


def test_a_value_enters_when_its_count_across_runs_reaches_the_threshold(world):
    settings, model, rows = settings_of(model={"kind": "wide"}), Model(), []
    for start in range(0, 1500, 250):
        rows.append(rows_of(world.learn(settings, start, start + 250, model).wide, "query.rare"))
    assert rows == [1, 1, 1, 1, 2, 2]


def test_tables_stay_within_their_limit_under_endless_new_values(world):
    settings, model = settings_of(features={"min_count": 1, "max_rows": 1200}), Model()
    for start in range(0, 1500, 250):
        world.learn(settings, start, start + 250, model)
    assert len(model.embedding.keys) == len(model.wide.keys) == 1200


def test_declared_features_are_built_as_declared(world):
    declared = {
        "query.trace": {"hash_buckets": 16, "embedding_dim": 3},
        "query.place.zip": {"kind": "category"},
        "query.age": {"boundaries": [30, 50]},
        "item.price": {"scale": "minmax"},
        "shown.dwell": {"kind": "number"},
    }
    crosses = [["query.age", "item.tags", "query.place.zip"]]
    model = world.learn(
        settings_of(features={"declare": declared, "crosses": crosses, "max_proposed_crosses": 0})
    )
    assert rows_of(model.wide, "query.trace") == 16 and feature(model, "query.trace").embedding_dim == 3
    assert rows_of(model.wide, "query.place.zip") == 3
    assert rows_of(model.wide, "query.age") == 3 + 1
    assert feature(model, "item.price").edges == (0, 11)
    assert feature(model, "shown.dwell")
    assert rows_of(model.wide, "query.age x item.tags x query.place.zip") == 4 * 4 * 3


def test_the_embedding_rule_sizes_each_feature_by_its_values(world):
    model = world.learn(settings_of(model={"embedding_rule": 6}))
    assert feature(model, "item_id").embedding_dim == 12  # 6 * 12 ** (1 / 4) = 11.2
    assert feature(model, "item.tags").embedding_dim == 9  # 6 * 4 ** (1 / 4) = 8.5


@pytest.mark.parametrize("trainable", [False, True])
def test_embeddings_from_a_file_stay_put_only_if_frozen(world, tmp_path, trainable):
    given, ids = (
        np.random.default_rng(0).normal(size=(12, 5)).astype(np.float32),
        [f"i{n}" for n in range(12)],
    )
    pq.write_table(pa.table({"id": ids, "embedding": given.tolist()}), tmp_path / "items.parquet")
    declared = {"item_id": {"embeddings": str(tmp_path / "items.parquet"), "trainable": trainable}}
    settings = settings_of(features={"declare": declared})
    model = world.learn(settings, 700, 1500, world.learn(settings, end=700))
    rows = model.embedding.find(mix(salts([feature(model, "item_id")]), keys_of(ids)))
    moved = abs(model.embedding.columns["values"][rows, :5] - given).max()
    assert (0.01 < moved < 1.5) if trainable else moved == 0


def test_a_wrong_embeddings_file_is_named(world, tmp_path):
    pq.write_table(pa.table({"name": ["a"]}), tmp_path / "items.parquet")
    with pytest.raises(WarmrankError, match=r"items\.parquet is not Parquet with columns id and embedding"):
        world.learn(
            settings_of(features={"declare": {"item_id": {"embeddings": str(tmp_path / "items.parquet")}}})
        )


def test_drifted_quantiles_follow_the_values_without_a_jump_in_scores(world):
    settings = settings_of()
    model = world.learn(settings, end=300)
    later, top = world.examples(1200), max(feature(model, "query.clock").edges)
    before = world.logits(model, end=300).total
    for _ in range(3):
        Course(model, from_examples(later, {}), settings).finish()
        after = world.logits(model, end=300).total
        assert abs(after - before).mean() < 0.02
        before = after
    assert top < 300 and 0.08 < np.mean(np.array(feature(model, "query.clock").edges) > 1200) < 0.15


def test_a_number_that_outgrows_its_few_values_stops_getting_a_weight_for_each(tmp_path):
    visits = [
        ({"features": {"count": n % 3 if n < 300 else n // 5, "stars": n % 5}}, {"a": 0.3})
        for n in range(3000)
    ]
    world, settings = joined(tmp_path, traffic(visits), **NO_PROFILES), settings_of(model={"kind": "wide"})
    model = world.learn(settings, end=300)
    assert feature(model, "query.count").discrete
    world.learn(settings, start=300, model=model)
    assert rows_of(model.wide, "query.count") < 20
    assert not feature(model, "query.count").few_values and feature(model, "query.stars").few_values


def test_a_run_in_chunks_learns_what_a_run_for_each_would_and_measures_a_feature_gone(tmp_path, monkeypatch):
    visits = [
        ({"features": {"city": "x" * (n % 3 + 1) if n < 300 else None}}, {f"i{n % 7}": 0.3})
        for n in range(1200)
    ]
    world, settings = joined(tmp_path, traffic(visits), **NO_PROFILES), settings_of(model={"batch_size": 64})
    monkeypatch.setattr("trainer.learn._SLOWING_SHARE", 1e-9)  # or each run would slow, and only one chunk
    chunked, stepwise = (world.learn(settings, end=300) for _ in range(2))
    for start in (300, 600, 900):
        world.learn(settings, start, start + 300, stepwise)
    monkeypatch.setattr("trainer.train._MIN_CHUNK_EXAMPLES", 300)
    before, trained = chunked.spec, train(chunked, world.tapes, world.labels[300:], settings)
    assert trained.chunks == 3
    np.testing.assert_array_equal(world.scores(chunked), world.scores(stepwise))
    assert _presence_shifts(before, chunked.spec, trained.chunks)["query.city"] == pytest.approx(-1)


def test_a_number_in_the_ith_of_n_quantiles_becomes_i_minus_1_over_n_minus_1():
    encoder = Encoder([Feature("x", "pair", "number", edges=(10.0, 20.0, 30.0, 40.0))], 0.1)
    rows = [{"x": 3}, {"x": 15}, {"x": 25.5}, {"x": 40}, {"x": 99}, {"x": "text"}, {}]
    encoded = encoder.encode(bags.from_documents(rows, ""), {})
    assert encoded.numbers.tolist() == [[0, 0], [0.25, 0], [0.5, 0], [0.75, 0], [1, 0], [0, 1], [0, 1]]
