"""Bad data through the real pipeline, under the default gate."""

import json
from pathlib import Path

import numpy as np
import pytest

from benchmarks.experiments import bots
from tests.loop import Loop
from tests.pipeline import DAY, HOUR, Pipeline, seconds_of
from trainer.plan import Waiting
from warmrank_core.errors import WarmrankError

AN_HOUR = 1800  # requests


def keeping_actions(share):
    rng = np.random.default_rng(0)
    return lambda events: [it for it in events if it["event"] != "action" or rng.random() < share]


def shuffled(events, within_requests=False):
    """As many actions as before, each on an item that was shown, but on the wrong one."""
    rng = np.random.default_rng(0)
    shown = {it["request_id"]: it for it in events if it["event"] == "impression"}
    requests, spoilt = list(shown), [it for it in events if it["event"] != "action"]
    for it in (it for it in events if it["event"] == "action"):
        other = shown[it["request_id"] if within_requests else requests[rng.integers(len(requests))]]
        wrong = {"request_id": other["request_id"], "timestamp": other["timestamp"] + 1}
        spoilt.append(it | wrong | {"item_id": other["items"][rng.integers(len(other["items"]))]})
    return spoilt


def on_wrong_items(events):
    return shuffled(events, within_requests=True)


def apart(events):
    return [it for it in events if it["event"] != "action"], [it for it in events if it["event"] == "action"]


def until_promoted(loop, rounds, spoil=list):
    for _ in range(rounds):
        outcome = loop.serve_log(1000, spoil).tick()
        if not isinstance(outcome, Waiting) and outcome.kind == "promoted":
            return outcome.record
    raise AssertionError([it.reason for it in loop.registry.decisions()] + [outcome.reason])


@pytest.fixture
def loop(tmp_path):
    """With version 1 live."""
    loop = Loop(tmp_path).serve_log(3000)
    assert loop.tick().kind == "promoted"
    return loop


def test_the_sample_file_alone_gives_a_promotion(tmp_path):
    lines = (Path(__file__).parents[2] / "examples" / "events.jsonl").read_text().splitlines()
    loop = Loop(tmp_path / "other")
    Pipeline(tmp_path).land([json.loads(line) for line in lines], 3650 * DAY).drain(3651 * DAY)
    loop.restart(home=str(tmp_path))
    assert loop.tick().kind == "promoted"


def test_too_little_data_waits_with_the_counts_and_leaves_no_trace(tmp_path):
    loop = Loop(tmp_path).serve_log(300)
    assert "300 of the 500 requests" in loop.tick().reason
    assert "of the 500 requests needed to train on" in loop.serve_log(400).tick().reason
    assert loop.registry.decisions() == []


def test_one_class_waits_with_the_counts_and_leaves_no_trace(tmp_path):
    loop = Loop(tmp_path).serve_log(1500, keeping_actions(0))
    assert "all 15,000 examples are negative" in loop.tick().reason
    assert isinstance(loop.tick(forced=True), Waiting)
    assert loop.registry.decisions() == []


def test_shuffled_labels_make_no_first_version_and_good_ones_later_do(tmp_path):
    loop = Loop(tmp_path).serve_log(2000, shuffled)
    assert (loop.tick().kind, loop.state.live) == ("rejected", None)
    assert "more requests, before the gate is asked again" in loop.serve_log(50, shuffled).tick().reason
    assert until_promoted(loop, 4).parent is None


def test_shuffled_labels_make_no_successor_though_it_wins_on_them(loop):
    decision = loop.serve_log(2000, shuffled).tick()
    checks = {check.name: check.passed for check in decision.record.checks}
    assert (decision.kind, checks["log loss"], checks["signal"]) == ("rejected", True, False)
    assert (loop.state.live, type(loop.tick())) == (1, Waiting)


@pytest.mark.parametrize("poison", [shuffled, on_wrong_items])
def test_a_poisoned_span_neither_goes_live_nor_blocks_later_candidates(loop, poison):
    for _ in range(3):
        loop.serve_log(1000, poison).tick()
    assert loop.state.live == 1
    record = until_promoted(loop, 10)  # holdouts must first grow clear of the span
    assert record.quality.log_loss.value < record.baseline_quality.log_loss.value * 1.005
    assert record.quality.auc.value > 0.68


def test_after_two_rejections_their_examples_are_set_aside_visibly(loop):
    loop.serve_log(1600, bots)
    kinds = [loop.serve_log(600).tick().kind]
    # Asking again on the same examples is no second rejection.
    assert (loop.tick(forced=True).kind, loop.state.set_aside) == ("rejected", ())
    kinds.append(loop.serve_log(1600, bots).serve_log(1100).tick().kind)
    record = until_promoted(loop, 4)
    (span,) = loop.operate("status").set_aside
    assert kinds == ["rejected", "rejected"]
    assert (record.parent, record.trained_on.from_us > span.to_us) == (1, True)


def test_when_tastes_turn_the_candidate_that_catches_up_goes_live(loop):
    loop.shop.shift()
    until_promoted(loop, 6)
    record = until_promoted(loop, 6)
    assert record.quality.auc.value > record.baseline_quality.auc.value


