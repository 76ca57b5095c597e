import numpy as np
import pytest

from tests.pipeline import action, item
from tests.trainer.worlds import NO_PROFILES, joined, settings_of, traffic
from trainer import learn
from trainer.model import Model
from warmrank_core.measures.quality import auc
from warmrank_core.settings import Settings


def item_ids(examples):
    return np.array(examples.to_table()["item_id"].to_pylist())


def test_with_labels_drawn_at_random_no_feature_predicts_them(tmp_path):
    random = np.random.default_rng(1)
    visits = [
        ({"user_id": f"u{random.integers(100)}"}, {f"i{n}": 0.3 for n in random.choice(60, 8, replace=False)})
        for _ in range(5000)
    ]
    catalogue = [item(f"i{n}", tags=[f"t{n % 5}", f"t{n % 7}"], price=float(n)) for n in range(60)]
    events = traffic(visits)
    for event in events[::3]:
        if event["event"] == "action":
            event["timestamp"] -= 20_000_000  # a fast clock stamps it before its impression
    world = joined(tmp_path, [*catalogue, *events])
    model = world.learn(Settings(), end=3500)
    assert {"history", "item_rate", "overlap.tags", "times_shown"} <= {f.name for f in model.spec.features}
    assert auc(world.examples(3500).labels, world.scores(model, 3500)) == pytest.approx(0.5, abs=0.015)


def test_two_equally_good_items_score_alike_though_one_is_nearly_always_on_top(tmp_path):
    random, visits = np.random.default_rng(2), []
    for _ in range(6000):
        order = (
            ["top", "a", "b", "bottom"]
            if random.random() < 0.9
            else random.permutation(["top", "a", "b", "bottom"])
        )
        visits.append(({}, dict(zip(order, (0.4, 0.25, 0.15, 0.1), strict=True))))
    world = joined(tmp_path, traffic(visits))
    scores, examples = world.scores(world.learn(Settings(), end=5500), 5500), world.examples(5500)
    top, bottom = (item_ids(examples) == name for name in ("top", "bottom"))
    assert examples.labels[top].mean() > 2.5 * examples.labels[bottom].mean()
    assert scores[top].mean() / scores[bottom].mean() == pytest.approx(1, abs=0.25)


def test_the_wide_part_memorises_a_planted_exception(tmp_path):
    random, visits = np.random.default_rng(3), []
    past = [f"game{n}" for n in range(8)] + ["chess"]
    for number in range(4000):
        shown = [*random.choice([f"i{n}" for n in range(20)], 3, replace=False), "go"]
        chances = {
            name: 0.8 if (past[number % 9], name) == ("chess", "go") else 0.1
            for name in random.permutation(shown)
        }
        visits.append(({"user_id": f"u{number}"}, chances))
    installs = [
        action(None, 10 * number - 9, past[number % 9], user_id=f"u{number}") for number in range(4000)
    ]
    world = joined(tmp_path, [*installs, *traffic(visits)])
    model = world.learn(Settings(), end=3500)

    table, logits = world.examples(3500).to_table(), world.logits(model, 3500)
    is_go, plays_chess = (
        item_ids(world.examples(3500)) == "go",
        np.array(table["history"].to_pylist())[:, 0] == "chess",
    )
    assert logits.wide[is_go & plays_chess].mean() - logits.wide[is_go & ~plays_chess].mean() > 1
    assert world.scores(model, 3500)[is_go & plays_chess].mean() > 0.6
    assert "AND(history=chess, item_id=go)" in model.memory.term_names.values()


