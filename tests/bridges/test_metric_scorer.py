import math
import pickle

import pytest
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import plframe_eval as pe


@pytest.mark.parametrize(
    ("estimator", "target", "ours", "theirs"),
    [
        (Ridge(), "amount", "rmse", "neg_root_mean_squared_error"),
        (LogisticRegression(), "y", "roc_auc", "roc_auc"),
        (LogisticRegression(), "y", "f1", "f1"),
        (LogisticRegression(), "y", "log_loss", "neg_log_loss"),
        (RidgeClassifier(), "y", "average_precision", "average_precision"),
        (LogisticRegression(), "word", "accuracy", "accuracy"),
        (LogisticRegression(), "word", "log_loss", "neg_log_loss"),
        (RidgeClassifier(), "word", "roc_auc", "roc_auc"),
        (LogisticRegression(), "y", pe.metric(sk.roc_auc_score, arrays=True, higher_is_better=True), "roc_auc"),
        (LogisticRegression(), "kind", pe.metric(sk.log_loss, arrays=True, higher_is_better=False), "neg_log_loss"),
        (LogisticRegression(), "kind", "accuracy", "accuracy"),
        (LogisticRegression(), "kind", "f1", "f1_macro"),
        (LogisticRegression(), "kind", "log_loss", "neg_log_loss"),
        (LogisticRegression(), "kind", "roc_auc", "roc_auc_ovr"),
        (RidgeClassifier(), "kind", "top_k_accuracy@2", "top_k_accuracy"),
    ],
)
def test_it_gives_what_scikit_learns_own_scorer_does(estimator, target, ours, theirs, rows):
    x = rows.select("a", "b").to_pandas()
    y = rows[target].to_pandas()
    estimator.fit(x, y)
    scorer = pickle.loads(pickle.dumps(pe.scorer(ours)))
    for weights in None, rows["w"].to_numpy():
        expected = sk.get_scorer(theirs)(estimator, x, y, sample_weight=weights)
        assert scorer(estimator, x, y, sample_weight=weights) == pytest.approx(expected)


@pytest.mark.parametrize("estimator", [LogisticRegression(), RidgeClassifier()])
def test_the_positive_class_may_sort_first(estimator, rows):
    x = rows.select("a", "b")
    estimator.fit(x, rows["word"])
    expected = sk.average_precision_score(rows["y"], -estimator.decision_function(x))
    assert pe.scorer("average_precision", pos_label="fraud")(estimator, x, rows["word"]) == pytest.approx(expected)
    for metric in "average_precision", "pr_auc", "f1":
        with pytest.raises(pe.InputError, match="pos_label"):
            pe.scorer(metric)(estimator, x, rows["word"])


def test_a_threshold_cuts_the_probabilities_and_undefined_is_nan(rows):
    x = rows.select("a", "b")
    fitted = LogisticRegression().fit(x, rows["y"])
    expected = sk.precision_score(rows["y"], fitted.predict_proba(x)[:, 1] >= 0.1)
    assert pe.scorer("precision", threshold=0.1)(fitted, x, rows["y"]) == pytest.approx(expected)
    assert math.isnan(pe.scorer("precision", threshold=2)(fitted, x, rows["y"]))


def test_a_weighted_search_scores_with_the_weights(rows):
    def scores(scoring):
        search = GridSearchCV(Ridge(), {"alpha": [1, 100]}, scoring=scoring)
        search.fit(rows.select("a", "b"), rows["amount"], sample_weight=rows["w"].to_numpy())
        return search.cv_results_["mean_test_score"]

    assert scores(pe.scorer("mae")) == pytest.approx(scores("neg_mean_absolute_error"))


@pytest.mark.parametrize("metric", ["ndcg@5", "bias", pe.metric("mase", scale="naive")])
def test_a_metric_that_a_scorer_cannot_serve_is_refused_at_once(metric):
    with pytest.raises(pe.InputError, match=r"needs more than|neither a higher"):
        pe.scorer(metric)


def test_a_class_that_training_lacks_counts_as_missed(rows):
    x = rows.select("a", "b").to_numpy()
    y = rows["kind"].to_numpy()
    fitted = LogisticRegression().fit(x[y != 5], y[y != 5])
    assert pe.scorer("f1")(fitted, x, y) == pytest.approx(sk.f1_score(y, fitted.predict(x), average="macro"))


def test_scores_of_three_pairs_are_not_taken_for_three_classes(rows):
    x = rows.select("a", "b").to_numpy()
    y = rows["kind"].to_numpy() // 4
    with pytest.raises(pe.InputError, match="pairs of classes"):
        pe.scorer("roc_auc")(make_pipeline(SVC(decision_function_shape="ovo")).fit(x, y), x, y)
