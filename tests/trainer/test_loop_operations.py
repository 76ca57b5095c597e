"""What operators and accidents do to the loop, through the real pipeline under the default gate."""

import numpy as np
import pytest
from click.testing import CliRunner

from tests.loop import Loop
from tests.pipeline import HOUR
from trainer.model import load_model
from trainer.plan import Waiting
from warmrank.cli import warmrank
from warmrank_core.clock import iso
from warmrank_core.errors import WarmrankError
from warmrank_core.features.encode import salts
from warmrank_core.heartbeat import Heartbeat
from warmrank_core.keys import key_of, mix


@pytest.fixture
def loop(tmp_path):
    """With version 1 live."""
    loop = Loop(tmp_path).serve_log(2000)
    assert loop.tick().kind == "promoted"
    return loop


def promote_next(loop):
    for _ in range(6):
        outcome = loop.serve_log(1000).tick()
        if getattr(outcome, "kind", None) == "promoted":
            return outcome.record
    raise AssertionError(outcome.reason)


def folders_on_disk(loop):
    return {file.name.rpartition("/")[0] for file in loop.files.list("versions")}


def has_rows_for(loop, version, user_id):
    model = load_model(loop.files, loop.state.folders[version])
    features = [feature for feature in model.spec.features if feature.name == "user_id"]
    (key,) = mix(salts(features), np.array([key_of(user_id)], np.uint64))
    return any(key in table.keys or key in table.counted_keys for table in (model.embedding, model.wide))


def test_a_pin_holds_serving_while_training_goes_on(loop):
    loop.operate("pin")
    promote_next(loop)
    assert (promote_next(loop).parent, loop.state.live) == (2, 1)
    assert loop.operate("unpin").live_version == 3


def test_a_rejected_version_can_be_promoted_and_becomes_the_parent(loop):
    loop.restart(model={"wide_learning_rate": 5})
    assert loop.serve_log(1000).tick().kind == "rejected"
    assert loop.operate("promote", version=2).live_version == 2
    assert (loop.registry.version(2).status, loop.serve_log(1000).plan().parent) == ("promoted", 2)
    assert loop.operate("rollback").live_version == 1


def test_a_variants_version_can_be_promoted_and_the_main_lineage_goes_on_from_it(loop):
    loop.restart(trainer={"variants": {"wide": {"model": {"kind": "wide"}}}})
    assert (loop.tick(lineage="wide").record.lineage, loop.state.live) == ("wide", 1)
    assert loop.operate("promote", version=2).live_version == 2
    assert promote_next(loop).parent == 2


def test_a_failing_variant_costs_the_main_lineage_no_examples(loop):
    loop.restart(trainer={"variants": {"wild": {}}})
    loop.tick(lineage="wild")
    loop.restart(trainer={"variants": {"wild": {"model": {"wide_learning_rate": 5}}}})
    assert [loop.serve_log(1000).tick(lineage="wild").kind for _ in range(2)] == ["rejected"] * 2
    assert loop.tick().record.progress.examples > 0.75 * loop.manifest.totals.examples


def test_after_exclude_the_next_candidate_starts_from_before_the_span(loop):
    from_us = loop.now_us
    promote_next(loop)
    until_us = loop.now_us
    loop.serve_log(1000).operate("exclude", start=iso(from_us), end=iso(until_us))
    assert "rebuilding" in loop.tick(forced=True).reason

    plan = loop.settle().plan()
    times_us = plan.train["time_us"].to_numpy()
    assert (plan.parent, ((times_us >= from_us) & (times_us < until_us)).any()) == (1, False)
    assert promote_next(loop).parent == 1


@pytest.mark.parametrize(
    "descending",
    [False, True],
)
def test_forgotten_users_leave_the_next_version_which_stays_warm(loop, descending):
    users = loop.table().group_by("user_id").aggregate([("label", "count")])
    *forgotten, other = users.sort_by([("label_count", "descending")])["user_id"].to_pylist()[:3]
    for user_id in sorted(forgotten, key=key_of, reverse=descending):
        before = loop.state.live
        assert has_rows_for(loop, before, user_id)
        loop.operate("forget", user_id=user_id)
        record = promote_next(loop)
        assert (record.parent, record.trained_on.requests < 2000) == (before, True)
        assert not has_rows_for(loop, record.version, user_id)
    assert has_rows_for(loop, record.version, other)


