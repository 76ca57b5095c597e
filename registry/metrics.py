"""What the roles have stored, as Prometheus metrics."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from registry.registry import Registry
from registry.status import Status
from warmrank_core.examples.manifest import Manifest
from warmrank_core.heartbeat import RoleReport

_ROLES = ("ingest", "trainer", "serving")


def gauge(name: str, meaning: str, value: float | None) -> Metric:
    """Without a sample while there is no value."""
    return GaugeMetricFamily(f"warmrank_{name}", meaning, value)


def gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"warmrank_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def system_metrics(status: Status) -> Iterator[Metric]:
    """Counts are gauges here, since a rebuild starts them afresh."""
    ledger = msgspec.structs.asdict(status.ledger)
    yield gauge("received_events", "Events that ingest has landed", ledger.pop("received"))
    yield gauges("ledger_events", "What became of the events received", "cause", ledger)
    yield gauge("examples", "Labelled examples", status.examples)
    yield gauge("positive_examples", "Examples with label 1", status.positives)
    yield gauge("pending_examples", "Examples whose window is still open", status.pending_examples)
    yield gauge("lag_events", "Events in the log and not yet landed", status.lag)
    yield gauge("live_version", "The version that should be served", status.live_version)
    yield gauge("live_age_seconds", "Time since it went live", _age_s(status.live_since_us, status.now_us))
    yield gauge("stalled", "1 when learning has stopped; `warmrank status` says why", status.stalled)
    yield gauge("problems", "Problems that `warmrank status` lists", len(status.problems))
    running = {role: sum(report.role == role for report in status.roles) for role in _ROLES}
    yield gauges("role_processes", "Processes that are alive", "role", running)


def ingest_metrics(report: RoleReport, manifest: Manifest, now_us: int) -> Iterator[Metric]:
    yield _failing(report.errors)
    yield gauge("ingest_lag_events", "Events waiting in this process's partitions", report.lag)
    behind_s = _age_s(report.read_until_us, now_us)
    yield gauge("ingest_behind_seconds", "How far behind the present the log has been read", behind_s)
    yield gauge("ingest_pending_events", "Events landed and not yet joined", manifest.ledger.pending)
    since_s = _age_s(manifest.committed_us or None, now_us)
    yield gauge("ingest_commit_age_seconds", "Time since examples or profiles were committed", since_s)
    yield gauge("ingest_rebuilding", "1 during a rebuild", manifest.rebuilding)


def trainer_metrics(report: RoleReport, registry: Registry) -> Iterator[Metric]:
    state = registry.state()
    yield _failing(report.errors)
    yield gauge("trainer_training", "1 while it leads a run", (report.activity or "").startswith("training"))
    yield gauge("trainer_last_version", "The latest version, promoted or not", state.last_version)
    yield gauge("trainer_rejections", "Rejections in a row; a second clears it", state.lineage().rejections)
    yield gauge("trainer_waits", "Unclear looks by the gate since its last verdict", state.lineage().waits)
    if state.last_version:
        record = registry.version(state.last_version)
        yield gauge("trainer_run_seconds", "How long the latest version took", record.seconds)
        yield gauge("trainer_run_examples", "Examples that it trained on", record.trained_on.examples)
        measures = {
            name: getattr(record.quality, name) for name in ("auc", "ndcg", "log_loss", "calibration")
        }
        values = {name: estimate.value for name, estimate in measures.items() if estimate}
        yield gauges("trainer_quality", "Its quality on the holdout", "measure", values)


def _failing(parts: Iterable[str]) -> Metric:
    return gauges("role_failing", "Parts of this process that are failing", "part", dict.fromkeys(parts, 1))


def _age_s(since_us: int | None, now_us: int) -> float | None:
    return None if since_us is None else (now_us - since_us) / 1e6
