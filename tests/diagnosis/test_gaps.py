import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.optimize import brentq
from scipy.stats import binomtest

import plframe_eval as pe


def test_two_shares_get_newcombes_interval():
    # Newcombe (1998), Statistics in Medicine 17, table II, method 10: 56/70 less 48/80.
    rows = pl.DataFrame({"g": ["a"] * 70 + ["b"] * 80, "y": 1, "p": [1] * 56 + [0] * 14 + [1] * 48 + [0] * 32})
    result = pe.gaps(rows, "y", "p", by="g", metrics="recall")
    assert result.drop("g", "model", "metric", "ratio_lower", "ratio_upper").rows() == [
        pytest.approx((0.8, 0.6, 0.2, 0.0524, 0.3339, 4 / 3, 70), abs=5e-5),
        (0.6, 0.6, 0, 0, 0, 1, 80),
    ]


def test_a_group_without_positives_has_an_undefined_gap():
    rows = pl.DataFrame({"g": ["a", "a", "a", "b", None], "y": [1, 1, 0, 0, 1], "p": [1, 0, 0, 1, 1]})
    result = pe.gaps(rows, "y", "p", by="g", metrics="recall")
    assert result.select("g", "difference", "ratio").rows() == [("a", 0, 1), ("b", None, None), (None, 0.5, 2)]
    assert result.select("lower", "upper").row(1) == (None, None)
    assert pe.gaps(rows, "y", "p", by="g", metrics="recall", reference="b")["difference"].null_count() == 3


def test_the_values_are_evaluates_on_every_path(run, scored):
    options = {"by": "g", "metrics": ["roc_auc", "f1"], "threshold": {"p": 0.4, "tied": 0}, "sample_weight": "w"}
    result = run(pe.gaps, scored, "y", ["p", "tied"], reference="mid", cluster="user", **options)
    values = pe.evaluate(scored, "y", ["p", "tied"], **options)
    assert_frame_equal(result.select(values.columns), values)
    assert result["reference_value"].to_list() == pytest.approx(values.filter(g="mid")["value"].to_list() * 5)
    assert_frame_equal(result, pe.gaps(scored, "y", ["p", "tied"], reference="mid", cluster="user", **options))


@pytest.mark.parametrize("sign", [1, -1])
def test_clusters_in_both_slices_give_the_paired_interval(sign):
    random = np.random.default_rng(0)
    shared, errors = random.normal(size=400), random.normal(size=(2, 400)) / 4
    errors += 10 + np.array([shared, sign * shared])
    rows = pl.DataFrame({"g": [0] * 400 + [1] * 400, "day": [*range(400)] * 2, "y": 0.0, "p": errors.ravel()})
    lower, upper = pe.gaps(rows, "y", "p", by="g", metrics="mae", cluster="day").select("lower", "upper").row(1)
    assert upper - lower == pytest.approx(2 * 1.966 * np.diff(errors, axis=0).std(ddof=1) / 20, rel=0.05)


def test_long_predictions_have_a_reference_for_each_model(scored):
    long = scored.unpivot(["p", "tied"], index=["y", "g"], variable_name="model")
    result = pe.gaps(long, "y", "value", by=["g", "model"], metrics="roc_auc")
    assert_frame_equal(result, pe.gaps(scored, "y", ["p", "tied"], by="g", metrics="roc_auc"))


def test_a_reference_of_several_columns_and_a_wrong_one(scored):
    by = ["g", (pl.col("user") % 2).alias("odd")]
    result = pe.gaps(scored, "y", "p", by=by, metrics="brier", reference=("mid", 1))
    assert result.filter(difference=0).select("g", "odd").rows() == [("mid", 1)]
    with pytest.raises(pe.InputError, match=r'reference="Mid" is no slice of "g"; found "big", "mid"'):
        pe.gaps(scored, "y", "p", by="g", metrics="brier", reference="Mid")
    with pytest.raises(pe.InputError, match="by= must name the columns"):
        pe.gaps(scored, "y", "p", by=[], metrics="brier")


