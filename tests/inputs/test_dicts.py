"""A dict of arrays in the place of a frame."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import plframe_eval as pe
from plframe_eval.inputs.frames import as_lazy

_random = np.random.default_rng(0)
X = _random.normal(size=(90, 3))
KIND = (X + _random.normal(size=X.shape)).argmax(axis=1)
Y = (KIND == 0).astype(int)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 0.5], [1.0, 0.5]),
        (("a", None), ["a", None]),
        (range(2), [0, 1]),
        (np.array([[1], [2]]), [1, 2]),
        ([[0.5], [1.5]], [0.5, 1.5]),
        ([[1], [2]], [[1], [2]]),
        (np.array([1, 2], ">i4"), [1, 2]),
        (np.array(["a", "b"]), ["a", "b"]),
        (np.array(["a", np.nan], object), ["a", None]),
        (np.array(["2024-01-02", "NaT"], "datetime64[s]"), [dt.datetime(2024, 1, 2), None]),
        (np.ma.array([1, 2], mask=[True, False]), [None, 2]),
        (np.ma.array(["a", "b"], mask=[True, False]), [None, "b"]),
        (np.ma.array([[1, 2], [3, 4]], mask=[[False, True], [False, False]]).T, [[1, 3], [None, 4]]),
        (np.asfortranarray([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (pd.Series([1, None], index=[7, 3], dtype="Int64"), [1, None]),
        (pd.Categorical(["b", "a"]), ["b", "a"]),
        (pl.Series("other", [1, 2]), [1, 2]),
        (pa.array([1, None]), [1, None]),
    ],
)
def test_values_keep_their_meaning(values, expected):
    assert as_lazy({"values": values}).collect()["values"].to_list() == expected


def test_masking_leaves_the_users_array_alone():
    values = np.ma.array([1.0, 2.0], mask=[True, False])
    as_lazy({"values": values}).collect()
    assert values.data.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": [0, 1], "p": [0.5]}, '"y" has 2 rows, but "p" has 1'),
        ({"y": pd.Series([0, 1]), "p": pd.Series([0.9, 0.1], index=[1, 0])}, "different pandas indexes"),
        ({"y": [0, 1], "p": np.zeros((2, 2, 2))}, r"shape \(2, 2, 2\)"),
        ({"y": [0, 1], "p": 0.5}, '"p" is float'),
        ({"y": [0, 1], "p": sparse.eye(2)}, "toarray"),
        ({"y": [0, 1], "p": np.array([[1, "a"], [2, "b"]], object)}, "different types"),
        ({"y": [0, 1], "p": np.ma.array([0.1, 0.9], mask=[True, False])}, 'missing="drop"'),
        (X, "Name each array in a dict"),
    ],
)
def test_bad_dicts_are_refused(arrays, message):
    with pytest.raises(pe.InputError, match=message):
        pe.evaluate(arrays, "y", "p", metrics="roc_auc")


@pytest.mark.parametrize("truth", [Y, KIND])
@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_a_matrix_is_scores_by_class(truth, form):
    shares = LogisticRegression().fit(X, truth).predict_proba(X)
    table = pe.evaluate({"y": truth[:, None], "p": form(shares)}, "y", "p", metrics="log_loss")
    assert table["value"][0] == pytest.approx(metrics.log_loss(truth, shares))


@pytest.mark.parametrize("features", ["X", cs.exclude("y"), pl.exclude("y")])
def test_a_matrix_is_features(features):
    splitter = StratifiedKFold(3)
    model = LogisticRegression()
    cv = pe.cross_validate({"X": X, "y": Y}, model, features=features, target="y", folds=splitter, metrics="brier")
    expected = cross_val_predict(model, X, Y, cv=splitter, method="predict_proba")[:, 1]
    assert cv.predictions["prediction"].to_numpy() == pytest.approx(expected)


def test_a_frame_is_features_under_their_own_names():
    table = pd.DataFrame({"size": X[:, 0], "town": pd.Categorical(KIND % 2 + 10)})
    model = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough"), LogisticRegression()
    )
    fitted = pe.Estimator(model).fit({"X": table, "y": pd.Series(Y)}, features="X", target="y")
    expected = model.fit(table, Y).predict_proba(table)[:, 1]
    assert fitted.predict({"X": table[["town", "size"]]})["prediction"].to_numpy() == pytest.approx(expected)
    with pytest.raises(pe.InputError, match="target"):
        pe.Estimator(model).fit({"X": table.assign(y=Y), "y": Y}, features="X", target="y")


def test_new_rows_need_a_matrix_of_the_same_width():
    arrays = {"X": X, "y": Y}
    fitted = pe.Logistic().fit(arrays, features="X", target="y")
    assert fitted.coefficients.to_series().to_list()[-3:] == ["X_0", "X_1", "X_2"]
    cv = pe.cross_validate(arrays, pe.Logistic(), features="X", target="y", folds=3, metrics="brier", keep_models=True)
    assert cv.importance(arrays, n_repeats=1)["feature"][0] == "X_0"
    for model in fitted, cv:
        assert model.predict({"X": X[:5]}).height == 5
        with pytest.raises(pe.InputError, match="has 6 columns, but the model learnt from 3"):
            model.predict({"X": np.hstack([X, X])})


def test_leaks_are_found_in_a_matrix():
    leaks = pe.find_leaks({"X": np.column_stack([X, Y]), "y": Y}, features="X", target="y", folds=3)
    assert ["X_3"] in leaks["columns"].to_list()


@pytest.mark.parametrize(
    ("learnt", "new", "message"),
    [
        (X, X[0], "matrix of 3 columns"),
        (X, [[1, 2, 3]], "matrix of 3 columns"),
        (X, pd.DataFrame(X), "matrix of 3 columns"),
        (pd.DataFrame(X), X, 'frame with the column "0"'),
        (pd.DataFrame(X), pd.DataFrame(X[:, :2]), 'frame with the column "2"'),
    ],
)
def test_new_rows_of_another_form_are_refused(learnt, new, message):
    fitted = pe.Logistic().fit({"X": learnt, "y": Y}, features="X", target="y")
    with pytest.raises(pe.InputError, match=message):
        fitted.predict({"X": new})


def test_lists_of_whole_numbers_as_features_are_told_to_be_an_array():
    with pytest.raises(pe.InputError, match=r"np\.array"):
        pe.Estimator(LogisticRegression()).fit({"X": X.astype(int).tolist(), "y": Y}, features="X", target="y")
