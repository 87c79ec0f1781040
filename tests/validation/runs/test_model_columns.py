"""`cv.oof` and `cv.predict`."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict, cross_validate

import plframe_eval as pe

RANDOM = np.random.default_rng(0)
FRAME = pl.DataFrame(RANDOM.normal(size=(90, 3)), ["a", "b", "noise"]).with_columns(
    y=pl.col("a") + pl.col("noise"), fold=pl.int_range(90) % 3, town=pl.int_range(90) % 4
)
FRAME = FRAME.with_columns(
    kind=pl.when(pl.col("y") < -0.5).then(pl.lit("*")).when(pl.col("y") < 0.5).then(pl.lit("")).otherwise(pl.lit("z")),
    label=pl.when(pl.col("y") > 0).then(pl.lit("bad")).otherwise(pl.lit("ok")).cast(pl.Enum(["ok", "bad"])),
)
NEW = pl.DataFrame(RANDOM.normal(size=(200, 2)), ["b", "a"])
X = FRAME["a", "b"].to_numpy()
FOLDS = PredefinedSplit(FRAME["fold"].to_numpy())


def validated(models, frame=FRAME, **options):
    usual = {"features": ["a", "b"], "target": "y", "folds": "fold", "metrics": "mae", "keep_models": True}
    return pe.cross_validate(frame, models, **usual | options)


def of_each_fit(cv, column):
    """For each new row, what each fit makes of it."""
    return list(zip(*(fitted.predict(NEW)[column] for fitted in cv.models.values()), strict=True))


def predicted(cv, frame=NEW, **options):
    """`cv.predict`, once it is known to be the same lazily, and to have the same types without rows."""
    eager = cv.predict(frame, **options)
    lazy = cv.predict(frame.lazy(), **options)
    assert lazy.collect_schema() == eager.schema == cv.predict(frame.clear(), **options).schema
    assert_frame_equal(lazy.collect(engine="streaming"), eager)
    return eager


class Fussy:
    """Predicts how many columns it is shown, and cannot be fitted without the first row."""

    def fit(self, frame, *, features, target):
        assert FRAME["a"][0] in frame["a"]
        return self

    def predict(self, frame):
        return frame.with_columns(prediction=frame.width)


def test_numbers_equal_scikit_learns():
    cv = validated({"mean": pe.Baseline(), "line": pe.Linear()})
    assert cv.oof.columns == ["row", "y", "mean", "line"]
    assert cv.oof["y"].equals(FRAME["y"])
    np.testing.assert_allclose(cv.oof["line"], cross_val_predict(LinearRegression(), X, FRAME["y"], cv=FOLDS))
    fits = cross_validate(LinearRegression(), X, FRAME["y"], cv=FOLDS, return_estimator=True)["estimator"]
    result = predicted(cv)
    assert result.columns == ["b", "a", "mean", "line"]
    np.testing.assert_allclose(result["line"], np.mean([fit.predict(NEW["a", "b"].to_numpy()) for fit in fits], axis=0))


def test_classes_equal_scikit_learns():
    cv = validated({"m": LogisticRegression()}, target="kind", metrics="log_loss")
    kinds = FRAME["kind"].to_numpy()
    assert cv.oof["m"].struct.fields == ["", "*", "z"]
    expected = cross_val_predict(LogisticRegression(), X, kinds, cv=FOLDS, method="predict_proba")
    np.testing.assert_allclose([list(row.values()) for row in cv.oof["m"]], expected)
    fits = cross_validate(LogisticRegression(), X, kinds, cv=FOLDS, return_estimator=True)["estimator"]
    expected = np.mean([fit.predict_proba(NEW["a", "b"].to_numpy()) for fit in fits], axis=0)
    np.testing.assert_allclose([list(row.values()) for row in predicted(cv)["m"]], expected)


@pytest.mark.parametrize(
    "folds",
    [
        pe.repeated_splits(2, n_splits=3),
        pe.bootstrap_splits(3),
        pe.forward_splits("town"),
        pe.holdout({"train": 0.7, "test": 0.3}),
    ],
)
def test_oof_has_each_tested_row_once_with_the_mean_of_its_tests(folds):
    cv = validated({"m": pe.Linear()}, folds=folds)
    tests = {}
    for row, prediction in cv.predictions["row", "prediction"].rows():
        tests.setdefault(row, []).append(prediction)
    assert cv.oof["row"].to_list() == sorted(tests)
    assert cv.oof["y"].equals(FRAME["y"][sorted(tests)])
    np.testing.assert_allclose(cv.oof["m"], [np.mean(tests[row]) for row in sorted(tests)])


def test_a_failed_fit_is_null_and_no_model_sees_anothers_column():
    with pytest.warns(pe.InputWarning, match="failed"):
        cv = validated({"line": pe.Linear(), "fussy": Fussy()}, on_failure="warn")
    assert cv.oof["fussy"].is_null().equals(FRAME["fold"] == 0)
    assert predicted(cv)["fussy"].equals(cv.models["fussy", 1].predict(NEW)["prediction"] + 1)


@pytest.mark.parametrize("name", ["*", "^a.*$", "", "model", "prediction", "0"])
def test_names_are_literal(name):
    cv = validated({name: pe.Linear()}, FRAME.rename({"y": "^.*$"}), target="^.*$")
    plain = validated({"m": pe.Linear()})
    assert cv.oof.columns == ["row", "^.*$", name]
    assert cv.oof.rows() == plain.oof.rows()
    assert predicted(cv)[name].equals(plain.predict(NEW)["m"])


def test_no_column_is_overwritten_or_passes_for_a_prediction():
    for name in ("y", "row"):
        with pytest.raises(pe.InputError, match=f'own column "{name}"'):
            _ = validated({name: pe.Baseline()}).oof
    cv = validated(pl.col("a"))
    with pytest.raises(pe.InputError, match=r'predict: the frame already has a column "a". Pass prefix='):
        cv.predict(NEW.lazy())
    np.testing.assert_allclose(predicted(cv, prefix="p_")["p_a"], NEW["a"])
    with pytest.raises(pe.InputError, match='both add a column "m_lower"'):
        validated({"m": pe.Conformal(pe.Linear()), "m_lower": pe.Linear()}).predict(NEW)


@pytest.mark.parametrize(
    ("model", "options", "order"),
    [
        (pe.Thresholded(pe.Logistic(), metric="f1"), {"target": "label", "pos_label": "bad"}, ["ok", "bad"]),
        (RidgeClassifier(), {"target": "kind"}, ["", "*", "z"]),
    ],
)
def test_labels_are_voted_on(model, options, order):
    cv = validated({"m": model}, metrics="accuracy", folds=pe.kfold(4), **options)
    votes = of_each_fit(cv, "predicted_label")
    assert any(len(set(row)) > 1 for row in votes)
    labels = predicted(cv)["m_label"]
    assert labels.dtype == FRAME[options["target"]].dtype
    assert labels.to_list() == [max(order, key=Counter(row).__getitem__) for row in votes]


def test_ranges_are_averaged_and_sets_voted_on():
    cv = validated({"m": pe.Conformal(pe.Linear())})
    np.testing.assert_allclose(predicted(cv)["m_upper"], np.mean(of_each_fit(cv, "upper"), axis=1))
    kind = pl.col("kind").replace("*", "star")
    cv = validated({"m": pe.Conformal(pe.Logistic(1), level=0.7)}, target=kind, metrics="log_loss")
    counts = [Counter(label for labels in row for label in labels) for row in of_each_fit(cv, "labels")]
    assert predicted(cv)["m_labels"].to_list() == [sorted(key for key in row if row[key] > 1) for row in counts]


def test_features_that_were_expressions_are_computed_or_else_refused(monkeypatch):
    cv = validated({"m": pe.Linear()}, features=[pl.col("a") ** 3], target=pl.col("y") * 2)
    stored = validated({"m": pe.Linear()}, FRAME.with_columns(pl.col("a") ** 3, pl.col("y") * 2), features="a")
    expected = NEW.with_columns(stored.predict(NEW.with_columns(pl.col("a") ** 3))["m"])
    assert_frame_equal(predicted(cv), expected)
    pickles = [pickle.dumps(result) for result in (cv, stored)]
    assert_frame_equal(pickle.loads(pickles[0]).predict(NEW), expected)
    size = pl.col("a").map_batches(lambda a: a.abs(), pl.Float64, is_elementwise=True)
    in_python = validated(pe.Linear(), features=[size])
    with pytest.raises(pe.InputError, match="call Python"):
        pickle.loads(pickle.dumps(in_python)).predict(NEW)
    monkeypatch.setattr(pl, "__version__", "99.0.0")
    assert_frame_equal(pickle.loads(pickles[1]).predict(NEW), stored.predict(NEW))
    with pytest.raises(pe.InputError, match="another version of Polars"):
        pickle.loads(pickles[0]).predict(NEW)


def test_pandas_categories_keep_their_meaning():
    frame = FRAME.to_pandas().astype({"town": "category"})
    cv = validated({"m": pe.Linear()}, frame, features="town")
    expected = validated({"m": pe.Linear()}, FRAME.cast({"town": pl.String}), features="town")
    new = pd.DataFrame({"town": [3, 0]})
    np.testing.assert_allclose(cv.predict(new)["m"], expected.predict(pl.DataFrame({"town": ["3", "0"]}))["m"])


def test_bad_input():
    with pytest.raises(pe.InputError, match="keep_models=True"):
        validated(pe.Linear(), keep_models=False).predict(NEW)
    cv = validated(pe.Linear())
    with pytest.raises(pe.InputError, match='no column "b"'):
        cv.predict(NEW.lazy().drop("b"))
    with pytest.raises(pe.InputError, match="prefix= is text"):
        cv.predict(NEW, prefix=None)
    with pytest.raises(pe.InputError, match=r'predict: the model "Linear": .*"a"'):
        cv.predict(NEW.lazy().with_columns(a=pl.lit(None, pl.Float64))).collect()
