import datetime
import pickle

import numpy as np
import polars as pl
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import plframe_eval as pe

LIBRARIES = {
    "lightgbm": (
        LGBMRegressor,
        LGBMClassifier,
        {
            "n_estimators": 6,
            "verbose": -1,
            "n_jobs": 1,
            "min_child_samples": 3,
            "min_data_per_group": 3,
            "cat_smooth": 1,
        },
    ),
    "xgboost": (XGBRegressor, XGBClassifier, {"n_estimators": 6, "n_jobs": 1}),
    "catboost": (CatBoostRegressor, CatBoostClassifier, {"iterations": 6, "verbose": 0, "thread_count": 1, "eta": 0.3}),
    "sklearn": (HistGradientBoostingRegressor, HistGradientBoostingClassifier, {"max_iter": 6}),
}
RNG = np.random.default_rng(0)
FRAME = (
    pl.DataFrame({"x": RNG.normal(size=240), "code": RNG.integers(0, 6, 240), "w": RNG.integers(1, 4, 240)})
    .with_columns(town=pl.col("code").replace_strict(range(6), ["é", "b", "a", None, "d", "c"]))
    .with_columns(yes=pl.col("code").is_in([1, 3, 4]))
    .with_columns(y=3 * pl.col("yes") + pl.col("x"), label=pl.when("yes").then(pl.lit("bad")).otherwise(pl.lit("ok")))
)
FEATURES = ["x", "town"]


@pytest.fixture(params=LIBRARIES)
def library(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield request.param
    assert not list(tmp_path.iterdir())


def booster(library, *, classes=False, **params):
    return LIBRARIES[library][classes](**LIBRARIES[library][2] | params)


def fit(model, frame=FRAME, features=FEATURES, target="y", **options):
    return pe.Estimator(model).fit(frame, features=features, target=target, **options)


def predictions(model, frame=FRAME, **options):
    return fit(model, frame, **options).predict(frame)["prediction"]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["unused", "é", "d", "c", "b", "a"])])
def test_text_is_the_librarys_own_category(library, dtype):
    table = FRAME.select(FEATURES).to_pandas()
    table["town"] = table["town"].fillna("none") if library == "catboost" else table["town"].astype("category")
    params = {"xgboost": {"enable_categorical": True}, "catboost": {"cat_features": [1], "allow_writing_files": False}}
    direct = booster(library, **params.get(library, {}))
    direct.fit(table, FRAME["y"].to_numpy(), sample_weight=FRAME["w"].to_numpy())
    found = predictions(booster(library), FRAME.cast({"town": dtype}), sample_weight="w")
    assert_allclose(found, direct.predict(table), rtol=1e-6)


def test_predictions_survive_pickling_streaming_and_other_levels(library, engine):
    fitted = fit(booster(library))
    whole, again = fitted.predict(FRAME), pickle.loads(pickle.dumps(fitted))
    assert isinstance(again.estimator, LIBRARIES[library][0])
    assert_frame_equal(again.predict(FRAME.lazy()).collect(engine=engine), whole)
    few = FRAME.filter(town="d").cast({"town": pl.Categorical})
    assert_allclose(again.predict(few)["prediction"], whole.filter(town="d")["prediction"])
    new = again.predict(pl.DataFrame({"x": 0, "town": ["new", "0", None]}))["prediction"]
    assert new[0] == new[1]
    assert again.predict(pl.DataFrame({"x": [0], "town": [None]}))["prediction"][0] == new[2]
    with pytest.raises(pe.InputError, match='"x" is String, but held numbers'):
        again.predict(FRAME.cast({"x": pl.String}))


@pytest.mark.parametrize(
    ("target", "pos_label"), [(pl.col("label"), "bad"), (pl.col("yes"), None), (2 * pl.col("yes").cast(int) - 1, None)]
)
def test_any_two_labels(library, target, pos_label):
    frame = FRAME.with_columns(t=target)
    found = predictions(booster(library, classes=True), frame, target="t", pos_label=pos_label)
    assert found.filter(frame["yes"]).min() > found.filter(~frame["yes"]).max()


