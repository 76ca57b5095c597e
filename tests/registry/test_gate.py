import msgspec
import numpy as np
import pytest

from benchmarks.gate_trials import SCENARIOS, SMALLEST, Traffic, evidence_of, rates, sigmoid
from registry.checks import Verdict
from registry.gate import decide, shortfall
from warmrank_core.measures.quality import auc
from warmrank_core.settings import GateSettings

SETTINGS = GateSettings()


@pytest.fixture
def traffic():
    return Traffic(np.random.default_rng(0), 3000)


def judge(traffic, candidate=None, **changes):
    candidate = traffic.candidate(0.1, 0.9) if candidate is None else candidate
    verdict = decide(evidence_of(traffic, candidate, **changes), SETTINGS)
    assert msgspec.json.decode(msgspec.json.encode(verdict), type=Verdict) == verdict
    return verdict


def check(verdict, name):
    return next(check for check in verdict.checks if check.name == name)


def test_a_healthy_candidate_is_promoted_with_its_numbers(traffic):
    verdict = judge(traffic)
    loss = check(verdict, "log loss")
    assert verdict.outcome == "promote"
    assert loss.low < loss.value < loss.high < loss.threshold == pytest.approx(1.005 * loss.baseline)
    assert loss.sample_size == 30_000
    assert f"{loss.value:.4f} against {loss.baseline:.4f}" in verdict.reason


def test_a_first_version_that_beats_a_constant_is_promoted(traffic):
    assert judge(traffic, live=None, usual_label_rate=None).outcome == "promote"


def test_too_little_data_is_named_with_its_counts():
    assert shortfall(500, 400, 4600, SETTINGS) is None
    assert "12 of the 500 requests and 3 of the 400 positives" in shortfall(12, 3, 117, SETTINGS)
    assert "all 9,000 examples are negative" in shortfall(900, 0, 9000, SETTINGS)
    assert "all 9,000 examples are positive" in shortfall(900, 9000, 0, SETTINGS)


@pytest.mark.parametrize("label", [0, 1])
def test_one_class_waits(traffic, label):
    assert judge(traffic, labels=np.full(30_000, label)).outcome == "wait"


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("spread", [0, 0.02, 0.3])
def test_a_model_of_noise_is_rejected_even_beside_a_weak_live_one(first, spread):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        traffic = Traffic(rng, 700)
        weak = sigmoid(-2.44 + 0.1 * (traffic.truth + 2.78))
        noise = sigmoid(rng.normal(-2.44, spread, 7000))
        assert judge(traffic, noise, live=None if first else weak).outcome == "reject"


def test_a_first_version_whose_gain_could_be_chance_waits():
    traffic = Traffic(np.random.default_rng(0), 600)
    verdicts = [judge(traffic, traffic.candidate(1, scale), live=None) for scale in np.arange(2, 4, 0.05)]
    assert list(dict.fromkeys(verdict.outcome for verdict in verdicts)) == ["promote", "wait", "reject"]


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"weights_finite": False}, "finite weights"),
        ({"candidate": np.full(30_000, np.nan)}, "finite weights"),
        ({"parity_error": 0.1}, "parity"),
        ({"parity_error": np.float32("nan")}, "parity"),
        ({"latency_ms": 30.0, "live_latency_ms": 2.0}, "latency"),
        ({"trained_label_rate": 0.5}, "training label rate"),
    ],
)
def test_a_fault_rejects_and_is_the_reason(traffic, changes, name):
    verdict = judge(traffic, **changes)
    assert (verdict.outcome, verdict.reason) == ("reject", check(verdict, name).explanation)


def test_a_slow_machine_does_not_block_a_candidate_as_fast_as_the_live_one(traffic):
    assert judge(traffic, latency_ms=31.0, live_latency_ms=30.0).outcome == "promote"


def test_a_live_version_that_gives_nan_can_be_replaced(traffic):
    assert judge(traffic, live=np.full(30_000, np.nan)).outcome == "promote"


def test_a_model_of_an_action_outage_wins_but_goes_live_only_if_accepted(traffic):
    traffic.labels &= np.random.default_rng(1).random(30_000) < 0.25
    gloomy = traffic.live() / 4
    verdict = judge(traffic, gloomy, trained_label_rate=0.02)
    assert (verdict.outcome, check(verdict, "log loss").passed) == ("reject", True)
    assert "action logging may be broken" in verdict.reason
    # An outage at the very end of training barely shows in the trained rate.
    assert judge(traffic, gloomy, trained_label_rate=0.07).outcome == "wait"
    assert judge(traffic, gloomy, trained_label_rate=0.02, shift_accepted=True).outcome == "promote"


