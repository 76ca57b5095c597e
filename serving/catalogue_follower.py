"""Keeping a server's catalogue in step with ingest's, a little at a time between requests."""

import asyncio
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from serving.memory import give_back_freed_memory
from warmrank_core.arrays import Array, with_room
from warmrank_core.examples.manifest import Manifest, manifests
from warmrank_core.examples.tapes import Tapes
from warmrank_core.features.bags import Document
from warmrank_core.features.catalogue import ITEM_COLUMNS, Catalogue
from warmrank_core.storage.parts import PartReader
from warmrank_core.storage.seams import Files

# Each turn keeps the event loop for well under a millisecond.
_ROWS_A_TURN = 256
_SPARE_ITEMS = 200_000
_CACHE_BYTES = 8 << 20
_CHANGES_REMEMBERED = 2048


class Position(NamedTuple):
    """How far the catalogue has followed the tapes."""

    generation: int
    items: int
    item_counts: int


class Copy:
    """A catalogue, and how far into one generation's tapes it has got."""

    def __init__(self, generation: int) -> None:
        self.catalogue, self.generation = Catalogue(), generation
        self.read_to = {"items": 0, "item_counts": 0}
        self.tape_rows = np.zeros(0, np.int64)
        # A ring with the item of each of the latest rows of the items tape.
        self.changes = np.full(_CHANGES_REMEMBERED, -1)

    def apply(self, tape: str, start: int, table: pa.Table) -> None:
        if tape == "items":
            rows = self.catalogue.apply_items(table)
            self.tape_rows = with_room(self.tape_rows, len(self.catalogue), -1)
            self.tape_rows[rows] = tape_rows = start + np.arange(len(rows))
            self.changes[tape_rows % _CHANGES_REMEMBERED] = rows
        else:
            self.catalogue.apply_counts(table)
        self.read_to[tape] = start + len(table)


class CatalogueFollower:
    def __init__(self, files: Files, inherited: Copy | None = None) -> None:
        """A forked worker goes on from its parent's copy, and so shares what does not change."""
        self._journal, self._reader = manifests(files), PartReader(files, _CACHE_BYTES)
        self._tapes = Tapes(self._reader, Manifest())
        self.copy, self._inherited = Copy(-1), inherited
        self._caught_up_with: Manifest | None = None

    @property
    def catalogue(self) -> Catalogue:
        """A different object after a rebuild, with rows of its own."""
        return self.copy.catalogue

    @property
    def position(self) -> Position:
        return Position(self.copy.generation, **self.copy.read_to)

    def remembers(self, position: Position) -> bool:
        """Whether `changed_since` still has every item."""
        return self.copy.read_to["items"] - position.items <= _CHANGES_REMEMBERED

    def changed_since(self, position: Position) -> Array:
        """The items that were added or changed, latest first."""
        end = self.copy.read_to["items"]
        tape_rows = np.arange(end, max(position.items, end - _CHANGES_REMEMBERED), -1) - 1
        rows = self.copy.changes[tape_rows % _CHANGES_REMEMBERED]
        return rows[rows >= 0]

    @property
    def tape_rows(self) -> Array:
        """Each item's row on the items tape. It is negative, or past the end, for one that is not listed."""
        return self.copy.tape_rows[: len(self.catalogue)]

    def is_listed(self, rows: Array) -> Array:
        """False for items that only rank calls have named."""
        self.copy.tape_rows = with_room(self.copy.tape_rows, len(self.catalogue), -1)
        return self.copy.tape_rows[rows] >= 0

    def fields(self, rows: Array) -> list[Document]:
        """The items' fields in plain text, read from the tape."""
        texts: list[str | None] = [None] * len(rows)
        known = np.flatnonzero(
            self.is_listed(rows) & (self.copy.tape_rows[rows] >= self._tapes["items"].start)
        )
        found = self._tapes.take("items", self.copy.tape_rows[rows[known]], ["fields"])["fields"].to_pylist()
        for place, text in zip(known.tolist(), found, strict=True):
            texts[place] = text
        return [msgspec.json.decode(text or "{}") for text in texts]

    async def refresh(self) -> None:
        manifest = (await asyncio.to_thread(self._journal.head))[1]
        # In mid-rebuild the tapes describe the past.
        if manifest is None or manifest is self._caught_up_with or manifest.rebuilding:
            return
        # If the tape has been cut beyond it, the copy may have missed that an item was withdrawn.
        if self._inherited and self._inherited.read_to["items"] >= manifest.tapes["items"].start:
            self.copy = self._inherited if self._inherited.generation == manifest.generation else self.copy
        self._inherited = None
        outgrown = len(self.catalogue) > 2 * manifest.totals.items + _SPARE_ITEMS
        copy = (
            Copy(manifest.generation)
            if outgrown or manifest.generation != self.copy.generation
            else self.copy
        )
        tapes = Tapes(self._reader, manifest)
        if copy is self.copy:
            self._tapes = tapes  # calls between the turns below read the fields of the rows taken in so far
        # What is followed is read once, so none of it is kept.
        followed = Tapes(PartReader(self._reader.files, 0), manifest)
        for tape, columns in (("items", ITEM_COLUMNS), ("item_counts", None)):
            parts = followed.scan(tape, columns, copy.read_to[tape])
            while part := await asyncio.to_thread(next, parts, None):
                start, table = part
                if copy is not self.copy:
                    await asyncio.to_thread(copy.apply, tape, start, table)
                    continue
                for offset in range(0, len(table), _ROWS_A_TURN):
                    copy.apply(tape, start + offset, table.slice(offset, _ROWS_A_TURN))
                    await asyncio.sleep(0)
        is_new = copy is not self.copy
        self.copy, self._tapes, self._caught_up_with = copy, tapes, manifest
        if is_new:
            await asyncio.to_thread(give_back_freed_memory)
