"""Training a candidate on an outline of examples, a bounded chunk at a time."""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from registry.records import FeatureRows
from trainer.layers import drop_layers
from trainer.learn import Course, batch_size_for
from trainer.model import Model
from trainer.portion import Chunk, own, read_portion
from trainer.team import ALONE, Team
from trainer.vocabulary import RowChanges, count_by_owner
from warmrank_core.arrays import Array
from warmrank_core.columns import to_numpy
from warmrank_core.examples.reader import Examples, chunk_starts
from warmrank_core.examples.tapes import Tapes
from warmrank_core.features.spec import cross_name
from warmrank_core.load_settings import with_overrides
from warmrank_core.settings import Settings

# Small chunks need less memory, but each copies the tables, so a chunk grows with those.
_MIN_CHUNK_EXAMPLES, _MAX_CHUNK_EXAMPLES, _ROWS_FOR_EACH_EXAMPLE = 200_000, 500_000, 10
# A new model learns this share first, so that the crosses proposed from it can learn from the rest.
_FIRST_SHARE, _MIN_FIRST_EXAMPLES = 1 / 3, 20_000
_PROBE_REQUESTS = 64


class Trained(NamedTuple):
    changes: RowChanges
    chunks: int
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
    if (total := int(whole.sizes.sum())) > _MIN_CHUNK_EXAMPLES and not settings.model.batch_size:
        settings = with_overrides(settings, {"model": {"batch_size": batch_size_for(total, team.size)}})
    network, chunks = None, list(_chunks(whole, model))
    for chunk in chunks:
        lesson, portion = read_portion(tapes, chunk, team, settings.model.action_weights)
        course = Course(model, lesson, settings, changes, portion, network)
        if network not in (None, course.network):
            network = None
            gc.collect()  # a graph holds its variables in reference cycles
        network = course.network
        course.study(slows=chunk is chunks[-1])
        probe = Chunk(*(own(column, team)[-_PROBE_REQUESTS:] for column in chunk))
        probe_logits = course.logits(np.arange(len(lesson.labels) - probe.sizes.sum(), len(lesson.labels)))
        course.finish()
        if on_progress:
            on_progress(portion.examples)
        del course, lesson, portion
    team.part()
    return Trained(changes, len(chunks), Examples(tapes, probe.positions), probe_logits)


def _chunks(whole: Chunk, model: Model) -> Iterator[Chunk]:
    rows = len(model.embedding.keys) + len(model.wide.keys)
    size = min(max(rows // _ROWS_FOR_EACH_EXAMPLE, _MIN_CHUNK_EXAMPLES), _MAX_CHUNK_EXAMPLES)
    first = int(len(whole.sizes) * _FIRST_SHARE)
    is_cut = not model.memory.examples and _MIN_FIRST_EXAMPLES <= whole.sizes[:first].sum() < size
    for positions, sizes in zip(*(np.split(it, [first] if is_cut else []) for it in whole), strict=True):
        starts = chunk_starts(sizes, size)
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
