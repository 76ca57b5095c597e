"""The server's listening socket."""

import os
import socket

from warmrank_core.errors import WarmrankError
from warmrank_core.settings import ServingSettings


def listen(settings: ServingSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise WarmrankError(
            f"cannot listen on {settings.host}:{settings.port} ({cause}); choose another with --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
