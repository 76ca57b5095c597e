import random
from collections import Counter

import msgspec
import pytest

from ingest import label
from tests.ingest.reference import Reference
from tests.ingest.traffic import messy
from tests.pipeline import DAY, action, at, checkout, impression, query
from warmrank_core.examples.unused import CAUSES


def deliver_in_disorder(pipeline, events, rng):
    rng.shuffle(events)
    while events:
        size = rng.choice([1, 5, 20, 40])
        pipeline.land(events[:size], pipeline.now + rng.choice([0, 3, 200, 900]))
        events = events[size:]
        for _ in range(rng.randrange(3)):
            pipeline.step(pipeline.now + rng.choice([0, 6]))
            if rng.random() < 0.3:
                pipeline.restart()
    pipeline.drain(DAY)


@pytest.mark.parametrize("seed", range(16))
def test_labels_and_ledger_depend_only_on_the_set_of_events(small_batches, seed, request):
    if seed % 2:
        request.getfixturevalue("never_rebuild")
    positive_actions = ("buy",) if seed % 3 == 0 else ()
    pipeline, events = small_batches, messy(seed)
    pipeline.restart(join={"positive_actions": positive_actions})
    reference = Reference(events, positive_actions)

    deliver_in_disorder(pipeline, events, random.Random(seed))

    examples, manifest = pipeline.examples(), pipeline.manifest
    assert {key: row["actions"] or [] for key, row in examples.items()} == {
        key: sorted(names) for key, names in reference.acted.items()
    }
    assert {key: row["user_id"] for key, row in examples.items()} == {
        key: shown["user"] for key, shown in reference.shown.items()
    }
    assert Counter(msgspec.structs.asdict(manifest.ledger)) == reference.ledger
    listed = Counter(event["cause"] for event in pipeline.unused())
    assert listed == Counter({cause: reference.ledger[cause] for cause in CAUSES})
    totals = manifest.totals
    assert (totals.examples, totals.positives, totals.waiting) == (
        len(examples),
        sum(reference.labels().values()),
        0,
    )


def test_the_window_includes_both_its_ends(pipeline):
    delays = {"early": -30.000001, "first": -30, "last": 600, "late": 600.000001}
    pipeline.land([impression("r", 100, delays), *(action("r", 100 + d, name) for name, d in delays.items())])
    assert pipeline.drain(DAY).labels() == {
        ("r", "early"): 0,
        ("r", "first"): 1,
        ("r", "last"): 1,
        ("r", "late"): 0,
    }


def test_nothing_is_labelled_before_its_window_has_passed_and_the_log_is_read_that_far(pipeline):
    pipeline.land([impression("r", 0, "ab")]).step(604)
    pipeline.joiner.step(at(DAY), at(604))
    assert (pipeline.labels(), pipeline.manifest.totals.waiting) == ({}, 2)
    pipeline.step(605)
    assert pipeline.labels() == {("r", "a"): 0, ("r", "b"): 0}


def test_an_action_that_arrives_after_labelling_writes_a_revision(pipeline, never_rebuild):
    pipeline.land([impression("r", 0, "ab")]).drain(DAY)
    pipeline.land([action("r", 9, "b")]).drain()
    assert pipeline.labels() == {("r", "a"): 0, ("r", "b"): 1}
    assert (pipeline.manifest.totals.revised, pipeline.manifest.generation) == (1, 0)


def test_a_checkout_moves_to_a_later_impression_that_arrives_late(pipeline, never_rebuild):
    pipeline.land([impression("first", 0, "a", user_id="u"), checkout("u", 300, "a")]).drain(DAY)
    assert pipeline.labels() == {("first", "a"): 1}
    pipeline.land([impression("second", 200, "a")]).drain().land([query("second", 199, user_id="u")]).drain()
    assert pipeline.labels() == {("first", "a"): 0, ("second", "a"): 1}


def test_more_due_impressions_than_one_step_takes_are_all_labelled(pipeline, monkeypatch):
    monkeypatch.setattr(label, "_MAX_LABELLED_AT_ONCE", 2)
    assert len(pipeline.land([impression(f"r{n}", n, "a") for n in range(7)]).drain(DAY).labels()) == 7


def test_a_query_lends_its_features_and_version_to_its_impressions(pipeline):
    asked = query("r", 0, version=3, features={"a": 1}, items=[{"item_id": "y", "features": {"promo": True}}])
    lines = [impression("r", 1, "xy", features={"a": 2, "b": 2}), impression("r", 2, "z")]
    examples = pipeline.land([asked, *lines]).drain(DAY).examples()
    assert [examples["r", each]["position"] for each in "xyz"] == [1, 2, None]
    assert [examples["r", each]["shown_features"] for each in "xy"] == [None, '{"promo":true}']
    assert (examples["r", "x"]["query_features"], examples["r", "x"]["version"]) == ('{"a":1,"b":2}', 3)
