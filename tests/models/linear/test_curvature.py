"""Wide text features and many classes, against the textbook's formulas on a dense matrix."""

import gc
import pickle
import weakref

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict

import plframe_eval as pe
from plframe_eval.models.linear import likelihood, moments
from plframe_eval.models.linear.triangles import inverse_upper, qr_upper

NUMBERS = list("abcdefghi")
WITH_LEVELS = ["a", "shop", "b", "kind"]


def shops(n_classes, n_rows=4000):
    """Rows of 50 shops, which is enough to absorb them. With one class, the target is a number."""
    random = np.random.default_rng(n_classes)
    x = random.normal(size=(n_rows, 9))
    shop = random.integers(50, size=n_rows)
    scores = x @ random.normal(size=(9, n_classes)) / 4 + random.normal(size=(50, n_classes))[shop] / 4
    scores += random.gumbel(size=scores.shape)
    return pl.DataFrame(x + 3, NUMBERS, orient="row").with_columns(
        shop=shop.astype(str),
        kind=random.choice(list("pqr"), n_rows),
        y=scores[:, 0] if n_classes == 1 else scores.argmax(axis=1),
        w=random.integers(0, 4, n_rows),
        fold=np.arange(n_rows) % 4,
    )


def dense(rows, terms):
    """The matrix of the intercept and these named terms."""
    columns = [rows[name] == level if level else rows[name] for name, _, level in (t.partition("=") for t in terms)]
    return np.column_stack([np.ones(rows.height), *columns])


@pytest.mark.parametrize("alpha", [0, 1e-3, 30])
@pytest.mark.parametrize("n_rows", [4000, 300])
def test_least_squares_with_many_levels(alpha, n_rows, monkeypatch):
    monkeypatch.setattr(moments, "BATCH_ROWS", 1000)
    rows = shops(1, n_rows)
    # So many folds leave some too few rows for a Gram matrix.
    fitted = pe.Ridge(alpha).fit(rows, features=WITH_LEVELS, target="y", sample_weight="w", folds=pe.kfold(20))
    table = fitted.coefficients
    assert table["term"].str.split("=").list.first().unique(maintain_order=True).to_list()[1:] == WITH_LEVELS
    x = dense(rows, table["term"][1:])
    weights = rows["w"].to_numpy()
    gram = x.T * weights @ x
    inverse = np.linalg.inv(gram + np.diag([0] + [alpha] * (len(gram) - 1)))
    expected = inverse @ x.T @ (weights * rows["y"].to_numpy())
    assert_allclose(table["estimate"], expected, atol=1e-7)
    assert fitted.n_params == pytest.approx(np.trace(inverse @ gram) + 1, rel=1e-9)
    error = weights @ (rows["y"].to_numpy() - x @ expected) ** 2
    size = weights.sum()
    assert fitted.log_likelihood == pytest.approx(-size / 2 * (np.log(2 * np.pi * error / size) + 1), rel=1e-9)
    if not alpha:
        assert_allclose(table["std_error"] ** 2, np.diag(inverse) * error / (size - len(gram)), rtol=1e-9)


def test_tuning_scores_levels_that_a_split_did_not_train_on():
    rows = shops(1, 120)
    fitted = pe.Tuned(pe.Ridge(), {"alpha": [0.1, 5]}, metric="mse").fit(
        rows, features=["a", "shop"], target="y", folds="fold"
    )
    x = rows.select("a", "shop").to_dummies("shop").to_numpy()
    for alpha in (0.1, 5):
        made = cross_val_predict(Ridge(alpha), x, rows["y"], cv=pe.indices(rows, "fold"))
        ours = fitted.scores.filter(alpha=alpha)["value"].mean()
        assert ours == pytest.approx(np.mean((made - rows["y"].to_numpy()) ** 2), rel=1e-9)


