import pickle

import numpy as np
import polars as pl
import pytest
from catboost import CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from polars.testing import assert_frame_equal
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, QuantileRegressor
from sklearn.metrics import mean_pinball_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

import plframe_eval as pe

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 2, (240, 1))
Y = X[:, 0] * (1 + RNG.normal(size=240))
WEIGHTS = RNG.integers(1, 4, 240)
FRAME = pl.DataFrame({"x": X[:, 0], "y": Y, "w": WEIGHTS, "fold": np.arange(240) % 4, "shop": list("abc") * 80})
TASK = {"features": "x", "target": "y", "folds": "fold"}
LEVELS = [0.1, 0.5, 0.9]


def lightgbm(**params):
    return LGBMRegressor(**{"n_estimators": 8, "num_leaves": 4, "verbose": -1, "n_jobs": 1} | params)


def xgboost(**params):
    return XGBRegressor(n_estimators=8, max_depth=2, n_jobs=1, **params)


def catboost(**params):
    return CatBoostRegressor(iterations=8, depth=2, verbose=0, thread_count=1, allow_writing_files=False, **params)


def histogram(**params):
    return HistGradientBoostingRegressor(max_iter=8, max_depth=2, **params)


def exact_trees(**params):
    return GradientBoostingRegressor(n_estimators=8, max_depth=2, random_state=0, **params)


def scaled(**params):
    return make_pipeline(StandardScaler(), lightgbm(**params))


BY_HAND = {
    lightgbm: lambda level: {"objective": "quantile", "alpha": level},
    scaled: lambda level: {"objective": "quantile", "alpha": level},
    xgboost: lambda level: {"objective": "reg:quantileerror", "quantile_alpha": level},
    catboost: lambda level: {"loss_function": f"Quantile:alpha={level}"},
    histogram: lambda level: {"loss": "quantile", "quantile": level},
    exact_trees: lambda level: {"loss": "quantile", "alpha": level},
    QuantileRegressor: lambda level: {"quantile": level},
}
QUANTILES = pe.Quantiles(lightgbm(), LEVELS)


def matrix(predicted):
    return predicted["prediction"].struct.unnest().to_numpy()


@pytest.mark.parametrize("make", BY_HAND)
def test_each_level_is_the_librarys_own_quantile_regression(make):
    options = {} if make is scaled else {"sample_weight": WEIGHTS}
    expected = [make(**BY_HAND[make](level)).fit(X, Y, **options).predict(X) for level in LEVELS]
    fitted = pe.Quantiles(make(), [0.9, 0.1, 0.5]).fit(FRAME, **TASK, sample_weight="w" if options else None)
    predicted = fitted.predict(FRAME)
    assert predicted["prediction"].struct.fields == ["0.1", "0.5", "0.9"]
    assert matrix(predicted) == pytest.approx(np.sort(expected, axis=0).T)
    assert predicted.select("lower", "upper").to_numpy() == pytest.approx(matrix(predicted)[:, [0, 2]])


def test_quantiles_that_cross_are_put_in_order():
    fitted = pe.Quantiles(lightgbm(learning_rate=0.9), [0.49, 0.51]).fit(FRAME, **TASK)
    low, high = (model.predict(FRAME)["prediction"] for model in fitted.models.values())
    assert (low > high).any()
    assert (np.diff(matrix(fitted.predict(FRAME))) >= 0).all()


@pytest.mark.parametrize("model", [QUANTILES, pe.Quantiles(lightgbm(), 0.9), pe.Conformal(QUANTILES, by="shop")])
def test_it_predicts_lazily_under_any_name_and_pickles(model, engine):
    fitted = pickle.loads(pickle.dumps(model)).fit(FRAME, **TASK)
    for frame in (FRAME, FRAME.clear()):
        lazy = pickle.loads(pickle.dumps(fitted)).predict(frame.lazy(), name="p")
        assert_frame_equal(lazy.collect(engine=engine), fitted.predict(frame, name="p"))


def test_a_level_is_named_without_rounding_noise():
    assert pe.Quantiles(lightgbm(), np.array([(1 - 0.9) / 2, (1 + 0.9) / 2], np.float32)).levels == (0.05, 0.95)


def test_each_metric_gets_its_part_of_the_prediction():
    metrics = ["pinball", pe.metric("pinball", quantile=0.9, name="top"), "mae", "interval_coverage"]
    metrics.append(pe.mean_of(lambda y, prediction: prediction - y, name="own"))
    cv = pe.cross_validate(FRAME, {"trees": QUANTILES, "line": pe.Conformal(pe.Linear())}, metrics=metrics, **TASK)
    for model in ("trees", "line"):
        rows = cv.predictions.filter(model=model)
        quantiles = matrix(rows).T
        losses = [mean_pinball_loss(Y, column, alpha=level) for level, column in zip(LEVELS, quantiles, strict=True)]
        covered = rows["y"].is_between(rows["lower"], rows["upper"]).mean()
        expected = [np.mean(losses), losses[2], np.abs(Y - quantiles[1]).mean(), covered, np.mean(quantiles[1] - Y)]
        assert cv.summary.filter(model=model)["pooled"].to_list() == pytest.approx(expected)
    assert "Cross-validation of y" in pe.cv_report(cv).to_html()


