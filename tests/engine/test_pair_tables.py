"""The classes' counts from NumPy give what the formula's own lists do."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_series_equal

import plframe_eval as pe


@pytest.mark.parametrize("average", ["macro", "weighted", "micro"])
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("name", ["f1", "specificity", "mcc", "balanced_accuracy"])
def test_each_slice_has_its_expression_s_value(name, weight, average):
    random = np.random.default_rng(0)
    group = random.integers(5, size=200)
    # Slice 0 predicts one class, slice 1 has no weight, and slice 2 loses all its rows. Weights differ vastly.
    rows = pl.DataFrame(
        {
            "group": group,
            "y": np.where(group == 2, np.nan, random.integers(4, size=200)),
            "p": random.integers(6, size=200) * (group != 0),
            "w": 10.0 ** random.integers(-12, 12, size=200) * (group != 1),
        }
    )
    options = {"average": average, "sample_weight": weight, "missing": "drop"}
    expected = rows.group_by("group").agg(getattr(pe, name)("y", "p", **options)).sort("group")[name]
    together = pe.evaluate(rows, "y", "p", metrics=name, by="group", **options)["value"]
    alone = pl.concat(pe.evaluate(rows.filter(group=key), "y", "p", metrics=name, **options) for key in range(5))
    for values in together, alone["value"]:
        assert_series_equal(values, expected, check_names=False, rel_tol=1e-12, abs_tol=1e-15)
