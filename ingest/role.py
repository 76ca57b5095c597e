"""The ingest role. Every replica lands events; the one that holds the lease also joins them."""

import logging
import threading
from contextlib import closing, suppress

from ingest.commits import OvertakenError
from ingest.joiner import CACHE_BYTES, Joiner
from ingest.joiner_process import REACHING_RAY, JoinerProcess
from ingest.land import Lander
from warmrank_core.clock import BEGINNING_US, now_us
from warmrank_core.collector import collect_rarely
from warmrank_core.errors import UnavailableError, WarmrankError
from warmrank_core.examples.manifest import INBOX, manifests
from warmrank_core.heartbeat import Heartbeat, reports
from warmrank_core.role_log import reporting_failure
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files, open_log, open_store
from warmrank_core.storage.parts import PartReader

_JOIN_EVERY_S, _RETRY_S = 0.5, 1.0
_LANDING, _PUBLISHING = "landing", "publishing profiles"
logger = logging.getLogger(__name__)


class IngestRole:
    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings, self._stop = settings, stop
        # The cache is for the joiner, which on Ray has its own.
        self._parts = PartReader(open_files(settings), 0 if settings.ray.address else CACHE_BYTES)
        self._log, self._store = open_log(settings), open_store(settings)
        self._heartbeat = Heartbeat(self._store, "ingest", lease="joiner")
        report = self._heartbeat.report
        report.window_s, report.settle_s = settings.join.window_s, settings.join.settle_s
        self._joiner: Joiner | JoinerProcess | None = None
        # Wrong settings and unreadable data stop the role here, and not over and over in its threads.
        manifests(self._parts.files).head()
        with closing(self._log.reader()) as reader:
            Lander(reader, self._parts, settings.kafka)

    def run(self) -> None:
        collect_rarely()
        with self._heartbeat, closing(self._log):
            logger.info("landing and joining events")
            lander = threading.Thread(target=self._land_on, name="lander", daemon=True)
            lander.start()
            while not self._stop.is_set():
                busy = False
                with reporting_failure(self._heartbeat.report, "joining"):
                    busy = self._join()
                self._stop.wait(0 if busy else _JOIN_EVERY_S)
            self._drop_joiner()
            lander.join(timeout=5)

    def _land_on(self) -> None:
        report = self._heartbeat.report
        while not self._stop.is_set():
            # A new reader starts from the last commit, so what a failed step had polled is delivered again.
            with closing(self._log.reader()) as reader:
                lander, working = Lander(reader, self._parts, self._settings.kafka), True
                while working and not self._stop.is_set():
                    working = False
                    with reporting_failure(report, _LANDING):
                        poll = lander.step()
                        report.read_until_us, report.lag, working = poll.read_until_us, poll.lag, True
                        for gap in poll.gaps:
                            logger.error("events were lost: %s", gap)
            self._wait_for_the_home()

    def _wait_for_the_home(self) -> None:
        """Or this replica would take partitions from the group that it cannot land."""
        while not self._stop.wait(_RETRY_S):
            with suppress(WarmrankError):
                self._parts.files.exists(INBOX)
                return

    def _join(self) -> bool:
        if not self._heartbeat.holds_lease:
            self._drop_joiner()
            return False
        self._joiner = joiner = self._joiner or self._new_joiner()
        try:
            busy = joiner.step(now_us(), self._read_until_us())
        except Exception as error:
            self._drop_joiner()
            if isinstance(error, OvertakenError):
                return False
            raise
        with reporting_failure(self._heartbeat.report, _PUBLISHING):
            joiner.publish(self._store)
        return busy

    def _new_joiner(self) -> Joiner | JoinerProcess:
        if self._settings.ray.address:
            return JoinerProcess(self._settings, self._heartbeat.report)
        return Joiner(self._parts, self._settings)

    def _drop_joiner(self) -> None:
        """Its failures go with it: a stand-by would never see them end."""
        if self._joiner is None:
            return
        if isinstance(self._joiner, JoinerProcess):
            self._joiner.close()
        self._joiner, report = None, self._heartbeat.report
        report.errors = {
            part: error for part, error in report.errors.items() if part not in (_PUBLISHING, REACHING_RAY)
        }

    def _read_until_us(self) -> int:
        """The whole group of landers has landed all that reached the log before then.

        Any of them can tell, so a joiner that has lost the log goes by the others.
        """
        known = [own := self._heartbeat.report]
        if _LANDING in own.errors:
            with suppress(UnavailableError):
                known += reports(self._store)
        return max(report.read_until_us or BEGINNING_US for report in known)
