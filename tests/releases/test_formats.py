"""What a release stored must open whole, and go on as it would have."""

import json
import tarfile
from pathlib import Path

import pytest

from tests.loop import Loop
from tests.pipeline import Pipeline
from tests.releases.store import SETTINGS, rankings, sample_of_examples, small_shop
from warmrank_core.storage.journal import FORMAT


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_home_keeps_its_examples_and_scores_and_learns_on(tmp_path, monkeypatch, number):
    with tarfile.open(Path(__file__).with_name(f"format-{number}.tar.xz")) as tar:
        tar.extractall(tmp_path, filter="data")
    noted = json.loads((tmp_path / "noted.json").read_text())
    with monkeypatch.context() as patched:
        patched.setattr(Pipeline, "land", lambda *_: None)  # the home has the shop's catalogue already
        loop = Loop(tmp_path / "home", small_shop(), **SETTINGS)
    loop.now = noted["now"]

    assert sample_of_examples(loop) == noted["examples"]
    assert rankings(loop, noted["calls"]) == [pytest.approx(it, rel=1e-4) for it in noted["rankings"]]
    assert len(rankings(loop, [noted["calls"][0] | {"items": None}])[0]) == 10
    assert sample_of_examples(loop.settle()) == noted["examples_once_settled"]
    record = loop.serve_log(500).tick().record
    assert (record.status, record.parent) == ("promoted", 1)
