import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def loops_compiled(request):
    """One run fills Numba's cache, or else every role of every parallel worker would compile the same."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        request.getfixturevalue("trained_home")
