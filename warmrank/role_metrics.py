"""A `/metrics` port for ingest and the trainer, open to whoever the server is open to."""

import threading
from collections.abc import Iterator

import uvicorn
from msgspec.structs import replace
from prometheus_client import PROCESS_COLLECTOR, Metric
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from registry.metrics import ingest_metrics, trainer_metrics
from registry.registry import Registry
from serving.access import Access
from serving.listener import listen
from serving.metrics import metrics_response
from warmrank_core.clock import now_us
from warmrank_core.errors import WarmrankError
from warmrank_core.examples.manifest import latest, manifests
from warmrank_core.heartbeat import RoleName, RoleReport, reports
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files, open_store


def serve_metrics(role: RoleName, settings: Settings, port: int) -> None:
    """Serves in a thread, until the process ends."""
    access, files, store = Access(settings.serving), open_files(settings), open_store(settings)
    registry, commits, blank = Registry(files), manifests(files), RoleReport(role)
    try:
        listener = listen(replace(settings.serving, port=port))
    except (WarmrankError, OverflowError):
        raise WarmrankError(
            f"cannot serve the {role}'s metrics on {settings.serving.host}:{port}; "
            "choose another monitoring.metrics_port"
        ) from None

    def collect() -> Iterator[Metric]:
        ours = (it for it in reports(store) if (it.role, it.host, it.pid) == (role, blank.host, blank.pid))
        report = next(ours, blank)
        if role == "ingest":
            yield from ingest_metrics(report, latest(commits), now_us())
        else:
            yield from trainer_metrics(report, registry)
        yield from PROCESS_COLLECTOR.collect()

    def metrics(request: Request) -> Response:
        access.check(request, "client")
        try:
            return metrics_response(collect())
        except WarmrankError as error:
            return Response(str(error), 503, media_type="text/plain")

    app = Starlette(routes=[Route("/metrics", metrics)])
    config = uvicorn.Config(app, log_config=None, log_level="warning", server_header=False, lifespan="off")
    threading.Thread(
        target=uvicorn.Server(config).run, args=([listener],), name="metrics", daemon=True
    ).start()
