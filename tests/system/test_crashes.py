import pytest

from benchmarks.crash import crash


@pytest.mark.parametrize(("back_end", "kills"), [("embedded", 4), ("kafka", 5)])
def test_killing_each_role_loses_and_doubles_nothing(back_end, kills, tmp_path):
    counts = crash(back_end, kills, seed=1, folder=tmp_path)
    assert sum(what.startswith("kills of") for what in counts) == kills
    assert counts["versions"] >= 2
