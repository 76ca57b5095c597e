"""Growing and shrinking the two tables for a lesson, and finding the row of every key in it."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from trainer.model import Model
from trainer.table import Sightings, Table
from warmrank_core.arrays import Array, factorise_with_firsts, position_in
from warmrank_core.clock import END_US
from warmrank_core.features.bags import field_key
from warmrank_core.features.encode import Encoded, unknown_keys
from warmrank_core.features.inputs import Inputs
from warmrank_core.features.spec import SIDES, Spec, cross_name
from warmrank_core.settings import Settings

FOR_EVER = END_US
INITIAL_WIDE_ACCUMULATOR = 1.0
INITIAL_EMBEDDING_ACCUMULATOR = 0.01
_INITIAL_SPREAD = 0.05

# For each feature or cross: rows "added" and "expired".
RowChanges = defaultdict[str, Counter[str]]


class Block(NamedTuple):
    """One of the inputs' four blocks, with each key replaced by its place among the block's distinct keys."""

    encoded: Encoded
    codes: Array
    seen: Sightings
    # For each distinct key: its column, and a row of the block in which it occurs.
    columns: Array
    first_rows: Array


def read_blocks(spec: Spec, inputs: Inputs) -> list[Block]:
    names = [[feature.name for feature in spec.on(side)] for side in SIDES] + [
        list(map(cross_name, spec.crosses))
    ]
    blocks = []
    for number, (encoded, of_block) in enumerate(zip(inputs[:4], names, strict=True)):
        keys, codes, firsts = factorise_with_firsts(encoded.keys)
        first_rows, columns = np.divmod(
            np.searchsorted(encoded.offsets, firsts, "right") - 1, max(encoded.features, 1)
        )
        # An item's keys are encoded once, but count as often as it was shown.
        weights = None
        if number == SIDES.index("item") and encoded.features:
            shown = np.bincount(inputs.picks[number], minlength=len(encoded.numbers))
            weights = np.repeat(shown, np.diff(encoded.offsets[:: encoded.features]))
        owners = np.array(list(map(field_key, of_block)), np.uint32)[columns]
        seen = Sightings(keys, owners, np.bincount(codes, weights, len(keys)))
        blocks.append(Block(encoded, codes, seen, columns, first_rows))
    return blocks


def update_wide(model: Model, blocks: list[Block], settings: Settings, changes: RowChanges) -> list[Array]:
    """Returns, for each block, the wide row of each distinct key, or -1. New weights start at zero."""
    names = [*(feature.name for feature in model.spec.features), *map(cross_name, model.spec.crosses)]
    wanted = settings.model.kind != "deep"
    seen = _together(
        [block.seen for block in blocks], [np.full(len(block.columns), wanted) for block in blocks]
    )
    used, new = model.wide.admit(seen, settings.features.min_count)
    initial = {"accumulator": INITIAL_WIDE_ACCUMULATOR, "owner": new.owners, "used_at": model.memory.examples}
    _rebuild(model, model.wide, used, new, names if wanted else [], initial, settings, changes)
    index = model.wide.index()
    return [index.find(block.seen.keys) for block in blocks]


def update_embeddings(
    model: Model, blocks: list[Block], settings: Settings, changes: RowChanges
) -> list[Array]:
    """Returns, for each side, the embedding row of each distinct key. A new value starts as the unknown one."""
    table, features = model.embedding, [feature for feature in model.spec.features if feature.embedding_dim]
    embedded = [sum(bool(f.embedding_dim) for f in model.spec.on(side)) for side in SIDES]
    masks = [block.columns < count for block, count in zip(blocks, embedded, strict=False)]
    used, new = table.admit(
        _together([block.seen for block in blocks[:3]], masks), settings.features.min_count
    )

    def unknown_rows(owners: Array) -> Array:
        known = np.array([field_key(feature.name) for feature in features], np.uint32)
        return np.append(table.index().find(unknown_keys(features)), -1)[position_in(owners, known)]

    initial = {
        "values": table.columns["values"][unknown_rows(new.owners)],
        "accumulator": INITIAL_EMBEDDING_ACCUMULATOR,
        "owner": new.owners,
        "used_at": model.memory.examples,
    }
    _rebuild(model, table, used, new, [feature.name for feature in features], initial, settings, changes)
    index = table.index()
    found = [index.find(block.seen.keys) for block in blocks[:3]]
    return [
        np.where(rows >= 0, rows, unknown_rows(block.seen.owners))
        for rows, block in zip(found, blocks, strict=False)
    ]


def shape_embeddings(model: Model, random: np.random.Generator) -> None:
    """Make the table as wide as the widest embedding, and give every feature its row for unknown values."""
    table, features = model.embedding, [feature for feature in model.spec.features if feature.embedding_dim]
    _resize(table, max((feature.embedding_dim for feature in features), default=1), random)
    lacking = [
        f for f, row in zip(features, table.index().find(unknown_keys(features)), strict=True) if row < 0
    ]
    if lacking:
        values = _small_values(len(lacking), table.columns["values"].shape[1], random)
        put_embeddings(table, unknown_keys(lacking), np.array([field_key(f.name) for f in lacking]), values)


def put_embeddings(table: Table, keys: Array, owners: Array | int, values: Array) -> None:
    """Set rows that never expire."""
    keep = np.ones(len(table.keys), bool)
    rows = table.index().find(keys)
    keep[rows[rows >= 0]] = False
    initial = {
        "values": values,
        "accumulator": INITIAL_EMBEDDING_ACCUMULATOR,
        "owner": owners,
        "used_at": FOR_EVER,
    }
    table.rebuild(keep, keys, initial)


def _rebuild(
    model: Model,
    table: Table,
    used: Array,
    new: Sightings,
    names: list[str],
    initial: dict[str, Array | float],
    settings: Settings,
    changes: RowChanges,
) -> None:
    owners = np.array(list(map(field_key, names)), np.uint32)
    keep = table.keepers(used, len(new.keys), owners, model.memory.examples, settings.features)
    for change, changed in (("added", new.owners), ("expired", table.columns["owner"][~keep])):
        for name, count in count_by_owner(changed, names).items():
            changes[name][change] += count
    table.rebuild(keep, new.keys, initial)


def count_by_owner(owners: Array, names: list[str]) -> dict[str, int]:
    places = position_in(owners, np.array(list(map(field_key, names)), np.uint32))
    return dict(zip(names, np.bincount(places[places >= 0], minlength=len(names)).tolist(), strict=True))


def _together(sightings: list[Sightings], masks: list[Array]) -> Sightings:
    chosen = [[column[mask] for column in seen] for seen, mask in zip(sightings, masks, strict=True)]
    return Sightings(*map(np.concatenate, zip(*chosen, strict=True)))


def _resize(table: Table, width: int, random: np.random.Generator) -> None:
    values, accumulator = table.columns["values"], table.columns["accumulator"]
    if width != values.shape[1]:
        extra = max(width - values.shape[1], 0)
        table.columns["values"] = np.hstack((values[:, :width], _small_values(len(values), extra, random)))
        fresh = np.full((len(values), extra), INITIAL_EMBEDDING_ACCUMULATOR, np.float32)
        table.columns["accumulator"] = np.hstack((accumulator[:, :width], fresh))


def _small_values(rows: int, width: int, random: np.random.Generator) -> Array:
    return random.standard_normal((rows, width), np.float32) * np.float32(_INITIAL_SPREAD)
