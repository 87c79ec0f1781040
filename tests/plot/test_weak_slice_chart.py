import polars as pl

import plframe_eval as pe


def test_conditions_keep_their_order_and_stay_text(awkward, draw):
    table = pl.DataFrame({"slice": [f"{awkward} = 1", "a > 2"], "share": [0.1, 0.25], "difference": [3.0, 1.0]})
    table = table.with_columns(lower=pl.col("difference") - 0.5, upper=pl.col("difference") + 0.5)
    drawing = draw(pe.plot.weak_slices(table))
    assert [text for text in drawing.texts if text.endswith("%)")] == [f"{awkward} = 1 (10.0%)", "a > 2 (25.0%)"]
    ((worst, other),) = drawing.marks("symbol")
    assert (worst["x"] > other["x"], worst["y"] < other["y"]) == (True, True)
    assert "No weak slice was found" in draw(pe.plot.weak_slices(table.clear())).texts
