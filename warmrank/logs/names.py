"""What each column is called once the options and the contract's spellings are applied."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from warmrank.logs.block import Block
from warmrank.logs.option_use import OptionUse, loosely
from warmrank.logs.source import Source
from warmrank_core.settings import FileSettings

_EVERY_KIND = {"event", "timestamp", "features"}
_REQUEST = _EVERY_KIND | {"request_id", "user_id"}
_SHOWN = {"items", "item_id", "position", "baseline_score"}
# On a row of another kind these names are plain features: a user's `position` is a job.
CONTRACT_COLUMNS = {
    "query": _REQUEST | _SHOWN | {"version", "arm"},
    "impression": _REQUEST | _SHOWN,
    "action": _REQUEST | {"item_id", "action", "position"},
    "item": _EVERY_KIND | {"item_id", "available"},
    "user": _EVERY_KIND | {"user_id"},
}
ITEM_KEYS = {"item_id", "features", "position", "baseline_score", "explored", "id", "fields"}
_CONTRACT_NAMES = frozenset().union(*CONTRACT_COLUMNS.values())
_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|")


class Namer:
    """Gives a file's columns their names, and drops those that are ignored."""

    def __init__(
        self,
        source: Source,
        options: FileSettings,
        use: OptionUse,
        spellings: Iterable[str] = _CONTRACT_NAMES,
    ) -> None:
        self._source, self._use = source, use
        self._rename = {loosely(theirs): ours for theirs, ours in options.rename.items()}
        self._ignore = set(map(loosely, options.ignore))
        self._types = {loosely(name): kind for name, kind in options.types.items()}
        self._label = options.label
        self._spellings = {loosely(name): name for name in spellings}
        # The columns met so far, from their names in the file to ours. An ignored one maps to None.
        self.names: dict[str, str | None] = {}

    def named(self, blocks: Iterable[Block]) -> Iterator[Block]:
        return map(self.apply, blocks)

    def apply(self, block: Block) -> Block:
        columns: dict[str, Sequence[str]] = {}
        for theirs, cells in block.columns.items():
            ours = self.names[theirs] = self.name(theirs)
            if ours is not None:
                columns[ours] = self._joined(ours, columns[ours], cells) if ours in columns else cells
        quoted = {ours for theirs in block.quoted if (ours := self.names.get(theirs))}
        return replace(block, columns=columns, quoted=quoted)

    def name(self, theirs: str) -> str | None:
        key = loosely(theirs)
        ours = self._rename.get(key, theirs.strip())
        self._use.meet(theirs, ours)
        if self._label and loosely(self._label) in (key, loosely(ours)):
            return self._label
        if {key, loosely(ours)} & self._ignore or _INDEX.fullmatch(ours):
            return None
        return self._spellings.get(loosely(ours), ours)

    def feature(self, theirs: str) -> str | None:
        """A key inside a `features` object keeps its spelling, unless an option names it."""
        key = loosely(theirs)
        ours = self._rename.get(key, theirs)
        self._use.meet(theirs, ours)
        dropped = {key, loosely(ours)} & self._ignore or (self._label and key == loosely(self._label))
        return None if dropped else ours

    def declared_type(self, ours: str) -> str | None:
        """What `--type` says of a column, under its old name or its new one."""
        spellings = [ours, *(theirs for theirs, name in self.names.items() if name == ours)]
        return next(filter(None, (self._types.get(loosely(name)) for name in spellings)), None)

    def _joined(self, ours: str, cells: Sequence[str], more: Sequence[str]) -> list[str]:
        """Two columns may share a name if they never disagree: kinds of event may spell it differently."""
        if any(one and other and one != other for one, other in zip(cells, more, strict=True)):
            both = " and ".join(f'"{theirs}"' for theirs, name in self.names.items() if name == ours)
            raise self._source.error(f"the columns {both} would both be {ours}; --rename or --ignore one")
        return [one or other for one, other in zip(cells, more, strict=True)]


def feature_name(column: str) -> str:
    """A column's side may be set by renaming it to `shown.NAME` or `query.NAME`."""
    return column.removeprefix("shown.").removeprefix("query.")
