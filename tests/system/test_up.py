"""`warmrank up` and the demo, on the embedded log and store."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess

import pyarrow.parquet as pq
import pytest

from tests.services import HOST, wait_for
from tests.system.deployment import PATIENCE_S, SAMPLE, SAMPLE_EVENTS, SAMPLE_EXAMPLES, Deployment
from tests.system.traffic import day, labels_in, labels_of, send_until_promotion


def scores(site):
    return {item["item_id"]: item["score"] for item in site.rank(user_id="u1")["items"]}


def folder_of(site, version):
    last = max((site.home / "decisions").iterdir())
    return site.home / json.loads(last.read_text())["body"]["state"]["folders"][str(version)]


def test_versions_are_swapped_rolled_back_and_refused_when_corrupt_all_without_a_restart(trained_site):
    site = trained_site
    site.set(trainer__interval_s=3600)
    up = site.up()
    assert site.rank()["version"] == 1
    server, first_scores = up.pids("serve"), scores(site)
    watch = site.start("watch")

    child, _ = send_until_promotion(site, first_day=1)
    site.wait_for_version(child)
    assert scores(site) != pytest.approx(first_scores, rel=0.01)
    assert site.json("show", child)["parent"] == 1
    watch.wait_for_log(f"version {child} promoted")

    site.run("rollback")
    site.wait_for_version(1)
    site.run("promote", child)
    site.wait_for_version(child)
    assert up.pids("serve") == server
    assert up.stop() == 0 and up.pids() == []

    artefact = folder_of(site, child) / "serve.bin"
    damaged = bytearray(artefact.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    artefact.write_bytes(damaged)
    site.up("serve")
    assert site.rank()["version"] == 1
    site.wait_for_status(lambda status: f"version {child} is refused" in " ".join(status["problems"]))
    site.run("rollback")
    assert "damaged" in site.run("promote", child, exits=1)
    assert site.rank()["version"] == 1


def test_roles_that_die_are_restarted_and_none_outlives_a_killed_up(trained_site):
    site = trained_site
    up = site.up(serving__workers=2)
    killed = {role["pid"] for role in site.wait_for_status(lambda status: len(status["roles"]) == 4)["roles"]}
    wait_for(lambda: up.pids("trainer.worker"), PATIENCE_S, "the trainer's child to be told apart from it")
    for role in ("serve", "ingest", "trainer"):
        os.kill(*up.pids(role), signal.SIGKILL)
    site.wait_for_status(lambda status: len({role["pid"] for role in status["roles"]} - killed) == 4)
    assert up.log.count("starting it again") == 3

    site.run("push", SAMPLE)
    status = site.wait_for_status(lambda status: status["ledger"]["duplicate"] >= SAMPLE_EVENTS - 40)
    assert (status["examples"], site.rank()["version"]) == (SAMPLE_EXAMPLES, 1)
    up.process.kill()
    wait_for(lambda: not up.pids(), PATIENCE_S, "every role to end")


def test_a_copy_of_a_running_home_is_a_back_up_that_leaves_the_original_alone(trained_site, tmp_path_factory):
    site = trained_site
    site.up("serve")
    site.send(unlanded := day(1, requests=20))
    with Deployment(tmp_path_factory.mktemp("copy"), join__settle_s=0.5) as copy:
        shutil.copytree(site.home, copy.home)
        copy.run("pin", url="")
        assert copy.json("status", url="")["pinned"]
        assert not site.json("status", url="", serving__port=copy.port)["pinned"]
        assert not site.status()["pinned"]

        copy.start("ingest")
        copy.up("serve")
        copy.wait_for_examples(SAMPLE_EXAMPLES + 100)
        sample = list(map(json.loads, SAMPLE.read_text().splitlines()))
        assert labels_in(copy.examples()) == labels_of(sample + unlanded)
        assert copy.rank()["version"] == 1


@pytest.mark.parametrize("command", ["up", "serve"])
def test_a_port_in_use_is_one_clear_error(site, command):
    with socket.create_server((HOST, site.port)):
        (line,) = site.run(command, exits=1).splitlines()
    assert f"{site.port} (Address already in use); choose another with --port" in line


@pytest.mark.parametrize("journal", ["manifests", "decisions"])
def test_a_newer_data_format_is_refused(trained_site, journal):
    entry = max((trained_site.home / journal).iterdir())
    entry.write_text(json.dumps(json.loads(entry.read_text()) | {"format": 99}))
    for command in ("up", "serve", "status"):
        (line,) = trained_site.run(command, exits=1).splitlines()
        assert "data format 99" in line and "upgrade Warmrank" in line


def files_naming(home, text):
    def content(path):
        return (
            str(pq.read_table(path).to_pydict()).encode() if path.suffix == ".parquet" else path.read_bytes()
        )

    try:
        return [path for path in home.rglob("*") if path.is_file() and text.encode() in content(path)]
    except FileNotFoundError:
        return files_naming(home, text)


def test_forget_leaves_the_id_in_no_file_even_after_a_replay(site):
    user, events = "erase-me@shop.example", day(1)
    # A user who takes all that is shown earns weights and rules of their own.
    for event in [event for event in events if event["event"] == "impression"][::20]:
        event["user_id"] = user
        acted = {name: event[name] for name in ("request_id", "timestamp")} | {"event": "action"}
        events += [acted | {"item_id": item} for item in event["items"]]
    events.append({"event": "user", "user_id": user, "features": {"country": "PT"}})
    site.up(trainer__interval_s=3600)
    site.send(events)
    site.call("POST", "/v1/events", json={"event": "action", "user_id": user})
    site.wait_for_version(1)
    site.rank(user_id=user, log=True)
    assert {"tapes", "embedded"} <= {
        path.relative_to(site.home).parts[0] for path in files_naming(site.home, user)
    }

    assert "remains:" in site.run("forget", user)
    assert files_naming(site.home, user) == []
    received = site.wait_for_status(lambda status: status["ledger"]["pending"] == 0)["ledger"]["received"]
    site.send(events)
    status = site.wait_for_status(
        lambda status: status["ledger"]["received"] - status["ledger"]["pending"] >= received + len(events)
    )
    assert status["examples"] == 19_000
    wait_for(lambda: not files_naming(site.home, user), what="the replayed events to be erased", every_s=1)


def test_the_demo_promotes_a_first_version_and_a_child_and_stops_cleanly(tmp_path):
    with Deployment(tmp_path) as site:
        demo = site.up("demo")
        demo.wait_for_log("promoted (from scratch")
        wait_for(lambda: re.search(r"promoted \(parent \d", demo.log), PATIENCE_S, "a child", every_s=0.5)
        assert demo.stop() == 0 and demo.pids() == []
        assert "Traceback" not in demo.log


@pytest.fixture
def small_disk(site):
    site.home.mkdir()
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", site.home], capture_output=True
    )
    if mounted.returncode:
        pytest.skip(f"a tmpfs cannot be mounted here: {mounted.stderr.decode().strip()}")
    yield site.home
    subprocess.run(["umount", "--lazy", site.home], check=True)


def test_a_full_disk_gives_a_clear_error_and_loses_nothing_accepted(site, small_disk, trained_home):
    shutil.copytree(trained_home, small_disk, dirs_exist_ok=True)
    up = site.up(gate__min_requests=10**6)
    site.wait_for_status(lambda status: len(status["roles"]) == 3)
    (ingest,) = up.pids("ingest")
    os.kill(ingest, signal.SIGTERM)
    wait_for(lambda: ingest not in up.pids(), what="ingest to stop")
    site.send(accepted := day(1, requests=200))
    with pytest.raises(OSError, match="No space"):
        (small_disk / "ballast").write_bytes(bytes(25 << 20))

    refused = site.http.post("/v1/events", json=day(2))
    assert refused.status_code == 503 and "disk is full" in refused.json()["error"]
    assert site.rank(user_id="u1", log=True)["version"] == 1
    up.wait_for_log("No space left on device")
    site.wait_for_status(lambda status: re.search("disk is full|No space", " ".join(status["problems"])))

    (small_disk / "ballast").unlink()
    site.wait_for_examples(SAMPLE_EXAMPLES + 1000)
    assert labels_in(it for it in site.examples() if it["request_id"].startswith("day")) == labels_of(
        accepted
    )
    site.wait_for_status(lambda status: status["problems"] == [])
    assert up.log.count("landing failed") <= 2
