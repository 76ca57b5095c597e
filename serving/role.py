"""The serving role."""

import logging
import os

import uvicorn
from starlette.applications import Starlette
from uvicorn.supervisors import Multiprocess

from serving.address import local_url, noting_address
from serving.app import create_app
from serving.listener import listen
from serving.preflight import check_before_serving
from warmrank_core.load_settings import as_environment, load_settings
from warmrank_core.role_log import start_logging
from warmrank_core.settings import Settings

logger = logging.getLogger(__name__)


def serve(settings: Settings) -> None:
    check_before_serving(settings)
    listener = listen(settings.serving)
    url = local_url(settings.serving.host, listener.getsockname()[1])
    os.environ.update(as_environment(settings))
    config = uvicorn.Config(
        "serving.role:worker_app",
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
            Multiprocess(config, [listener]).run()


def worker_app() -> Starlette:
    settings = load_settings()
    start_logging("serving", settings.monitoring)
    return create_app(settings)
