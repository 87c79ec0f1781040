import datetime as dt
import math

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe


@pytest.mark.parametrize(("history", "expected"), [([3, 3, 3], None), ([1, 3, 5], 0.5)])
def test_scaled_errors_take_their_scale_from_the_history(history, expected):
    past, future = pl.DataFrame({"t": [1, 2, 3], "y": history}), pl.DataFrame({"y": [3], "p": [4]})
    for metric, squared in [(pe.mase, False), (pe.rmsse, True)]:
        scale = past.select(pe.naive_error("y", order_by="t", squared=squared)).item()
        assert future.select(metric("y", "p", scale=scale)).item() == expected


def test_wape_of_nothing_is_null():
    assert pl.DataFrame({"y": [0, 0], "p": [1, 2]}).select(pe.wape("y", "p")).item() is None


@pytest.mark.parametrize("metric", [pe.wape, pe.smape])
def test_a_divisor_that_overflows_is_refused(metric):
    with pytest.raises(pe.InputError, match="too large or too small"):
        pl.DataFrame({"y": [1.5e308] * 2, "p": [1e308] * 2}).select(metric("y", "p"))


@pytest.mark.parametrize("scale", [-1, math.inf, -pl.col("y"), pl.col("y") / 0])
def test_a_negative_or_infinite_scale_is_refused(scale):
    with pytest.raises(pe.InputError, match=r"^mase: .*finite"):
        pl.DataFrame({"y": [3], "p": [4]}).select(pe.mase("y", "p", scale=scale))


@pytest.mark.parametrize("season", [1, 7, 30, 10**30])
def test_the_naive_error_follows_time_within_each_series(season, engine):
    values = np.random.default_rng(0).integers(0, 200, (3, 30)).astype(np.uint8)
    series, day = np.divmod(np.arange(90), 30)
    rows = pl.DataFrame({"*": values.ravel(), "series": series, "week": day // 7, "weekday": day % 7})
    rows = rows.sample(fraction=1, shuffle=True, seed=0).lazy()
    expected = [np.abs(one[season:] - one[:-season]).mean() if season < 30 else None for one in values.astype(int)]
    error = pe.naive_error("*", order_by=["week", "weekday"], season=season)
    grouped = rows.group_by("series").agg(error)
    for query in (grouped, rows.select("series", error.over("series")).unique(), rows.filter(series=0).select(error)):
        found = query.collect(engine=engine)
        found = found.sort("series") if "series" in found else found
        assert found["naive_error"].to_list() == pytest.approx(expected[: found.height])


def test_a_dropped_value_keeps_the_seasons_in_step():
    rows = pl.DataFrame({"t": [1, 2, 3, 4, 5, 6, None], "y": [0, 100, math.nan, 101, 0, 104, 7]}, strict=False)
    assert rows.select(pe.naive_error("y", order_by="t", season=2, missing="drop")).item() == 2
    assert rows.clear().select(pe.naive_error("y", order_by="t")).item() is None


@pytest.mark.parametrize(
    ("t", "y", "message"),
    [
        ([dt.date(2024, 1, 1)] * 2, [1, 2], "repeats a time in 1 row"),
        (["2/1/2024", "10/1/2024"], [1, 2], "must hold dates or numbers"),
        ([1, None], [1, 2], '"t" has 1 missing value'),
        ([1, 2], [1, None], '"y" has 1 missing value'),
        ([1, 2], [1.0, math.inf], "finite numbers"),
        ([1, 2], [1e200, -1e200], "finite numbers of size"),
        ([1, 2], ["1", "2"], "must hold numbers"),
    ],
)
def test_rows_that_are_not_one_series_are_refused(t, y, message):
    with pytest.raises(pe.InputError, match=f"^naive_error: .*{message}"):
        pl.DataFrame({"t": t, "y": y}).select(pe.naive_error("y", order_by="t"))


@pytest.mark.parametrize("squared", [False, True])
def test_by_the_clock_missing_hours_shift_no_pair(squared, engine):
    random = np.random.default_rng(0)
    values = random.integers(0, 200, (3, 100)).astype(float)
    values[random.random(values.shape) < 0.3] = np.nan
    values[2, 20:] = np.nan
    series, hour = np.divmod(np.arange(300), 100)
    rows = pl.DataFrame({"*": values.ravel(), "series": series, "hour": hour}).drop_nans()
    rows = rows.with_columns(time=pl.datetime(2024, 1, 1) + pl.duration(hours="hour"))
    rows = rows.sample(fraction=1, shuffle=True, seed=0).lazy()
    expected = [*np.nanmean(np.abs(values[:2, 24:] - values[:2, :-24]) ** (1 + squared), axis=1), None]
    for time, every in [("time", "1d"), ("hour", 24)]:
        error = pe.naive_error("*", order_by=time, every=every, squared=squared)
        for query in (rows.group_by("series").agg(error), rows.select("series", error.over("series")).unique()):
            assert query.collect(engine=engine).sort("series")["naive_error"].to_list() == pytest.approx(expected)
        assert rows.filter(series=0).select(error).collect(engine=engine).item() == pytest.approx(expected[0])
        assert rows.clear().select(error).collect(engine=engine).item() is None
        assert rows.clear().group_by("series").agg(error).collect(engine=engine).is_empty()


def test_by_the_clock_a_dropped_row_is_a_missing_one():
    rows = pl.DataFrame({"t": [1, 2, 3, 4, None], "y": [1, 3, math.nan, 50, 7]}, strict=False)
    assert rows.select(pe.naive_error("y", order_by="t", every=1, missing="drop")).item() == 2


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        ([1, 1], {"every": 1}, "repeats a time"),
        ([1, None], {"every": 1}, "null"),
        ([1.0, math.inf], {"every": 1}, "finite"),
        ([1, 2], {"every": "1d"}, "every must be a number"),
        ([dt.date(2024, 1, 1), dt.date(2024, 1, 2)], {"every": 1}, "every must be a duration"),
        ([1, 2], {"every": 0}, "positive length"),
        ([1, 2], {"every": "1mo1d"}, "mixes months"),
        ([1, 2], {"every": 1, "season": 7}, "only one of them"),
        ([1, 2], {"every": 1, "order_by": ["t", "y"]}, "in one column"),
    ],
)
def test_what_the_clock_cannot_measure_is_refused(times, options, message):
    with pytest.raises(pe.InputError, match=f"^naive_error: .*{message}"):
        pl.DataFrame({"t": times, "y": [1, 2]}).select(pe.naive_error("y", **{"order_by": "t"} | options))
