"""Each column's type, decided once from all of its cells."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse
from typing import Any

from warmrank.logs import cells
from warmrank.logs.block import Block
from warmrank.logs.names import Namer
from warmrank.logs.source import Source

_CODE_NAME = re.compile(
    r"(?:^|[\W_])(?:ids?|codes?|zip\d?|zipcode|postcode|postal|plz|sku|ean|upc|gtin|isbn|key|hash|phone|type"
    r"|category|cat|(?:user|item|product|category|shop|store|brand|site|session|ad|campaign|movie)id)$"
)
FLAGS = ("true", "false")
WHOLE_FLOAT = re.compile(r"-?\d+\.0")
# A few words among numbers are faults in a number column; more make it a category.
_MAX_STRAY_SHARE = 0.02
_SURELY_WORDS = 1000
_MAX_CODES = 2000
# Titles hold a bar now and then; lists do so often.
_MIN_LIST_SHARE = 0.1


@dataclass(frozen=True)
class ColumnType:
    name: str
    read: Callable[[str], Any]


class _Evidence:
    """What one column's cells allow it to be, in constant memory."""

    def __init__(self) -> None:
        self.filled = self.lists = self.strays = 0
        self.quoted = self.has_code = self.has_fraction = False
        self.all_flags = self.all_whole_floats = True
        self.values: set[str] = set()
        self.decimal_marks = {".", ","}
        # A cell such as 1,234, whose value depends on the decimal mark.
        self.two_way: tuple[int, str] | None = None

    def add(self, block: Block, name: str) -> None:
        counts = Counter(block.columns[name])
        for marker in cells.MISSING & counts.keys():
            del counts[marker]
        self.filled += counts.total()
        if len(self.values) <= _MAX_CODES:
            self.values.update(cell[:10] for cell in counts)
        self.quoted |= name in block.quoted and bool(counts)
        self.all_flags = self.all_flags and all(cell.lower() in FLAGS for cell in counts)
        self.all_whole_floats = self.all_whole_floats and all(map(WHOLE_FLOAT.fullmatch, counts))
        self.lists += sum(
            count for cell, count in counts.items() if "|" in cell or (cell[0] == "[" and _is_list(cell))
        )
        if self.has_code or self.strays > max(_SURELY_WORDS, self.filled / 2):
            self.strays += counts.total()
            return
        for cell in filterfalse(_is_small_count, counts):
            if marks := {mark for mark in ".," if _is_number(cell, mark)}:
                self.decimal_marks &= marks
                self.has_fraction = self.has_fraction or not re.fullmatch(r"-?\d+(\.0)?", cell)
                if self.two_way is None and len(marks) == 2 and ("," in cell or "." in cell):
                    self.two_way = block.line_of(name, cell), cell
            elif cells.CODE.fullmatch(cell):
                self.has_code = True
                return
            else:
                self.strays += counts[cell]

    def type_name(self, name: str) -> str:
        if self.filled and self.lists >= _MIN_LIST_SHARE * self.filled:
            return "list"
        # One word among fractions is a fault even in a short file; one among whole numbers may be a size.
        allowed = max(_MAX_STRAY_SHARE * self.filled, self.has_fraction and self.filled > 2)
        snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
        code = self.has_code or (_CODE_NAME.search(snake_case) and (self.strays or not self.has_fraction))
        words = self.strays > allowed or self.quoted or not self.filled
        return "category" if words or code or self._looks_coded() else "number"

    def _looks_coded(self) -> bool:
        """A few long numbers of one width, much repeated and not round, as postcodes and shop numbers are."""
        values = self.values
        if not 3 <= len(values) <= min(_MAX_CODES, self.filled / 10) or not all(map(str.isdigit, values)):
            return False
        widths = set(map(len, values))
        round_ones = sum(value.endswith(("0", "99", "95")) for value in values)
        return len(widths) == 1 and 5 <= widths.pop() <= 9 and round_ones < len(values) / 2

    @property
    def float_suffix(self) -> str:
        """Whole-number codes with a gap among them come out of pandas as 123.0."""
        return ".0" if self.all_whole_floats and not self.quoted else ""