@pytest.mark.parametrize("wrong_share", [0.3, 0.5])
def test_a_timid_candidate_that_wins_on_partly_wrong_labels_waits(traffic, wrong_share):
    usual_auc, wrong = auc(traffic.labels, traffic.live()), int(len(traffic.labels) * wrong_share)
    np.random.default_rng(0).shuffle(traffic.labels[:wrong])
    blurred = traffic.truth + traffic.live_error + traffic.other_error
    verdict = judge(traffic, sigmoid(-2.4 + (blurred + 2.78) * (0.9 - wrong_share)), usual_auc=usual_auc)
    assert (check(verdict, "log loss").passed, check(verdict, "signal").passed) == (True, None)
    assert verdict.outcome == "wait"


def test_a_label_rate_that_doubles_is_no_fault(traffic):
    candidate, live = traffic.candidate(0.1, 0.9) * 0.45, traffic.live() * 0.42
    verdict = judge(traffic, candidate, live=live, trained_label_rate=0.04, usual_label_rate=0.035)
    assert verdict.outcome == "promote"


def test_a_feature_that_goes_away_costs_one_look(traffic):
    shifts = {"device": -0.9, "history": 0.8}
    verdict = judge(traffic, feature_shifts=shifts)
    assert (verdict.outcome, '"device"' in verdict.reason) == ("wait", True)
    assert judge(traffic, feature_shifts=shifts, attempt=1).outcome == "promote"
    assert judge(traffic, feature_shifts={"history": 0.8}).outcome == "promote"


def test_harm_to_new_users_is_not_hidden_by_gains_elsewhere(traffic):
    new = traffic.users % 10 == 0
    candidate = sigmoid(traffic.truth + 3 * new * traffic.other_error)
    slices = {"new users": new, "nobody": np.zeros_like(new)}
    verdict = judge(traffic, candidate, live=traffic.candidate(0, 2), slices=slices | {"rest": ~new})
    assert verdict.outcome == "promote"
    candidate = sigmoid(traffic.truth + 4.5 * new * traffic.other_error)
    verdict = judge(traffic, candidate, live=traffic.candidate(0, 2), slices=slices)
    assert (verdict.outcome, check(verdict, "log loss").passed) == ("reject", True)
    assert verdict.reason.startswith("on new users")


def test_a_worse_order_is_not_hidden_by_better_calibration(traffic):
    verdict = judge(traffic, traffic.candidate(1, 3), live=traffic.live() / 5)
    assert [check.name for check in verdict.checks if not check.passed] == ["AUC", "NDCG@10"]


def test_bad_calibration_is_not_hidden_by_a_better_order(traffic):
    verdict = judge(traffic, sigmoid(traffic.truth) / 2.4, live=np.full(30_000, 0.08))
    assert check(verdict, "calibration").passed is False


def test_ndcg_does_not_veto_alone(traffic):
    by_user = np.bincount(traffic.users, traffic.truth) / np.maximum(1, np.bincount(traffic.users))
    user_part = by_user[traffic.users]
    within_requests = sigmoid(-2.44 + 0.01 * (traffic.truth - user_part) - 0.02 * (user_part + 2.78))
    verdict = judge(traffic, sigmoid(user_part + 0.3), live=within_requests)
    assert check(verdict, "NDCG@10").high < check(verdict, "NDCG@10").threshold
    assert verdict.outcome == "promote"


def test_below_a_constant_only_a_candidate_that_is_catching_up_goes_live(traffic):
    stale = traffic.candidate(0, 5)
    assert judge(traffic, stale, live=stale).outcome == "wait"
    assert judge(traffic, traffic.candidate(0, 4.5), live=stale).outcome == "promote"


def test_each_retry_tightens_the_bound(traffic):
    bounds = [check(judge(traffic, attempt=attempt), "log loss").high for attempt in (0, 1, 5)]
    assert bounds[0] < bounds[1] < bounds[2]


@pytest.mark.parametrize("scenario", SCENARIOS[1:], ids=lambda scenario: scenario.name)
def test_error_rates_over_trials_with_retries(scenario):
    found = rates(scenario, SMALLEST, trials=100, looks=3)
    if scenario.rise > 0:
        assert found["promote"] <= 0.01
    else:
        assert found["reject"] <= 0.05
        assert found["promote"] > found["reject"]
