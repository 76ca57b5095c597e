"""Appending to tapes, and keeping them few in files and bounded in age."""

import pyarrow as pa

from warmrank_core.examples.manifest import HISTORY_TAPES, TAPES, Mark, Part
from warmrank_core.examples.tapes import Tapes
from warmrank_core.storage.parts import write_part

_MERGE_PARTS = 8
_SETTLED_PART_BYTES = 2 << 20
_MARKS = 30
_SNAPSHOT_SLACK_ROWS = 10_000


class TapeWriter(Tapes):
    """Changes the manifest in memory. Nobody else sees a change until the manifest is committed."""

    def append(self, name: str, table: pa.Table) -> int:
        """Returns the number of the first new row."""
        tape = self[name]
        start = tape.end
        if len(table):
            tape.parts.append(self._write(name, start, table))
            tape.end += len(table)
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
            while first and tape.parts[first - 1].size_bytes < _SETTLED_PART_BYTES:
                if (
                    len(tape.parts) - first >= _MERGE_PARTS - 1
                    and tape.parts[first - 1].size_bytes > size / 2
                ):
                    break
                first -= 1
                size += tape.parts[first].size_bytes
            if len(tape.parts) - first >= _MERGE_PARTS:
                start = max(tape.start, tape.parts[first].start)
                tape.parts[first:] = [self._write(name, start, self.read(name, start=start))]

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

    def _write(self, name: str, start: int, table: pa.Table) -> Part:
        file, size = write_part(self.reader.files, f"{TAPES}/{name}", table)
        self.reader.remember(file, table)
        return Part(file, start, len(table), size)
