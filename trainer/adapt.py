"""Readying a model for a lesson: its features and crosses, a new model's biases, and its step sizes."""

import math

import numpy as np
from msgspec.structs import replace

from trainer.discover import Discovery
from trainer.layers import INITIAL_ACCUMULATOR
from trainer.lesson import Lesson
from trainer.model import BIASES, Model
from trainer.positions import estimate_position_weights
from trainer.pretrained import Pretrained
from trainer.team import Team
from trainer.vocabulary import INITIAL_EMBEDDING_ACCUMULATOR, INITIAL_WIDE_ACCUMULATOR
from warmrank_core.features.bags import field_key
from warmrank_core.features.spec import Feature, Spec
from warmrank_core.model.artefact import Header
from warmrank_core.settings import ModelSettings, Settings


def adapted_header(
    model: Model, lesson: Lesson, settings: Settings, pretrained: dict[str, Pretrained]
) -> Header:
    """The features, crosses and layers that the model is to have for this lesson."""
    usual_rate = model.spec.usual_rate if model.dense else float(np.clip(lesson.labels.mean(), 1e-4, 1))
    first_us, last_us = lesson.span_us or (0, 0)
    model.memory.first_us = min(
        first_us, first_us if model.memory.first_us is None else model.memory.first_us
    )
    discovery = Discovery(lesson, settings.features, usual_rate)
    known = tuple(map(discovery.refitted, model.spec.features))
    found = discovery.features(known, model.memory.kept_out, last_us - model.memory.first_us)
    features = tuple(
        replace(f, embedding_dim=_embedding_dim(f, model, discovery, settings, pretrained)) for f in found
    )

    names = {feature.name for feature in features}
    proposed = model.memory.proposed_crosses[: settings.features.max_proposed_crosses]
    crosses = {frozenset(c): c for c in (*proposed, *settings.features.crosses) if c and names.issuperset(c)}
    spec = Spec(features, () if settings.model.kind == "deep" else tuple(crosses.values()), usual_rate)
    hidden = () if settings.model.kind == "wide" else settings.model.hidden
    with_factors = settings.model.factorisation_machine and bool(hidden)
    return Header(spec, hidden, with_factors, model.header.usual_position_weight)


def _embedding_dim(
    feature: Feature,
    model: Model,
    discovery: Discovery,
    all_settings: Settings,
    pretrained: dict[str, Pretrained],
) -> int:
    settings, declared = all_settings.model, all_settings.features.declare.get(feature.name)
    if feature.kind == "number" or settings.kind == "wide":
        return 0
    if feature.name in pretrained:
        return int(pretrained[feature.name].embeddings.shape[1])
    if declared and declared.embedding_dim:
        return declared.embedding_dim
    if settings.embedding_rule is None:
        return settings.embedding_dim
    rows = int((model.embedding.columns["owner"] == field_key(feature.name)).sum())
    values = feature.hash_buckets or max(rows, discovery.distinct_values(feature), 1)
    return max(feature.embedding_dim if rows else 1, math.ceil(settings.embedding_rule * values**0.25))


def start_from_base_rates(model: Model, lesson: Lesson | None, team: Team) -> None:
    """Only the team's leader has a lesson to take them from."""
    if lesson and model.memory.loss == "logistic":
        positives = float(lesson.labels.sum())
        model.dense["bias"] = np.array(
            np.log((positives + 1) / (len(lesson.labels) - positives + 1)), np.float32
        )
        if lesson.positions.any():
            items = lesson.situation.item_of_row
            model.dense["position"] = estimate_position_weights(items, lesson.positions, lesson.labels)
    for name in BIASES:
        own = model.dense[name]
        model.dense[name] = team.leaders_array(own.ravel()).reshape(own.shape)


def fade_accumulators(model: Model, settings: ModelSettings) -> None:
    """Left to grow, they would shrink every step until learning stalled."""
    fading = np.float32(1 - 1 / settings.memory_runs)
    for table, initial in (
        (model.embedding, INITIAL_EMBEDDING_ACCUMULATOR),
        (model.wide, INITIAL_WIDE_ACCUMULATOR),
    ):
        accumulator = table.columns["accumulator"]
        accumulator *= fading
        accumulator += (1 - fading) * np.float32(initial)
    model.dense_accumulators = {
        name: array * fading + (1 - fading) * np.float32(INITIAL_ACCUMULATOR)
        for name, array in model.dense_accumulators.items()
    }
