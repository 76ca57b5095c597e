"""Growing and shrinking the two tables for a lesson, and finding the row of every key in it."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from trainer.model import Model
from trainer.table import Table
from trainer.team import ALONE, Team
from warmrank_core.arrays import Array, kernel, position_in
from warmrank_core.clock import END_US
from warmrank_core.features.bags import field_keys
from warmrank_core.features.encode import Encoded, unknown_keys
from warmrank_core.features.inputs import Inputs
from warmrank_core.features.spec import SIDES, cross_name
from warmrank_core.model.key_index import index_keys
from warmrank_core.settings import FeatureSettings, Settings

FOR_EVER = END_US
INITIAL_WIDE_ACCUMULATOR = 1.0
INITIAL_EMBEDDING_ACCUMULATOR = 0.01
_INITIAL_SPREAD = 0.05
_ITEM = SIDES.index("item")

# For each feature or cross: rows "added" and "expired".
RowChanges = defaultdict[str, Counter[str]]


class Rows(NamedTuple):
    """The table row of the key at position p of block b is `in_use[codes[b][p]]`. Code -1 is for none."""

    codes: list[Array]
    in_use: Array


def wide_rows(
    model: Model, inputs: Inputs, settings: Settings, changes: RowChanges, team: Team = ALONE
) -> Rows:
    """For each of the inputs' four blocks. New weights start at zero."""
    names = [[feature.name for feature in model.spec.on(side)] for side in SIDES]
    names.append(list(map(cross_name, model.spec.crosses)))
    if settings.model.kind == "deep":
        names = [[] for _ in names]
    found = _Found(model.wide, inputs, names, settings.features.min_count, team)
    initial: dict[str, Array | float] = {"accumulator": INITIAL_WIDE_ACCUMULATOR}
    return found.admit(initial, model.memory.examples, settings.features, changes)


def embedding_rows(
    model: Model, inputs: Inputs, settings: Settings, changes: RowChanges, team: Team = ALONE
) -> Rows:
    """For each side. A new value starts as the unknown one, and a value that has no row yet stands as it."""
    table, embedded = model.embedding, [[f for f in model.spec.on(side) if f.embedding_dim] for side in SIDES]
    names = [[feature.name for feature in of_side] for of_side in embedded]
    features = [feature for of_side in embedded for feature in of_side]
    stand_ins = table.find(unknown_keys(features))
    found = _Found(table, inputs, names, settings.features.min_count, team, stand_ins)
    initial: dict[str, Array | float] = {
        "values": table.columns["values"][stand_ins[found.earners]],
        "accumulator": INITIAL_EMBEDDING_ACCUMULATOR,
    }
    return found.admit(initial, model.memory.examples, settings.features, changes)


def locate(encoded: Encoded, positions: Array) -> tuple[Array, Array]:
    """The row and the column of some of a block's keys."""
    rows, columns = np.divmod(
        np.searchsorted(encoded.offsets, positions, "right") - 1, max(encoded.features, 1)
    )
    return rows, columns


