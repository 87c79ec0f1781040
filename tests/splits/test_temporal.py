from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import plframe_eval as pe

NEW_YORK = ZoneInfo("America/New_York")
DAYS = pl.Series([date(2024, 1, day) for day in (5, 1, 3, 2, 4)])


def column(times, expr):
    return pl.LazyFrame({"t": times}).select(expr).collect().to_series()


def hours(start, count, zone):
    return pl.Series([start + timedelta(hours=hour) for hour in range(count)]).dt.convert_time_zone(zone)


@given(st.lists(st.integers(0, 40)), st.integers(22, 70), st.integers(0, 20))
def test_holdout_sides_follow_the_definition(times, cutoff, gap):
    times, cutoff, gap = [*times, 0, 40], cutoff / 2, gap / 2
    wanted = ["test" if t >= cutoff else "train" if t < cutoff - gap else None for t in times]
    for dtype in (pl.UInt8, pl.Int64, pl.Float32):
        assert column(pl.Series(times).cast(dtype), pe.time_holdout("t", cutoff, gap=gap)).to_list() == wanted


@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms"), pl.Datetime("ns")])
@pytest.mark.parametrize("cutoff", [date(2024, 1, 4), datetime(2024, 1, 4), np.datetime64("2024-01-04")])
@pytest.mark.parametrize("gap", ["1d", "36h", timedelta(days=1)])
def test_any_unit_and_spelling(dtype, cutoff, gap):
    sides = column(DAYS.cast(dtype), pe.time_holdout("t", cutoff, gap=gap))
    assert sides.to_list() == ["test", "train", None, "train", "test"]


def test_a_cutoff_finer_than_the_column_is_not_rounded_down():
    cutoff = datetime(2024, 1, 3, 0, 0, 0, 1)
    for times in (DAYS, DAYS.cast(pl.Datetime("ms"))):
        assert (column(times, pe.time_holdout("t", cutoff)) == "test").sum() == 2
        starts = column(times, pe.time_fold("t", cutoffs=[cutoff]))
        assert starts.dtype == times.dtype
        assert (starts == starts.max()).sum() == 2


def test_large_integers_are_not_merged():
    assert column([2**62, 2**62 + 1], pe.time_holdout("t", 2**62 + 1)).to_list() == ["train", "test"]


@pytest.mark.parametrize(
    ("cutoff", "before"),
    [
        (datetime(2021, 11, 7, 1, tzinfo=NEW_YORK), 5),
        (datetime(2021, 11, 7, 1, tzinfo=NEW_YORK, fold=1), 6),
        (datetime(2021, 11, 7, 6, tzinfo=UTC), 6),
        (date(2021, 11, 7), 4),
    ],
)
def test_cutoffs_are_instants_when_the_clocks_go_back(cutoff, before):
    times = hours(datetime(2021, 11, 7, tzinfo=UTC), 10, "America/New_York")
    assert (column(times, pe.time_holdout("t", cutoff)) == "train").sum() == before


@pytest.mark.parametrize(("gap", "dropped"), [("1d", 23), ("24h", 24), (timedelta(days=1), 24)])
def test_a_day_of_gap_follows_the_calendar(gap, dropped):
    times = hours(datetime(2021, 3, 12, tzinfo=UTC), 120, "America/New_York")
    assert column(times, pe.time_holdout("t", date(2021, 3, 15), gap=gap)).null_count() == dropped


@pytest.mark.parametrize(
    ("zone", "day", "length"),
    [
        ("America/New_York", date(2021, 3, 14), 23),
        ("America/New_York", date(2021, 11, 7), 25),
        ("America/Sao_Paulo", date(2018, 11, 4), 23),
        ("America/Havana", date(2021, 11, 7), 25),
    ],
)
def test_a_day_is_one_period_even_where_midnight_is_skipped_or_repeated(zone, day, length):
    times = hours(datetime(day.year, day.month, day.day, tzinfo=UTC) - timedelta(days=1), 72, zone)
    for cut in ({"every": "1d"}, {"cutoffs": [day + timedelta(days=1), day]}):
        starts = column(times, pe.time_fold("t", **cut))
        on_day = starts.filter(starts.dt.date() == day)
        assert (len(on_day), on_day.n_unique(), starts.dtype) == (length, 1, times.dtype)
    assert column(times, pe.time_fold("t", every="1h")).n_unique() == 72


