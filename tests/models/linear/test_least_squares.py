from fractions import Fraction

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import plframe_eval as pe


def exact_fit(frame, features, alpha=0):
    """The normal equations in rational arithmetic, on the frame's own Float64s."""
    rows = [[Fraction(1), *map(Fraction, row)] for row in frame.select(*features, "y").rows()]
    size = len(features) + 1
    system = [[sum(row[i] * row[j] for row in rows) for j in range(size + 1)] for i in range(size)]
    for i in range(1, size):
        system[i][i] += Fraction(alpha)
    for i in range(size):
        system[i] = [value / system[i][i] for value in system[i]]
        for j in set(range(size)) - {i}:
            system[j] = [a - system[j][i] * b for a, b in zip(system[j], system[i], strict=True)]
    return [float(row[-1]) for row in system]


def estimates(model, frame, features, **options):
    return model.fit(frame, features=features, target="y", **options).coefficients["estimate"].to_numpy()


def test_mtcars_matches_r(published):
    fitted = pe.Linear().fit(published("mtcars"), features=["wt"], target="mpg")
    assert fitted.n_params == 3
    assert (fitted.log_likelihood, fitted.aic, fitted.bic) == pytest.approx((-80.01471, 166.0294, 170.4266), abs=5e-5)
    assert fitted.predict(published("mtcars")).select(pe.r2("mpg", "prediction")).item() == pytest.approx(0.7528328)


def test_prostate_matches_the_book(published):
    data = published("esl_prostate")
    features = ["lcavol", "lweight", "age", "lbph", "svi", "lcp", "gleason", "pgg45"]
    data = data.with_columns((pl.col(features) - pl.col(features).mean()) / pl.col(features).std())
    train, test = data.filter(train="T"), data.filter(train="F")
    fitted = pe.Linear().fit(train, features=features, target="lpsa")
    book = [2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267]
    assert_allclose(fitted.coefficients["estimate"], book, atol=5e-4)
    assert fitted.predict(test).select(pe.mse("lpsa", "prediction")).item() == pytest.approx(0.521, abs=5e-4)
    ridge = pe.Ridge(24).fit(train, features=features, target="lpsa")
    assert ridge.predict(test).select(pe.mse("lpsa", "prediction")).item() == pytest.approx(0.4904, abs=5e-5)


def badly_conditioned(kind):
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 300))
    if kind == "quintic":
        x = np.arange(21.0)
        columns = {f"x{power}": x**power for power in range(1, 6)}
        return pl.DataFrame({**columns, "y": 1 + sum(columns.values())})
    if kind == "cubic in years":
        x = 1990.0 + np.arange(300) % 30
        return pl.DataFrame({"x1": x, "x2": x**2, "x3": x**3, "y": (x - 2000) ** 3 / 100 + noise})
    if kind == "offsets":
        return pl.DataFrame({"a": 1e12 + a, "b": 1.7e9 + np.arange(300.0), "y": 1e9 + 2 * a + np.arange(300) + noise})
    if kind == "near twins":
        return pl.DataFrame({"a": a, "b": a + 1e-6 * b, "y": 1 + a + b / 1e6 + noise / 1e6})
    return pl.DataFrame({"a": a * 1e-30, "b": b * 1e30, "y": 1 + a + b + noise})


@pytest.mark.parametrize("alpha", [0, 1e-9, 3, 1e25])
@pytest.mark.parametrize("kind", ["quintic", "cubic in years", "offsets", "near twins", "units"])
@pytest.mark.parametrize("folds", [None, pe.kfold(4, shuffle=False)])
def test_badly_conditioned_designs_keep_eight_digits(kind, alpha, folds):
    frame = badly_conditioned(kind)
    features = frame.columns[:-1]
    assert_allclose(
        estimates(pe.Ridge(alpha), frame, features, folds=folds), exact_fit(frame, features, alpha), rtol=1e-8
    )


@given(seed=st.integers(0, 999), rows=st.integers(3, 60), width=st.integers(1, 8), alpha=st.floats(1e-3, 1e3))
def test_ridge_equals_scikit_learn_with_weights(seed, rows, width, alpha):
    rng = np.random.default_rng(seed)
    x, y, weights = rng.normal(size=(rows, width)), rng.normal(size=rows), rng.uniform(0.1, 3, rows)
    frame = pl.DataFrame(x, orient="row")
    ours = estimates(pe.Ridge(alpha), frame.with_columns(y=y, w=weights), frame.columns, sample_weight="w")
    theirs = Ridge(alpha, solver="svd").fit(x, y, sample_weight=weights)
    assert_allclose(ours, [theirs.intercept_, *theirs.coef_], atol=1e-9)


def test_standard_errors_and_degrees_of_freedom():
    rng = np.random.default_rng(1)
    x, y = rng.normal(3, 2, size=(40, 3)), rng.normal(size=40)
    frame = pl.DataFrame(x, list("abc")).with_columns(y=y)
    design = np.column_stack([np.ones(40), x])
    errors = np.linalg.lstsq(design, y)[1][0]
    fitted = pe.Linear().fit(frame, features=list("abc"), target="y")
    assert_allclose(fitted.coefficients["std_error"] ** 2, np.diag(np.linalg.inv(design.T @ design)) * errors / 36)

    ridge = pe.Ridge(50).fit(frame, features=list("abc"), target="y")
    squares = np.linalg.svd(x - x.mean(axis=0), compute_uv=False) ** 2
    assert ridge.n_params == pytest.approx(2 + np.sum(squares / (squares + 50)))
    assert ridge.coefficients["std_error"].null_count() == 4
    assert ridge.log_likelihood == pytest.approx(
        ridge.predict(frame).select(pe.gaussian_log_likelihood("y", "prediction")).item()
    )


def test_no_spare_row_or_no_error_gives_nulls():
    line = pe.Linear().fit(pl.DataFrame({"x": [0, 1], "y": [1, 3]}), features="x", target="y")
    assert line.coefficients["std_error"].to_list() == [None, None]
    flat = pe.Linear().fit(pl.DataFrame({"x": [0, 1, 5], "y": [0.1] * 3}), features="x", target="y")
    assert (flat.log_likelihood, flat.aic, flat.bic) == (None, None, None)
