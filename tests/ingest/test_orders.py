import pytest

from tests.ingest.reference import Reference, assert_right
from tests.ingest.traffic import catalogue, shopping
from tests.pipeline import DAY, action, at, checkout, impression, query, seconds_of, user
from warmrank_core.examples.manifest import INBOX, TAPES
from warmrank_core.features.user_profile import store_key
from warmrank_core.keys import key_of
from warmrank_core.storage.backends import open_store

ALICE = "alice@example.com"
ALICES = [
    user(ALICE, secret="private-note"),
    query("private-1", 100, user_id=ALICE),
    impression("private-1", 101, ["i1", "i2"]),
    action("private-1", 102, "i1"),
    impression("private-2", 200, ["i3"], user_id=ALICE),
    action("private-2", 201, "i3"),
    checkout(ALICE, 300, "i3"),
    b'{"event":"action","user_id":"alice@example.com"}',
    b'{"event":"action","request_id":"private-1"',
]


@pytest.fixture
def store(pipeline):
    return open_store(pipeline.settings)


def profile(store, user_id):
    return store.get(store_key(key_of(user_id)))


def files_with_alice(pipeline):
    """Compression would hide her from a search of the bytes, so every file is decoded."""
    names = [file.name for folder in (TAPES, INBOX) for file in pipeline.files.list(folder)]
    texts = {
        name: repr(pipeline.parts.slice(name, 0, pipeline.parts.rows(name)).to_pylist()) for name in names
    }
    return [name for name, text in texts.items() if "alice" in text or "private" in text]


def test_a_rebuild_applies_a_new_window(small_batches):
    events = catalogue() + shopping(1)
    before = small_batches.land(events, DAY).drain().labels()
    small_batches.restart(join={"window_s": 20})
    assert_right(small_batches.order("rebuild").drain().examples(), events, window=20_000_000)
    assert small_batches.labels() != before
    assert small_batches.manifest.ledger.received == len(events)


def test_a_rebuild_is_not_over_while_the_log_vouches_for_less_than_was_joined_before(pipeline):
    pipeline.land(shopping(1), DAY).drain().order("rebuild").step()
    pipeline.joiner.step(at(DAY), at(0))
    assert pipeline.manifest.rebuilding
    assert not pipeline.drain().manifest.rebuilding


def test_an_excluded_span_leaves_examples_counters_and_the_store(small_batches, store):
    pipeline, events = small_batches, [*shopping(2), impression("attack", 1500, ["i1"], user_id="bot")]
    ruled_out = [e for e in events if 1000 <= seconds_of(e) < 2000 and e["event"] not in ("item", "user")]
    pipeline.land(events, DAY).drain().joiner.publish(store)
    assert profile(store, "bot")
    pipeline.order("exclude", span_us=(at(1000), at(2000))).step()
    pipeline.restart()
    pipeline.drain().joiner.publish(store)
    assert_right(pipeline.examples(), [event for event in events if event not in ruled_out])
    assert pipeline.manifest.ledger.excluded == len(pipeline.unused("excluded")) == len(ruled_out)
    assert pipeline.manifest.changed_from_us == [at(1000)]
    assert profile(store, "u1") and not profile(store, "bot")


@pytest.mark.parametrize("restart", [False, True])
def test_a_forgotten_user_is_erased_at_once_and_no_replay_brings_her_back(small_batches, store, restart):
    pipeline, others = small_batches, shopping(3)
    wrong_clock = impression("next year", 365 * DAY, "a")
    pipeline.land([*others, *ALICES, wrong_clock], DAY).drain().joiner.publish(store)
    assert files_with_alice(pipeline) and profile(store, ALICE)

    pipeline.land(ALICES).order("forget", user_key=key_of(ALICE)).step()
    pipeline.joiner.publish(store)
    assert not files_with_alice(pipeline) and not profile(store, ALICE)
    assert pipeline.step() and pipeline.manifest.rebuilding
    if restart:
        pipeline.restart()
    pipeline.drain().order("rebuild").drain()

    again = [query("private-3", 900, user_id=ALICE), impression("private-3", 901, "a"), *reversed(ALICES)]
    for event in again:
        pipeline.land([event]).drain()
    pipeline.land([*again, wrong_clock]).drain(DAY + 10).joiner.publish(store)
    assert not files_with_alice(pipeline) and not profile(store, ALICE)
    assert_right(pipeline.examples(), others)
    assert [event["reason"] for event in pipeline.unused("refused")] == ["its user has been forgotten"] * 22


def test_erasing_resumes_at_once_after_a_crash(pipeline, monkeypatch):
    others = shopping(3, requests=5)
    pipeline.land(others + ALICES, DAY).drain().order("forget", user_key=key_of(ALICE))
    monkeypatch.setattr(pipeline.files, "delete", lambda name: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pipeline.step()
    pipeline.restart()
    assert files_with_alice(pipeline)
    assert not files_with_alice(pipeline.drain())
    assert pipeline.labels() == Reference(others).labels()


def test_a_wiped_store_is_refilled(pipeline, store):
    pipeline.land(shopping(4), DAY).drain().joiner.publish(store)
    before = profile(store, "u1")
    store.delete(["published", store_key(key_of("u1"))])
    pipeline.joiner.publish(store)
    assert before and profile(store, "u1") == before


def test_an_idle_user_leaves_the_store_unless_a_user_event_describes_them(pipeline, store):
    shown = [impression(who, 0, "a", user_id=who) for who in ("idle", "described")]
    pipeline.land([*shown, user("described", tier="x")]).drain(DAY).joiner.publish(store)
    pipeline.land([impression("r", 100 * DAY, "a", user_id="active")]).drain(101 * DAY).restart()
    pipeline.joiner.publish(store)
    assert [bool(profile(store, who)) for who in ("idle", "described", "active")] == [False, True, True]