def test_the_deep_part_generalises_to_pairs_it_has_never_seen(tmp_path):
    """Even cities like even items and odd ones odd. A fifth of the pairs appear only after training."""
    random, visits = np.random.default_rng(4), []
    for number in range(8400):
        city = int(random.integers(20))
        allowed = [n for n in range(20) if ((city // 2 + n // 2) % 5 == 0) == (number >= 8000)]
        chances = {
            f"i{n}": 0.5 if (city + n) % 2 == 0 else 0.05 for n in random.choice(allowed, 4, replace=False)
        }
        visits.append(({"features": {"city": f"c{city}"}}, chances))
    world = joined(tmp_path, traffic(visits), **NO_PROFILES)
    crossed, labels = {"crosses": [["query.city", "item_id"]]}, world.examples(8000).labels
    joint = world.learn(
        settings_of(model={"hidden": (256, 128, 64), "embedding_dim": 16}, features=crossed), end=8000
    )
    wide = world.learn(settings_of(model={"kind": "wide"}, features=crossed), end=8000)
    assert auc(labels, world.scores(wide, 8000)) < 0.55
    assert auc(labels, world.scores(joint, 8000)) > 0.7


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """Phones favour games; nothing else interacts. Odd items are bought, even ones only clicked."""
    random = np.random.default_rng(5)
    visits = []
    for _ in range(4000):
        device = str(random.choice(["phone", "desk"]))
        chances = {
            f"i{n}": 0.35 if (device == "phone") == (n < 10) else 0.1
            for n in random.choice(20, 5, replace=False)
        }
        visits.append(({"features": {"device": device, "noise": f"n{random.integers(4)}"}}, chances))
    events = traffic(visits)
    for event in events:
        if event["event"] == "action" and int(event["item_id"][1:]) % 2:
            event["action"] = "buy"
    catalogue = [item(f"i{n}", shelf="games" if n < 10 else "tools", colour=f"c{n % 2}") for n in range(20)]
    return joined(tmp_path_factory.mktemp("shop"), [*catalogue, *events], **NO_PROFILES)


def test_crosses_that_help_on_held_out_rows_are_proposed_and_no_others(shop):
    settings = settings_of(model={"kind": "wide"})
    model = shop.learn(settings, end=2000)
    proposed = set(map(frozenset, model.memory.proposed_crosses))
    assert {"query.device", "item.shelf"} in proposed
    assert proposed <= {frozenset(("query.device", name)) for name in ("item.shelf", "item_id")}
    shop.learn(settings, 2000, 3500, model)
    assert auc(shop.examples(3500).labels, shop.scores(model, 3500)) > 0.62


def test_dropping_most_negatives_keeps_the_scores_calibrated(shop):
    model = shop.learn(settings_of(model={"negative_share": 0.25}), end=3000)
    assert shop.scores(model, 3000).mean() == pytest.approx(shop.examples(3000).labels.mean(), rel=0.12)


def test_a_weightier_action_lifts_the_items_that_get_it(shop):
    def bought_over_clicked(weights):
        scores = shop.scores(shop.learn(settings_of(model={"action_weights": weights}), end=3000), 3000)
        odd = np.array([int(name[1:]) % 2 == 1 for name in item_ids(shop.examples(3000))])
        return scores[odd].mean() / scores[~odd].mean()

    assert bought_over_clicked({}) < 1.2
    assert bought_over_clicked({"buy": 4}) > 2


def test_a_run_slows_down_at_its_end_so_that_successive_versions_differ_less(shop, monkeypatch):
    def jitter():
        model = shop.learn(settings_of(), end=1000)
        means = [
            shop.logits(shop.learn(settings_of(), start, start + 250, model), 3500).total.mean()
            for start in range(1000, 3500, 250)
        ]
        return np.square(np.diff(means)).mean()

    slowed = jitter()
    monkeypatch.setattr(learn, "_SLOWING_SHARE", 1e-9)
    assert slowed < 0.8 * jitter(), slowed


def test_accumulators_level_off_so_that_learning_never_stalls(shop):
    settings, model, sizes = settings_of(model={"kind": "wide", "memory_runs": 2}), Model(), []
    for start in range(0, 4000, 250):
        sizes.append(shop.learn(settings, start, start + 250, model).wide.columns["accumulator"].max())
    assert max(sizes[8:]) < 3 * max(sizes[:3])
