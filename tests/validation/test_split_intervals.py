import numpy as np
import polars as pl
import pytest
from scipy import stats

import plframe_eval as pe

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame(RNG.normal(size=(200, 2)), ["a", "b"]).with_columns(y=pl.col("a") / 2 + RNG.normal(size=200))
FEATURES = {"none": [], "a": ["a"], "b": ["b"]}


def run(folds, features=FEATURES, **options):
    return pe.cross_validate(
        FRAME, pe.Linear(), features=features, target="y", folds=folds, metrics=["mse", "r2"], **options
    )


def values(cv, model):
    return cv.scores.filter(model=model, metric="mse")["value"].to_numpy()


@pytest.mark.parametrize("repeats", [1, 3])
def test_the_corrected_t_interval_and_test(repeats):
    cv, count = run(pe.repeated_splits(repeats, n_splits=5), ci=0.9), 5 * repeats
    inflation = np.sqrt(1 / count + 1 / 4)
    scores = values(cv, "a")
    expected = stats.t.interval(0.9, count - 1, scores.mean(), scores.std(ddof=1) * inflation)
    assert cv.summary.filter(model="a", metric="mse").select("lower", "upper").row(0) == pytest.approx(expected)

    table = cv.compare(metric="mse")
    for row in table.iter_rows(named=True):
        differences = values(cv, row["model"]) - values(cv, "none")
        error = differences.std(ddof=1) * inflation
        assert row["statistic"] == pytest.approx(differences.mean() / error)
        assert row["p_value"] == pytest.approx(2 * stats.t.sf(abs(row["statistic"]), count - 1))
        assert (row["lower"], row["upper"]) == pytest.approx(
            stats.t.interval(0.9, count - 1, differences.mean(), error)
        )
    assert table["p_adjusted"].min() == pytest.approx(2 * table["p_value"].min())
    assert cv.compare(baseline="a", metric="mse")["difference"][0] == pytest.approx(-table["difference"][0])


def test_repeats_cannot_shrink_the_interval_below_what_the_rows_allow():
    summary = run(pe.repeated_splits(20, n_splits=5), {"none": []}).summary.row(0, named=True)
    squares = (FRAME["y"] - FRAME["y"].mean()) ** 2
    assert (summary["upper"] - summary["lower"]) / 2 > 1.96 * squares.std() / np.sqrt(200) * 0.9


def test_one_split_gives_no_interval_and_no_test():
    cv = run(pe.holdout({"train": 0.8, "test": 0.2}))
    assert cv.summary.select("std", "lower", "upper", "method").row(0) == (None,) * 4
    assert cv.compare().select("lower", "statistic", "p_value", "p_adjusted", "method").row(0) == (None,) * 5


def test_identical_models_do_not_differ():
    row = run(pe.kfold(5), {"one": ["a", "b"], "same": ["b", "a"]}).compare().row(0, named=True)
    assert (row["statistic"], row["p_value"], row["difference"]) == (0, 1, pytest.approx(0))


def test_bounds_stay_in_range_and_undefined_splits_are_counted():
    frame = FRAME.with_columns(y=pl.col("a") + pl.col("b") / 4 > 0).with_columns(
        fold=pl.when(pl.col("a") > 1.5).then(9).otherwise(pl.int_range(200) % 3)
    )
    models = {"line": pe.Logistic(1), "flat": pe.Baseline()}
    cv = pe.cross_validate(frame, models, features="a", target="y", folds="fold", metrics="roc_auc")
    assert cv.summary.select("upper", "n_splits", "n_undefined").rows() == [(1, 4, 1), (None, 4, 1)]
    assert cv.compare()["n_splits"].item() == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"baseline": "non"}, 'Did you mean "none"'), ({"metric": "mae"}, 'no metric "mae"'), ({"adjust": "x"}, "adjust")],
)
def test_bad_comparisons(options, message):
    with pytest.raises(pe.InputError, match=message):
        run(pe.kfold(3)).compare(**options)