@pytest.mark.parametrize("share", [0, 0.2])
def test_an_hour_of_broken_action_logging_is_set_aside_and_learning_resumes(loop, share):
    from_us = loop.now_us
    for _ in range(3):
        waiting = loop.serve_log(AN_HOUR // 3, keeping_actions(share)).tick()
    until_us = loop.now_us - 610_000_000
    assert "the label rate to recover" in waiting.reason
    assert loop.state.last_version == 1

    record = until_promoted(loop, 6)
    (span,) = loop.operate("status").set_aside
    assert span.from_us <= from_us and until_us <= span.to_us
    assert record.trained_on.positives / record.trained_on.examples > 0.08
    assert 0.8 < record.quality.calibration.value < 1.25


def test_an_outage_is_kept_from_a_first_version_too(tmp_path):
    loop = Loop(tmp_path).serve_log(2000).serve_log(AN_HOUR, keeping_actions(0))
    record = loop.tick().record
    assert (record.status, len(record.set_aside)) == ("promoted", 1)
    assert 0.75 < record.quality.calibration.value < 1.3


def test_no_actions_at_all_never_becomes_the_new_normal(loop):
    assert "the label rate to recover" in loop.serve_log(4 * AN_HOUR, keeping_actions(0)).tick().reason


def test_a_real_shift_passes_once_it_has_lasted(loop):
    assert "the label rate to recover" in loop.serve_log(2 * AN_HOUR, keeping_actions(0.3)).tick().reason
    record = loop.serve_log(AN_HOUR + 300, keeping_actions(0.3)).tick().record
    assert (record.status, record.shift_accepted) == ("promoted", True)
    assert not until_promoted(loop, 5, keeping_actions(0.3)).shift_accepted


def test_accept_lets_this_shift_pass_but_not_the_next(loop):
    assert "warmrank accept" in loop.serve_log(2 * AN_HOUR, keeping_actions(0.3)).tick().reason
    loop.operate("accept")
    assert loop.tick().kind == "promoted"
    assert until_promoted(loop, 5, keeping_actions(0.3)).set_aside == ()
    assert "the label rate to recover" in loop.serve_log(2 * AN_HOUR, keeping_actions(0)).tick().reason


def test_actions_that_come_later_replace_the_model_that_learned_without_them(tmp_path):
    loop = Loop(tmp_path)
    impressions, actions = apart(loop.log(6000))
    loop.land([*impressions, *actions[::4]], 4 * HOUR).settle()
    assert loop.tick().kind == "promoted"

    record = loop.land(actions).settle().tick().record
    assert (record.status, record.parent, loop.state.live) == ("promoted", None, 2)
    assert record.baseline_quality.calibration.value < 0.4 < 0.8 < record.quality.calibration.value


def test_a_span_that_was_passed_over_is_learned_when_its_actions_come(tmp_path):
    loop = Loop(tmp_path).serve_log(6000)
    loop.tick()
    impressions, actions = apart(loop.log(900))
    loop.happen(impressions).serve_log(2000).tick()
    (span,) = loop.operate("status").set_aside

    record = until_promoted(loop.land(actions), 6)
    assert (record.parent, loop.manifest.generation) == (2, 0)
    assert record.trained_on.from_us == span.from_us
    assert loop.operate("status").set_aside == ()


@pytest.mark.parametrize("requests", [600, 4000])
def test_last_months_file_is_learned_after_live_traffic(loop, requests):
    events = loop.log(requests, start=-30 * DAY)
    loop.land([it for it in events if seconds_of(it) < 0]).settle().tick()
    if loop.state.live == 1:
        until_promoted(loop, 6)
    progress = loop.state.lineage().progress
    assert progress.examples + 10 * sum(end - start for start, end in progress.unseen) == (
        loop.manifest.totals.examples
    )


def test_a_rollback_is_not_followed_by_the_same_fault(loop):
    faulty = loop.serve_log(1000).tick().record
    noticed_us = loop.serve_log(1000).manifest.frontier_us
    loop.operate("rollback")
    assert (loop.state.live, loop.registry.version(2).rolled_back) == (1, True)
    assert isinstance(loop.tick(forced=True), Waiting)

    record = until_promoted(loop, 6)
    assert (record.parent, record.trained_on.from_us > noticed_us) == (1, True)
    scratch = loop.plan(from_scratch=True, forced=True).train["time_us"].to_numpy()
    assert not ((scratch >= faulty.trained_on.from_us) & (scratch <= noticed_us)).any()
    with pytest.raises(WarmrankError, match="not one to go back to"):
        loop.operate("rollback", version=2)


def test_a_rollback_also_takes_back_an_accepted_label_rate(loop):
    loop.serve_log(2 * AN_HOUR, keeping_actions(0.25)).operate("accept")
    assert loop.tick().kind == "promoted"
    loop.operate("rollback")
    assert "the label rate to recover" in loop.serve_log(AN_HOUR, keeping_actions(0.25)).tick().reason
