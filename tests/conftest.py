"""Fixtures for real services. A missing program skips its tests, except in CI, where it fails them."""

import fcntl
import os
import shutil
import uuid
from pathlib import Path

import pytest

from tests import services
from tests.system import deployment


def pytest_collection_modifyitems(items):
    """The long tests go first, so that parallel workers finish together."""
    items.sort(key=lambda item: item.path.parent.name not in ("system", "storage"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skipping_without_program())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skipping_without_program())


def _skipping_without_program():
    try:
        return (yield)
    except services.MissingProgramError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


@pytest.fixture
def free_port():
    """Call it for a port on 127.0.0.1 that nothing listens on."""
    return services.free_port


@pytest.fixture
def kafka_settings():
    with services.kafka() as settings:
        yield settings


@pytest.fixture
def redis_server():
    with services.redis() as server:
        yield server


@pytest.fixture(scope="session")
def s3_variables():
    with services.seaweedfs("warmrank") as variables:
        yield variables


@pytest.fixture
def s3_home(s3_variables, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3_variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return f"s3://warmrank/{uuid.uuid4().hex}"


@pytest.fixture
def site(tmp_path):
    """A deployment with an empty home, where nothing runs yet."""
    with deployment.Deployment(tmp_path, **deployment.BRISK) as site:
        yield site


@pytest.fixture(scope="session")
def trained_home(tmp_path_factory):
    """The data folder of a stopped `up` that has promoted version 1 from examples/events.jsonl. Copy it."""
    base = tmp_path_factory.getbasetemp()
    # Parallel workers have their folders side by side, and the first of them trains for all.
    home = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trained-home"
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not home.exists():
            with deployment.Deployment(tmp_path_factory.mktemp("trained"), **deployment.BRISK) as site:
                up = site.up()
                site.run("push", deployment.SAMPLE)
                site.wait_for_version(1)
                up.stop()
            site.home.rename(home)
    return home


@pytest.fixture
def trained_site(site, trained_home):
    shutil.copytree(trained_home, site.home)
    return site


@pytest.fixture(scope="session")
def chromium():
    return services.program("chromium", "chromium-browser", "google-chrome")


@pytest.fixture(scope="session")
def shared_data():
    """The public data sets, which are no part of the repository."""
    folder = Path(os.environ.get("WARMRANK_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip(f"no data sets in {folder}; set WARMRANK_TEST_DATA")
    return folder
