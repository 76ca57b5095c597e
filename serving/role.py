"""The serving role."""

import logging
import multiprocessing
import os
import socket

import uvicorn
import uvicorn._subprocess
from uvicorn.supervisors import Multiprocess

from serving.address import local_url, noting_address
from serving.listener import listen
from serving.preflight import check_before_serving
from warmrank_core.load_settings import as_environment
from warmrank_core.settings import Settings

# Arrow's own allocators keep what loading the catalogue has freed, and one of them starts a thread.
_LEAN_ARROW = {"ARROW_DEFAULT_MEMORY_POOL": "system", "JE_ARROW_MALLOC_CONF": "background_thread:false"}
# Left alone, glibc keeps tens of megabytes that a worker has freed, for each of its threads.
_LEAN_WORKERS = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(4 << 20),
}
logger = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    os.environ.update(_LEAN_ARROW | dict(os.environ) | as_environment(settings))
    check_before_serving(settings)
    listener = listen(settings.serving)
    url = local_url(settings.serving.host, listener.getsockname()[1])
    config = uvicorn.Config(
        "serving.worker:worker_app",
        factory=True,
        workers=settings.serving.workers,
        log_config=None,
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        lifespan="on",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    with noting_address(settings, url):
        logger.info("listening on %s", url)
        if settings.serving.workers == 1:
            uvicorn.Server(config).run([listener])
        else:
            _run_workers(config, listener)


def _run_workers(config: uvicorn.Config, listener: socket.socket) -> None:
    """Uvicorn would start each afresh. Forked from one process that has loaded the code, they share it."""
    os.environ.update(_LEAN_WORKERS | dict(os.environ))
    os.environ["PYTHONSAFEPATH"] = "1"  # or that process would import from the working folder
    forking = multiprocessing.get_context("forkserver")
    forking.set_forkserver_preload(["serving.preloaded"])
    uvicorn._subprocess.spawn = forking  # type: ignore[assignment]
    Multiprocess(config, [listener]).run()
