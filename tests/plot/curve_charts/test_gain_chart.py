import polars as pl

import plframe_eval as pe

SMALL = pl.DataFrame({"y": [1, 0, 1], "s": [1.0, 0.6, 0.3]})


def test_the_area_of_the_gain_curve(draw):
    # The points are (0, 0), (1/3, 1/2), (2/3, 1/2) and (1, 1); then (1/4, 1) and (1, 1).
    assert "0.500 s" in draw(pe.plot.gain(SMALL, "y", "s")).texts
    assert "0.875 s" in draw(pe.plot.gain(pl.DataFrame({"y": [1, 0, 0, 0], "s": [2, 1, 1, 1]}), "y", "s")).texts
