import pickle

import polars as pl
import pytest
from sklearn.svm import LinearSVC

import plframe_eval as pe


@pytest.fixture(scope="module")
def cv(scored):
    tuned = pe.Tuned(pe.Ridge(), {"alpha": [0.5, 1e4]}, metric="rmse")
    models = {"mean": pe.Baseline(), "tuned": tuned}
    return pe.cross_validate(scored, models, features=["x"], target="t", folds="g", metrics=["rmse", "r2"])


def test_ranking_choices_and_audit(cv, words):
    text = words(pe.cv_report(pickle.loads(pickle.dumps(cv))))
    best = cv.summary.row(by_predicate=(pl.col("model") == "tuned") & (pl.col("metric") == "rmse"), named=True)
    assert f"“tuned” has the best mean RMSE, {best['mean']:.3f} (95% interval {best['lower']:.3f} to" in text
    assert "Metric tuned mean" in text
    assert "“tuned” is better than “mean”" in text
    assert "alpha 0.5 in every split" in text
    assert "Groups stay whole Not checked" in text
    assert "No repeated rows Passes" in text


def test_an_audit_of_the_users_own_shows_a_leak(cv, scored):
    leak = "In 4 of 4 splits, the same groups are in training and test rows, which flatters the scores."
    assert leak not in pe.cv_report(cv).warnings
    assert leak in pe.cv_report(cv, audit=pe.audit_split(scored, "g", group="y")).warnings
    with pytest.raises(pe.InputError, match="on the same folds"):
        pe.cv_report(cv, audit=pe.audit_split(scored, pe.kfold(2)))


@pytest.mark.parametrize(
    ("model", "target", "options", "charts"),
    [
        (pe.Logistic(), "y", {"folds": pe.holdout({"train": 0.7, "test": 0.3}), "sample_weight": "old"}, 6),
        (LinearSVC(), pl.col("y").cast(pl.String), {"folds": pe.bootstrap_splits(3), "pos_label": "false"}, 5),
        (pe.Thresholded(pe.Logistic(), metric="f1"), "y", {"folds": pe.forward_splits("g", min_train=2)}, 6),
        (pe.Logistic(1), (pl.col("g") % 3).cast(pl.String), {"folds": pe.kfold(3)}, 7),
    ],
)
def test_each_kind_of_model_and_split(scored, model, target, options, charts):
    cv = pe.cross_validate(scored, model, features=["new"], target=target, metrics="roc_auc", **options)
    assert pe.cv_report(cv).to_html().count("<figure>") == charts


def test_what_was_dropped_or_undefined(scored, words):
    target = pl.when(pl.int_range(pl.len()) >= 7).then(pl.col("y") & (pl.col("g") > 0)).alias("y")
    cv = pe.cross_validate(
        scored, pe.Logistic(), features=["new"], target=target, folds="g", metrics="roc_auc", missing="drop"
    )
    text = words(pe.cv_report(cv))
    assert "Undefined in 1 of 4 splits" in text
    assert "Dropped for a missing value: 7 test rows." in text
