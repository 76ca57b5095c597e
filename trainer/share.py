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


class Share(NamedTuple):
    """How a worker's lesson relates to the chunk that its team learns."""

    team: Team
    # In the whole chunk.
    examples: int
    # What the leader chooses features and crosses by. The others have none.
    sample: Lesson | None
    # For each of the lesson's examples, its row in that sample, or -1.
    sample_rows: Array


def undivided(lesson: Lesson) -> Share:
    return Share(ALONE, len(lesson.labels), lesson, np.arange(len(lesson.labels)))


def own(of_impressions: Array, team: Team) -> Array:
    """Workers take turns, so that their batches together cover the same time as one worker's would."""
    return of_impressions[team.rank :: team.size]


def read_share(
    tapes: Tapes, chunk: Chunk, team: Team, action_weights: Mapping[str, float]
) -> tuple[Lesson, Share]:
    examples = Examples(tapes, own(chunk.positions, team))
    none = examples.labels[:0]
    lesson = (
        from_examples(examples, action_weights)
        if len(examples)
        else Lesson(examples.situation, none, none, none, examples.documents, None)
    )
    total = int(chunk.sizes.sum())
    stride = min(team.size, max(1, total // _SAMPLE_EXAMPLES))
    sample = lesson if team.leads else None
    if team.leads and stride < team.size:
        sample = from_examples(Examples(tapes, chunk.positions[::stride]), action_weights)
    sampled = chunk.sizes * (np.arange(len(chunk.sizes)) % stride == 0)
    sizes, ends = own(chunk.sizes, team), own(np.cumsum(sampled), team)
    rows = np.arange(sizes.sum()) + np.repeat(ends - np.cumsum(sizes), sizes)
    rows[np.repeat(own(sampled, team) == 0, sizes)] = -1
    return lesson, Share(team, total, sample, rows)
