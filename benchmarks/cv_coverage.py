"""How often `cv.summary`'s 95% interval covers the truth, and how often `cv.compare` finds a difference.

The truth is the mean of all trials' scores. Model "a" and "b" have features that are equally useful, so a finding
between them is false; "worse" lacks one of them. Name `folds`, `trees` or `backtests` to run only those tables.
"""

import datetime as dt
import sys
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

import plframe_eval as pe
from benchmarks.cv_trials import Trials, least_squares
from benchmarks.outcomes import VERDICT_COLUMNS, coverage, findings, print_heading, print_row, verdict_cells
from benchmarks.series import lasting

TRIALS, TREE_TRIALS, AT_ONCE = 1000, 300, 250
FEATURES = {"a": [0, 1, 2, 3], "b": [4, 5, 6, 7], "worse": [1, 2, 3]}


@dataclass(frozen=True)
class Case:
    rows: int
    folds: object
    metric: str = "mse"
    positive: float | None = None
    """The share of positives; None for a target of numbers."""
    signal: float = 0.4
    tails: int | None = None
    """The degrees of freedom of Student's errors."""
    group_size: int = 1
    stored: bool = False
    """Whether the folds are given as a stored column, which hides its groups."""
    fit: Callable = lambda x, y, splits: least_squares(x, y, splits)[0]
    fitting: str = "steady"

    @property
    def group(self):
        return np.arange(self.rows) % (self.rows // self.group_size)

    def draw(self, rng, trials):
        x = rng.normal(size=(trials, self.rows, 8))
        if self.positive is not None:
            y = np.tile(np.arange(self.rows) < self.rows * self.positive, (trials, 1)).astype(float)
            return x + self.signal * y[..., None], y
        size = trials, self.rows // self.group_size
        noise = rng.normal(size=size) if self.tails is None else rng.standard_t(self.tails, size)
        return x, self.signal * x.sum(axis=-1) + noise[:, self.group]

    def simulate(self, trials, seed=0, methods=("auto",)):
        """For each method, the first model's intervals, and its tests against the others."""
        rng = np.random.default_rng(seed)
        frame = pl.DataFrame({"y": self.draw(rng, 1)[1][0], "group": self.group})
        frame = frame.with_columns(fold=self.folds) if self.stored else frame
        splits, parts = Trials(frame, "fold" if self.stored else self.folds, self.metric), []
        for start in range(0, trials, AT_ONCE):
            x, y = self.draw(rng, min(AT_ONCE, trials - start))
            predictions = {model: self.fit(x[..., columns], y, splits.splits) for model, columns in FEATURES.items()}
            parts.append([splits.judged(y, predictions, self.fitting, method) for method in methods])
        return [
            [pl.concat(tables) for tables in zip(*of_method, strict=True)] for of_method in zip(*parts, strict=True)
        ]


def by_estimator(make):
    """A `Case.fit` that fits a scikit-learn regressor in every split of every trial."""

    def fit(x, y, splits):
        def of_trial(features, target):
            return [make().fit(features[train], target[train]).predict(features[test]) for train, test in splits]

        return np.array([np.concatenate(of_trial(*trial)) for trial in zip(x, y, strict=True)])

    return fit


def nearest_neighbours(x, y, splits, k=3):
    """A `Case.fit` for a flexible model that is quick in many trials at once."""
    predictions = []
    for train, test in splits:
        distances = (x[:, train] ** 2).sum(axis=-1)[:, None] - 2 * x[:, test] @ x[:, train].swapaxes(1, 2)
        nearest = distances.argpartition(k, axis=-1)[..., :k]
        predictions.append(np.take_along_axis(y[:, None, train], nearest, axis=-1).mean(axis=-1))
    return np.concatenate(predictions, axis=1)


STRATIFIED, GROUPED = pe.kfold(5, stratify="y"), pe.kfold(6, group="group")
FOLDS = {
    "MSE, 800 rows, 8 folds": Case(800, pe.kfold(8), signal=0.3),
    "MAE, 80 rows": Case(80, pe.kfold(4), "mae", signal=0.7),
    "MSE, 600 rows, heavy tails": Case(600, pe.kfold(5), tails=5),
    "R², 250 rows, 4 rounds": Case(250, pe.repeated_splits(4, n_splits=5), "r2", signal=0.5),
    "RMSE, 400 rows, 8 holdouts": Case(400, pe.repeated_splits(8, sizes={"train": 0.8, "test": 0.2}), "rmse"),
    "MAE, 400 rows, 12 bootstraps": Case(400, pe.bootstrap_splits(12), "mae"),
    "MSE, 1,200 rows, one holdout": Case(1200, pe.holdout({"train": 0.75, "test": 0.25})),
    "MSE, 90 groups of 5 rows": Case(450, GROUPED, group_size=5),
    "The same, from a stored column": Case(450, GROUPED, group_size=5, stored=True),
    "ROC AUC, 600 rows, 20% positive": Case(600, STRATIFIED, "roc_auc", 0.2, signal=0.7),
    "The same, from a stored fold column": Case(600, STRATIFIED, "roc_auc", 0.2, signal=0.7, stored=True),
    "ROC AUC, 500 rows, 20 positives": Case(500, STRATIFIED, "roc_auc", 0.04, signal=0.9),
    "ROC AUC, 350 rows, useless features": Case(350, STRATIFIED, "roc_auc", 0.3, signal=0),
}


def _print_case(name, case, trials):
    (intervals, tests), (named, named_tests) = case.simulate(trials, seed=7, methods=["auto", "nadeau_bengio"])
    truth = intervals["mean"].mean()
    cells = verdict_cells(intervals, truth, tests.filter(model="b"), tests.filter(model="worse"), "mean")
    others = coverage(named, truth).shown(least=93), findings(named_tests.filter(model="b")).shown(most=7)
    print_row(name, *cells, *others)


def folds():
    print_heading("Least squares", *VERDICT_COLUMNS, "N&B covers", "N&B false findings")
    for name, case in FOLDS.items():
        _print_case(name, case, TRIALS)


def trees():
    from lightgbm import LGBMRegressor
    from sklearn.tree import DecisionTreeRegressor

    boosted = by_estimator(
        lambda: LGBMRegressor(n_estimators=25, num_leaves=6, learning_rate=0.2, verbose=-1, n_jobs=1)
    )
    flexible = {"fit": boosted, "fitting": "flexible"}
    cases = {
        "LightGBM, MSE, 500 rows": Case(500, pe.kfold(5), **flexible),
        "LightGBM, ROC AUC, 500 rows": Case(500, STRATIFIED, "roc_auc", 0.3, signal=0.7, **flexible),
        "An unpruned tree, MAE, 400 rows": Case(
            400, pe.kfold(5), "mae", **flexible | {"fit": by_estimator(lambda: DecisionTreeRegressor(random_state=0))}
        ),
    }
    print_heading("Flexible models", *VERDICT_COLUMNS, "N&B covers", "N&B false findings")
    for name, case in cases.items():
        _print_case(name, case, TREE_TRIALS)


@dataclass(frozen=True)
class Backtest:
    """Forecasters whose errors have this `persistence` from day to day, and are half shared by any several series."""

    splits: dict
    persistence: float
    series: int = 1
    worse_by: float = 1.6

    def simulate(self, trials, seed=0, days=400):
        rng, day = np.random.default_rng(seed), np.arange(days).repeat(self.series)
        frame = pl.DataFrame({"y": 0.0, "day": pl.Series(day).cast(pl.Date) + dt.timedelta(19_723)})
        splits = Trials(frame, pe.forward_splits("day", **self.splits), "mae")

        def errors():
            shared = lasting(rng, (trials, days), self.persistence)[:, day[splits.rows]]
            own = rng.normal(size=(trials, len(day)))[:, splits.rows]
            return shared if self.series == 1 else (shared + own) / np.sqrt(2)

        predictions = {"a": errors(), "b": errors(), "worse": self.worse_by * errors()}
        return splits.judged(np.zeros((trials, len(day))), predictions, "none")


SCHEMES = {
    "Weekly, 14 days ahead, 4 origins": {"every": "1w", "horizon": "14d", "last": 4},
    "Daily, 28 days ahead, 8 origins": {"every": "1d", "horizon": "28d", "last": 8},
    "Fortnightly, 21 days ahead, 10 origins": {"every": "2w", "horizon": "21d", "last": 10},
    "One origin, 14 days ahead": {"every": "1w", "horizon": "14d", "last": 1},
}


def backtests():
    print_heading("Backtests of MAE", "Series", "AR", *VERDICT_COLUMNS)
    for name, splits in SCHEMES.items():
        for series, persistence in (1, 0), (1, 0.8), (1, 0.9), (8, 0.6):
            intervals, tests = Backtest(splits, persistence, series).simulate(TRIALS, seed=7)
            of_models = tests.filter(model="b"), tests.filter(model="worse")
            print_row(
                name, f"{series}", f"{persistence}", *verdict_cells(intervals, np.sqrt(2 / np.pi), *of_models, "mean")
            )


if __name__ == "__main__":
    for table in sys.argv[1:] or ["folds", "trees", "backtests"]:
        {"folds": folds, "trees": trees, "backtests": backtests}[table]()