@given(st.lists(st.integers(0, 25), min_size=2).filter(lambda days: len(set(days)) > 1), st.data())
def test_n_splits_gives_that_many_and_equal_times_never_part(days, data):
    n_splits = data.draw(st.integers(1, len(set(days)) - 1))
    frame = pl.DataFrame({"t": pl.Series(days).cast(pl.Date)}).with_columns(pe.time_fold("t", n_splits=n_splits))
    assert frame.n_unique() == len(set(days))
    assert frame.select((pl.col("t").min().over("fold") == pl.col("fold")).all()).item()
    splits = pe.indices(frame, "fold")
    assert len(splits) == n_splits
    assert all(frame["t"][train].max() < frame["t"][test].min() for train, test in splits)


def test_n_splits_evens_the_rows_not_the_days():
    starts = column(pl.Series([0] * 30 + list(range(1, 61))).cast(pl.Date), pe.time_fold("t", n_splits=2))
    assert starts.value_counts()["count"].to_list() == [30, 30, 30]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 6))), st.integers(1, 3))
def test_leave_last_tests_the_latest_rows_and_their_ties(rows, n):
    rows = [*rows, *((9, t) for t in range(4))]
    wanted = ["test" if sum(v == u and s > t for v, s in rows) < n else "train" for u, t in rows]
    frame = pl.DataFrame(rows, schema=["u", "t"], orient="row")
    assert frame.select(pe.leave_last("t", by="u", n=n))["fold"].to_list() == wanted


NAIVE = DAYS.cast(pl.Datetime)
ZONED = NAIVE.dt.replace_time_zone("Europe/Paris")


@pytest.mark.parametrize(
    ("times", "make", "message"),
    [
        (ZONED, lambda: pe.time_holdout("t", datetime(2024, 1, 3)), "no time zone, but.*Europe/Paris"),
        (NAIVE, lambda: pe.time_holdout("t", datetime(2024, 1, 3, tzinfo=UTC)), "UTC, but.*no time zone"),
        (ZONED, lambda: pe.time_fold("t", cutoffs=[datetime(2024, 1, 3)]), "no time zone"),
        (DAYS, lambda: pe.time_holdout("t", "2024-01-03"), 'got the text "2024-01-03"'),
        (DAYS, lambda: pe.time_holdout("t", 19725), "must be a date"),
        ([1, 2], lambda: pe.time_holdout("t", date(2024, 1, 3)), "must be a number"),
        (DAYS.cast(pl.String), lambda: pe.time_holdout("t", date(2024, 1, 3)), "is text.*to_date"),
        (DAYS.cast(pl.String), lambda: pe.time_fold("t", every="1d"), "is text"),
        (DAYS.cast(pl.String), lambda: pe.leave_last("t", by="t"), "is text"),
        (DAYS, lambda: pe.time_holdout("t", date(2024, 1, 6)), "no test rows.*2024-01-01 to 2024-01-05"),
        (DAYS, lambda: pe.time_holdout("t", date(2024, 1, 3), gap="2d"), 'gap of "2d" leaves no training rows'),
        (DAYS, lambda: pe.time_holdout("t", date(2024, 1, 3), gap=1), "gap must be a duration"),
        ([1, 5], lambda: pe.time_holdout("t", 3, gap="1d"), "gap must be a number"),
        (DAYS, lambda: pe.time_holdout("t", date(2024, 1, 3), gap="-1d"), "positive length"),
        (DAYS, lambda: pe.time_fold("t", every="1 month"), "positive length"),
        (DAYS, lambda: pe.time_fold("t", every="1mo1d"), "Use one unit"),
        (DAYS, lambda: pe.time_fold("t"), "say how to cut"),
        (DAYS, lambda: pe.time_fold("t", every="1d", n_splits=2), "only one of"),
        (DAYS, lambda: pe.time_fold("t", n_splits=5), "6 periods.*5 distinct times"),
        (DAYS, lambda: pe.time_fold("t", cutoffs=[date(2024, 1, 1)]), "no rows before 2024-01-01"),
        (DAYS, lambda: pe.time_fold("t", cutoffs=date(2024, 1, 3)), "must be a list"),
        ([1, 2], lambda: pe.time_fold("t", n_splits=1), "use forward_splits"),
        (DAYS, lambda: pe.leave_last("t", by="t"), "no training rows"),
    ],
)
def test_errors_name_the_cause(times, make, message):
    with pytest.raises(pe.InputError, match=message):
        column(times, make())