@pytest.mark.parametrize("alpha", [0, 2])
@pytest.mark.parametrize(("n_classes", "features"), [(2, WITH_LEVELS), (3, WITH_LEVELS), (15, NUMBERS)])
@pytest.mark.parametrize("whitens", [False, True])
def test_logistic_optimum_errors_and_freedom(alpha, n_classes, features, whitens, monkeypatch):
    monkeypatch.setattr(likelihood, "_ILL_CONDITIONED", 0 if whitens else np.inf)
    monkeypatch.setattr(likelihood, "_BLOCK_SCORES", 3000)
    rows = shops(n_classes)
    fitted = pe.Logistic(alpha).fit(rows, features=features, target="y", sample_weight="w")
    table = fitted.coefficients
    x = dense(rows, table["term"].unique(maintain_order=True)[1:])
    weights = rows["w"].to_numpy()
    coefficients = table["estimate"].to_numpy().reshape(-1, x.shape[1])
    # Two classes have a single equation, that of the second.
    scores = x @ coefficients.T
    probabilities = softmax(np.column_stack([0 * scores, scores]) if n_classes == 2 else scores, axis=1)
    truth = np.eye(n_classes)[rows["y"]]
    assert fitted.log_likelihood == pytest.approx(weights @ np.log((probabilities * truth).sum(axis=1)), rel=1e-12)

    modelled = probabilities[:, -len(coefficients) :]
    covariances = modelled[:, :, None] * (np.eye(len(coefficients)) - modelled[:, None]) * weights[:, None, None]
    blocks = [[x.T * of_pair @ x for of_pair in of_class] for of_class in covariances.T]
    hessian = np.block(blocks)
    penalty = np.tile([0] + [alpha] * (x.shape[1] - 1), len(coefficients))
    inverse = np.linalg.pinv(hessian + np.diag(penalty), rtol=1e-11, hermitian=True)
    gradient = ((modelled - truth[:, -len(coefficients) :]).T * weights @ x).ravel() + penalty * coefficients.ravel()
    assert abs(inverse @ gradient).max() < 1e-8
    assert fitted.n_params == pytest.approx(np.trace(inverse @ hessian), rel=1e-9)
    if not alpha:
        assert_allclose(table["std_error"] ** 2, np.diag(inverse), rtol=1e-8)


def test_a_number_that_the_levels_determine_is_named():
    rows = shops(1).with_columns(big=pl.col("shop").is_in(["7", "8"]))
    with pytest.raises(pe.InputError, match=r'"big" is a linear function of "shop=7" and "shop=8"\.'):
        pe.Linear().fit(rows, features=["a", "shop", "big"], target="y")


@pytest.mark.parametrize("leak", [pl.col("y") == 3, pl.col("y") < 7, pl.int_range(pl.len()) == 0])
def test_separable_classes_are_found_among_many(leak):
    with pytest.raises(pe.InputError, match='separable: "leak" can'):
        pe.Logistic().fit(shops(15).with_columns(leak=leak), features=[*NUMBERS, "leak"], target="y")


@pytest.mark.parametrize("alpha", [0, 2])
def test_postponed_inference_needs_no_file_and_a_pickle_has_it_without_rows(alpha, tmp_path, monkeypatch):
    shops(15).write_parquet(tmp_path / "rows.parquet")

    def fit():
        return pe.Logistic(alpha).fit(pl.scan_parquet(tmp_path / "rows.parquet"), features=NUMBERS, target="y")

    read, pickled = fit(), fit()
    monkeypatch.setattr(likelihood, "_MOST_HELD", 0)
    at_once = fit()
    assert "n_params" in repr(at_once)
    assert not alpha or "n_params" not in repr(read)
    (tmp_path / "rows.parquet").unlink()

    table = weakref.ref(read._postponed.likelihood.rows.table)
    assert read.coefficients.equals(at_once.coefficients)
    assert read.aic == at_once.aic
    gc.collect()
    assert table() is None
    stored = pickle.dumps(pickled)
    assert len(stored) < 5000
    assert pickle.loads(stored) == at_once


def test_postponed_inference_is_of_the_rows_as_they_were_at_the_fit():
    frame = shops(15)
    weights = np.ones(frame.height)
    frame = frame.hstack([pl.Series("weight", weights)])
    read_now, read_later = (
        pe.Logistic().fit(frame, features=NUMBERS, target="y", sample_weight="weight") for _ in "ab"
    )
    expected = read_now.coefficients
    weights *= 4
    assert read_later.coefficients.equals(expected)


def test_a_hessian_too_large_to_form_gives_nulls(monkeypatch):
    monkeypatch.setattr(likelihood, "_LARGEST_HESSIAN", 10_000)
    plain, penalised = (pe.Logistic(alpha).fit(shops(15), features=NUMBERS, target="y") for alpha in (0, 1))
    assert plain.n_params == 140
    assert plain.coefficients["std_error"].null_count() == 150
    assert pe.information_criteria({"plain": plain, "penalised": penalised})["aic"].is_null().to_list() == [False, True]
    assert "AIC" not in penalised._repr_html_()


@pytest.mark.parametrize("gap", [1, 1e-7])
def test_wide_triangles_keep_their_digits(gap):
    matrix = np.random.default_rng(0).normal(size=(600, 301))
    matrix[:, 1] = matrix[:, 0] + gap * matrix[:, 1]
    upper = qr_upper(matrix)
    assert_allclose(abs(upper.diagonal()), abs(np.linalg.qr(matrix, mode="r").diagonal()), rtol=1e-11)
    assert_allclose(inverse_upper(upper) @ upper, np.eye(301), atol=1e-7)
