"""Judging a forecast: random folds flatter it, and its errors need a yardstick.

Sales drift from day to day. With random folds a forest fills each gap from the days on both sides of it, which it
cannot do for next month. Forward splits ask the real question, and come close to the error of a real forecast.
The last two tables set the forest beside a naive forecast, and check the ranges that its trees give.
"""

from datetime import date

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestRegressor

import plframe_eval as pe

FEATURES = ["t", "weekday"]
IS_PAST = pl.col("day").dt.year() < 2024


def make_sales() -> pl.DataFrame:
    rng = np.random.default_rng(0)
    days = pl.date_range(date(2022, 1, 1), date(2024, 12, 31), eager=True).alias("day").to_frame()
    drift, noise = rng.normal(0, 2, days.height).cumsum(), rng.normal(0, 2, days.height)
    return days.with_columns(t=pl.int_range(pl.len()), weekday=pl.col("day").dt.weekday()).with_columns(
        sales=200 + 8 * (pl.col("weekday") > 5) + pl.Series(drift + noise)
    )


def errors_by_split(sales: pl.DataFrame, forest: RandomForestRegressor) -> None:
    past = sales.filter(IS_PAST)
    questions = {
        "2022-23, random folds": (past, pe.kfold(5)),
        "2022-23, each month from those before": (past, pe.forward_splits("day", every="1mo", min_train=6)),
        "2024 as it came, month by month": (sales, pe.forward_splits("day", every="1mo", min_train=24)),
    }
    for question, (rows, folds) in questions.items():
        cv = pe.cross_validate(rows, forest, features=FEATURES, target="sales", folds=folds, metrics="mae")
        mean, lower, upper = cv.summary.select("mean", "lower", "upper").row(0)
        print(f"{question:<40} mean absolute error {mean:.1f} ({lower:.1f} to {upper:.1f})")


def forecast_january(sales: pl.DataFrame, forest: RandomForestRegressor) -> None:
    past, january = sales.filter(IS_PAST), sales.filter(~IS_PAST).head(31)
    forest.fit(past[FEATURES].to_numpy(), past["sales"])
    trees = np.array([tree.predict(january[FEATURES].to_numpy()) for tree in forest])
    q10, q90 = np.quantile(trees, [0.1, 0.9], axis=0)
    last_week = np.resize(past["sales"].tail(7), january.height)
    january = january.with_columns(forest=trees.mean(axis=0), q10=q10, q90=q90, last_week=last_week)

    naive = past.select(pe.naive_error("sales", order_by="day", season=7)).item()
    metrics = ["bias", "wape", "smape", pe.metric("mase", scale=naive)]
    points = pe.evaluate(january, "sales", ["forest", "last_week"], metrics=metrics)
    print("\nJanuary 2024. A MASE of 1 is the error that looking back one week had in 2022-23.")
    print(points.pivot("metric", index="model", values="value"))

    metrics = ["interval_coverage", "interval_width", pe.metric("interval_score", level=0.8)]
    ranges = pe.evaluate(january, "sales", {"forest": {"lower": "q10", "upper": "q90"}}, metrics=metrics)
    loss = january.select(pe.pinball("sales", {0.1: "q10", 0.9: "q90"})).item()
    print(f"\nThe middle 80% of the trees (pinball loss {loss:.2f}). They know nothing of drift, and cover far less.")
    print(ranges.pivot("metric", index="model", values="value"))


if __name__ == "__main__":
    pl.Config.set_float_precision(3)
    sales, forest = make_sales(), RandomForestRegressor(20, random_state=0)
    errors_by_split(sales, forest)
    forecast_january(sales, forest)
