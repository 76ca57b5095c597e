"""Dividing a chunk of examples among a team's workers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from trainer.lesson import Lesson, from_examples
from trainer.team import ALONE, Team
from warmrank_core.arrays import Array
from warmrank_core.examples.reader import Examples
from warmrank_core.examples.tapes import Tapes

# Enough for the searches for features and crosses to find what they would in the whole chunk.
_SAMPLE_EXAMPLES = 60_000


class Chunk(NamedTuple):
    """Impressions in time order: their positions, and how many examples each has."""

    positions: Array
    sizes: Array


class Portion(NamedTuple):
    """How a worker's lesson relates to the chunk that its team learns."""

    team: Team
    # In the whole chunk.
    examples: int
    # What the leader chooses features and crosses by. The others have none.
    sample: Lesson | None
    # For each of the lesson's examples: its row in that sample, or -1; and its row in the chunk.
    sample_rows: Array
    chunk_rows: Array

    def batches(self, examples: Array, steps: int) -> list[Array]:
        """This worker's part of each of the batches that one worker would make of everyone's `examples`."""
        if self.team.size == 1:
            return np.array_split(examples, steps)
        rows = self.chunk_rows[examples]
        firsts = [batch[0] for batch in np.array_split(np.sort(self.team.joined(rows)), steps)]
        return np.split(examples, np.searchsorted(rows, firsts[1:]))


def undivided(lesson: Lesson) -> Portion:
    rows = np.arange(len(lesson.labels))
    return Portion(ALONE, len(rows), lesson, rows, rows)


def own(of_impressions: Array, team: Team) -> Array:
    """Workers take turns, so that each has a part of every batch."""
    return of_impressions[team.rank :: team.size]


def read_portion(
    tapes: Tapes, chunk: Chunk, team: Team, action_weights: Mapping[str, float]
) -> tuple[Lesson, Portion]:
    lesson = from_examples(Examples(tapes, own(chunk.positions, team)), action_weights, team)
    total = int(chunk.sizes.sum())
    stride = min(team.size, max(1, total // _SAMPLE_EXAMPLES))
    sample = lesson if team.leads else None
    if team.leads and stride < team.size:
        sample = from_examples(Examples(tapes, chunk.positions[::stride]), {})
    return lesson, Portion(team, total, sample, _rows(chunk, team, stride), _rows(chunk, team, 1))


def _rows(chunk: Chunk, team: Team, stride: int) -> Array:
    """Where this worker's examples lie among those of every `stride`-th impression, or -1."""
    taken, sizes = chunk.sizes * (np.arange(len(chunk.sizes)) % stride == 0), own(chunk.sizes, team)
    rows: Array = np.arange(sizes.sum()) + np.repeat(own(np.cumsum(taken), team) - np.cumsum(sizes), sizes)
    rows[np.repeat(own(taken, team) == 0, sizes)] = -1
    return rows
