"""Random folds flatter a time series.

Sales drift from day to day. With random folds a forest fills each gap from the days on both sides of it, which it
cannot do for next month. Forward splits ask the real question, and come close to the error of a real forecast.
"""

from datetime import date

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestRegressor

import plframe_eval as pe


def make_sales() -> pl.DataFrame:
    rng = np.random.default_rng(0)
    days = pl.date_range(date(2022, 1, 1), date(2024, 12, 31), eager=True).alias("day").to_frame()
    drift, noise = rng.normal(0, 2, days.height).cumsum(), rng.normal(0, 2, days.height)
    return days.with_columns(t=pl.int_range(pl.len()), weekday=pl.col("day").dt.weekday()).with_columns(
        sales=200 + 8 * (pl.col("weekday") > 5) + pl.Series(drift + noise)
    )


def main() -> None:
    sales, forest = make_sales(), RandomForestRegressor(20, random_state=0)
    past = sales.filter(pl.col("day").dt.year() < 2024)
    questions = {
        "2022-23, random folds": (past, pe.kfold(5)),
        "2022-23, each month from those before": (past, pe.forward_splits("day", every="1mo", min_train=6)),
        "2024 as it came, month by month": (sales, pe.forward_splits("day", every="1mo", min_train=24)),
    }
    for question, (rows, folds) in questions.items():
        cv = pe.cross_validate(rows, forest, features=["t", "weekday"], target="sales", folds=folds, metrics="mae")
        mean, lower, upper = cv.summary.select("mean", "lower", "upper").row(0)
        print(f"{question:<40} mean absolute error {mean:.1f} ({lower:.1f} to {upper:.1f})")


if __name__ == "__main__":
    main()
