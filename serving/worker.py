"""One process of a server."""

import os
import signal

from starlette.applications import Starlette

from serving.app import create_app
from serving.catalogue_follower import Copy
from warmrank_core.load_settings import load_settings
from warmrank_core.orphans import when_parent_ends
from warmrank_core.role_log import start_logging

# Set in the process that workers are forked from.
inherited_catalogue: Copy | None = None


def worker_app() -> Starlette:
    settings = load_settings()
    start_logging("serving", settings.monitoring)
    # A worker that nobody can stop would keep the port.
    when_parent_ends(lambda: os.kill(os.getpid(), signal.SIGTERM))
    return create_app(settings, inherited_catalogue)
