"""The one reader of timestamps."""

from datetime import UTC, datetime, timedelta

from warmrank_core.clock import EPOCH

_MICROSECOND = timedelta(microseconds=1)
# Epoch seconds from 1973 to 2286. Each finer unit is a thousand times that, so no two ranges overlap, and
# compact dates such as 14102100 or 20270102100000 fall between them.
_FIRST_S, _LAST_S = 10**8, 10**10
_UNITS_PER_SECOND = (1, 10**3, 10**6, 10**9)


def parse_time(value: str | int | float, time_format: str | None = None) -> int:
    """Microseconds since the epoch. Raises `ValueError` with a message for the user."""
    if time_format is not None:
        try:
            return _since_epoch(datetime.strptime(str(value).strip(), time_format))
        except ValueError:
            raise ValueError(f'timestamp "{value}" does not fit the time format "{time_format}"') from None
    if not isinstance(value, str):
        return _from_epoch(value)
    text = value.strip()
    if text.isdecimal():
        return _from_epoch(int(text))
    if text.replace(".", "", 1).isdecimal():
        return _from_epoch(float(text))
    try:
        return _since_epoch(datetime.fromisoformat(text))
    except ValueError:
        raise ValueError(f'timestamp "{value}" is not a date; use ISO 8601 or epoch seconds') from None


def _since_epoch(moment: datetime) -> int:
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - EPOCH) // _MICROSECOND


def _from_epoch(number: int | float) -> int:
    for units in _UNITS_PER_SECOND:
        if _FIRST_S * units <= number < _LAST_S * units:
            return number * 10**6 // units if isinstance(number, int) else round(number * 1e6 / units)
    raise ValueError(
        f'timestamp "{number}" is not an epoch time since 1973; use ISO 8601, or give its format, '
        "as in --time-format %y%m%d%H"
    )
