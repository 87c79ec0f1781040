"""The seasonal naive forecast and the scale of MASE, for many series with missing days, beside joins in pandas.

Run `python -m benchmarks.backtests`, or with a number of series.
"""

import sys
from datetime import date, timedelta

import numpy as np
import pandas as pd
import polars as pl

import plframe_eval as pe
from benchmarks.harness import best_time, heading, report

START, DAYS, HORIZON = date(2023, 1, 2), 730, 28


def make_rows(n_series):
    series, day = np.divmod(np.arange(n_series * DAYS), DAYS)
    rows = pl.DataFrame({"series": series, "day": day, "y": np.random.default_rng(0).random(len(day))})
    return rows.with_columns(day=START + pl.duration(days="day")).sample(fraction=0.95, seed=0)


def our_forecast(past, future):
    naive = pe.Pipeline([pe.Lag("day", every="7d", by="series")], pl.col("lag"))
    return naive.fit(past, target="y").predict(future)["prediction"].sum()


def their_forecast(past, future):
    past, future = (rows.assign(weekday=rows["day"].dt.day_of_week).sort_values("day") for rows in (past, future))
    return pd.merge_asof(future.drop(columns="y"), past, on="day", by=["series", "weekday"])["y"].sum()


def our_scales(past):
    return past.group_by("series").agg(pe.naive_error("y", order_by="day", every="7d"))["naive_error"].sum()


def their_scales(past):
    pairs = past.merge(past.assign(day=past["day"] + pd.Timedelta(days=7)), on=["series", "day"])
    return (pairs["y_x"] - pairs["y_y"]).abs().groupby(pairs["series"]).mean().sum()


def race(work, ours, theirs, peer, *frames):
    tables = [frame.to_pandas() for frame in frames]
    our_seconds, our_sum = best_time(lambda: ours(*frames), repeats=3)
    their_seconds, their_sum = best_time(lambda: theirs(*tables), repeats=3)
    report(work, our_seconds, peer, their_seconds)
    assert np.isclose(our_sum, their_sum), "the two disagree"


def main(n_series=1500):
    heading("Backtests", "pandas")
    rows = make_rows(n_series)
    is_past = pl.col("day") < START + timedelta(DAYS - HORIZON)
    past, future = rows.filter(is_past), rows.remove(is_past)
    size = f"{n_series:,} series, {past.height:,} rows"
    race(f"A seasonal naive forecast of {size}", our_forecast, their_forecast, "pandas' merge_asof", past, future)
    race(f"The naive error by the clock of {size}", our_scales, their_scales, "pandas' merge", past)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
