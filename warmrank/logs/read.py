"""A log file of any format as chunks of contract events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

from warmrank.logs.block import BLOCK_ROWS
from warmrank.logs.formats import read_blocks
from warmrank.logs.layout import survey_layout
from warmrank.logs.option_use import OptionUse
from warmrank.logs.source import Source
from warmrank.logs.table_events import TableEvents
from warmrank_core.settings import FileSettings

_CHUNK_BYTES = 4_000_000
_FLOOD = 50


@dataclass(frozen=True)
class Chunk:
    name: str
    # Single-line JSON, not yet checked against the contract.
    events: list[bytes]
    # Each event's line; in Parquet and JSON arrays, its row.
    lines: Sequence[int]
    refused: list[tuple[int, str]]
    progress: float


def read_files(sources: Sequence[str], options: FileSettings) -> Iterator[Chunk]:
    """The files of one command. After the last, it warns of each option that found no column."""
    use = OptionUse(options)
    for source in sources:
        yield from read_log(source, options, use)
    use.warn()


def read_log(source: str, options: FileSettings, use: OptionUse | None = None) -> Iterator[Chunk]:
    """Reads `FILE` or `KIND:FILE`. A table is read twice, so that its faults come before any event."""
    file, use = Source(source), use or OptionUse(options)
    pass_events = not (options.rename or options.ignore or options.types or options.time_format)
    table: TableEvents | None = None
    nothing_yet = True
    for block in read_blocks(file, pass_events):
        events, lines, refused = block.events, block.event_lines, block.refused
        if block.lines:
            table = table or TableEvents(survey_layout(file, options, use, read_blocks(file, pass_events)))
            made, faults = table.of(block)
            numbered = sorted([*zip(lines, events, strict=True), *made], key=itemgetter(0))
            events, lines = [event for _, event in numbered], [line for line, _ in numbered]
            refused = sorted(refused + faults)
        if nothing_yet and not events and len(refused) >= _FLOOD:
            line, cause = refused[0]
            raise file.error(f"{cause} (none of the first {len(refused):,} rows can be read)", line)
        if events or refused:
            nothing_yet = False
            yield from _within_limits(Chunk(file.name, events, lines, refused, block.progress))
    if nothing_yet:
        yield Chunk(file.name, [], [], [(1, "the file holds no rows")], 1.0)


def _within_limits(chunk: Chunk) -> Iterator[Chunk]:
    count = len(chunk.events)
    if count < 2 or (count <= 1.5 * BLOCK_ROWS and sum(map(len, chunk.events)) + count <= _CHUNK_BYTES):
        yield chunk
        return
    for half, refused in ((slice(count // 2), chunk.refused), (slice(count // 2, None), [])):
        yield from _within_limits(
            Chunk(chunk.name, chunk.events[half], chunk.lines[half], refused, chunk.progress)
        )
