import numpy as np
import pyarrow as pa

from ingest.tape_writer import TapeWriter
from warmrank_core.examples.manifest import Manifest
from warmrank_core.examples.tapes import Tapes
from warmrank_core.storage.folder_files import FolderFiles
from warmrank_core.storage.parts import BLOCK_ROWS, PartReader


def test_a_row_keeps_its_number_through_merges_cuts_and_a_small_cache(tmp_path):
    rng, files = np.random.default_rng(0), FolderFiles(tmp_path)
    writer = TapeWriter(PartReader(files, 1 << 20), Manifest())
    for size in [BLOCK_ROWS, 2 * BLOCK_ROWS + 1, *rng.integers(0, 50, 40)]:
        writer.append("duplicates", pa.table({"event": writer["duplicates"].end + np.arange(size)}))
        writer.merge_small_parts()
    writer.cut("duplicates", 100)
    end = writer["duplicates"].end
    assert len(writer["duplicates"].parts) < 16
    rows = rng.integers(100, end, 2000)
    for tapes in (writer, Tapes(PartReader(files, 1000), writer.manifest)):
        assert tapes.take("duplicates", rows)["event"].to_pylist() == rows.tolist()
        assert tapes.read("duplicates")["event"].to_pylist() == list(range(100, end))
        assert tapes.read("duplicates", start=8190, end=8195)["event"].to_pylist() == list(range(8190, 8195))
        assert len(tapes.take("duplicates", rows[:0])) == 0
