"""The contract of `Files`, on a folder and on S3."""

import os
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from warmrank_core.clock import SECOND_US, now_us
from warmrank_core.errors import UnavailableError, WarmrankError
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files, open_log, open_store
from warmrank_core.storage.folder_files import FolderFiles
from warmrank_core.storage.s3_files import S3Files


@pytest.fixture(params=["folder", "s3"])
def settings(request, tmp_path):
    return Settings(
        home=request.getfixturevalue("s3_home") if request.param == "s3" else str(tmp_path / "home")
    )


@pytest.fixture
def files(settings):
    return open_files(settings)


def names(files, folder):
    return [file.name for file in files.list(folder)]


def test_a_file_is_its_chunks_however_it_is_read(files):
    numbers = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert files.create("a/b.bin", b"head", memoryview(numbers))
    expected = b"head" + numbers.tobytes()
    assert files.exists("a/b.bin")
    assert files.read("a/b.bin") == files.local_path("a/b.bin").read_bytes() == expected
    with files.open("a/b.bin") as file:
        assert (file.size(), file.read_at(3, 1), file.read_at(100, 26)) == (28, b"ead", expected[26:])


def test_an_empty_file_is_a_file(files):
    assert files.create("empty")
    assert files.read("empty") == files.open("empty").read() == files.local_path("empty").read_bytes() == b""


def test_parquet_columns_are_read_from_an_open_file(files):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"a": range(50_000), "b": range(50_000)}), sink)
    files.create("t.parquet", memoryview(sink.getvalue()))
    assert pq.read_table(files.open("t.parquet"), columns=["b"])["b"].to_pylist() == list(range(50_000))


def test_a_taken_name_keeps_its_first_bytes(files):
    assert files.create("journal/1", b"first")
    assert not files.create("journal/1", b"second")
    assert not files.create("journal/1", b"first")
    assert files.read("journal/1") == b"first"


def test_of_rival_writers_exactly_one_wins(settings):
    rivals = [open_files(settings) for _ in range(6)]
    for number, rival in enumerate(rivals):
        rival.create(f"warm-up/{number}")
    start_line = threading.Barrier(len(rivals))

    def write(number, name):
        start_line.wait()
        return rivals[number].create(name, bytes([number]) * 999)

    # SeaweedFS makes the losers of a race sleep for seconds, so the races run side by side.
    with ThreadPoolExecutor(len(rivals) * 15) as pool:
        races = {
            name: [pool.submit(write, number, name) for number in range(len(rivals))]
            for name in (f"journal/{number}" for number in range(15))
        }
    for name, attempts in races.items():
        won = [attempt.result() for attempt in attempts]
        assert won.count(True) == 1
        assert rivals[0].read(name) == bytes([won.index(True)]) * 999


def test_an_absent_file_is_not_found(files):
    files.create("a/other", b"")
    assert not files.exists("a/absent")
    assert not files.exists("a")
    for read in (files.read, files.open, files.local_path):
        with pytest.raises(FileNotFoundError):
            read("a/absent")
    files.delete("a/absent")
    assert names(files, "a") == ["a/other"]


def test_a_listing_is_deep_sorted_and_dated(files):
    assert names(files, "a") == []
    for name in ("a/2", "a/10/x", "a/1", "ab/1"):
        files.create(name, b"x")
    assert names(files, "a") == names(files, "a/") == ["a/1", "a/10/x", "a/2"]
    assert names(files, "") == ["a/1", "a/10/x", "a/2", "ab/1"]
    assert all(abs(file.modified_us - now_us()) < 600 * SECOND_US for file in files.list("a"))


def test_a_deleted_name_can_be_used_again(files):
    files.create("v/1/weights", b"old")
    files.local_path("v/1/weights")
    files.delete("v/1/weights")
    assert names(files, "v") == []
    with pytest.raises(FileNotFoundError):
        files.local_path("v/1/weights")
    assert files.create("v/1/weights", b"new")
    assert files.local_path("v/1/weights").read_bytes() == b"new"


