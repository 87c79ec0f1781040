import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_classification
from sklearn.ensemble import VotingClassifier
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.svm import SVC, LinearSVC

import plframe_eval as pe

X, Y = make_classification(120, 4, n_informative=3, n_redundant=0, n_classes=3, n_clusters_per_class=1, random_state=0)
FRAME = pl.DataFrame(X, schema=list("abcd")).with_columns(y=Y, signed=np.where(Y > 0, 1, -1), fold=np.arange(120) % 4)
OPTIONS = {"features": list("abcd"), "folds": "fold"}
WRAPPERS = {
    "plain": lambda model: model,
    "thresholded": lambda model: pe.Thresholded(model, metric="f1"),
    "stack": lambda model: pe.Stack([{"a": pe.Baseline()}, {"b": model}]),
    "tuned among others": lambda model: pe.Tuned([pe.Ridge(), model], metric="accuracy", threshold=0.5),
    "thresholded in a stack": lambda model: WRAPPERS["stack"](WRAPPERS["thresholded"](model)),
}


def test_several_classes_are_ranked_by_the_decision_function():
    cv = pe.cross_validate(FRAME, LinearSVC(), target="y", metrics=["roc_auc", "accuracy"], **OPTIONS)
    test = FRAME["fold"].to_numpy() == 0
    direct = LinearSVC().fit(X[~test], Y[~test])
    found = dict(cv.scores.filter(split=0).select("metric", "value").rows())
    assert found["roc_auc"] == pytest.approx(roc_auc_score(np.eye(3)[Y[test]], direct.decision_function(X[test])))
    assert found["accuracy"] == pytest.approx(accuracy_score(Y[test], direct.predict(X[test])))


def test_scores_for_pairs_of_classes_are_not_taken_for_the_classes():
    fits = [pe.Estimator(SVC(decision_function_shape=shape)) for shape in ("ovo", "ovr")]
    first, second = (one.fit(FRAME, features=list("abcd"), target="y").predict(FRAME) for one in fits)
    assert first.equals(second)


def test_a_class_that_training_lacks_scores_lowest():
    frame = FRAME.with_columns(fold=pl.when(y=1).then(0).otherwise("fold"))
    with pytest.warns(UserWarning, match="class 1"):
        cv = pe.cross_validate(frame, LinearSVC(), target="y", metrics="accuracy", **OPTIONS)
    scores = cv.predictions.filter(split=0)["prediction"].struct.unnest()
    assert scores["1"].max() < min(scores["0"].min(), scores["2"].min())


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    ("model", "metric", "message"),
    [
        (pe.Logistic(1), "mse", "probabilities with labels of -1 and 1"),
        (LinearSVC(), "log_loss", "needs probabilities"),
        (LinearSVC(), "brier", "needs probabilities"),
        (VotingClassifier([("a", LinearSVC())]), "roc_auc", "gives only labels"),
    ],
)
def test_no_wrapper_skips_a_check(wrapper, model, metric, message):
    with pytest.raises(pe.InputError, match=message):
        pe.cross_validate(FRAME, WRAPPERS[wrapper](model), target="signed", metrics=metric, **OPTIONS)


def test_the_advised_threshold_suits_a_decision_function():
    with pytest.raises(pe.InputError, match=r"threshold= \(0 for"):
        pe.cross_validate(FRAME, LinearSVC(), target="signed", metrics="f1", **OPTIONS)
