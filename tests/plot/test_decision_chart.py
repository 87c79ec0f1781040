import numpy as np
import polars as pl
import pytest

import plframe_eval as pe

ROWS = pl.DataFrame({"y": [1, 1, 0, 0], "p": [0.9, 0.2, 0.4, 0.1], "w": [1, 2, 3, 4]})


def test_the_lines_are_the_weighted_net_benefits(draw, data):
    chart = pe.plot.decision_curve(ROWS, "y", "p", risks=[0.5, 0.2, 0], sample_weight="w")
    assert data(chart, "model")["risk", "value"].rows() == [(0, 0.3), (0.2, 0.225), (0.5, 0.1)]
    assert data(chart, "policy")["value"].to_list() == [0.3, 0.125, -0.4, 0, 0, 0]
    assert {"Treat all", "Treat none", "Net benefit"} <= set(draw(chart).texts)


def test_the_usual_risks_suit_a_rare_outcome(draw, data):
    rng = np.random.default_rng(0)
    risk = rng.beta(1, 40, 2000)
    rows = pl.DataFrame({"y": rng.random(2000) < risk, "p": risk})
    chart = pe.plot.decision_curve(rows.lazy(), "y", "p", ci=0.95)
    points = data(chart, "lower")
    assert 0.09 < points["risk"].max() < 0.25
    assert points.select(pl.col("value").is_between("lower", "upper").all()).item()
    assert len(draw(chart).marks("area")) == 1
    beside_others = pe.plot.decision_curve(rows, "y", {"high": pl.col("p") ** 0.1, "low": pl.col("p") / 50, "p": "p"})
    assert data(beside_others, "model")["risk"].max() == points["risk"].max()


@pytest.mark.parametrize("rows", [ROWS.clear(), ROWS.with_columns(y=0), ROWS.with_columns(y=1)])
@pytest.mark.parametrize("by", [None, "w"])
def test_no_rows_or_one_class_still_draw(draw, rows, by):
    assert "Decision curve" in draw(pe.plot.decision_curve(rows, "y", "p", by=by, risks=[0.1, 0.2])).texts


@pytest.mark.parametrize("risks", [[0.5], [0.5, 1], [0.1, 20], 0.5, "ab"])
def test_bad_risks_are_refused(risks):
    with pytest.raises(pe.InputError, match="risks"):
        pe.plot.decision_curve(ROWS, "y", "p", risks=risks)


def test_scores_must_be_probabilities():
    with pytest.raises(pe.InputError, match="probabilities from 0 to 1"):
        pe.plot.decision_curve(ROWS, "y", "w")
