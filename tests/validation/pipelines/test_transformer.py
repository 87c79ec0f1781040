"""scikit-learn's transformers as steps, against scikit-learn's own pipelines."""

import numpy as np
import polars as pl
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler, TargetEncoder

import plframe_eval as pe
from tests.validation.pipelines.probes import Spy, make_rows

FRAME = make_rows()
NUMBERS = ["x", "day", "id"]
ONE_HOT = OneHotEncoder(handle_unknown="ignore")
CASES = {
    "scale and select": (NUMBERS, [StandardScaler(), SelectKBest(f_regression, k=2)]),
    "project": (NUMBERS, [PCA(2)]),
    "polars output": (NUMBERS, [StandardScaler().set_output(transform="polars")]),
    "pandas output": (NUMBERS, [StandardScaler().set_output(transform="pandas")]),
    "no names": (NUMBERS, [make_pipeline(FunctionTransformer(lambda x: np.tanh(np.asarray(x))), PCA(2))]),
    "sparse": (["zip", "kind"], [ONE_HOT]),
    "text matrix": (["zip", "kind"], [SimpleImputer(strategy="most_frequent", missing_values=None), ONE_HOT]),
    "by type": (
        ["x", "zip"],
        [make_column_transformer((ONE_HOT, make_column_selector(dtype_exclude="number")), remainder="passthrough")],
    ),
}


@pytest.mark.parametrize(("case", "weight"), [*((case, None) for case in CASES), ("scale and select", "w")])
def test_it_predicts_what_a_scikit_learn_pipeline_does(case, weight):
    features, steps = CASES[case]
    ridge = Ridge(tol=1e-12)
    models = {"ours": pe.Pipeline(steps, ridge), "theirs": make_pipeline(*steps, ridge)}
    cv = pe.cross_validate(
        FRAME, models, features=features, target="y", folds="fold", metrics="mae", sample_weight=weight
    )
    ours, theirs = cv.predictions.partition_by("model")
    np.testing.assert_allclose(ours["prediction"], theirs["prediction"], atol=1e-6)
    assert not hasattr(steps[0], "n_features_in_")


def test_a_selector_keeps_its_columns_as_they_are_and_the_others_are_not_needed_again():
    fitted = pe.Pipeline([SelectKBest(f_regression, k=1)], pe.Linear()).fit(FRAME, features=NUMBERS, target="y")
    assert fitted.features == ("x",)
    assert fitted.steps[0].get_support().tolist() == [True, False, False]
    assert fitted.predict(FRAME.select("x")).height == 120


class Memory(TransformerMixin, BaseEstimator):
    """Gives a row that it was fitted on its own target back."""

    def fit(self, x, y):
        self.targets_ = dict(zip(x["id"], y, strict=True))
        return self

    def transform(self, x):
        return pl.DataFrame({"recalled": [self.targets_.get(row, 0.0) for row in x["id"]]})


@pytest.mark.parametrize("encoder", [Memory(), make_column_transformer((TargetEncoder(smooth=0.0), ["id"]))])
def test_a_transformer_that_encodes_the_target_is_fitted_without_each_fold(encoder):
    spy = Spy()
    pe.Pipeline([encoder], spy).fit(FRAME, features="id", target="y", folds="fold")
    assert spy.fitted_on[0].group_by("fold").agg(pl.col(spy.features).n_unique())[spy.features[0]].to_list() == [1] * 4


def test_an_encoder_whose_columns_differ_by_fold_is_refused():
    both = make_column_transformer((TargetEncoder(), ["zip"]), (OneHotEncoder(handle_unknown="ignore"), ["id"]))
    with pytest.raises(pe.InputError, match="only some of those fits make"):
        pe.Pipeline([both], pe.Ridge()).fit(FRAME, features=["zip", "id"], target="y", folds="fold")


def test_a_transformer_may_not_drop_rows_or_replace_the_target():
    with pytest.raises(pe.InputError, match="got 120 rows and returned 5"):
        pe.Pipeline([FunctionTransformer(pl.DataFrame.head)], pe.Ridge()).fit(FRAME, features="x", target="y")
    with pytest.raises(pe.InputError, match='would replace "pca0"'):
        pe.Pipeline([PCA(1)], pe.Ridge()).fit(FRAME.rename({"y": "pca0"}), features="x", target="pca0")
