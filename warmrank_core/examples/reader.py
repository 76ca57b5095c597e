"""Labelled examples, read from one manifest. An impression's place on the labels tape is its position."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from warmrank_core.arrays import Array, factorise, last_of_each, owners_of, position_in, ranges
from warmrank_core.columns import flatten, flatten_like, list_offsets, to_keys, to_lists, to_numpy, whole
from warmrank_core.examples.manifest import latest, manifests
from warmrank_core.examples.schemas import ACTION_SEPARATOR, IMPRESSIONS, LABELS
from warmrank_core.examples.tapes import Tapes
from warmrank_core.features import bags
from warmrank_core.features.bags import Document
from warmrank_core.features.situation import Situation, as_document, query_bags
from warmrank_core.keys import NO_KEY
from warmrank_core.storage.parts import PartReader
from warmrank_core.storage.seams import Files

_SOURCES = ("query", "user", "item", "shown")
_CACHE_BYTES = 64 << 20
_OUTLINE_COLUMNS = [name for name in LABELS.names if name != "actions"]


def open_tapes(files: Files) -> Tapes:
    """The tapes as last committed."""
    return Tapes(PartReader(files, _CACHE_BYTES), latest(manifests(files)))


def outline(tapes: Tapes, spans: Sequence[tuple[int, int]]) -> pa.Table:
    """The newest label row of each impression in these spans of positions, without its actions.

    `position` is added, and `revision` is true only where the first label lies outside the spans.
    """
    tables = [
        LABELS.empty_table().select(_OUTLINE_COLUMNS).append_column("position", pa.array([], pa.int64()))
    ]
    for start, end in spans:
        for first, table in tapes.scan("labels", _OUTLINE_COLUMNS, start, end):
            tables.append(table.append_column("position", pa.array(first + np.arange(len(table)))))
    labels = pa.concat_tables(tables)
    rows = to_numpy(labels["impression"])
    of_first = to_numpy(labels["revision"])[position_in(rows, rows)]
    labels = labels.set_column(_OUTLINE_COLUMNS.index("revision"), "revision", pa.array(of_first))
    return labels.filter(
        last_of_each(rows) & (rows >= tapes["impressions"].start) & (to_numpy(labels["examples"]) > 0)
    )


class Examples:
    """The examples of some impressions, one for each item shown, in the order of `positions`."""

    def __init__(self, tapes: Tapes, positions: Array) -> None:
        self._tapes = tapes
        labels = tapes.take("labels", positions, ["impression", "actions"])
        self.impressions = tapes.take("impressions", to_numpy(labels["impression"]))
        self.offsets = list_offsets(self.impressions["item"])
        self.owners = owners_of(self.offsets)
        self.actions = flatten_like(labels["actions"], self.offsets)
        self.labels = to_numpy(self.actions.is_valid()).astype(np.float32)

    def __len__(self) -> int:
        return len(self.labels)

    def each(self, column: str, rows: Array | None = None) -> pa.Array:
        """A column of the impressions, with a value for each example or for each of `rows`."""
        values = whole(self.impressions[column])
        if not pa.types.is_list(values.type):
            return values.take(self.owners if rows is None else self.owners[rows])
        flat = flatten_like(values, self.offsets)
        return flat if rows is None else flat.take(rows)

    @property
    def requests(self) -> Array:
        return to_numpy(self.impressions["request"])[self.owners]

    @property
    def users(self) -> Array:
        """For intervals: a request without a user counts as a user of its own."""
        users = to_numpy(self.impressions["user"])[self.owners]
        return np.where(users == NO_KEY, self.requests, users)

    @cached_property
    def _item_states(self) -> tuple[Array, Array, Array]:
        """The distinct rows of the `shown_items` tape, and which each example and each history entry has."""
        rows, codes = factorise(
            np.concatenate([flatten(self.impressions[c]) for c in ("shown_item", "history")])
        )
        return rows, codes[: len(self)], codes[len(self) :]

    def _of_items(self, column: str, states: Array | slice) -> pa.Array:
        return whole(self._tapes.take("shown_items", self._item_states[0][states], [column])[column])

    @cached_property
    def situation(self) -> Situation:
        impressions, (_, of_example, of_history) = self.impressions, self._item_states
        fields = bags.from_json(impressions["query"], "query.")
        fields = fields.beside(bags.from_json(impressions["user_fields"], "user."))
        remembered, of_history = factorise(of_history)
        history = (
            to_keys(self._of_items("item_id", remembered))[of_history],
            list_offsets(impressions["history"]),
        )
        numbers = [field for field in impressions.schema if field.name not in IMPRESSIONS.names]
        return Situation(
            query_bags(fields, to_numpy(impressions["user"]), history, to_numpy(impressions["time_us"])),
            {f.name: to_numpy(impressions[f.name]) for f in numbers if not pa.types.is_list(f.type)},
            # Shown items come first among the states, and the rest are only in histories.
            bags.from_arrow(self._of_items("bag", slice(of_example.max(initial=-1) + 1))),
            self.offsets,
            of_example,
            bags.from_json(self.each("own_fields"), "shown."),
            {f.name: to_numpy(self.each(f.name)) for f in numbers if pa.types.is_list(f.type)},
        )

    def documents(self, rows: Array) -> list[Document]:
        """The fields of some examples in plain text."""
        return [
            as_document(
                {source: msgspec.json.decode(row[f"{source}_features"] or "{}") for source in _SOURCES},
                row["user_id"],
                row["item_id"],
                row["history"],
                row["timestamp"],
            )
            for row in self.to_table(rows).to_pylist()
        ]

    def to_table(self, rows: Array | None = None) -> pa.Table:
        """A row for each example, or for each of `rows`, as `warmrank examples` writes it."""
        rows = np.arange(len(self)) if rows is None else rows
        _, of_example, of_history = self._item_states
        impressions, owners = factorise(self.owners[rows])
        history_offsets = list_offsets(self.impressions["history"])
        entries, offsets = ranges(history_offsets[impressions], history_offsets[impressions + 1])
        history = to_lists(self._of_items("item_id", of_history[entries]), offsets)
        positions = self.each("position", rows)
        columns = {
            "request_id": self.each("request_id", rows),
            "item_id": self._of_items("item_id", of_example[rows]),
            "label": self.labels[rows].astype(np.int8),
            "actions": pc.split_pattern(self.actions.take(rows), ACTION_SEPARATOR),
            "user_id": self.each("user_id", rows),
            "timestamp": self.each("time_us", rows).cast(pa.timestamp("us", "UTC")),
            "position": pc.if_else(pc.equal(positions, 0), None, positions),
            **{name: self.each(name, rows) for name in ("version", "arm", "explored", "baseline_score")},
            "query_features": self.each("query", rows),
            "user_features": self.each("user_fields", rows),
            "item_features": self._of_items("fields", of_example[rows]),
            "shown_features": self.each("own_fields", rows),
            "history": history.take(owners),
        }
        numbers = [name for name in self.impressions.column_names if name not in IMPRESSIONS.names]
        return pa.table(columns | {name: self.each(name, rows) for name in numbers})


def in_chunks(tapes: Tapes, labels: pa.Table, examples_each: int) -> Iterator[Examples]:
    """The examples of an outline, in its order."""
    starts = chunk_starts(to_numpy(labels["examples"]), examples_each)
    for positions in np.split(to_numpy(labels["position"]), starts) if len(labels) else ():
        yield Examples(tapes, positions)


def chunk_starts(sizes: Array, examples_each: int) -> Array:
    """Where to cut impressions of these sizes into the fewest equal chunks of at most about so many."""
    ends = np.cumsum(sizes, dtype=np.int64)
    total = int(ends.max(initial=1))
    return np.flatnonzero(np.diff((ends - 1) * -(-total // examples_each) // total)) + 1
