import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import plframe_eval as pe

FEATURES = ["a", "town", "b", "kind", "flag"]


def messy(rows=400):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "a": rng.normal(50, 10, rows),
            "b": rng.integers(0, 1000, rows),
            "town": rng.choice(list("pqrs"), rows),
            "kind": pl.Series(rng.choice(list("xy"), rows)).cast(pl.Categorical),
            "flag": rng.random(rows) < 0.5,
            "y": rng.random(rows) < 0.4,
            "w": rng.integers(0, 4, rows),
            "fold": np.arange(rows) % 4,
        }
    )
    row = pl.int_range(pl.len())
    return frame.with_columns(
        a=pl.when(row % 7 > 0).then("a").when(row % 2 == 0).then(float("nan")),
        b=pl.when(pl.col("fold") != 2).then("b"),
        town=pl.when(row.is_in([1, 5, 9, 13, 17, 21])).then(pl.lit("unseen")).when(row % 11 > 0).then("town"),
    )


def pipeline(estimator, drop):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    levels = OneHotEncoder(drop=drop, handle_unknown="ignore", sparse_output=False)
    return make_pipeline(make_column_transformer((numbers, ["a", "b", "flag"]), (levels, ["town", "kind"])), estimator)


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize(
    ("model", "theirs"),
    [
        (pe.Linear(missing="impute"), pipeline(LinearRegression(), "first")),
        (pe.Ridge(30, missing="impute", standardize=True), pipeline(Ridge(30), None)),
        (
            pe.Logistic(5, missing="impute", standardize=True),
            pipeline(LogisticRegression(C=0.2, solver="newton-cholesky", tol=1e-13), None),
        ),
    ],
)
def test_encoding_imputing_and_scaling_are_learned_in_each_fit(model, theirs):
    frame = messy()
    cv = pe.cross_validate(frame, model, features=FEATURES, target="y", folds="fold", metrics="mse")
    x = frame.select(FEATURES).cast({"kind": pl.String, "flag": pl.Float64}).fill_null("zz").to_pandas()
    method = "predict_proba" if isinstance(model, pe.Logistic) else "predict"
    expected = cross_val_predict(theirs, x, frame["y"].cast(pl.Int8), cv=pe.indices(frame, "fold"), method=method)
    assert_allclose(cv.predictions["prediction"], expected if expected.ndim == 1 else expected[:, 1], atol=1e-9)


@pytest.mark.parametrize("kind", [pe.Ridge, pe.Logistic])
@pytest.mark.parametrize("alpha", [0, 4])
def test_a_weight_is_that_many_rows(kind, alpha):
    frame = messy().with_columns(w=pl.when(pl.col("town") == "unseen").then(0).otherwise("w"))
    model = kind(alpha, missing="impute", standardize=True)
    weighted = model.fit(frame, features=FEATURES, target="y", sample_weight="w")
    copied = model.fit(frame[np.arange(frame.height).repeat(frame["w"])], features=FEATURES, target="y")
    assert_frame_equal(weighted.coefficients, copied.coefficients, rel_tol=1e-7)
    assert (weighted.n, weighted.aic, weighted.bic) == pytest.approx((copied.n, copied.aic, copied.bic))


def test_terms_follow_the_features_and_an_enums_order():
    frame = pl.DataFrame({"size": ["s", "m", "l", "s"] * 2, "x": [1, 5, 2, 7, 3, 3, 9, 4], "y": range(8)})
    frame = frame.cast({"size": pl.Enum(["xs", "s", "m", "l"])})
    terms = [
        model.fit(frame, features=["size", "x"], target="y").coefficients["term"] for model in (pe.Linear(), pe.Ridge())
    ]
    assert terms[0].to_list() == ["intercept", "size=m", "size=l", "x"]
    assert terms[1].to_list() == ["intercept", "size=s", "size=m", "size=l", "x"]


@pytest.mark.parametrize("model", [pe.Linear(), pe.Ridge(0), pe.Logistic()])
@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pl.col("a") * 0.3 + pl.col("b"), '"c" is a linear function of "a" and "b"'),
        (pl.col("a") + 1e9, '"c" is a linear function of "a"\\.'),
        (pl.lit(0.1), '"c" is constant'),
        (pl.col("town").str.to_uppercase(), '"c=Q" is a linear function of "town=q"'),
        (pl.col("town") == "p", '"c" is a linear function of "town=q" and "town=r"'),
    ],
)
def test_collinear_columns_are_named(model, column, message):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(rng.normal(size=(500, 2)), ["a", "b"])
    frame = frame.with_columns(town=rng.choice(list("pqr"), 500), y=rng.random(500) < 0.5).with_columns(c=column)
    with pytest.raises(pe.InputError, match=message):
        model.fit(frame, features=["a", "b", "town", "c"], target="y")


@pytest.mark.parametrize("kind", [pe.Ridge, pe.Logistic])
def test_standardising_a_constant_does_not_magnify_rounding(kind):
    frame = pl.DataFrame({"c": [0.1, None, 0.1] * 10, "none": None, "y": [0, 1, 1, 0, 1] * 6}).cast(
        {"none": pl.Float64}
    )
    fitted = kind(1, standardize=True, missing="impute").fit(
        frame, features=["c", "none"], target="y", folds=pe.kfold(4)
    )
    assert fitted.predict(pl.DataFrame({"c": 1e6, "none": 1e6}))["prediction"].item() == pytest.approx(0.6)


def test_more_terms_than_rows_or_than_the_limit():
    frame = pl.DataFrame({"id": [f"u{at}" for at in range(3000)], "x": range(3000), "y": 1.0})
    with pytest.raises(pe.InputError, match="3 training rows cannot determine 3 terms"):
        pe.Linear().fit(frame.head(3), features=["id", "x"], target="y")
    with pytest.raises(pe.InputError, match=r'more than 2,000 terms \("id" has at least 3,000 levels'):
        pe.Ridge().fit(frame, features=["id"], target="y")


@pytest.mark.parametrize("model", [pe.Linear(), pe.Logistic()])
def test_weights_that_sum_to_one_are_not_one_row(model):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.normal(size=50), "y": rng.integers(0, 2, 50), "w": 1 / 50})
    shares, plain = (model.fit(frame, features="x", target="y", sample_weight=weight) for weight in ("w", None))
    assert_frame_equal(shares.coefficients, plain.coefficients, rel_tol=1e-7)
    assert (shares.n, shares.aic, shares.bic) == pytest.approx((50, plain.aic, plain.bic))
