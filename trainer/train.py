"""Training a candidate on an outline of examples, a bounded chunk at a time."""

import gc
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from registry.records import FeatureRows
from trainer.layers import drop_layers
from trainer.learn import Course
from trainer.lesson import from_examples
from trainer.model import Model
from trainer.vocabulary import RowChanges, count_by_owner
from warmrank_core.arrays import Array
from warmrank_core.columns import to_numpy
from warmrank_core.examples.reader import Examples, in_chunks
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
    labels: pa.Table,
    settings: Settings,
    on_progress: Callable[[int], None] | None = None,
) -> Trained:
    """One pass: a second over the same clicks only memorises them."""
    if not settings.model.carry_layers:
        drop_layers(model)
    changes: RowChanges = defaultdict(Counter)
    parts, sizes = [labels], to_numpy(labels["examples"])
    first = int(len(labels) * _FIRST_SHARE)
    if not model.memory.examples and _MIN_FIRST_EXAMPLES <= sizes[:first].sum() < CHUNK_EXAMPLES:
        parts = [labels.slice(0, first), labels.slice(first)]
    for examples in (chunk for part in parts for chunk in in_chunks(tapes, part, CHUNK_EXAMPLES)):
        course = Course(model, from_examples(examples, settings.model.action_weights), settings, changes)
        course.study()
        probed = min(_PROBE_REQUESTS, len(examples.impressions))
        probe_logits = course.logits(np.arange(examples.offsets[-1 - probed], len(examples)))
        course.finish()
        if on_progress:
            on_progress(len(examples))
        del course, examples
        gc.collect()  # TensorFlow's graphs hold their copies of the tables in reference cycles
    return Trained(changes, Examples(tapes, to_numpy(labels["position"])[-probed:]), probe_logits)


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
