import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import plframe_eval as pe


def peer(alpha):
    return LogisticRegression(C=1 / alpha if alpha else np.inf, solver="newton-cholesky", tol=1e-13, max_iter=500)


def test_default_matches_the_book(published):
    data = published("islr_default").with_columns(pl.col("income") / 1000)
    one = pe.Logistic().fit(data, features=["balance"], target="default", pos_label="Yes")
    assert_allclose(one.coefficients.drop("term"), [[-10.6513, 0.3612], [0.0055, 0.0002]], atol=5e-5)
    assert (one.aic, one.bic) == (pytest.approx(1600.5, abs=0.05), pytest.approx(1614.8723642341, abs=1e-8))

    three = pe.Logistic().fit(data, features=["balance", "income", "student"], target="default", pos_label="Yes")
    assert three.coefficients["term"].to_list() == ["intercept", "balance", "income", "student=Yes"]
    assert_allclose(three.coefficients["estimate"], [-10.8690, 0.0057, 0.0030, -0.6468], atol=5e-5)
    assert_allclose(three.coefficients["std_error"], [0.4923, 0.0002, 0.0082, 0.236], atol=3e-4)
    assert three.aic == pytest.approx(1579.5, abs=0.05)
    counts = three.predict(data).select(pe.confusion_matrix("default", "prediction", threshold=0.5, pos_label="Yes"))
    assert counts.item() == {"tp": 105, "fp": 40, "fn": 228, "tn": 9627}


def test_mtcars_matches_r(published):
    fitted = pe.Logistic().fit(published("mtcars"), features=["wt"], target="am")
    assert_allclose(fitted.coefficients["estimate"], [12.04037, -4.02397], atol=5e-6)
    assert (fitted.log_likelihood, fitted.aic, fitted.bic) == pytest.approx((-9.588042, 23.17608, 26.10756), abs=5e-6)


@given(seed=st.integers(0, 999), classes=st.integers(2, 4), alpha=st.sampled_from([0, 1e-3, 1, 100]))
def test_equals_scikit_learn_with_weights(seed, classes, alpha):
    rng = np.random.default_rng(seed)
    x, weights = rng.normal(size=(200, 3)), rng.uniform(0.1, 3, 200)
    y = (x @ rng.normal(size=(3, classes)) / 2 + rng.gumbel(size=(200, classes))).argmax(axis=1)
    frame = pl.DataFrame(x, list("abc")).with_columns(y=y, w=weights)
    fitted = pe.Logistic(alpha).fit(frame, features=list("abc"), target="y", sample_weight="w")
    expected = peer(alpha).fit(x, y, sample_weight=weights).predict_proba(x)
    prediction = fitted.predict(frame)["prediction"]
    assert_allclose(prediction.to_numpy(), expected[:, 1] if classes == 2 else expected, atol=1e-8)
    assert fitted.log_likelihood == pytest.approx(weights @ np.log(expected[np.arange(200), y]))


def test_multinomial_errors_are_those_of_a_table_of_counts():
    counts = np.array([10, 20, 70])
    fitted = pe.Logistic().fit(pl.DataFrame({"y": np.repeat(list("abc"), counts)}), features=[], target="y")
    centring = np.eye(3) - 1 / 3
    assert fitted.coefficients["class"].to_list() == list("abc")
    assert_allclose(fitted.coefficients["estimate"], centring @ np.log(counts))
    assert_allclose(fitted.coefficients["std_error"] ** 2, np.diag(centring @ np.diag(1 / counts) @ centring))
    assert fitted.n_params == 2


@pytest.mark.parametrize(("offset", "gap"), [(0, 2**-22), (2**40, 1), (2**20, 2**-10)])
def test_badly_conditioned_designs_keep_eight_digits(offset, gap):
    # Three distinct points and three coefficients, so the fit reproduces the points' log odds exactly.
    points = [(0, 0, 1, 3), (1, 1, 5, 2), (1, 1 + gap, 7, 1)]
    rows = [(offset + a, offset + b, y) for a, b, ones, zeros in points for y in [1] * ones + [0] * zeros]
    frame = pl.DataFrame(rows, {"a": pl.Float64, "b": pl.Float64, "y": pl.Int8}, orient="row")
    first, second, third = (np.log(ones / zeros) for _, _, ones, zeros in points)
    b = (third - second) / gap
    fitted = pe.Logistic().fit(frame, features=["a", "b"], target="y")
    expected = [first - offset * (second - first), second - first - b, b]
    assert_allclose(fitted.coefficients["estimate"], expected, rtol=1e-8)


