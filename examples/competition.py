"""A competition entry: encodings, three boosters, a blend of their out-of-fold predictions, and test predictions.

Which flights will arrive late, from the schedule alone? Text and nulls go to the boosters as they come. Each encoding
is learnt inside the folds, so the scores hold on the test rows. A booster that is not installed is left out.
"""

import tempfile
from importlib.util import find_spec
from pathlib import Path

import polars as pl
from flights import scan_flights
from lightgbm import LGBMClassifier

import plframe_eval as pe

SAMPLE = 50_000
FEATURES = ["month", "day", "sched_dep_time", "distance", "carrier", "origin"]
ENCODINGS = [
    pe.TargetMean(["month", "day"]),
    pe.TargetMean(["carrier", "flight"], prior_rows=30),
    pe.TargetMean("tailnum", prior_rows=30),
    pe.Learn(route_flights=pl.len(), by=["origin", "dest"]),
]


def boosters() -> dict:
    shared = {"n_estimators": 100, "max_depth": 5, "learning_rate": 0.1}
    models = {"LightGBM": LGBMClassifier(**shared, verbose=-1)}
    if find_spec("xgboost"):
        from xgboost import XGBClassifier

        models["XGBoost"] = XGBClassifier(**shared)
    if find_spec("catboost"):
        from catboost import CatBoostClassifier

        models["CatBoost"] = CatBoostClassifier(**shared, one_hot_max_size=20, verbose=0)
    return models


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        flights = scan_flights(Path(folder)).drop_nulls("arr_delay").collect()
    flights = flights.sample(min(SAMPLE, flights.height), seed=0).with_columns(late=pl.col("arr_delay") > 15)
    # As in most competitions, the test rows are drawn at random, so they share their days with training rows.
    flights = flights.with_columns(pe.holdout({"train": 0.75, "test": 0.25}))
    train, test = flights.filter(fold="train"), flights.filter(fold="test")

    models = {name: pe.Pipeline(ENCODINGS, booster) for name, booster in boosters().items()}
    folds = pe.kfold(5, stratify="late")
    cv = pe.cross_validate(
        train, models, features=FEATURES, target="late", folds=folds, metrics="roc_auc", keep_models=True
    )
    print(cv.summary.select("model", "metric", "mean", "lower", "upper"))

    blend = pe.Blend().fit(cv.oof, features=list(models), target="late")
    print("The blend's weights:", {name: round(weight, 2) for name, weight in blend.weights.items()})

    # Each model predicts with the mean of its five fits. None of this reads the test rows' target.
    submission = blend.predict(cv.predict(test), name="blend")
    print("The leaderboard, on the test rows:")
    print(pe.evaluate(submission, "late", [*models, "blend"], metrics="roc_auc").select("model", "metric", "value"))


if __name__ == "__main__":
    pl.Config.set_float_precision(3)
    main()
