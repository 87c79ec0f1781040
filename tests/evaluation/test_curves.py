from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_curve

import plframe_eval as pe

EXPRESSIONS = {
    "roc": pe.roc_curve,
    "pr": pe.pr_curve,
    "gain": pe.gain_curve,
    "counts": pe.threshold_counts,
    "calibration": pe.calibration_curve,
}


@pytest.mark.parametrize("kind", EXPRESSIONS)
@pytest.mark.parametrize(("run", "weight"), [("memory", "w"), ("disk", None), ("dask", "w")], indirect=["run"])
def test_every_curve_equals_its_expression(run, scored, kind, weight):
    frame = scored.with_columns(pl.col("p").round(2))
    expected = frame.group_by("g").agg(point=EXPRESSIONS[kind]("y", "p", sample_weight=weight))
    expected = expected.sort("g", nulls_last=True).explode("point", empty_as_null=False).unnest("point")
    result = run(pe.curves, frame, "y", "p", kind=kind, by="g", sample_weight=weight)
    assert_frame_equal(result.drop("model"), expected, rel_tol=1e-12)


def test_roc_agrees_with_scikit_learn(run, scored):
    result = run(pe.curves, scored, "y", ["p", "tied"])
    for model in "p", "tied":
        expected = roc_curve(scored["y"], scored[model], drop_intermediate=False)
        np.testing.assert_allclose(result.filter(model=model)["fpr", "tpr", "threshold"].to_numpy().T, expected)


@pytest.mark.parametrize("run", ["memory", "disk"], indirect=True)
@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (pl.Float64, [float("-inf"), -1e300, -5e-324, 0.0, 5e-324, 1, float("inf")]),
        (pl.Float64, [-3.5, -2, -1e-9]),
        (pl.Float32, [-1.5, -0.0, 0.25, 2**100]),
        (pl.Int8, [-128, -1, 0, 127]),
        (pl.Int64, [-(2**63), -1, 0, 2**63 - 2, 2**63 - 1]),
        (pl.UInt64, [0, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1]),
        (pl.Int128, [-(2**127), -(2**64), -1, 0, 2**63, 2**127 - 2, 2**127 - 1]),
        (pl.Decimal(38, 30), [Decimal(text) for text in ["-99999999", "-0.3", "0.3", "0.3" + "0" * 28 + "1", "12345"]]),
    ],
)
def test_scores_rank_exactly_as_given(run, dtype, values):
    order = np.random.default_rng(0).integers(0, len(values), 400)
    frame = pl.DataFrame({"y": np.arange(400) % 3 == 0, "s": pl.Series(values, dtype=dtype, strict=False)[order]})
    result = run(pe.curves, frame, "y", "s", kind="counts")
    assert result["threshold"].to_list() == pytest.approx([float(value) for value in values[::-1]], rel=3e-16, abs=0)
    assert (result["tp"] + result["fp"]).to_list() == np.bincount(order)[::-1].cumsum().tolist()


def test_both_zeros_are_one_score():
    for scores in [0.0, -0.0, 1.0], [0.0, -0.0, -1.0], [-0.0, -0.0, -1.0]:
        assert pe.curves(pl.DataFrame({"y": [1, 0, 1], "s": scores}), "y", "s", kind="pr").height == 2


def test_a_weighted_curve_ends_at_exactly_one(run, scored):
    ends = run(pe.curves, scored, "y", "tied", by="user", sample_weight="p").group_by("user").last()
    assert set(ends["fpr"]) | set(ends["tpr"].drop_nulls()) == {1.0}


@pytest.mark.parametrize("run", ["memory", "dask"], indirect=True)
@pytest.mark.parametrize("kind", EXPRESSIONS)
def test_no_rows_give_no_points(run, scored, kind):
    assert run(pe.curves, scored.clear(), "y", "p", kind=kind, max_points=20).is_empty()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "lorenz"}, "kind must be"),
        ({"max_points": 1}, "max_points must be a whole number of at least 2"),
        ({"kind": "calibration", "max_points": 5}, "smaller n_bins"),
        ({"by": pl.col("g").alias("tpr")}, 'already has a column "tpr"'),
        ({"y_score": pl.struct("p", "tied")}, "a curve is binary"),
    ],
)
def test_bad_arguments_are_refused(scored, options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.curves(scored.lazy(), **{"y_true": "y", "y_score": "p", **options})


def test_balanced_bins_hold_the_rows_between_their_ends_and_no_large_share(run, scored):
    rows = scored.with_columns(pl.col("p") ** 6, half=pl.col("user") % 2)
    options = {"kind": "calibration", "strategy": "balanced", "sample_weight": "w", "by": "half", "ci": 0.9}
    points = run(pe.curves, rows, "y", "p", **options)
    assert points["count"].sum() == pytest.approx(rows["w"].sum())
    for point in points.iter_rows(named=True):
        whole = rows.filter(half=point["half"])
        inside = whole.filter(pl.col("p").is_between(point["bin_start"], point["bin_end"]))
        expected = [inside["w"].sum(), *(inside[name].dot(inside["w"]) / inside["w"].sum() for name in ("p", "y"))]
        assert [point["count"], point["predicted"], point["observed"]] == pytest.approx(expected)
        assert point["lower"] <= point["observed"] <= point["upper"]
        assert point["count"] / whole["w"].sum() + inside["p"].dot(inside["w"]) / whole["p"].dot(whole["w"]) < 0.3
