"""One process of a server."""

import multiprocessing
import os
import signal
import threading
from multiprocessing.process import BaseProcess

from starlette.applications import Starlette

from serving.app import create_app
from serving.catalogue_follower import Copy
from warmrank_core.load_settings import load_settings
from warmrank_core.role_log import start_logging

# Set in the process that workers are forked from.
inherited_catalogue: Copy | None = None


def worker_app() -> Starlette:
    settings = load_settings()
    start_logging("serving", settings.monitoring)
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_stop_after, args=[supervisor], daemon=True).start()
    return create_app(settings, inherited_catalogue)


def _stop_after(supervisor: BaseProcess) -> None:
    """A worker that nobody can stop would keep the port."""
    supervisor.join()
    os.kill(os.getpid(), signal.SIGTERM)
