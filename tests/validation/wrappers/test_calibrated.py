import pickle

import numpy as np
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_allclose
from packaging.version import Version
from polars.testing import assert_frame_equal
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import PredefinedSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

import plframe_eval as pe

RNG = np.random.default_rng(0)
X, W, FOLD = RNG.normal(size=(300, 2)), RNG.integers(1, 4, 300), np.arange(300) % 3
NOISY = X[:, 0] + X[:, 1] ** 2 + RNG.normal(size=300)
FRAME = pl.DataFrame(X, schema=["a", "b"]).with_columns(y=NOISY > 1, kind=np.digitize(NOISY, [0, 1.5]), w=W, fold=FOLD)
TASK = {"features": ["a", "b"], "folds": "fold"}


def shares(fitted, frame=FRAME):
    return fitted.predict(frame).select("prediction").unnest(pl.selectors.struct()).to_numpy()


class AsRead(ClassifierMixin, BaseEstimator):
    """A classifier whose scores are what scikit-learn's maps read of its probabilities from version 1.10 on."""

    def __init__(self, estimator, method):
        self.estimator, self.method = estimator, method

    def fit(self, x, y, sample_weight=None):
        self.fitted_ = clone(self.estimator).fit(x, y, sample_weight=sample_weight)
        self.classes_ = self.fitted_.classes_
        return self

    def predict(self, x):
        return self.fitted_.predict(x)

    def decision_function(self, x):
        probabilities = self.fitted_.predict_proba(x)
        scores = logit(probabilities) if self.method == "sigmoid" else probabilities
        return scores[:, 1] if len(self.classes_) == 2 else scores


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("target", ["y", "kind"])
@pytest.mark.parametrize("estimator", [GaussianNB(), LinearSVC(), LogisticRegression()], ids=repr)
def test_the_probabilities_are_scikit_learns(estimator, target, method):
    weight = None if isinstance(estimator, GaussianNB) else "w"
    fitted = pe.Calibrated(estimator, method=method).fit(FRAME, target=target, sample_weight=weight, **TASK)
    is_older = Version(sklearn.__version__) < Version("1.10")
    if is_older and method != "temperature" and hasattr(estimator, "predict_proba"):
        estimator = AsRead(estimator, method)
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
    frame = frame.with_columns(fold=pe.kfold(5, group="g"))
    options = {"features": "x", "target": "y", "folds": "fold", "metrics": "log_loss"}
    assert pe.cross_validate(frame, pe.Calibrated(KNeighborsClassifier(1)), **options).summary["mean"][0] < 0.8
    leaky = pe.cross_validate(
        frame.drop("g"), pe.Calibrated(KNeighborsClassifier(1), inner_folds=pe.kfold(5)), **options
    )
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


def rare_rows(seed, count):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=count)
    return pl.DataFrame({"x": x, "p": expit(2 * x - 5), "y": rng.uniform(size=count) < expit(2 * x - 5)})


@pytest.mark.parametrize(
    "model", [pl.col("p"), XGBClassifier(n_estimators=30, max_depth=1, n_jobs=1)], ids=["true", "trees"]
)
def test_good_probabilities_stay_good(model):
    old, new = rare_rows(0, 10_000), rare_rows(1, 20_000)
    fitted = pe.Calibrated(model).fit(old, features="x", target="y", folds=pe.kfold(3))
    before, after = (log_loss(new["y"], shares(one, new)) for one in (fitted.model, fitted))
    assert after < before + 0.0005


@pytest.mark.parametrize("method", ["sigmoid", "temperature"])
def test_a_forests_exact_zeros_do_not_decide_the_map(method):
    old, new = rare_rows(0, 3000), rare_rows(1, 20_000)
    forest = RandomForestClassifier(20, min_samples_leaf=20, random_state=0)
    fitted = pe.Calibrated(forest, method=method).fit(old, features="x", target="y", folds=pe.kfold(3))
    assert (shares(fitted.model, new) == 0).mean() > 0.2
    assert log_loss(new["y"], shares(fitted, new)) < 1.17 * log_loss(new["y"], new["p"])


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("model", [pe.Logistic(1), LogisticRegression()], ids=["ours", "theirs"])
def test_one_row_of_a_fourth_class_spoils_nothing(model, method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 2))
    y = (x @ [[2, 0, -2], [0, 2, 0]] + rng.gumbel(size=(1500, 3))).argmax(axis=1)
    frame = pl.DataFrame(x, ["a", "b"]).with_columns(y=np.append(3, y[1:]), fold=np.arange(1500) % 3)
    with pytest.warns(pe.InputWarning, match="class 3"):
        fitted = pe.Calibrated(model, method=method).fit(frame, target="y", **TASK)
    before, after = (log_loss(frame["y"], shares(one, frame)) for one in (fitted.model, fitted))
    assert after < before + (0.03 if method == "isotonic" else 0.002)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic", "temperature"])
@pytest.mark.parametrize("slope", [0.5, 1.5])
def test_sites_with_their_own_rates_neither_reverse_nor_flatten_the_map(method, slope):
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=5000), np.arange(5000) % 5
    y = rng.uniform(size=5000) < expit(1.5 * (site - 2) + slope * x)
    frame, task = pl.DataFrame({"x": x, "y": y, "site": site}), {"features": "x", "target": "y", "folds": "site"}
    assert (
        pe.cross_validate(frame, pe.Logistic(), metrics="roc_auc", **task).summary["pooled"].item()
        < roc_auc_score(y, x) - 0.1
    )
    fitted = pe.Calibrated(pe.Logistic(), method=method).fit(frame, **task)
    assert roc_auc_score(y, shares(fitted, frame)) == pytest.approx(roc_auc_score(y, x), abs=0.005)
    assert log_loss(y, shares(fitted, frame)) < log_loss(y, shares(fitted.model, frame)) + (
        0.01 if method == "isotonic" else 0.002
    )


def test_scores_that_point_the_wrong_way_keep_their_order_near_the_base_rate():
    with pytest.warns(pe.InputWarning, match="Negate the score"):
        made = shares(pe.Calibrated(-pl.col("a")).fit(FRAME, target="y", folds="fold"))[:, 0]
    assert (np.diff(made[np.argsort(-X[:, 0])]) > 0).all()
    assert_allclose(made, FRAME["y"].mean(), atol=0.005)


def test_scores_that_differ_only_between_the_fits_give_the_base_rate():
    fitted = pe.Calibrated(pe.Baseline()).fit(FRAME, target="y", folds="fold")
    assert fitted.parameters["slope"] == 0
    assert shares(fitted)[0, 0] == pytest.approx(FRAME["y"].mean(), abs=0.005)
