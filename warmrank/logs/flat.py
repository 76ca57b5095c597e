"""A table whose rows are examples already, for `fit` and `predict`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from warmrank.logs.block import Block, cell_text
from warmrank.logs.cells import MISSING
from warmrank.logs.column_types import FLAGS, WHOLE_FLOAT, ColumnType, TypeSurvey, as_records, read_column
from warmrank.logs.formats import read_blocks
from warmrank.logs.names import Namer
from warmrank.logs.option_use import OptionUse
from warmrank.logs.source import Source
from warmrank_core.settings import FileSettings

Row = dict[str, str | float | int | list[str]]


@dataclass(frozen=True)
class FlatTable:
    # "category", "number" or "list", by column. The label's column is named as `options.label` spells it.
    types: dict[str, str]
    rows: Iterator[list[Row]]
    # Once the rows are read: the categories in which True or 1.0 stood among other values, and so stayed.
    as_written: set[str]


def read_flat(
    path: str,
    options: FileSettings,
    like: Mapping[str, str] | None = None,
    as_written: Collection[str] | None = None,
    needs_labels: bool = True,
) -> FlatTable:
    """`like` and `as_written` are the training file's. This one must have its columns, bar the label."""
    source, like, use = Source(path), like or {}, OptionUse(options)
    namer = Namer(source, options, use, spellings=like)
    survey = TypeSurvey(source, namer)
    for block in namer.named(read_blocks(source)):
        _stop_at_first(source, block.refused)
        survey.add(block)
    if not survey.columns:
        raise source.error("there are no rows")
    needed = like.keys() - {options.label} if like else {options.label} - {None}
    if absent := sorted(map(str, needed - set(survey.columns))):
        raise source.error(
            f'there is no column "{absent[0]}"; its columns are {", ".join(survey.columns[:40])}'
        )
    if not like:
        use.warn()
    types = {name: survey.column_type(name, like.get(name)) for name in survey.columns}
    if as_written is not None:
        for name in [name for name in types if like.get(name) == "category"]:
            types[name] = ColumnType("category", partial(_read_category, name in as_written))
    label, found = options.label if needs_labels and options.label in types else None, set[str]()
    rows = _rows(source, namer.named(read_blocks(source)), types, label, found)
    return FlatTable({name: column_type.name for name, column_type in types.items()}, rows, found)


def _rows(
    source: Source,
    blocks: Iterable[Block],
    types: dict[str, ColumnType],
    label: str | None,
    as_written: set[str],
) -> Iterator[list[Row]]:
    for block in blocks:
        faults: dict[int, str] = {}
        columns = {
            name: read_column(name, cells, partial(_read_plain, types[name]), faults)
            for name, cells in block.columns.items()
            if name in types
        }
        as_written.update(
            name
            for name, values in columns.items()
            if types[name].name == "category" and any(it and it != _plain_spelling(it) for it in set(values))
        )
        if label and block.lines and None in (labels := columns.get(label, [None])):
            faults.setdefault(labels.index(None), f"the label {label} is missing")
        _stop_at_first(source, [(block.lines[row], cause) for row, cause in faults.items()])
        if block.lines:
            yield list(as_records(columns, len(block.lines)))


def _read_plain(column_type: ColumnType, cell: str) -> Any:
    value = column_type.read(cell)
    if isinstance(value, list):
        return [text for entry in value if (text := cell_text(entry))]
    return cell_text(value) if isinstance(value, bool) else value


def _read_category(as_written: bool, cell: str) -> str | None:
    return None if cell in MISSING else cell if as_written else _plain_spelling(cell)


def _plain_spelling(cell: str) -> str:
    if cell.lower() in FLAGS:
        return cell.lower()
    return cell.removesuffix(".0") if WHOLE_FLOAT.fullmatch(cell) else cell


def _stop_at_first(source: Source, refused: list[tuple[int, str]]) -> None:
    if refused:
        line, cause = min(refused)
        raise source.error(cause, line)
