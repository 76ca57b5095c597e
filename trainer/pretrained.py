"""Embeddings from a Parquet file with the columns `id` and `embedding`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_hexdigest

from trainer.model import Model
from trainer.vocabulary import INITIAL_EMBEDDING_ACCUMULATOR, put_embeddings
from warmrank_core.arrays import Array, last_of_each
from warmrank_core.columns import flatten, list_offsets, to_keys
from warmrank_core.errors import WarmrankError
from warmrank_core.features.bags import field_key
from warmrank_core.features.encode import salts
from warmrank_core.keys import mix
from warmrank_core.settings import FeatureSettings

# AdaGrad divides each step by the root of this, which leaves none.
_FROZEN_ACCUMULATOR = 1e36


class Pretrained(NamedTuple):
    checksum: str
    values: Array
    embeddings: Array


def read_pretrained(settings: FeatureSettings) -> dict[str, Pretrained]:
    return {name: _read(name, it.embeddings) for name, it in settings.declare.items() if it.embeddings}


def apply_pretrained(model: Model, pretrained: dict[str, Pretrained]) -> None:
    """A file is loaded when it is new or has changed; after that its rows are warm like any others."""
    table, loaded = model.embedding, model.memory.loaded_embeddings
    for feature in model.spec.features:
        file = pretrained.get(feature.name)
        if file and feature.embedding_dim and loaded.get(feature.name) != file.checksum:
            padding = table.columns["values"].shape[1] - file.embeddings.shape[1]
            values = np.pad(file.embeddings, ((0, 0), (0, padding)))
            put_embeddings(table, mix(salts([feature]), file.values), field_key(feature.name), values)
            loaded[feature.name] = file.checksum
    model.memory.loaded_embeddings = {f.name: loaded[f.name] for f in model.spec.features if f.name in loaded}


def freeze(model: Model, settings: FeatureSettings) -> None:
    """Stop or restart the learning of embeddings that came from a file. The accumulators are a fresh copy."""
    columns = model.embedding.columns
    for name in model.memory.loaded_embeddings:
        own = columns["owner"] == field_key(name)
        if name in settings.declare and not settings.declare[name].trainable:
            columns["accumulator"][own] = _FROZEN_ACCUMULATOR
        else:
            was_frozen = columns["accumulator"][:, 0] > _FROZEN_ACCUMULATOR**0.5
            columns["accumulator"][own & was_frozen] = INITIAL_EMBEDDING_ACCUMULATOR


def _read(name: str, path: str) -> Pretrained:
    where = f'features.declare."{name}".embeddings: {path}'
    try:
        data = Path(path).read_bytes()
        table = pq.read_table(pa.BufferReader(data), columns=["id", "embedding"]).drop_null()
        values, lengths = to_keys(table["id"].cast(pa.string())), np.diff(list_offsets(table["embedding"]))
        numbers = flatten(table["embedding"]).astype(np.float32)
    except (OSError, ValueError, AttributeError, pa.ArrowException) as error:
        cause = str(error).splitlines()[0]
        raise WarmrankError(
            f"{where} is not Parquet with columns id and embedding (a list): {cause}"
        ) from None
    if not len(numbers) or (lengths != lengths[0]).any() or not np.isfinite(numbers).all():
        raise WarmrankError(f"{where} must hold finite embeddings that are all of one length")
    last = last_of_each(values)
    return Pretrained(xxh3_64_hexdigest(data), values[last], numbers.reshape(len(values), -1)[last])
