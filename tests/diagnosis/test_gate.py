import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import plframe_eval as pe

RANDOM = np.random.default_rng(0)
ROWS = pl.DataFrame({"y": RANDOM.normal(size=400), "e": RANDOM.normal(size=400), "part": [0, 1] * 200}).with_columns(
    good=pl.col("y") + pl.col("e") / 2, bad=pl.col("y") + pl.col("e").reverse()
)


@pytest.mark.parametrize(("metric", "sign"), [("mae", 1), ("r2", -1)])
def test_the_verdict_turns_at_the_intervals_ends(metric, sign):
    tests = pe.compare(ROWS, "y", ["good", "bad"], metric=metric, looks=None)
    least, most = sorted(sign * bound for bound in tests.select("lower", "upper").row(0))
    margins = {0: "fail", least - 1e-9: "fail", least + 1e-9: "undecided", most - 1e-9: "undecided", most: "pass"}
    for margin, verdict in margins.items():
        result = pe.gate(ROWS, "y", ["good", "bad"], metric=metric, margin=margin)
        assert_frame_equal(result, tests.with_columns(verdict=pl.lit(verdict)))
    assert pe.gate(ROWS, "y", ["bad", "good"], metric=metric, margin=-least / 2)["verdict"].item() == "pass"


def test_each_slice_and_metric_has_its_verdict(run):
    result = run(pe.gate, ROWS, "y", ["good", "bad"], metric=["mae", "r2"], margin={"mae": 5, "r2": 0}, by="part")
    assert result["verdict"].to_list() == ["pass", "fail"] * 2


@pytest.mark.parametrize("by", [None, "part"])
@pytest.mark.parametrize("height", [0, 1])
def test_no_rows_or_too_few_never_pass(by, height):
    for rows in ROWS.head(height), ROWS.head(height).lazy():
        result = pe.gate(rows, "y", {"old": "good", "new": "good"}, metric="mae", margin=100, by=by).lazy().collect()
        assert result["verdict"].to_list() == ["undecided"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"margin": float("nan")}, "margin must be a finite number"),
        ({"margin": {"mse": 1}}, 'names "mse", which is no metric here'),
        ({"margin": {}}, 'has none for "mae"'),
        ({"metric": "flag_rate", "threshold": 0}, "neither a higher nor a lower"),
        ({"by": "prat"}, '^gate: the frame has no column "prat"'),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.gate(ROWS, "y", ["good", "bad"], **{"metric": "mae"} | options)
