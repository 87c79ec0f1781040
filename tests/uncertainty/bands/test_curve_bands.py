import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import plframe_eval as pe
from plframe_eval.uncertainty.bands import resampled_bands
from plframe_eval.uncertainty.bands.heights import AXES
from plframe_eval.uncertainty.bootstrap import bounds
from plframe_eval.uncertainty.bootstrap.replicates import drawn

BAND = ["lower", "upper", "method", "n_undefined"]
KINDS = {kind: y for kind, (_, y) in AXES.items()} | {"calibration": "observed"}


@pytest.fixture(scope="module")
def binormal():
    random = np.random.default_rng(0)
    y = random.random(20_000) < 0.3
    return pl.DataFrame({"y": y, "s": random.normal(y * 1.5)})


RESAMPLED = {"sample_weight": "w", "cluster": "user", "n_resamples": 30, "method": "bootstrap"}


@pytest.mark.parametrize(("kind", "options"), [("roc", {}), ("pr", RESAMPLED), ("calibration", RESAMPLED)])
def test_a_band_surrounds_the_same_curve_on_every_path(scored, run, kind, options):
    common = {"kind": kind, "max_points": 20, "sample_weight": options.get("sample_weight")}
    result = run(pe.curves, scored, "y", {"q": pl.col("p") ** 2, "p": "p"}, by="g", ci=0.9, **common | options)
    mid = result.filter(g="mid", model="p").drop("g")
    assert_frame_equal(mid, pe.curves(scored.filter(g="mid"), "y", "p", ci=0.9, **common | options))
    assert_frame_equal(mid.drop(BAND), pe.curves(scored.filter(g="mid"), "y", "p", **common))
    assert mid["lower"].count() > mid.height / 2
    assert set(result["method"]) == {"bootstrap" if options else "wilson"}
    ordered = pl.col(KINDS[kind]).is_between("lower", "upper") & (pl.col("lower") >= 0) & (pl.col("upper") <= 1)
    assert result.select(ordered.all()).item()
    if kind != "calibration":
        assert result.filter(g="no positives")["lower"].count() == 0


def test_the_roc_band_has_the_variance_of_both_rates(binormal):
    curve = pe.curves(binormal, "y", "s", ci=0.95, max_points=300)
    cut, positives = stats.norm.isf(0.05), binormal["y"].sum()
    tpr, slope = stats.norm.sf(cut - 1.5), stats.norm.pdf(cut - 1.5) / stats.norm.pdf(cut)
    variance = tpr * (1 - tpr) / positives + slope**2 * 0.05 * 0.95 / (20_000 - positives)
    width = np.interp(0.05, curve["fpr"], curve["upper"] - curve["lower"])
    assert width == pytest.approx(2 * 1.96 * variance**0.5, rel=0.1)
    assert curve.select("lower", "upper")[[0, -1]].rows() == [(0, 0), (1, 1)]


@pytest.mark.parametrize("kind", AXES)
def test_both_methods_agree_on_many_rows_and_thinning_changes_little(binormal, kind):
    def widths(**options):
        curve = pe.curves(binormal, "y", "s", kind=kind, ci=0.95, **options)
        return np.interp(np.linspace(0.1, 0.7, 30), curve[AXES[kind][0]], curve["upper"] - curve["lower"])

    whole = widths()
    assert np.mean(widths(method="bootstrap", n_resamples=300) / whole) == pytest.approx(1, abs=0.06)
    assert np.mean(widths(max_points=100) / whole) == pytest.approx(1, abs=0.06)


def test_each_resample_is_read_off_the_curve_of_its_rows(scored, monkeypatch):
    seen = []
    monkeypatch.setattr(
        resampled_bands,
        "percentile_interval",
        lambda found, tail: seen.append(found) or bounds.percentile_interval(found, tail),
    )
    rows = scored.with_columns(w=pl.col("p"))
    curve = pe.curves(rows, "y", "tied", kind="gain", sample_weight="w", ci=0.9, method="bootstrap", n_resamples=20)
    for counts, heights in zip(drawn(600, range(20), 0), seen[-1].draws.T, strict=True):
        resampled = pe.curves(rows[np.repeat(range(600), counts)], "y", "tied", kind="gain", sample_weight="w")
        assert heights == pytest.approx(np.interp(curve["share"][1:], resampled["share"], resampled["recall"]))


def test_a_perfect_order_still_has_a_band():
    rows = pl.DataFrame({"s": range(40)}).with_columns(y=pl.col("s") >= 30)
    middle = pe.curves(rows, "y", "s", ci=0.95).filter(fpr=0.5)
    assert middle.select("lower", "upper").row(0) == pytest.approx(
        tuple(stats.binomtest(10, 10).proportion_ci(0.95, "wilson"))
    )


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_calibration_bins_get_wilsons_interval_or_about_that(scored, strategy):
    options = {"kind": "calibration", "n_bins": 3, "strategy": strategy, "ci": 0.9}
    curve = pe.curves(scored, "y", "p", **options)
    resampled = pe.curves(scored, "y", "p", method="bootstrap", **options)
    for row, other in zip(curve.iter_rows(named=True), resampled.iter_rows(named=True), strict=True):
        expected = stats.binomtest(round(row["observed"] * row["count"]), row["count"]).proportion_ci(0.9, "wilson")
        assert (row["lower"], row["upper"]) == pytest.approx(tuple(expected))
        assert (other["lower"], other["upper"]) == pytest.approx(tuple(expected), abs=0.025)


@pytest.mark.parametrize("weight", [None, "w"])
def test_quantile_bins_are_those_of_the_expression(scored, run, weight):
    options = {"n_bins": 4, "strategy": "quantile", "sample_weight": weight}
    result = run(pe.curves, scored, "y", "p", kind="calibration", by="g", **options)
    expected = scored.group_by("g").agg(pe.calibration_curve("y", "p", **options)).sort("g", nulls_last=True)
    assert_frame_equal(result.drop("model"), expected.explode("calibration_curve", empty_as_null=False).unnest())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("method", ["wilson", "bootstrap"])
def test_no_rows_and_a_lone_positive(scored, kind, method):
    assert pe.curves(scored.clear(), "y", "p", kind=kind, ci=0.9, method=method).is_empty()
    lone = pe.curves(scored, pl.int_range(600) == 7, "p", kind=kind, ci=0.9, method=method, n_resamples=200)
    assert (lone["lower"].count() > 0) == (kind == "calibration")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "counts", "ci": 0.9}, "no one y"),
        ({"cluster": "user"}, "cluster= is for intervals"),
        ({"ci": 0.9, "method": "delong"}, "method must be"),
        ({"ci": 0.9, "method": "wilson", "sample_weight": "w"}, "does not apply"),
        ({"kind": "calibration", "strategy": "equal"}, "strategy must be"),
    ],
)
def test_bad_arguments(scored, options, message):
    with pytest.raises(pe.InputError, match=message):
        pe.curves(scored, "y", "p", **options)
