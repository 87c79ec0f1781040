"""What must hold of early stopping in all four libraries of boosted trees."""

import pickle

import numpy as np
import polars as pl
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import f1_score, log_loss, make_scorer, mean_absolute_error, r2_score, roc_auc_score
from xgboost import XGBClassifier, XGBRegressor

import plframe_eval as pe
from plframe_eval.models.foreign.stopping import Stopper

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1200, 3))
# Every fold has the same share of positives, so that balancing any of them gives the same weights.
SIGNAL = X.sum(axis=1) + RNG.logistic(size=1200)
RANK = SIGNAL.argsort().argsort()
FRAME = pl.DataFrame(X, ["a", "b", "c"]).with_columns(
    y=RANK >= 1080,
    label=np.where(RANK >= 1080, "fraud", "ok"),
    kind=np.array(list("uvw"))[np.digitize(RANK, [900, 1080])],
    number=SIGNAL,
    fold=RANK % 4,
    w=RNG.integers(1, 4, 1200),
    town=RNG.choice(list("pqrs"), 1200),
    shop=RNG.choice(list("pqrs"), 1200),
)
TASK = {"features": ["a", "b", "c"], "target": "y", "folds": "fold"}
TEXT = {"target": "label", "pos_label": "fraud"}
LIBRARIES = {
    "lightgbm": (LGBMClassifier, {"n_estimators": 200, "num_leaves": 3, "verbose": -1, "n_jobs": 1}),
    "xgboost": (XGBClassifier, {"n_estimators": 200, "max_depth": 2, "n_jobs": 1}),
    "catboost": (CatBoostClassifier, {"iterations": 200, "depth": 2, "verbose": 0, "thread_count": 1}),
    "histogram": (HistGradientBoostingClassifier, {"max_iter": 200, "max_depth": 2, "random_state": 0}),
}


def trees(library, **params):
    kind, usual = LIBRARIES[library]
    return kind(**usual | {"learning_rate": 0.2} | params)


def stopped(model, frame=FRAME, **options):
    return pe.EarlyStopped(model, patience=8).fit(frame, **TASK | options)


def predictions(fitted):
    return fitted.predict(FRAME).select("prediction").unnest(pl.selectors.struct()).to_numpy()


def assert_same(fitted, expected):
    assert 2 < fitted.n_rounds == expected.n_rounds < 200
    assert_allclose(predictions(fitted), predictions(expected), atol=1e-5)


@pytest.mark.parametrize(
    ("library", "params"),
    [
        ("lightgbm", {"monotone_constraints": [1, 1, 1], "scale_pos_weight": 3, "metric": "average_precision"}),
        ("xgboost", {"monotone_constraints": (1, 1, 1), "scale_pos_weight": 3, "eval_metric": "aucpr"}),
        ("catboost", {"monotone_constraints": [1, 1, 1], "scale_pos_weight": 3, "eval_metric": "PRAUC"}),
        ("histogram", {"monotonic_cst": [1, 1, 1], "scoring": "average_precision"}),
    ],
)
@pytest.mark.parametrize(("negative", "positive"), [("ok", "fraud"), ("no", "yes"), (1, 0), (1, 2)])
def test_labels_with_pos_label_equal_a_boolean_target(library, params, negative, positive):
    model, frame = trees(library, **params), FRAME.with_columns(y=np.where(FRAME["y"], positive, negative))
    assert_same(stopped(model, frame, pos_label=positive), stopped(model))


# With `is_unbalance` or `scale_pos_weight`, LightGBM and XGBoost may start from the unweighted mean.
FROM_ZERO = {"lightgbm": {"boost_from_average": False}, "xgboost": {"base_score": 0.5}}


