import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn import config_context
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import AdaBoostRegressor, BaggingRegressor, StackingRegressor, VotingClassifier, VotingRegressor
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler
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


def test_a_classifier_without_scores_gives_its_labels():
    frame = pl.DataFrame({"a": [9, 0, 0], "b": [0, 9, 0], "y": [30, 10, 20]})
    fitted = pe.Estimator(VotingClassifier([("a", LinearSVC())])).fit(frame, features=["a", "b"], target="y")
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


def scaled():
    return make_pipeline(StandardScaler(), Ridge(10))


NESTED = {
    "pipeline": make_pipeline(make_pipeline(StandardScaler()), "passthrough", Ridge(10)),
    "columns": make_pipeline(make_column_transformer((make_pipeline(StandardScaler()), ["x"])), Ridge(10)),
    "remainder": make_pipeline(make_column_transformer(("drop", []), remainder=StandardScaler()), Ridge(10)),
    "union": make_pipeline(make_union(StandardScaler(), FunctionTransformer(np.zeros_like)), Ridge(10)),
    "voting": VotingRegressor([("a", scaled()), ("b", scaled())]),
    "selection": make_pipeline(
        FunctionTransformer(lambda x: np.c_[x, 0 * x]), RFECV(Ridge(), cv=[([0], [1, 2])]), scaled()
    ),
    "target": TransformedTargetRegressor(scaled()),
    "search": GridSearchCV(scaled(), {"ridge__alpha": [10]}, cv=3, scoring="neg_mean_absolute_error"),
}
THREE = pl.DataFrame({"x": [0.0, 1, 10], "y": [0, 2, 5], "w": [8, 1, 1]})


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("name", NESTED)
def test_weights_reach_any_nesting(name, routing):
    with config_context(enable_metadata_routing=routing):
        fitted = pe.Estimator(NESTED[name]).fit(THREE, features="x", target="y", sample_weight="w")
    assert_allclose(fitted.predict(THREE)["prediction"], [0.4259, 0.6751, 2.9175], atol=1e-4)


def test_a_step_may_decline_the_weights():
    with config_context(enable_metadata_routing=True):
        model = make_pipeline(StandardScaler().set_fit_request(sample_weight=False), Ridge(10))
        fitted = pe.Estimator(model).fit(THREE, features="x", target="y", sample_weight="w")
    assert_allclose(fitted.predict(THREE)["prediction"], [0.533, 0.685, 2.054], atol=1e-3)


@pytest.mark.parametrize("last", [AdaBoostRegressor(n_estimators=3), BaggingRegressor(Ridge(), max_samples=1.0)])
def test_weights_for_ensembles_that_draw_rows(last):
    last.set_params(random_state=0)
    model = make_pipeline(make_column_transformer((StandardScaler(), ["x"])), last)
    fitted = pe.Estimator(model).fit(THREE, features="x", target="y", sample_weight="w")
    x, y, w = THREE.select("x").to_numpy(), THREE["y"].to_numpy(), THREE["w"].to_numpy()
    x = StandardScaler().fit_transform(x, sample_weight=w)
    assert_allclose(fitted.predict(THREE)["prediction"], last.fit(x, y, sample_weight=w).predict(x))


def test_a_voter_that_takes_no_weights_is_refused():
    model = pe.Estimator(VotingRegressor([("a", Ridge()), ("b", KNeighborsRegressor(1))]))
    with pytest.raises(pe.InputError, match=r"KNeighborsRegressor\.fit takes no sample_weight"):
        model.fit(THREE, features="x", target="y", sample_weight="w")


def test_a_step_that_needs_pandas_is_told_how_to_get_it():
    model = make_pipeline(FunctionTransformer(lambda table: table.assign(x=table["x"] ** 2)), Ridge(0))
    frame = THREE.with_columns(y=pl.col("x") ** 2)
    with pytest.raises(pe.InputError, match="as_pandas=True"):
        pe.Estimator(model).fit(frame, features="x", target="y")
    tuned = pe.Tuned(pe.Estimator(model, as_pandas=True), {"ridge__alpha": [0]}, metric="mae")
    fitted = tuned.fit(frame, features="x", target="y", folds=pe.kfold(3))
    assert_allclose(fitted.predict(frame.lazy()).collect()["prediction"], [0, 1, 100], atol=1e-9)


def test_a_regressor_that_hides_predict_until_it_is_fitted():
    model, frame = StackingRegressor([("a", Ridge())], cv=3), FRAME.with_columns(y="w")
    found = pe.Estimator(model).fit(frame, features="x", target="y").predict(frame)["prediction"]
    assert_allclose(found, model.fit(frame.select("x"), frame["y"]).predict(frame.select("x")))


def test_a_pandas_category_of_numbers_stays_one_when_predicting():
    table = pd.DataFrame({"x": pd.Categorical([1, 1, 2, 2, 3, 3]), "y": [0, 2, 10, 12, 0, 2]})
    tuned = pe.Tuned(pe.Ridge(), {"alpha": [1e-9]}, metric="mae").fit(
        table, features="x", target="y", folds=pe.kfold(6)
    )
    for fitted in (tuned, tuned.model):
        for frame in (table, pl.LazyFrame({"x": [1, 1, 2, 2, 3, 3]})):
            assert_allclose(fitted.predict(frame).lazy().collect()["prediction"], [1, 1, 11, 11, 1, 1], atol=1e-6)


@pytest.mark.parametrize("values", [[1, 2, 30], [0.5, 2, 30]])
def test_scikit_learn_reads_a_category_of_numbers_as_it_does_in_pandas(values):
    table = pd.DataFrame({"x": pd.Categorical(values), "y": [0, 2, 10]})
    found = pe.Estimator(Ridge()).fit(table, features="x", target="y").predict(table)["prediction"]
    assert_allclose(found, Ridge().fit(np.c_[values], table["y"]).predict(np.c_[values]))
