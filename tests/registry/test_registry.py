"""Looking records up in a long journal."""

import pytest
from msgspec.structs import replace

from registry.records import Decision, State
from registry.registry import Registry
from trainer.tensorflow_setup import load_tensorflow
from warmrank_core.errors import NotFoundError
from warmrank_core.storage.folder_files import FolderFiles

LAST = 200


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each version is followed by a wait. At the end three are withdrawn, and 3 is brought back."""
    load_tensorflow(1)
    from tests.loop import Loop

    record = Loop(tmp_path_factory.mktemp("loop")).serve_log(2000).tick().record
    registry = Registry(FolderFiles(tmp_path_factory.mktemp("home")))
    decisions = []
    for number in range(1, LAST + 1):
        state = State(last_version=number)
        decisions.append(Decision("promoted", 0, "", state, number, replace(record, version=number)))
        decisions.append(Decision("waited", 0, "", state))
    decisions.append(Decision("rolled back", 0, "", state, 2, withdrawn=(3, 4, 199)))
    for decision in [*decisions, Decision("overridden", 0, "", state, 3)]:
        registry.decide(lambda _, decision=decision: decision)
    return registry.files


def test_a_recent_version_is_found_without_reading_the_past(files, monkeypatch):
    read, names = files.read, []
    monkeypatch.setattr(files, "read", lambda name: names.append(name) or read(name))
    assert Registry(files).version(199).rolled_back
    assert len(names) < 25


def test_versions_are_the_same_in_whatever_order_they_are_asked_for(files):
    registry = Registry(files)
    for number in (LAST + 1, 0):
        with pytest.raises(NotFoundError, match=f"the last is {LAST}"):
            Registry(files).version(number)
    backwards = [registry.version(number) for number in (200, 199, 100, 4, 3, 1)]
    assert [it.version for it in backwards if it.rolled_back] == [199, 4]
    assert [it.version for it in registry.versions() if it.rolled_back] == [4, 199]
    assert [it.version for it in Registry(files).versions(last=2)] == [199, 200]
