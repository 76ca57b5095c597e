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
from serving.memory import choose_lean_allocators
from serving.preflight import check_before_serving
from warmrank_core.load_settings import as_environment
from warmrank_core.settings import Settings

logger = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    choose_lean_allocators()
    os.environ.update(as_environment(settings))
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
    os.environ["PYTHONSAFEPATH"] = "1"  # or that process would import from the working folder
    forking = multiprocessing.get_context("forkserver")
    forking.set_forkserver_preload(["serving.preloaded"])
    uvicorn._subprocess.spawn = forking  # type: ignore[assignment]
    Multiprocess(config, [listener]).run()
