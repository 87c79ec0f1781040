import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import plframe_eval as pe


def test_points_that_share_a_recall_make_a_staircase_whose_area_is_the_average_precision(draw):
    frame = pl.DataFrame({"y": [1, 0, 0, 1, 0, 1, 0, 0], "s": range(8, 0, -1)})
    drawing = draw(pe.plot.pr(frame, "y", "s"))
    (line,) = drawing.lines()
    recall, precision = np.array([(p["x"] / 300, 1 - p["y"] / 300) for p in line]).T
    assert line[0]["interpolate"] == "step-before"
    assert recall[0] == 0
    assert (np.diff(recall) >= 0).all()
    assert np.diff(recall) @ precision[1:] == pytest.approx(sk.average_precision_score(*frame), abs=1e-3)
    assert [p["y"] for p in drawing.lines(1)[0]] == pytest.approx([300 * 5 / 8] * 2)


def test_thinned_steps_keep_their_area(scored, data):
    points = data(pe.plot.pr(scored, "y", dict.fromkeys(map(str, range(24)), "new")), "threshold").filter(model="0")
    area = points.select((pl.col("recall").diff() * pl.col("precision")).sum()).item()
    assert area == pytest.approx(sk.average_precision_score(scored["y"], scored["new"]), abs=0.005)


def test_a_noisy_first_row_does_not_pull_the_line_down(data):
    frame = pl.DataFrame({"y": [0] + [1] * 399 + [0] * 1600, "s": range(2000, 0, -1)})
    start = data(pe.plot.pr(frame, "y", "s"), "threshold").head(30)
    assert (start["recall"][0], start["precision"].min() >= 19 / 20) == (0, True)
