import pytest

from warmrank_core.events.times import DayOrMonthError, parse_time

MIDNIGHT_US = 1_798_848_000_000_000  # 2027-01-02
AFTERNOON_US = MIDNIGHT_US + (15 * 3600 + 4 * 60 + 5) * 10**6


@pytest.mark.parametrize(
    "value",
    [
        1798902245,
        1798902245.0,
        1798902245000,
        "1798902245000000",
        1798902245000000000,
        "1.798902245E9",
        "2027-01-02T15:04:05Z",
        " 2027-01-02 15:04:05 ",
        "2027-01-02T16:04:05+01:00",
        "2027-01-02 15:04:05 UTC",
        "2027-01-02 16:04:05.000 +0100",
        "2027-01-02t15:04:05z",
        "2027/1/2 15:04:05",
        "2027.01.02 3:04:05 PM",
        "2 Jan 2027 15:04:05",
        "02-JAN-2027 15:04:05",
        "January 2nd, 2027 at 3:04:05 pm",
        "Sat, 02 Jan 2027 15:04:05 GMT",
        "02/Jan/2027:10:04:05 -0500",
    ],
)
def test_spellings_of_one_moment_agree(value):
    assert parse_time(value) == AFTERNOON_US


@pytest.mark.parametrize("value", ["2027-01-02", "Jan 2, 2027", "2027/01/02 12:00 AM"])
def test_a_date_starts_at_midnight_utc(value):
    assert parse_time(value) == MIDNIGHT_US


@pytest.mark.parametrize("value", ["02/01/2027 15:04:05", "2.1.2027 3:04:05 PM"])
def test_day_or_month_first_asks_for_a_format_that_works(value):
    with pytest.raises(DayOrMonthError, match="--time-format") as refusal:
        parse_time(value)
    assert parse_time(value, str(refusal.value).split('"')[-2]) == AFTERNOON_US


def test_the_order_of_day_and_month_can_be_given():
    assert parse_time("02/01/2027", day_first=True) == MIDNIGHT_US
    assert parse_time("01/02/2027", day_first=False) == MIDNIGHT_US


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (14102100, "--time-format"),
        ("20270102100000", "--time-format"),
        ("25/01/2027", "--time-format"),
        (float("nan"), "not an epoch time"),
        ("1.8E+12", "not a date"),
        ("31 Feb 2027", "not a date"),
        ("2 Foo 2027", "not a date"),
        ("2027-01-02 15:04:05 EST", "not a date"),
        ("", "not a date"),
        ("0001-01-01T00:00:00Z", "outside the years"),
        ("9999-12-31", "outside the years"),
    ],
)
def test_what_is_not_clearly_a_time_is_refused(value, cause):
    with pytest.raises(ValueError, match=cause):
        parse_time(value)


def test_a_format_reads_compact_dates_and_checks_the_year():
    assert parse_time(27010200, "%y%m%d%H") == MIDNIGHT_US
    with pytest.raises(ValueError, match="outside the years"):
        parse_time("15:04", "%H:%M")
