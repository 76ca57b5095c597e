"""Request ids for rows that have none."""

from xxhash import xxh3_128

from warmrank.logs.block import Block

_OPENING_ROWS = 1000


class RowIds:
    """A row's id is a hash of the file's opening rows and of every row up to its own.

    So identical rows differ, the file's name, packing and options do not matter, and a log that has grown
    keeps the ids of its old rows.
    """

    def __init__(self) -> None:
        self._hash = xxh3_128()
        self._opened = False

    def of(self, block: Block) -> list[str]:
        columns = (block.columns[name] for name in sorted(block.columns, key=str.casefold))
        rows = [("\x1f".join(filter(None, row)) + "\n").encode() for row in zip(*columns, strict=True)]
        if not self._opened:
            self._hash.update(b"".join(rows[:_OPENING_ROWS]))
            self._opened = True
        ids = []
        for row in rows:
            self._hash.update(row)
            ids.append("row-" + self._hash.hexdigest()[:24])
        return ids