def test_a_class_and_a_level_that_one_training_fold_lacks(library):
    frame = FRAME.with_columns(t=pl.col("code") // 2 * 10, fold=pl.int_range(240) % 2)
    frame = pl.concat([frame, frame.head(1).with_columns(t=pl.lit(5, pl.Int64), town=pl.lit("rare"))])
    with pytest.warns(UserWarning, match="class 5"):
        cv = pe.cross_validate(
            frame, booster(library, classes=True), features=FEATURES, target="t", folds="fold", metrics="accuracy"
        )
    assert cv.scores["value"].min() > 0.8


def test_odd_names_and_other_types(library):
    day = pl.date(2024, 1, 1) + pl.duration(days="code")
    columns = {
        'a "b": [c]<': pl.col("town"),
        "a b": pl.when(pl.col("x") > 0).then("yes"),
        "a_b": day,
        "^.*$": pl.col("x").cast(pl.Decimal(9, 3)),
        "": pl.duration(hours="w"),
        "time": pl.time("w"),
        "wide": pl.col("w").cast(pl.Int128),
        "no text": pl.lit(None, pl.String),
    }
    frame = pl.DataFrame({"y": FRAME["y"]} | {name: FRAME.with_columns(z=one)["z"] for name, one in columns.items()})
    fitted = fit(booster(library), frame, list(columns))
    found = fitted.predict(frame)["prediction"]
    assert np.corrcoef(found, frame["y"])[0, 1] > 0.8
    assert_allclose(fitted.predict(frame.cast({"a_b": pl.Datetime("ns")}))["prediction"], found)
    with pytest.raises(pe.InputError, match='"list" is List'):
        fit(booster(library), FRAME.with_columns(list=pl.concat_list("x")), ["list"])


def test_declared_categories_join_the_text(library):
    declared = {
        "lightgbm": {"categorical_feature": ["w"]},
        "xgboost": {"feature_types": ["q", "q", "c"], "enable_categorical": True},
        "catboost": {"cat_features": ["w"]},
        "sklearn": {"categorical_features": ["w"]},
    }
    frame, features = FRAME.with_columns(pl.col("y") + 5 * (pl.col("w") == 2)), [*FEATURES, "w"]
    found = predictions(make_pipeline(booster(library, **declared[library])), frame, features=features)
    assert_allclose(found, predictions(booster(library), frame.cast({"w": pl.String}), features=features))


@pytest.mark.parametrize("output", ["default", "polars", "pandas", "selector"])
def test_text_that_a_pipeline_passes_through(library, output):
    numbers = make_column_selector(dtype_include="number") if output == "selector" else ["x"]
    unchanged = make_column_transformer(
        (StandardScaler(with_mean=False, with_std=False), numbers), remainder="passthrough"
    )
    unchanged.set_output(transform=None if output == "selector" else output)
    found = predictions(make_pipeline(unchanged, booster(library)), sample_weight="w")
    assert_allclose(found, predictions(booster(library), sample_weight="w"))


@pytest.mark.parametrize("weights", [None, "w"])
def test_inside_meta_estimators(library, weights):
    model = booster(library, classes=True)
    options = {"target": "label", "pos_label": "bad", "sample_weight": weights}
    alone = predictions(model, **options)
    assert_allclose(predictions(VotingClassifier([("a", model)], voting="soft"), **options), alone, atol=1e-5)
    assert_allclose(predictions(GridSearchCV(model, {"random_state": [0]}, cv=2), **options), alone, atol=1e-5)
    assert ((predictions(CalibratedClassifierCV(model, cv=2), **options) > 0.5) == FRAME["yes"]).mean() > 0.9


@pytest.mark.parametrize(
    ("library", "name", "values"),
    [
        ("lightgbm", "max_bin", [2, 60]),
        ("lightgbm", "eta", [0.001, 0.5]),
        ("xgboost", "eta", [0.001, 0.5]),
        ("xgboost", "lambda", [1000, 1]),
        ("catboost", "depth", [1, 4]),
        ("catboost", "n_estimators", [1, 9]),
    ],
    indirect=["library"],
)
def test_any_parameter_of_the_library_is_tuned(library, name, values):
    model = booster(library)
    for given, prefix in [(model, ""), (make_pipeline(model), f"{type(model).__name__.lower()}__")]:
        tuned = pe.Tuned(given, {prefix + name: values}, metric="rmse")
        assert tuned.fit(FRAME, features=FEATURES, target="y", folds=pe.kfold(2)).best_params == {
            prefix + name: values[1]
        }
        with pytest.raises(pe.InputError, match='no parameter "max_dept"'):
            pe.Tuned(given, {prefix + "max_dept": values}, metric="rmse")


def test_a_stack_on_threads(library):
    model = booster(library, classes=True)
    stack = pe.Stack([{"a [1]": model}, {"b": model}], n_jobs=2)
    fitted = stack.fit(FRAME, features=FEATURES, target="label", pos_label="bad", folds=pe.kfold(2))
    assert ((pickle.loads(pickle.dumps(fitted)).predict(FRAME)["prediction"] > 0.5) == FRAME["yes"]).all()


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("negative", "positive"), [("ok", "bad"), (1, 0), (2, 1), (False, True), (True, False)])
def test_the_librarys_positive_class_is_ours(library, negative, positive, nested):
    rising = (
        {"monotonic_cst": [1]}
        if library == "sklearn"
        else {"monotone_constraints": "(1)" if library == "xgboost" else [1], "scale_pos_weight": 5}
    )
    model = booster(library, classes=True, **rising)
    # A vote numbers the classes before its members see them.
    model = VotingClassifier([("a", model)], voting="soft") if nested else model
    frame = FRAME.with_columns(is_high=pl.col("y") > 2, t=np.where(FRAME["y"] > 2, positive, negative))
    expected = predictions(model, frame, features=["x"], target="is_high")
    assert expected.n_unique() > 2
    assert_allclose(predictions(model, frame, features=["x"], target="t", pos_label=positive), expected, atol=1e-6)


