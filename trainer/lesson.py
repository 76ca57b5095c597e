"""A chunk of examples in the form that learning needs, whether from events or from a flat table."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from trainer.team import ALONE, Team
from warmrank_core.arrays import Array
from warmrank_core.clock import BEGINNING_US, END_US
from warmrank_core.columns import to_numpy
from warmrank_core.examples.reader import Examples
from warmrank_core.examples.schemas import ACTION_SEPARATOR
from warmrank_core.features.bags import Document
from warmrank_core.features.situation import Situation, flat_situation


class Lesson(NamedTuple):
    situation: Situation
    labels: Array
    weights: Array
    positions: Array
    # The fields of some rows in plain text, from which features are discovered and terms are named.
    documents: Callable[[Array], list[Document]]
    # The first and last event time; None for a flat table.
    span_us: tuple[int, int] | None


def from_examples(examples: Examples, action_weights: Mapping[str, float], team: Team = ALONE) -> Lesson:
    times_us = to_numpy(examples.impressions["time_us"])
    return Lesson(
        examples.situation,
        examples.labels,
        _weights(examples, action_weights, team),
        to_numpy(examples.each("position")),
        examples.documents,
        (int(times_us.min(initial=END_US)), int(times_us.max(initial=BEGINNING_US))),
    )


def from_rows(rows: list[Document], labels: Array) -> Lesson:
    return Lesson(
        flat_situation(rows),
        labels.astype(np.float32),
        np.ones(len(rows), np.float32),
        np.zeros(len(rows), np.int32),
        lambda picked: [rows[row] for row in picked.tolist()],
        None,
    )


def _weights(examples: Examples, action_weights: Mapping[str, float], team: Team) -> Array:
    """An example weighs as its weightiest action. Positives average 1, so that scores stay calibrated."""
    weights = np.ones(len(examples), np.float32)
    if action_weights:
        coded = examples.actions.drop_null().dictionary_encode()
        of_names = [
            max(action_weights.get(name, 1.0) for name in names.split(ACTION_SEPARATOR))
            for names in coded.dictionary.to_pylist()
        ]
        own = np.array(of_names, np.float64)[to_numpy(coded.indices)]
        if len(of_all := team.joined(own)):
            weights[examples.labels > 0] = own / of_all.mean()
    return weights
