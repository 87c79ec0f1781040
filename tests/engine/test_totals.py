"""Sums of squares keep their digits, whether the rows are one batch or many."""

from fractions import Fraction

import numpy as np
import polars as pl
import pytest

import plframe_eval as pe


def exact_r2(rows, weight):
    weights = [Fraction(value) for value in (rows[weight] if weight else [1] * rows.height)]
    truth = list(map(Fraction, rows["y"]))
    mean = sum(w * y for w, y in zip(weights, truth, strict=True)) / sum(weights)
    errors = sum(w * (y - Fraction(p)) ** 2 for w, y, p in zip(weights, truth, rows["p"], strict=True))
    return float(1 - errors / sum(w * (y - mean) ** 2 for w, y in zip(weights, truth, strict=True)))


@pytest.mark.parametrize("weight", [None, "w"])
def test_r2_of_slices_that_lie_far_apart(run, weight):
    random = np.random.default_rng(0)
    slices = random.integers(3, size=600)
    y = 1e8 * (slices - 1) + random.normal(size=600)
    columns = {"y": y, "p": y + random.normal(0, 0.5, 600), "w": random.integers(3, size=600), "g": slices}
    rows = pl.DataFrame(columns).with_columns(pl.col("g").replace(2, None), p=pl.when(pl.col("p") % 1 > 0.1).then("p"))
    result = run(pe.evaluate, rows, "y", "p", metrics="r2", by="g", sample_weight=weight, missing="drop")
    parts = rows.drop_nulls("p").sort("g", nulls_last=True).partition_by("g")
    assert result["value"].to_list() == pytest.approx([exact_r2(part, weight) for part in parts], rel=1e-8)
