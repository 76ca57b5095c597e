import pytest

from warmrank_core.errors import WarmrankError
from warmrank_core.storage.folder_files import FolderFiles
from warmrank_core.storage.journal import Journal


@pytest.fixture
def files(tmp_path):
    return FolderFiles(tmp_path)


@pytest.mark.parametrize("keep", [None, 3])
def test_the_head_is_the_last_entry_and_a_number_is_won_once(files, keep):
    writer, follower = Journal(files, "j", str, keep), Journal(files, "j", str, keep)
    assert follower.head() == (0, None)
    for number in range(1, 20):
        assert writer.append(number, f"entry {number}")
        assert not follower.append(number, "rival")
        assert follower.head() == Journal(files, "j", str, keep).head() == (number, f"entry {number}")
    assert len(files.list("j")) == (keep or 19)


def test_a_writer_that_slept_until_its_number_was_pruned_still_loses(files):
    journal = Journal(files, "j", str, keep=2)
    for number in range(1, 6):
        journal.append(number, "winner")
    assert not Journal(files, "j", str, keep=2).append(2, "sleeper")
    assert (journal.head(), len(files.list("j"))) == ((5, "winner"), 2)


@pytest.mark.parametrize(
    ("data", "message"), [(b'{"format":2,"body":[]}', "upgrade Warmrank"), (b'{"format":1,"bo', "is damaged")]
)
def test_an_entry_that_cannot_be_read_is_named(files, data, message):
    files.create("j/000000000001.json", data)
    with pytest.raises(WarmrankError, match=f"j/000000000001.json .*{message}"):
        Journal(files, "j", str).head()
