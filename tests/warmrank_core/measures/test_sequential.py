import msgspec
import numpy as np
import pytest

from warmrank_core.measures.sequential import Results, UserTotals, analyse, split_warning


def looks(seed, shares, lifts, users=4000, times=30):
    """Results as an experiment runs. Users differ widely in visits and keenness, and keep coming back."""
    rng = np.random.default_rng(seed)
    names, chances = [None, *dict(shares)], [1 - sum(dict(shares).values()), *dict(shares).values()]
    arm = rng.choice(len(names), users, p=chances)
    rate = rng.beta(1.5, 15, users) * (1 + np.array([0, *lifts]))[arm]
    activity = rng.lognormal(-2, 1, users)
    examples, positives = np.zeros((2, users), int)
    for _ in range(times):
        shown = 10 * rng.poisson(activity)
        examples += shown
        positives += rng.binomial(shown, rate.clip(0, 1))
        seen = {name: (arm == number) & (examples > 0) for number, name in enumerate(names)}
        yield analyse({name: UserTotals(examples[who], positives[who]) for name, who in seen.items()}, shares)


def first_verdict(results):
    claims = (arm.verdict for result in results for arm in result.arms if arm.verdict != "undecided")
    return next(claims, "undecided")


@pytest.mark.parametrize("shares", [[("b", 0.5)], [("b", 0.05), ("c", 0.05), ("d", 0.05)]])
def test_at_most_5_percent_of_watched_a_a_trials_claim_a_winner(shares):
    trials = [list(looks(seed, shares, [0] * len(shares))) for seed in range(200)]
    assert sum(first_verdict(trial) != "undecided" for trial in trials) <= 10
    assert all(trial[-1].arms[0].lift for trial in trials)
    assert sum(any(result.split_warning for result in trial) for trial in trials) <= 1


@pytest.mark.parametrize(
    ("share", "lift", "verdict"), [(0.5, 0.25, "better"), (0.5, -0.25, "worse"), (0.05, -1, "worse")]
)
def test_a_real_difference_is_found_and_its_size_covered(share, lift, verdict):
    trials = [list(looks(seed, [("b", share)], [lift])) for seed in range(20)]
    assert [first_verdict(trial) for trial in trials] == [verdict] * 20
    lifts = [[result.arms[0].lift for result in trial if result.arms[0].lift] for trial in trials]
    assert sum(all(each.low <= lift <= each.high for each in trial) for trial in lifts) >= 19


def test_too_few_users_make_no_claim_however_much_they_do():
    totals = {None: UserTotals([1000] * 20, [10, 12] * 10), "b": UserTotals([1000] * 20, [500, 510] * 10)}
    results = analyse(totals, [("b", 0.4), ("unreached", 0.1)])
    assert [(arm.rate, arm.lift, arm.verdict) for arm in results.arms] == [
        (0.505, None, "undecided"),
        (None, None, "undecided"),
    ]
    assert msgspec.json.decode(msgspec.json.encode(results), type=Results) == results


def test_more_arms_widen_each_interval():
    totals = {None: UserTotals([10] * 400, [0, 2] * 200), "b": UserTotals([10] * 400, [0, 3] * 200)}
    alone = analyse(totals, [("b", 0.5)]).arms[0].lift
    among = analyse(totals, [("b", 0.4), ("c", 0.2)]).arms[0].lift
    assert among.low < alone.low < alone.value == pytest.approx(0.5)


def test_a_split_that_is_not_as_set_is_named():
    assert split_warning({}, [("b", 0.1)]) is None
    assert split_warning({None: 8970, "b": 1030}, [("b", 0.1)]) is None
    assert "b has 8.0% (set: 10.0%)" in split_warning({None: 9200, "b": 800}, [("b", 0.1)])
