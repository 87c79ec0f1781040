import numpy as np
import polars as pl
import pytest

import plframe_eval as pe
from plframe_eval.evaluation.stored_estimates import restored, stored_estimates


def test_any_two_estimates_have_the_covariance_of_their_units():
    random, n = np.random.default_rng(0), 500
    y, old = random.normal(size=(2, n))
    rows = pl.DataFrame({"y": y, "old": old, "new": old / 2 + y / 2, "row": range(n)})
    wanted = [("old", "mae"), ("new", "mse"), ("new", "bias")]
    tables = [
        stored_estimates(rows, "y", model, metrics=[pe.metric(name)], cluster="row", ci=0.95) for model, name in wanted
    ]
    first, second = (pl.Series(index.ravel()) for index in np.indices((3, 3)))
    new = rows["new"].to_numpy()
    expected = np.cov([abs(old - y), (new - y) ** 2, new - y], ddof=0) / n
    assert restored(pl.concat(tables)).covariance(first, second) == pytest.approx(expected.ravel(), rel=1e-6)
