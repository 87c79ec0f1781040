import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import plframe_eval as pe

RNG = np.random.default_rng(0)
FRAME = pl.DataFrame(
    {
        "x": RNG.normal(size=90),
        "town": RNG.choice(list("abc"), 90),
        "y": RNG.integers(0, 2, 90),
        "k": RNG.integers(0, 3, 90),
    }
)


@pytest.mark.parametrize(("model", "target"), [(pe.Linear(), "y"), (pe.Logistic(), "y"), (pe.Logistic(1), "k")])
@pytest.mark.parametrize("features", [["x", "town"], []])
def test_expr_and_lazy_predict_equal_eager_predict(model, target, features, engine):
    fitted = model.fit(FRAME, features=features, target=target)
    eager = fitted.predict(FRAME)
    assert_frame_equal(fitted.predict(FRAME.lazy()).collect(engine=engine), eager)
    assert_series_equal(FRAME.lazy().select(fitted.expr).collect(engine=engine).to_series(), eager["prediction"])
    assert "python" not in FRAME.lazy().select(fitted.expr).explain().lower()
    assert fitted.predict(FRAME.clear()).schema == eager.schema


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": None}, '"x" is null or NaN'),
        ({"x": float("nan")}, '"x" is null or NaN'),
        ({"x": float("inf")}, '"x" is infinite'),
        ({"town": pl.lit(None, pl.String)}, '"town" is null or NaN'),
        ({"town": 1}, '"town" held text in training'),
        ({"x": pl.lit("1")}, '"x" held numbers in training'),
        ({"prediction": 0}, 'already has a column "prediction"'),
    ],
)
def test_bad_rows_are_refused_eagerly_and_lazily(change, message, engine):
    fitted = pe.Linear().fit(FRAME, features=["x", "town"], target="y")
    with pytest.raises(pe.InputError, match=message):
        fitted.predict(FRAME.with_columns(**change))
    with pytest.raises(pe.InputError, match=message):
        fitted.predict(FRAME.lazy().with_columns(**change)).collect(engine=engine)


@pytest.mark.parametrize(("model", "target"), [(pe.Ridge, "y"), (pe.Logistic, "y"), (pe.Logistic, "k")])
def test_a_row_gets_the_same_digits_wherever_it_stands(model, target):
    random = np.random.default_rng(0)
    numbers = pl.DataFrame(random.normal(size=(90, 17)), orient="row")
    rows = FRAME.hstack(numbers).with_columns(
        pl.when(pl.col("x") < 1).then(pl.col("town", "column_0")),
        pl.col("column_1").cast(pl.Float32),
        pl.col("column_2").cast(pl.Decimal(9, 3)),
        pl.col("column_3") > 0,
    )
    fitted = model(1, missing="impute").fit(rows, features=["town", *numbers.columns], target=target)
    rows = rows.with_columns(pl.col("town").replace("a", "unseen"))
    alone = pl.concat(fitted.predict(row) for row in rows.iter_slices(1))["prediction"]
    order = random.integers(90, size=70_001)
    assert_series_equal(fitted.predict(rows[order])["prediction"], alone[order], check_exact=True)
    lazily = fitted.predict(rows.lazy()).collect()["prediction"]
    assert_series_equal(lazily, alone, rel_tol=1e-13 if target == "k" else 0, abs_tol=0)


def test_a_class_that_training_did_not_see_gets_no_probability():
    rows = FRAME.with_columns(w=pl.col("k") != 1)
    with pytest.warns(pe.InputWarning, match="probability 0"):
        fitted = pe.Logistic(1).fit(rows, features="x", target="k", sample_weight="w")
    assert fitted.predict(rows)["prediction"].struct.field("1").sum() == 0
    assert_frame_equal(fitted.predict(rows), fitted.predict(rows.lazy()).collect())


def test_expr_is_null_where_a_feature_is_missing():
    new = pl.DataFrame({"x": [None, float("nan"), 1.0, 1.0], "town": ["a", "a", None, "new"]})
    fitted = pe.Logistic().fit(FRAME, features=["x", "town"], target="y")
    assert new.select(fitted.expr).to_series().is_null().to_list() == [True, True, True, False]


def test_a_large_offset_costs_predictions_no_digits():
    frame = pl.DataFrame({"x": 1e15 + np.arange(10.0), "y": np.arange(10) / 7})
    fitted = pe.Linear().fit(frame, features="x", target="y")
    np.testing.assert_allclose(fitted.predict(frame)["prediction"], frame["y"], atol=1e-13)


FIVE_ROWS = pl.DataFrame({"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4], "z": [0, 1, 0, 1, 1]})
LINE = pe.Linear().fit(FIVE_ROWS, features=["x"], target="y")


def test_differences_are_from_the_best():
    table = pe.information_criteria({"mean": pe.Linear().fit(FIVE_ROWS, features=[], target="y"), "line": LINE})
    assert table["aic"].to_list() == pytest.approx([21.6551, 18.5469], abs=1e-4)
    assert table["delta_aic"].to_list() == pytest.approx([3.1083, 0], abs=1e-4)
    assert table["delta_bic"].to_list() == pytest.approx([3.4988, 0], abs=1e-4)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (pe.Linear().fit(FIVE_ROWS.head(4), features=["x"], target="y"), 'on 5 rows and "other" on 4'),
        (pe.Logistic().fit(FIVE_ROWS, features=["x"], target="z"), "different kinds of target"),
        (pe.Linear(), "is a Linear, which has no likelihood"),
    ],
)
def test_fits_that_cannot_be_compared(other, message):
    with pytest.raises(pe.InputError, match=message):
        pe.information_criteria({"line": LINE, "other": other})