class TypeSurvey:
    def __init__(self, source: Source, namer: Namer) -> None:
        self._source, self._namer = source, namer
        self._columns: dict[str, _Evidence] = {}
        self._separator: str | None = None

    def add(self, block: Block) -> None:
        self._separator = block.separator
        for name in block.columns:
            self._columns.setdefault(name, _Evidence()).add(block, name)

    @property
    def columns(self) -> list[str]:
        """Without the empty one that a separator at the end of each line makes."""
        return [name for name in self._columns if self.is_filled(name) or not name.startswith("Unnamed: ")]

    def is_filled(self, name: str) -> bool:
        return name in self._columns and self._columns[name].filled > 0

    def column_type(self, name: str, declared: str | None = None) -> ColumnType:
        evidence = self._columns[name]
        declared = declared or self._namer.declared_type(name)
        match declared or evidence.type_name(name):
            case "number":
                return ColumnType("number", partial(cells.read_number, decimal_mark=self._decimal_mark(name)))
            case "list":
                separators = "|" if evidence.lists else ";,"
                return ColumnType("list", partial(cells.read_list, separators=separators))
        if evidence.all_flags:
            return ColumnType("category", cells.read_truth)
        suffix = evidence.float_suffix
        return ColumnType(
            "category", lambda cell: None if cell in cells.MISSING else cell.removesuffix(suffix)
        )

    def id_reader(self, name: str) -> Callable[[str], str | None]:
        """Ids stay as they are written. NULL is nobody and no request, but an item may be called anything."""
        suffix = self._columns[name].float_suffix
        missing = () if name == "item_id" else cells.MISSING
        return lambda cell: None if cell in missing else cells.read_id(cell.removesuffix(suffix))

    def _decimal_mark(self, name: str) -> str:
        evidence = self._columns[name]
        if not evidence.decimal_marks:
            raise self._source.error(
                f'the column "{name}" mixes decimal points and decimal commas; write it one way, '
                f"or give --type {name}=category"
            )
        if len(evidence.decimal_marks) == 1 or evidence.two_way is None:
            return max(evidence.decimal_marks)
        others = {
            mark
            for column, other in self._columns.items()
            if len(other.decimal_marks) == 1 and other.type_name(column) == "number"
            for mark in other.decimal_marks
        }
        line, cell = evidence.two_way
        if "." in cell and (self._separator != ";" or "," not in others):
            return "."
        if len(others) == 1:
            return others.pop()
        raise self._source.error(
            f'in "{cell}" of the column "{name}", the mark may set off decimals or thousands; '
            "save the column with a decimal point and no thousands separator",
            line,
        )


def read_column(
    name: str, column: Sequence[str], read: Callable[[str], Any], faults: dict[int, str]
) -> list[Any]:
    """Reads each distinct cell once. An unreadable row gets None, and its cause goes into `faults`."""
    values: dict[str, Any] = dict.fromkeys(column)
    causes = {}
    for cell in values:
        try:
            values[cell] = read(cell)
        except ValueError as error:
            causes[cell] = str(error) if name == "timestamp" else f"{name}: {error}"
    if causes:
        for row, cell in enumerate(column):
            if cell in causes:
                faults.setdefault(row, causes[cell])
    return list(map(values.__getitem__, column))


def as_records(columns: dict[str, list[Any]], count: int) -> Iterable[dict[str, Any]]:
    """A dictionary for each row, without its missing values."""
    if not columns:
        return ({} for _ in range(count))
    names = list(columns)
    return (
        {name: value for name, value in zip(names, row, strict=True) if value is not None}
        for row in zip(*columns.values(), strict=True)
    )


def _is_small_count(cell: str) -> bool:
    return cell.isdigit() and cell.isascii() and len(cell) < 16 and (cell[0] != "0" or cell == "0")


def _is_number(cell: str, decimal_mark: str) -> bool:
    if cell in cells.INFINITE or (decimal_mark == "." and cells.PLAIN_NUMBER.fullmatch(cell)):
        return True
    return cells.is_dressed_number(cell, decimal_mark)


def _is_list(cell: str) -> bool:
    return isinstance(cells.read_structure(cell), list)
