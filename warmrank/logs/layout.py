"""The first pass over a table: what its columns mean, or why it cannot be read."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

from warmrank.logs import cells, contract_cells
from warmrank.logs.block import Block
from warmrank.logs.column_types import ColumnType, TypeSurvey
from warmrank.logs.names import CONTRACT_COLUMNS, Namer
from warmrank.logs.option_use import OptionUse, loosely
from warmrank.logs.sides import SideSurvey
from warmrank.logs.source import KINDS, Source
from warmrank.logs.time_column import TimeSurvey
from warmrank_core.settings import FileSettings

# Each kind needs one column from each of its groups.
_NEEDS: dict[str, list[tuple[str, ...]]] = {
    "query": [("request_id",)],
    "impression": [("item_id", "items")],
    "action": [("item_id",), ("request_id", "user_id")],
    "item": [("item_id",)],
    "user": [("user_id",)],
}
_TIME_NAME = re.compile(
    r"(event|impression|click|action|request|log|created)?(ts|time|date|datetime|timestamp|at)"
)


@dataclass(frozen=True)
class Layout:
    namer: Namer
    # The kind of a row that names none.
    kind: str | None
    label: str | None
    contract: dict[str, Callable[[str], Any]]
    features: dict[str, ColumnType]
    # The features that go with each item of an impression; the others go with its request.
    shown: set[str]
    needs_row_ids: bool


def survey_layout(source: Source, options: FileSettings, use: OptionUse, blocks: Iterable[Block]) -> Layout:
    survey = _Survey(source, options, use)
    for block in survey.namer.named(blocks):
        survey.add(block)
    return survey.layout()


class _Survey:
    def __init__(self, source: Source, options: FileSettings, use: OptionUse) -> None:
        self.namer = Namer(source, options, use)
        self._source = source
        self._label = options.label if source.kind in (None, "impression") else None
        self._types = TypeSurvey(source, self.namer)
        self._times = TimeSurvey(source, options.time_format)
        self._sides = SideSurvey()
        self._kinds: set[str] = set()
        self._first_event_cell = ""
        self._has_events = self._counts_from_zero = self._has_false_label = self._needs_row_ids = False

    def add(self, block: Block) -> None:
        self._has_events |= bool(block.events)
        if not block.lines:
            return
        self._types.add(block)
        self._times.add(block)
        self._counts_from_zero |= not {"0", "0.0"}.isdisjoint(block.columns.get("position", ()))
        default = self._default_kind(block.columns)
        named = block.columns.get("event") if self._label != "event" else None
        kinds = [cell.lower() or default for cell in named] if named else [default] * len(block.lines)
        self._kinds.update(set(KINDS).intersection(kinds))
        self._first_event_cell = self._first_event_cell or next(filter(None, named or ()), "")
        requests = block.columns.get("request_id", [""] * len(kinds))
        if not self._needs_row_ids and not cells.MISSING.isdisjoint(requests):
            unnamed = compress(kinds, map(cells.MISSING.__contains__, requests))
            self._needs_row_ids = "impression" in unnamed
        items = block.columns.get("item_id", ())
        single = [kind == "impression" and bool(item) for kind, item in zip(kinds, items, strict=False)]
        if any(single):
            shown = block.columns
            if not all(single):
                shown = {name: list(compress(column, single)) for name, column in shown.items()}
            self._sides.add(shown)
            if self._label in shown:
                self._check_labels(block, shown[self._label])

    def layout(self) -> Layout:
        columns = self._types.columns
        label = self._label if self._label in columns else None
        # A few odd lines among good events are refused one by one.
        if not self._has_events:
            self._require_kind(label)
            self._require_columns(label)
        meaningful = {"event"}.union(*(CONTRACT_COLUMNS[kind] for kind in self._kinds)) - {label}
        contract = {name: self._contract_reader(name) for name in columns if name in meaningful}
        features = {
            name: self._types.column_type(name)
            for name in columns
            if name != label
            and self._types.is_filled(name)
            and any(name not in CONTRACT_COLUMNS[kind] for kind in self._kinds)
        }
        if label:
            contract[label] = partial(contract_cells.read_label, spells_false=self._has_false_label)
        shown = self._sides.item_columns([name for name in features if not name.startswith("query.")])
        shown.update(name for name in features if name.startswith("shown."))
        kind = self._default_kind(columns)
        return Layout(self.namer, kind, label, contract, features, shown, self._needs_row_ids)

    def _default_kind(self, columns: Iterable[str]) -> str | None:
        return self._source.kind or ("impression" if self._label and self._label in columns else None)

    def _contract_reader(self, name: str) -> Callable[[str], Any]:
        match name:
            case "timestamp":
                return self._times.reader(strict=not self._has_events)
            case "baseline_score":
                return self._types.column_type(name, "number").read
            case "position":
                return partial(contract_cells.read_position, first=0 if self._counts_from_zero else 1)
            case "features":
                return partial(contract_cells.read_features, namer=self.namer)
            case "items":
                return partial(contract_cells.read_items, namer=self.namer)
            case "event":
                return contract_cells.read_kind
            case "version":
                return contract_cells.read_version
            case "available":
                return cells.read_truth
        return self._types.id_reader(name)

    def _check_labels(self, block: Block, labels: Iterable[str]) -> None:
        for cell in dict.fromkeys(labels):
            try:
                self._has_false_label |= cells.read_truth(cell) is False
            except ValueError as error:
                line = block.line_of(str(self._label), cell)
                raise self._source.error(f"the label {self._label}: {error}", line) from None

    def _require_kind(self, label: str | None) -> None:
        if self._kinds:
            return
        name = self._source.name
        if self._first_event_cell:
            raise self._source.error(
                f'the event column holds "{self._first_event_cell[:40]}", not one of {", ".join(KINDS)}; '
                f"if it names actions, give action:{name} and --rename event=action; if not, --ignore it"
            )
        if self._label and not label:
            raise self._source.error(
                f'there is no column "{self._label}" for --label; {self._listing()}. '
                f"If its rows are not impressions, name their kind, as in item:{name}"
            )
        raise self._source.error(
            f"there is no event column; name the kind of its rows, as in impression:{name} or item:{name}, "
            f"or give --label COLUMN; {self._listing()}"
        )

    def _require_columns(self, label: str | None) -> None:
        columns = self._types.columns
        unmet = {
            kind: [
                group
                for group in ([("item_id",)] if label else _NEEDS[kind])
                if set(group).isdisjoint(columns)
            ]
            for kind in sorted(self._kinds)
        }
        if all(unmet.values()):
            kind, (group, *_) = unmet.popitem()
            raise self._source.error(
                f"{kind} rows need a column {' or '.join(group)}; "
                f"name yours with --rename THEIRS={group[0]}; {self._listing()}"
            )
        if "timestamp" in columns or self._kinds <= {"item", "user"}:
            return
        for name in columns:
            if _TIME_NAME.fullmatch(loosely(name)) and name != label and not self.namer.declared_type(name):
                raise self._source.error(
                    f'there is no timestamp column. If "{name}" is the time of each row, give '
                    f"--rename {name}=timestamp; if not, --ignore it or give its --type"
                )

    def _listing(self) -> str:
        return "its columns are " + ", ".join(name[:40] for name in list(self.namer.names)[:40])
