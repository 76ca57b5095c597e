"""Starting, stopping and counting, on the real tapes and journal. The versions here are only records."""

import json

import pytest
from click.testing import CliRunner

from registry.records import Decision, Lineage, State
from registry.results import Scoreboard
from serving.operations import Operations
from tests.pipeline import Pipeline, action, at, impression, query
from warmrank.cli import warmrank
from warmrank_core.errors import UnavailableError
from warmrank_core.keys import key_of

LIVE = State(
    live=2,
    last_version=3,
    lineages={"main": Lineage((1, 2)), "wide": Lineage((3,)), "young": Lineage()},
    folders={version: f"versions/{version}" for version in (1, 2, 3)},
)


@pytest.fixture
def pipeline(tmp_path):
    return Pipeline(tmp_path, join={"window_s": 60})


@pytest.fixture
def operations(pipeline, monkeypatch):
    monkeypatch.setattr("serving.operations.now_us", lambda: pipeline.now_us)
    monkeypatch.setattr("warmrank_core.model.artefact.load_artefact", lambda *_: None)
    operations = Operations(pipeline.settings)
    operations.registry.decide(lambda _: Decision("pinned", 0, "", LIVE))
    return operations


@pytest.fixture
def command(pipeline, operations, free_port):
    variables = {"WARMRANK_HOME": str(pipeline.home), "WARMRANK_URL": f"http://127.0.0.1:{free_port()}"}
    return lambda line: CliRunner().invoke(warmrank, ["experiment", *line.split()], env=variables)


def visit(request_id, time, arm, user_id, *clicked):
    return [
        query(request_id, time, user_id=user_id, arm=arm),
        impression(request_id, time, "abcd"),
        *(action(request_id, time + 1, item_id) for item_id in clicked),
    ]


def counted(result):
    return {arm.name: (arm.users, arm.examples, arm.positives) for arm in result.arms}


def test_the_commands_start_report_stop_and_list(pipeline, command):
    assert command("status --json").output == "null\n"
    assert (
        "1% of users get wide (now version 3), 5% of users get version 1"
        in command("start x wide=1% 1=0.05").output
    )
    pipeline.land(visit("r1", 1, "wide", "u1", "a"), 2).drain(100)

    status = json.loads(command("status --json").output)
    assert [(arm["name"], arm["version"], arm["share"], arm["verdict"]) for arm in status["arms"]] == [
        ("control", 2, 0.94, None),
        ("wide", 3, 0.01, "undecided"),
        ("1", 1, 0.05, "undecided"),
    ]
    assert "25.00%" in command("stop").output
    assert "no experiment is running" in command("status").output
    assert json.loads(command("list --json").output) == [status | {"stopped_us": at(100)}]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("start x 9=1%", "version 9 has no files"),
        ("start x deep=1%", "neither the number of a version nor a variant"),
        ("start x control=1%", "neither the number of a version nor a variant"),
        ("start x young=1%", "has passed the gate yet"),
        ("start x 1=5", "between 0 and 1"),
        ("start x 1=nan", "between 0 and 1"),
        ("start x 1=50% wide=50%", "none for the control"),
        ("start x 1=1% 1=2%", "named twice"),
        ("start x wide", "an arm and its share"),
        ("start <b> 1=1%", "name is up to 64 letters"),
        ("stop", "no experiment is running"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(command, operations, line, cause):
    result = command(line)
    assert cause in result.output + str(result.exception)
    assert (result.exit_code != 0, operations.registry.state()) == (True, LIVE)


def test_only_one_runs_at_a_time(command):
    command("start x 1=1%")
    assert "x is still running" in str(command("start y 1=1%").exception)


def test_a_pin_says_that_the_arms_go_on(operations):
    operations.experiment_start("x", {"1": 0.5})
    assert "the experiment x still serves its arms" in operations.pin().summary


def test_it_counts_its_own_labelled_examples_by_user(pipeline, operations):
    pipeline.land(visit("earlier", 0, "1", "u0", "a"), 1).drain(10)
    operations.experiment_start("x", {"1": 0.5})
    events = [
        *visit("r1", 20, "1", "u1", "a", "b"),
        *visit("r2", 21, "1", "u1"),
        *visit("r3", 22, "control", None, "c"),
        *visit("r4", 23, "control", None),
        *visit("in no arm", 24, None, "u2", "a"),
        *visit("in another", 25, "wide", "u3", "a"),
    ]
    pipeline.land(events, 30).drain(40)
    assert counted(operations.experiment()) == {"control": (0, 0, 0), "1": (0, 0, 0)}
    pipeline.land(visit("r5", 95, "1", "u4", "a"), 99).drain(110)
    assert counted(operations.experiment()) == {"control": (2, 8, 1), "1": (1, 8, 2)}


def test_revisions_and_rebuilds_are_followed(pipeline, operations):
    operations.experiment_start("x", {"1": 0.5})
    pipeline.land([it for n in range(40) for it in visit(f"r{n}", n, "1", f"u{n % 10}", "a")], 45).drain(200)
    assert counted(operations.experiment())["1"] == (10, 160, 40)
    pipeline.land([action("r3", 9, "b")]).drain(300)
    assert (counted(operations.experiment())["1"], pipeline.manifest.generation) == ((10, 160, 41), 0)

    pipeline.order("forget", user_key=int(key_of("u3"))).step()
    assert (counted(operations.experiment())["1"], pipeline.manifest.rebuilding) == ((10, 160, 41), True)
    with pytest.raises(UnavailableError, match="being rebuilt"):
        Operations(pipeline.settings).experiment_stop()
    pipeline.drain(400)
    assert counted(operations.experiment())["1"] == (9, 144, 36)
    assert Scoreboard(pipeline.files).result(operations.registry.state()) == operations.experiment()


def test_a_poll_reads_nothing_twice(pipeline, operations, monkeypatch):
    operations.experiment_start("x", {"1": 0.5})
    pipeline.land(visit("r1", 1, "1", "u1", "a"), 2).drain(100)
    first = operations.experiment()
    monkeypatch.delattr("warmrank_core.storage.parts.PartReader.block")
    assert operations.experiment() == first


def test_a_split_that_is_not_as_set_gives_a_warning(pipeline, operations):
    operations.experiment_start("x", {"1": 0.5})
    arms = ["1", "control", "control", "control"] * 100
    pipeline.land([it for n, arm in enumerate(arms) for it in visit(f"r{n}", 1, arm, f"u{n}")], 2).drain(100)
    assert "1 has 25.0% (set: 50.0%)" in operations.experiment().split_warning
