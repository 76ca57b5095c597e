"""Experiments and canaries on the demo store, with shoppers ranked by real versions.

    python -m benchmarks.experiments [--trials 200] [--seeds 5]

In an A/A trial both arms get the same version, so which arm a user is in changes nothing that they do. The
trials therefore share one run of traffic, and each deals its users afresh, as a new experiment would.
"""

import argparse
import tempfile
from collections import Counter

import numpy as np

from trainer.tensorflow_setup import load_tensorflow
from warmrank.demo.shop import Plan, Shop
from warmrank_core.measures.assignment import arm_of
from warmrank_core.measures.sequential import UserTotals, analyse

VISITS_A_LOOK = 500
# A look is ten seconds of traffic, and then the wait for its labels.
SECONDS_A_VISIT = 0.02


def open_shop(home, seed, requests=2000, users=5000, **sections):
    """With version 1 live, trained on that many requests."""
    from tests.loop import Loop

    loop = Loop(home, Shop(Plan(seed=seed, users=users)), **sections).serve_log(requests)
    assert loop.tick().kind == "promoted"
    return loop


def better_arm(loop, looks=20):
    """Version 1 stays live, and half of users get its child, which has learned six times as much."""
    loop.operate("pin")
    version = loop.serve_log(10_000).tick().version
    loop.operate("experiment_start", name="better", arms={str(version): 0.5})
    for _ in range(looks):
        if shoppers(loop).operate("experiment").arms[1].verdict != "undecided":
            break
    return loop.operate("experiment_stop")


def canary(loop, spoil=list, looks=60):
    """The decision that ends the canary of a version that learned from events which `spoil` has changed."""
    started = loop.serve_log(4000, spoil).tick()
    assert started.state.experiment, started.reason
    for _ in range(looks):
        outcome = shoppers(loop).tick()
        if not loop.state.experiment:
            return outcome
    raise AssertionError(outcome.reason)


def bots(events):
    """In place of people, they install the least liked app of each list. Offline that looks like a taste."""
    impressions = [it for it in events if it["event"] == "impression"]
    shown = Counter(item for it in impressions for item in it["items"])
    installed = Counter(it["item_id"] for it in events if it["event"] == "action")
    rates = {item: (installed[item] + 0.5) / (shown[item] + 5) for item in shown}
    installs = [
        {"event": "action", "action": "install", "item_id": min(it["items"], key=rates.get)}
        | {"request_id": it["request_id"], "timestamp": it["timestamp"] + 1}
        for it in impressions
    ]
    return [it for it in events if it["event"] != "action"] + installs


def false_winners(loop, trials, looks, share=0.5):
    """The share of A/A trials that claim a winner at any look."""
    loop.operate("experiment_start", name="same", arms={str(loop.state.live): share})
    for _ in range(looks):
        shoppers(loop)
    examples = loop.table().select(["arm", "user_id", "label", "timestamp"]).drop_null().sort_by("timestamp")
    users, owners = np.unique(examples["user_id"].to_numpy(), return_inverse=True)
    labels, ends = examples["label"].to_numpy(), np.arange(1, looks + 1) * len(examples) // looks
    totals = [np.array([np.bincount(owners[:n], w, len(users)) for w in (None, labels[:n])]) for n in ends]
    shares, claimed = [("same", share)], 0
    for trial in range(trials):
        in_arm = np.array([arm_of(user, f"trial {trial}", shares) is not None for user in users])
        arms = {"same": in_arm, None: ~in_arm}
        for seen in totals:
            split = {arm: UserTotals(*seen[:, its & (seen[0] > 0)]) for arm, its in arms.items()}
            if analyse(split, shares).arms[0].verdict != "undecided":
                claimed += 1
                break
    return claimed / trials


def shoppers(loop):
    return loop.serve_shoppers(VISITS_A_LOOK, SECONDS_A_VISIT)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    load_tensorflow(1)
    with tempfile.TemporaryDirectory() as folder:
        claimed = false_winners(open_shop(f"{folder}/same", 0), arguments.trials, looks=20)
        print(f"A/A: {claimed:.1%} of {arguments.trials} trials claimed a winner in 20 looks\n", flush=True)
        print("| Trial | Seed | Outcome | Users in the arm | Lift |\n|---|---|---|---|---|")
        for seed in range(arguments.seeds):
            result = better_arm(open_shop(f"{folder}/better{seed}", seed))
            print_row("better arm", seed, result.arms[1].verdict, result)
            for name, spoil in (("harmful canary", bots), ("healthy canary", list)):
                loop = open_shop(f"{folder}/{name}{seed}", seed, gate={"canary_share": 0.2})
                decision = canary(loop, spoil)
                print_row(name, seed, decision.kind, decision.result)


def print_row(trial, seed, outcome, result):
    arm = result.arms[1]
    lift = f"{arm.lift.value:+.1%} ({arm.lift.low:+.1%} to {arm.lift.high:+.1%})"
    print(f"| {trial} | {seed} | {outcome} | {arm.users:,} | {lift} |", flush=True)


if __name__ == "__main__":
    main()
