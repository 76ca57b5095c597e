from registry.registry import Registry
from registry.status import read_status
from warmrank_core.clock import SECOND_US
from warmrank_core.examples.manifest import Manifest, Totals
from warmrank_core.heartbeat import Heartbeat
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files, open_store


def test_waiting_is_worded_from_ingests_settings_and_not_the_readers(tmp_path):
    settings = Settings(home=str(tmp_path))
    store, registry = open_store(settings), Registry(open_files(settings))
    ingest = Heartbeat(store, "ingest")
    ingest.report.window_s, ingest.report.settle_s = 120, 0
    with ingest:
        status = read_status(
            Manifest(totals=Totals(waiting=2, next_due_us=9 * SECOND_US)), registry, store, settings, 0
        )
    assert status.next_due_us == 9 * SECOND_US
    assert status.waiting[0].startswith("2 examples are pending until their 2 min window closes")
