import pickle

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import plframe_eval as pe

FEATURES = ["a", "b"]
EXACT = LogisticRegression(solver="newton-cholesky", tol=1e-10)


@pytest.mark.parametrize("target", ["y", "word", "kind"])
@pytest.mark.parametrize("is_fitted", [False, True])
def test_a_classifier_has_scikit_learns_classes_and_probabilities(target, is_fitted, rows):
    x = rows.select(FEATURES).to_pandas()
    pos_label = "fraud" if target == "word" else None
    if is_fitted:
        ours = pe.to_sklearn(pe.Logistic(1).fit(rows, features=FEATURES, target=target, pos_label=pos_label))
    else:
        ours = pe.to_sklearn(pe.Logistic(1), pos_label=pos_label).fit(x, rows[target].to_numpy())
    ours = pickle.loads(pickle.dumps(ours))
    theirs = EXACT.fit(x, rows[target].to_numpy())
    assert is_classifier(ours)
    assert ours.classes_.tolist() == theirs.classes_.tolist()
    assert ours.predict_proba(x[["b", "a"]]) == pytest.approx(theirs.predict_proba(x), abs=1e-6)
    assert ours.predict(x.to_numpy()).tolist() == theirs.predict(x).tolist()
    assert ours.score(x, rows[target].to_numpy()) == theirs.score(x, rows[target].to_numpy())


def test_scores_are_never_passed_off_as_probabilities(rows):
    x = rows.select(FEATURES)
    ours = pe.to_sklearn(pe.Estimator(RidgeClassifier()), pos_label="fraud")
    assert not hasattr(ours, "predict_proba")
    ours.fit(x, rows["word"])
    theirs = RidgeClassifier().fit(x, rows["word"])
    assert not hasattr(ours, "predict_proba")
    assert ours.decision_function(x) == pytest.approx(theirs.decision_function(x))
    assert ours.predict(x).tolist() == theirs.predict(x).tolist()
    calibrated = pe.to_sklearn(pe.Calibrated(RidgeClassifier()), folds=pe.kfold(3)).fit(x, rows["y"])
    assert calibrated.predict_proba(x)[:, 1].mean() == pytest.approx(rows["y"].mean(), abs=0.02)


def test_a_chosen_threshold_makes_the_labels(rows):
    model = pe.Thresholded(pe.Logistic(), metric="precision", at_least={"recall": 0.99})
    fitted = model.fit(rows, features=FEATURES, target="y", folds=pe.kfold(3))
    made = fitted.predict(rows)
    assert pe.to_sklearn(fitted).predict(rows).tolist() == made["predicted_label"].to_list()
    assert (made["predicted_label"] != (made["prediction"] > 0.5)).any()


def test_it_serves_in_a_pipeline_under_a_search(rows):
    def scores(model, name):
        search = GridSearchCV(make_pipeline(StandardScaler(), model), {name: [1, 300]})
        return search.fit(rows.select(FEATURES).to_numpy(), rows["amount"].to_numpy()).cv_results_["mean_test_score"]

    assert is_regressor(pe.to_sklearn(pe.Ridge()))
    ours = scores(pe.to_sklearn(pe.Ridge()), "modelestimator__model__alpha")
    assert ours == pytest.approx(scores(Ridge(), "ridge__alpha"))


def test_weights_reach_the_model(rows):
    data = rows.select(FEATURES).to_numpy(), rows["amount"].to_numpy(), rows["w"].to_numpy()
    assert pe.to_sklearn(pe.Ridge()).fit(*data).predict(data[0]) == pytest.approx(Ridge().fit(*data).predict(data[0]))


def test_inspection_takes_text_features_from_pandas_and_arrays(rows):
    fitted = pe.Linear().fit(rows, features=["a", "b", "shop"], target="amount")
    ours = pe.to_sklearn(fitted)
    x = rows.select("a", "b", "shop").to_pandas()
    importances = permutation_importance(ours, x, rows["amount"].to_numpy(), random_state=0).importances_mean
    assert importances[0] > importances[1] > 10 * abs(importances[2])
    dependence = partial_dependence(ours, x, ["a"], grid_resolution=2)
    assert np.diff(dependence["average"][0]) / np.diff(dependence["grid_values"][0]) == pytest.approx(2, abs=0.2)
    assert ours.predict(x.to_numpy()) == pytest.approx(fitted.predict(rows)["prediction"].to_numpy())
    with pytest.raises(pe.InputError, match='2 columns, but the model reads "a", "b" and "shop"'):
        ours.predict(np.zeros((1, 2)))


def test_a_fitted_model_cannot_be_cross_validated_on_its_own_rows(rows):
    ours = pe.to_sklearn(pe.Linear().fit(rows, features=FEATURES, target="amount"))
    with pytest.raises(pe.InputError, match="fitted already"):
        cross_val_score(ours, rows.select(FEATURES).to_pandas(), rows["amount"].to_numpy(), error_score="raise")


@pytest.mark.parametrize(("other", "has_probabilities"), [(pe.Baseline(), True), (pe.Ridge(), False)])
def test_a_blend_gives_probabilities_only_if_its_models_do(other, has_probabilities, rows):
    stack = pe.Stack([{"logistic": pe.Logistic(), "other": other}, {"blend": pe.Blend()}])
    ours = pe.to_sklearn(stack.fit(rows, features=FEATURES, target="y", folds=pe.kfold(3)))
    assert hasattr(ours, "predict_proba") == has_probabilities


@pytest.mark.parametrize("form", [np.asarray, lambda x: pd.DataFrame(x).add_prefix("column ")])
@pytest.mark.parametrize("model", [pe.Ridge(), pe.Tuned(Ridge(), {"alpha": [1]}, metric="mse", inner_folds=2)])
def test_a_model_that_learnt_from_a_dict_takes_its_matrix(model, form):
    random = np.random.default_rng(0)
    x = form(random.normal(size=(50, 12)))
    y = random.normal(size=50)
    fitted = model.fit({"X": x, "y": y}, features="X", target="y")
    expected = Ridge().fit(x, y).predict(x)
    for matrix in x, np.asarray(x):
        assert pe.to_sklearn(fitted).predict(matrix) == pytest.approx(expected)
    assert fitted.predict({"X": x})["prediction"].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("features", [None, cs.float()])
def test_neither_the_outcome_nor_the_folds_are_features(features, rows):
    x = rows.select("a", "b", fold=pl.int_range(pl.len()) % 3)
    ours = pe.to_sklearn(pe.Tuned(pe.Ridge(), {"alpha": [1]}, metric="mse"), features=features, folds="fold")
    expected = Ridge().fit(x[FEATURES], rows["amount"], rows["w"]).predict(x[FEATURES])
    assert ours.fit(x, rows["amount"], rows["w"].cast(pl.Float64)).predict(x) == pytest.approx(expected)
