import threading

from ingest.role import IngestRole
from warmrank_core.errors import UnavailableError
from warmrank_core.settings import Settings


def test_a_replica_that_loses_the_lease_in_an_outage_stops_reporting_it(tmp_path, monkeypatch):
    def down(*_):
        raise UnavailableError("the store is down")

    role = IngestRole(Settings(home=str(tmp_path)), threading.Event())
    heartbeat = role._heartbeat
    monkeypatch.setattr(role._store, "get", down)
    heartbeat.holds_lease = True
    role._join()
    assert heartbeat.report.errors == {"publishing profiles": "the store is down"}

    heartbeat.holds_lease = False
    role._join()
    assert heartbeat.report.errors == {}
