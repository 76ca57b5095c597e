"""Roles as real processes on one data folder, for the tests of pages and metrics."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx

from tests.services import HOST, free_port, wait_for


def environment(home, **settings):
    """Settings are spelled as in `serving__workers=2`."""
    ours = {f"WARMRANK_{name.upper()}": str(value) for name, value in {"home": home, **settings}.items()}
    return {name: value for name, value in os.environ.items() if not name.startswith("WARMRANK_")} | ours


@contextmanager
def role(home, *arguments, **settings):
    command = [sys.executable, "-m", "warmrank", *arguments]
    with subprocess.Popen(command, env=environment(home, **settings)) as process:
        try:
            yield process
        finally:
            process.terminate()


def answer_of(url, **options):
    def answer():
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False, **options)

    return wait_for(answer, what=url)


@contextmanager
def server(home, **settings):
    """A client that opens a connection for each call."""
    url = f"http://{HOST}:{(port := free_port())}"
    with role(home, "serve", serving__port=port, **settings):
        answer_of(f"{url}/readyz")
        with httpx.Client(
            base_url=url, headers={"Connection": "close"}, trust_env=False, timeout=30
        ) as client:
            yield client
