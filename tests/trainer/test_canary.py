"""Canaries and experiments on the demo store, with shoppers ranked by real versions."""

import pytest

from benchmarks.experiments import better_arm, bots, canary, false_winners, open_shop
from tests.pipeline import HOUR


@pytest.fixture
def loop(tmp_path):
    return open_shop(tmp_path, 0, gate={"canary_share": 0.5, "canary_users": 600})


def test_a_truly_better_arm_is_found(tmp_path):
    control, arm = better_arm(open_shop(tmp_path, 0)).arms
    assert (control.version, arm.version, arm.verdict) == (1, 2, "better")


def test_few_trials_of_a_version_against_itself_claim_a_winner(tmp_path):
    assert false_winners(open_shop(tmp_path, 0), trials=200, looks=4) <= 0.05


def test_a_harmful_canary_is_rolled_back_and_not_learned_again(loop):
    decision = canary(loop, bots)
    assert (decision.kind, decision.withdrawn, loop.state.live) == ("rolled back", (2,), 1)
    assert loop.operate("experiments")[0].arms[1].verdict == "worse"
    plan = loop.serve_log(1000).plan()
    assert plan.parent == 1
    assert plan.train["time_us"].to_numpy().min() > loop.registry.version(2).held_out.to_us


def test_a_healthy_canary_goes_live_once_it_has_had_its_users(loop):
    decision = canary(loop)
    assert (decision.kind, loop.state.live, loop.plan().parent) == ("promoted", 2, 2)
    assert decision.result.arms[1].users >= 600


def test_a_canary_without_traffic_does_not_block_learning_for_ever(loop):
    loop.serve_log(1000).tick()
    assert (loop.serve_log(1000).tick().reason, loop.state.live) == ("the result of canary-2", 1)
    assert "no sign of harm" in loop.drain(loop.now + 3 * HOUR).tick().reason
    assert (loop.state.live, loop.plan().parent) == (2, 2)


def test_a_canary_that_is_stopped_is_rolled_back(loop):
    loop.serve_log(1000).tick()
    assert loop.operate("experiment_stop").canary
    assert (loop.state.live, loop.state.lineage().parent, loop.state.experiment) == (1, 1, None)