def test_creating_listing_and_deleting_in_one_folder_do_not_trip_each_other(tmp_path):
    files = FolderFiles(tmp_path)

    def churn(name):
        for _ in range(60):
            assert files.create(name, b"x")
            assert name in names(files, "a")
            files.delete(name)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(churn, ["a/b/1", "a/b/2", "a/c/3"]))
    assert not (tmp_path / "a").exists()


def test_a_killed_writers_draft_is_never_listed_and_is_removed_once_stale(tmp_path):
    dying = (
        "import os, pathlib, sys; from warmrank_core.storage.folder_files import FolderFiles;"
        "FolderFiles(pathlib.Path(sys.argv[1])).create_from('a/1', map(os._exit, [1]))"
    )
    subprocess.run([sys.executable, "-c", dying, tmp_path], check=False)
    (draft,) = (path for path in tmp_path.rglob("*") if path.is_file())
    assert names(FolderFiles(tmp_path), "") == []
    assert draft.exists()
    os.utime(draft, (0, 0))
    assert names(FolderFiles(tmp_path), "") == []
    assert not draft.exists()


def test_a_disk_that_takes_no_more_is_named_and_nothing_is_half_written(tmp_path):
    settings = Settings(home=str(tmp_path))
    files, log, store = open_files(settings), open_log(settings), open_store(settings)
    log.append([b"accepted"])
    big = bytes(64_000_000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(big) // 2, limits[1]))
    try:
        for write in (
            lambda: files.create("a/1", big),
            lambda: log.append([big]),
            lambda: store.put({"k": big}),
        ):
            with pytest.raises(UnavailableError, match=str(tmp_path)):
                write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path for path in tmp_path.rglob("*") if path.is_file() and ".sqlite" not in path.name] == []
    log.append([b"later"])
    assert log.reader().poll(10, 0).messages[0].values == [b"accepted", b"later"]
    assert store.get("k") is None


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/x"])
def test_a_name_cannot_leave_the_folder(tmp_path, name):
    with pytest.raises(ValueError, match="outside"):
        FolderFiles(tmp_path / "home").exists(name)


def test_the_s3_cache_drops_the_least_recently_used(s3_home):
    files = S3Files(s3_home, cache_bytes=250)
    for name in "abc":
        files.create(name, name.encode() * 100)
    a, b = files.local_path("a"), files.local_path("b")
    os.utime(a, (1, 1))
    os.utime(b, (2, 2))
    files.local_path("a")
    c = files.local_path("c")
    assert (a.exists(), b.exists(), c.exists()) == (True, False, True)
    assert files.local_path("b").read_bytes() == b"b" * 100


def test_an_s3_write_that_is_retried_after_it_landed_still_counts_as_won(s3_home):
    files = S3Files(s3_home)
    files.create("warm-up")
    files._client.meta.events.register_first(
        "needs-retry.s3.PutObject", lambda attempts, **_: 0.01 if attempts == 1 else None
    )
    assert files.create("journal/1", b"mine")


def test_an_s3_server_that_ignores_the_condition_is_refused(s3_home):
    files = S3Files(s3_home)
    files._client.meta.events.register(
        "before-parameter-build.s3.PutObject", lambda params, **_: params.pop("IfNoneMatch")
    )
    with pytest.raises(WarmrankError, match="ignores If-None-Match"):
        files.create("journal/1", b"x")


def test_an_s3_server_that_is_down_is_unavailable(s3_home, monkeypatch, free_port):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(UnavailableError, match=s3_home):
        S3Files(s3_home).exists("a")


def test_a_home_on_s3_needs_kafka_and_redis():
    settings = Settings(home="s3://bucket/home")
    with pytest.raises(WarmrankError, match=r"kafka\.bootstrap_servers"):
        open_log(settings)
    with pytest.raises(WarmrankError, match=r"redis\.url"):
        open_store(settings)


def test_a_home_at_another_kind_of_url_is_not_taken_for_a_folder():
    with pytest.raises(WarmrankError, match="gs://"):
        open_files(Settings(home="gs://bucket/home"))
