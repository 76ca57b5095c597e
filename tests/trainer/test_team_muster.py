"""Replicas finding each other through a real store. Their processes only say where they were placed."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from registry.runs import Outcome, Request
from trainer.muster import Muster
from trainer.role import TrainerRole
from warmrank_core.heartbeat import Heartbeat
from warmrank_core.settings import Settings, TrainerSettings
from warmrank_core.storage.backends import open_store


@pytest.fixture
def settings(tmp_path):
    return Settings(home=str(tmp_path))


@pytest.mark.parametrize(("wanted", "replicas", "size"), [(3, 5, 3), (4, 2, 2), (2, 1, 1), (1, 3, 1)])
def test_a_run_takes_as_many_replicas_as_are_wanted_and_there(settings, wanted, replicas, size):
    store, stop, places = open_store(settings), threading.Event(), []
    seated = threading.Barrier(size, timeout=60)

    def run(request, stop, place=None, reason_to_end=None):
        places.append(place)
        seated.wait()
        return Outcome("promoted" if request else "learned", "")

    def stand_by(muster):
        while not stop.wait(0.01):
            if seat := muster.volunteer():
                muster.follow(SimpleNamespace(run=run), seat)

    leader, *others = (
        Muster(store, TrainerSettings(workers=wanted, host=f"host{number}", port=7000), stop)
        for number in range(replicas)
    )
    with ThreadPoolExecutor(replicas) as pool, ExitStack() as stack:
        stack.callback(stop.set)
        for number in range(replicas):
            heartbeat = Heartbeat(store, "trainer")
            heartbeat.report.host = f"host{number}"
            stack.enter_context(heartbeat)
        standing_by = [pool.submit(stand_by, muster) for muster in others]
        assert leader.lead(SimpleNamespace(run=run), Request()).outcome == "promoted"
    assert not any(future.exception() for future in standing_by)
    if size == 1:
        assert places == [None]
    else:
        (addresses,) = {place.addresses for place in places}
        assert len(set(addresses)) == size and addresses[0] == "host0:7000"
        assert sorted(place.rank for place in places) == list(range(size))


def test_a_failed_index_build_is_logged_and_reported_until_one_succeeds(settings, monkeypatch, caplog):
    outcomes = [
        Outcome("promoted", "", 1, "the disk is full"),
        Outcome("rejected", "", 2),
        Outcome("promoted", "", 3),
    ]
    process = SimpleNamespace(run=lambda *_: outcomes.pop(0), close=lambda: None)
    monkeypatch.setattr("trainer.role.WorkerProcess", lambda _: process)
    role, errors = TrainerRole(settings, threading.Event()), []
    while outcomes:
        role._run(Request())
        errors.append(role._heartbeat.report.errors)
    assert errors == [{"building retrieval indexes": "the disk is full"}] * 2 + [{}]
    assert "building retrieval indexes failed: the disk is full" in caplog.text


def test_a_replica_that_loses_the_lease_stops_reporting_what_failed_while_it_led(settings, monkeypatch):
    monkeypatch.setattr("trainer.role.WorkerProcess", lambda _: 1 / 0)
    role, errors = TrainerRole(settings, threading.Event()), []
    for role._heartbeat.holds_lease in (True, False):
        role._tick()
        errors.append(list(role._heartbeat.report.errors))
    assert errors == [["scheduling"], []]
