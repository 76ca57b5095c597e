"""How often the gate promotes and rejects candidates whose true quality is known.

    python -m benchmarks.gate_trials [--trials 200]

Users differ in how much they visit and click, and each model errs by user as well as by row. A trial
follows the trainer's retries: after "wait", the same candidate is judged on a holdout half as large again.
"""

import argparse
from collections import Counter
from dataclasses import dataclass
from functools import cache

import numpy as np

from registry.gate import Evidence, decide
from warmrank_core.settings import GateSettings

ITEMS_PER_REQUEST = 10
REQUESTS_PER_USER = 3
SETTINGS = GateSettings()
# About the least that holds the gate's 400 positives.
SMALLEST = 520


@dataclass(frozen=True)
class Scenario:
    name: str
    # The true relative rise in log loss over the live version.
    rise: float
    # The share of the live version's error, by variance, that the candidate does not have in common with it.
    own_error: float


WARM, SCRATCH = 0.1, 1.0
SCENARIOS = (
    Scenario("warm start, 0.3% better", -0.003, WARM),
    Scenario("warm start, as good", 0.0, WARM),
    Scenario("warm start, 1% worse", 0.01, WARM),
    Scenario("from scratch, as good", 0.0, SCRATCH),
    Scenario("from scratch, 1% worse", 0.01, SCRATCH),
)


class Traffic:
    """Rows with true logits, the live version's error and an independent error of the same kind."""

    def __init__(self, rng, requests):
        users = requests // REQUESTS_PER_USER
        activity = rng.lognormal(0, 0.8, users)
        user_of_request = rng.choice(users, requests, p=activity / activity.sum())
        self.users = np.repeat(user_of_request, ITEMS_PER_REQUEST)
        self.requests = np.repeat(np.arange(requests), ITEMS_PER_REQUEST)

        def noise(by_user, by_row):
            return rng.normal(0, by_user, users)[self.users] + rng.normal(0, by_row, len(self.users))

        self.truth = noise(0.5, 0.8) - 2.78
        self.labels = rng.random(len(self.users)) < sigmoid(self.truth)
        self.live_error, self.other_error = noise(0.15, 0.25), noise(0.15, 0.25)

    def live(self):
        return sigmoid(self.truth + self.live_error)

    def candidate(self, own_error, scale):
        error = np.sqrt(1 - own_error) * self.live_error + np.sqrt(own_error) * self.other_error
        return sigmoid(self.truth + scale * error)

    def expected_loss(self, scores):
        chance = sigmoid(self.truth)
        return -np.mean(chance * np.log(scores) + (1 - chance) * np.log1p(-scores))


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


@cache
def error_scale(scenario):
    """The size of the candidate's error that gives the scenario's rise, by bisection on a large sample."""
    if scenario.rise == 0:
        return 1.0
    traffic = Traffic(np.random.default_rng(0), 30_000)
    target = traffic.expected_loss(traffic.live()) * (1 + scenario.rise)
    low, high = 0.0, 3.0
    for _ in range(14):
        middle = (low + high) / 2
        too_good = traffic.expected_loss(traffic.candidate(scenario.own_error, middle)) < target
        low, high = (middle, high) if too_good else (low, middle)
    return (low + high) / 2


def evidence_of(traffic, candidate, **changes):
    fields = {
        "labels": traffic.labels,
        "requests": traffic.requests,
        "users": traffic.users,
        "candidate": candidate,
        "live": traffic.live(),
        "slices": {"new users": traffic.users % 5 == 0, "phone": traffic.users % 2 == 0},
        "trained_label_rate": 0.08,
        "usual_label_rate": 0.08,
        "weights_finite": True,
        "parity_error": 0.0,
        "latency_ms": 1.0,
    }
    return Evidence(**fields | changes)


def trial(scenario, requests, looks, seed):
    """The outcome, and the look that gave it. Each holdout is new: the latest requests, as in the trainer."""
    rng = np.random.default_rng([requests, seed])
    for attempt in range(looks):
        traffic = Traffic(rng, min(round(requests * 1.5**attempt), SETTINGS.max_holdout_requests))
        candidate = traffic.candidate(scenario.own_error, error_scale(scenario))
        outcome = decide(evidence_of(traffic, candidate, attempt=attempt), SETTINGS).outcome
        if outcome != "wait":
            break
    return outcome, attempt


def rates(scenario, requests, trials, looks):
    results = [trial(scenario, requests, looks, seed) for seed in range(trials)]
    counts = Counter(outcome for outcome, _ in results)
    shares = {outcome: counts[outcome] / trials for outcome in ("promote", "reject", "wait")}
    return shares | {"at once": results.count(("promote", 0)) / trials}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--looks", type=int, default=6)
    parser.add_argument("--requests", type=int, nargs="+", default=[SMALLEST, 2000, 8000])
    arguments = parser.parse_args()
    print("| Candidate | First holdout, requests | Promoted at once | Promoted | Rejected | Still waiting |")
    print("|---|---|---|---|---|---|")
    for scenario in SCENARIOS:
        for requests in arguments.requests:
            found = rates(scenario, requests, arguments.trials, arguments.looks)
            cells = " | ".join(f"{found[key]:.1%}" for key in ("at once", "promote", "reject", "wait"))
            print(f"| {scenario.name} | {requests:,} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
