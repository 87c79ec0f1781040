import polars as pl

import plframe_eval as pe

SMALL = pl.DataFrame({"y": [1, 0, 1], "s": [1.0, 0.6, 0.3]})


def test_roc_is_square_with_its_diagonal_and_every_point(draw, data):
    chart = pe.plot.roc(SMALL, "y", "s")
    drawing = draw(chart)
    assert [(p["x"], p["y"]) for p in drawing.lines()[0]] == [(0, 300), (0, 150), (300, 150), (300, 0)]
    assert [(p["x"], p["y"]) for p in drawing.lines(1)[0]] == [(0, 300), (300, 0)]
    assert data(chart, "threshold")["threshold"].to_list() == ["∞", "1", "0.6", "0.3"]
    assert {"False positive rate", "True positive rate", "0.500 s"} <= set(drawing.texts)
    assert any("0.500" in label for label in drawing.aria)
