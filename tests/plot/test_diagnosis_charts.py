import polars as pl
import pytest

import plframe_eval as pe

TABLE = pl.DataFrame({"week": [2, 2, 1, 1], "column": ["a", "b"] * 2, "psi": [0.0, 0.5, 0.1, 0.2]})


def test_the_column_that_moved_most_comes_first(awkward, draw):
    drawing = draw(pe.plot.drift(TABLE.head(2).drop("week").with_columns(pl.col("column").replace("b", awkward))))
    ((still, moved),), (levels,) = drawing.marks("symbol"), drawing.marks("rule")
    assert moved["y"] < still["y"]
    assert still["x"] < levels[0]["x"] < levels[1]["x"] < moved["x"]
    assert awkward in drawing.texts


def test_ordered_slices_give_lines_and_others_lanes(draw, data):
    assert data(pe.plot.drift(TABLE), "name").filter(model="b").select("at", "value").rows() == [(1, 0.2), (2, 0.5)]
    drawing = draw(pe.plot.drift(TABLE.cast({"week": pl.String})))
    assert (len(drawing.lines()), len({dot["y"] for dot in drawing.marks("symbol")[0]})) == (0, 4)


def test_limits_put_the_alarms_beyond_one_line(draw):
    table = TABLE.with_columns(limit=pl.Series([0.1, 1.0, 0.05, 0.4]))
    drawing = draw(pe.plot.drift(table.tail(2)))
    ((alarming, usual),), ((line,),) = drawing.marks("symbol"), drawing.marks("rule")
    assert usual["x"] < line["x"] < alarming["x"]
    assert alarming["y"] < usual["y"]
    vanished = pe.plot.drift(table.with_columns(psi=pl.when(week=1).then("psi")))
    assert "Alarm for no rows to compare: 2" in str(vanished.title.subtitle)


def test_no_rows_and_another_table(draw):
    assert "No rows" in draw(pe.plot.drift(TABLE.clear())).texts
    with pytest.raises(pe.InputError, match="expected a result of drift"):
        pe.plot.drift(TABLE.drop("psi"))


def test_conditions_keep_their_order_and_stay_text(awkward, draw):
    table = pl.DataFrame({"slice": [f"{awkward} = 1", "a > 2"], "share": [0.1, 0.25], "difference": [3.0, 1.0]})
    table = table.with_columns(lower=pl.col("difference") - 0.5, upper=pl.col("difference") + 0.5)
    drawing = draw(pe.plot.weak_slices(table))
    assert [text for text in drawing.texts if text.endswith("%)")] == [f"{awkward} = 1 (10.0%)", "a > 2 (25.0%)"]
    ((worst, other),) = drawing.marks("symbol")
    assert (worst["x"] > other["x"], worst["y"] < other["y"]) == (True, True)
    assert "No weak slice was found" in draw(pe.plot.weak_slices(table.clear())).texts
