import calendar
import datetime as dt
from fractions import Fraction
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from plframe_eval.inputs.history import history_of, looked_back

HOUR = dt.timedelta(hours=1)


def back(known, asked, every):
    """For each asked time, the position of the known time that it finds, and how many spans back that is."""
    known, asked = pl.Series(known), pl.Series(asked)
    rows = pl.DataFrame({"time": known, "at": range(len(known))}).with_columns(pl.col("at") * 1.0, series=0)
    return looked_back(history_of(rows, ["at"], every), asked.to_frame("time").with_columns(series=0), every).rows()


def stepped_back(known, asked, earlier, most=400):
    """The same by trying each number of spans in turn. `earlier` gives the times to try, the preferred one first."""

    def search(time):
        for spans in range(1, most):
            for wanted in earlier(time, spans):
                if places := [at for at, other in enumerate(known) if other == wanted]:
                    return sum(places) / len(places), spans
        return None, None

    return list(map(search, asked))


def some(least, most):
    return st.lists(st.integers(least, most), min_size=1, max_size=30)


@given(some(-20, 20), some(-25, 40), st.integers(1, 7), st.sampled_from([pl.Int8, pl.Int64, pl.Float32]))
def test_whole_numbers(known, asked, every, dtype):
    expected = stepped_back(known, asked, lambda time, spans: [time - spans * every])
    assert back(pl.Series(known).cast(dtype), asked, every) == expected


@given(some(-20, 20), some(-25, 40), st.integers(1, 12), st.sampled_from([(10, 0), (12, 2020), (1, 1_700_000_000)]))
def test_fractions_match_despite_rounding(known, asked, every, scale):
    parts, start = scale
    expected = stepped_back(known, asked, lambda time, spans: [time - spans * every])
    known, asked = ([start + time / parts for time in times] for times in (known, asked))
    assert back(known, asked, float(Fraction(every, parts))) == expected


def test_float32_and_decimal_tenths_and_huge_integers():
    for dtype in (pl.Float32, pl.Decimal(5, 1)):
        assert back(pl.Series([100.1, 100.7]).cast(dtype), [100.4, 101.0], 0.3) == [(0, 1), (1, 1)]
    assert back([2**62, 2**62 + 1], [2**62 + 2, 2**62 + 5], 2) == [(0, 1), (1, 2)]


@pytest.mark.parametrize("start", [dt.datetime(2024, 3, 8, tzinfo=dt.UTC), dt.datetime(2024, 11, 1, tzinfo=dt.UTC)])
@given(st.sets(st.integers(0, 110), max_size=40), st.sampled_from(["ms", "ns"]))
def test_days_follow_the_wall_clock_and_hours_elapse(start, missing, unit):
    zone = "America/New_York"
    instants = [start + hour * HOUR for hour in range(130)]
    walls = [instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None) for instant in instants]
    kept = [hour for hour in range(111) if hour not in missing]
    times = pl.Series(instants).dt.convert_time_zone(zone)
    for every, clock in [("1d", walls), ("24h", instants), (24 * HOUR, instants)]:
        expected = stepped_back([clock[at] for at in kept], clock, lambda time, spans: [time - 24 * spans * HOUR], 7)
        assert back(times.gather(kept).dt.cast_time_unit(unit), times, every) == expected


def test_a_day_that_starts_at_one_oclock_matches_the_other_days():
    noons = pl.Series([dt.datetime(2018, 11, day, 12) for day in (3, 4, 5)]).dt.replace_time_zone("America/Sao_Paulo")
    days = noons.dt.truncate("1d")
    assert days.dt.hour().to_list() == [0, 1, 0]
    assert back(days, days, "1d") == [(None, None), (0, 1), (1, 1)]


@pytest.mark.parametrize(("every", "months"), [("1mo", 1), ("1q", 3), ("1y", 12)])
@given(st.lists(st.tuples(st.integers(0, 26), st.sampled_from([1, 28, 29, 30, 31])), min_size=20, max_size=50))
def test_months_follow_the_calendar_and_their_last_days_match(every, months, days):
    def on(month, day):
        year, month = divmod(month, 12)
        return dt.date(year, month + 1, min(day, calendar.monthrange(year, month + 1)[1]))

    def earlier(date, spans):
        month = date.year * 12 + date.month - 1
        return [on(month - spans * months, day) for day in [date.day, *[31] * (date == on(month, 31))]]

    dates = [on(2023 * 12 + month, day) for month, day in days]
    assert back(dates, dates, every) == stepped_back(dates, dates, earlier, 28)


def test_dates_before_1970_and_durations():
    dates = [dt.date(1969, 12, 24), dt.date(1969, 12, 25)]
    assert back(dates, [dt.datetime(1970, 1, 7), dt.datetime(1970, 1, 7, 1)], "1w") == [(0, 2), (None, None)]
    assert back([-HOUR, HOUR], [HOUR, 5 * HOUR], 2 * HOUR) == [(0, 1), (1, 2)]
