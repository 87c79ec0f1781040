"""How often cross-validation's intervals cover and its tests are right, by simulation."""

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe
from benchmarks.cv_coverage import Backtest, Case, nearest_neighbours
from benchmarks.cv_trials import Trials, least_squares
from benchmarks.outcomes import best_power, coverage, findings, power, width

STRATIFIED = pe.kfold(5, stratify="y")


def assert_sound(intervals, tests, truth, *, widest, least_power, least_coverage=0.925):
    covered, false, of_worse = (
        coverage(intervals, truth),
        findings(tests.filter(model="b")),
        tests.filter(model="worse"),
    )
    assert covered.share >= least_coverage
    assert false.share <= 0.07
    assert max(covered.unanswered, false.unanswered) <= 0.02
    assert width(intervals, "mean") <= widest
    assert power(of_worse) >= least_power * best_power(of_worse["difference"])


def test_the_simulated_trials_are_judged_as_cross_validate_judges():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(1, 90, 2)), random.normal(size=(1, 90))
    frame = pl.DataFrame(x[0], ["a", "b"]).with_columns(y=y[0], user=np.arange(90) % 30)
    folds = pe.repeated_splits(2, n_splits=3, group="user")
    cv = pe.cross_validate(frame, pe.Linear(), features={"a": "a", "b": "b"}, target="y", folds=folds, metrics="mae")
    trials = Trials(frame, folds, "mae")
    predictions = {model: least_squares(x[..., [column]], y, trials.splits)[0] for column, model in enumerate("ab")}
    trials.agrees_with(cv, y, predictions, "steady")


@pytest.mark.parametrize(
    ("case", "widest", "least_power"),
    [
        (Case(500, pe.kfold(5)), 1.15, 0.85),
        (Case(120, STRATIFIED, "roc_auc", 0.4, signal=0), 1.2, 0),
        (Case(300, pe.kfold(5, group="group"), group_size=6, stored=True), 1.5, 0.4),
        (Case(150, pe.kfold(5), "mae", signal=1, fit=nearest_neighbours, fitting="flexible"), 1.3, 0.4),
    ],
    ids=["plain", "useless features", "hidden groups", "flexible"],
)
def test_folds(case, widest, least_power):
    ((intervals, tests),) = case.simulate(750)
    assert_sound(intervals, tests, intervals["mean"].mean(), widest=widest, least_power=least_power)


@pytest.mark.parametrize(
    "splits", [{"every": "1w", "horizon": "14d", "last": 4}, {"every": "1d", "horizon": "28d", "last": 8}]
)
@pytest.mark.parametrize(("persistence", "least_coverage", "least_power"), [(0, 0.95, 0.6), (0.8, 0.91, 0.3)])
def test_backtests_whose_test_rows_overlap(splits, persistence, least_coverage, least_power):
    intervals, tests = Backtest(splits, persistence).simulate(1000, days=100)
    assert_sound(
        intervals, tests, np.sqrt(2 / np.pi), widest=1.7, least_power=least_power, least_coverage=least_coverage
    )


def test_a_flexible_model_follows_its_training_rows_however_skilled_it_is():
    """Two neighbours predict each other, so they share one error, which the rows' own spread takes for two."""
    random, trials, n = np.random.default_rng(0), 1000, 200
    x = random.normal(size=(trials, n, 1))
    y = 5 * x[..., 0] + random.normal(size=(trials, n))
    splits = Trials(pl.DataFrame({"y": y[0]}), pe.kfold(10), "mae")
    made = nearest_neighbours(x, y, splits.splits, k=1)
    intervals, _ = splits.judged(y, {"a": made, "b": made}, "flexible")
    assert coverage(intervals, intervals["mean"].mean()).share >= 0.92


def test_the_simulation_catches_a_method_that_ignores_the_rows():
    ((intervals, _),) = Case(200, pe.repeated_splits(5, n_splits=5, stratify="y"), "roc_auc", 0.3, signal=0).simulate(
        250, methods=["nadeau_bengio"]
    )
    assert coverage(intervals, 0.5).share < 0.925
