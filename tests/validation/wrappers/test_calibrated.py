import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, LinearSVC

import plframe_eval as pe

RNG = np.random.default_rng(0)
X, W, FOLD = RNG.normal(size=(300, 2)), RNG.integers(1, 4, 300), np.arange(300) % 3
NOISY = X[:, 0] + X[:, 1] ** 2 + RNG.normal(size=300)
FRAME = pl.DataFrame(X, schema=["a", "b"]).with_columns(y=NOISY > 1, kind=np.digitize(NOISY, [0, 1.5]), w=W, fold=FOLD)
TASK = {"features": ["a", "b"], "folds": "fold"}


def shares(fitted, frame=FRAME):
    return fitted.predict(frame).select("prediction").unnest(pl.selectors.struct()).to_numpy()


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("target", ["y", "kind"])
@pytest.mark.parametrize("estimator", [GaussianNB(), LinearSVC(), LogisticRegression(C=0.02)], ids=repr)
def test_the_probabilities_are_scikit_learns(estimator, target, method):
    weight = None if isinstance(estimator, GaussianNB) else "w"
    fitted = pe.Calibrated(estimator, method=method).fit(FRAME, target=target, sample_weight=weight, **TASK)
    theirs = CalibratedClassifierCV(estimator, method=method, cv=PredefinedSplit(FOLD), ensemble=False)
    expected = theirs.fit(X, FRAME[target].to_numpy(), W if weight else None).predict_proba(X)
    assert_allclose(shares(fitted), expected[:, 1:] if target == "y" else expected, atol=1e-5)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
def test_a_weight_is_a_number_of_rows(method):
    frame, model = FRAME.with_columns(pl.col("w") - 1), pe.Calibrated(pe.Logistic(20), method=method)
    repeated = model.fit(frame[np.arange(300).repeat(W - 1)], target="y", **TASK)
    assert_allclose(shares(model.fit(frame, target="y", sample_weight="w", **TASK)), shares(repeated), atol=1e-7)


def test_calibration_keeps_groups_whole():
    rng = np.random.default_rng(1)
    frame = pl.DataFrame({"x": rng.normal(size=40), "y": rng.permutation(40) % 2, "g": range(40)})[np.arange(200) // 5]
    options = {"features": "x", "target": "y", "folds": pe.kfold(5, group="g"), "metrics": "log_loss"}
    assert pe.cross_validate(frame, pe.Calibrated(KNeighborsClassifier(1)), **options).summary["mean"][0] < 0.8
    with pytest.warns(UserWarning, match='group of "g"'):
        leaky = pe.cross_validate(frame, pe.Calibrated(KNeighborsClassifier(1), inner_folds=pe.kfold(5)), **options)
    assert leaky.summary["mean"][0] > 1.5


@pytest.mark.parametrize("target", ["y", "kind"])
def test_it_predicts_lazily_under_any_name_and_pickles(target, engine):
    fitted = pe.Calibrated(pe.Logistic(1), method="isotonic", inner="dev").fit(FRAME, target=target, **TASK)
    lazy = pickle.loads(pickle.dumps(fitted)).predict(FRAME.lazy(), name="p")
    assert_frame_equal(lazy.collect(engine=engine), fitted.predict(FRAME, name="p"))
    assert lazy.collect_schema() == fitted.predict(FRAME.clear(), name="p").schema


def test_scores_become_probabilities_and_their_labels_follow():
    cv = pe.cross_validate(FRAME, pe.Calibrated(SVC()), target="kind", metrics=["log_loss", "accuracy"], **TASK)
    made = cv.predictions
    assert made["predicted_label"].to_list() == made["prediction"].struct.unnest().to_numpy().argmax(axis=1).tolist()
    assert cv.params.columns[2:4] == ["slope_0", "intercept_0"]


def test_a_constant_score_gives_the_base_rate():
    fitted = pe.Calibrated(pe.Baseline(), inner="dev").fit(FRAME, target="y", folds="fold")
    assert fitted.parameters["slope"] == 0
    assert shares(fitted)[0, 0] == pytest.approx(FRAME.filter(fold=0)["y"].mean(), abs=0.01)


@pytest.mark.parametrize(
    ("model", "options", "target", "message"),
    [
        (pe.Logistic(), {"method": "platt"}, "y", "method must be"),
        (VotingClassifier([("a", SVC())]), {}, "y", "neither predict_proba"),
        (pe.Tuned([SVC(), GaussianNB()], metric="roc_auc"), {}, "y", "one map cannot serve both"),
        (pl.col("a"), {"method": "temperature"}, "y", "outside 0 to 1"),
        (pe.Ridge(), {}, "kind", "needs a score for each class"),
        (pe.Ridge(), {}, pl.col("w") / 7, "holds fractions"),
        (pe.Baseline(), {"inner": "dev"}, pl.col("fold") == 1, "one class only"),
    ],
)
def test_bad_arguments(model, options, target, message):
    with pytest.raises(pe.InputError, match=message):
        pe.Calibrated(model, **options).fit(FRAME, target=target, **TASK)


def test_a_notebook_shows_the_map_and_the_model():
    frame = FRAME.rename({"a": "<a>"})
    html = pe.Calibrated(pe.Logistic()).fit(frame, features="<a>", target="y", folds="fold")._repr_html_()
    assert all(word in html for word in ("&lt;a&gt;", "slope", "Coefficients"))
    assert "<a>" not in html
