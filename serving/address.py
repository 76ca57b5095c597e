"""Where the server that uses a data folder listens, so that commands find it on whatever port it has."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from warmrank_core.errors import UnavailableError
from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files

DEFAULT_HOME = Settings().home
_FILE = "server-address"


class NoServerError(UnavailableError):
    def __init__(self, cause: object) -> None:
        super().__init__(f"{cause}; start one with `warmrank up`, or set WARMRANK_URL")


def local_url(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def noting_address(settings: Settings, url: str) -> Iterator[None]:
    """The note counts only while it is locked: in a back-up it names another folder's server."""
    with ExitStack() as held:
        # A full disk must not keep the server from ranking.
        with suppress(UnavailableError, OSError):
            if "://" not in settings.home:
                files = open_files(settings)
                files.delete(_FILE)
                files.create(_FILE, url.encode())
                fcntl.flock(held.enter_context(files.local_path(_FILE).open("r+b")), fcntl.LOCK_EX)
        yield


def server_url(settings: Settings) -> str:
    if settings.url:
        return (settings.url if "://" in settings.url else f"http://{settings.url}").rstrip("/")
    if "://" not in settings.home:
        with suppress(OSError), open_files(settings).local_path(_FILE).open() as note:
            try:
                fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return note.read()
            if settings.home != DEFAULT_HOME:
                raise NoServerError(f"no server is running on {settings.home}")
    return local_url(settings.serving.host, settings.serving.port)
