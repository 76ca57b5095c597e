"""All labelled examples as one Parquet file, a row each."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from warmrank_core.columns import to_numpy
from warmrank_core.examples.reader import Examples, in_chunks, outline
from warmrank_core.examples.tapes import Tapes

_CHUNK_EXAMPLES = 200_000


def export_examples(tapes: Tapes, path: Path) -> int:
    """Returns how many there are."""
    labels = outline(tapes, [(0, tapes["labels"].end)])
    # The latest impression has every column that any has had.
    last = Examples(tapes, to_numpy(labels["position"])[np.argsort(to_numpy(labels["impression"]))[-1:]])
    schema, count = last.to_table().schema, 0
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for examples in in_chunks(tapes, labels, _CHUNK_EXAMPLES):
            table = pa.concat_tables([schema.empty_table(), examples.to_table()], promote_options="default")
            writer.write_table(table.select(schema.names))
            count += len(table)
    return count
