"""Appending to tapes, and keeping them few in files and bounded in age."""

from collections.abc import Sequence

import pyarrow as pa
from msgspec.structs import replace

from ingest.shards import Shards
from warmrank_core.examples.manifest import HISTORY_TAPES, TAPES, Manifest, Mark, Part
from warmrank_core.examples.tapes import Tapes
from warmrank_core.storage.parts import PartReader, write_part

_MERGE_PARTS = 8
_SETTLED_PART_BYTES = 2 << 20
_MARKS = 30
_SNAPSHOT_SLACK_ROWS = 10_000


def draft_part(tapes: Tapes, name: str, table: pa.Table) -> Part:
    """Write rows for a tape. They are on it once `TapeWriter.adopt` has given them their numbers."""
    file, size = write_part(tapes.reader.files, f"{TAPES}/{name}", table)
    # Profiles are in memory already, and would crowd out what is read again.
    if name != "users" or size < _SETTLED_PART_BYTES:
        tapes.reader.remember(file, table)
    return Part(file, 0, len(table), size)


class TapeWriter(Tapes):
    """Changes the manifest in memory. Nobody else sees a change until the manifest is committed."""

    def __init__(self, reader: PartReader, manifest: Manifest, shards: Shards | None = None) -> None:
        super().__init__(reader, manifest)
        self.shards = shards or Shards()

    def append(self, name: str, table: pa.Table) -> int:
        """Returns the number of the first new row."""
        # Rows that are here already cost more to send to a shard than to write.
        return self.adopt(name, [draft_part(self, name, table)] if len(table) else [])

    def adopt(self, name: str, drafts: Sequence[Part]) -> int:
        """Returns the number of the first new row."""
        tape = self[name]
        start = tape.end
        for draft in drafts:
            tape.parts.append(replace(draft, start=tape.end, sharded=len(drafts) > 1))
            tape.end += draft.rows
        return start

    def cut(self, name: str, start: int) -> None:
        tape = self[name]
        tape.start = start
        tape.parts = [part for part in tape.parts if part.start + part.rows > start]

    def needs_snapshot(self, name: str, keys: int) -> bool:
        """Whether most rows of a profile tape have been replaced by later ones."""
        return self[name].end - self[name].start > 3 * keys + _SNAPSHOT_SLACK_ROWS

    def merge_small_parts(self) -> None:
        """A part is merged once those after it outweigh it, so a row is rewritten only a few times."""
        for name, tape in self.manifest.tapes.items():
            first, size = len(tape.parts), 0
            while first and not _is_settled(tape.parts[first - 1]):
                if (
                    len(tape.parts) - first >= _MERGE_PARTS - 1
                    and tape.parts[first - 1].size_bytes > size / 2
                ):
                    break
                first -= 1
                size += tape.parts[first].size_bytes
            if len(tape.parts) - first >= _MERGE_PARTS:
                start = max(tape.start, tape.parts[first].start)
                merged = draft_part(self, name, self.read(name, start=start))
                tape.parts[first:] = [replace(merged, start=start)]

    def expire(self, now_us: int, keep_us: int, first_unlabelled: int) -> bool:
        """Now and then, set a mark and cut the history at the last one old enough. True if it did."""
        marks = self.manifest.marks
        if marks and now_us - marks[-1].at_us < keep_us // _MARKS:
            return False
        marks.append(Mark(now_us, {name: self[name].end for name in HISTORY_TAPES}))
        while now_us - marks[0].at_us > keep_us and marks[0].ends["impressions"] <= first_unlabelled:
            for name, end in marks.pop(0).ends.items():
                self.cut(name, end)
        return True


def _is_settled(part: Part) -> bool:
    return part.sharded or part.size_bytes >= _SETTLED_PART_BYTES
