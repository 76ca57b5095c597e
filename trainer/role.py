"""The trainer role: each second, see whether a run is due, and hand it to a fresh process."""

import logging
import math
import threading
import time
from contextlib import closing, suppress

from apscheduler.schedulers.background import BackgroundScheduler

from registry import runs
from registry.describe import describe_decision
from registry.records import MAIN
from registry.registry import Registry
from registry.results import Scoreboard
from registry.runs import Outcome, Request
from registry.status import read_status
from trainer.canary import judge_canary
from trainer.muster import Muster
from trainer.plan import Plan, Waiting, plan_run
from trainer.process import WorkerProcess
from trainer.webhook import Webhook
from warmrank_core.clock import now_us, to_us
from warmrank_core.errors import UnavailableError, WarmrankError
from warmrank_core.examples.manifest import latest, manifests
from warmrank_core.examples.reader import open_tapes
from warmrank_core.heartbeat import Heartbeat
from warmrank_core.role_log import reporting_failure
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files, open_store

_TICK_S = 0.5
_WATCH_EVERY_S = 2
_SWEEP_EVERY_S = 600
_LEAST_RETRY_S = 2
logger = logging.getLogger(__name__)


class TrainerRole:
    def __init__(self, settings: Settings, stop: threading.Event) -> None:
        self._settings, self._stop = settings, stop
        self._files, self._store = open_files(settings), open_store(settings)
        self._registry, self._manifests = Registry(self._files), manifests(self._files)
        self._heartbeat = Heartbeat(self._store, "trainer", lease="trainer")
        self._announced = self._registry.last()[0]
        self._scoreboard = Scoreboard(self._files)
        url = settings.monitoring.webhook_url
        self._webhook = Webhook(url, stop) if url else None
        self._muster = Muster(self._store, settings.trainer, stop)
        self._spare: WorkerProcess | None = None
        self._led = False
        self._next_run_s: dict[str, float] = {}
        # For each lineage: what it waits for, and the lengths of the journals when that was found.
        self._waiting: dict[str, tuple[object, Waiting]] = {}

    def run(self) -> None:
        scheduler = BackgroundScheduler(
            timezone="UTC", job_defaults={"coalesce": True, "misfire_grace_time": None}
        )
        scheduler.add_job(self._tick, "interval", seconds=_TICK_S)
        scheduler.add_job(self._announce, "interval", seconds=_TICK_S)
        scheduler.add_job(self._judge_canary, "interval", seconds=_WATCH_EVERY_S)
        scheduler.add_job(self._watch_for_stall, "interval", seconds=_WATCH_EVERY_S)
        scheduler.add_job(self._sweep, "interval", seconds=_SWEEP_EVERY_S)
        with self._heartbeat:
            logger.info(
                "retraining when there are new examples, at most every %g s",
                self._settings.trainer.interval_s,
            )
            scheduler.start()
            self._stop.wait()
            scheduler.shutdown()
            if self._spare:
                self._spare.close()

    def _tick(self) -> None:
        report, leads = self._heartbeat.report, self._heartbeat.holds_lease
        if leads != self._led:
            # The failures of the work that it had would never be seen to end.
            self._led, report.errors = leads, {}
        if not leads:
            report.activity = None
            if self._settings.trainer.workers > 1:
                with reporting_failure(report, "lending a worker"):
                    self._lend_the_spare()
            return
        with reporting_failure(report, "scheduling"):
            self._keep_a_spare()
            with suppress(UnavailableError):
                for run, request in runs.unanswered(self._store).items():
                    runs.answer(self._store, run, self._run(request))
            for name in (MAIN, *self._settings.trainer.variants):
                if time.monotonic() >= self._next_run_s.get(name, -math.inf) and self._is_due(name):
                    self._run(Request(name))

    def _lend_the_spare(self) -> None:
        worker, report = self._keep_a_spare(), self._heartbeat.report
        if seat := self._muster.volunteer():
            self._spare, report.activity = None, "learning its portion of a run"
            with closing(worker):
                self._muster.follow(worker, seat)
            report.activity = None

    def _is_due(self, name: str) -> bool:
        manifest = self._manifests.head()[1]
        lengths = (
            self._registry.last()[0],
            manifest and (manifest.generation, manifest.rebuilding, manifest.tapes["labels"].end),
        )
        known_at, waiting = self._waiting.get(name, (None, None))
        if waiting is None or known_at != lengths:
            plan = plan_run(open_tapes(self._files), self._registry, self._settings, Request(name))
            if isinstance(plan, Plan):
                return True
            if plan.set_aside and not (waiting and waiting.set_aside) and name == MAIN:
                logger.warning("setting examples aside: %s", plan.set_aside[-1].reason)
            self._waiting[name] = lengths, (waiting := plan)
        if name == MAIN:
            self._heartbeat.report.activity = f"waiting for {waiting.reason}"
        return False

    def _run(self, request: Request) -> Outcome:
        report, interval_s = self._heartbeat.report, self._settings.trainer.interval_s
        self._next_run_s[request.lineage] = time.monotonic() + interval_s
        report.activity = "training" if request.lineage == MAIN else f"training the variant {request.lineage}"
        with closing(self._keep_a_spare()) as worker:
            self._spare = None
            outcome = self._muster.lead(worker, request)
        report.activity = f"waiting, as runs start at least {interval_s:g} s apart"
        with reporting_failure(report, f"training {request.lineage}"):
            if outcome.outcome == "failed" and not self._stop.is_set():
                self._next_run_s[request.lineage] = time.monotonic() + max(interval_s, _LEAST_RETRY_S)
                raise WarmrankError(outcome.reason)
        if outcome.index_error or outcome.outcome == "promoted":
            with reporting_failure(report, "building retrieval indexes"):
                if outcome.index_error:
                    raise WarmrankError(outcome.index_error)
        return outcome

    def _keep_a_spare(self) -> WorkerProcess:
        if self._spare is None or not self._spare.is_alive:
            if self._spare:
                self._spare.close()
            self._spare = WorkerProcess(self._settings)
        return self._spare

    def _announce(self) -> None:
        with reporting_failure(self._heartbeat.report, "following decisions"):
            for decision in self._registry.decisions(self._announced):
                self._announced += 1
                if self._heartbeat.holds_lease:
                    logger.info(
                        "%s",
                        describe_decision(decision),
                        extra={"decision": decision.kind, "version": decision.version},
                    )
                    if self._webhook:
                        self._webhook.decided(decision)

    def _judge_canary(self) -> None:
        with reporting_failure(self._heartbeat.report, "judging the canary"):
            if self._heartbeat.holds_lease:
                judge_canary(self._registry, self._scoreboard, self._settings, now_us())

    def _watch_for_stall(self) -> None:
        with reporting_failure(self._heartbeat.report, "watching for a stall"):
            if self._webhook and self._heartbeat.holds_lease:
                manifest = latest(self._manifests)
                self._webhook.watch(
                    read_status(manifest, self._registry, self._store, self._settings, now_us())
                )

    def _sweep(self) -> None:
        with reporting_failure(self._heartbeat.report, "pruning versions"):
            self._registry.sweep(now_us() - 2 * to_us(self._settings.trainer.timeout_s))
