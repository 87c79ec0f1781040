import math

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sk

import plframe_eval as pe


def test_each_value_holds_from_the_score_below_and_infinite_scores_count(draw, data):
    frame = pl.DataFrame({"y": [1, 0, 1, 0, 1], "s": [math.inf, 3, 2, 1, -math.inf]})
    chart = pe.plot.thresholds(frame, "y", "s", metrics="precision", threshold=math.inf)
    points = data(chart, "at").select("at", pl.col("value").round(3)).rows()
    assert points == [(1, 0.5), (1, 0.667), (2, 0.667), (2, 0.5), (3, 0.5)]
    assert "Infinite thresholds are not drawn" in draw(chart).texts


def test_thinned_points_are_true_points(scored, data):
    points = data(pe.plot.thresholds(scored, "y", "new", metrics="mcc"), "at")
    assert 100 < points.height <= 300
    for at, value in points.select("at", "value").gather_every(40, offset=1).rows():
        assert value == pytest.approx(sk.matthews_corrcoef(scored["y"], scored["new"] >= at), abs=0.003)


def test_bands_are_the_intervals_at_those_thresholds(draw, data):
    frame = pl.DataFrame({"y": [1] * 10, "s": [1, 2] * 5})
    chart = pe.plot.thresholds(frame, "y", "s", metrics="recall", ci=0.95)
    # Wilson's interval for 5 of 10.
    assert data(chart, "lower").select("at", "lower", "upper").row(1) == pytest.approx((2, 0.2366, 0.7634), abs=1e-4)
    assert len(draw(chart).marks("area")) == 1


def test_one_distinct_score_is_still_seen(draw):
    drawing = draw(pe.plot.thresholds(pl.DataFrame({"y": [1, 0], "s": [0.5, 0.5]}), "y", "s", metrics="precision"))
    assert any(dot["opacity"] == 1 for dots in drawing.marks("symbol") for dot in dots)


def test_only_metrics_of_the_confusion_matrix(scored):
    with pytest.raises(pe.InputError, match='"roc_auc" is not a metric of the confusion matrix'):
        pe.plot.thresholds(scored, "y", "new", metrics="roc_auc")


@pytest.mark.parametrize(
    ("labels", "own", "shared"),
    [
        ([0, 1], {"pos_label": 0}, {}),
        ([0, 1], {}, {"pos_label": 0}),
        (["a", "b"], {"pos_label": "a"}, {"pos_label": "b"}),
        ([0, 1], {"inclusive": False}, {}),
        ([-1, 1], {"inclusive": False, "pos_label": -1}, {}),
    ],
)
@pytest.mark.parametrize("dtype", [pl.Float32, pl.Float64])
def test_line_and_band_follow_the_metrics_own_options(labels, own, shared, dtype, data):
    y, s = [labels[at] for at in [0, 0, 0, 1] * 10 + [1] * 10], [0.1, 0.7, 0.7, 0.3] * 10 + [0.7] * 10
    frame = pl.DataFrame({"y": y, "s": pl.Series(s, dtype=dtype)})
    chart = pe.plot.thresholds(frame, "y", "s", metrics=pe.metric("recall", **own), ci=0.95, **shared)
    line = dict(data(chart, "value").select("threshold", "value").rows())
    positive = [
        score for label, score in zip(y, s, strict=True) if label == {"pos_label": 1, **shared, **own}["pos_label"]
    ]
    for at, lower, upper in data(chart, "lower").select("at", "lower", "upper").rows():
        found = sum(score >= at if own.get("inclusive", True) else score > at for score in positive)
        assert line[str(at)] == pytest.approx(found / len(positive), abs=1e-5)
        assert (lower, upper) == pytest.approx(binomtest(found, len(positive)).proportion_ci(method="wilson"), abs=1e-5)
    assert len(line) == 3


def test_a_metrics_own_threshold_is_marked_in_its_panel():
    metrics = ["recall", pe.metric("f1", threshold=0.2)]
    chart = pe.plot.thresholds(pl.DataFrame({"y": [1, 0], "s": [0.9, 0.1]}), "y", "s", metrics=metrics, threshold=0.6)
    assert [one.layer[-1].data["values"][0]["at"] for one in chart.concat] == [0.6, 0.2]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_long_tail_does_not_take_the_whole_axis(draw, data, sign):
    random = np.random.default_rng(0)
    frame = pl.DataFrame({"y": random.integers(2, size=2000), "amount": sign * random.lognormal(4, 2, 2000)})
    chart = pe.plot.thresholds(frame, "y", "amount", metrics="recall", ci=0.95)
    assert {"10", "100", "1k", "10k"} <= {text.lstrip("\u2212") for text in draw(chart).texts}
    # Nine rows in ten lie within 700 of 0, where a linear grid has one point.
    assert (data(chart, "lower")["at"].abs() < 700).sum() > 10


def test_probabilities_and_even_scores_keep_a_linear_axis():
    frame = pl.select(y=pl.int_range(500) % 2, points=pl.int_range(500), rare=1 / pl.int_range(1, 501))
    assert not any("symlog" in pe.plot.thresholds(frame, "y", score).to_json() for score in ("points", "rare"))
