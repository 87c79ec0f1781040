import pickle

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from scipy.stats import binomtest
from sklearn.base import BaseEstimator, ClassifierMixin

import plframe_eval as pe
from benchmarks.calibration import METRICS, coverage, false_differences, loans

LINE = ["calibration_slope", "calibration_intercept"]
ROWS = loans(2, 1500, slope=0.7, n_clusters=150, shock=0.3).with_columns(pl.col("p") ** 0.9)


class _Power(ClassifierMixin, BaseEstimator):
    """Raises its one feature, a true probability, to a power."""

    def __init__(self, power=1):
        self.power = power

    def fit(self, x, y):
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, x):
        probability = np.asarray(x) ** self.power
        return np.hstack([1 - probability, probability])


def by_statsmodels(rows, weight=None, **covariance):
    """The slope and the intercept, each with its standard error."""
    y, x = rows["y"].to_numpy() * 1.0, logit(rows["p"].to_numpy())
    options = {"family": sm.families.Binomial(), "var_weights": None if weight is None else rows[weight].to_numpy()}
    models = sm.GLM(y, sm.add_constant(x), **options), sm.GLM(y, np.ones(len(y)), offset=x, **options)
    fits = [model.fit(tol=1e-13, **covariance) for model in models]
    return np.array([(fit.params[-1], fit.bse[-1]) for fit in fits]).T


@pytest.mark.parametrize(
    ("run", "weight"), [("memory", None), ("disk", "weight"), ("dask", "weight")], indirect=["run"]
)
def test_the_line_is_that_of_statsmodels(run, weight):
    holes = ROWS.with_columns(pl.when(pl.col("cluster") > 3).then("p"))
    result = run(pe.evaluate, holes, "y", "p", metrics=LINE, by="sample", sample_weight=weight, missing="drop")
    expected = [by_statsmodels(rows, weight)[0] for rows in holes.drop_nulls().partition_by("sample")]
    assert result["value"].to_list() == pytest.approx(np.ravel(expected), rel=1e-9)


@pytest.mark.parametrize("cluster", [None, "cluster"])
def test_the_interval_is_about_the_sandwich_of_statsmodels(cluster):
    rows = loans(1, 20_000, level=-1, slope=0.5, n_clusters=1000, shock=0.5)
    by_cluster = {"cov_type": "cluster", "cov_kwds": {"groups": rows["cluster"].to_numpy()}}
    _, errors = by_statsmodels(rows, **(by_cluster if cluster else {"cov_type": "HC0"}))
    result = pe.evaluate(rows, "y", "p", metrics=LINE, ci=0.95, cluster=cluster)
    assert ((result["upper"] - result["lower"]) / 2 / 1.96).to_list() == pytest.approx(errors, rel=0.03)


@pytest.mark.parametrize("n_defaults", [1, 2, 3, 5, 10, 40])
def test_a_grade_with_few_defaults_has_about_the_binomial_interval(n_defaults):
    grade = pl.DataFrame({"y": np.arange(1000) < n_defaults, "p": 0.005})
    binomial = binomtest(n_defaults, 1000)
    shares = np.array(binomial.proportion_ci(method="wilson"))
    result = pe.evaluate(grade, "y", "p", metrics=["calibration_ratio", "calibration_intercept"], ci=0.95)
    of_ratio, of_intercept = result["lower", "upper"].rows()
    assert of_ratio[0] == pytest.approx(0.005 / shares[1], rel=0.1)
    assert 1 <= of_ratio[1] * binomial.proportion_ci().low / 0.005 < 1 + 2 / n_defaults
    least, most = logit(shares) - logit(0.005)
    assert of_intercept[0] < least < most < of_intercept[1]
    assert np.ptp(of_intercept) < (1 + 1 / n_defaults) * np.ptp(logit(binomial.proportion_ci()))


def test_intervals_are_the_same_anywhere(run):
    options = {"metrics": LINE, "ci": 0.95, "sample_weight": "weight", "by": "sample"}
    here = pe.evaluate(ROWS, "y", "p", **options)["lower", "upper"].to_numpy()
    assert run(pe.evaluate, ROWS, "y", "p", **options)["lower", "upper"].to_numpy() == pytest.approx(here)


def test_a_difference_has_about_the_bootstraps_interval():
    # Halving the log-odds doubles the slope, so the difference is the slope itself.
    timid = 1 / (1 + ((1 - pl.col("p")) / pl.col("p")).sqrt())
    difference = pe.compare(ROWS, "y", {"p": "p", "timid": timid}, metric="calibration_slope", baseline="p")
    resampled = pe.evaluate(ROWS, "y", "p", metrics=LINE[0], ci=0.95, method="bootstrap", n_resamples=300)
    assert difference["difference", "lower", "upper"].row(0) == pytest.approx(
        resampled["value", "lower", "upper"].row(0), abs=0.03
    )