def test_a_run_that_began_before_a_forget_is_dropped(loop):
    run = loop.run(loop.serve_log(1000).plan())
    loop.operate("forget", user_id="someone")
    assert (run.execute(), loop.state.last_version, len(folders_on_disk(loop))) == (None, 1, 1)


def test_a_challenger_from_scratch_replaces_a_lineage_that_has_decayed(loop):
    loop.restart(model={"wide_learning_rate": 1}, trainer={"challenger_every": 1})
    loop.operate("promote", version=loop.serve_log(1000).tick().version)
    loop.restart(model={})
    record = loop.serve_log(1000).tick().record
    assert (record.status, record.parent) == ("promoted", None)
    assert record.reason.startswith("a challenger trained from scratch did better")
    assert loop.serve_log(1000).plan().parent == record.version


def test_a_challenger_that_loses_costs_the_lineage_nothing(loop):
    promote_next(loop)
    loop.restart(trainer={"challenger_every": 1, "max_scratch_requests": 2200})
    record = loop.serve_log(1000).tick().record
    assert (record.status, record.parent) == ("rejected", None)
    record = loop.tick().record
    assert (record.status, record.parent) == ("promoted", 2)


def test_training_from_scratch_goes_through_the_same_gate(loop):
    loop.serve_log(4000).restart(model={"wide_learning_rate": 5})
    lineage = loop.state.lineage()
    assert loop.tick(from_scratch=True, forced=True).kind == "rejected"
    assert (loop.state.lineage().progress, loop.state.lineage().retry_at) == (lineage.progress, (0, 0))
    loop.restart(model={})
    loop.tick(from_scratch=True, forced=True)
    assert loop.state.lineage().waits == 0
    loop.operate("promote", version=2)
    record = loop.tick(from_scratch=True, forced=True).record
    assert (record.status, record.parent, loop.state.live) == ("promoted", None, record.version)


@pytest.mark.parametrize("versions", [1, 2])
def test_a_damaged_parent_is_dropped_and_its_examples_are_learned_again(loop, versions):
    if versions == 2:
        promote_next(loop)
    for path in (loop.home / loop.state.folders[versions]).iterdir():
        path.chmod(0o600)
        path.write_bytes(path.read_bytes()[:-1])
    assert "damaged" in loop.serve_log(1000).tick().reason
    record = loop.tick().record
    assert (record.status, record.parent) == ("promoted", versions - 1 or None)
    assert record.progress.examples + record.held_out.examples == loop.manifest.totals.examples


def test_of_two_runs_at_once_one_wins_and_the_next_succeeds(loop):
    first, second = loop.run(loop.serve_log(1000).plan()), loop.run(loop.plan())
    assert (second.execute().version, first.execute()) == (2, None)
    assert folders_on_disk(loop) == set(loop.state.folders.values())
    assert promote_next(loop).version == 3


def test_folders_are_pruned_but_a_pinned_version_and_the_rollback_targets_stay(loop):
    loop.operate("pin")
    loop.restart(gate={"max_loss_rise": 0.05})
    for _ in range(5):
        promote_next(loop)
    assert sorted(loop.state.folders) == [1, 3, 4, 5, 6]
    loop.operate("unpin")
    assert folders_on_disk(loop) == {loop.state.folders[version] for version in (3, 4, 5, 6)}
    assert len(loop.registry.versions()) == 6
    with pytest.raises(WarmrankError, match="version 2 has no files"):
        loop.operate("promote", version=2)
    assert [loop.operate("rollback").live_version for _ in range(3)] == [5, 4, 3]
    with pytest.raises(WarmrankError, match="no earlier version"):
        loop.operate("rollback")


def test_nothing_new_means_no_run(loop):
    assert loop.tick() == Waiting("new examples")


def test_status_check_fails_once_learning_has_stalled(loop, monkeypatch, free_port):
    def check():
        variables = {"WARMRANK_HOME": str(loop.home), "WARMRANK_URL": f"http://127.0.0.1:{free_port()}"}
        result = CliRunner().invoke(warmrank, ["status", "--check"], env=variables)
        return result.exit_code, result.output.rpartition("PROBLEM")[2].strip()

    monkeypatch.setattr("serving.operations.now_us", lambda: loop.now_us)
    with Heartbeat(loop.operations.store, "ingest"):
        assert check() == (1, "no trainer is running")
        with Heartbeat(loop.operations.store, "trainer"):
            assert check()[0] == 0
            loop.drain(loop.now + 7 * HOUR)
            assert check() == (1, "no version has passed the gate for 7 h")
