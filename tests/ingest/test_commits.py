"""Crashes, rival joiners, and stored data that cannot be read."""

import itertools
import random

import pytest

from ingest.commits import OvertakenError
from tests.ingest.reference import Reference, assert_right
from tests.ingest.traffic import shopping
from tests.pipeline import DAY, Pipeline, impression
from warmrank_core.errors import WarmrankError
from warmrank_core.examples.manifest import INBOX
from warmrank_core.storage import journal, parts


def interrupt(pipeline, after, interruption):
    """Call `interruption` once, just before the pipeline's nth use of its files."""
    uses = itertools.count()
    for verb in ("create", "delete", "list"):

        def use(*arguments, real=getattr(pipeline.files, verb)):  # noqa: B008
            if next(uses) == after:
                interruption()
            return real(*arguments)

        setattr(pipeline.files, verb, use)


def crash():
    raise KeyboardInterrupt


def test_a_crash_at_any_write_loses_and_doubles_nothing(small_batches):
    pipeline, rng, events, crashes = small_batches, random.Random(0), shopping(0), 0
    pipeline.restart(retention={"grace_s": 0})
    pipeline.land(events, DAY)
    for order in (None, "rebuild"):
        if order:
            pipeline.order(order)
        while True:
            pipeline.restart()
            interrupt(pipeline, rng.randrange(28), crash)
            try:
                pipeline.joiner.drain(pipeline.now_us)
                break
            except KeyboardInterrupt:
                crashes += 1
    pipeline.restart()
    assert crashes > 15
    assert_right(pipeline.examples(), events)
    assert pipeline.manifest.ledger.received == len(events)


@pytest.mark.parametrize("paused_at", range(0, 24, 2))
def test_of_two_joiners_one_wins_wherever_the_other_pauses(tmp_path, paused_at):
    events, paused = shopping(1, requests=12), Pipeline(tmp_path, retention={"grace_s": 0})
    paused.land(events[:10], DAY).drain().land(events[10:20])

    def rival_works():
        rival = Pipeline(tmp_path, retention={"grace_s": 0})
        for event in events[20:]:
            rival.land([event], DAY).drain()

    interrupt(paused, paused_at, rival_works)
    with pytest.raises((OvertakenError, FileNotFoundError)):
        for day in range(2, 20):
            paused.joiner.step(paused.now_us + day * 10**9, paused.now_us)
    paused.restart()
    assert paused.drain().labels() == Reference(events).labels()
    assert paused.manifest.ledger.received == len(events)


def test_an_idle_joiner_stops_committing(pipeline):
    pipeline.land([impression("r", 0, "a")]).drain(DAY).drain(DAY + 601)
    committed_us = pipeline.manifest.committed_us
    assert not pipeline.step(DAY + 5000)
    assert pipeline.manifest.committed_us == committed_us


@pytest.mark.parametrize("module", [journal, parts], ids=["manifest", "segment"])
def test_a_newer_data_format_is_refused(pipeline, monkeypatch, module):
    with monkeypatch.context() as patch:
        patch.setattr(module, "FORMAT", journal.FORMAT + 1)
        pipeline.step()
        pipeline.land([impression("r", 0, "a")])
    with pytest.raises(WarmrankError, match="upgrade Warmrank"):
        pipeline.restart()
        pipeline.step()


def test_a_damaged_segment_is_named_and_kept(pipeline):
    pipeline.files.create(name := f"{INBOX}/broken.parquet", b"not Parquet at all")
    with pytest.raises(WarmrankError, match=f"{name} is damaged"):
        pipeline.step()
    assert pipeline.files.exists(name)
