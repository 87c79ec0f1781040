"""The sums that NumPy takes are those of the Polars expressions from which they come."""

import math

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import plframe_eval as pe
from plframe_eval.engine import log_sums
from plframe_eval.inputs.reducer import Total

X = pl.col("x")
Y = pl.col("y")
ODD = [math.nan, math.inf, -math.inf, 0.0, -0.0, -1.0, 0.5, 3.0]


@pytest.fixture(autouse=True)
def taken(monkeypatch):
    """Sends few rows to NumPy in several chunks, on any processor. It lists the sums that were taken there."""
    sums = []
    plain = log_sums.log_sum

    def noting(total, rows):
        value = plain(total, rows)
        sums.extend([] if value is None else [value])
        return value

    monkeypatch.setattr(log_sums, "LEAST_ROWS", 1)
    monkeypatch.setattr(log_sums, "_CHUNK", 64)
    monkeypatch.setattr(log_sums, "_is_quicker_here", lambda: True)
    monkeypatch.setattr(log_sums, "log_sum", noting)
    return sums


@pytest.fixture
def amounts():
    random = np.random.default_rng(0)
    columns = {"count": random.poisson(1, 999), "y": random.gamma(2, size=999), "p": random.gamma(2, size=999)}
    rows = pl.DataFrame(columns).with_columns(w=random.integers(3, size=999), narrow=pl.col("y").cast(pl.Float32))
    return pl.concat([rows[:100], rows[100:]], rechunk=False)


def numpy_sum(term, rows):
    return log_sums.log_sum(Total("sum", term, term.sum()), rows)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize(("truth", "power"), [("count", 1), ("count", 1.3), ("y", 2), ("narrow", 3), ("y", -1)])
def test_deviances_match_scikit_learn(amounts, taken, truth, power, weight):
    result = pe.evaluate(amounts, truth, "p", metrics=pe.metric("tweedie_deviance", power=power), sample_weight=weight)
    weights = weight and amounts[weight]
    expected = sk.mean_tweedie_deviance(amounts[truth].cast(float), amounts["p"], power=power, sample_weight=weights)
    assert result["value"][0] == pytest.approx(expected, rel=1e-12)
    assert len(taken) == 1


def test_batches_add_up(amounts, taken, tiny_steps):
    result = pe.evaluate(amounts.lazy(), "count", "p", metrics="msle").collect()
    assert result["value"][0] == pytest.approx(sk.mean_squared_log_error(amounts["count"], amounts["p"]), rel=1e-12)
    assert len(taken) == 10


@pytest.mark.parametrize(
    "term",
    [
        (X - Y).abs().log1p() ** 2,
        (-X + Y / X).clip(0) ** 0.7,
        pl.min_horizontal(X, Y).log1p(),
        pl.when(X != 0).then(X * X.log()).otherwise(Y),
        pl.when(X > 0).then(Y.log() * 2),
        (X * Y).log() - (X * Y) * (X * Y + 1),
    ],
    ids=str,
)
def test_undefined_values_are_treated_as_polars_treats_them(term):
    for x in ODD:
        for y in ODD:
            row = pl.DataFrame({"x": [x], "y": [y]})
            assert numpy_sum(term, row) == pytest.approx(row.select(term.sum()).item(), rel=1e-14, nan_ok=True), (x, y)


@pytest.mark.parametrize(
    "term",
    [
        X.log(2),
        X.log().clip(1),
        X.log().exp(),
        pl.when(X > 1).then(X.log()),
        pl.when(X > 0).then(X).log() + 1,
        (X > 0) + X.log(),
        (pl.col("small") * 100).cast(pl.Float64).log(),
        X.cast(pl.Float32).log(),
        pl.col("text").cast(pl.Float64).log(),
        pl.col("gap").log(),
        X - Y,
    ],
    ids=str,
)
def test_all_else_is_left_to_polars(term):
    columns = {"x": [1.0, 2.0], "y": [1.0, 3.0], "small": pl.Series([1, 2], dtype=pl.Int8), "text": ["1", "2"]}
    assert numpy_sum(term, pl.DataFrame(columns | {"gap": [1.0, None]})) is None


@pytest.mark.parametrize(("value", "message"), [(0.0, "above 0"), (math.nan, "1 missing"), (1e-320, "too large")])
def test_the_checks_still_hold(amounts, value, message):
    rows = amounts.with_columns(amounts["p"].clone().scatter(500, value))
    with pytest.raises(pe.InputError, match=message):
        pe.evaluate(rows, "y", "p", metrics="gamma_deviance")
