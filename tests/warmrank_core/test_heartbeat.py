import subprocess
import sys

from tests.services import running
from warmrank_core.heartbeat import Heartbeat, reports
from warmrank_core.storage.sqlite_store import SqliteStore

HOLDER = """
import sys, pathlib
from warmrank_core.heartbeat import Heartbeat
from warmrank_core.storage.sqlite_store import SqliteStore
with Heartbeat(SqliteStore(pathlib.Path(sys.argv[1])), "ingest", lease="joiner") as heartbeat:
    print(heartbeat.holds_lease, flush=True)
    sys.stdin.read()
"""


def test_a_lease_is_taken_at_once_from_a_killed_holder_but_not_from_a_living_one(tmp_path):
    store = SqliteStore(path := tmp_path / "store.sqlite")
    with running(
        [sys.executable, "-c", HOLDER, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline() == b"True\n"
        with Heartbeat(store, "ingest", lease="joiner") as rival:
            assert not rival.holds_lease and len(reports(store)) == 2
    with Heartbeat(store, "ingest", lease="joiner") as successor:
        assert successor.holds_lease and reports(store) == [successor.report]
    assert reports(store) == []
