import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import plframe_eval as pe

RNG = np.random.default_rng(3)
X, FOLD = RNG.normal(size=(100, 12)), np.arange(100) % 5
Y = X[:, 0] + 1.5 * RNG.normal(size=100)
FRAME = pl.DataFrame(X).with_columns(
    y=Y, label=Y > 0, kind=np.digitize(Y, [-1, 1]), fold=FOLD, w=RNG.integers(0, 3, 100)
)
FEATURES = FRAME.columns[:12]
OPTIONS = {"features": FEATURES, "target": "y", "folds": "fold"}
ALPHAS = [0.01, 3.0, 10.0, 30.0, 100.0, 300.0, 1e4]


class Constant(RegressorMixin, BaseEstimator):
    def __init__(self, value=0):
        self.value = value

    def fit(self, x, y):
        return self

    def predict(self, x):
        return np.full(len(x), float(self.value))


def closeness(y_true, y_pred):
    """The prediction itself; undefined for a negative one."""
    return pl.when(y_pred.min() >= 0).then(y_pred.mean())


CLOSENESS = pe.metric(closeness, higher_is_better=True)


@pytest.mark.parametrize(
    ("metric", "scoring"),
    [
        ("mse", "neg_mean_squared_error"),
        ("rmse", "neg_root_mean_squared_error"),
        ("r2", "r2"),
        ("mae", "neg_mean_absolute_error"),
    ],
)
@pytest.mark.parametrize("model", [pe.Ridge(), Ridge()])
def test_scores_and_winner_equal_grid_search(model, metric, scoring):
    fitted = pe.Tuned(model, {"alpha": ALPHAS}, metric=metric).fit(FRAME, **OPTIONS)
    search = GridSearchCV(Ridge(), {"alpha": ALPHAS}, cv=PredefinedSplit(FOLD), scoring=scoring).fit(X, Y)
    sign = 1 if metric == "r2" else -1
    assert fitted.scores.columns == ["alpha", "split", "value"]
    assert_allclose(fitted.scores.filter(split=2)["value"], sign * search.cv_results_["split2_test_score"])
    assert (fitted.best_params, fitted.selection_score) == (
        search.best_params_,
        pytest.approx(sign * search.best_score_),
    )
    assert_allclose(fitted.predict(FRAME)["prediction"], search.predict(X))


@pytest.mark.parametrize("target", ["label", "kind"])
def test_a_logistic_path_equals_separate_fits(target):
    fitted = pe.Tuned(pe.Logistic(), {"alpha": ALPHAS[::-1]}, metric="log_loss").fit(
        FRAME, **OPTIONS | {"target": target}
    )
    peer, grid = LogisticRegression(solver="newton-cholesky", tol=1e-13), {"C": [1 / alpha for alpha in ALPHAS[::-1]]}
    search = GridSearchCV(peer, grid, cv=PredefinedSplit(FOLD), scoring="neg_log_loss").fit(X, FRAME[target])
    assert_allclose(fitted.scores.filter(split=4)["value"], -search.cv_results_["split4_test_score"], rtol=1e-8)


@pytest.mark.parametrize("folds", ["fold", pe.bootstrap_splits(2), pe.forward_splits("fold")])
@pytest.mark.parametrize("metric", ["r2", "mse"])
def test_scores_from_moments_equal_scores_of_predictions(folds, metric):
    row = pl.int_range(pl.len())
    frame = FRAME.with_columns(
        gaps=pl.when(row % 4 > 0).then(row + 1e9), town=(row % 23).cast(pl.String), y=pl.col("y") + 1e4
    )
    options = {"features": ["column_0", "gaps", "town"], "target": "y", "folds": folds, "sample_weight": "w"}
    models = {str(alpha): pe.Ridge(alpha, missing="impute", standardize=True) for alpha in (1, 20)}
    fitted = pe.Tuned(models, metric=metric).fit(frame, **options)
    assert_allclose(
        fitted.scores["value"], pe.cross_validate(frame, models, metrics=metric, **options).scores["value"], rtol=1e-9
    )