@pytest.mark.parametrize("weight", [1, pl.col("w")], ids=["alone", "beside weights"])
@pytest.mark.parametrize(
    ("library", "params", "by_class"),
    [
        ("lightgbm", {"is_unbalance": True}, {"fraud": 9, "ok": 1}),
        ("lightgbm", {"unbalance": True, "class_weight": {"fraud": 0.5}}, {"fraud": 4.5, "ok": 1}),
        ("lightgbm", {"scale_pos_weight": 8}, {"fraud": 8, "ok": 1}),
        ("lightgbm", {"class_weight": "balanced"}, {"fraud": 5.0, "ok": 5 / 9}),
        ("lightgbm", {"class_weight": {"u": 1, "v": 4, "w": 8}}, {"u": 1, "v": 4, "w": 8}),
        ("xgboost", {"scale_pos_weight": 8}, {"fraud": 8, "ok": 1}),
        ("catboost", {"scale_pos_weight": 8}, {"fraud": 8, "ok": 1}),
        ("catboost", {"class_weights": {"u": 1, "v": 4, "w": 8}}, {"u": 1, "v": 4, "w": 8}),
        ("histogram", {"class_weight": "balanced"}, {"fraud": 5.0, "ok": 5 / 9}),
        ("histogram", {"class_weight": {"fraud": 8}}, {"fraud": 8, "ok": 1}),
        ("histogram", {"class_weight": {"u": 1, "v": 4, "w": 8}}, {"u": 1, "v": 4, "w": 8}),
    ],
)
def test_class_weights_equal_the_same_weights_in_a_column(library, params, by_class, weight):
    # XGBoost places its bins by the rows' weights alone, unless it has one for every value.
    frame = FRAME.with_columns(pl.col("a", "b", "c").round(1))
    options, start = TEXT if "ok" in by_class else {"target": "kind"}, FROM_ZERO.get(library, {})
    column = pl.col(options["target"]).replace_strict(by_class, return_dtype=pl.Float64) * weight
    given = None if isinstance(weight, int) else weight
    fitted = stopped(trees(library, **start, **params), frame, sample_weight=given, **options)
    assert_same(fitted, stopped(trees(library, **start), frame, sample_weight=column, **options))


def test_catboost_balances_the_rows_to_stop_on_itself():
    fitted = stopped(trees("catboost", auto_class_weights="Balanced"), **TEXT)
    assert_same(fitted, stopped(trees("catboost"), sample_weight=1 + 8 * pl.col("y")))


@pytest.mark.parametrize("options", [TEXT, {"target": "kind", "sample_weight": "w"}], ids=["two", "three"])
@pytest.mark.parametrize(
    ("library", "params"),
    [
        ("lightgbm", {"subsample": 0.7, "subsample_freq": 1, "eval_metric": log_loss}),
        ("xgboost", {"subsample": 0.7}),
        ("catboost", {}),
        ("catboost", {"learning_rate": None, "boosting_type": "Ordered"}),
        ("histogram", {"max_features": 0.7, "early_stopping": True}),
    ],
)
def test_the_refit_is_the_model_that_was_stopped(library, params, options, monkeypatch):
    boosters, fit = [], Stopper._fit
    monkeypatch.setattr(
        Stopper, "_fit", lambda stopper, *given: (fit(stopper, *given), boosters.append(stopper._stand_in))
    )
    features, training = ["a", "b", "town", "shop"], FRAME.filter(pl.col("fold") > 0)
    fitted = stopped(trees(library, **params), features=features, **options)
    [booster] = boosters
    # The refit's settings, on the rows of the stopped fit, must grow the same trees.
    again = pe.Estimator(fitted.estimator).fit(training, features=features, **options)
    if library == "histogram":
        expected = list(booster.staged_predict_proba(booster.encoded(FRAME[features])))[fitted.n_rounds - 1]
    else:
        expected = booster.booster.predict_proba(booster.encoded(FRAME[features]))
    assert fitted.n_rounds < 200
    assert_allclose(predictions(again), expected[:, 1:] if options is TEXT else expected, atol=1e-6)


def own_auc(truth, prediction):
    return "own", roc_auc_score(truth, prediction), True


def own_weighted_auc(truth, prediction, weights):
    return "own", roc_auc_score(truth, prediction, sample_weight=weights), True


def auc_shortfall(truth, prediction, sample_weight=None):
    """XGBoost would take a name that starts so for something to maximise."""
    return 1 - roc_auc_score(truth, prediction, sample_weight=sample_weight)


