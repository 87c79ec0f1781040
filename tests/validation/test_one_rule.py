"""No row is scored by a model that it helped to fit or select, for every scheme and nesting."""

import datetime

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_series_equal
from sklearn.base import BaseEstimator, ClassifierMixin

import plframe_eval as pe

ROWS = 240
RNG = np.random.default_rng(0)
FRAME = pl.DataFrame({"id": range(ROWS), "x": RNG.normal(size=ROWS), "item": RNG.integers(0, 30, ROWS)}).with_columns(
    y=pl.col("x") + RNG.normal(size=ROWS) > 0,
    user=pl.col("id") % 40,
    day=pl.col("id") // 10,
    month=pl.date(2024, pl.col("id") // 30 + 1, 1),
)
SCHEMES = {
    "kfold": pe.kfold(4, stratify="y"),
    "groups": pe.kfold(4, group="user"),
    "repeats": pe.repeated_splits(2, n_splits=3, group="user"),
    "forward": pe.forward_splits("month", min_train=6),
    "gap": pe.forward_splits("day", cutoffs=[3, 6, 9, 12, 15, 18, 21], min_train=6, gap=1),
    "cold start": pe.cold_start_splits(pe.kfold(4, group="user"), pe.kfold(4, group="item")),
    "bootstrap": pe.bootstrap_splits(2, group="user"),
    "dev": pe.holdout({"train": 0.5, "dev": 0.3, "test": 0.2}),
}
LOG = []


class Recorder(ClassifierMixin, BaseEstimator):
    """Notes which rows it learned from and which it predicted."""

    def __init__(self, slope=1):
        self.slope = slope

    def fit(self, x, y):
        self.seen_, self.classes_ = set(x["id"]), np.unique(y)
        LOG.append((self.seen_, None))
        return self

    def predict_proba(self, x):
        LOG.append((self.seen_, set(x["id"])))
        p = 1 / (1 + np.exp(-self.slope * x["x"].to_numpy()))
        return np.column_stack([1 - p, p])


def nestings(leaf, grid):
    tuned = pe.Tuned(leaf, grid, metric="brier")
    return {
        "plain": leaf,
        "tuned": tuned,
        "dev": pe.Tuned(leaf, grid, metric="brier", inner="dev"),
        "thresholded": pe.Thresholded(leaf, metric="accuracy"),
        "stack": pe.Stack([{"a": leaf}, {"b": leaf}]),
        "tuned in a threshold": pe.Thresholded(tuned, metric="accuracy"),
        "three layers": pe.Stack([{"a": tuned}, {"b": leaf}, {"c": tuned}]),
    }


RECORDED = nestings(Recorder(), {"slope": [1, 2]})
# Cold start has many splits, and train/dev/test has only one fold to spare.
CASES = [
    (scheme, nesting)
    for scheme in SCHEMES
    for nesting in list(RECORDED)[: {"cold start": 3, "dev": 5}.get(scheme)]
    if (scheme, nesting) != ("cold start", "tuned")
    # The deepest nestings are tried on one scheme of each kind.
    if scheme in ("groups", "gap", "bootstrap") or nesting not in ("tuned in a threshold", "three layers")
]


def leaks(model, folds):
    """The test rows that some fit of their split saw, or that any model scored before the split's last fit."""
    LOG.clear()
    cv = pe.cross_validate(FRAME, model, features=["id", "x"], target="y", folds=folds, metrics="brier")
    log, found = list(LOG), set()
    for _, test in pe.indices(FRAME, folds):
        test = set(test.tolist())
        # A split's entries end with its models' predictions of its test rows.
        first = next(at for at, (seen, scored) in enumerate(log) if scored == test)
        last = next((at for at in range(first, len(log)) if log[at][1] != test), len(log))
        entries, log = log[:last], log[last:]
        found |= test & set().union(*(seen | (scored or set()) for seen, scored in entries[:first]))
        found |= set().union(*(seen & scored for seen, scored in entries if scored))
    assert not log
    assert cv.predictions.height == sum(len(test) for _, test in pe.indices(FRAME, folds))
    return found


def test_the_recorder_catches_a_leak():
    class Cheat:
        def fit(self, frame, *, features, target):
            return pe.Estimator(Recorder()).fit(FRAME, features=features, target=target)

    assert len(leaks(Cheat(), SCHEMES["kfold"])) == ROWS


@pytest.mark.parametrize(("scheme", "nesting"), CASES)
def test_no_row_is_scored_by_a_model_that_saw_it(scheme, nesting):
    assert not leaks(RECORDED[nesting], SCHEMES[scheme])
    for seen, scored in LOG:
        if scored is None:
            continue
        train, test = FRAME[sorted(seen)], FRAME[sorted(scored)]
        if scheme in ("groups", "repeats", "cold start", "bootstrap"):
            assert not set(train["user"]) & set(test["user"])
        if scheme == "cold start":
            assert not set(train["item"]) & set(test["item"])
        if scheme == "forward":
            assert test["month"].min() - train["month"].max() > datetime.timedelta(0)
        if scheme == "gap":
            assert test["day"].min() - train["day"].max() > 1


def test_inner_folds_split_only_the_training_rows():
    stack = pe.Stack([{"a": RECORDED["tuned"]}, {"b": Recorder()}], inner_folds=pe.kfold(3))
    assert not leaks(stack, pe.holdout({"train": 0.7, "test": 0.3}))


@pytest.mark.parametrize("scheme", ["groups", "gap", "bootstrap"])
def test_a_test_folds_targets_do_not_move_its_predictions(scheme):
    """The linear models share their statistics among the splits, where no recorder can watch."""
    models = nestings(pe.Logistic(1, standardize=True), {"alpha": [0.1, 3, 100]})
    models["ridge"] = pe.Tuned(pe.Ridge(standardize=True), {"alpha": [0.1, 3, 100]}, metric="mse")
    models["baseline"] = pe.Baseline(by="item")
    if scheme != "groups":
        del models["three layers"], models["tuned in a threshold"]
    options = {"features": ["x", "item"], "target": "y", "folds": SCHEMES[scheme], "metrics": "mse"}
    tested = pl.col("id").is_in(pe.indices(FRAME, SCHEMES[scheme])[0][1].tolist())
    before = pe.cross_validate(FRAME, models, **options).predictions
    after = pe.cross_validate(FRAME.with_columns(pl.col("y") ^ tested), models, **options).predictions
    for column in ("prediction", "predicted_label"):
        assert_series_equal(after.filter(split=0)[column], before.filter(split=0)[column], check_exact=True)
    assert (after.filter(split=1)["prediction"] != before.filter(split=1)["prediction"]).mean() > 0.9
