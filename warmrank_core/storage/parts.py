"""Parquet files that are read by row number, through a cache of decoded columns."""

import os
import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from warmrank_core.clock import now_us
from warmrank_core.storage.journal import FORMAT, damaged, require_format
from warmrank_core.storage.seams import Files

BLOCK_ROWS = 8192
_FORMAT_KEY = "warmrank.format"
_OPEN_FILES = 64
_ALL_BLOCKS = -1
# Building a dictionary costs more than it saves on these.
_MOSTLY_DISTINCT = {"request_id", "request", "identity", "time_us", "fields", "query", "profile", "bag"}


def write_part(
    files: Files, folder: str, table: pa.Table, notes: Mapping[str, str] | None = None
) -> tuple[str, int]:
    """Write the table durably under a new name. Returns the name and the size in bytes."""
    name = f"{folder}/{now_us():017d}-{os.urandom(6).hex()}.parquet"
    repetitive = [
        f"{column.name}.list.element" if pa.types.is_list(column.type) else column.name
        for column in table.schema
        if column.name not in _MOSTLY_DISTINCT and column.type != pa.list_(pa.float32())
    ]
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.replace_schema_metadata({_FORMAT_KEY: str(FORMAT), **(notes or {})}),
        sink,
        row_group_size=BLOCK_ROWS,
        compression="lz4",
        use_dictionary=repetitive,
        write_statistics=False,
        write_page_checksum=True,
    )
    data = sink.getvalue()
    files.create(name, memoryview(data))
    return name, data.size


class _OpenFile(NamedTuple):
    source: pa.NativeFile
    metadata: pq.FileMetaData
    schema: pa.Schema


class PartReader:
    def __init__(self, files: Files, cache_bytes: int) -> None:
        self.files = files
        self._cache_bytes, self._held_bytes = cache_bytes, 0
        self._columns: OrderedDict[tuple[str, int, str], tuple[pa.ChunkedArray, int]] = OrderedDict()
        self._open: OrderedDict[str, _OpenFile] = OrderedDict()
        self._lock = threading.RLock()

    def remember(self, name: str, table: pa.Table) -> None:
        """Spare the next step from reading back what this one wrote."""
        # A column is kept whole, since any slice of it would hold on to all its memory.
        self._keep(name, _ALL_BLOCKS, table)

    def rows(self, name: str) -> int:
        return int(self._file(name).metadata.num_rows)

    def notes(self, name: str) -> dict[str, str]:
        return {key.decode(): value.decode() for key, value in self._file(name).schema.metadata.items()}

    def block(self, name: str, block: int, columns: Sequence[str] | None = None) -> pa.Table:
        with self._lock:
            wanted = self._file(name).schema.names if columns is None else columns
            found = {column: self._cached(name, block, column) for column in wanted}
            if missing := [column for column, values in found.items() if values is None]:
                # A `ParquetFile` that was kept would keep the bytes that it last read.
                source, metadata, _ = self._file(name)
                file = pq.ParquetFile(source, metadata=metadata, page_checksum_verification=True)
                read = file.read_row_group(block, missing, use_threads=False)
                self._keep(name, block, read)
                found.update(zip(read.column_names, read.columns, strict=True))
            return pa.table(found)

    def slice(self, name: str, start: int, end: int, columns: Sequence[str] | None = None) -> pa.Table:
        first = start // BLOCK_ROWS
        blocks = [self.block(name, block, columns) for block in range(first, (end - 1) // BLOCK_ROWS + 1)]
        return pa.concat_tables(blocks).slice(start - first * BLOCK_ROWS, end - start)

    def _cached(self, name: str, block: int, column: str) -> pa.ChunkedArray | None:
        for kept_as, start in ((block, 0), (_ALL_BLOCKS, block * BLOCK_ROWS)):
            if (key := (name, kept_as, column)) in self._columns:
                self._columns.move_to_end(key)
                return self._columns[key][0].slice(start, BLOCK_ROWS)
        return None

    def _keep(self, name: str, block: int, table: pa.Table) -> None:
        with self._lock:
            for column, values in zip(table.column_names, table.columns, strict=True):
                size = values.get_total_buffer_size() + 1000  # the Python objects count, when parts are tiny
                self._columns[name, block, column] = (values, size)
                self._held_bytes += size
            while self._held_bytes > self._cache_bytes:
                self._held_bytes -= self._columns.popitem(last=False)[1][1]

    def _file(self, name: str) -> _OpenFile:
        with self._lock:
            if name not in self._open:
                source = self.files.open(name)
                try:
                    file = pq.ParquetFile(source)
                except pa.ArrowInvalid as error:
                    raise damaged(name, error) from None
                schema = file.schema_arrow
                require_format(name, int(schema.metadata[_FORMAT_KEY.encode()]))
                self._open[name] = _OpenFile(source, file.metadata, schema)
                if len(self._open) > _OPEN_FILES:
                    self._open.popitem(last=False)[1].source.close()
            self._open.move_to_end(name)
            return self._open[name]
