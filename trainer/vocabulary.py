"""Growing and shrinking the two tables for a lesson, and finding the row of every key in it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trainer.model import Model
from trainer.table import Table
from warmrank_core.arrays import Array, factorise_with_firsts, position_in
from warmrank_core.clock import END_US
from warmrank_core.features.bags import field_keys
from warmrank_core.features.encode import Encoded, unknown_keys
from warmrank_core.features.inputs import Inputs
from warmrank_core.features.spec import SIDES, cross_name
from warmrank_core.model.key_index import index_keys
from warmrank_core.settings import Settings

FOR_EVER = END_US
INITIAL_WIDE_ACCUMULATOR = 1.0
INITIAL_EMBEDDING_ACCUMULATOR = 0.01
_INITIAL_SPREAD = 0.05
_ITEM = SIDES.index("item")

# For each feature or cross: rows "added" and "expired".
RowChanges = defaultdict[str, Counter[str]]


class Rows(NamedTuple):
    """The table row of a block's key at position p is `rows[codes[p]]`, or -1 for none."""

    codes: Array
    rows: Array


def wide_rows(model: Model, inputs: Inputs, settings: Settings, changes: RowChanges) -> list[Rows]:
    """For each of the inputs' four blocks. New weights start at zero."""
    names = [[feature.name for feature in model.spec.on(side)] for side in SIDES]
    names.append(list(map(cross_name, model.spec.crosses)))
    if settings.model.kind == "deep":
        names = [[] for _ in names]
    return _update(
        model,
        model.wide,
        inputs,
        names,
        lambda _: {"accumulator": INITIAL_WIDE_ACCUMULATOR},
        settings,
        changes,
    )


def embedding_rows(model: Model, inputs: Inputs, settings: Settings, changes: RowChanges) -> list[Rows]:
    """For each side. A new value starts as the unknown one, and a value that has no row yet stands as it."""
    table, embedded = model.embedding, [[f for f in model.spec.on(side) if f.embedding_dim] for side in SIDES]
    features = [feature for of_side in embedded for feature in of_side]
    unknown_rows = table.index().find(unknown_keys(features))
    owners = field_keys([feature.name for feature in features])

    def initial(new_owners: Array) -> dict[str, Array | float]:
        values = table.columns["values"][unknown_rows[position_in(new_owners, owners)]]
        return {"values": values, "accumulator": INITIAL_EMBEDDING_ACCUMULATOR}

    names = [[feature.name for feature in of_side] for of_side in embedded]
    found, first = _update(model, table, inputs, names, initial, settings, changes), 0
    for (codes, _), encoded, of_side in zip(found, inputs[:3], embedded, strict=True):
        positions = _unknown_positions(encoded, codes, len(of_side))
        codes[positions] = unknown_rows[first + locate(encoded, positions)[1]]
        first += len(of_side)
    return found


def locate(encoded: Encoded, positions: Array) -> tuple[Array, Array]:
    """The row and the column of some of a block's keys."""
    rows, columns = np.divmod(
        np.searchsorted(encoded.offsets, positions, "right") - 1, max(encoded.features, 1)
    )
    return rows, columns


def _update(
    model: Model,
    table: Table,
    inputs: Inputs,
    names: list[list[str]],
    initial: Callable[[Array], dict[str, Array | float]],
    settings: Settings,
    changes: RowChanges,
) -> list[Rows]:
    """`names` gives, for each block, its leading features or crosses: those that this table holds."""
    threshold, index = settings.features.min_count, table.index()
    blocks = [block for block, _ in zip(inputs[:4], names, strict=False)]
    codes = [
        index.find(block.keys if of_block else block.keys[:0])
        for block, of_block in zip(blocks, names, strict=True)
    ]
    unknown = list(map(_unknown_positions, blocks, codes, map(len, names)))
    keys = [block.keys[positions] for block, positions in zip(blocks, unknown, strict=True)]
    # An item's keys are encoded once, but count as often as it was shown.
    shown = np.bincount(inputs.picks[_ITEM], minlength=len(inputs.item.numbers))
    repeats = np.repeat(keys[_ITEM], np.minimum(shown[locate(inputs.item, unknown[_ITEM])[0]], threshold) - 1)
    earned = index_keys(table.count(np.concatenate([*keys, repeats]), threshold))

    used, owners = np.zeros(len(table.keys) + 1, bool), np.zeros(len(earned.keys), np.uint32)
    for block, of_block, its_codes, positions, its_keys in zip(
        blocks, names, codes, unknown, keys, strict=True
    ):
        used[its_codes] = True
        new = earned.find(its_keys)
        positions, new = positions[new >= 0], new[new >= 0]
        its_codes[positions] = len(table.keys) + new
        new, _, firsts = factorise_with_firsts(new)
        owners[new] = field_keys(of_block)[locate(block, positions[firsts])[1]]

    held, now = [name for of_block in names for name in of_block], model.memory.examples
    keep = table.keepers(used[:-1], len(owners), field_keys(held), now, settings.features)
    for change, changed in (("added", owners), ("expired", table.columns["owner"][~keep])):
        for name, count in count_by_owner(changed, held).items():
            changes[name][change] += count
    moved = table.rebuild(keep, earned.keys, initial(owners) | {"owner": owners, "used_at": now})
    return [Rows(its_codes, moved) for its_codes in codes]


def _unknown_positions(encoded: Encoded, codes: Array, columns: int) -> Array:
    positions = np.flatnonzero(codes < 0)
    return positions if columns == encoded.features else positions[locate(encoded, positions)[1] < columns]


def shape_embeddings(model: Model, random: np.random.Generator) -> None:
    """Make the table as wide as the widest embedding, and give every feature its row for unknown values."""
    table, features = model.embedding, [feature for feature in model.spec.features if feature.embedding_dim]
    _resize(table, max((feature.embedding_dim for feature in features), default=1), random)
    lacking = [
        f for f, row in zip(features, table.index().find(unknown_keys(features)), strict=True) if row < 0
    ]
    if lacking:
        values = _small_values(len(lacking), table.columns["values"].shape[1], random)
        put_embeddings(table, unknown_keys(lacking), field_keys([f.name for f in lacking]), values)


def put_embeddings(table: Table, keys: Array, owners: Array | int, values: Array) -> None:
    """Set rows that never expire."""
    keep = np.ones(len(table.keys), bool)
    rows = table.index().find(keys)
    keep[rows[rows >= 0]] = False
    initial: dict[str, Array | float] = {
        "values": values,
        "accumulator": INITIAL_EMBEDDING_ACCUMULATOR,
        "owner": owners,
        "used_at": FOR_EVER,
    }
    table.rebuild(keep, keys, initial)


def count_by_owner(owners: Array, names: list[str]) -> dict[str, int]:
    places = position_in(owners, field_keys(names))
    return dict(zip(names, np.bincount(places[places >= 0], minlength=len(names)).tolist(), strict=True))


def _resize(table: Table, width: int, random: np.random.Generator) -> None:
    values, accumulator = table.columns["values"], table.columns["accumulator"]
    if width != values.shape[1]:
        extra = max(width - values.shape[1], 0)
        table.columns["values"] = np.hstack((values[:, :width], _small_values(len(values), extra, random)))
        fresh = np.full((len(values), extra), INITIAL_EMBEDDING_ACCUMULATOR, np.float32)
        table.columns["accumulator"] = np.hstack((accumulator[:, :width], fresh))


def _small_values(rows: int, width: int, random: np.random.Generator) -> Array:
    return random.standard_normal((rows, width), np.float32) * np.float32(_INITIAL_SPREAD)