@pytest.mark.parametrize(("hits", "reference_hits"), [(56, 48), (1, 2), (0, 5), (70, 80), (69, 1)])
def test_a_ratios_bounds_are_where_the_scaled_gap_just_holds_zero(hits, reference_hits):
    called = [*(np.arange(70) < hits), *(np.arange(80) < reference_hits)]
    rows = pl.DataFrame({"g": ["a"] * 70 + ["b"] * 80, "y": True, "p": called})
    result = pe.gaps(rows, "y", "p", by="g", metrics="recall")["ratio_lower", "ratio_upper"]
    share, reference = hits / 70, reference_hits / 80
    low, high = binomtest(hits, 70).proportion_ci(method="wilson")
    reference_low, reference_high = binomtest(reference_hits, 80).proportion_ci(method="wilson")

    def bound(sign, end, reference_end):
        return brentq(
            lambda r: share - r * reference + sign * np.hypot(end - share, r * (reference_end - reference)), 0, 1e4
        )

    expected = bound(-1, low, reference_high), bound(1, high, reference_low)
    assert result.rows() == [pytest.approx(expected), (1, 1)]


@pytest.mark.parametrize("signs", [(1, 1), (-1, 1), (1, -1), (-1, -1), (0, 1), (0, -1)])
def test_a_ratio_of_paired_means_gets_fiellers_bounds_whatever_their_signs(signs):
    random = np.random.default_rng(0)
    first, second = np.c_[list(signs)] * [[2], [1]] + 3 * random.normal(size=2000) + random.normal(size=(2, 2000))
    rows = pl.DataFrame({"g": ["a"] * 2000 + ["b"] * 2000, "user": [*range(2000)] * 2, "error": [*first, *second]})
    result = pe.gaps(rows, None, "error", by="g", metrics="mean", reference="b", cluster="user")

    def distance(r):
        gaps = first - r * second
        return abs(gaps.mean()) - 1.961 * gaps.std(ddof=1) / np.sqrt(2000)

    ratio = first.mean() / second.mean()
    expected = brentq(distance, -50, ratio), brentq(distance, ratio, 50)
    assert result["ratio_lower", "ratio_upper"].row(0) == pytest.approx(expected, abs=0.02 * np.ptp(expected))


def test_a_reference_that_could_be_zero_leaves_the_ratio_unbounded():
    rows = pl.DataFrame({"g": ["a", "b"] * 20, "error": [5.0, 1, 6, -0.9] * 10})
    result = pe.gaps(rows, None, "error", by="g", metrics="mean", reference="b")
    assert result["ratio", "ratio_lower", "ratio_upper"].row(0) == (pytest.approx(110), None, None)


def test_time_widens_a_ratios_bounds():
    random = np.random.default_rng(0)
    day = np.arange(6000) // 60
    error = 10 + random.normal(size=6000) + random.normal(size=(100, 2))[day, np.arange(6000) % 2]
    rows = pl.DataFrame({"g": ["a", "b"] * 3000, "day": day, "error": error})
    narrow, wide = (pe.gaps(rows, None, "error", by="g", metrics="mean", time=time)[1] for time in (None, "day"))
    growth = ((wide["upper"] - wide["lower"]) / (narrow["upper"] - narrow["lower"])).item()
    assert growth > 3
    widths = [(gap["ratio_upper"] - gap["ratio_lower"]).item() for gap in (narrow, wide)]
    assert widths[1] / widths[0] == pytest.approx(growth, rel=0.05)


@pytest.mark.slow
def test_a_ratio_of_rare_clustered_rates_is_covered():
    from benchmarks.decisions import TwoRates

    case = TwoRates(400, 0.05, 800, 0.05, cluster_size=20)
    assert case.coverage(300, knows_clusters=False)["covered"] < 0.88
    assert case.coverage(300)["covered"] > 0.92