def test_a_forests_constraint_is_on_our_positive_class():
    forest = RandomForestClassifier(3, monotonic_cst=[1], random_state=0)
    frame = FRAME.with_columns(is_high=pl.col("y") > 2, t=np.where(FRAME["y"] > 2, "bad", "ok"))
    found = predictions(forest, frame, features=["x"], target="t", pos_label="bad")
    assert_allclose(found, predictions(forest, frame, features=["x"], target="is_high"), atol=1e-12)
    assert forest.monotonic_cst == [1]


@pytest.mark.parametrize(
    "params",
    [
        {"class_weights": [1, 5]},
        {"class_weights": {"bad": 5, "ok": 1}},
        {"class_weights": [5, 1], "class_names": ["bad", "ok"]},
        {"scale_pos_weight": 5, "class_names": ["bad", "ok"]},
    ],
)
def test_catboosts_ways_to_weigh_a_class(params):
    found = predictions(booster("catboost", classes=True, **params), features=["x"], target="label", pos_label="bad")
    assert_allclose(
        found, predictions(booster("catboost", classes=True, scale_pos_weight=5), features=["x"], target="yes")
    )


def test_a_weight_for_no_class_is_refused():
    with pytest.raises(pe.InputError, match='class_weight names "Bad", but the classes are "ok" and "bad"'):
        fit(booster("lightgbm", classes=True, class_weight={"Bad": 5}), target="label", pos_label="bad")


def logistic_objective(truth, margins):
    return expit(margins) - truth, expit(margins) * expit(-margins)


@pytest.mark.parametrize(
    ("library", "objective"),
    [("xgboost", "binary:logitraw"), ("xgboost", "binary:hinge"), ("lightgbm", logistic_objective)],
    indirect=["library"],
)
def test_margins_are_scores_and_no_probabilities(library, objective):
    model = booster(library, classes=True, objective=objective)
    task = {"features": ["x", "code"], "target": "label", "pos_label": "bad"}
    x, raw = FRAME.select("x", "code"), {"output_margin" if library == "xgboost" else "raw_score": True}
    expected = clone(model).fit(x, FRAME["yes"].cast(int).to_numpy()).predict(x, **raw)
    assert_allclose(predictions(make_pipeline(model), **task), expected, atol=1e-6)
    with pytest.raises(pe.InputError, match=r"log_loss.* needs probabilities.*pe\.Calibrated"):
        pe.cross_validate(FRAME, model, folds=pe.kfold(2), metrics="log_loss", **task)
    calibrated = pe.cross_validate(FRAME, pe.Calibrated(model), folds=pe.kfold(3), metrics="log_loss", **task)
    assert calibrated.summary["mean"].item() < 0.3


def test_margins_of_several_classes_come_with_their_labels():
    def objective(truth, margins):
        shares = softmax(margins, axis=1)
        return shares - np.eye(3)[truth.astype(int)], shares * (1 - shares)

    frame = FRAME.with_columns(t=pl.format("class {}", pl.col("code") // 2))
    made = fit(booster("lightgbm", classes=True, objective=objective), frame, ["code"], "t").predict(frame)
    assert made["predicted_label"].to_list() == frame["t"].to_list()


def test_dates_are_days_since_1970():
    frame = FRAME.with_columns(day=datetime.date(1970, 1, 1) + pl.duration(days="code"))
    fitted = fit(booster("xgboost"), frame, ["day"])
    assert_allclose(fitted.estimator.predict(frame.select(day="code")), fitted.predict(frame)["prediction"])


def test_a_pandas_category_of_numbers_is_a_category(library):
    table = FRAME.to_pandas().astype({"code": "category"})
    expected = predictions(booster(library), FRAME.cast({"code": pl.String}), features=["code"])
    assert_allclose(predictions(booster(library), table, features=["code"]), expected)


@pytest.mark.parametrize("params", [{}, {"enable_categorical": True}])
def test_xgboost_gives_one_model_for_an_unseen_level_of_any_type(params):
    frame = pl.DataFrame({"town": ["a", "b", None] * 20 + ["new"], "y": [1.0, 1, 10] * 20 + [0]})
    for typed in (frame, frame.cast({"town": pl.Enum(["a", "b", "new"])})):
        made = fit(booster("xgboost", **params), typed.head(60), ["town"]).predict(typed)["prediction"]
        assert made[60] == made[2] > 5
