"""Removing from a model what it learned under the ids of forgotten users."""

import numpy as np

from trainer.model import Model
from warmrank_core.arrays import among
from warmrank_core.features.bags import field_keys
from warmrank_core.features.encode import salts
from warmrank_core.features.situation import USER_ID
from warmrank_core.features.spec import cross_name
from warmrank_core.keys import mix


def drop_users(model: Model, user_keys: list[int]) -> None:
    """`user_keys` only grows. A cross's keys cannot be traced back, so one with `user_id` starts afresh."""
    new = np.array(user_keys[model.memory.users_forgotten :], np.uint64)
    model.memory.users_forgotten = len(user_keys)
    features = [feature for feature in model.spec.features if feature.name == USER_ID]
    if not len(new) or not features:
        return
    keys = mix(salts(features), new)
    crosses = field_keys([cross_name(cross) for cross in model.spec.crosses if USER_ID in cross])
    for table in (model.embedding, model.wide):
        table.rebuild(~among(table.keys, keys) & ~among(table.columns["owner"], crosses), keys[:0], {})
        counted = ~among(table.counted_keys, keys)
        table.counted_keys, table.counts = table.counted_keys[counted], table.counts[counted]
