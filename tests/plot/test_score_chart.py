import polars as pl
import pytest

import plframe_eval as pe


def test_a_dot_for_each_defined_score(awkward_names, draw, data):
    frame = pl.DataFrame({"y": [1.0, 1, 2, 4, 3, 7], "fold": [0, 0, 1, 1, 2, 2]})
    cv = pe.cross_validate(frame, dict.fromkeys(awkward_names, pe.Baseline()), target="y", folds="fold", metrics="r2")
    chart = pe.plot.scores(cv)
    assert data(chart, "split")["value"].to_list() == [None, 0, -2.25] * 8
    drawing = draw(chart)
    assert len(drawing.marks("symbol")[0]) == 2 * 8
    assert {*awkward_names, "R²", "8 scores undefined"} <= set(drawing.texts)


def test_a_table_is_refused():
    with pytest.raises(pe.InputError, match="expected a result of cross_validate"):
        pe.plot.scores(pl.DataFrame())