@pytest.mark.parametrize("inner", ["cv", "dev"])
def test_nested_scores_equal_scikit_learns(inner):
    cv = pe.nested_cv(FRAME, pe.Ridge(), {"alpha": ALPHAS}, metric="mse", inner=inner, **OPTIONS)
    for fold in range(5):
        train, rest = fold != FOLD, FOLD[fold != FOLD]
        folds = PredefinedSplit(rest if inner == "cv" else np.where(rest == (fold + 1) % 5, 0, -1))
        search = GridSearchCV(Ridge(), {"alpha": ALPHAS}, cv=folds, scoring="neg_mean_squared_error").fit(
            X[train], Y[train]
        )
        assert cv.params["alpha"][fold] == search.best_params_["alpha"]
        assert cv.scores["value"][fold] == pytest.approx(-search.score(X[~train], Y[~train]))


def test_with_train_dev_and_test_rows_dev_selects():
    frame = FRAME.with_columns(part=pl.col("fold").replace_strict({3: "dev", 4: "test"}, default="train"))
    tuned = pe.Tuned(pe.Ridge(), {"alpha": ALPHAS}, metric="mse")
    fitted = tuned.fit(frame, **OPTIONS | {"folds": "part"})
    errors = [
        np.mean((Ridge(a).fit(X[FOLD < 3], Y[FOLD < 3]).predict(X[FOLD == 3]) - Y[FOLD == 3]) ** 2) for a in ALPHAS
    ]
    assert_allclose(fitted.scores["value"], errors)
    cv = pe.cross_validate(frame, tuned, metrics="mse", **OPTIONS | {"folds": "part"})
    assert_allclose(cv.predictions["prediction"], fitted.predict(frame.filter(part="test"))["prediction"])
    assert fitted.model.n == 80


@pytest.mark.parametrize("model", [pe.Ridge(), Ridge()])
def test_one_standard_error_takes_the_strongest_penalty_within_it(model):
    fitted = pe.Tuned(model, {"alpha": ALPHAS}, metric="mse", rule="one_se").fit(FRAME, **OPTIONS)
    table = fitted.scores.group_by("alpha").agg(mean=pl.col("value").mean(), error=pl.col("value").std() / 5**0.5)
    best, mean, error = table.sort("mean").row(0)
    assert best < fitted.best_params["alpha"] == table.filter(pl.col("mean") <= mean + error)["alpha"].max()


@pytest.mark.parametrize(("bad", "reason"), [(-1, "is undefined"), ("nan", "null or NaN"), ("x", "ValueError")])
def test_a_failed_candidate_cannot_win_and_costs_nothing_else(bad, reason):
    with pytest.warns(UserWarning, match=f"cannot win: value=.*{reason}"):
        fitted = pe.Tuned(Constant(), {"value": [0.7, bad, 0.8]}, metric=CLOSENESS).fit(FRAME, **OPTIONS)
    assert fitted.best_params == {"value": 0.8}
    assert fitted.scores["value"].is_null().to_list() == [False] * 5 + [True] * 5 + [False] * 5
    with pytest.raises(pe.InputError, match=r"every candidate failed|undefined on every split"):
        pe.Tuned(Constant(), {"value": [bad, bad]}, metric=CLOSENESS).fit(FRAME, **OPTIONS)


def test_a_linear_candidate_that_the_metric_refuses_costs_nothing_else():
    with pytest.warns(UserWarning, match="cannot win: alpha=0,"):
        fitted = pe.Tuned(pe.Ridge(), {"alpha": [0, 1e4]}, metric="brier").fit(FRAME, **OPTIONS | {"target": "label"})
    assert fitted.best_params == {"alpha": 1e4}


