"""Reading the tapes that one manifest names."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from warmrank_core.arrays import Array, run_starts
from warmrank_core.examples.manifest import Manifest, Tape
from warmrank_core.examples.schemas import SCHEMAS
from warmrank_core.storage.parts import BLOCK_ROWS, PartReader

Columns = Sequence[str] | None
# A file, and the rows between which something lies in it.
Extent = tuple[str, int, int]


class Tapes:
    def __init__(self, reader: PartReader, manifest: Manifest) -> None:
        self.reader, self.manifest = reader, manifest

    def __getitem__(self, name: str) -> Tape:
        return self.manifest.tapes[name]

    def scan(
        self, name: str, columns: Columns = None, start: int = 0, end: int | None = None
    ) -> Iterator[tuple[int, pa.Table]]:
        """The kept rows of a range, a part at a time, each with the number of its first row."""
        for first, extent in self.locate(name, start, end):
            yield first, self.reader.slice(*extent, columns)

    def locate(self, name: str, start: int, end: int | None) -> Iterator[tuple[int, Extent]]:
        tape = self[name]
        for part in list(tape.parts):
            first = max(start, tape.start, part.start)
            last = min(tape.end if end is None else end, part.start + part.rows)
            if first < last:
                yield first, (part.name, first - part.start, last - part.start)

    def read(self, name: str, columns: Columns = None, start: int = 0, end: int | None = None) -> pa.Table:
        return _stack(name, [table for _, table in self.scan(name, columns, start, end)], columns)

    def take(self, name: str, rows: Array, columns: Columns = None) -> pa.Table:
        """These rows, in this order. Only the blocks that hold them are read."""
        parts = self[name].parts
        in_order = bool((rows[1:] >= rows[:-1]).all())
        order = np.arange(len(rows)) if in_order else np.argsort(rows)
        starts = np.array([part.start for part in parts], np.int64)
        owner = np.searchsorted(starts, rows[order], "right") - 1
        block, within = np.divmod(rows[order] - starts[owner], BLOCK_ROWS)
        edges = [*np.flatnonzero(run_starts(owner) | run_starts(block)), len(rows)]
        pieces = [
            self.reader.block(parts[owner[first]].name, int(block[first]), columns).take(within[first:last])
            for first, last in pairwise(edges)
        ]
        table = _stack(name, pieces, columns)
        return table if in_order else table.take(np.argsort(order))


def _stack(name: str, tables: list[pa.Table], columns: Columns) -> pa.Table:
    if not tables:
        empty = SCHEMAS[name].empty_table()
        return empty if columns is None else empty.select(columns)
    # Parts differ in their affinity columns, which follow the catalogue's fields.
    return pa.concat_tables(tables, promote_options="default").combine_chunks()
