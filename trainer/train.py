"""Training a candidate on an outline of examples, a bounded chunk at a time."""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from registry.records import FeatureRows
from trainer.layers import drop_layers
from trainer.learn import Course
from trainer.model import Model
from trainer.share import Chunk, own, read_share
from trainer.team import ALONE, Team
from trainer.vocabulary import RowChanges, count_by_owner
from warmrank_core.arrays import Array
from warmrank_core.columns import to_numpy
from warmrank_core.examples.reader import Examples
from warmrank_core.examples.tapes import Tapes
from warmrank_core.features.spec import cross_name
from warmrank_core.settings import Settings

CHUNK_EXAMPLES = 500_000
# A new model learns this share first, so that the crosses proposed from it can learn from the rest.
_FIRST_SHARE, _MIN_FIRST_EXAMPLES = 1 / 3, 20_000
_PROBE_REQUESTS = 64


class Trained(NamedTuple):
    changes: RowChanges
    # A few of the last examples and the network's own logits for them, to check the artefact against.
    probe: Examples
    probe_logits: Array


def train(
    model: Model,
    tapes: Tapes,
    labels: pa.Table | None,
    settings: Settings,
    on_progress: Callable[[int], None] | None = None,
    team: Team = ALONE,
) -> Trained:
    """One pass: a second over the same clicks only memorises them. Only a team's leader needs the outline."""
    if not settings.model.carry_layers:
        drop_layers(model)
    changes: RowChanges = defaultdict(Counter)
    columns = (np.zeros(0) if labels is None else to_numpy(labels[name]) for name in ("position", "examples"))
    whole = Chunk(*(team.leaders_array(column.astype(np.int64)) for column in columns))
    network = None
    for chunk in _chunks(whole, not model.memory.examples):
        lesson, share = read_share(tapes, chunk, team, settings.model.action_weights)
        course = Course(model, lesson, settings, changes, share, network)
        network = course.network
        course.study()
        probe = Chunk(*(own(column, team)[-_PROBE_REQUESTS:] for column in chunk))
        probe_logits = course.logits(np.arange(len(lesson.labels) - probe.sizes.sum(), len(lesson.labels)))
        course.finish()
        if on_progress:
            on_progress(share.examples)
        del course, lesson, share
        gc.collect()  # a graph that was replaced holds its variables in reference cycles
    team.part()
    return Trained(changes, Examples(tapes, probe.positions), probe_logits)


def _chunks(whole: Chunk, is_new_model: bool) -> Iterator[Chunk]:
    first = int(len(whole.sizes) * _FIRST_SHARE)
    is_cut = is_new_model and _MIN_FIRST_EXAMPLES <= whole.sizes[:first].sum() < CHUNK_EXAMPLES
    for positions, sizes in zip(*(np.split(it, [first] if is_cut else []) for it in whole), strict=True):
        ends = np.cumsum(sizes)
        starts = np.flatnonzero(np.diff((ends - 1) * -(-ends[-1] // CHUNK_EXAMPLES) // ends[-1])) + 1
        yield from map(Chunk, np.split(positions, starts), np.split(sizes, starts))


def rows_by_feature(model: Model, changes: RowChanges) -> tuple[FeatureRows, ...]:
    kinds = {feature.name: feature.kind for feature in model.spec.features}
    presence = {feature.name: feature.presence for feature in model.spec.features}
    names = [*kinds, *map(cross_name, model.spec.crosses)]
    totals = Counter(count_by_owner(model.wide.columns["owner"], names))
    totals.update(count_by_owner(model.embedding.columns["owner"], names))
    return tuple(
        FeatureRows(
            name,
            kinds.get(name, "cross"),
            max(0, totals[name] - changes[name]["added"]),
            changes[name]["added"],
            changes[name]["expired"],
            presence.get(name, 1.0),
        )
        for name in names
    )
