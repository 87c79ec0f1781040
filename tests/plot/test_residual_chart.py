import numpy as np
import polars as pl
import pytest

import plframe_eval as pe


def test_every_row_is_counted_and_the_means_are_actual_less_predicted(scored, data):
    chart = pe.plot.residuals(scored.lazy(), pl.col("new") + 2, "new", sample_weight="w")
    assert data(chart, "row")["count"].sum() == scored["w"].sum()
    assert data(chart, "residual", "count")["residual"].to_numpy() == pytest.approx(2)


def test_outliers_and_a_large_offset_leave_the_rest_spread_out(data, draw):
    random = np.random.default_rng(0)
    predicted = 1e9 + random.normal(size=2000)
    actual = predicted + random.normal(size=2000)
    actual[:2] = [1e15, 1.001e9]
    chart = pe.plot.residuals(pl.DataFrame({"y": actual, "p": predicted}), "y", "p")
    grid = data(chart, "row")
    assert grid["count"].sum() == 2000
    assert min(grid["row"].n_unique(), grid["column"].n_unique()) > 20
    assert any("Outliers" in text for text in draw(chart).texts)


def test_a_perfect_constant_under_an_awkward_name(awkward, draw):
    drawing = draw(pe.plot.residuals(pl.DataFrame({awkward: [3, 3], "p": [3, 3]}), awkward, "p"))
    ((cell,),) = drawing.marks("rect")
    assert cell["y"] < 140 < cell["y"] + cell["height"]
    assert f"Predicted {awkward}" in drawing.texts


def test_missing_values(data, draw):
    frame = pl.DataFrame({"y": [4, 3, 5], "p": [3, 4, None]})
    with pytest.raises(pe.InputError, match='"p" has 1 missing value'):
        pe.plot.residuals(frame, "y", "p")
    assert data(pe.plot.residuals(frame, "y", "p", missing="drop"), "row")["count"].sum() == 2
    assert "No rows" in draw(pe.plot.residuals(frame.tail(1), "y", "p", missing="drop")).texts
