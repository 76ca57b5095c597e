import json
from types import SimpleNamespace

import pytest

from warmrank.logs.read import read_log
from warmrank_core.events.contract import read_event
from warmrank_core.settings import FileSettings


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write


@pytest.fixture
def read(write):
    """Reads a file's content, and checks that the contract accepts every event."""

    def read(content, kind=None, name="log.csv", **options):
        path = write(content, name)
        chunks = list(read_log(f"{kind}:{path}" if kind else path, FileSettings(**options)))
        values = [value for chunk in chunks for value in chunk.events]
        for value in values:
            read_event(value)
        return SimpleNamespace(
            chunks=chunks,
            events=[json.loads(value) for value in values],
            lines=[line for chunk in chunks for line in chunk.lines],
            refused=[refusal for chunk in chunks for refusal in chunk.refused],
        )

    return read
