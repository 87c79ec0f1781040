"""Boosted trees on a frame as it comes: text, dates and nulls, with text for labels.

Each library gets the text as its own categories, whose levels come from each split's training rows alone. The ones that
are not installed are left out.
"""

from importlib.util import find_spec

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier

import plframe_eval as pe


def customers(rows: int = 3000) -> pl.DataFrame:
    """Made-up customers, whose leaving depends on their town, their plan and how long ago they joined."""
    rng = np.random.default_rng(0)
    town, plan, days = rng.integers(0, 20, rows), rng.integers(0, 3, rows), rng.integers(0, 700, rows)
    risk = rng.normal(size=20)[town] + (plan == 2) * days / 200 - 1.5
    return pl.DataFrame(
        {
            "town": [f"town {number}" for number in town],
            "plan": pl.Series(["basic", None, "plus"], dtype=pl.Categorical)[plan],
            "joined": np.datetime64("2023-01-01") + days.astype("timedelta64[D]"),
            "status": np.where(rng.logistic(size=rows) < risk, "left", "stayed"),
        }
    )


def boosters() -> dict:
    models = {"scikit-learn": HistGradientBoostingClassifier(max_iter=50, max_depth=3)}
    if find_spec("lightgbm"):
        from lightgbm import LGBMClassifier

        models["LightGBM"] = LGBMClassifier(n_estimators=50, max_depth=3, verbose=-1)
    if find_spec("xgboost"):
        from xgboost import XGBClassifier

        models["XGBoost"] = XGBClassifier(n_estimators=50, max_depth=3, learning_rate=0.1)
    if find_spec("catboost"):
        from catboost import CatBoostClassifier

        models["CatBoost"] = CatBoostClassifier(iterations=50, depth=3, learning_rate=0.2, verbose=0)
    return models


def main() -> None:
    frame, models = customers(), boosters()
    task = {"features": ["town", "plan", "joined"], "target": "status", "pos_label": "left"}
    folds = pe.kfold(4, stratify="status")

    cv = pe.cross_validate(frame, models, folds=folds, metrics=["roc_auc", "log_loss"], **task)
    print(cv.summary.select("model", "metric", "mean", "lower", "upper"))

    # CatBoost calls it depth, and takes this name too.
    fitted = pe.Tuned(models, {name: {"max_depth": [2, 4]} for name in models}, metric="log_loss").fit(
        frame, folds=folds, **task
    )
    print("The best is", fitted.best_params)

    new = frame.drop("status").head(3).with_columns(town=pl.Series(["town 3", "a new town", None]))
    print(fitted.predict(new))


if __name__ == "__main__":
    pl.Config.set_float_precision(3)
    main()
