from warmrank_core.errors import UnavailableError
from warmrank_core.heartbeat import RoleReport
from warmrank_core.role_log import reporting_failure


def test_a_lasting_failure_is_logged_once_for_each_cause_and_reported_until_it_ends(caplog):
    report = RoleReport("ingest")
    for cause in ("inbox/1a.parquet: full", "inbox/2b.parquet: full", "inbox/3c.parquet: read-only"):
        with reporting_failure(report, "landing"):
            raise UnavailableError(cause)
        assert report.errors == {"landing": cause}
    with reporting_failure(report, "landing"):
        pass
    assert report.errors == {}
    assert caplog.messages == [
        "landing failed: inbox/1a.parquet: full",
        "landing failed: inbox/3c.parquet: read-only",
        "landing works again",
    ]
