import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.metrics import log_loss, mean_absolute_error, mean_squared_error
from sklearn.naive_bayes import GaussianNB

import plframe_eval as pe

RNG = np.random.default_rng(0)
Y, W = RNG.normal(size=200), RNG.integers(0, 4, 200)
P = Y[:, None] * [1, 1, -1] + RNG.normal(size=(200, 3)) * [1, 2, 1]
FRAME = pl.DataFrame(P, schema=list("abc")).with_columns(y=Y, w=W, town=pl.lit("Ash"), fold=np.arange(200) % 3)


@pytest.mark.parametrize(
    ("metric", "loss"), [(None, mean_squared_error), ("mae", mean_absolute_error), ("log_loss", log_loss)]
)
def test_no_other_weights_do_better(metric, loss):
    p, y = (expit(2 * P), Y > 0) if metric == "log_loss" else (P, Y)
    frame = pl.DataFrame(p, schema=list("abc")).with_columns(y=y, w=W)
    fitted = pe.Blend(metric=metric).fit(frame, features=list("abc"), target="y", sample_weight="w")
    weights = np.array(list(fitted.weights.values()))
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)

    def value(point):
        return loss(y, p @ point / point.sum(), sample_weight=W)

    assert value(weights) <= minimize(value, [0.4, 0.4, 0.2], bounds=[(1e-9, 1)] * 3).fun + 1e-5
    assert_allclose(pickle.loads(pickle.dumps(fitted)).predict(frame.lazy()).collect()["prediction"], p @ weights)


def test_a_perfect_or_repeated_feature_and_a_large_offset():
    frame = FRAME.with_columns(pl.col("a", "b", "y") + 1e9).with_columns(same="a", exact=pl.col("y") * 1)
    assert pe.Blend().fit(frame, features=["a", "exact"], target="y").weights == {"a": 0, "exact": 1}
    twice = pe.Blend().fit(frame, features=["a", "same", "b"], target="y").weights
    assert twice["b"] == pytest.approx(pe.Blend().fit(FRAME, features=["a", "b"], target="y").weights["b"], abs=1e-6)


def test_in_a_stack_it_weighs_the_models_and_not_the_features():
    stack = pe.Stack([{"line": pe.Ridge(), "mean": pe.Baseline()}, {"blend": pe.Blend()}])
    task = {"features": ["a", "town"], "target": "y", "folds": "fold"}
    fitted = stack.fit(FRAME, **task)
    expected = pe.Blend().fit(fitted.oof.with_columns(y=Y), features=["line", "mean"], target="y")
    assert fitted.layers[-1]["blend"].weights == pytest.approx(expected.weights)
    assert pe.cross_validate(FRAME, stack, metrics="mse", **task).params.columns[2] == "blend__weight_line"


@pytest.mark.parametrize("metric", [None, "log_loss"])
def test_several_classes_get_one_weight_for_each_model(metric):
    frame = FRAME.with_columns(y=np.digitize(Y, [-0.5, 0.5]))
    stack = pe.Stack([{"bayes": GaussianNB(), "shares": pe.Baseline()}, {"blend": pe.Blend(metric=metric)}])
    fitted = stack.fit(frame, features=["a", "c"], target="y", folds="fold")
    weights, members = fitted.layers[1]["blend"].weights, fitted.layers[0]
    expected = sum(
        weights[name] * members[name].predict(frame)["prediction"].struct.unnest().to_numpy() for name in members
    )
    assert weights["bayes"] > 0.8
    assert_allclose(fitted.predict(frame)["prediction"].struct.unnest().to_numpy(), expected)


@pytest.mark.parametrize(
    ("metric", "change", "features", "message"),
    [
        (None, {}, ["a", "town"], '"town" is String'),
        (None, {"a": pl.lit(None, pl.Float64)}, ["a"], "missing or infinite in 200 rows"),
        (None, {}, [], "at least one feature"),
        (None, {"y": pl.col("fold").cast(pl.String)}, ["a"], "Stack of classifiers"),
        ("r2", {"y": 1.0}, ["a", "b"], "undefined"),
        ("bias", {}, ["a"], "neither a higher nor a lower"),
        (["mae", "mse"], {}, ["a"], "one metric"),
    ],
)
def test_bad_input(metric, change, features, message):
    with pytest.raises(pe.InputError, match=message):
        pe.Blend(metric=metric).fit(FRAME.with_columns(**change), features=features, target="y")
