"""Cutting a large batch into shards, and mapping a function over them. Here that is done in this process."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, TypeVar

from warmrank_core.examples.tapes import Tapes

Result = TypeVar("Result")
# Fewer rows are done sooner than they are sent.
_MIN_ROWS = 4096


class Shards:
    count = 1

    def number_for(self, rows: int) -> int:
        return max(1, min(self.count, rows // _MIN_ROWS))

    def cut(self, rows: int) -> list[slice]:
        number = self.number_for(rows)
        return [slice(*edges) for edges in pairwise(rows * edge // number for edge in range(number + 1))]

    def map(
        self, function: Callable[..., Result], tapes: Tapes, shards: Iterable[tuple[Any, ...]]
    ) -> Iterator[Result]:
        """`function(tapes, *shard)` for each shard, in order.

        It may read the tapes and write new files, but must change nothing else, since it may run on another
        machine, and more than once. A file counts only once the manifest names it.
        """
        return (function(tapes, *shard) for shard in shards)
