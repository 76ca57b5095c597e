"""Reading one cell's text as a number, a list, an id or a truth value."""

import ast
import math
import re
import unicodedata
import warnings
from typing import Any

import msgspec

from warmrank.logs.block import cell_text
from warmrank_core.events.contract import MAX_NAME_LENGTH, without_non_finite

_MISSING = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "?", "-", "--")
MISSING = frozenset(
    {spell(word) for word in _MISSING for spell in (str.lower, str.upper, str.title)}
    | {"NaN", "NaT", "(null)"}
    | {"#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)
INFINITE = frozenset(sign + word for sign in ("", "+", "-") for word in ("inf", "Inf", "Infinity"))

# No leading zeros, at most 15 whole digits and no bare long exponent: 007, 158e4944 and long ids are codes.
PLAIN_NUMBER = re.compile(
    r"[-+]?(?:(?:(?:0|[1-9]\d{0,14})(?:\.\d*)?|\.\d+)|\d(?:\.\d+)?[eE][-+]?\d\d?|\d\.\d+[eE]-\d{3})", re.ASCII
)
CODE = re.compile(r"\+?(?:0\d+|\d{16,}|\d+[eE]\d+)", re.ASCII)
_DRESSED = r"[-+\u2212(]?[$€£¥]?\s?-?(?:{whole})(?:{mark}\d+)?(?:[eE][-+]\d\d)?\s?[$€£¥%]?[-)]?"
_WHOLE = r"0|[1-9]\d{{0,14}}|[1-9]\d{{0,2}}(?:[{group}\s'\u2019]\d{{3}})+"
# Numbers as a spreadsheet shows them, by their decimal mark.
_DRESSED_NUMBER = {
    mark: re.compile(_DRESSED.format(whole=_WHOLE.format(group=group), mark=re.escape(mark)))
    for mark, group in ((".", ","), (",", "."))
}
_ROUNDED_ID = re.compile(r"\d[.,]\d+[eE]\+\d+")
_TRUTH = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(("false", "f", "no", "n"), False)


def is_dressed_number(cell: str, decimal_mark: str) -> bool:
    return bool(_DRESSED_NUMBER[decimal_mark].fullmatch(unicodedata.normalize("NFKC", cell)))


def read_number(cell: str, decimal_mark: str = ".") -> int | float | None:
    if cell in MISSING or cell in INFINITE:
        return None
    if not (decimal_mark == "." and PLAIN_NUMBER.fullmatch(cell)) and is_dressed_number(cell, decimal_mark):
        cell = unicodedata.normalize("NFKC", cell)
        digits = re.sub(rf"[^\d{decimal_mark}eE+-]", "", cell).replace(",", ".").strip("+-")
        number = float(digits) / (100 if "%" in cell else 1)
        number = -number if re.match(r"\D*[-\u2212(]|.*-$", cell) else number
    else:
        try:
            number = float(cell)
        except ValueError:
            number = math.nan
    if not math.isfinite(number):
        raise ValueError(
            f'"{cell[:60]}" is not a number; correct it, or read the column as a category with --type'
        )
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def read_structure(cell: str) -> Any:
    """A list or object written as JSON, or as Python prints it. None if the cell is neither."""
    if not cell.startswith(("[", "{")):
        return None
    try:
        return msgspec.json.decode(cell)
    except (ValueError, RecursionError):
        if strict := without_non_finite(cell.encode()):
            return msgspec.json.decode(strict)
    try:
        with warnings.catch_warnings(action="ignore"):
            # NumPy prints ['a' 'b'], which Python would read as one string.
            structure = ast.literal_eval(re.sub(r"'\s+'", "', '", cell))
            return msgspec.json.decode(msgspec.json.encode(structure))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def read_list(cell: str, separators: str = "|") -> list[Any] | None:
    if cell in MISSING:
        return None
    if isinstance(entries := read_structure(cell), list):
        return entries
    separator = next((mark for mark in separators if mark in cell), "|")
    return [entry for part in cell.split(separator) if (entry := part.strip())]


def read_id(cell: str) -> str | None:
    if _ROUNDED_ID.fullmatch(cell):
        raise ValueError(f'"{cell}" is an id that was rounded as a number; export the column as text')
    if len(cell) > MAX_NAME_LENGTH:
        raise ValueError(f"an id has {len(cell):,} characters; the limit is {MAX_NAME_LENGTH}")
    return cell or None


def read_truth(cell: str) -> bool | None:
    """True for 1, true, yes and counts above 0; false for 0, false and no."""
    if cell in MISSING:
        return None
    if (truth := _TRUTH.get(cell.lower())) is not None:
        return truth
    if count := re.fullmatch(r"(\d+)(?:[.,]0*)?", cell):
        return int(count[1]) > 0
    raise ValueError(f'"{cell[:60]}" is neither true (1, true, yes, a count) nor false (0, false, no)')


def as_type(value: Any, column_type: str | None) -> Any:
    """A value from a `features` object, as `--type` asks for it."""
    if value is None or column_type is None or isinstance(value, list | dict):
        return value
    text = cell_text(value)
    if column_type == "number":
        return read_number(text)
    return read_list(text, "|;,") if column_type == "list" else text
