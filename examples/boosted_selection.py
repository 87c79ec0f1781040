"""The whole selection job for boosted trees: stop early, search, calibrate, and judge on later months.

No step sees a month that it is judged on, or a later one. It needs LightGBM, and runs on a sample of the flights.
"""

import tempfile
from pathlib import Path

import polars as pl
from flights import scan_flights
from lightgbm import LGBMClassifier
from scipy.stats import loguniform, randint

import plframe_eval as pe

SAMPLE = 30_000
FEATURES = ["dep_delay", "hour", "weekday", "distance", "carrier", "origin", "dest"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        flights = scan_flights(Path(folder)).drop_nulls("arr_delay").collect()
    flights = flights.sample(min(SAMPLE, flights.height), seed=0)
    flights = flights.with_columns(late=pl.col("arr_delay") > 15, weekday=pl.col("time_hour").dt.weekday())

    trees = pe.EarlyStopped(LGBMClassifier(n_estimators=5000, n_jobs=1, verbose=-1), patience=20)
    space = {"learning_rate": loguniform(0.05, 0.3), "num_leaves": randint(4, 32), "min_child_samples": [20, 100]}
    # With inner="dev", each level sets aside the latest month that it is given: to calibrate, to choose, to stop.
    model = pe.Calibrated(pe.Tuned(trees, space, metric="log_loss", n_candidates=6, inner="dev"), inner="dev")
    models = {"logistic": pe.Logistic(1, standardize=True), "trees": model}

    months = pe.forward_splits("time_hour", every="1mo", min_train=9)
    cv = pe.cross_validate(
        flights, models, features=FEATURES, target="late", folds=months, metrics=["roc_auc", "log_loss"], n_jobs=2
    )
    print(cv.summary.select("model", "metric", "mean", "lower", "upper"))
    print("What each month's model chose from the months before it:")
    print(cv.params.drop("model"))


if __name__ == "__main__":
    pl.Config.set_float_precision(3)
    main()