def test_near_ties_go_to_the_first_and_splits_that_no_one_can_score_are_skipped():
    fitted = pe.Tuned(Constant(), {"value": [0.3, 0.1 + 0.2]}, metric=CLOSENESS).fit(FRAME, **OPTIONS)
    assert fitted.best_params == {"value": 0.3}
    frame = FRAME.with_columns(y=pl.when(pl.col("fold") > 0).then("y").otherwise(0.1))
    fitted = pe.Tuned(pe.Ridge(), {"alpha": [1]}, metric="r2").fit(frame, **OPTIONS)
    assert fitted.scores["value"][0] is None
    assert fitted.selection_score == pytest.approx(fitted.scores["value"].mean())


def test_candidates_of_several_kinds():
    models = {
        "tree": DecisionTreeRegressor(random_state=0),
        "pipe": make_pipeline(StandardScaler(), Ridge()),
        "mean": pe.Baseline(),
    }
    grids = {"tree": [{"max_depth": None}, {"max_depth": [8, 9]}], "pipe": {"ridge__alpha": np.array([30.0])}}
    fitted = pe.Tuned(models, grids, metric="mse", n_jobs=2).fit(FRAME, **OPTIONS)
    assert fitted.best_params == {"candidate": "pipe", "ridge__alpha": 30}
    rows = [("tree", None, None), ("tree", 8, None), ("tree", 9, None), ("pipe", None, 30), ("mean", None, None)]
    assert fitted.scores.filter(split=0).drop("split", "value").rows() == rows
    listed = pe.Tuned([pe.Linear(), pe.Ridge(30)], metric="mse").fit(FRAME, **OPTIONS)
    assert listed.best_params["candidate"].startswith("Ridge(")


def test_top_k_and_label_metrics_choose_with_the_outer_query_and_threshold():
    frame = FRAME.with_columns(user=pl.int_range(100) // 25)
    options = OPTIONS | {"target": "label"}
    for metric, setting in [(pe.metric("precision_at_k", k=2), {"query": "user"}), ("f1", {"threshold": 0.5})]:
        own = pe.Tuned(pe.Logistic(), {"alpha": ALPHAS}, metric=metric, **setting)
        direct = pe.cross_validate(frame, pe.Logistic(ALPHAS[0]), metrics=metric, **options, **setting)
        assert_allclose(own.fit(frame, **options).scores["value"][:5], direct.scores["value"])
        outer = pe.nested_cv(frame, pe.Logistic(), {"alpha": ALPHAS}, metric=metric, **options, **setting)
        assert_frame_equal(outer.params, pe.cross_validate(frame, own, metrics="mse", **options).params)


@pytest.mark.parametrize(
    ("model", "grid", "message"),
    [
        (pe.Ridge(), {"alfa": [1]}, 'Ridge has no parameter "alfa". Did you mean "alpha"'),
        (Ridge(), {"alfa": [1]}, 'Ridge has no parameter "alfa"'),
        (pe.Ridge(), {"alpha": [-1]}, "at least 0"),
        (pe.Ridge(), {"alpha": []}, 'no value for "alpha"'),
        (pe.Ridge(), None, "nothing to compare"),
        (pe.Ridge(), [1, 2], "a grid is a dict of lists"),
        ({"a": pe.Ridge()}, {"alpha": [1]}, "name: its grid"),
    ],
)
def test_bad_grids_are_refused_at_once(model, grid, message):
    with pytest.raises(pe.InputError, match=f"^Tuned: .*{message}"):
        pe.Tuned(model, grid, metric="mse")


def test_it_never_invents_folds():
    tuned = pe.Tuned(pe.Ridge(), {"alpha": [1]}, metric="mse")
    with pytest.raises(pe.InputError, match="Pass folds="):
        tuned.fit(FRAME, features=FEATURES, target="y")
    with pytest.raises(pe.InputError, match="two inner splits or more"):
        pe.Tuned(pe.Ridge(), {"alpha": [1]}, metric="mse", rule="one_se", inner="dev").fit(FRAME, **OPTIONS)
    own = pe.Tuned(pe.Ridge(), {"alpha": [1]}, metric="mse", inner_folds="fold")
    assert_frame_equal(own.fit(FRAME, features=FEATURES, target="y").scores, tuned.fit(FRAME, **OPTIONS).scores)
