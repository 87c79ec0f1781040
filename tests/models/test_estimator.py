import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import plframe_eval as pe

FRAME = pl.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "y": ["a", "a", "b", "a", "b", "b"], "w": [2, 0, 1, 3, 1, 1]})


def test_it_gets_a_polars_frame_with_names_and_nulls_and_is_cloned():
    class Spy:
        def fit(self, x, y):
            self.seen = x

        def predict(self, x):
            return np.zeros((len(x), 1))

    frame, spy = pl.DataFrame({"a b": [1, None], "t": ["u", None], "y": [1, 2]}), Spy()
    fitted = pe.Estimator(spy).fit(frame, features=["t", "a b"], target="y")
    assert_frame_equal(fitted.estimator.seen, frame.select("t", "a b"))
    assert not hasattr(spy, "seen")
    assert fitted.predict(frame)["prediction"].to_list() == [0, 0]


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()])
def test_scores_rise_with_the_positive_class(estimator, engine):
    for pos_label, rises in [("a", False), ("b", True)]:
        fitted = pe.Estimator(estimator).fit(FRAME, features="x", target="y", pos_label=pos_label)
        assert fitted.predict(FRAME)["prediction"].is_sorted(descending=not rises)
        assert_frame_equal(fitted.predict(FRAME.lazy()).collect(engine=engine), fitted.predict(FRAME))


def test_class_columns_are_matched_by_name():
    class Backwards:
        def fit(self, x, y):
            self.classes_ = ["z", "m", "a"]

        def predict_proba(self, x):
            return np.tile([0.5, 0.3, 0.2], (len(x), 1))

    frame = pl.DataFrame({"x": [1, 2, 3], "y": pl.Series(["a", "m", "z"], dtype=pl.Enum(["m", "unused", "a", "z"]))})
    fitted = pe.Estimator(Backwards()).fit(frame, features="x", target="y")
    assert fitted.predict(frame)["prediction"][0] == {"m": 0.3, "a": 0.2, "z": 0.5}


def test_a_classifier_without_probabilities_gives_its_labels():
    frame = pl.DataFrame({"a": [9, 0, 0], "b": [0, 9, 0], "y": [30, 10, 20]})
    fitted = pe.Estimator(LinearSVC()).fit(frame, features=["a", "b"], target="y")
    assert fitted.predict(frame)["prediction"][0] == {"10": 0, "20": 0, "30": 1}


def test_weights_reach_every_step_of_a_pipeline():
    model, options = (
        pe.Estimator(make_pipeline(StandardScaler(), Ridge())),
        {"features": "x", "target": "y", "pos_label": "b"},
    )
    weighted = model.fit(FRAME, sample_weight="w", **options)
    copied = model.fit(FRAME[np.arange(6).repeat(FRAME["w"])], **options)
    assert_allclose(weighted.predict(FRAME)["prediction"], copied.predict(FRAME)["prediction"])


@pytest.mark.parametrize("estimator", [KNeighborsRegressor(), make_pipeline(StandardScaler(), KNeighborsRegressor())])
def test_weights_are_refused_rather_than_ignored(estimator):
    with pytest.raises(pe.InputError, match=r"KNeighborsRegressor\.fit takes no sample_weight"):
        pe.Estimator(estimator).fit(FRAME, features="x", target="y", pos_label="b", sample_weight="w")


@pytest.mark.parametrize(("thing", "message"), [(Ridge, r"Pass Ridge\(\)"), (StandardScaler(), "is not a model")])
def test_what_is_not_an_estimator(thing, message):
    with pytest.raises(pe.InputError, match=message):
        pe.Estimator(thing)
