"""Loads of old events, and wrong clocks."""

import pytest

from tests.ingest.reference import Reference, assert_right
from tests.ingest.traffic import ITEMS, catalogue, shopping
from tests.pipeline import DAY, HOUR, Pipeline, action, at, impression, item, query, seconds_of
from warmrank_core.examples.manifest import INBOX

NEXT_YEAR = 365 * DAY


def test_a_backlog_of_a_day_equals_live_delivery(small_batches, tmp_path):
    events = catalogue() + shopping(0, seconds=DAY)
    live = Pipeline(tmp_path / "live").deliver(events, HOUR)
    for start in range(0, len(events), 25):
        segment = events[start : start + 25]
        small_batches.land(segment, on_time=True)
        small_batches.joiner.step(at(2 * DAY), at(seconds_of(segment[-1])))
    for pipeline in (live, small_batches):
        assert_right(pipeline.drain(2 * DAY).examples(), events)
        assert pipeline.manifest.totals.revised == pipeline.manifest.generation == 0


def test_a_backlog_of_many_small_segments_is_joined_a_bounded_batch_at_a_time(small_batches):
    for n in range(40):
        small_batches.land([impression(f"r{n}", n, "abcdefg")], on_time=True)
    assert small_batches.step(DAY)
    assert small_batches.manifest.ledger.used == 8
    assert len(small_batches.drain().labels()) == 40 * 7


def test_last_months_file_after_live_traffic_is_learned_from_as_of_then(pipeline):
    live = catalogue() + shopping(1)
    old = [event for event in shopping(2, start=-30 * DAY) if "features" not in event]
    pipeline.deliver(live, 600).land([*old, impression("wrong clock", NEXT_YEAR, "a")], DAY)
    for second in range(0, 20, 5):
        while pipeline.step(DAY + second):
            pass
    assert_right(pipeline.examples(), live + old)
    assert pipeline.manifest.generation == 1


@pytest.mark.parametrize("kinds", [("action",), ("impression",), ("query",), ("item", "user")], ids="-".join)
def test_one_kind_of_event_pushed_minutes_after_the_rest(pipeline, kinds):
    events = catalogue() + shopping(3)
    pipeline.land([event for event in events if event["event"] not in kinds], DAY).drain()
    pipeline.land([event for event in events if event["event"] in kinds], DAY + 300).drain()
    assert_right(pipeline.examples(), events)


def test_late_queries_that_name_no_new_user_still_bring_a_rebuild(pipeline):
    shown = [impression(f"r{n}", 100 * n, "ab", user_id="u") for n in range(10)]
    queries = [query(f"r{n}", 100 * n - 1, features={"device": "phone"}) for n in range(10)]
    assert_right(pipeline.land(shown, DAY).drain().land(queries).drain().examples(), shown + queries)


def test_a_late_catalogue_counts_even_if_little_of_it_was_shown(pipeline):
    events = [impression(f"r{n}", 100 * n, [f"i{n}"]) for n in range(10)]
    items = [item(f"i{n}", price=n) for n in range(500)]
    assert_right(pipeline.land(events, DAY).drain().land(items).drain().examples(), events + items)


def test_parts_of_one_load_wait_for_each_other_and_need_no_rebuild(pipeline):
    events = shopping(4)
    for second, start in enumerate(reversed(range(0, len(events), 40))):
        pipeline.land(events[start : start + 40], DAY + second).step()
    assert_right(pipeline.drain().examples(), events)
    assert pipeline.manifest.generation == 0


def test_a_file_pushed_twice_changes_nothing(pipeline, tmp_path):
    events = catalogue() + shopping(5)
    before = pipeline.land(events, DAY).drain().manifest
    after = pipeline.land(events, DAY + 300).drain().manifest
    assert (after.generation, after.totals, after.tapes["labels"]) == (
        0,
        before.totals,
        before.tapes["labels"],
    )
    once = Pipeline(tmp_path / "once").land(events, DAY).drain()
    for each in (once, pipeline):
        each.land([impression("next", 2 * DAY, ITEMS, user_id="u1")]).drain(3 * DAY)
    assert repr(pipeline.examples()) == repr(once.examples())  # as text, so that NaN equals NaN


def test_an_event_dated_next_year_harms_no_other_and_keeps_no_segment_alive(pipeline):
    events = shopping(6)
    pipeline.land([*events[:20], action("r6-1", NEXT_YEAR, "i1"), item("i1", NEXT_YEAR, price=0)])
    assert_right(pipeline.deliver(events[20:], 300).drain(DAY).examples(), events)
    assert (pipeline.manifest.ledger.pending, pipeline.manifest.generation) == (2, 0)
    assert not pipeline.files.list(INBOX)


@pytest.mark.parametrize("error", [-HOUR, HOUR, NEXT_YEAR])
def test_a_client_whose_clock_is_always_wrong_harms_no_other(pipeline, error):
    good = []
    for n in range(50):
        time = 30 * n
        new = [impression(f"r{n}-{k}", time, "ab", user_id=f"u{k}") for k in range(5)]
        new.append(action(f"r{n}-0", time + 1, "a"))
        pipeline.land([*new, impression(f"wrong{n}", time + error, "xy", user_id="w")], time + 10).step()
        good += new
    assert len(pipeline.manifest.segments) < 40
    examples = pipeline.drain(DAY).examples()
    assert_right({key: row for key, row in examples.items() if row["user_id"] != "w"}, good)
    assert pipeline.manifest.generation == 0


def test_rebuilds_grow_rare_when_half_the_traffic_is_always_late(pipeline):
    for n in range(60):
        pipeline.land(
            [impression(f"r{n}", 60 * n, "a"), impression(f"late{n}", 60 * n - HOUR, "b")], 60 * n + 9
        )
        pipeline.drain()
    assert 1 <= pipeline.manifest.generation <= 6


def test_queries_stamped_long_after_their_impressions_cause_no_endless_rebuilding(small_batches):
    events = [impression(f"r{n}", 10 * n, "ab") for n in range(60)]
    events += [query(f"r{n}", 10 * n + HOUR, user_id="u") for n in range(60)]
    small_batches.land(events).order("rebuild")
    assert not all(small_batches.step(DAY) for _ in range(30))
    assert (small_batches.labels(), small_batches.manifest.generation) == (Reference(events).labels(), 1)
