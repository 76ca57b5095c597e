import subprocess
import sys
from collections import Counter

import pytest

from warmrank_core.measures.assignment import arm_of

SHARES = [("wide", 0.1), ("deep", 0.3)]
USERS = [f"usuário{number}" for number in range(20_000)]


def test_arms_get_their_shares_and_salts_are_independent():
    pairs = Counter((arm_of(user, "one", SHARES), arm_of(user, "two", SHARES)) for user in USERS)
    shares = dict(SHARES) | {None: 0.6}
    expected = {(one, two): shares[one] * shares[two] for one in shares for two in shares}
    assert {pair: count / len(USERS) for pair, count in pairs.items()} == pytest.approx(expected, abs=0.01)


def test_growing_the_last_arm_takes_users_only_from_control():
    grown = [("wide", 0.1), ("deep", 0.5)]
    moves = {(arm_of(user, "salt", SHARES), arm_of(user, "salt", grown)) for user in USERS}
    assert {(old, new) for old, new in moves if old != new} == {(None, "deep")}


def test_another_process_agrees():
    calls = f"[arm_of(user, 'salt', {SHARES}) for user in {USERS[:50]!a}]"
    program = f"from warmrank_core.measures.assignment import arm_of; print({calls})"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.strip() == str([arm_of(user, "salt", SHARES) for user in USERS[:50]])