@pytest.mark.parametrize("levels", [[0.9, 0.1, 0.5], np.arange(1, 100) / 100])
def test_the_range_metrics_take_the_outermost_quantiles(levels):
    frame = FRAME.with_columns(prediction=pl.struct(**{str(level): pl.col("x") * 2 * level for level in levels}))
    covered = np.mean((X[:, 0] * 2 * min(levels) <= Y) & (X[:, 0] * 2 * max(levels) >= Y))
    assert frame.select(pe.interval_coverage("y", "prediction")).item() == pytest.approx(covered)
    assert pe.evaluate(frame, "y", "prediction", metrics="interval_coverage")["value"][0] == pytest.approx(covered)


@pytest.mark.parametrize(
    ("make", "squared"),
    [
        (lightgbm, {"metric": "l2"}),
        (xgboost, {"eval_metric": "rmse"}),
        (catboost, {"eval_metric": "RMSE", "learning_rate": 1}),
        (histogram, {"scoring": "r2"}),
    ],
)
def test_each_level_stops_by_its_own_pinball_loss(make, squared):
    others = {"learning_rate": 1}
    stopped = pe.EarlyStopped(pe.Quantiles(make(**squared | others), [0.1, 0.9]), patience=2).fit(FRAME, **TASK)
    for level in (0.1, 0.9):
        alone = pe.EarlyStopped(make(**BY_HAND[make](level), **others), patience=2).fit(FRAME, **TASK)
        assert stopped.n_rounds[level] == alone.n_rounds
        assert stopped.estimator[level].predict(FRAME.select("x")) == pytest.approx(alone.predict(FRAME)["prediction"])


def test_it_nests_with_pipelines_and_early_stopping_in_any_order():
    steps = [pl.col("x") ** 2]
    trees = lightgbm(learning_rate=1)
    models = {
        "a": pe.Pipeline(steps, pe.Quantiles(pe.EarlyStopped(trees), LEVELS)),
        "b": pe.EarlyStopped(pe.Pipeline(steps, pe.Quantiles(trees, LEVELS))),
        "c": pe.Quantiles(pe.EarlyStopped(pe.Pipeline(steps, trees)), LEVELS),
    }
    first, *others = (
        pe.Tuned(model, {"num_leaves": [2, 3]}, metric="pinball", inner="dev").fit(FRAME, **TASK)
        for model in models.values()
    )
    assert first.scores["value"].n_unique() == 2
    for other in others:
        assert_frame_equal(other.scores, first.scores)
        assert_frame_equal(other.predict(FRAME), first.predict(FRAME))


def test_in_a_stack_each_level_is_a_feature():
    fitted = pe.Stack([{"q": QUANTILES}, {"line": pe.Ridge()}], passthrough=False).fit(FRAME, **TASK)
    assert fitted.layers[-1]["line"].features == ("q_0.1", "q_0.5", "q_0.9")


def test_what_is_refused():
    for levels in ([], [0.5, 0.5], [0, 0.5], [5, 95], "0.5", None, [np.nan]):
        with pytest.raises(pe.InputError, match="levels are different numbers"):
            pe.Quantiles(lightgbm(), levels)
    tuned = pe.Tuned(lightgbm(), {"num_leaves": [2]}, metric="mae")
    for model in (LinearRegression(), LGBMClassifier(), pe.Ridge(), tuned, QUANTILES):
        with pytest.raises(pe.InputError, match="cannot learn a quantile"):
            pe.Quantiles(model, LEVELS)
    with pytest.raises(pe.InputError, match="one quantile is no range"):
        pe.Conformal(pe.Quantiles(lightgbm(), [0.9]))

    upper = pe.Quantiles(lightgbm(), [0.8, 0.9])
    refused = [
        (upper, "mae", r"Add 0\.5 to its levels"),
        ({"a": upper, "b": QUANTILES}, "pinball", "different quantiles"),
        ({"a": upper, "b": pe.Linear()}, "pinball", "others by the median"),
        (pe.Tuned([upper, pe.Linear()], metric="pinball"), "pinball", "the same quantiles"),
        (pe.Stack([{"q": QUANTILES}, {"blend": pe.Blend()}]), "mae", "Blend weighs single numbers"),
    ]
    for models, metric, message in refused:
        with pytest.raises((pe.InputError, pe.FitError), match=message):
            pe.cross_validate(FRAME, models, metrics=metric, **TASK)
    for wrapper in (pe.Calibrated(QUANTILES), pe.Thresholded(QUANTILES, metric="f1")):
        with pytest.raises(pe.InputError, match="predicts quantiles"):
            wrapper.fit(FRAME, **TASK | {"target": pl.col("y") > 1})
