import polars as pl
import pytest
from lightgbm import LGBMRegressor
from sklearn.frozen import FrozenEstimator

import plframe_eval as pe

FRAME = pl.DataFrame({"town": ["a", "b"] * 30, "y": [0.0, 1.0] * 30}).cast({"town": pl.Categorical})
TASK = {"features": ["town"], "target": "y", "folds": pe.kfold(2), "metrics": "mae"}


def trees():
    return LGBMRegressor(n_estimators=1, learning_rate=1, verbose=-1, n_jobs=1, min_child_samples=2)


class Hiding:
    def fit(self, x, y):
        self.trees_ = trees().fit(x, y)
        return self

    def predict(self, x):
        return self.trees_.predict(x)


class Own:
    def fit(self, frame, *, features, target):
        return trees().fit(frame[features], frame[target])


def frozen():
    return FrozenEstimator(trees().fit(FRAME.select("town").to_pandas(), FRAME["y"].to_numpy()))


@pytest.mark.parametrize("model", [Hiding, Own, frozen])
def test_text_that_reaches_lightgbm_unencoded_is_an_error(model):
    with pytest.raises(pe.InputError, match='LightGBM cannot read the Categorical column "town"'):
        pe.cross_validate(FRAME, model(), **TASK)


@pytest.mark.parametrize("model", [Hiding, frozen])
def test_the_advice_works(model):
    assert pe.cross_validate(FRAME, pe.Estimator(model(), as_pandas=True), **TASK).summary["mean"].item() < 1e-6


class OwnNumbers:
    def fit(self, frame, *, features, target):
        self.trees = trees().fit(frame[features], frame[target])
        return self

    def predict(self, frame):
        return frame.with_columns(prediction=self.trees.predict(frame[["town"]]))


@pytest.mark.parametrize("dtype", [pl.Int128, pl.UInt128, pl.Float16])
@pytest.mark.parametrize("model", [trees, Hiding, OwnNumbers])
def test_numbers_that_only_polars_has_are_read(model, dtype):
    frame = FRAME.with_columns(town=pl.col("y").cast(dtype))
    assert pe.cross_validate(frame, model(), **TASK).summary["mean"].item() < 1e-6
