"""LightGBM aborts the process on a Polars column that is not plain numbers, so these cases run in another process."""

import datetime as dt
import pickle
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import lightgbm
import polars as pl
import pytest
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import StackingRegressor, VotingRegressor
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import plframe_eval as pe

NUMBERS = pl.DataFrame({"town": [0, 1] * 30, "y": [0.0, 1.0] * 30})
TEXT = NUMBERS.with_columns(pl.col("town").cast(pl.String).cast(pl.Categorical))
TASK = {"features": ["town"], "target": "y"}
TOWNS = {
    "String": pl.Series(["a", "b"] * 30),
    "Categorical": TEXT["town"],
    "Date": pl.Series([dt.date(2024, 1, 1), dt.date(2024, 1, 2)] * 30),
    "Decimal": pl.Series([Decimal("0.5"), Decimal("1.5")] * 30),
    **{str(dtype): NUMBERS["town"].cast(dtype) for dtype in (pl.Int128, pl.UInt128, pl.Float16)},
}
ONLY_IN_POLARS = ("Int128", "UInt128", "Float16")


def trees():
    return LGBMRegressor(n_estimators=1, learning_rate=1, verbose=-1, n_jobs=1, min_child_samples=2)


class Holding(RegressorMixin, BaseEstimator):
    """A meta-estimator that is not scikit-learn's."""

    def __init__(self, model, dummies=False):
        self.model, self.dummies = model, dummies

    def fit(self, x, y):
        self.itself_ = self
        self.model_ = clone(self.model).set_params().fit(x.to_dummies() if self.dummies else x, y)
        return self

    def predict(self, x):
        return self.model_.predict(x.to_dummies() if self.dummies else x)


class Hiding:
    """It has no LightGBM until it is fitted."""

    def fit(self, x, y):
        self.trees_ = trees().fit(x, y)
        return self

    def predict(self, x):
        return self.trees_.predict(x)


def frozen(model, frame=NUMBERS):
    return FrozenEstimator(model.fit(frame.select("town").to_pandas(), frame["y"].to_numpy()))


ENCODED = {
    "alone": trees,
    "pipeline": lambda: make_pipeline(FunctionTransformer(), trees()),
    "voting": lambda: VotingRegressor([("trees", make_pipeline(FunctionTransformer(), trees()))]),
    "stacking": lambda: StackingRegressor([("trees", trees())], final_estimator=trees(), cv=2),
    "search": lambda: GridSearchCV(trees(), {"max_depth": [2]}, cv=2),
    "target": lambda: TransformedTargetRegressor(trees()),
}
UNENCODED = {
    "frozen": lambda: frozen(trees()),
    "frozen voting": lambda: frozen(VotingRegressor([("trees", trees())])),
    "frozen step": lambda: make_pipeline(FunctionTransformer(), frozen(trees())),
    "held": lambda: Holding(trees()),
    "held pipeline": lambda: Holding(make_pipeline(FunctionTransformer(), trees())),
    "held in voting": lambda: VotingRegressor([("held", Holding(trees()))]),
}


def error_of(model, training, test=None):
    """The greatest error on the test rows, or the message with which the rows are refused."""
    try:
        fitted = pickle.loads(pickle.dumps(pe.Estimator(model).fit(training, **TASK)))
        predicted = fitted.predict(training if test is None else test)
    except pe.InputError as error:
        return str(error)
    return (predicted["prediction"] - predicted["y"]).abs().max()


def run_every_case():
    methods = lightgbm.Dataset.__init__, lightgbm.Booster.predict
    for dtype, town in TOWNS.items():
        frame = NUMBERS.with_columns(town=town)
        for name, model in (ENCODED | UNENCODED).items():
            print(name, dtype, flush=True)
            if name in ENCODED or dtype in ONLY_IN_POLARS:
                assert error_of(model(), frame) < 1e-6
            else:
                assert f'LightGBM cannot read the {dtype} column "town"' in error_of(model(), frame)
    for name, model in (ENCODED | UNENCODED | {"hidden": Hiding}).items():
        print(name, "fitted on numbers and asked about text", flush=True)
        assert 'Categorical column "town"' in (error := error_of(model(), NUMBERS, TEXT)) or "Cast it" in error
    for dtype in (pl.String, pl.Int128):
        print("a step makes", dtype, flush=True)
        model = make_pipeline(FunctionTransformer(pl.DataFrame.cast, kw_args={"dtypes": dtype}), Holding(trees()))
        error = error_of(model, NUMBERS)
        assert error < 1e-6 if dtype == pl.Int128 else "LightGBM cannot read the String" in error
    print("a selector as one of our steps", flush=True)
    with pytest.raises(pe.InputError, match="LightGBM cannot read"):
        pe.Pipeline([SelectFromModel(trees())], pe.Ridge()).fit(TEXT, **TASK)
    assert methods == (lightgbm.Dataset.__init__, lightgbm.Booster.predict)


def in_another_process(code):
    start = "from tests.models.foreign.test_lightgbm_aborts import *; "
    root = Path(__file__).parents[3]
    return subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True, cwd=root)


@pytest.mark.slow
def test_no_column_that_we_hand_over_aborts_the_process_and_lightgbm_is_not_patched():
    done = in_another_process("run_every_case()")
    assert done.returncode == 0, (done.stdout.splitlines()[-1:], done.stderr)


@pytest.mark.parametrize("model", [Hiding, lambda: Holding(trees()), lambda: frozen(trees(), TEXT)])
def test_the_advice_works(model):
    cv = pe.cross_validate(TEXT, pe.Estimator(model(), as_pandas=True), folds=pe.kfold(2), metrics="mae", **TASK)
    assert cv.summary["mean"].item() < 1e-6


def test_an_estimator_that_encodes_the_text_itself_is_not_refused():
    encoding = make_pipeline(OneHotEncoder(sparse_output=False), trees())
    for model in (Holding(trees(), dummies=True), Holding(encoding), frozen(clone(encoding), TEXT)):
        assert error_of(model, TEXT) < 1e-6
