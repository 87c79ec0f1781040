"""Cross-validating a target encoding and a ridge, beside scikit-learn's pipeline of the same.

Run `python -m benchmarks.pipelines`, or with a number of rows.
"""

import sys

import numpy as np
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder

import plframe_eval as pe
from benchmarks.harness import best_time, heading, report

KEYS, FOLDS, PRIOR_ROWS = 50_000, 5, 10
NUMBERS = [f"x{at}" for at in range(5)]


def make_rows(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, len(NUMBERS)))
    keys = rng.integers(0, KEYS, rows)
    y = x.sum(axis=1) + rng.normal(size=KEYS)[keys] + rng.normal(size=rows)
    return pl.DataFrame(x, NUMBERS, orient="row").with_columns(key=keys, y=y, fold=rng.integers(0, FOLDS, rows))


def ours(frame):
    model = pe.Pipeline([pe.TargetMean("key", prior_rows=PRIOR_ROWS)], pe.Ridge())
    cv = pe.cross_validate(frame, model, features=NUMBERS, target="y", folds="fold", metrics="rmse")
    return cv.summary["mean"].item()


def theirs(table):
    # Its default is five inner folds. Ours are the four that remain, so it gets four too.
    encoder = TargetEncoder(target_type="continuous", smooth=PRIOR_ROWS, cv=FOLDS - 1)
    model = make_pipeline(make_column_transformer((encoder, ["key"]), remainder="passthrough"), Ridge())
    folds = PredefinedSplit(table["fold"])
    scores = cross_validate(
        model, table[["key", *NUMBERS]], table["y"], cv=folds, scoring="neg_root_mean_squared_error"
    )
    return -scores["test_score"].mean()


def main(rows=1_000_000):
    heading("Pipelines", "scikit-learn")
    whole = make_rows(rows)
    for kind, frame in {"text": whole.with_columns(key=pl.format("key {}", "key")), "integer": whole}.items():
        table = frame.to_pandas()
        our_seconds, our_rmse = best_time(lambda frame=frame: ours(frame))
        their_seconds, their_rmse = best_time(lambda table=table: theirs(table))
        work = f"A target mean of {KEYS:,} {kind} keys and a ridge, {FOLDS} folds of {rows:,} rows"
        report(work, our_seconds, "scikit-learn's TargetEncoder", their_seconds, at_least=4)
        assert abs(our_rmse / their_rmse - 1) < 1e-3, "the two disagree"


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
