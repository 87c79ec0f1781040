import math

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import mean_pinball_loss

import plframe_eval as pe

ROWS = pl.DataFrame({"y": [1, 9], "lower": [0.0, 2.0], "upper": [1.0, 6.0], "prediction": [None, 4]})
RANGE = {"upper": "upper", "lower": "lower"}


def test_a_struct_stands_for_a_mapping_and_may_hold_more():
    ranges = pl.struct("prediction", "upper", "lower")
    assert ROWS.select(pe.interval_coverage("y", ranges), pe.interval_width("y", ranges)).row(0) == (0.5, 2.5)
    quantiles = pl.struct(pl.col("lower").alias("0.25"), pl.col("upper").alias("0.75"))
    assert ROWS.select(pe.pinball("y", quantiles)).item() == (0.25 + 1.75 + 0 + 2.25) / 4


def test_every_percentile_is_matched_with_its_own_column():
    levels = [at / 100 for at in range(99, 0, -1)]
    rows = ROWS.select("y", **{str(level): pl.col("upper") * level * 2 for level in levels})
    expected = np.mean([mean_pinball_loss(rows["y"].to_numpy(), rows[str(at)].to_numpy(), alpha=at) for at in levels])
    for quantiles in ({level: str(level) for level in levels}, pl.struct(rows.columns[1:])):
        assert rows.select(pe.pinball("y", quantiles)).item() == pytest.approx(expected)
        assert pe.evaluate(rows, "y", {"m": quantiles}, metrics="pinball")["value"].item() == pytest.approx(expected)


def test_an_unbounded_range_covers_and_has_no_width():
    rows = ROWS.with_columns(lower=-math.inf, upper=pl.Series([0.0, math.inf]))
    metrics = [
        pe.interval_coverage("y", RANGE),
        pe.interval_width("y", RANGE),
        pe.interval_score("y", RANGE, level=0.9),
    ]
    assert rows.select(metrics).row(0) == (0.5, None, None)


def test_coverage_has_wilsons_interval():
    rows = pl.concat([ROWS] * 10)
    found = pe.evaluate(rows, "y", {"m": RANGE}, metrics="interval_coverage", ci=0.95, method="wilson")
    assert found.select("value", "lower", "upper").row(0) == pytest.approx((0.5, 0.299298, 0.700702), abs=1e-6)


@pytest.mark.parametrize("quantile", [0, 1])
def test_d2_of_an_extreme_quantile_is_null(quantile):
    assert ROWS.select(pe.d2_pinball("y", "upper", quantile=quantile)).item() is None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pe.interval_coverage("y", "lower"), "is one column, and a range has two"),
        (lambda: pe.interval_width("y", {"low": "lower", "upper": "upper"}), 'needs "lower" and "upper"; got "low"'),
        (lambda: pe.interval_width("y", {"lower": "upper", "upper": "lower"}), '"upper" is above "lower" in 2 rows'),
        (lambda: pe.interval_width("y", dict.fromkeys(RANGE, pl.lit(math.inf))), "numbers or -inf; found inf"),
        (lambda: pe.interval_score("y", RANGE, level=90), "level must be between 0 and 1"),
        (lambda: pe.pinball("y", RANGE), "named for different quantiles"),
        (lambda: pe.pinball("y", {10: "lower", 90: "upper"}), "named for different quantiles"),
        (lambda: pe.pinball("y", {0.1: "lower", "0.10": "upper"}), "named for different quantiles"),
        (lambda: pe.pinball("y", {}), "named for different quantiles"),
        (lambda: pe.pinball("y", {0.1: "lower"}, quantile=0.5), "quantile= cannot"),
        (lambda: pe.pinball("y", pl.concat_arr("lower", "upper")), "pinball: "),
        (lambda: pe.interval_width("y", pl.concat_arr("lower", "upper")), "interval_width: "),
    ],
)
def test_what_is_not_a_range_or_a_quantile_is_refused(make, message):
    with pytest.raises(pe.InputError, match=message):
        ROWS.select(make())
