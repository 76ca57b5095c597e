"""One role at a time on a given data folder, for the tests of pages and metrics."""

from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from tests.services import wait_for
from tests.system import deployment


def environment(home, **settings):
    return deployment.environment(home=home, **settings)


@contextmanager
def _site(home, settings):
    with TemporaryDirectory() as logs, deployment.Deployment(Path(logs), home=home, **settings) as site:
        yield site


@contextmanager
def role(home, *arguments, **settings):
    with _site(home, settings) as site:
        yield site.start(*arguments).process


def answer_of(url, **options):
    def answer():
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False, **options)

    return wait_for(answer, what=url)


@contextmanager
def server(home, **settings):
    """A client that opens a connection for each call."""
    with _site(home, settings) as site:
        site.up("serve")
        site.http.headers["Connection"] = "close"
        yield site.http