@pytest.mark.parametrize(
    ("library", "metric", "name", "options"),
    [
        ("xgboost", roc_auc_score, "auc", {"sample_weight": "w"}),
        ("xgboost", auc_shortfall, "auc", TEXT),
        ("xgboost", ["error", roc_auc_score], "auc", {}),
        ("xgboost", log_loss, "mlogloss", {"target": "kind"}),
        ("lightgbm", "auc", "auc", TEXT),
        ("lightgbm", ["auc", "binary_error"], "auc", {}),
        ("lightgbm", roc_auc_score, "auc", {"sample_weight": "w"}),
        ("lightgbm", auc_shortfall, "auc", TEXT),
        ("lightgbm", own_auc, "auc", TEXT),
        ("lightgbm", own_weighted_auc, "auc", {"sample_weight": "w"}),
        ("lightgbm", log_loss, "multi_logloss", {"target": "kind"}),
    ],
)
def test_a_metric_stops_as_its_name_does(library, metric, name, options):
    named = trees(library, **{"metric" if library == "lightgbm" else "eval_metric": name})
    assert_same(stopped(trees(library, eval_metric=metric), **options), stopped(named, **options))


def test_lightgbms_named_metric_is_the_one_that_judges():
    model, held = trees("lightgbm", eval_metric="auc"), FRAME["fold"].to_numpy() == 0
    whole, y = trees("lightgbm").fit(X[~held], FRAME["y"].to_numpy()[~held]), FRAME["y"].to_numpy()[held]
    areas = [roc_auc_score(y, whole.booster_.predict(X[held], num_iteration=at + 1)) for at in range(200)]
    assert pe.EarlyStopped(model, patience=200).fit(FRAME, **TASK).n_rounds == np.argmax(areas) + 1


@pytest.mark.parametrize(("metric", "name"), [(r2_score, "rmse"), (mean_absolute_error, "mae")])
@pytest.mark.parametrize(
    "model", [XGBRegressor(max_depth=2, n_jobs=1), LGBMRegressor(verbose=-1, n_jobs=1)], ids=["xgboost", "lightgbm"]
)
def test_a_regressors_metric_stops_as_its_name_does(model, metric, name):
    fits = [
        stopped(type(model)(**model.get_params() | {"eval_metric": one}), target="number") for one in (metric, name)
    ]
    assert_same(*fits)


def test_lightgbms_r2_is_maximised():
    fits = [stopped(LGBMRegressor(metric=name, verbose=-1, n_jobs=1), target="number") for name in ("r2", "l2")]
    assert_same(*fits)


def test_catboosts_auc_heeds_the_weights():
    weight = 1 + 50 * (pl.col("c") > 1)
    fits = [
        stopped(trees("catboost", eval_metric=name), sample_weight=weight)
        for name in ("AUC", "AUC:use_weights=true", "AUC:use_weights=false")
    ]
    assert fits[0].n_rounds == fits[1].n_rounds != fits[2].n_rounds
    assert stopped(trees("catboost", eval_metric="AUC"), sample_weight=pl.col("w") * 0 + 1).n_rounds > 3


def test_a_scorer_may_name_a_label():
    by_label = trees("histogram", scoring=make_scorer(f1_score, pos_label="fraud"), early_stopping=True)
    assert_same(stopped(by_label, **TEXT), stopped(trees("histogram", scoring="f1")))
    alone = pe.Estimator(by_label).fit(FRAME, features="a", **TEXT)
    assert_allclose(predictions(pickle.loads(pickle.dumps(alone))), predictions(alone))


def logistic_objective(truth, margins):
    return expit(margins) - truth, expit(margins) * expit(-margins)


@pytest.mark.parametrize(("library", "objective"), [("lightgbm", logistic_objective), ("xgboost", "binary:logitraw")])
def test_margins_stop_where_their_probabilities_do(library, objective):
    start = {"base_score": 1e-9} if library == "xgboost" else {}
    margins, probabilities = (
        stopped(trees(library, objective=objective, **start), **TEXT),
        stopped(trees(library, **FROM_ZERO[library])),
    )
    assert margins.n_rounds == probabilities.n_rounds
    assert_allclose(expit(predictions(margins)), predictions(probabilities), atol=1e-5)