class _Found:
    """A lesson's keys, looked up in one table and counted. A new key's code follows the old rows'."""

    def __init__(
        self,
        table: Table,
        inputs: Inputs,
        names: list[list[str]],
        threshold: int,
        team: Team,
        stand_ins: Array | None = None,
    ) -> None:
        """`names` gives, for each block, its leading features or crosses: those that this table holds."""
        self._table, self._names = table, [name for of_block in names for name in of_block]
        index, blocks = index_keys(table.keys), list(zip(inputs[:4], map(len, names), strict=False))
        self._codes = [index.find(block.keys if columns else block.keys[:0]) for block, columns in blocks]
        cells = [
            (block.offsets, block.features, columns, codes)
            for (block, columns), codes in zip(blocks, self._codes, strict=True)
        ]
        unknown = [_unknown(*its, block.keys) for (block, _), its in zip(blocks, cells, strict=True)]
        counted = np.concatenate([*unknown, _repeats(inputs, *cells[_ITEM][2:], threshold)])
        self._earned = table.count(team.joined(counted), threshold)
        del counted

        stand_ins = np.full(len(self._names), -1, np.int32) if stand_ins is None else stand_ins
        used, earners = np.zeros(len(table.keys), bool), np.zeros(len(self._earned), np.int32)
        index, first = index_keys(self._earned), 0
        for its_cells, keys in zip(cells, unknown, strict=True):
            _settle(*its_cells, index.find(keys), first, stand_ins, used, earners)
            first += its_cells[2]
        used[stand_ins[stand_ins >= 0]] = True
        used[team.joined(np.flatnonzero(used))] = True
        # For each new key, the number among the names of its feature or cross.
        self._used, self.earners = used, np.max(team.gather(earners), axis=0)

    def admit(
        self, initial: dict[str, Array | float], now: int, settings: FeatureSettings, changes: RowChanges
    ) -> Rows:
        """Give the new keys their rows, and drop the rows that have expired."""
        table, held = self._table, field_keys(self._names)
        owners = held[self.earners]
        keep = table.keepers(self._used, len(owners), held, now, settings)
        for change, changed in (("added", owners), ("expired", table.columns["owner"][~keep])):
            for name, count in count_by_owner(changed, self._names).items():
                changes[name][change] += count
        moved = table.rebuild(keep, self._earned, initial | {"owner": owners, "used_at": now})
        is_used = np.append(self._used, np.ones(len(owners), bool))
        numbers = np.append(np.cumsum(is_used, dtype=np.int32) - 1, np.int32(-1))
        for codes in self._codes:
            _renumber(codes, numbers)
        return Rows(self._codes, moved[is_used])


def _repeats(inputs: Inputs, columns: int, codes: Array, threshold: int) -> Array:
    """An item's keys are encoded once, but count as often as it was shown."""
    positions = np.flatnonzero(codes < 0)
    items, its_columns = locate(inputs.item, positions)
    shown = np.bincount(inputs.picks[_ITEM], minlength=len(inputs.item.numbers))
    return np.repeat(
        inputs.item.keys[positions], (np.minimum(shown[items], threshold) - 1) * (its_columns < columns)
    )


@kernel
def _unknown(offsets: Array, features: int, columns: int, codes: Array, keys: Array) -> Array:
    """The keys without a row, among those of each row's first `columns` features."""
    found, count = np.empty((codes < 0).sum() + 1, np.uint64), 0
    for cell in range(0, len(offsets) - 1 if columns else 0, max(features, 1)):
        for position in range(offsets[cell], offsets[cell + columns]):
            found[count] = keys[position]
            count += codes[position] < 0
    return found[:count]


@kernel
def _settle(
    offsets: Array,
    features: int,
    columns: int,
    codes: Array,
    earned: Array,
    first: int,
    stand_ins: Array,
    used: Array,
    earners: Array,
) -> None:
    """Give each unknown key its new code or its feature's stand-in. `earned` runs beside `_unknown`."""
    unknown = 0
    for cell in range(0, len(offsets) - 1 if columns else 0, max(features, 1)):
        column = 0
        for position in range(offsets[cell], offsets[cell + columns]):
            if codes[position] >= 0:
                used[codes[position]] = True
                continue
            while offsets[cell + column + 1] <= position:
                column += 1
            new, unknown = earned[unknown], unknown + 1
            codes[position] = len(used) + new if new >= 0 else stand_ins[first + column]
            if new >= 0:
                earners[new] = first + column


@kernel
def _renumber(codes: Array, numbers: Array) -> None:
    for position in range(len(codes)):
        codes[position] = numbers[codes[position]]


def shape_embeddings(model: Model, random: np.random.Generator) -> None:
    """Make the table as wide as the widest embedding, and give every feature its row for unknown values."""
    table, features = model.embedding, [feature for feature in model.spec.features if feature.embedding_dim]
    _resize(table, max((feature.embedding_dim for feature in features), default=1), random)
    lacking = [f for f, row in zip(features, table.find(unknown_keys(features)), strict=True) if row < 0]
    if lacking:
        values = _small_values(len(lacking), table.columns["values"].shape[1], random)
        put_embeddings(table, unknown_keys(lacking), field_keys([f.name for f in lacking]), values)


def put_embeddings(table: Table, keys: Array, owners: Array | int, values: Array) -> None:
    """Set rows that never expire."""
    keep = np.ones(len(table.keys), bool)
    rows = table.find(keys)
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
