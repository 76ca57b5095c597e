"""The contract of `Store`, on SQLite and on Redis."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.services import wait_for
from warmrank_core.errors import UnavailableError, WarmrankError
from warmrank_core.settings import RedisSettings, Settings
from warmrank_core.storage.backends import open_store
from warmrank_core.storage.redis_store import RedisStore


@pytest.fixture(params=["sqlite", "redis"])
def settings(request, tmp_path, monkeypatch):
    monkeypatch.setattr("warmrank_core.storage.redis_store._GET_TIMEOUT_S", 5)  # the machine may be busy
    url = request.getfixturevalue("redis_server").url if request.param == "redis" else None
    return Settings(home=str(tmp_path), redis=RedisSettings(url=url))


@pytest.fixture
def store(settings):
    return open_store(settings)


def test_values_are_put_replaced_and_deleted_for_every_user_of_the_store(settings, store):
    other = open_store(settings)
    assert other.get("a") is None
    store.put({"a": b"1", "7": b"\x00\xff", "007": b"", "é\x00 *": b"odd"})
    store.put({"a": b"2"})
    assert [other.get(key) for key in ("a", "7", "007", "é\x00 *", "é")] == [
        b"2",
        b"\x00\xff",
        b"",
        b"odd",
        None,
    ]
    store.delete(["a", "absent"])
    store.put({})
    store.delete([])
    assert (other.get("a"), other.get("007")) == (None, b"")


def test_a_large_put_and_delete_are_whole(store):
    values = {str(number): b"%d" % number for number in range(2500)}
    store.put(values)
    assert {key: store.get(key) for key in values} == values
    store.delete(list(values))
    assert not any(store.get(key) for key in values)


def test_members_are_listed_by_group_until_they_lapse(store):
    assert store.members("ingest") == {}
    store.announce("ingest", "a", b"old", 0.05)
    store.announce("ingest", "a", b"\xffnew", 600)
    store.announce("ingest", "b", b"brief", 0.1)
    store.announce("serving", "a", b"other", 600)
    wait_for(lambda: "b" not in store.members("ingest"))
    assert store.members("ingest") == {"a": b"\xffnew"}
    store.announce("ingest", "a", b"", 0)
    assert (store.members("ingest"), store.members("serving")) == ({}, {"a": b"other"})


def test_a_lease_has_one_holder_until_it_is_given_up_or_lapses(store):
    assert store.lease("train", "a", 600)
    assert store.lease("train", "a", 600)
    assert store.lease("label", "b", 600)
    assert not store.lease("train", "b", 0)
    assert not store.lease("train", "b", 600)
    assert store.lease("train", "a", 0)
    assert store.lease("train", "b", 0.05)
    wait_for(lambda: store.lease("train", "a", 600))
    assert not store.lease("train", "b", 600)


def test_of_rivals_for_a_lease_on_a_new_store_exactly_one_wins(settings):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda holder: open_store(settings).lease("train", holder, 600), "abcdefgh"))
    assert won.count(True) == 1


def test_prefixes_keep_two_installations_on_one_redis_apart(redis_server):
    ours, theirs = RedisStore(redis_server.url, "ours:"), RedisStore(redis_server.url, "theirs:")
    ours.put({"a": b"1"})
    ours.announce("ingest", "a", b"", 600)
    ours.lease("train", "a", 600)
    assert (theirs.get("a"), theirs.members("ingest"), theirs.lease("train", "b", 600)) == (None, {}, True)


def test_redis_is_unavailable_while_down_and_is_found_again(redis_server):
    store = RedisStore(redis_server.url, "")
    store.put({"a": b"1"})
    redis_server.stop()
    for call in (lambda: store.get("a"), lambda: store.put({"a": b"1"}), lambda: store.members("ingest")):
        with pytest.raises(UnavailableError, match="Redis"):
            call()
    redis_server.start()
    store.put({"a": b"2"})
    assert wait_for(lambda: value_if_available(store, "a")) == b"2"


def test_after_redis_hangs_once_reads_fail_without_asking_it(redis_server):
    store = RedisStore(redis_server.url, "")
    store.put({"a": b"1"})
    redis_server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(UnavailableError, match="Timeout") as asked:
        store.get("a")
    with pytest.raises(UnavailableError, match="Timeout") as spared:
        store.get("a")
    assert asked.value.__cause__ is not None
    assert spared.value.__cause__ is None
    redis_server.process.send_signal(signal.SIGCONT)
    assert wait_for(lambda: value_if_available(store, "a")) == b"1"


def test_redis_errors_keep_the_password_out(redis_server):
    for url in (f"redis://user:hunter2@127.0.0.1:{redis_server.port}", "redis://user:hunter2/@127.0.0.1"):
        with pytest.raises(WarmrankError, match=r"(?i)redis") as failure:
            RedisStore(url, "").get("a")
        assert "hunter2" not in str(failure.value)


def value_if_available(store, key):
    with suppress(UnavailableError):
        return store.get(key)
