"""Where the server that uses a data folder listens, so that commands find it on whatever port it has."""

from contextlib import suppress

from warmrank_core.settings import Settings
from warmrank_core.storage.backends import open_files

_FILE = "server-address"


def local_url(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def note_address(settings: Settings, url: str) -> None:
    if "://" not in settings.home:
        files = open_files(settings)
        files.delete(_FILE)
        files.create(_FILE, url.encode())


def server_url(settings: Settings) -> str:
    if settings.url:
        return (settings.url if "://" in settings.url else f"http://{settings.url}").rstrip("/")
    if "://" not in settings.home:
        with suppress(FileNotFoundError):
            return open_files(settings).read(_FILE).decode()
    return local_url(settings.serving.host, settings.serving.port)
