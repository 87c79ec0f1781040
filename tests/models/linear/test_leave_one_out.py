"""Leave-one-out from a single fit, held to the fits of each split. `keep_models` makes those."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import plframe_eval as pe
from plframe_eval.models.linear import linear_models

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 3))
FRAME = pl.DataFrame(X, list("abc")).with_columns(
    y=X @ [1, 2, 3] + RANDOM.normal(size=40), w=RANDOM.integers(0, 4, 40), town=RANDOM.choice(list("pqr"), 40)
)
OPTIONS = {"features": list("abc"), "target": "y", "folds": pl.int_range(pl.len()), "metrics": "mae"}
IS_FIRST = pl.int_range(pl.len()) == 0


def first_row(name, value):
    return FRAME.with_columns(pl.when(IS_FIRST).then(pl.lit(value)).otherwise(name).alias(name))


def predictions(frame, model, **options):
    return pe.cross_validate(frame, model, **OPTIONS | options).predictions["prediction"]


def test_it_is_scikit_learns_and_fits_no_split(monkeypatch):
    monkeypatch.delattr(linear_models.LinearModel, "_solution")
    expected = cross_val_predict(Ridge(3), X, FRAME["y"].to_numpy(), cv=LeaveOneOut())
    assert_allclose(predictions(FRAME, pe.Ridge(3)), expected, rtol=1e-10)


CASES = {
    "plain": (FRAME, {}),
    "no features": (FRAME, {"features": []}),
    "weights": (FRAME, {"sample_weight": "w"}),
    "text": (FRAME, {"features": ["town", "a"]}),
    "a level of one row": (first_row("town", "s"), {"features": ["town", "a"]}),
    "a far feature": (first_row("a", 1e9), {}),
    "a far target": (first_row("y", 1e15), {}),
    "a heavy row": (first_row("w", 10**12), {"sample_weight": "w"}),
    "offsets and units": (FRAME.with_columns(pl.col("a") + 1e8, pl.col("b") * 1e-9, pl.col("y") + 1e6), {}),
    "nearly collinear": (FRAME.with_columns(b=pl.col("a") + 1e-7 * pl.col("b")), {}),
    "a dropped row": (first_row("y", None), {"missing": "drop"}),
    "a missing feature": (first_row("a", None), {}),
    "two classes": (FRAME.with_columns(y=pl.col("town") == "p"), {"pos_label": False}),
    "some larger folds": (FRAME, {"folds": pl.int_range(pl.len()).clip(5)}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("alpha", "standardize"), [(0, False), (2, False), (2, True), (1e12, False)])
def test_it_gives_what_a_fit_on_each_split_does(case, alpha, standardize):
    frame, options = CASES[case]
    model = pe.Ridge(alpha, standardize=standardize, missing="impute")
    refitted = predictions(frame, model, keep_models=True, **options)
    assert_allclose(predictions(frame, model, **options), refitted, rtol=1e-8)


def test_the_far_target_of_a_light_row_does_not_move_its_own_prediction():
    weights = pl.when(IS_FIRST).then(1e-40).otherwise(1.0)
    near, far = (predictions(first_row("y", y), pe.Ridge(), sample_weight=weights)[0] for y in (0.0, 1e15))
    assert far == pytest.approx(near, rel=1e-10)


def test_a_split_that_cannot_be_fitted_still_fails():
    frame = FRAME.with_columns(a=IS_FIRST.cast(pl.Float64))
    with pytest.raises(pe.InputError, match=r'on split 0 .*"a" is constant'):
        predictions(frame, pe.Linear())
    with pytest.raises(pe.InputError, match=r"on split 0 .*collinear"):
        predictions(FRAME.with_columns(a="b"), pe.Linear())
