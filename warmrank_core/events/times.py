"""The one reader of timestamps."""

import calendar
import re
from datetime import UTC, datetime, timedelta

from warmrank_core.clock import EPOCH, SECOND_US

_MICROSECOND = timedelta(microseconds=1)
# Epoch seconds from 1973 to 2286. Each finer unit is a thousand times that, so no two ranges overlap, and
# compact dates such as 14102100 or 20270102100000 fall between them.
_FIRST_S, _LAST_S = 10**8, 10**10
_EPOCH_RANGES = [(_FIRST_S * units, _LAST_S * units, units) for units in (1, 10**3, 10**6, 10**9)]
# A spreadsheet's 1.8E+12 has lost the day; ten digits still hold the second.
_EXACT_EXPONENT = re.compile(r"\d\.\d{9,}[eE]\+?\d\d?")

_MONTHS = {
    spelling.lower(): month
    for month in range(1, 13)
    for spelling in (calendar.month_name[month], calendar.month_abbr[month])
} | {"sept": 9}
_CLOCK = r"""
    (?:(?:t|:|,?\s+(?:at\s+)?)
       (?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s*(?P<half>[ap]m)?)?
    \s*(?:z|utc|gmt)?\s*(?P<offset>(?<=[\sctm\d])[+-]\d\d(?::?\d\d)?)?
"""
_SPELLINGS = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?{date}{_CLOCK}", re.VERBOSE)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?|[a-z]+)[-/.](?P<day>\d\d?)",
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/\s]?(?P<month>[a-z]+)\.?,?[-/\s]?(?P<year>\d{4})",
        r"(?P<month>[a-z]+)\.?\s+(?P<day>\d\d?)(?:st|nd|rd|th)?,?\s+(?P<year>\d{4})",
        r"(?P<one>\d\d?)[-/.](?P<other>\d\d?)[-/.](?P<year>\d{4})",
    )
]


class DayOrMonthError(ValueError):
    """A date such as 01/02/2027, which does not say whether the day or the month comes first."""


def parse_time(
    value: str | int | float, time_format: str | None = None, day_first: bool | None = None
) -> int:
    """Microseconds since the epoch. Raises `ValueError` with a message for the user.

    25/01/2027 needs `day_first` as much as 01/02/2027 does: a feed must not work for half of each month.
    """
    if time_format is not None:
        try:
            moment = datetime.strptime(str(value).strip(), time_format)
        except (ValueError, re.error):
            raise ValueError(f'timestamp "{value}" does not fit the time format "{time_format}"') from None
        return _since_epoch(moment, value)
    if not isinstance(value, str):
        return _from_epoch(value)
    text = value.strip()
    if text.isdecimal():
        return _from_epoch(int(text))
    if text.replace(".", "", 1).isdecimal():
        return _from_epoch(float(text))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        if _EXACT_EXPONENT.fullmatch(text):
            return _from_epoch(float(text))
        moment = _from_spelling(text, day_first)
    return _since_epoch(moment, value)


def _from_spelling(text: str, day_first: bool | None) -> datetime:
    match = next(filter(None, (spelling.fullmatch(text.lower()) for spelling in _SPELLINGS)), None)
    if match is None:
        raise ValueError(
            f'timestamp "{text[:60]}" is not a date; use ISO 8601 or epoch seconds, or give --time-format'
        )
    parts = match.groupdict("")
    if "one" in parts:
        if day_first is None:
            raise DayOrMonthError(
                f'timestamp "{text}" may have the day or the month first; use ISO 8601, or give its format, '
                f'as in --time-format "{_day_first_format(text, match)}"'
            )
        one, other = parts["one"], parts["other"]
        parts["day"], parts["month"] = (one, other) if day_first else (other, one)
    try:
        return datetime.fromisoformat(_as_iso(parts))
    except ValueError:
        raise ValueError(f'timestamp "{text}" is not a date; use ISO 8601 or epoch seconds') from None


def _as_iso(parts: dict[str, str]) -> str:
    month, hour = _MONTHS.get(parts["month"], parts["month"]), int(parts["hour"] or 0)
    if parts["half"] and hour <= 12:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    clock = f"{hour:02}:{parts['minute']:0>2}:{parts['second']:0>2}{parts['offset']}"
    return f"{parts['year']}-{month:0>2}-{parts['day']:0>2}T{clock}"


def _day_first_format(text: str, match: re.Match[str]) -> str:
    hour = "%I" if match["half"] else "%H"
    codes = {"offset": "%z", "half": "%p", "second": "%S", "minute": "%M", "hour": hour}
    for part, code in (codes | {"year": "%Y", "other": "%m", "one": "%d"}).items():
        if match[part]:
            text = text[: match.start(part)] + code + text[match.end(part) :]
    return text


def _since_epoch(moment: datetime, value: str | int | float) -> int:
    time_us = ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH) // _MICROSECOND
    if not 0 <= time_us < _LAST_S * SECOND_US:
        raise ValueError(f'timestamp "{value}" is outside the years 1970 to 2286')
    return time_us


def _from_epoch(number: int | float) -> int:
    for first, last, units in _EPOCH_RANGES:
        if first <= number < last:
            return number * 10**6 // units if type(number) is int else round(number * 1e6 / units)
    raise ValueError(
        f'timestamp "{number}" is not an epoch time since 1973; use ISO 8601, or give its format, '
        "as in --time-format %y%m%d%H"
    )
