import os

import pytest

from ingest import lateness, segments
from tests.pipeline import Pipeline


@pytest.fixture(autouse=True)
def no_fsync(monkeypatch):
    """No test here cuts the power, and thousands of small files are written."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def pipeline(tmp_path):
    return Pipeline(tmp_path)


@pytest.fixture
def small_batches(tmp_path, monkeypatch):
    """A pipeline that joins about 30 events at a time."""
    monkeypatch.setattr(segments, "_STRETCH_WEIGHT", 8)
    return Pipeline(tmp_path, batch_weight=64)


@pytest.fixture
def never_rebuild(monkeypatch):
    monkeypatch.setattr(lateness, "_LATE_SHARE", 2)