@given(seed=st.integers(0, 9999), alpha=st.sampled_from([1e-8, 1e-3, 10]), rows=st.sampled_from([8, 60, 2000]))
def test_heavy_tails_and_separable_rows_reach_the_optimum(seed, alpha, rows):
    rng = np.random.default_rng(seed)
    x = rng.standard_cauchy((rows, 4)) * [1, 10, 0.01, 100]
    y = rng.random(rows) < expit(3 * x[:, 0] - 4)
    y[:2] = True, False
    frame = pl.DataFrame(x, list("abcd"), orient="row").with_columns(y=y)
    fitted = pe.Logistic(alpha).fit(frame, features=list("abcd"), target="y")
    p, design = fitted.predict(frame)["prediction"].to_numpy(), np.column_stack([np.ones(rows), x])
    penalty = alpha * np.array([0, 1, 1, 1, 1])
    gradient = design.T @ (p - y) + penalty * fitted.coefficients["estimate"].to_numpy()
    hessian = design.T * (p * (1 - p)) @ design + np.diag(penalty)
    assert gradient @ np.linalg.solve(hessian, gradient) < 1e-12


@pytest.mark.parametrize("rows", [50, 100_000])
def test_separable_classes_name_the_feature(rows):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"noise": rng.normal(size=rows), "x": rng.normal(size=rows), "y": rng.random(rows) < 0.5})
    with pytest.raises(pe.InputError, match=r'separable: "x" can'):
        pe.Logistic().fit(frame.with_columns(y=pl.col("x") > 0), features=["noise", "x"], target="y")
    for rare in ("a", "z"):
        town = pl.when(pl.int_range(pl.len()) == 0).then(pl.lit(rare)).otherwise(pl.lit("m"))
        with pytest.raises(pe.InputError, match=r'separable: "town=\w" can.*alpha above 0'):
            pe.Logistic().fit(frame.with_columns(town=town), features=["noise", "town"], target="y")


def test_an_outlier_is_not_taken_for_separation():
    rng = np.random.default_rng(0)
    x = rng.normal(size=500)
    frame = pl.DataFrame({"x": x, "y": rng.random(500) < expit(x)})
    fits = [
        pe.Logistic().fit(one, features="x", target="y")
        for one in (frame, frame.vstack(pl.DataFrame({"x": 1e7, "y": True})))
    ]
    assert_allclose(fits[1].coefficients["estimate"], fits[0].coefficients["estimate"], rtol=1e-7)


@pytest.mark.parametrize(
    ("labels", "pos_label"),
    [((0, 1), None), ((-1.0, 1.0), None), ((False, True), None), ((2, 1), 1), (("ok", "bad"), "bad")],
)
def test_every_label_coding_gives_the_positive_probability(labels, pos_label):
    frame = pl.DataFrame({"x": [0, 0, 0, 0, 1, 1, 1, 1], "y": [labels[y] for y in (0, 0, 0, 1, 0, 1, 1, 1)]})
    fitted = pe.Logistic().fit(frame, features="x", target="y", pos_label=pos_label)
    assert_allclose(fitted.predict(frame)["prediction"], [0.25] * 4 + [0.75] * 4)


def test_penalised_degrees_of_freedom():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.normal(size=50), "y": rng.random(50) < 0.4})
    fitted = pe.Logistic(7).fit(frame, features="x", target="y")
    p, design = fitted.predict(frame)["prediction"].to_numpy(), np.column_stack([np.ones(50), frame["x"]])
    hessian = design.T * (p * (1 - p)) @ design
    assert fitted.n_params == pytest.approx(np.trace(np.linalg.solve(hessian + np.diag([0, 7]), hessian)))
