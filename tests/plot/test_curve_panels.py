import numpy as np
import polars as pl
import pytest
from sklearn import metrics as sk

import plframe_eval as pe
from benchmarks.calibration import loans

SMALL = pl.DataFrame({"y": [1, 0, 1], "s": [1.0, 0.6, 0.3]})


def test_roc_is_square_with_its_diagonal_and_every_point(draw, data):
    chart = pe.plot.roc(SMALL, "y", "s")
    drawing = draw(chart)
    assert [(p["x"], p["y"]) for p in drawing.lines()[0]] == [(0, 300), (0, 150), (300, 150), (300, 0)]
    assert [(p["x"], p["y"]) for p in drawing.lines(1)[0]] == [(0, 300), (300, 0)]
    assert data(chart, "threshold")["threshold"].to_list() == ["∞", "1", "0.6", "0.3"]
    assert {"False positive rate", "True positive rate", "0.500 s"} <= set(drawing.texts)
    assert any("0.500" in label for label in drawing.aria)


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


def test_the_area_of_the_gain_curve(draw):
    # The points are (0, 0), (1/3, 1/2), (2/3, 1/2) and (1, 1); then (1/4, 1) and (1, 1).
    assert "0.500 s" in draw(pe.plot.gain(SMALL, "y", "s")).texts
    assert "0.875 s" in draw(pe.plot.gain(pl.DataFrame({"y": [1, 0, 0, 0], "s": [2, 1, 1, 1]}), "y", "s")).texts


def test_calibration_has_the_bins_and_zooms_in_on_a_rare_class(draw, data):
    frame = pl.DataFrame({"y": [1] + [0] * 199, "s": [0.008] * 100 + [0.002] * 100})
    chart = pe.plot.calibration(frame, "y", "s", n_bins=2, strategy="quantile")
    assert data(chart, "count").select("predicted", "observed", "count").rows() == [(0.002, 0, 100), (0.008, 0.01, 100)]
    assert [point["y"] for point in draw(chart).lines()[0]] == [300, 0]


@pytest.mark.parametrize("flipped", [False, True])
def test_a_rare_outcome_is_spread_over_the_dots(draw, data, flipped):
    rows = loans(1, 10_000, level=-6, spread=2.6)
    if flipped:
        rows = rows.with_columns(~pl.col("y"), p=1 - pl.col("p"))
    assert data(pe.plot.calibration(rows, "y", "p", strategy="uniform"), "count")["count"].max() > 9000
    chart = pe.plot.calibration(rows, "y", "p")
    dots = data(chart, "count")
    assert (dots.height, dots["count"].sum(), dots["count"].max() < 2200) == (10, 10_000, True)
    drawing = draw(chart)
    assert ("0.25" in drawing.texts) != flipped
    if not flipped:
        assert sum(point["x"] > 15 for point in drawing.lines()[0]) >= 7


def test_the_smooth_curve_follows_a_bend_that_no_slope_has(draw):
    random = np.random.default_rng(0)

    def truth(p):
        return p + 0.1 * np.sin(2 * np.pi * p)

    p = random.random(50_000).round(3)
    rows = pl.DataFrame({"y": random.random(len(p)) < truth(p), "p": p})
    (line,) = draw(pe.plot.calibration(rows, "y", "p", smooth=True, n_bins=2)).lines()
    predicted, observed = np.array([(point["x"] / 300, 1 - point["y"] / 300) for point in line]).T
    assert len(line) > 30
    assert observed == pytest.approx(truth(predicted), abs=0.02)


@pytest.mark.parametrize(
    ("y", "p"), [([], []), ([1], [0.3]), ([0, 0], [0, 0.2]), ([0, 1], [0, 1]), ([0, 1, 1], [0.5] * 3), ([1], [None])]
)
def test_a_smooth_curve_of_next_to_nothing(draw, y, p):
    rows = pl.DataFrame({"y": y, "p": p}, {"y": pl.Int8, "p": pl.Float64})
    assert "Calibration" in draw(pe.plot.calibration(rows, "y", "p", smooth=True, ci=0.9, missing="drop")).texts


@pytest.mark.parametrize("chart", [pe.plot.roc, pe.plot.pr, pe.plot.gain, pe.plot.calibration])
def test_a_positive_label_picks_one_of_two_classes(chart, draw):
    rows = SMALL.with_columns(pl.col("y").replace_strict({1: "bad", 0: "good"}))
    scores = {"s": {"bad": "s", "good": 1 - pl.col("s")}}
    picked = draw(chart(rows, "y", scores, pos_label="bad"))
    assert picked.texts == draw(chart(SMALL, "y", "s")).texts
    with pytest.raises(pe.InputError, match="is not a class with scores"):
        chart(rows, "y", scores, pos_label="fair")
