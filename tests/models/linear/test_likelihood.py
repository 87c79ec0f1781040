import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

import plframe_eval as pe
from plframe_eval.models.linear import likelihood


@pytest.mark.parametrize("classes", [2, 3])
def test_many_blocks_give_the_optimum_in_the_same_digits_on_any_number_of_threads(monkeypatch, classes):
    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 3))
    y = (x[:, :classes] + random.gumbel(size=(3000, classes))).argmax(axis=1)
    rows = pl.DataFrame(x, ["a", "b", "c"], orient="row").with_columns(y=y)
    monkeypatch.setattr(likelihood, "_BLOCK_ROWS", 100)

    def predictions(threads):
        monkeypatch.setattr(likelihood, "usable_cores", lambda: threads)
        made = pe.Logistic().fit(rows, features=["a", "b", "c"], target="y").predict(rows)["prediction"]
        return made.to_numpy() if classes == 2 else made.struct.unnest().to_numpy()

    expected = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(x, y).predict_proba(x)
    alone = predictions(1)
    assert_allclose(alone, expected[:, 1] if classes == 2 else expected, atol=1e-8)
    assert (predictions(3) == alone).all()
    monkeypatch.setattr(likelihood, "_MOST_COPIED", 0)
    assert_allclose(predictions(3), alone, atol=1e-12)
