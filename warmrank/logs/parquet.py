"""Parquet, a batch of rows at a time."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from warmrank.logs.block import BLOCK_ROWS, Block, cell_text
from warmrank.logs.source import OpenFile, Source


def parquet_blocks(source: Source, file: OpenFile) -> Iterator[Block]:
    try:
        table = pq.ParquetFile(file.content, buffer_size=1 << 20, pre_buffer=False)
        done = 0
        for batch in table.iter_batches(BLOCK_ROWS, use_threads=False):
            lines = range(done + 1, done + len(batch) + 1)
            done += len(batch)
            block = Block(done / table.metadata.num_rows, lines)
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                _add_column(block, name, column)
            yield block
    except pa.ArrowException as error:
        raise source.error(f"not readable as Parquet: {error}") from None


def _add_column(block: Block, name: str, column: pa.Array) -> None:
    if pa.types.is_dictionary(column.type):
        block.quoted.add(name)
        column = column.dictionary_decode()
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        block.quoted.add(name)
        block.columns[name] = pc.utf8_trim_whitespace(column).fill_null("").to_pylist()
    elif pa.types.is_integer(column.type) or pa.types.is_temporal(column.type):
        block.columns[name] = column.cast(pa.string()).fill_null("").to_pylist()
    elif pa.types.is_nested(column.type):
        block.fill([{name: value} for value in column.to_pylist(maps_as_pydicts="lossy")])
    else:
        if pa.types.is_float32(column.type):
            # By way of text, 1.99 stays 1.99 and does not become 1.9900000095.
            column = column.cast(pa.string()).cast(pa.float64())
        block.columns[name] = list(map(cell_text, column.to_pylist()))
