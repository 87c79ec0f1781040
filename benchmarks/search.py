"""Racing beside a full search on ten folds: the time, the fits, and the winner's loss on new rows.

Run `python -m benchmarks.search`, or with a number for that many searches of each kind.
"""

import sys

import numpy as np
import polars as pl
from lightgbm import LGBMClassifier
from scipy import stats
from scipy.special import expit

import plframe_eval as pe
from benchmarks.harness import best_time, heading, report

ROWS, NEW_ROWS, CANDIDATES, FOLDS = 3000, 100_000, 24, 10
FEATURES = [f"x{at}" for at in range(10)]
TREES = LGBMClassifier(n_estimators=60, n_jobs=1, verbose=-1)
SPACE = {
    "learning_rate": stats.loguniform(0.01, 0.5),
    "num_leaves": stats.randint(4, 48),
    "min_child_samples": [5, 20, 50, 100],
    "colsample_bytree": stats.uniform(0.4, 0.6),
    "reg_lambda": stats.loguniform(0.01, 100),
    "max_depth": [3, 5, 8, -1],
}


def make_rows(rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, len(FEATURES)))
    odds = x[:, 0] + x[:, 1] * x[:, 2] + np.sin(2 * x[:, 3]) + 0.5 * np.abs(x[:, 4]) - 1
    return pl.DataFrame(x, FEATURES, orient="row").with_columns(y=rng.random(rows) < expit(odds))


def searched(seed, new, *, race):
    """The seconds, the fits on the folds, the winner's loss on the `new` rows, and its parameters."""
    frame = make_rows(ROWS, seed)
    tuned = pe.Tuned(TREES, SPACE, metric="log_loss", n_candidates=CANDIDATES, race=race, seed=seed)
    options = {"features": FEATURES, "target": "y", "folds": pe.kfold(FOLDS, stratify="y")}
    seconds, fitted = best_time(lambda: tuned.fit(frame, **options), repeats=1)
    loss = fitted.predict(new).select(pe.log_loss("y", "prediction")).item()
    return seconds, fitted.leaderboard["n_splits"].sum(), loss, fitted.best_params


def main(searches=5):
    heading("Racing", "lightgbm")
    new = make_rows(NEW_ROWS, searches)
    pairs = [[searched(seed, new, race=race) for race in (True, False)] for seed in range(searches)]
    raced, full = np.array([[one[:3] for one in pair] for pair in pairs]).mean(axis=0)
    work = f"A race of {CANDIDATES} LightGBM candidates on {FOLDS} folds of {ROWS:,} rows"
    report(work, raced[0], "every fold", full[0], at_least=1.5)
    print(
        f"\nOver {searches} searches: {raced[1]:.0f} fits against {full[1]:.0f}, the same winner in "
        f"{sum(one[3] == other[3] for one, other in pairs)}, and a log loss on new rows of {raced[2]:.4f} against "
        f"{full[2]:.4f}."
    )
    assert raced[2] <= 1.005 * full[2], "the race's winners are worse"


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
