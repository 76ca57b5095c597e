"""The server's Prometheus metrics. Each worker has series of its own, so a restart resets only those."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from starlette.responses import Response

from registry.metrics import gauge, system_metrics
from registry.status import Status
from serving.traffic import BOUNDS_S, Tally
from warmrank_core.errors import WarmrankError


class _Collected(list[Metric]):
    def collect(self) -> Iterable[Metric]:
        return self


def metrics_response(metrics: Iterable[Metric]) -> Response:
    return Response(generate_latest(_Collected(metrics)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def server_metrics(tallies: Sequence[Tally], read_status: Callable[[], Status]) -> Iterator[Metric]:
    """An outage of the files must not hide the calls that are still being answered."""
    yield from _worker_metrics(tallies)
    try:
        system = list(system_metrics(read_status()))
    except WarmrankError:
        system = []
    yield gauge("status_readable", "0 when the system's metrics are missing from this scrape", bool(system))
    yield from system


def _worker_metrics(tallies: Sequence[Tally]) -> list[Metric]:
    latency = HistogramMetricFamily("warmrank_rank_seconds", "Time to answer a rank call", labels=["worker"])
    calls = CounterMetricFamily("warmrank_http_calls", "Calls answered", labels=["worker", "route", "status"])
    events = CounterMetricFamily("warmrank_http_events", "Events sent to it", labels=["worker", "outcome"])
    dropped = CounterMetricFamily("warmrank_dropped_queries", "Queries not logged", labels=["worker"])
    loaded = GaugeMetricFamily("warmrank_loaded_version", "The version that it ranks with", labels=["worker"])
    for tally in tallies:
        worker = str(tally.worker)
        buckets = zip([*map(str, BOUNDS_S), "+Inf"], accumulate(tally.rank_buckets), strict=True)
        latency.add_metric([worker], list(buckets), tally.rank_seconds)
        for route, status, count in tally.calls:
            calls.add_metric([worker, route, str(status)], count)
        events.add_metric([worker, "accepted"], tally.accepted)
        events.add_metric([worker, "refused"], tally.refused)
        dropped.add_metric([worker], tally.dropped_queries)
        if tally.loaded_version:
            loaded.add_metric([worker], tally.loaded_version)
    return [latency, calls, events, dropped, loaded]