def test_intervals_cover_with_clusters_and_with_few_positives():
    case = {"n_clusters": 15, "shock": 0.3}
    assert coverage(200, 450, {}, **case)["calibration_intercept"][0] < 0.8
    for shares in coverage(200, 450, {"cluster": "cluster"}, **case), coverage(200, 100, {}):
        assert min(covered for covered, _ in shares.values()) > 0.92


@pytest.mark.parametrize(
    ("y", "p", "has_intercept"),
    [
        ([0, 0, 1, 1], [0.1, 0.2, 0.3, 0.4], True),
        ([1, 1, 0, 0], [0.1, 0.2, 0.3, 0.4], True),
        ([0, 0, 1, 1], [0.1, 0.3, 0.3, 0.4], True),
        ([0, 1, 0, 1], [0.3] * 4, True),
        ([0, 0], [0.1, 0.2], False),
        ([], [], False),
    ],
    ids=["separated", "backwards", "touching", "constant", "one class", "no rows"],
)
def test_no_finite_slope_is_null(y, p, has_intercept):
    rows = pl.DataFrame({"y": y, "p": p}, {"y": pl.Int8, "p": pl.Float64})
    slope, intercept = pe.evaluate(rows, "y", "p", metrics=LINE, ci=0.95)["value"]
    assert (slope, intercept is not None) == (None, has_intercept)
    assert rows.select(pe.calibration_slope("y", "p")).item() is None


@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (-1, 0), (3, -10), (0.5, 12)])
def test_the_fit_is_found_from_far_away(scale, shift):
    (slope, _), _ = by_statsmodels(ROWS)
    moved = ROWS.with_columns(p=expit(scale * logit(ROWS["p"].to_numpy()) + shift))
    assert moved.select(pe.calibration_slope("y", "p")).item() == pytest.approx(slope / scale, rel=1e-8)


def test_a_sure_row_counts_only_if_it_is_wrong():
    def slope(*sure):
        added = pl.DataFrame(sure, {"y": pl.Boolean, "p": pl.Float64}, orient="row")
        return pl.concat([ROWS["y", "p"], added]).select(pe.calibration_slope("y", "p")).item()

    assert slope((False, 0), (True, 1)) == pytest.approx(slope(), rel=1e-8)
    assert slope((True, 0)) < slope() - 0.03


def test_two_classes_are_the_positive_one_and_more_are_refused():
    rows = ROWS.with_columns(label=pl.when("y").then(pl.lit("bad")).otherwise(pl.lit("good")))
    pair = {"p": {"bad": "p", "good": 1 - pl.col("p")}}
    result = pe.evaluate(rows, "label", pair, metrics=METRICS, pos_label="bad", ci=0.95)
    assert result["value"].to_list() == pytest.approx(pe.evaluate(rows, "y", "p", metrics=METRICS)["value"].to_list())
    with pytest.raises(pe.InputError, match="takes one column of predictions"):
        pe.evaluate(rows, "label", {"p": {**pair["p"], "other": 0 * pl.col("p")}}, metrics=LINE)


@pytest.mark.parametrize("name", METRICS[:4])
def test_an_ideal_value_is_neither_maximised_nor_minimised(name):
    rows = loans(1, 3000, level=-1).with_columns(half=pl.col("p") / 2, fold=pl.col("cluster") % 3)
    tuned = pe.Tuned(_Power(), {"power": [0.3, 1, 3]}, metric=name)
    fitted = pickle.loads(pickle.dumps(tuned)).fit(rows, features=["p"], target="y", folds="fold")
    assert fitted.best_params == {"power": 1}
    for choose in pe.gate, pe.leaderboard:
        with pytest.raises(pe.InputError, match=r"neither a higher nor a lower.*log_loss"):
            choose(rows, "y", ["p", "half"], metric=name)


@pytest.mark.parametrize(("higher_is_better", "power"), [(True, 0.9), (False, 3)])
def test_a_stated_direction_replaces_the_ideal_value(higher_is_better, power):
    rows = loans(1, 3000, level=-1).with_columns(fold=pl.col("cluster") % 3)
    metric = pe.metric("calibration_ratio", higher_is_better=higher_is_better)
    tuned = pe.Tuned(_Power(), {"power": [0.9, 1, 3]}, metric=metric)
    assert tuned.fit(rows, features=["p"], target="y", folds="fold").best_params == {"power": power}


@pytest.mark.parametrize("name", ["calibration_slope", "normalized_entropy", "d2_brier"])
def test_a_few_positives_do_not_tell_equal_models_apart(name):
    assert false_differences(name, 600, 300, level=-5) < 0.05
